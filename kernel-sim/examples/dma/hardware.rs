//! A stand-in for a torus's DMA engine, in the shape of Blue Gene/P's. A driver for a real machine
//! has registers in its place.
//!
//! Software puts descriptors into injection FIFOs. The engine cuts them into packets of 256 bytes,
//! which arrive in any order. A packet lands either in its node's reception FIFO, or straight in
//! memory, where a counter counts the bytes that are still to come.

use kernel_sim::Rank;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

/// A packet's data. Its header takes the other 16 bytes.
pub const PAYLOAD: usize = 240;
/// An injection FIFO with this many descriptors is full.
const FIFO_DEPTH: usize = 64;
/// A node's reception counters.
const COUNTERS: usize = 8;

/// What to send.
pub enum Descriptor {
    /// One packet, for the reception FIFO.
    MemoryFifo(Vec<u8>),
    /// Any number of bytes, for the memory of one of the destination's counters.
    DirectPut { counter: u32, bytes: Vec<u8> },
}

struct Packet {
    from: Rank,
    /// A direct put's counter, and the offset in its memory.
    place: Option<(u32, usize)>,
    data: Vec<u8>,
}

struct Counter {
    memory: Vec<u8>,
    bytes_to_come: usize,
}

/// A node, and what is on its way there.
#[derive(Default)]
struct Node {
    /// Each other node's injection FIFO for this one.
    injected: BTreeMap<Rank, VecDeque<Descriptor>>,
    in_flight: Vec<Packet>,
    counters: [Option<Counter>; COUNTERS],
    has_stopped: bool,
}

/// One node's engine.
pub struct Dma {
    nodes: Arc<[Mutex<Node>]>,
    rank: Rank,
    random: SmallRng,
}

impl Dma {
    /// Boots a partition of `size` nodes.
    pub fn boot(size: u32) -> Vec<Self> {
        let nodes: Arc<[_]> = (0..size).map(|_| Mutex::default()).collect();
        let engine = |rank: Rank| Self {
            nodes: nodes.clone(),
            rank,
            random: SmallRng::seed_from_u64(rank.into()),
        };
        (0..size).map(engine).collect()
    }

    /// This node's rank and the partition's size, which the machine tells a node at boot.
    pub fn personality(&self) -> (Rank, u32) {
        (self.rank, self.nodes.len() as u32)
    }

    fn node(&self, rank: Rank) -> MutexGuard<'_, Node> {
        self.nodes[rank as usize].lock().expect("no holder panics")
    }

    /// Whether the injection FIFO for `to` has room.
    pub fn has_room(&self, to: Rank) -> bool {
        let node = self.node(to);
        !node.has_stopped && node.injected.get(&self.rank).map_or(0, VecDeque::len) < FIFO_DEPTH
    }

    /// A full FIFO grows.
    pub fn inject(&self, to: Rank, descriptor: Descriptor) {
        let mut node = self.node(to);
        let fifo = node.injected.entry(self.rank).or_default();
        fifo.push_back(descriptor);
    }

    /// Gives a free counter memory for a direct put of `len` bytes.
    pub fn arm_counter(&self, len: usize) -> Option<u32> {
        let mut node = self.node(self.rank);
        let free = node.counters.iter().position(Option::is_none)?;
        node.counters[free] = Some(Counter {
            memory: vec![0; len],
            bytes_to_come: len,
        });
        Some(free as u32)
    }

    /// Frees a counter that has reached zero, and gives its memory.
    pub fn take_if_zero(&self, counter: u32) -> Option<Vec<u8>> {
        let counter = &mut self.node(self.rank).counters[counter as usize];
        Some(counter.take_if(|it| it.bytes_to_come == 0)?.memory)
    }

    /// Frees a counter for which nothing more is on its way.
    pub fn free_counter(&self, counter: u32) {
        self.node(self.rank).counters[counter as usize] = None;
    }

    /// Whether a node has stopped, and all that it sent here has landed.
    pub fn is_down(&self, peer: Rank) -> bool {
        let has_stopped = self.node(peer).has_stopped;
        has_stopped && {
            let node = self.node(self.rank);
            !node.injected.contains_key(&peer) && node.in_flight.iter().all(|it| it.from != peer)
        }
    }

    /// Whether any packet is on its way here.
    pub fn is_receiving(&self) -> bool {
        let node = self.node(self.rank);
        !node.injected.is_empty() || !node.in_flight.is_empty()
    }

    /// Lands some of the packets that are on their way here, and empties the reception FIFO.
    pub fn receive(&mut self) -> Vec<(Rank, Vec<u8>)> {
        let node = &mut *self.nodes[self.rank as usize]
            .lock()
            .expect("no holder panics");
        for (from, fifo) in std::mem::take(&mut node.injected) {
            let packets = fifo.into_iter().flat_map(|it| cut(from, it));
            node.in_flight.extend(packets);
        }
        node.in_flight.shuffle(&mut self.random);
        let delayed = self.random.random_range(0..=node.in_flight.len() / 2);
        let mut reception_fifo = Vec::new();
        for Packet { from, place, data } in node.in_flight.drain(delayed..) {
            let Some((counter, offset)) = place else {
                reception_fifo.push((from, data));
                continue;
            };
            let counter = node.counters[counter as usize]
                .as_mut()
                .expect("it is armed");
            counter.memory[offset..][..data.len()].copy_from_slice(&data);
            counter.bytes_to_come -= data.len();
        }
        reception_fifo
    }
}

fn cut(from: Rank, descriptor: Descriptor) -> Vec<Packet> {
    let packet = |place, data| Packet { from, place, data };
    match descriptor {
        Descriptor::MemoryFifo(data) => {
            assert!(data.len() <= PAYLOAD, "it fits a packet");
            vec![packet(None, data)]
        }
        Descriptor::DirectPut { counter, bytes } => {
            let parts = (0..).step_by(PAYLOAD).zip(bytes.chunks(PAYLOAD));
            Vec::from_iter(parts.map(|(offset, it)| packet(Some((counter, offset)), it.into())))
        }
    }
}

impl Drop for Dma {
    /// The engine still sends what was injected.
    fn drop(&mut self) {
        self.node(self.rank).has_stopped = true;
    }
}
