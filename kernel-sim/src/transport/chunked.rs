//! Transfers that move front to back in chunks, for a transport that carries bytes in order.
//!
//! The transport frames the chunks. Progress, faults and completions are handled here.

use super::{Completions, Path, Transfer, TransferError};
use crate::memory::{Fault, Sink, Source};
use std::collections::VecDeque;

/// One side of a transfer that has been pulled.
pub struct Chunked<T = ()> {
    /// Whatever the transport keeps with it.
    pub state: T,
    /// What the completion will say.
    pub path: Path,
    transfer: Transfer,
    moved: u64,
    result: Result<(), Fault>,
}

impl<T> Chunked<T> {
    /// The bytes that have moved, which is the next chunk's offset.
    pub fn moved(&self) -> u64 {
        self.moved
    }

    /// The bytes that are still to move. After a source's fault there are none.
    pub fn left(&self) -> u64 {
        self.transfer.len - self.moved
    }

    /// The next chunk's length. `most` must be a multiple of [`GRAIN`](crate::memory::GRAIN).
    pub fn next_len(&self, most: usize) -> usize {
        self.left().min(most as u64) as usize
    }

    /// Fills `into` with a source's next chunk. After a fault the transport must tell the peer, which
    /// passes that to [`ChunkQueue::receive`].
    pub fn produce(&mut self, into: &mut [u8]) -> Result<(), Fault> {
        match self.transfer.payload.produce(self.moved, into) {
            Ok(()) => self.advance(into.len()),
            Err(Fault) => self.abort(),
        }
        self.result
    }

    /// Stores a sink's next chunk. A sink that has faulted discards the rest, so that the offer
    /// still succeeds.
    pub fn consume(&mut self, from: &[u8]) {
        let sink = &mut self.transfer.payload;
        self.result = self.result.and_then(|()| sink.consume(self.moved, from));
        self.advance(from.len());
    }

    /// As [`consume`](Self::consume), from memory that cannot be lent as a slice.
    pub fn consume_from(&mut self, from: Source) {
        let sink = &mut self.transfer.payload;
        self.result = (self.result).and_then(|()| sink.consume_from(self.moved, from));
        self.advance(from.len());
    }

    /// The next `len` bytes where they lie, if the payload is memory. A transport that moves them
    /// by itself then calls [`advance`](Self::advance).
    pub fn in_place(&mut self, len: usize) -> Option<Sink<'_>> {
        Some(self.transfer.payload.sink()?.part(self.moved as usize, len))
    }

    /// Counts `len` more bytes as moved.
    pub fn advance(&mut self, len: usize) {
        assert!(len as u64 <= self.left(), "a chunk runs past the end");
        self.moved += len as u64;
    }

    fn abort(&mut self) {
        (self.moved, self.result) = (self.transfer.len, Err(Fault));
    }

    /// Gives up on it.
    pub fn into_transfer(self) -> Transfer {
        self.transfer
    }
}

/// The sources that one peer has pulled, or the sinks that wait for it. They move oldest first.
#[derive(derive_more::Deref, smart_default::SmartDefault)]
pub struct ChunkQueue<T = ()>(VecDeque<Chunked<T>>);

impl<T> ChunkQueue<T> {
    /// Adds a transfer whose `len` is the length pulled.
    pub fn push(&mut self, transfer: Transfer, path: Path, state: T) {
        self.0.push_back(Chunked {
            state,
            path,
            transfer,
            moved: 0,
            result: Ok(()),
        });
    }

    /// The transfer whose turn it is.
    pub fn oldest(&mut self) -> Option<&mut Chunked<T>> {
        self.0.front_mut()
    }

    /// Has `step` move one chunk after another until it says that it could not, and reports each
    /// transfer that ends. A transfer of no bytes gets one step. Returns whether any chunk moved.
    pub fn run(
        &mut self,
        completions: &mut dyn Completions,
        mut step: impl FnMut(&mut Chunked<T>) -> bool,
    ) -> bool {
        let mut busy = false;
        while self.oldest().is_some_and(&mut step) {
            self.retire(completions);
            busy = true;
        }
        busy
    }

    /// Gives the oldest sink its next chunk, or its source's fault. Returns whether that ended it.
    pub fn receive(
        &mut self,
        chunk: Result<&[u8], Fault>,
        completions: &mut dyn Completions,
    ) -> bool {
        let sink = self.oldest().expect("a chunk answers a pull");
        match chunk {
            Ok(bytes) => sink.consume(bytes),
            Err(Fault) => sink.abort(),
        }
        self.retire(completions)
    }

    /// Reports the oldest transfer if nothing is left of it, and says whether it did.
    pub fn retire(&mut self, completions: &mut dyn Completions) -> bool {
        let Some(ended) = self.0.pop_front_if(|it| it.left() == 0) else {
            return false;
        };
        let result = ended.result.or(Err(TransferError::Fault));
        completions.transferred(ended.transfer, result.and(Ok(ended.path)));
        true
    }

    /// Gives up on every transfer, as when the peer is lost.
    pub fn drain(&mut self) -> impl Iterator<Item = Chunked<T>> + use<T> {
        std::mem::take(&mut self.0).into_iter()
    }
}
