//! The reading end of one queue in a peer's outbox.

use super::{SlotRef, Word};
use crate::channel::Frame;
use crate::sync::Ordering;
use zerocopy::FromBytes;

/// A queue has exactly one.
pub struct Reader {
    slot: SlotRef,
    /// Where the next frame will be.
    line: u16,
    frames: u32,
}

impl Reader {
    pub fn new(slot: SlotRef) -> Self {
        let (line, frames) = (0, 0);
        Self { slot, line, frames }
    }

    fn next_word(&self) -> Option<Word> {
        let word = self.slot.line(self.line).word.load(Ordering::Acquire);
        (word != 0).then_some(Word(word))
    }

    pub fn is_empty(&self) -> bool {
        self.next_word().is_none()
    }

    /// The next frame, and whether its bytes are missing because they went through the socket. Its
    /// room is not reused before [`release`](Self::release).
    pub fn pop(&mut self) -> Option<(Frame<'_>, bool)> {
        let word = self.next_word()?;
        let line = self.slot.line(self.line);
        (self.line, self.frames) = (word.next(), self.frames.wrapping_add(1));
        // SAFETY: the writer leaves the line and its blocks alone until `release`, which ends this
        // borrow.
        let bytes = unsafe {
            match word.len() {
                Word::IN_SOCKET => &[],
                Word::IN_BLOCKS => {
                    let place = <[u32; 2]>::read_from_bytes(line.body.read(0, 8));
                    let [offset, len] = place.expect("eight bytes");
                    self.slot.outbox.blocks.read(offset as usize, len as usize)
                }
                len => line.body.read(0, len.into()),
            }
        };
        let frame = Frame {
            kind: word.kind(),
            header: line.header(),
            bytes,
        };
        Some((frame, word.len() == Word::IN_SOCKET))
    }

    /// Gives back the room of every popped frame. Returns whether the writer must be woken.
    pub fn release(&mut self) -> bool {
        // Release: our reads are over before the writer uses the room again.
        self.slot.consumed.store(self.frames, Ordering::Release);
        self.slot.for_room.take()
    }
}
