//! The optional capability of a transport whose card serves a process that makes no call.
//!
//! Unlike [`OneSided`](super::OneSided) it takes any memory on both sides, and does one piece of work
//! at a time: it is for a peer that has not answered a message.

use crate::Rank;
use crate::memory::{Sink, Source};
use nix::sys::uio::RemoteIoVec;
use std::any::Any;

/// What a card does to a peer's memory. Addresses are those of the peer's process.
#[derive(Clone, Copy)]
pub enum RdmaWork<'a> {
    /// Fetches these runs.
    Get(&'a [RemoteIoVec]),
    /// Scatters bytes over these runs, which have as many.
    Put(&'a [RemoteIoVec], Source<'a>),
    /// Fetches the `u64` at an aligned address. If it has the first value, gives it the second. That
    /// is atomic against other ranks' cards, but not against the peer's processors.
    CompareSwap(usize, [u64; 2]),
}

impl RdmaWork<'_> {
    /// The most runs in one piece of work. None is empty.
    pub const MAX_RUNS: usize = 16;
    /// The most bytes in them all.
    pub const MAX_BYTES: usize = 64 << 10;
}

/// Remote direct memory access. Work takes effect at the peer in the order in which it was started.
pub trait Rdma {
    /// Lets the peers reach `bytes` by a key, which is not 0, until its companion is dropped. Gives
    /// nothing if the card or the kernel refuses.
    ///
    /// # Safety
    /// Until then the bytes stay mapped, and may change at any moment.
    #[allow(unsafe_code)]
    unsafe fn expose(&mut self, bytes: Sink) -> Option<(u64, Box<dyn Any>)>;

    /// Whether the handshake with `peer` is over. Both ranks must poll until it is.
    fn is_connected(&mut self, peer: Rank) -> bool;

    /// Starts work, unless the peer is not connected. Work that fails, as it does with a wrong key,
    /// loses the peer. Panics unless the last work has finished, or its peer is lost.
    fn start(&mut self, peer: Rank, key: u64, work: RdmaWork) -> bool;

    /// Whether a poll has seen the work finish. If so, `fetched` gets the front of what it fetched.
    fn finish(&mut self, fetched: Sink) -> bool;
}
