//! Waiting for a request, and knowing when that would be for ever.

use super::request::{ANY, Completion, Envelope, Request, State, Status};
use super::{Endpoint, deadlock};
use kernel_sim::clock;
use kernel_sim::wait::{Idle, Wake};
use std::io::Write;
use std::time::Duration;

/// How often a waiting rank buffers more of the sends that it holds back.
const BUFFER_EVERY: Duration = Duration::from_millis(1);
/// How often it looks for a deadlock once it has no room for them.
const PROBE_EVERY: Duration = Duration::from_secs(1);

/// What an endpoint remembers between the moments at which its caller waits.
#[derive(Default)]
pub struct Waiting {
    /// When to look at the held sends again.
    next_look: Duration,
    has_explained: bool,
}

impl Endpoint {
    /// Lets some time pass after a [`progress`](Self::progress) that found nothing to do.
    #[inline(always)]
    pub fn pause(&mut self, idle: &mut Idle, mut wake: Wake) {
        if idle.is_long() && std::mem::take(&mut self.inbox.must_not_sleep) {
            return;
        }
        if let Some(soon) = self.keep_waiting() {
            wake.after = Some(wake.after.map_or(soon, |after| after.min(soon)));
        }
        idle.pause(&mut self.port, wake);
    }

    /// Says that the caller has polled in vain. What it waits for may depend on a sender that this
    /// rank holds back, so those are let go. Returns how soon to call again, if there are any.
    #[inline(always)]
    pub fn keep_waiting(&mut self) -> Option<Duration> {
        // A feed waits for nothing else, and would fill any room that it is given.
        (self.inbox.held > 0 && self.only_message.is_none()).then(|| self.release_senders())
    }

    #[cold]
    fn release_senders(&mut self) -> Duration {
        let now = Duration::from_nanos(clock::now());
        if now < self.waiting.next_look {
            return self.waiting.next_look - now;
        }
        let refused = self.buffer_held_sends(now);
        let detector = &mut self.inbox.detector;
        let was_full = std::mem::replace(&mut detector.refused, refused).is_some();
        detector.is_due = refused.is_some();
        self.waiting.next_look = now + refused.map_or(BUFFER_EVERY, |_| PROBE_EVERY);
        // No deadlock was found, but one that includes a wildcard or a test loop cannot be.
        if let Some(sender) = refused.filter(|_| was_full)
            && !std::mem::replace(&mut self.waiting.has_explained, true)
        {
            let line = format!("devmpi: {}\n", deadlock::refusal(self.rank(), sender));
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
        // There may be pulls to poll for before any sleep.
        Duration::ZERO
    }

    /// Makes progress until `is_over`, sleeping when there is nothing to do.
    pub fn wait_until(&mut self, is_over: impl FnMut(&mut Self) -> bool) {
        self.wait_or_settle(is_over, |_| false);
    }

    /// Once the wait is long, `settle` may end it, and says whether it did.
    #[inline(never)]
    fn wait_or_settle(
        &mut self,
        mut is_over: impl FnMut(&mut Self) -> bool,
        settle: impl Fn(&mut Self) -> bool,
    ) {
        let mut idle = Idle::default();
        while !is_over(self) {
            if self.progress() {
                idle = Idle::default();
            } else if !(is_over(self) || idle.is_long() && settle(self)) {
                self.pause(&mut idle, Wake::default());
            }
        }
    }

    /// Waits for `request` to end, and finishes it. If [nothing else](Self::is_stuck) could end
    /// it, it is [settled](Self::settle).
    #[inline(always)]
    pub fn wait(&mut self, request: Request) -> Completion {
        if self.is_done(&request) {
            self.flush();
        } else {
            self.wait_or_settle(|it| it.is_done(&request), |it| it.settle(&request));
        }
        self.take(request)
    }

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
}
