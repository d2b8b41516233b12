//! What a transport does for a port.

use super::one_sided::OneSided;
use super::rdma::Rdma;
use crate::Rank;
use crate::memory::{Payload, Source};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// Three words that travel with each message. They arrive with the same values, whatever the
/// peer's byte order.
pub type Header = [u32; 3];

/// Every transport sends messages of this many bytes without an offer.
pub const MIN_SEND_LIMIT: usize = 1024;

/// A peer's buffer that is waiting to be pulled.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// Its length in bytes.
    pub len: u64,
    /// Whatever the transport needs to find it.
    pub token: [u64; 4],
}

/// How a transfer's bytes were moved, in a few words for a report.
pub type Path = &'static str;

/// Why a transfer failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferError {
    /// This side's payload faulted. A faulting source fails the pull too; a faulting sink does
    /// not fail the offer.
    Fault,
    /// The peer is gone.
    Lost,
}

/// One side of a large message: an offered source, or the sink of a pull.
#[derive(Debug)]
pub struct Transfer {
    /// The caller's name for it, which comes back in [`Completions::transferred`].
    pub id: u32,
    /// Bytes to offer, or to pull from the front of the offer: at most its length, perhaps none.
    pub len: u64,
    /// Holds at least `len` bytes.
    pub payload: Payload,
}

/// Where a transport reports. It is called only from [`Transport::poll`].
pub trait Completions {
    /// A message arrived, and `bytes` are lent where they lie. A result of `false` asks the
    /// transport to leave this peer's later messages for the next poll, if that is cheap.
    fn received(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool;

    /// An offer arrived, in order with the peer's messages. It must be pulled exactly once.
    fn offered(&mut self, peer: Rank, header: Header, offer: Offer);

    /// An offer or a pull ended. Nobody will touch its payload again.
    fn transferred(&mut self, transfer: Transfer, result: Result<Path, TransferError>);

    /// The peer is gone, or was never reachable. This comes once, after every message of the
    /// peer's that arrived and after the failure of each transfer with it. From then on sends
    /// and offers to the peer find no room, and it must not be pulled from.
    fn lost(&mut self, peer: Rank, why: &str);
}

/// Reliable, ordered queue pairs to any number of peers, with one completion queue.
///
/// No method blocks. Small messages are copied. Large ones are *offered* by the sender and
/// *pulled* by the receiver, and each transport moves those its own way. Very many offers, also of
/// few bytes or none, may wait unpulled, and they never hold up later messages.
///
/// Dropping a transport still delivers the messages that it accepted, and its peers then lose it.
pub trait Transport: Send {
    /// The name that users choose it by.
    fn name(&self) -> &'static str;

    /// What a peer needs in order to connect. It has no white space, and may hold a secret.
    fn address(&self) -> String;

    /// Whether the transport of this name at `address` is on the same network.
    fn reaches(&self, address: &str) -> bool;

    /// Starts a queue pair to `peer`, once, before anything is sent to it or pulled from it. The
    /// peer may have connected first, or may be computing. Failure is reported as a loss.
    fn connect(&mut self, peer: Rank, address: &str);

    /// The longest message for [`send`](Self::send): at least [`MIN_SEND_LIMIT`].
    fn send_limit(&self) -> usize;

    /// Whether these bytes, though within the limit, would go faster as an offer because of where
    /// they lie. It is not asked about fewer than [`MIN_SEND_LIMIT`] bytes.
    fn prefers_offer(&self, bytes: &[u8]) -> bool {
        self.prefers_offer_from(bytes.into())
    }

    /// As [`prefers_offer`](Self::prefers_offer), for bytes that cannot be lent as a slice. This one
    /// can answer for both.
    fn prefers_offer_from(&self, _bytes: Source) -> bool {
        false
    }

    /// Copies a message into the queue pair, or returns `false` if there is no room yet.
    fn send(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool;

    /// As [`send`](Self::send), for bytes that cannot be lent as a slice. Implement it to save a copy.
    fn send_from(&mut self, peer: Rank, header: Header, bytes: Source) -> bool {
        let mut copy = Vec::new();
        bytes.append_to(&mut copy);
        self.send(peer, header, &copy)
    }

    /// As [`send`](Self::send), for `len` bytes that `fill` makes. Implement it to save a copy.
    fn send_with(
        &mut self,
        peer: Rank,
        header: Header,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> bool {
        let mut bytes = vec![0; len];
        fill(&mut bytes);
        self.send(peer, header, &bytes)
    }

    /// Offers a source, or gives it back if there is no room yet. The transfer ends no sooner
    /// than the peer pulls it.
    fn offer(&mut self, peer: Rank, header: Header, source: Transfer) -> Result<(), Transfer>;

    /// Starts to move an offer's bytes into `sink`.
    fn pull(&mut self, peer: Rank, offer: Offer, sink: Transfer);

    /// Its own puts, gets and atomics, if the network has any.
    fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        None
    }

    /// Its card's access to a peer that makes no call, if it has any.
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        None
    }

    /// Just before a drop, gives every connected peer a last empty message, room or no room.
    /// Returns `false` if this transport has no way but [`send`](Self::send).
    fn say_last(&mut self, _header: Header) -> bool {
        false
    }

    /// Hands the network whatever `send` held back to make a batch. A poll does so too.
    fn flush(&mut self) {}

    /// Whether the end of this process would now lose a message that `send` took for a live peer.
    fn has_undelivered(&self) -> bool {
        false
    }

    /// Whether `send` ever holds a message back, so that [`release`](Self::release) has work to do.
    fn batches(&self) -> bool {
        false
    }

    /// Makes sure that what `send` held back leaves soon without a further call. Unlike
    /// [`flush`](Self::flush), it may let the kernel go on batching, since more may follow at once.
    fn release(&mut self) {
        self.flush();
    }

    /// Says that this rank has begun or ceased to take turns with others on its core.
    fn set_crowded(&mut self, _is_crowded: bool) {}

    /// Moves a bounded amount of data and reports what happened. Returns whether anything did.
    ///
    /// Slow chores (accepting connections, noticing deaths) may wait for a poll with `tend` set:
    /// one comes every few milliseconds, and after each sleep.
    fn poll(&mut self, tend: bool, completions: &mut dyn Completions) -> bool;

    /// Announces a sleep. After one more poll that finds nothing, the descriptor becomes readable
    /// for any arrival, loss, or room for a refused send. Returns the longest sleep that is safe.
    fn arm(&mut self) -> Option<Duration>;

    /// What to sleep on. A transport in virtual time has nothing.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// The packets sent to `peer` and lost on the way, if the network can lose any and counts them.
    fn traffic(&self, _peer: Rank) -> Option<super::Traffic> {
        None
    }

    /// The settings in force, by name, for the result record.
    fn settings(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}
