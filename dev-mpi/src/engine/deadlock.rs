//! Telling a wait that would never end from a long one.
//!
//! Some requests are stuck whatever the other ranks do. And a rank with no room for more unexpected
//! messages may be deadlocked, or may only be waiting for one that computes. So it sends a
//! probe to the rank that it waits for, which passes the probe on if it is blocked too. A probe
//! that comes back has gone round a cycle. This is the edge chasing of Chandy, Misra and Haas.

use super::Endpoint;
use super::overflow::MAX_OVERFLOW;
use super::protocol::{Control, Probe};
use super::request::{ANY, Envelope, Request, State, Status, Suspicion};
use kernel_sim::Rank;
use std::io::Write;
use std::time::Duration;

/// How often a waiting rank looks for a deadlock once it has no room for the sends that it holds.
const PROBE_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Detector {
    /// A peer whose sends wait because this rank has reached its limit.
    refused: Option<Rank>,
    /// Whether it is time for another probe of our own.
    is_due: bool,
    /// When to look at the held sends again.
    next_look: Duration,
    has_warned: bool,
    serial: u32,
    explanation: Option<String>,
}

impl Endpoint {
    /// Says that other ranks send nothing but `message`, as the feed does. A wait for anything
    /// else from them then fails instead of hanging.
    pub fn expect_only(&mut self, message: Envelope) {
        self.only_message = Some(message);
    }

    /// Whether only a further call on this endpoint could end `request`: it is a send to this
    /// rank, or a receive that no other rank will match.
    #[inline]
    pub fn is_stuck(&self, request: &Request) -> bool {
        let entry = &self.inbox.requests[request.0];
        let envelope = entry.outcome.envelope;
        match entry.state {
            State::Posted => {
                envelope.peer == self.rank()
                    || (envelope.peer == ANY && self.inbox.is_alone())
                    || self
                        .only_message
                        .is_some_and(|only| !envelope.accepts(only))
            }
            State::Held | State::QueuedSynchronous => envelope.peer == self.rank(),
            _ => false,
        }
    }

    /// For a caller that is blocked until `request` ends: ends it if it [is stuck](Self::is_stuck)
    /// or [deadlocked](Self::take_deadlock). Returns whether the caller should look at it again.
    ///
    /// A receive fails. A send is copied aside for a later receive, up to 256 MiB in all; past
    /// that, or if it is synchronous, it fails.
    pub fn settle(&mut self, request: &Request) -> bool {
        self.settle_within(request, |_, _| true) || self.break_deadlock(request)
    }

    /// As [`settle`](Self::settle), for a host that [bounds](crate::Slots::may_keep) what is kept.
    pub(crate) fn settle_within(
        &mut self,
        request: &Request,
        may_keep: impl FnOnce(u64, u64) -> bool,
    ) -> bool {
        if self.is_stuck(request) {
            let is_wildcard = self.inbox.requests[request.0].outcome.envelope.peer == ANY;
            let status = match is_wildcard && self.inbox.counters.lost > 0 {
                true => Status::PeerLost,
                false => Status::Invalid,
            };
            if !self.withdraw(request.0, status) {
                self.settle_own(request.0, may_keep);
            }
        }
        self.is_done(request)
    }

    #[inline]
    pub(crate) fn holds_senders(&self) -> bool {
        // A feed waits for nothing else, and would fill any room that it is given.
        self.inbox.held > 0 && self.only_message.is_none()
    }

    /// Buffers held sends, if it is time to. Returns how soon to call again.
    #[cold]
    pub(crate) fn release_senders(&mut self, now: Duration) -> Duration {
        if now < self.detector.next_look {
            return self.detector.next_look - now;
        }
        let period = self.buffer_held_sends(now);
        let refused = period.err();
        let was_full = std::mem::replace(&mut self.detector.refused, refused).is_some();
        self.detector.is_due = refused.is_some();
        self.detector.next_look = now + period.unwrap_or(PROBE_EVERY);
        // No deadlock was found, but one that includes a wildcard or a test loop cannot be.
        if let Some(sender) = refused.filter(|_| was_full)
            && !std::mem::replace(&mut self.detector.has_warned, true)
        {
            let line = format!("devmpi: {}\n", refusal(self.rank(), sender));
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
        // There may be pulls to poll for before any sleep.
        Duration::ZERO
    }

    /// For a caller that is blocked until `request` ends: takes part in the search for a deadlock.
    /// Returns whether it has found one. The request then fails as invalid.
    pub(crate) fn break_deadlock(&mut self, request: &Request) -> bool {
        let (rank, size) = (self.rank(), self.size());
        let (detector, entry) = (&mut self.detector, &mut self.inbox.requests[request.0]);
        let (awaited, arrived) = (entry.outcome.envelope.peer, self.inbox.probe.take());
        let verb = match entry.state {
            State::Posted => "receive from",
            State::Queued | State::QueuedSynchronous | State::Offered => "send to",
            _ => return false,
        };
        let will_release_a_sender = self.inbox.held > 0 && detector.refused.is_none();
        if awaited == ANY || awaited == rank || will_release_a_sender {
            return false;
        }
        let passed_on = arrived.filter(|it| it.origin != rank && it.hops < size);
        let mut own = None;
        if let Some(sender) = detector.refused.filter(|_| self.inbox.held > 0) {
            let is_ours = |it: &Probe| (it.origin, it.serial) == (rank, detector.serial);
            if let (Some(probe), Suspicion::Probed) = (arrived.filter(is_ours), entry.suspicion) {
                detector.explanation = Some(format!(
                    "deadlock in a cycle of {} ranks: rank {rank} waits to {verb} rank {awaited}, \
                     and {}",
                    probe.hops,
                    refusal(rank, sender),
                ));
                // The caller's next request is most likely in the same cycle.
                (entry.suspicion, detector.is_due) = (Suspicion::Deadlocked, true);
                self.recall(request);
                return true;
            }
            if std::mem::take(&mut detector.is_due) {
                detector.serial = detector.serial.wrapping_add(1);
                entry.suspicion = Suspicion::Probed;
                own = Some(Probe {
                    origin: rank,
                    serial: detector.serial,
                    hops: 0,
                });
            }
        }
        for mut probe in passed_on.into_iter().chain(own) {
            probe.hops += 1;
            self.inbox
                .queue_while_waiting(awaited, Control::Probe(probe));
        }
        false
    }

    /// What was waiting for what, if a request has just failed as invalid because of a deadlock.
    pub fn take_deadlock(&mut self) -> Option<String> {
        self.detector.explanation.take()
    }
}

/// Says why `sender` is held back.
fn refusal(rank: Rank, sender: Rank) -> String {
    format!(
        "the sends of rank {sender} wait for rank {rank} to receive: it has no room for more \
         unreceived messages (the limit is {} GiB)",
        MAX_OVERFLOW >> 30
    )
}
