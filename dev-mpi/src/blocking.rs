//! Waiting on an endpoint, for the hosts that run in real time. They give the engine its clock.

use crate::{Completion, Endpoint, Request};
use kernel_sim::memory::Sink;
use kernel_sim::transport::RdmaWork;
use kernel_sim::wait::{Idle, Sleeper, Wake};
use kernel_sim::{Rank, clock};
use std::time::Duration;

const NAP: Duration = Duration::from_micros(200);

impl Endpoint {
    /// Keeps the next sleep short, for a caller that waits for something that no message announces.
    #[inline]
    pub fn wake_soon(&mut self) {
        self.naps = true;
    }

    /// Lets some time pass after a [`progress`](Self::progress) that found nothing to do.
    #[inline(always)]
    pub fn pause(&mut self, idle: &mut Idle, mut wake: Wake) {
        if idle.is_long() && self.take_must_not_sleep() {
            return;
        }
        let nap = (idle.is_long() && std::mem::take(&mut self.naps)).then_some(NAP);
        if let Some(soon) = self.keep_waiting().into_iter().chain(nap).min() {
            wake.after = Some(wake.after.map_or(soon, |after| after.min(soon)));
        }
        idle.pause(self.port(), wake);
    }

    /// Says that the caller has polled in vain. What it waits for may depend on a sender that this
    /// rank holds back, so those are let go. Returns how soon to call again, if there are any.
    #[inline(always)]
    pub fn keep_waiting(&mut self) -> Option<Duration> {
        (self.holds_senders()).then(|| self.release_senders(Duration::from_nanos(clock::now())))
    }

    /// For a caller that sleeps on the port's descriptors by itself: has work make one readable.
    /// Returns the longest sleep that is safe.
    pub fn prepare_to_sleep(&mut self) -> Option<Duration> {
        self.port().tend_soon();
        let limit = self.port().arm();
        // What came before the arming has woken nobody.
        if self.progress() | self.take_must_not_sleep() || !self.finished().is_empty() {
            return Some(Duration::ZERO);
        }
        limit.into_iter().chain(self.keep_waiting()).min()
    }

    /// Waits for `request` to end, and finishes it. If [nothing else](Self::is_stuck) could end
    /// it, it is [settled](Self::settle).
    #[inline(always)]
    pub fn wait(&mut self, request: Request) -> Completion {
        match self.is_done(&request) {
            true => self.flush(),
            false => self.block_on(&request),
        }
        self.take(request)
    }

    /// Has the card do `work` on the memory of `peer`, and waits for that. Returns `false` if the
    /// peer is lost, or not [connected](kernel_sim::transport::Rdma::is_connected).
    pub fn rdma(&mut self, peer: Rank, key: u64, work: RdmaWork, fetched: Sink) -> bool {
        if !(self.port().rdma()).is_some_and(|it| it.start(peer, key, work)) {
            return false;
        }
        let mut idle = Idle::default();
        while !(self.port().rdma()).is_some_and(|it| it.finish(fetched)) {
            if self.why_lost(peer).is_some() {
                return false;
            } else if self.progress() {
                idle = Idle::default();
            } else {
                self.pause(&mut idle, Wake::default());
            }
        }
        true
    }

    #[inline(never)]
    fn block_on(&mut self, request: &Request) {
        let mut idle = Idle::default();
        while !self.is_done(request) {
            if self.progress() {
                idle = Idle::default();
            } else if !(self.is_done(request) || idle.is_long() && self.settle(request)) {
                self.pause(&mut idle, Wake::default());
            }
        }
    }
}
