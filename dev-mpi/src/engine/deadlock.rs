//! Telling a deadlock from a long wait, once a rank has no room for more unexpected messages.
//!
//! Such a rank may only be waiting for one that computes, so it must not just fail. It sends a
//! probe to the rank that it waits for, which passes the probe on if it is blocked too. A probe
//! that comes back has gone round a cycle. This is the edge chasing of Chandy, Misra and Haas.

use super::Endpoint;
use super::control::Control;
use super::overflow::MAX_OVERFLOW;
use super::request::{ANY, Request, State, Suspicion};
use kernel_sim::Rank;

#[derive(Clone, Copy)]
pub struct Probe {
    pub origin: Rank,
    /// Tells the origin's probes apart.
    pub serial: u32,
    /// How many ranks have sent it.
    pub hops: u32,
}

#[derive(Default)]
pub struct Detector {
    /// A peer whose sends wait because this rank has reached its limit.
    pub refused: Option<Rank>,
    /// Whether it is time for another probe of our own.
    pub is_due: bool,
    /// The last probe that came.
    pub arrived: Option<Probe>,
    serial: u32,
    explanation: Option<String>,
}

impl Endpoint {
    /// For a caller that is blocked until `request` ends: takes part in the search for a deadlock.
    /// Returns whether it has found one. The request then fails as invalid.
    pub(crate) fn break_deadlock(&mut self, request: &Request) -> bool {
        let (rank, size) = (self.rank(), self.size());
        let (detector, entry) = (
            &mut self.inbox.detector,
            &mut self.inbox.requests[request.0],
        );
        let (awaited, arrived) = (entry.outcome.envelope.peer, detector.arrived.take());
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
        let passed_on = passed_on.map(|it| Probe {
            hops: it.hops + 1,
            ..it
        });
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
                    hops: 1,
                });
            }
        }
        for probe in passed_on.into_iter().chain(own) {
            self.inbox
                .queue_while_waiting(awaited, Control::Probe(probe));
        }
        false
    }

    /// What was waiting for what, if a request has just failed as invalid because of a deadlock.
    pub fn take_deadlock(&mut self) -> Option<String> {
        self.inbox.detector.explanation.take()
    }
}

/// Says why `sender` is held back.
pub fn refusal(rank: Rank, sender: Rank) -> String {
    format!(
        "the sends of rank {sender} wait for rank {rank} to receive: it has no room for more \
         unreceived messages (the limit is {} GiB)",
        MAX_OVERFLOW >> 30
    )
}
