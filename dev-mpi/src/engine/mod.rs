//! The engine: requests, matching and flow control. It owns no job, thread or clock, and never
//! waits.

mod active;
mod control;
mod deadlock;
mod direct;
mod inbox;
mod loopback;
mod matching;
mod overflow;
mod pages;
mod protocol;
mod receive;
mod request;
mod send;

pub use inbox::Counters;
pub use receive::Message;
pub use request::{ANY, Completion, Envelope, Outcome, Request, Status};

use inbox::Inbox;
use kernel_sim::transport::{Path, Transfer};
use kernel_sim::{Port, Rank};
use protocol::GOODBYE;
use request::State;

/// One rank of a job: starts sends and receives, and makes them progress when it is called.
///
/// Messages between two ranks on one communicator never overtake each other, and receives match
/// in the order in which they were started. A request that cannot be carried out still ends, with
/// a [`Status`] that says why.
pub struct Endpoint {
    port: Port,
    inbox: Inbox,
    /// Peers with sends that wait for room.
    backlogged: Vec<Rank>,
    /// Where chunks are gathered when neither end of a copy is memory.
    scratch: Vec<u8>,
    /// The only envelope that other ranks send, if that is known.
    only_message: Option<Envelope>,
    detector: deadlock::Detector,
    /// Whether the next sleep must be short.
    pub(crate) naps: bool,
}

impl Endpoint {
    /// Makes the engine for a port.
    pub fn new(port: Port) -> Self {
        Self {
            inbox: Inbox::new(port.rank(), port.size()),
            port,
            backlogged: Vec::new(),
            scratch: Vec::new(),
            only_message: None,
            detector: deadlock::Detector::default(),
            naps: false,
        }
    }

    /// This endpoint's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.inbox.rank
    }

    /// The number of ranks in the job.
    #[inline]
    pub fn size(&self) -> u32 {
        self.inbox.size
    }

    /// The port: to sleep on, or to ask about a peer's transport.
    #[inline]
    pub fn port(&mut self) -> &mut Port {
        &mut self.port
    }

    /// Why `peer` is gone, if it is.
    pub fn why_lost(&self, peer: Rank) -> Option<&str> {
        self.inbox.peers.get(peer)?.lost.as_deref()
    }

    /// The ranks that this one has had to do with.
    pub fn known_peers(&self) -> impl Iterator<Item = Rank> {
        self.inbox.peers.iter().map(|(rank, _)| rank)
    }

    /// Totals so far.
    pub fn counters(&self) -> Counters {
        self.inbox.counters
    }

    /// How many large messages went by each copy path since the last call.
    pub fn take_paths(&mut self) -> Vec<(Path, u64)> {
        std::mem::take(&mut self.inbox.paths)
    }

    /// Takes in what has arrived and moves a bounded amount of data. Returns whether there was
    /// anything to do.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let busy = self.port.poll(&mut self.inbox);
        self.after_poll(busy)
    }

    #[inline(always)]
    fn after_poll(&mut self, busy: bool) -> bool {
        if self.has_deferred_work() {
            return self.inbox.report_crash() | self.do_deferred_work() | busy;
        }
        busy
    }

    /// Hands the network any finished send that its transport holds back to make a batch.
    /// [`progress`](Self::progress) and [`wait`](Self::wait) do so too.
    #[inline]
    pub fn flush(&mut self) {
        self.port.flush();
    }

    /// As [`flush`](Self::flush), for a caller that may send more at once, or may go and compute.
    #[inline(always)]
    pub fn release(&mut self) {
        self.port.release();
    }

    /// Whether `request` has ended. This makes no progress.
    #[inline]
    pub fn is_done(&self, request: &Request) -> bool {
        self.inbox.requests[request.0].state == State::Done
    }

    /// What happened to `request`, if it has ended.
    #[inline]
    pub fn outcome(&self, request: &Request) -> Option<Outcome> {
        let entry = &self.inbox.requests[request.0];
        (entry.state == State::Done).then_some(entry.outcome)
    }

    /// Finishes `request` if it has ended, and otherwise gives it back. This makes no progress.
    #[inline(always)]
    pub fn finish(&mut self, request: Request) -> Result<Completion, Request> {
        if !self.is_done(&request) {
            return Err(request);
        }
        Ok(self.take(request))
    }

    /// Finishes a request that is known to have ended.
    #[inline(always)]
    pub(crate) fn take(&mut self, request: Request) -> Completion {
        self.inbox.requests.remove(request.0)
    }

    /// Has `watcher`, which is below 2^31, put in [`finished`](Self::finished) once `request` has
    /// ended, so that the caller need not look at each of many requests.
    pub fn set_watcher(&mut self, request: &Request, watcher: u32) {
        self.inbox.requests[request.0].watcher = watcher;
        if self.is_done(request) {
            self.finished().push(watcher);
        }
    }

    /// The watchers of the requests that have ended, for the caller to drain.
    #[inline]
    pub fn finished(&mut self) -> &mut Vec<u32> {
        &mut self.inbox.requests.finished
    }

    /// Whether work may have been queued for the next progress since this was last asked.
    #[inline]
    pub(crate) fn take_must_not_sleep(&mut self) -> bool {
        std::mem::take(&mut self.inbox.must_not_sleep)
    }

    #[inline]
    fn has_deferred_work(&self) -> bool {
        !(self.inbox.pulls.is_empty()
            & self.inbox.controls.is_empty()
            & self.backlogged.is_empty()
            & self.inbox.unreported_crash.is_none())
    }

    #[inline(never)]
    fn do_deferred_work(&mut self) -> bool {
        let busy = self.start_pulls() | self.send_controls() | self.send_backlogs();
        self.flush();
        busy
    }

    fn start_pulls(&mut self) -> bool {
        let busy = !self.inbox.pulls.is_empty();
        while let Some((offer, id)) = self.inbox.pulls.pop_front() {
            let outcome = self.inbox.requests[id].outcome;
            if self.inbox.is_lost(outcome.envelope.peer) {
                self.inbox.requests.fail(id, Status::PeerLost);
                continue;
            }
            let payload = std::mem::take(&mut self.inbox.requests[id].payload);
            let len = outcome.bytes;
            let sink = Transfer { id, len, payload };
            if let Err(payload) = self.port.pull(outcome.envelope.peer, offer, sink) {
                self.inbox.requests[id].payload = payload;
                self.inbox.requests.fail(id, Status::PeerLost);
            }
        }
        busy
    }
}

impl Drop for Endpoint {
    /// Finished sends are still delivered; unfinished requests are abandoned.
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // A peer that has only sent to us has no route yet.
        for (rank, peer) in self.inbox.peers.iter() {
            if peer.lost.is_none() {
                self.port.route(rank);
            }
        }
        self.port.say_last([GOODBYE, 0, 0]);
    }
}
