//! A whole transport on the [DMA engine](super::hardware).
//!
//! Short messages, offers and pulls are [frames](super::frames) through the reception FIFO. A pulled
//! offer moves by direct puts, a window at a time: the receiver arms a counter and says so, the
//! sender puts, and the window is complete when the counter is zero.

use super::frames::{Frame, Frames, Kind};
use super::hardware::{Descriptor, Dma};
use kernel_sim::memory::{Fault, GRAIN};
use kernel_sim::transport::{
    ChunkQueue, Chunked, Completions, Header, MIN_SEND_LIMIT, Offer, Transfer, TransferError,
    Transport,
};
use kernel_sim::{Port, Rank};
use slab::Slab;
use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::Duration;

const NAME: &str = "dma";
/// A rank finds its node, so every address is the same.
const ADDRESS: &str = "partition";
const PATH: &str = "direct put";
const WINDOW: usize = 1024 * GRAIN;

#[derive(Default)]
struct Peer {
    frames: Frames,
    offered: Slab<Transfer>,
    sources: ChunkQueue,
    sinks: ChunkQueue,
    /// The counter of the oldest sink's next window. Counters are few, so an offer holds none.
    counter: Option<u32>,
    is_lost: bool,
}

impl Peer {
    fn transmit(&mut self, dma: &Dma, rank: Rank, frame: Frame) {
        for packet in self.frames.packets(&frame) {
            dma.inject(rank, Descriptor::MemoryFifo(packet));
        }
    }

    fn handle(&mut self, dma: &Dma, rank: Rank, frame: Frame, completions: &mut dyn Completions) {
        let Frame { key, len, .. } = frame;
        match frame.kind {
            Kind::Message => _ = completions.received(rank, frame.header, &frame.bytes),
            Kind::Offer => {
                let token = [key.into(), 0, 0, 0];
                completions.offered(rank, frame.header, Offer { len, token });
            }
            Kind::Pull => {
                let source = self.offered.remove(key as usize);
                self.sources.push(Transfer { len, ..source }, PATH, ());
            }
            Kind::Ready => {
                let source = self.sources.oldest().expect("it was pulled");
                let mut bytes = vec![0; source.next_len(WINDOW)];
                match source.produce(&mut bytes) {
                    Ok(()) => dma.inject(
                        rank,
                        Descriptor::DirectPut {
                            counter: key,
                            bytes,
                        },
                    ),
                    // A counter for no bytes is free already.
                    Err(Fault) if bytes.is_empty() => {}
                    Err(Fault) => self.transmit(dma, rank, Frame::new(Kind::Faulted, key, 0)),
                }
                self.sources.retire(completions);
            }
            Kind::Faulted => {
                dma.free_counter(self.counter.take().expect("it was armed"));
                self.sinks.receive(Err(Fault), completions);
            }
        }
    }

    /// Stores the window that is complete, and asks for the next. Returns whether it did either.
    fn advance(&mut self, dma: &Dma, rank: Rank, completions: &mut dyn Completions) -> bool {
        let landed = self.counter.and_then(|counter| dma.take_if_zero(counter));
        if let Some(bytes) = &landed {
            self.counter = None;
            self.sinks.receive(Ok(bytes), completions);
        }
        if let (None, Some(sink)) = (self.counter, self.sinks.front())
            && let Some(counter) = dma.arm_counter(sink.next_len(WINDOW))
        {
            self.counter = Some(counter);
            self.transmit(dma, rank, Frame::new(Kind::Ready, counter, 0));
            return true;
        }
        landed.is_some()
    }

    fn lose(&mut self, dma: &Dma, rank: Rank, completions: &mut dyn Completions) {
        if let Some(counter) = self.counter.take() {
            dma.free_counter(counter);
        }
        let moving = self.sources.drain().chain(self.sinks.drain());
        for transfer in (self.offered.drain()).chain(moving.map(Chunked::into_transfer)) {
            completions.transferred(transfer, Err(TransferError::Lost));
        }
        self.is_lost = true;
        completions.lost(rank, "its node is down");
    }
}

/// One node's end of the network.
pub struct DmaTransport {
    dma: Dma,
    peers: BTreeMap<Rank, Peer>,
}

impl DmaTransport {
    /// The port of the node that has this engine. It needs no launcher, since the hardware gives the
    /// rank and the size, and addresses need not be looked up.
    pub fn port(dma: Dma) -> Port {
        let ((rank, size), peers) = (dma.personality(), BTreeMap::new());
        let transports: Vec<Box<dyn Transport>> = vec![Box::new(Self { dma, peers })];
        let card = Port::card(&transports);
        Port::new(rank, size, transports, Box::new(move |_| Ok(card.clone())))
    }

    fn peer(&mut self, rank: Rank) -> (&mut Peer, &Dma) {
        (self.peers.entry(rank).or_default(), &self.dma)
    }
}

impl Transport for DmaTransport {
    fn name(&self) -> &'static str {
        NAME
    }

    fn address(&self) -> String {
        ADDRESS.into()
    }

    fn reaches(&self, address: &str) -> bool {
        address == ADDRESS
    }

    /// The network has no connections. This only has `poll` watch the peer.
    fn connect(&mut self, rank: Rank, _: &str) {
        self.peer(rank);
    }

    fn send_limit(&self) -> usize {
        MIN_SEND_LIMIT
    }

    fn send(&mut self, rank: Rank, header: Header, bytes: &[u8]) -> bool {
        let (peer, dma) = self.peer(rank);
        let has_room = dma.has_room(rank);
        if has_room {
            let mut frame = Frame::new(Kind::Message, 0, 0);
            (frame.header, frame.bytes) = (header, bytes.into());
            peer.transmit(dma, rank, frame);
        }
        has_room
    }

    fn offer(&mut self, rank: Rank, header: Header, source: Transfer) -> Result<(), Transfer> {
        let (peer, dma) = self.peer(rank);
        if !dma.has_room(rank) {
            return Err(source);
        }
        let len = source.len;
        let frame = Frame::new(Kind::Offer, peer.offered.insert(source) as u32, len);
        peer.transmit(dma, rank, Frame { header, ..frame });
        Ok(())
    }

    fn pull(&mut self, rank: Rank, offer: Offer, sink: Transfer) {
        let (peer, dma) = self.peer(rank);
        let frame = Frame::new(Kind::Pull, offer.token[0] as u32, sink.len);
        peer.sinks.push(sink, PATH, ());
        peer.transmit(dma, rank, frame);
    }

    fn poll(&mut self, _tend: bool, completions: &mut dyn Completions) -> bool {
        let mut busy = self.dma.is_receiving();
        for (rank, packet) in self.dma.receive() {
            let (peer, dma) = self.peer(rank);
            for frame in peer.frames.accept(packet) {
                peer.handle(dma, rank, frame, completions);
            }
            busy = true;
        }
        for (&rank, peer) in self.peers.iter_mut().filter(|it| !it.1.is_lost) {
            busy |= peer.advance(&self.dma, rank, completions);
            if self.dma.is_down(rank) {
                peer.lose(&self.dma, rank, completions);
                busy = true;
            }
        }
        busy
    }

    /// No interrupt announces a packet, so a rank that waits looks again each millisecond.
    fn arm(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(1))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
