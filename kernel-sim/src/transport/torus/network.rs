//! The event queue, and when each burst arrives.
//!
//! Routers cut through: a burst's head goes on a hop's latency after it gets a link, and the burst
//! arrives when its tail does. A link serves bursts in the order of their heads' arrival. On
//! adaptive routes a burst can overtake another, and then waits for it at their destination.

use super::link::{Condition, NANOSECOND, OutLink, Time, nanoseconds};
use super::node::Frame;
use super::{Damage, Fault, Link, Parameters, SetupError, Shape};
use crate::Rank;
use crate::transport::inventory::Counter;
use crate::transport::{Traffic, topology};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use slab::Slab;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

const DEAD: &str = "its node is dead";
const NO_ROUTE: &str = "a link on the route is dead";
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

/// What one node has sent to another.
#[derive(Default)]
struct Flow {
    /// Bursts, which are numbered from 0.
    sent: u64,
    delivered: u64,
    /// Those that arrived before an earlier one, by number.
    early: BTreeMap<u64, Frame>,
    traffic: Traffic,
}

/// The network's side of a node.
#[derive(Default)]
struct Router {
    /// The links that leave it, each made on first use.
    links: Vec<OutLink>,
    /// One for each of its node's queue pairs, by peer.
    flows: BTreeMap<Rank, Flow>,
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
        self.links.extend(known.is_none().then(|| OutLink {
            to,
            ..OutLink::default()
        }));
        &mut self.links[index]
    }
}

struct Burst {
    from: Rank,
    to: Rank,
    number: u64,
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
    /// Every fault in the order of their times, and how many of them have begun.
    faults: Vec<Fault>,
    begun: usize,
    routers: Vec<Router>,
    /// The bursts that arrived before an earlier one.
    pub reordered: u64,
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
            faults: Vec::new(),
            begun: 0,
            routers: (0..shape.nodes()).map(|_| Router::default()).collect(),
            reordered: 0,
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

    fn flow(&mut self, from: Rank, to: Rank) -> &mut Flow {
        self.router(from).flows.entry(to).or_default()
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
        if let Some(fault) = self.faults.get(self.begun)
            && nanoseconds(fault.at) <= at
        {
            self.now = nanoseconds(fault.at);
            self.begin_faults();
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
        if self.router(node).flows.contains_key(&peer) {
            return;
        }
        self.flow(node, peer);
        if self.router(node).gone.is_some() {
            self.deliver(peer, node, Frame::PeerExit(CUT_OFF));
        } else if let Some(why) = self.router(peer).gone {
            self.deliver(peer, node, Frame::PeerExit(why));
        } else {
            self.flow(peer, node);
        }
    }

    /// Tells the node's peers, behind all that it has sent them, and cuts it off.
    pub fn disconnect(&mut self, node: Rank, why: &'static str) {
        for peer in Vec::from_iter(self.router(node).flows.keys().copied()) {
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
        let packets = self.parameters.packets(frame.size());
        let flow = self.flow(from, to);
        let number = flow.sent;
        flow.sent += 1;
        flow.traffic.packets += packets;
        let burst = Burst {
            from,
            to,
            number,
            at,
            tail,
            frame,
        };
        self.schedule(tail, burst);
    }

    /// The link that takes a burst on. An adaptive router prefers one that works, and then the one
    /// that is free first.
    fn next_link(&mut self, burst: &Burst) -> Option<Link> {
        let mut links = self.shape.onward_links(burst.at, burst.to);
        if !self.parameters.is_adaptive() {
            return links.next();
        }
        links.min_by_key(|link| {
            let out = self.routers[link.from as usize].link_to(link.to);
            (out.condition.is_dead, out.free_at.max(self.now))
        })
    }

    /// Takes a burst over its next link, or off the network.
    fn forward(&mut self, mut burst: Burst) {
        let Some(link) = self.next_link(&burst) else {
            return self.arrive(burst);
        };
        let (from, to, len) = (burst.from, burst.to, burst.frame.size());
        let hop = nanoseconds(self.parameters.hop_ns);
        let out = self.routers[link.from as usize].link_to(link.to);
        if out.condition.is_dead {
            out.dropped += self.parameters.packets(len);
            self.deliver(from, to, Frame::PeerExit(NO_ROUTE));
            return self.deliver(to, from, Frame::PeerExit(NO_ROUTE));
        }
        let (start, resent) = out.carry(len, self.now, &self.parameters, &mut self.random);
        // Behind a slower link the tail comes late, and other bursts use the gaps.
        burst.tail = burst.tail.max(out.free_at) + hop;
        burst.at = link.to;
        let next = match link.to == burst.to {
            true => burst.tail,
            false => start + hop,
        };
        self.schedule(next, burst);
        if resent > 0 {
            let traffic = &mut self.flow(from, to).traffic;
            traffic.packets += resent;
            traffic.lost += resent;
            traffic.retransmissions += resent;
        }
    }

    /// Gives a node the bursts of a flow in the order in which they were sent.
    fn arrive(&mut self, burst: Burst) {
        let (from, to) = (burst.from, burst.to);
        let flow = self.flow(from, to);
        if burst.number != flow.delivered {
            flow.early.insert(burst.number, burst.frame);
            self.reordered += 1;
            return;
        }
        let mut next = Some(burst.frame);
        while let Some(frame) = next {
            let flow = self.flow(from, to);
            flow.delivered += 1;
            next = flow.early.remove(&flow.delivered);
            if self.router(to).gone.is_none() {
                self.deliver(from, to, frame);
            }
        }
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
        let later = self.faults.partition_point(|other| other.at <= fault.at);
        self.faults.insert(later.max(self.begun), fault);
        self.begin_faults();
        Ok(fault)
    }

    fn begin_faults(&mut self) {
        while let Some(&fault) = self.faults.get(self.begun).filter(|it| it.at <= self.now()) {
            self.begun += 1;
            self.apply(fault);
        }
    }

    pub fn faults_to_come(&self) -> &[Fault] {
        &self.faults[self.begun..]
    }

    fn apply(&mut self, fault: Fault) {
        let node = fault.node.expect("placed");
        match fault.damage {
            Damage::SlowLink { to, factor } => self.condition(node, to).slowness = factor,
            Damage::DeadLink { to } => self.condition(node, to).is_dead = true,
            Damage::LossyLink { to, one_in } => {
                self.condition(node, to).loses_one_in = Some(one_in)
            }
            Damage::DeadNode => self.disconnect(node, DEAD),
            Damage::Delay { most_ns } => self.router(node).max_delay = nanoseconds(most_ns),
            Damage::CorruptByte => self.router(node).corrupts = true,
        }
    }

    fn condition(&mut self, from: Rank, to: Option<Rank>) -> &mut Condition {
        &mut self.router(from).link_to(to.expect("placed")).condition
    }

    /// Forgets what is under way, and undoes the faults until their time comes again.
    pub fn rewind(&mut self) {
        self.events.clear();
        self.bursts.clear();
        for fault in &self.faults[..std::mem::take(&mut self.begun)] {
            let router = &mut self.routers[fault.node.expect("placed") as usize];
            (router.max_delay, router.corrupts) = (0, false);
            router.gone.take_if(|why| *why == DEAD);
            (router.links.iter_mut()).for_each(|it| it.condition = Condition::default());
        }
        self.now = 0;
        self.begin_faults();
    }

    pub fn traffic(&self, from: Rank, to: Rank) -> Option<Traffic> {
        Some(self.routers[from as usize].flows.get(&to)?.traffic)
    }

    pub fn describe(&mut self, node: Rank) -> topology::Router {
        let (shape, router) = (self.shape, &mut self.routers[node as usize]);
        let link = |(direction, to)| {
            let out = router.link_to(to);
            let counters = [
                ("crc_errors", out.crc_errors),
                ("dropped_packets", out.dropped),
            ];
            let counters =
                counters.map(|(name, count)| (name.into(), (Counter::Errors(64), count)));
            topology::Link {
                direction,
                to: shape.coordinates(to),
                counters: counters.into(),
            }
        };
        topology::Router {
            coordinates: shape.coordinates(node),
            lengths: shape.lengths().into(),
            links: shape.neighbours(node).map(link).collect(),
            is_adaptive: self.parameters.is_adaptive(),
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
