//! The bytes of a client's slot, at either word size.

use crate::Slot;
use std::ops::Range;

pub type RawSlot = [u8; Slot::STRIDE];

/// Where `done` has the byte that is 1 once the slot is done.
const LOW_BYTE: usize = if cfg!(target_endian = "big") { 3 } else { 0 };

/// A client's word size.
#[derive(Clone, Copy)]
pub struct Layout {
    pub is_wide: bool,
}

impl Layout {
    /// Where one of the words from `count` to `done` is. `bytes` follows them.
    #[inline]
    fn word(self, index: usize) -> usize {
        4 * index + if self.is_wide { 24 } else { 16 }
    }

    /// The fields that the caller sets, with `userdata` apart as it may be wider than ours.
    #[inline]
    pub fn decode(self, raw: &RawSlot) -> (Slot, u64) {
        let word = |at: usize| u32::from_ne_bytes(raw.as_chunks().0[at / 4]);
        let [count, datatype, source, itag, comm, _, xmit, done] =
            std::array::from_fn(|index| word(self.word(index)));
        let slot = Slot {
            count,
            datatype,
            source,
            itag,
            comm,
            xmit,
            done,
            ..Slot::default()
        };
        let userdata = match self.is_wide {
            true => u64::from_ne_bytes(raw.as_chunks().0[2]),
            false => word(12).into(),
        };
        (slot, userdata)
    }

    /// The fields that the device sets: `tag`, `status`, `done` and `bytes`.
    #[inline]
    pub fn results(self) -> [Range<usize>; 4] {
        let field = |index, len| self.word(index)..self.word(index) + len;
        [0..12, field(5, 4), field(7, 4), field(8, 8)]
    }

    /// The byte that marks a slot as done. A longer copy may store a byte twice, and so undo the
    /// work of a thread that has armed the slot again in between.
    #[inline]
    pub fn done_byte(self) -> usize {
        self.word(7) + LOW_BYTE
    }
}
