//! The active messages of windows. All ranks have one byte order and word size.

use super::action::Action;
use crate::datatype::{Named, Stride};
use crate::kernel::Builtin;
use kernel_sim::transport::Header;
use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest batch or reply.
pub const MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Entries for the target to carry out, each followed by its operand.
    Batch,
    /// What a batch has fetched. Its flags are a [`Verdict`].
    Reply,
    /// The sender has called `MPI_Win_post`.
    Post,
    /// The sender has called `MPI_Win_complete`, after the batches below this number.
    Complete,
}

/// The flags of a batch.
pub mod flag {
    /// Take the window's lock first.
    pub const SHARED: u8 = 1;
    pub const EXCLUSIVE: u8 = 2;
    /// Release it afterwards.
    pub const UNLOCK: u8 = 4;
    /// It has accumulates.
    pub const ATOMIC: u8 = 8;
    /// Its origin may take it over.
    pub const MAY_TAKE_OVER: u8 = 16;
}

/// How a batch went. One that is refused touches nothing.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Done,
    OutOfRange,
    /// A rank is lost, and may hold the lock. Or the target has freed the window for that reason.
    Broken,
}

#[derive(Clone, Copy)]
pub struct Label {
    pub kind: Kind,
    pub flags: u8,
    /// The bytes that a batch fetches.
    pub reply_len: usize,
    /// The receiver's number for the window.
    pub window: u32,
    /// Counts the batches from one origin to one target, in steps of two.
    pub number: u32,
}

impl Label {
    pub fn new(kind: Kind, window: u32, number: u32) -> Self {
        Self {
            kind,
            flags: 0,
            reply_len: 0,
            window,
            number,
        }
    }

    pub fn header(self) -> Header {
        let first = (self.reply_len as u32) << 10 | u32::from(self.flags) << 2 | self.kind as u32;
        [first, self.window, self.number]
    }

    pub fn parse([first, window, number]: Header) -> Self {
        Self {
            kind: [Kind::Batch, Kind::Reply, Kind::Post, Kind::Complete][first as usize & 3],
            flags: (first >> 2) as u8,
            reply_len: MAX_BYTES.min(first as usize >> 10),
            window,
            number,
        }
    }

    pub fn has(self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    pub fn verdict(self) -> Verdict {
        let known = [Verdict::Done, Verdict::OutOfRange].get(usize::from(self.flags));
        *known.unwrap_or(&Verdict::Broken)
    }
}

/// One action on some runs, whose offset is an address in the target's process. A pair with padding
/// counts as one run of its packed length.
#[derive(Clone, Copy)]
pub struct Entry {
    pub action: Action,
    pub runs: Stride,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Encoded {
    offset: i64,
    step: u64,
    len: u32,
    count: u16,
    op: u8,
    element: u8,
}

const FETCHES: u8 = 0x80;
const COMPARES: u8 = 0x7f;

impl Entry {
    pub const BYTES: usize = size_of::<Encoded>();
    pub const MAX_RUNS: usize = u16::MAX as usize;

    #[inline(always)]
    pub fn append_to(self, batch: &mut Vec<u8>) {
        let Self { action, runs } = self;
        let encoded = Encoded {
            offset: runs.offset,
            step: runs.step,
            len: runs.len as u32,
            count: runs.count as u16,
            op: action.op.map_or(COMPARES, |op| op as u8)
                | if action.fetches { FETCHES } else { 0 },
            element: action.element as u8,
        };
        batch.extend_from_slice(encoded.as_bytes());
    }

    /// Takes an entry and its operand from the front of `batch`, unless they make no sense.
    #[inline(always)]
    pub fn take<'a>(batch: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (it, rest) = Encoded::read_from_prefix(batch).ok()?;
        let op = match it.op & !FETCHES {
            COMPARES => None,
            op => Some(*Builtin::ALL.get(usize::from(op))?),
        };
        let element = *Named::ALL.get(usize::from(it.element))?;
        let action = Action::new(op, element, it.op & FETCHES != 0).ok()?;
        let (len, count) = (it.len as usize, usize::from(it.count));
        let is_sound = (1..=MAX_BYTES).contains(&len.checked_mul(count)?)
            && it.step >= it.len.into()
            && (op.is_some() && action.padded_pair().is_none()
                || (len, count) == (element.size(), 1));
        let runs = Stride {
            offset: it.offset,
            len: it.len.into(),
            step: it.step,
            count: it.count.into(),
        };
        let operand_len = is_sound.then(|| len * count * action.operands())?;
        let (operand, rest) = rest.split_at_checked(operand_len)?;
        *batch = rest;
        Some((Self { action, runs }, operand))
    }

    /// Visits the address and length of each run of the target's bytes, in their packed order.
    #[inline(always)]
    pub fn each_run(self, mut visit: impl FnMut(usize, usize)) {
        let (at, len) = (self.runs.offset as usize, self.runs.len as usize);
        match self.action.padded_pair() {
            None => self.runs.offsets().for_each(|at| visit(at as usize, len)),
            Some((value, index)) => {
                visit(at, value);
                visit(at + index, len - value);
            }
        }
    }

    /// The addresses from its first byte to its last, unless they wrap round.
    #[inline(always)]
    pub fn span(self) -> Option<Range<usize>> {
        let Stride {
            offset,
            len,
            step,
            count,
        } = self.runs;
        let last = usize::try_from(step.checked_mul(count - 1)?).ok()?;
        let padding = (self.action.padded_pair()).map_or(0, |(value, index)| index - value);
        let start = offset as usize;
        Some(
            start
                ..start
                    .checked_add(last)?
                    .checked_add(len as usize + padding)?,
        )
    }
}
