//! The feed: a peer that sends patterned messages and swallows what it is sent.

use crate::{Buffer, Chunks, Endpoint, Envelope, Fault, Kind, Pattern, Payload, Request, Status};
use kernel_sim::descriptor::above_stdio;
use kernel_sim::wait::{Idle, Wake};
use kernel_sim::{Port, Rank, background};
use std::collections::VecDeque;
use std::io;
use std::thread::JoinHandle;

/// The feed's rank, and that of the endpoint that it feeds.
pub const FEED: Rank = 0;
pub const FED: Rank = 1;
/// Messages being swallowed at once, each in a buffer.
pub const SINKS: usize = 4;
/// Messages sent in one step, so that a step ends even if nothing holds the feed back.
const BURST: usize = 256;

/// What a feed sends. By default that is messages of 1 MiB from device memory, without end.
#[derive(Clone, Copy, Debug, smart_default::SmartDefault)]
pub struct FeedPlan {
    /// The length of each message.
    #[default(1 << 20)]
    pub size: usize,
    /// The memory that they are sent from.
    #[default(Kind::Device)]
    pub kind: Kind,
    /// Their contents. The feed keeps a buffer for each body and rewrites only the stamps.
    pub pattern: Pattern,
    /// The number of buffers if every message has a body of its own.
    #[default(SINKS)]
    pub fresh_buffers: usize,
    /// How many messages to send, if not without end.
    pub count: Option<u64>,
    /// The number of the first message. Those before it count as sent.
    pub first: u64,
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

/// Takes in a message of any length, and keeps none of it.
struct Drain;

impl Chunks for Drain {
    fn produce(&mut self, _: u64, _: &mut [u8]) -> Result<(), Fault> {
        Err(Fault)
    }

    fn consume(&mut self, _: u64, _: &[u8]) -> Result<(), Fault> {
        Ok(())
    }
}

/// Sends messages with tag 0 on communicator 0 to one peer, as fast as it takes them.
pub struct Feed {
    plan: FeedPlan,
    to: Envelope,
    /// Message `n` uses source `n` modulo their number: a buffer, or the send that has taken it.
    sources: Vec<(Buffer, Option<Request>)>,
    next_source: usize,
    sent: u64,
    sinks: Vec<Buffer>,
    swallowing: VecDeque<Request>,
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
            next_source: (plan.first % buffers.len() as u64) as usize,
            sources: buffers.into_iter().map(|it| (it, None)).collect(),
            sent: plan.first,
            sinks: Vec::new(),
            swallowing: VecDeque::new(),
        })
    }

    /// Changes how many messages it sends in all.
    pub fn set_count(&mut self, count: Option<u64>) {
        self.plan.count = count;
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
        let (buffer, in_flight) = &mut self.sources[self.next_source];
        let is_sent = |it: &mut _| {
            endpoint
                .outcome(it)
                .is_some_and(|it| it.status == Status::Ok)
        };
        if let Some(request) = in_flight.take_if(is_sent) {
            let payload = endpoint.take(request).payload;
            *buffer = payload.into_buffer().expect("it was a buffer");
        } else if in_flight.is_some() {
            return false;
        }
        let is_fresh = self.plan.pattern.bodies == 0;
        match is_fresh {
            true => self.plan.pattern.write(self.sent, buffer),
            false => self.plan.pattern.stamp(self.sent, buffer),
        }
        let went_at_once = endpoint.try_send(self.to, buffer);
        if !went_at_once {
            let len = buffer.len() as u64;
            *in_flight = Some(endpoint.send(self.to, std::mem::take(buffer), len));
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
            self.sinks
                .extend(endpoint.take(request).payload.into_buffer());
            busy = true;
        }
        while self.swallowing.len() < SINKS
            && let Some(message) = endpoint.probe_any()
        {
            let (len, sink) = (message.size(), self.sink_for(message.size()));
            (self.swallowing).push_back(endpoint.receive_message(message, sink, len));
            busy = true;
        }
        busy
    }

    fn sink_for(&mut self, len: u64) -> Payload {
        let FeedPlan { kind, size, .. } = self.plan;
        // The heap may make a memfd for it.
        let new = || above_stdio(|| Buffer::new(kind, size)).ok();
        let sink = || self.sinks.pop().or_else(new);
        match (len <= size as u64).then(sink).flatten() {
            Some(sink) => sink.into(),
            None => Box::new(Drain).into(),
        }
    }

    /// Steps, and sleeps when there is nothing to do, until the peer is gone. Before each step it
    /// does a `chore`, which says whether it did anything.
    pub fn run(mut self, endpoint: &mut Endpoint, mut chore: impl FnMut() -> bool) {
        // A probe connects, so that the peer's end is noticed even if there is nothing to send.
        endpoint.probe(self.to);
        let (mut idle, after) = (Idle::default(), background::desertion_interval());
        loop {
            let busy = chore() | self.step(endpoint);
            if endpoint.why_lost(self.to.peer).is_some() {
                return;
            }
            match busy {
                true => idle = Idle::default(),
                false => idle.pause(endpoint.port(), Wake { on: None, after }),
            }
            if after.is_some() && idle.is_long() {
                background::exit_if_deserted();
            }
        }
    }
}

/// Makes an endpoint of the second port, and feeds it over the first from a thread, which ends when
/// the endpoint closes. The thread also does the `chore`.
pub fn start(
    ports: [Port; 2],
    plan: FeedPlan,
    chore: impl FnMut() -> bool + Send + 'static,
) -> io::Result<(Endpoint, JoinHandle<()>)> {
    let [mut feeding, mut fed] = ports.map(Endpoint::new);
    fed.expect_only(Envelope::new(FEED, 0));
    let feed = Feed::new(FED, plan)?;
    // It connects now, so that it takes no descriptor's number while its opener is choosing some.
    feeding.probe(feed.to);
    let thread = background::spawn("feed", move || feed.run(&mut feeding, chore))?;
    Ok((fed, thread))
}

/// Has a drop of `fed` wait until its feed's `thread` has closed its descriptors and ended.
pub(crate) fn join_on_drop(fed: &mut Endpoint, thread: JoinHandle<()>) {
    // A feed that panicked has said so, and its peer has lost it.
    (fed.port()).attach(scopeguard::guard(thread, |thread| _ = thread.join()));
}
