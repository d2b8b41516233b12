//! Both cores copy: a transfer between two buffers of device memory.
//!
//! The sender copies the front half and the receiver the back half, so each half stays in one
//! core's cache from round to round. Pieces are numbered through all of one direction's transfers and
//! claimed from one counter for each half. A counter therefore stays in its owner's cache, until
//! the owner is away and the other side takes over.

use super::outbox::Slot;
use super::pipe::{Outbound, kind};
use super::sync::{AtomicU32, Ordering::Relaxed};
use kernel_sim::memory::SharedBytes;
use kernel_sim::transport::{Completions, Transfer};
use std::collections::VecDeque;

/// What one claim covers, unless that would make too many.
const PIECE_BYTES: u64 = 512 << 10;
/// The control frames of one transfer's pieces must fit in the channel of a peer that is away.
const MAX_PIECES: u64 = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Sender,
    Receiver,
}

pub struct Split {
    pub transfer: Transfer,
    /// The peer's buffer. A sender that could not map it leaves the work to the receiver.
    theirs: Option<SharedBytes>,
    first: u32,
    /// Pieces in each half.
    pieces: u32,
    uncopied: u32,
}

impl Split {
    pub fn new(transfer: Transfer, theirs: Option<SharedBytes>, first: u32) -> Self {
        let pieces = transfer.len.div_ceil(2 * PIECE_BYTES).min(MAX_PIECES) as u32;
        Self {
            transfer,
            theirs,
            first,
            pieces,
            uncopied: 2 * pieces,
        }
    }

    /// The number of the next transfer's first piece.
    pub fn end(&self) -> u32 {
        self.first.wrapping_add(self.pieces)
    }

    fn has(&self, piece: u32) -> bool {
        piece.wrapping_sub(self.first) < self.pieces
    }

    fn copy(&mut self, side: Side, half: usize, piece: u32) {
        let (len, pieces) = (self.transfer.len as usize, self.pieces as usize);
        let step = len.div_ceil(2 * pieces).next_multiple_of(64);
        let start = len.min(step * (half * pieces + piece.wrapping_sub(self.first) as usize));
        let len = step.min(len - start);
        let ours = self.transfer.payload.sink().expect("device memory");
        let theirs = self.theirs.as_ref().expect("checked before the claim");
        let (ours, theirs) = (ours.part(start, len), theirs.sink().part(start, len));
        match side {
            Side::Sender => theirs.copy_from(ours.source()),
            Side::Receiver => ours.copy_from(theirs.source()),
        }
    }
}

/// Takes `piece` if it is still the next. The frames order the bytes, so this orders nothing.
pub fn claim(counter: &AtomicU32, piece: u32) -> bool {
    let next = piece.wrapping_add(1);
    counter
        .compare_exchange(piece, next, Relaxed, Relaxed)
        .is_ok()
}

/// One side's view of the split transfers in one direction, oldest first.
#[derive(Default)]
pub struct Splits {
    pub active: VecDeque<Split>,
}

impl Splits {
    /// Copies one piece of our half, or with `take_over` of the peer's. A half's counter is in
    /// its owner's outbox.
    pub fn copy_piece(
        &mut self,
        side: Side,
        take_over: bool,
        peers_slot: &Slot,
        outbound: &mut Outbound,
        completions: &mut dyn Completions,
    ) -> bool {
        if self.active.is_empty() || !outbound.has_room() {
            return false;
        }
        let report = match side {
            Side::Sender => kind::PUSHED,
            Side::Receiver => kind::PULLED,
        };
        let half = side as usize ^ usize::from(take_over);
        let slot = if take_over {
            peers_slot
        } else {
            &outbound.slot
        };
        let counter = &slot.claims[half];
        let piece = counter.load(Relaxed);
        let is_mapped = |&at: &usize| self.active[at].theirs.is_some();
        let Some(at) = self.find(piece).filter(is_mapped) else {
            return false;
        };
        if claim(counter, piece) {
            self.active[at].copy(side, half, piece);
            outbound.tell(report, [piece, 0, 0], &[]);
            self.copied(piece, completions);
        }
        true
    }

    fn find(&self, piece: u32) -> Option<usize> {
        let base = self.active.front()?.first;
        let begun = |split: &Split| split.first.wrapping_sub(base) <= piece.wrapping_sub(base);
        let at = self.active.partition_point(begun) - 1;
        self.active[at].has(piece).then_some(at)
    }

    /// Counts a piece that either side has copied.
    pub fn copied(&mut self, piece: u32, completions: &mut dyn Completions) {
        let at = self.find(piece).expect("a piece of an active transfer");
        self.active[at].uncopied -= 1;
        if self.active[at].uncopied == 0 {
            let split = self.active.remove(at).expect("just found");
            completions.transferred(split.transfer, Ok("split copy"));
        }
    }
}
