//! The feed: a peer that sends patterned messages and swallows what it is sent.

use crate::{
    Buffer, Chunks, Completion, Endpoint, Envelope, Fault, Kind, Message, Pattern, Payload,
    Request, Status,
};
use kernel_sim::Rank;
use kernel_sim::wait::{Idle, Wake};
use std::collections::VecDeque;
use std::io;
use std::thread::JoinHandle;

/// Messages being swallowed at once.
const SINKS: usize = 4;
/// Messages sent in one step, so that a step ends even if nothing holds the feed back.
const BURST: usize = 256;

/// What a feed sends.
#[derive(Clone, Copy, Debug)]
pub struct FeedPlan {
    /// The length of each message.
    pub size: usize,
    /// The memory that they are sent from.
    pub kind: Kind,
    /// Their contents. The feed keeps a buffer for each body and rewrites only the stamps.
    pub pattern: Pattern,
    /// The number of buffers if every message has a body of its own.
    pub fresh_buffers: usize,
    /// How many messages to send, if not without end.
    pub count: Option<u64>,
}

impl Default for FeedPlan {
    /// Messages of 1 MiB in the default pattern from device memory, without end.
    fn default() -> Self {
        Self {
            size: 1 << 20,
            kind: Kind::Device,
            pattern: Pattern::default(),
            fresh_buffers: SINKS,
            count: None,
        }
    }
}

impl FeedPlan {
    /// How many buffers the feed sends from.
    pub fn buffers(&self) -> usize {
        match self.pattern.bodies {
            0 => self.fresh_buffers.max(1),
            bodies => bodies.try_into().unwrap_or(usize::MAX),
        }
    }
}

/// A buffer of the feed's, at home or away.
enum Source {
    Free(Buffer),
    Sent(Request),
}

/// Takes in a message of any length by copying its parts over each other.
struct Drain(Vec<u8>);

impl Chunks for Drain {
    fn produce(&mut self, _: u64, _: &mut [u8]) -> Result<(), Fault> {
        Err(Fault)
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.consume_from(offset, from.into())
    }

    fn consume_from(&mut self, _: u64, from: kernel_sim::memory::Source) -> Result<(), Fault> {
        self.0.clear();
        from.append_to(&mut self.0);
        Ok(())
    }
}

/// Sends messages with tag 0 on communicator 0 to one peer, as fast as it takes them.
pub struct Feed {
    plan: FeedPlan,
    to: Envelope,
    /// Message `n` uses source `n` modulo their number.
    sources: Vec<Source>,
    next_source: usize,
    sent: u64,
    sinks: Vec<Buffer>,
    swallowing: VecDeque<Request>,
    swallowed: u64,
}

impl Feed {
    /// Allocates and writes the buffers of a feed for `peer`.
    pub fn new(peer: Rank, plan: FeedPlan) -> io::Result<Self> {
        let mut buffers = Buffer::many(plan.kind, plan.size, plan.buffers())?;
        for (buffer, number) in buffers.iter_mut().zip(0..) {
            plan.pattern.write(number, buffer);
        }
        Ok(Self {
            plan,
            to: Envelope::new(peer, 0),
            sources: buffers.into_iter().map(Source::Free).collect(),
            next_source: 0,
            sent: 0,
            sinks: Vec::new(),
            swallowing: VecDeque::new(),
            swallowed: 0,
        })
    }

    /// Changes how many messages it sends in all.
    pub fn set_count(&mut self, count: Option<u64>) {
        self.plan.count = count;
    }

    /// How many messages it has started to send.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// How many messages it has swallowed.
    pub fn swallowed(&self) -> u64 {
        self.swallowed
    }

    /// Sends, swallows and makes progress, without waiting. Returns whether there was anything
    /// to do.
    pub fn step(&mut self, endpoint: &mut Endpoint) -> bool {
        self.send(endpoint) | endpoint.progress() | self.swallow(endpoint)
    }

    /// The sending part of a [step](Self::step), for a caller that has its own use for the
    /// endpoint's incoming messages.
    pub fn send(&mut self, endpoint: &mut Endpoint) -> bool {
        let before = self.sent;
        for _ in 0..BURST {
            if self.plan.count.is_some_and(|count| self.sent >= count) || !self.send_next(endpoint)
            {
                break;
            }
        }
        self.sent != before
    }

    /// Sends the next message if its buffer is free. Returns whether another may follow at once.
    fn send_next(&mut self, endpoint: &mut Endpoint) -> bool {
        let source = &mut self.sources[self.next_source];
        if let Source::Sent(request) = source {
            let Some(Status::Ok) = endpoint.outcome(request).map(|it| it.status) else {
                return false;
            };
            if let Source::Sent(request) =
                std::mem::replace(source, Source::Free(Buffer::default()))
                && let Ok(Completion { payload, .. }) = endpoint.finish(request)
            {
                *source = Source::Free(payload.into_buffer().expect("it was a buffer"));
            }
        }
        let Source::Free(buffer) = source else {
            return false;
        };
        let is_fresh = self.plan.pattern.bodies == 0;
        match is_fresh {
            true => self.plan.pattern.write(self.sent, buffer),
            false => self.plan.pattern.stamp(self.sent, buffer),
        }
        let went_at_once = endpoint.try_send(self.to, buffer);
        if !went_at_once {
            let len = buffer.len() as u64;
            *source = Source::Sent(endpoint.send(self.to, std::mem::take(buffer), len));
        }
        self.sent += 1;
        self.next_source += 1;
        if self.next_source == self.sources.len() {
            self.next_source = 0;
        }
        // Writing a long message takes a while, and the earlier ones need progress meanwhile.
        went_at_once || !is_fresh
    }

    fn swallow(&mut self, endpoint: &mut Endpoint) -> bool {
        let mut busy = false;
        while let Some(request) = self.swallowing.pop_front_if(|it| endpoint.is_done(it)) {
            let sink = endpoint.finish(request).ok().map(|done| done.payload);
            self.sinks.extend(sink.and_then(Payload::into_buffer));
            self.swallowed += 1;
            busy = true;
        }
        while self.swallowing.len() < SINKS
            && let Some(message) = endpoint.probe_any()
        {
            let (len, sink) = (message.size(), self.sink_for(&message));
            (self.swallowing).push_back(endpoint.receive_message(message, sink, len));
            busy = true;
        }
        busy
    }

    fn sink_for(&mut self, message: &Message) -> Payload {
        let FeedPlan { kind, size, .. } = self.plan;
        let sink = || self.sinks.pop().or_else(|| Buffer::new(kind, size).ok());
        match (message.size() <= size as u64).then(sink).flatten() {
            Some(sink) => sink.into(),
            None => Box::new(Drain(Vec::new())).into(),
        }
    }

    /// Steps, and sleeps when there is nothing to do, until the peer is gone.
    pub fn run(&mut self, endpoint: &mut Endpoint) {
        self.run_beside(endpoint, || false);
    }

    /// As [`run`](Self::run), with a `chore` before each step, which says whether it did anything.
    pub fn run_beside(&mut self, endpoint: &mut Endpoint, mut chore: impl FnMut() -> bool) {
        // A probe connects, so that the peer's end is noticed even if there is nothing to send.
        endpoint.probe(self.to);
        let mut idle = Idle::default();
        loop {
            let busy = chore() | self.step(endpoint);
            if endpoint.why_lost(self.to.peer).is_some() {
                return;
            }
            match busy {
                true => idle = Idle::default(),
                false => idle.pause(endpoint.port(), Wake::default()),
            }
        }
    }
}

/// A feed on a thread of its own, which ends when its peer closes. Dropping this waits for that.
pub struct FeedThread(Option<JoinHandle<()>>);

impl FeedThread {
    /// Starts to [run](Feed::run) `feed` over `endpoint`.
    pub fn spawn(mut feed: Feed, mut endpoint: Endpoint) -> io::Result<Self> {
        let thread = std::thread::Builder::new().name("feed".into());
        Ok(Self(Some(thread.spawn(move || feed.run(&mut endpoint))?)))
    }
}

impl Drop for FeedThread {
    fn drop(&mut self) {
        // A feed that panicked has said so, and its peer has lost it.
        let _ = self.0.take().map(JoinHandle::join);
    }
}
