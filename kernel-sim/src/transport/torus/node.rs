//! A node's transport. A pull is a request to the source's node, which answers in bursts.

use super::{NAME, Torus};
use crate::Rank;
use crate::memory::Fault;
use crate::transport::{
    ChunkQueue, Chunked, Completions, Header, Offer, Path, Traffic, Transfer, TransferError,
    Transport,
};
use slab::Slab;
use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

const PATH: Path = "simulated links";

/// The data that describes a message, an offer or a pull.
const DESCRIPTION_BYTES: usize = 32;

/// What one node tells another.
pub enum Frame {
    Message(Header, Vec<u8>),
    Offer(Header, Offer),
    /// An offer's key and the length wanted.
    Pull(usize, u64),
    /// The next bytes for the oldest unfinished pull.
    Chunk(Result<Vec<u8>, Fault>),
    /// Bytes that were received. This stands for the links' flow control, and takes no time.
    Credit(VirtualChannel, usize),
    PeerExit(&'static str),
}

/// Each has a window of its own, so that a long transfer cannot keep messages out.
#[derive(Clone, Copy)]
pub enum VirtualChannel {
    Messages,
    Chunks,
}

impl Frame {
    /// The bytes that it puts in packets.
    pub fn size(&self) -> usize {
        match self {
            Self::Message(_, data) => DESCRIPTION_BYTES + data.len(),
            Self::Chunk(Ok(data)) => data.len(),
            _ => DESCRIPTION_BYTES,
        }
    }

    /// The user's bytes in it.
    pub fn data(&mut self) -> Option<&mut Vec<u8>> {
        match self {
            Self::Message(_, data) | Self::Chunk(Ok(data)) => Some(data),
            _ => None,
        }
    }

    fn channel(&self) -> Option<VirtualChannel> {
        match self {
            Self::Message(..) | Self::Offer(..) => Some(VirtualChannel::Messages),
            Self::Chunk(_) => Some(VirtualChannel::Chunks),
            _ => None,
        }
    }
}

#[derive(Default)]
struct QueuePair {
    /// Bytes that the peer has yet to receive, by channel.
    in_flight: [usize; 2],
    offered: Slab<Transfer>,
    sources: ChunkQueue,
    sinks: ChunkQueue,
    is_lost: bool,
}

impl QueuePair {
    fn lose(&mut self, completions: &mut dyn Completions) {
        let moving = self.sources.drain().chain(self.sinks.drain());
        for transfer in self
            .offered
            .drain()
            .chain(moving.map(Chunked::into_transfer))
        {
            completions.transferred(transfer, Err(TransferError::Lost));
        }
        self.is_lost = true;
    }
}

pub struct Node {
    rank: Rank,
    torus: Torus,
    burst_bytes: usize,
    window_bytes: usize,
    queue_pairs: HashMap<Rank, QueuePair>,
}

impl Node {
    pub fn new(rank: Rank, torus: Torus) -> Self {
        let parameters = torus.network().parameters;
        Self {
            rank,
            torus,
            burst_bytes: parameters.burst_bytes(),
            window_bytes: parameters.window_bytes(),
            queue_pairs: HashMap::new(),
        }
    }

    fn queue_pair(&mut self, peer: Rank) -> &mut QueuePair {
        self.queue_pairs.entry(peer).or_default()
    }

    fn has_room(&mut self, peer: Rank, channel: VirtualChannel) -> bool {
        let (window, pair) = (self.window_bytes, self.queue_pair(peer));
        !pair.is_lost && pair.in_flight[channel as usize] < window
    }

    fn transmit(&mut self, peer: Rank, frame: Frame) {
        if let Some(channel) = frame.channel() {
            self.queue_pair(peer).in_flight[channel as usize] += frame.size();
        }
        self.torus.network().send(self.rank, peer, frame);
    }

    fn receive(&mut self, peer: Rank, frame: Frame, completions: &mut dyn Completions) {
        if let Some(channel) = frame.channel() {
            let credit = Frame::Credit(channel, frame.size());
            self.torus.network().deliver(self.rank, peer, credit);
        }
        let (most, pair) = (self.burst_bytes, self.queue_pair(peer));
        match frame {
            _ if pair.is_lost => {}
            Frame::Message(header, data) => _ = completions.received(peer, header, &data),
            Frame::Offer(header, offer) => completions.offered(peer, header, offer),
            Frame::Pull(key, len) => {
                let source = pair.offered.remove(key);
                pair.sources.push(Transfer { len, ..source }, PATH, ());
            }
            Frame::Chunk(chunk) => {
                _ = (pair.sinks).receive(chunk.as_deref().or(Err(Fault)), completions)
            }
            Frame::Credit(channel, size) => pair.in_flight[channel as usize] -= size,
            Frame::PeerExit(why) => {
                pair.lose(completions);
                completions.lost(peer, why);
            }
        }
        let mut sources = std::mem::take(&mut self.queue_pair(peer).sources);
        sources.run(completions, |source| {
            let has_room = self.has_room(peer, VirtualChannel::Chunks);
            if has_room {
                let mut data = vec![0; source.next_len(most)];
                let chunk = source.produce(&mut data).map(|()| data);
                self.transmit(peer, Frame::Chunk(chunk));
            }
            has_room
        });
        self.queue_pair(peer).sources = sources;
    }
}

impl Transport for Node {
    fn name(&self) -> &'static str {
        NAME
    }

    /// A peer's rank is its node, so this need only name the torus.
    fn address(&self) -> String {
        format!("{:p}", Arc::as_ptr(&self.torus.0))
    }

    fn reaches(&self, address: &str) -> bool {
        address == self.address()
    }

    fn connect(&mut self, peer: Rank, _: &str) {
        self.torus.network().connect(self.rank, peer);
    }

    fn send_limit(&self) -> usize {
        self.torus.network().parameters.send_limit as usize
    }

    fn send(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        let has_room = self.has_room(peer, VirtualChannel::Messages);
        if has_room {
            self.transmit(peer, Frame::Message(header, bytes.to_vec()));
        }
        has_room
    }

    fn offer(&mut self, peer: Rank, header: Header, source: Transfer) -> Result<(), Transfer> {
        if !self.has_room(peer, VirtualChannel::Messages) {
            return Err(source);
        }
        let len = source.len;
        let token = [self.queue_pair(peer).offered.insert(source) as u64, 0, 0, 0];
        self.transmit(peer, Frame::Offer(header, Offer { len, token }));
        Ok(())
    }

    fn pull(&mut self, peer: Rank, offer: Offer, sink: Transfer) {
        let len = sink.len;
        self.queue_pair(peer).sinks.push(sink, PATH, ());
        self.transmit(peer, Frame::Pull(offer.token[0] as usize, len));
    }

    fn poll(&mut self, _: bool, completions: &mut dyn Completions) -> bool {
        let (arrivals, time_passed) = self.torus.network().take_arrivals(self.rank);
        let busy = time_passed || !arrivals.is_empty();
        for (peer, frame) in arrivals {
            self.receive(peer, frame, completions);
        }
        busy
    }

    /// Nothing wakes a thread that waits for another's rank, so it only naps.
    fn arm(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(1))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn traffic(&self, peer: Rank) -> Option<Traffic> {
        self.torus.network().traffic(self.rank, peer)
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let network = self.torus.network();
        let parameters = network.parameters.settings();
        let parameters = parameters.map(|(name, value)| (name, value.to_string()));
        parameters
            .chain([("shape", network.shape.to_string())])
            .collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        (self.torus.network()).disconnect(self.rank, "it closed its port");
    }
}
