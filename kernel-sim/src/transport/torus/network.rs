//! The event queue, and when each burst arrives.
//!
//! Routers cut through: a burst's head goes on a hop's latency after it gets a link, and the burst
//! arrives when its tail does. A link serves bursts in the order of their heads' arrival. Since
//! two nodes have one route, what one sends to the other stays in order.

use super::node::Frame;
use super::{Damage, Fault, Link, Parameters, SetupError, Shape};
use crate::Rank;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use slab::Slab;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

/// Picoseconds, so that rounding a short packet's time changes no rate.
type Time = u128;
const NANOSECOND: Time = 1000;
const SECOND: Time = 1_000_000_000 * NANOSECOND;

fn nanoseconds(count: impl Into<Time>) -> Time {
    count.into() * NANOSECOND
}

const CUT_OFF: &str = "this rank's own node is dead";

/// What a link has carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkLoad {
    /// Which.
    pub link: Link,
    /// Bytes, with the packets' overhead.
    pub bytes: u64,
    /// The virtual time that they took.
    pub busy_ns: u64,
}

struct OutLink {
    to: Rank,
    slowness: u32,
    free_at: Time,
    bytes: u64,
    busy: Time,
}

/// The network's side of a node.
#[derive(Default)]
struct Router {
    /// The links that leave it, each made on first use.
    links: Vec<OutLink>,
    /// When it has injected all that it was given, and when the last of that leaves it.
    injected_at: Time,
    released_at: Time,
    max_delay: Time,
    corrupts: bool,
    /// Why its port is gone, if it is.
    gone: Option<&'static str>,
    arrivals: Vec<(Rank, Frame)>,
    is_due: bool,
}

impl Router {
    fn link_to(&mut self, to: Rank) -> &mut OutLink {
        let known = self.links.iter().position(|out| out.to == to);
        let index = known.unwrap_or(self.links.len());
        self.links.extend(known.is_none().then_some(OutLink {
            to,
            slowness: 1,
            free_at: 0,
            bytes: 0,
            busy: 0,
        }));
        &mut self.links[index]
    }
}

struct Burst {
    from: Rank,
    to: Rank,
    /// The node that its head has reached, and when its tail does.
    at: Rank,
    tail: Time,
    frame: Frame,
}

pub struct Network {
    pub shape: Shape,
    pub parameters: Parameters,
    pub runs_freely: bool,
    now: Time,
    /// Each burst's next event: its time, its place among those at that time, and the burst's key.
    events: BinaryHeap<Reverse<(Time, u64, usize)>>,
    bursts: Slab<Burst>,
    scheduled: u64,
    /// The faults whose time has not come, the next one first.
    pub faults: VecDeque<Fault>,
    routers: Vec<Router>,
    /// Each queue pair, from both ends.
    queue_pairs: BTreeSet<(Rank, Rank)>,
    due: VecDeque<Rank>,
    random: SmallRng,
}

impl Network {
    pub fn new(shape: Shape, parameters: Parameters, seed: u64) -> Self {
        Self {
            shape,
            parameters,
            runs_freely: false,
            now: 0,
            events: BinaryHeap::new(),
            bursts: Slab::new(),
            scheduled: 0,
            faults: VecDeque::new(),
            routers: (0..shape.nodes()).map(|_| Router::default()).collect(),
            queue_pairs: BTreeSet::new(),
            due: VecDeque::new(),
            random: SmallRng::seed_from_u64(seed),
        }
    }

    pub fn now(&self) -> u64 {
        (self.now / NANOSECOND).try_into().unwrap_or(u64::MAX)
    }

    fn router(&mut self, node: Rank) -> &mut Router {
        &mut self.routers[node as usize]
    }

    fn schedule(&mut self, at: Time, burst: Burst) {
        self.scheduled += 1;
        let key = self.bursts.insert(burst);
        self.events.push(Reverse((at, self.scheduled, key)));
    }

    pub fn next_due(&mut self) -> Option<Rank> {
        while self.due.is_empty() && self.run_one_event() {}
        let node = self.due.pop_front()?;
        self.router(node).is_due = false;
        Some(node)
    }

    /// Returns whether there was one. Only traffic makes time pass, so a fault that is far off
    /// does not begin at the first idle moment.
    fn run_one_event(&mut self) -> bool {
        let Some(&Reverse((at, _, key))) = self.events.peek() else {
            return false;
        };
        if let Some(fault) = self
            .faults
            .pop_front_if(|fault| nanoseconds(fault.at) <= at)
        {
            self.now = nanoseconds(fault.at);
            self.apply(fault);
        } else {
            self.events.pop();
            self.now = at;
            let burst = self.bursts.remove(key);
            self.forward(burst);
        }
        true
    }

    /// Makes a queue pair, so that each end is told when the other exits.
    pub fn connect(&mut self, node: Rank, peer: Rank) {
        if !self.queue_pairs.insert((node, peer)) {
            return;
        }
        if self.router(node).gone.is_some() {
            self.deliver(peer, node, Frame::PeerExit(CUT_OFF));
        } else if let Some(why) = self.router(peer).gone {
            self.deliver(peer, node, Frame::PeerExit(why));
        } else {
            self.queue_pairs.insert((peer, node));
        }
    }

    /// Tells the node's peers, behind all that it has sent them, and cuts it off.
    pub fn disconnect(&mut self, node: Rank, why: &'static str) {
        let pairs = self.queue_pairs.range((node, 0)..=(node, Rank::MAX));
        for peer in pairs.map(|&(_, peer)| peer).collect::<Vec<_>>() {
            self.send(node, peer, Frame::PeerExit(why));
            self.deliver(peer, node, Frame::PeerExit(CUT_OFF));
        }
        self.router(node).gone.get_or_insert(why);
    }

    pub fn send(&mut self, from: Rank, to: Rank, mut frame: Frame) {
        if self.router(from).gone.is_some() {
            return;
        }
        if let Some(data) = frame.data().filter(|data| !data.is_empty())
            && [from, to]
                .iter()
                .any(|&end| std::mem::take(&mut self.router(end).corrupts))
        {
            let place = self.random.random_range(0..data.len());
            data[place] ^= self.random.random_range(1..=u8::MAX);
        }
        let cost = match frame {
            Frame::Chunk(_) => 0,
            _ => nanoseconds(self.parameters.injection_ns),
        };
        let router = &mut self.routers[from as usize];
        let delay = match router.max_delay {
            0 => 0,
            most => self.random.random_range(0..=most),
        };
        router.injected_at = router.injected_at.max(self.now) + cost;
        router.released_at = router.released_at.max(router.injected_at + delay);
        let (at, tail) = (from, router.released_at);
        let burst = Burst {
            from,
            to,
            at,
            tail,
            frame,
        };
        self.schedule(tail, burst);
    }

    /// Takes a burst over its next link, or off the network.
    fn forward(&mut self, mut burst: Burst) {
        let Some(link) = self.shape.first_link(burst.at, burst.to) else {
            if self.router(burst.to).gone.is_none() {
                self.deliver(burst.from, burst.to, burst.frame);
            }
            return;
        };
        let (now, parameters) = (self.now, self.parameters);
        let bytes = parameters.wire_bytes(burst.frame.size());
        let hop = nanoseconds(parameters.hop_ns);
        let out = self.router(link.from).link_to(link.to);
        let start = out.free_at.max(now);
        let busy =
            Time::from(bytes * u64::from(out.slowness)) * SECOND / Time::from(parameters.link_rate);
        out.free_at = start + busy;
        out.bytes += bytes;
        out.busy += busy;
        // Behind a slower link the tail comes late, and other bursts use the gaps.
        burst.tail = burst.tail.max(out.free_at) + hop;
        burst.at = link.to;
        let next = match link.to == burst.to {
            true => burst.tail,
            false => start + hop,
        };
        self.schedule(next, burst);
    }

    /// Gives a node's port something at once.
    pub fn deliver(&mut self, from: Rank, to: Rank, frame: Frame) {
        let router = self.router(to);
        router.arrivals.push((from, frame));
        if !std::mem::replace(&mut router.is_due, true) {
            self.due.push_back(to);
        }
    }

    /// What has come for a node, and whether time had to pass.
    pub fn take_arrivals(&mut self, node: Rank) -> (Vec<(Rank, Frame)>, bool) {
        let must_wait = self.runs_freely && self.router(node).arrivals.is_empty();
        let time_passed = must_wait && self.run_one_event();
        (std::mem::take(&mut self.router(node).arrivals), time_passed)
    }

    pub fn inject(&mut self, mut fault: Fault) -> Result<Fault, SetupError> {
        fault.place(self.shape, &mut self.random)?;
        if fault.at <= self.now() {
            self.apply(fault);
        } else {
            let place = self.faults.partition_point(|other| other.at <= fault.at);
            self.faults.insert(place, fault);
        }
        Ok(fault)
    }

    fn apply(&mut self, fault: Fault) {
        let node = fault.node.expect("placed");
        let router = self.router(node);
        match fault.damage {
            Damage::SlowLink { to, factor } => {
                router.link_to(to.expect("placed")).slowness = factor
            }
            Damage::DeadNode => self.disconnect(node, "its node is dead"),
            Damage::Delay { most_ns } => router.max_delay = nanoseconds(most_ns),
            Damage::CorruptByte => router.corrupts = true,
        }
    }

    pub fn loads(&self) -> Vec<LinkLoad> {
        let loads = self.routers.iter().zip(0..).flat_map(|(router, from)| {
            router.links.iter().map(move |out| LinkLoad {
                link: Link { from, to: out.to },
                bytes: out.bytes,
                busy_ns: (out.busy / NANOSECOND) as u64,
            })
        });
        loads.filter(|load| load.bytes > 0).collect()
    }
}
