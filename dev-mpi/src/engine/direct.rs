//! Receiving a short message with no request, straight from the queue pair.
//!
//! While no receive is posted and no unexpected message waits, the caller's next receive has first
//! pick of the next arrival, whether it is posted or not. Posting it costs more than the message.

use super::Endpoint;
use super::inbox::Inbox;
use super::protocol::{self, MESSAGE};
use super::request::{Envelope, Outcome, Status};
use kernel_sim::Rank;
use kernel_sim::memory::Sink;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError};
use kernel_sim::wait::Sleeper;

/// Empty polls before we give up: about two round trips between distant cores.
const PATIENCE: u32 = 256;

/// Offers each message to the direct receiver before the inbox.
struct Shortcut<'a, R> {
    inbox: &'a mut Inbox,
    receiver: R,
    wants_more: bool,
}

impl<R: FnMut(Envelope, &[u8]) -> Option<bool>> Completions for Shortcut<'_, R> {
    fn received(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        if self.wants_more
            && header[0] == MESSAGE
            && self.inbox.unexpected.is_empty()
            && let Some(wants_more) = (self.receiver)(protocol::envelope(peer, header), bytes)
        {
            self.inbox.owe(peer, bytes.len());
            self.wants_more = wants_more;
            return wants_more;
        }
        self.wants_more &= header[0] < protocol::ACTIVE;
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

impl Endpoint {
    /// Receives a short message that is here or comes within a few hundred polls, with no
    /// request. If this returns nothing, [`receive`](Self::receive) the message.
    #[inline(always)]
    pub fn try_receive(&mut self, from: Envelope, into: &mut [u8]) -> Option<Outcome> {
        let mut outcome = None;
        let result = &mut outcome;
        self.receive_directly(move |envelope, bytes| {
            *result = Some(Outcome::of_copy(from, into, envelope, bytes)?);
            Some(false)
        });
        outcome
    }

    /// Polls for as long as `receiver` takes every message, and a few hundred times in vain at most.
    /// It stands for receives that come after all those started on this endpoint. It returns nothing
    /// if the next of them does not accept the whole message, and otherwise whether any is left.
    #[inline(always)]
    pub fn receive_directly(&mut self, receiver: impl FnMut(Envelope, &[u8]) -> Option<bool>) {
        let has_active = self.inbox.active.as_ref().is_some_and(|it| !it.is_empty());
        if !self.inbox.posted.is_empty() || self.has_deferred_work() || has_active {
            return;
        }
        let mut polls_left = match self.port.waiter().is_oversubscribed() {
            true => 1,
            false => PATIENCE,
        };
        let mut shortcut = Shortcut {
            inbox: &mut self.inbox,
            receiver,
            wants_more: true,
        };
        while polls_left > 0 && shortcut.wants_more && shortcut.inbox.unexpected.is_empty() {
            self.port.waiter().spin();
            polls_left -= u32::from(!self.port.poll(&mut shortcut));
        }
        if self.has_deferred_work() {
            self.do_deferred_work();
        }
    }
}

impl Outcome {
    /// Copies a message `into` a receive's buffer, if a receive `from` there accepts all of it.
    #[inline(always)]
    pub(crate) fn of_copy(
        from: Envelope,
        into: &mut [u8],
        envelope: Envelope,
        bytes: &[u8],
    ) -> Option<Self> {
        let into = into.get_mut(..bytes.len())?;
        from.accepts(envelope).then(|| {
            Sink::from(into).copy_from(bytes);
            let (status, bytes) = (Status::Ok, bytes.len() as u64);
            Self {
                status,
                envelope,
                bytes,
            }
        })
    }
}
