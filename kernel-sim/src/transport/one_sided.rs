//! The optional capability of a transport: to reach a peer's memory without the peer's help.

use crate::Rank;
use crate::memory::{SharedBytes, Source};
use portable_atomic::{AtomicU64, Ordering::SeqCst};

/// Whatever a transport needs to find a registered region, such as an address and a remote key.
pub type Token = [u64; 2];

/// What a peer may do to a registered region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing.
    Local,
    /// Read it.
    Read,
    /// Write it.
    Write,
    /// Read it, write it, and use atomics on it.
    All,
}

/// A change to an aligned `u64`, in its owner's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    /// Adds this, wrapping round.
    FetchAdd(u64),
    /// If the word has the first value, gives it the second.
    CompareSwap(u64, u64),
}

impl AtomicOp {
    /// Whether [`apply`](Self::apply) is atomic between processes too.
    pub const IS_LOCK_FREE: bool = AtomicU64::is_always_lock_free();

    /// Changes the word at `offset`, and returns its old value.
    pub fn apply(self, memory: &SharedBytes, offset: usize) -> u64 {
        let word = memory.atomic(offset);
        match self {
            Self::FetchAdd(addend) => word.fetch_add(addend, SeqCst),
            Self::CompareSwap(expected, new) => {
                (word.compare_exchange(expected, new, SeqCst, SeqCst)).unwrap_or_else(|old| old)
            }
        }
    }
}

/// The two sides of a put, a get or an atomic. Both lie inside their regions.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// From the start of the peer's region.
    pub offset: u64,
    /// Our memory.
    pub local: &'a SharedBytes,
    /// Where our bytes are in it.
    pub local_offset: usize,
    /// Their length.
    pub len: usize,
    /// The id of the [`Transfer`](super::Transfer) that reports its end, if it is left pending.
    pub id: u32,
}

/// What a transport did with a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// It has taken effect.
    Done,
    /// [`transferred`](super::Completions::transferred) will say when it has.
    Pending,
    /// Nothing. It is tried again after a poll.
    NoRoom,
}

/// Puts, gets and atomics that a transport does by itself. [`Rma`](crate::rma::Rma) does
/// with messages whatever a method declines with `None`.
pub trait OneSided {
    /// Lets `peer` reach `region`. The caller keeps the region until it deregisters.
    fn register(&mut self, peer: Rank, region: &SharedBytes, access: Access) -> Option<Token>;

    /// Ends a registration.
    fn deregister(&mut self, _token: Token) {}

    /// The region of `size` bytes for which `peer` has sent `token`. Both may be junk. If the peer
    /// keeps polling, the region may decline work that would go faster as an offer.
    fn attach(
        &mut self,
        peer: Rank,
        token: Token,
        size: u64,
        is_peer_polling: bool,
    ) -> Option<Box<dyn RemoteRegion>>;

    /// Whether ranks on one node can [`share`](Self::share) and [`map`](Self::map) device memory.
    fn maps_memory(&self) -> bool {
        false
    }

    /// Lets `peer` map `bytes`, if they are device memory. The token is the same for every peer.
    fn share(&mut self, _peer: Rank, _bytes: Source) -> Option<Token> {
        None
    }

    /// The `len` bytes that `peer` has shared as `token`.
    ///
    /// # Safety
    /// They may be a buffer of the peer's: touch them only while the peer leaves them to us.
    #[allow(unsafe_code)]
    unsafe fn map(&mut self, _peer: Rank, _token: Token, _len: usize) -> Option<SharedBytes> {
        None
    }
}

/// A peer's registered region, as a transport reaches it.
pub trait RemoteRegion: Send {
    /// Copies our bytes to the peer. A peer that sees the last of them must see them all.
    fn put(&mut self, request: &Request) -> Option<Started>;

    /// Copies the peer's bytes over ours.
    fn get(&mut self, request: &Request) -> Option<Started>;

    /// Changes a word of the peer's, and stores its old value in our 8 bytes. Decline it unless it
    /// is also atomic against [`AtomicOp::apply`] at the peer.
    fn atomic(&mut self, request: &Request, change: AtomicOp) -> Option<Started>;
}
