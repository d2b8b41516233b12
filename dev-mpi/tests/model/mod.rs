//! Random traffic among endpoints that one thread steps, judged by a reference model of matching.

mod reference;

use dev_mpi::{
    ANY, Buffer, Chunks, Endpoint, Envelope, Fault, Kind, Message, Payload, Request, Status,
};
use kernel_sim::{Port, Rank};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use reference::{Answer, PATTERN, Reference, Sent};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

const GIVE_UP: Duration = Duration::from_secs(120);
const TAGS: u32 = 4;
const COMMUNICATORS: u32 = 2;
/// Sends prevail and then receives do, by turns of this many operations, so both queues grow deep.
const TIDE: u32 = 100;

/// A run of random sends, receives, probes and cancellations.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub seed: u64,
    pub operations: u32,
    /// The longest message. Most are far shorter.
    pub longest: usize,
    /// A rank talks to itself and to those this near it, around the ring of ranks.
    pub reach: u32,
    /// Whether each message arrives before the next operation, which leaves one right answer to
    /// every wildcard, probe and cancellation. Not with a doomed rank.
    pub in_step: bool,
    /// A rank that may die. The others may lose it and its messages, and nothing else.
    pub doomed: Option<Rank>,
    /// Whether the doomed rank is dropped halfway. Otherwise its death is up to the transport.
    pub drops_doomed: bool,
}

impl Traffic {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            operations: 600,
            longest: 200_000,
            reach: 2,
            in_step: false,
            doomed: None,
            drops_doomed: false,
        }
    }

    /// Returns how many messages were received and checked, or the seed and the first fault.
    pub fn run(self, ports: Vec<Port>) -> Result<usize, String> {
        let mut run = Run {
            traffic: self,
            random: SmallRng::seed_from_u64(self.seed),
            nodes: ports.into_iter().map(Node::new).collect(),
            sent: 0,
        };
        let verdict = catch_unwind(AssertUnwindSafe(move || {
            (0..self.operations).try_for_each(|turn| run.operate(turn))?;
            run.drain()?;
            run.judge()
        }));
        let verdict = verdict.unwrap_or_else(|_| Err("a panic".into()));
        verdict.map_err(|fault| format!("seed {}: {fault}", self.seed))
    }
}

/// Bytes that are reached only a chunk at a time.
pub struct Chunked(pub Vec<u8>);

impl Chunks for Chunked {
    fn produce(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        let range = offset as usize..offset as usize + into.len();
        into.copy_from_slice(self.0.get(range).ok_or(Fault)?);
        Ok(())
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        let range = offset as usize..offset as usize + from.len();
        self.0.get_mut(range).ok_or(Fault)?.copy_from_slice(from);
        Ok(())
    }
}

pub fn contents(payload: Payload) -> Vec<u8> {
    match payload.bytes() {
        Some(bytes) => bytes.to_vec(),
        None => payload.into_chunks::<Chunked>().expect("ours").0,
    }
}

fn payload(random: &mut SmallRng, bytes: Vec<u8>) -> Payload {
    let kind = match random.random_range(0..3) {
        0 => return Box::new(Chunked(bytes)).into(),
        1 => Kind::Device,
        _ => Kind::Malloc,
    };
    let mut buffer = Buffer::new(kind, bytes.len()).expect("memory");
    buffer.copy_from_slice(&bytes);
    buffer.into()
}

struct Node {
    /// None once it is dropped.
    endpoint: Option<Endpoint>,
    /// What was sent to it.
    incoming: Vec<Sent>,
    /// Its receives and probes, in the order in which they started.
    asked: Vec<(Envelope, Option<Answer>)>,
    /// Unfinished receives, with their place in `asked`.
    receives: Vec<(Request, usize)>,
    sends: Vec<(Request, Rank, u64)>,
}

impl Node {
    fn new(port: Port) -> Self {
        Self {
            endpoint: Some(Endpoint::new(port)),
            incoming: Vec::new(),
            asked: Vec::new(),
            receives: Vec::new(),
            sends: Vec::new(),
        }
    }

    fn endpoint(&mut self) -> &mut Endpoint {
        self.endpoint.as_mut().expect("it is not dropped")
    }

    fn started(&mut self, wanted: Envelope, request: Request) {
        self.receives.push((request, self.asked.len()));
        self.asked.push((wanted, None));
    }

    /// Makes progress, and records the receives that have ended.
    fn step(&mut self) -> bool {
        let Some(endpoint) = &mut self.endpoint else {
            return false;
        };
        let busy = endpoint.progress();
        let ended = self.receives.extract_if(.., |it| endpoint.is_done(&it.0));
        for (request, place) in ended.collect::<Vec<_>>() {
            let done = endpoint.finish(request).expect("it has ended");
            let (outcome, sink) = (done.outcome, contents(done.payload));
            (self.asked[place].1).get_or_insert(Answer::Received { outcome, sink });
        }
        busy
    }

    fn cancel(&mut self, which: usize, arrived: u64) {
        let (request, place) = &self.receives[which];
        if (self.endpoint.as_mut()).is_some_and(|it| it.cancel(request)) {
            self.asked[*place].1 = Some(Answer::Nothing { arrived });
        }
    }
}

struct Run {
    traffic: Traffic,
    random: SmallRng,
    nodes: Vec<Node>,
    sent: u64,
}

impl Run {
    fn until(
        &mut self,
        what: &str,
        mut is_over: impl FnMut(&mut Self) -> bool,
    ) -> Result<(), String> {
        let since = Instant::now();
        loop {
            let busy = (self.nodes.iter_mut()).fold(false, |busy, node| node.step() | busy);
            if is_over(self) {
                return Ok(());
            } else if since.elapsed() > GIVE_UP {
                return Err(format!("gave up waiting for {what}"));
            } else if !busy {
                std::thread::yield_now();
            }
        }
    }

    fn neighbour(&mut self, rank: usize) -> usize {
        let (size, reach) = (self.nodes.len(), self.traffic.reach as usize);
        (rank + reach * (size - 1) + self.random.random_range(0..=2 * reach)) % size
    }

    fn envelope(&mut self, rank: usize) -> Envelope {
        Envelope {
            peer: self.neighbour(rank) as Rank,
            tag: self.random.random_range(0..TAGS),
            comm: self.random.random_range(0..COMMUNICATORS),
        }
    }

    fn length(&mut self) -> usize {
        let most = [0, 60, 60, 60, 2000, 2000, 20_000, usize::MAX][self.random.random_range(0..8)];
        self.random.random_range(0..=most.min(self.traffic.longest))
    }

    fn operate(&mut self, turn: u32) -> Result<(), String> {
        let Traffic {
            in_step, doomed, ..
        } = self.traffic;
        if self.traffic.drops_doomed && turn == self.traffic.operations / 2 {
            // A drop may wait for the peers, which this thread steps.
            let endpoint = self.nodes[doomed.expect("a rank") as usize].endpoint.take();
            std::thread::spawn(move || drop(endpoint));
        }
        let rank = self.random.random_range(0..self.nodes.len());
        if self.nodes[rank].endpoint.is_none() {
            return Ok(());
        }
        if self
            .random
            .random_bool([0.8, 0.2][(turn / TIDE % 2) as usize])
        {
            self.send(rank)?;
        } else if self.random.random_bool(0.1) && !self.nodes[rank].receives.is_empty() {
            let which = self.random.random_range(0..self.nodes[rank].receives.len());
            self.nodes[rank].cancel(which, if in_step { self.sent } else { 0 });
        } else {
            self.receive(rank)?;
        }
        for _ in 0..self.random.random_range(0..3) {
            let stepped = self.neighbour(rank);
            self.nodes[stepped].step();
        }
        Ok(())
    }

    fn send(&mut self, rank: usize) -> Result<(), String> {
        let (to, mut bytes) = (self.envelope(rank), vec![0; self.length()]);
        let (number, len, peer) = (self.sent, bytes.len() as u64, rank as Rank);
        let from = Envelope { peer, ..to };
        PATTERN.write(number, &mut bytes);
        self.sent += 1;
        (self.nodes[to.peer as usize].incoming).push(Sent { number, from, len });

        // A message that arrives is either kept or ends a receive.
        let signs = |run: &mut Self| {
            let node = &mut run.nodes[to.peer as usize];
            let unanswered = node.asked.iter().filter(|it| it.1.is_none()).count();
            (node.endpoint().counters().unexpected, unanswered)
        };
        let before = self.traffic.in_step.then(|| signs(self));
        let (node, way) = (&mut self.nodes[rank], self.random.random_range(0..4));
        if way > 0 || !node.endpoint().try_send(to, &bytes) {
            let source = payload(&mut self.random, bytes);
            let request = match way {
                1 => node.endpoint().send_synchronous(to, source, len),
                _ => node.endpoint().send(to, source, len),
            };
            node.sends.push((request, to.peer, len));
        }
        before.map_or(Ok(()), |before| {
            self.until("a message", |run| signs(run) != before)
        })
    }

    fn receive(&mut self, rank: usize) -> Result<(), String> {
        let (mut wanted, in_step) = (self.envelope(rank), self.traffic.in_step);
        for field in [&mut wanted.peer, &mut wanted.tag] {
            *field = if self.random.random_bool(0.3) {
                ANY
            } else {
                *field
            };
        }
        let way = self.random.random_range(0..6);
        let node = &mut self.nodes[rank];
        let probed = (in_step || way < 2).then(|| node.endpoint().probe(wanted));
        if let Some(probed) = probed {
            let arrived = if in_step { self.sent } else { 0 };
            let found = probed.map(|(from, len)| Answer::Probed(from, len));
            (node.asked).push((wanted, found.or(Some(Answer::Nothing { arrived }))));
        }
        if way == 0 {
            let Some(message) = node.endpoint().probe_matched(wanted) else {
                return Ok(());
            };
            self.receive_whole(rank, wanted, message);
        } else if way > 1 {
            let room = self.length().max(self.length());
            let (node, sink) = (
                &mut self.nodes[rank],
                payload(&mut self.random, vec![0; room]),
            );
            let request = node.endpoint().receive(wanted, sink, room as u64);
            node.started(wanted, request);
        }
        if !in_step || probed.flatten().is_none() {
            return Ok(());
        }
        self.until("a receive", |run| {
            (run.nodes[rank].asked.last()).is_some_and(|it| it.1.is_some())
        })
    }

    fn receive_whole(&mut self, rank: usize, wanted: Envelope, message: Message) {
        let (node, len) = (&mut self.nodes[rank], message.size());
        let sink = payload(&mut self.random, vec![0; len as usize]);
        let request = node.endpoint().receive_message(message, sink, len);
        node.started(wanted, request);
    }

    fn survivors(&mut self) -> impl Iterator<Item = (usize, &mut Node)> {
        let doomed = self.traffic.doomed;
        (self.nodes.iter_mut().enumerate()).filter(move |it| Some(it.0 as Rank) != doomed)
    }

    /// Waits until every message has arrived, by sending one more behind them.
    fn fence(&mut self) -> Result<(), String> {
        let (tag, comm) = (0, COMMUNICATORS);
        let mut fences = Vec::new();
        for rank in 0..self.nodes.len() as Rank {
            let incoming = &self.nodes[rank as usize].incoming;
            for source in BTreeSet::from_iter(incoming.iter().map(|it| it.from.peer)) {
                if let Some(endpoint) = &mut self.nodes[source as usize].endpoint {
                    let to = Envelope {
                        peer: rank,
                        tag,
                        comm,
                    };
                    _ = endpoint.send(to, Buffer::default(), 0);
                }
                if let Some(endpoint) = &mut self.nodes[rank as usize].endpoint {
                    let from = Envelope {
                        peer: source,
                        tag,
                        comm,
                    };
                    fences.push((rank, endpoint.receive(from, Buffer::default(), 0)));
                }
            }
        }
        fences.retain(|it| Some(it.0) != self.traffic.doomed);
        self.until("the last messages", |run| {
            fences.retain(|(rank, fence)| !run.nodes[*rank as usize].endpoint().is_done(fence));
            fences.is_empty()
        })
    }

    /// Cancels the receives that got nothing, and receives the messages that nothing got.
    fn drain(&mut self) -> Result<(), String> {
        self.fence()?;
        for node in &mut self.nodes {
            (0..node.receives.len()).for_each(|which| node.cancel(which, self.sent));
        }
        self.until("every request to end", |run| {
            for rank in 0..run.nodes.len() {
                while let Some(message) =
                    (run.nodes[rank].endpoint.as_mut()).and_then(Endpoint::probe_any)
                {
                    let wanted = Envelope {
                        tag: ANY,
                        ..message.envelope()
                    };
                    run.receive_whole(rank, wanted, message);
                }
            }
            run.survivors().all(|(_, node)| {
                let endpoint = node.endpoint.as_ref().expect("it survives");
                node.receives.is_empty() && node.sends.iter().all(|it| endpoint.is_done(&it.0))
            })
        })
    }

    fn judge(&mut self) -> Result<usize, String> {
        let Traffic {
            in_step, doomed, ..
        } = self.traffic;
        let mut received = 0;
        for (rank, node) in self.survivors() {
            for (request, peer, len) in std::mem::take(&mut node.sends) {
                let outcome = node.endpoint().outcome(&request).expect("it has ended");
                let is_lost = outcome.status == Status::PeerLost && Some(peer) == doomed;
                if !is_lost && (outcome.status, outcome.bytes) != (Status::Ok, len) {
                    return Err(format!("rank {rank}'s send of {len} bytes: {outcome:?}"));
                }
            }
            let unreceived = node.incoming.clone();
            let mut reference = Reference {
                unreceived,
                in_step,
                doomed,
            };
            for (wanted, answer) in &node.asked {
                let verdict = reference.judge(*wanted, answer.as_ref().expect("it has ended"));
                verdict.map_err(|fault| format!("rank {rank}, asking for {wanted:?}: {fault}"))?;
            }
            received += node.incoming.len() - reference.unreceived.len();
            (reference.close()).map_err(|fault| format!("rank {rank} {fault}"))?;
        }
        Ok(received)
    }
}
