//! Receiving a short message with no request, straight from the queue pair.
//!
//! While no receive is posted and no unexpected message waits, the caller's next receive has first pick
//! of the next arrival, whether it is posted or not. Posting it costs more than the message does.

use super::Endpoint;
use super::inbox::Inbox;
use super::protocol::{self, MESSAGE};
use super::request::{Envelope, Outcome, Status};
use kernel_sim::Rank;
use kernel_sim::memory::copy;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError};
use kernel_sim::wait::Sleeper;

/// Empty polls before we give up: about two round trips between distant cores.
const PATIENCE: u32 = 256;

/// Receives that have not been posted, in order.
pub trait Takers {
    /// Gives a message to the first receive, if it accepts all of it.
    fn take(&mut self, envelope: Envelope, bytes: &[u8]) -> bool;

    /// Whether no receive is left.
    fn are_done(&self) -> bool;
}

/// Offers each message to the takers before the inbox.
struct Shortcut<'a, T> {
    inbox: &'a mut Inbox,
    takers: T,
}

impl<T: Takers> Completions for Shortcut<'_, T> {
    fn received(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        let is_first_pick = header[0] == MESSAGE && self.inbox.unexpected.is_empty();
        if is_first_pick && self.takers.take(protocol::envelope(peer, header), bytes) {
            self.inbox.owe(peer, bytes.len());
            return !self.takers.are_done();
        }
        self.inbox.received(peer, header, bytes);
        false
    }

    fn offered(&mut self, peer: Rank, header: Header, offer: Offer) {
        self.inbox.offered(peer, header, offer);
    }

    fn transferred(&mut self, transfer: Transfer, result: Result<Path, TransferError>) {
        self.inbox.transferred(transfer, result);
    }

    fn lost(&mut self, peer: Rank, why: &str) {
        if self.inbox.lose(peer, why) {
            self.inbox.unreported_crash = Some(peer);
        }
    }
}

/// One receive.
struct Single<'a> {
    from: Envelope,
    into: &'a mut [u8],
    outcome: Option<Outcome>,
}

impl Takers for Single<'_> {
    #[inline]
    fn take(&mut self, envelope: Envelope, bytes: &[u8]) -> bool {
        let is_wanted = self.outcome.is_none() && self.from.accepts(envelope);
        let Some(into) = self.into.get_mut(..bytes.len()).filter(|_| is_wanted) else {
            return false;
        };
        copy(into, bytes);
        self.outcome = Some(Outcome {
            status: Status::Ok,
            envelope,
            bytes: bytes.len() as u64,
        });
        true
    }

    #[inline]
    fn are_done(&self) -> bool {
        self.outcome.is_some()
    }
}

impl Endpoint {
    /// Receives a short message that is here or comes within a few hundred polls, with no
    /// request. If this returns nothing, [`receive`](Self::receive) the message.
    #[inline(always)]
    pub fn try_receive(&mut self, from: Envelope, into: &mut [u8]) -> Option<Outcome> {
        let outcome = None;
        self.receive_directly(Single {
            from,
            into,
            outcome,
        })
        .outcome
    }

    /// Polls for as long as `takers` get every message, and a few hundred times in vain at most.
    /// Their receives come after all that were started on this endpoint.
    #[inline(always)]
    pub fn receive_directly<T: Takers>(&mut self, takers: T) -> T {
        if !self.inbox.posted.is_empty() || self.has_deferred_work() {
            return takers;
        }
        let mut polls_left = if self.port.waiter().is_oversubscribed() {
            1
        } else {
            PATIENCE
        };
        let inbox = &mut self.inbox;
        let mut shortcut = Shortcut { inbox, takers };
        while polls_left > 0 && !shortcut.takers.are_done() && shortcut.inbox.unexpected.is_empty()
        {
            self.port.waiter().spin();
            polls_left -= u32::from(!self.port.poll(&mut shortcut));
        }
        let takers = shortcut.takers;
        if self.has_deferred_work() {
            self.do_deferred_work();
        }
        takers
    }
}
