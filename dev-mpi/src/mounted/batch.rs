//! A client's buffers outside the window. A system call costs more than a short message, so short
//! messages share one.

use crate::{Chunks, Fault};
use kernel_sim::host::AddressSpace;
use kernel_sim::memory::Source;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

/// Up to this length, a second copy costs less than a system call.
pub const MAX_SHORT_BYTES: usize = 8 << 10;
/// A batch stays in the cache, and within what the quota allows for an open.
const MAX_BYTES: usize = 256 << 10;
const MAX_PIECES: usize = 1024;

/// Where some of a batch's bytes are in the client, and for which slot.
struct Piece {
    slot: usize,
    address: u64,
    bytes: Range<usize>,
}

#[derive(Default)]
struct Batch {
    pieces: Vec<Piece>,
    bytes: Vec<u8>,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.bytes.len() >= MAX_BYTES || self.pieces.len() >= MAX_PIECES
    }

    /// Gives a slot the bytes that follow the last piece.
    fn end_piece(&mut self, slot: usize, address: u64) {
        let bytes = self.pieces.last().map_or(0, |it| it.bytes.end)..self.bytes.len();
        self.pieces.push(Piece {
            slot,
            address,
            bytes,
        });
    }

    fn clear(&mut self) {
        self.pieces.clear();
        self.bytes.clear();
    }
}

/// The buffers of a command's next short sends.
#[derive(Default)]
pub struct ReadAhead {
    batch: Batch,
    /// The slots that it has looked at.
    slots: Range<usize>,
}

impl ReadAhead {
    /// Forgets what was read. A client that has run since may have changed it.
    pub fn clear(&mut self) {
        self.slots = 0..0;
    }

    /// The buffer of `slot`, unless it is long or could not be read. `sends` gives the index,
    /// address and length of each short send from `slot` on.
    pub fn get(
        &mut self,
        space: &AddressSpace,
        slot: usize,
        sends: impl Iterator<Item = (usize, u64, usize)>,
    ) -> Option<&mut [u8]> {
        if !self.slots.contains(&slot) {
            self.fill(space, slot, sends);
        }
        let Batch { pieces, bytes } = &mut self.batch;
        let found = pieces.binary_search_by_key(&slot, |it| it.slot).ok()?;
        Some(&mut bytes[pieces[found].bytes.clone()])
    }

    fn fill(
        &mut self,
        space: &AddressSpace,
        first: usize,
        sends: impl Iterator<Item = (usize, u64, usize)>,
    ) {
        let batch = &mut self.batch;
        batch.clear();
        self.slots = first..usize::MAX;
        for (slot, address, len) in sends {
            if batch.is_full() {
                self.slots.end = slot;
                break;
            }
            batch.bytes.resize(batch.bytes.len() + len, 0);
            batch.end_piece(slot, address);
        }
        let places = batch.pieces.iter().map(|it| (it.address, it.bytes.len()));
        if space.gather(places, &mut batch.bytes).is_err() {
            // Each is then read by itself, which shows whose buffer is bad.
            batch.clear();
        }
    }
}

/// Writes to receive buffers, of which the short ones wait for a [flush](Self::flush).
pub struct WriteBehind {
    space: Arc<AddressSpace>,
    batch: Batch,
    /// The slots whose buffers a flush could not write.
    pub faulted: BTreeSet<usize>,
}

impl WriteBehind {
    pub fn new(space: Arc<AddressSpace>) -> Self {
        Self {
            space,
            batch: Batch::default(),
            faulted: BTreeSet::new(),
        }
    }

    /// Holds a short piece of a slot's message.
    pub fn push(&mut self, slot: usize, address: u64, from: Source) {
        if self.batch.is_full() {
            self.flush();
        }
        from.append_to(&mut self.batch.bytes);
        self.batch.end_piece(slot, address);
    }

    pub fn flush(&mut self) {
        let Batch { pieces, bytes } = &self.batch;
        let write = |pieces: &[Piece]| {
            let pieces = pieces
                .iter()
                .map(|it| (it.address, &bytes[it.bytes.clone()]));
            self.space.scatter(pieces)
        };
        if write(pieces).is_err() {
            let fails = |it: &&Piece| write(std::slice::from_ref(it)).is_err();
            (self.faulted).extend(pieces.iter().filter(fails).map(|it| it.slot));
        }
        self.batch.clear();
    }
}

/// One slot's buffer, while the slot is in flight.
pub struct Remote {
    pub writes: Arc<Mutex<WriteBehind>>,
    pub slot: usize,
    pub address: u64,
}

/// Only the open's own thread takes this lock.
pub fn lock(writes: &Mutex<WriteBehind>) -> MutexGuard<'_, WriteBehind> {
    writes.lock().expect("no holder panics")
}

impl Chunks for Remote {
    fn produce(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        lock(&self.writes).space.read(self.address + offset, into)
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.consume_from(offset, from.into())
    }

    fn consume_from(&mut self, offset: u64, from: Source) -> Result<(), Fault> {
        let (mut writes, address) = (lock(&self.writes), self.address + offset);
        if from.len() > MAX_SHORT_BYTES {
            return writes.space.write(address, from);
        }
        writes.push(self.slot, address, from);
        Ok(())
    }
}
