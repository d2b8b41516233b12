//! The RC queue pairs to one peer, from their handshake to their end.
#![allow(unsafe_code)]

use super::abi::{IBV_ACCESS_REMOTE_READ, IBV_WC_WITH_IMM, ibv_wc};
use super::address::Gid;
use super::blocks::{BLOCK, Ring, Supply};
use super::control::{Control, HELLO, Hello, PeerEvents, broken_protocol, to_json};
use super::credit::{FIRST_WINDOW, FULL_WINDOW, Grant};
use super::frame::{self, Head, kind};
use super::memory::Remote;
use super::outbox::{Outbox, RING_FRAMES, empty_write};
use super::pair::{QueuePair, Work};
use super::pool::Pool;
use super::rail::{Rail, RailPair};
use super::reads::READS;
use super::registry::Registry;
use super::transfers::Transfers;
use super::{BODY, MESSAGE_BYTES, Result};
use kernel_sim::Rank;
use kernel_sim::transport::{Completions, Header, Offer, RdmaWork, Transfer, Transport};
use std::time::Duration;
use zerocopy::FromBytes;

/// The most work in the send queue of a link's first rail.
pub const DEPTH: u32 = RING_FRAMES as u32 + READS as u32 + RdmaWork::MAX_RUNS as u32;
/// A peer is busy once it has sent this many frames.
const BUSY_FRAMES: u32 = 2 * FIRST_WINDOW;
/// A chunk is posted as soon as it is staged, so that the card works while the next is copied.
/// Short ones wait until they come to this many.
const CHUNKS_PER_DOORBELL: usize = MESSAGE_BYTES / BODY;

/// The top half of a work's id. The bottom half is a receive's slot, or else the peer.
pub mod work {
    pub const RECEIVE: u64 = 0;
    pub const FRAMES: u64 = 1;
    pub const READ: u64 = 2;
    /// Shows whether a further rail reaches the peer. One that does not is never used.
    pub const PROBE: u64 = 3;
    pub const ACCESS: u64 = 4;

    pub fn id(kind: u64, peer: kernel_sim::Rank) -> u64 {
        kind << 32 | u64::from(peer)
    }
}

/// A queue pair on one of the rails after the first.
struct Further {
    pair: RailPair,
    /// The longest message, if it has joined the peer's.
    longest: Option<u32>,
    is_probed: bool,
}

pub struct Link {
    /// First, so that the cards have stopped before any memory is let go.
    first: RailPair,
    further: Vec<Further>,
    pub outbox: Outbox,
    transfers: Transfers,
    /// The front of a message that takes several frames.
    parts: Vec<u8>,
    /// Where the peer writes its long frames.
    blocks: Option<Ring>,
    needs_blocks: bool,
    /// Where the peer has asked us to write ours, until we have acted on that.
    peer_blocks: Option<Remote>,
    /// Counts down to 0, when the peer is offered a full window. None once it has one.
    frames_until_busy: Option<u32>,
    /// Whether it is on the list of links that may have work.
    pub is_active: bool,
    /// Whether the peer's queue pairs take packets.
    pub peer_is_ready: bool,
    /// Whether the card has said that the queue pair holds no receive, and will take none.
    pub is_flushed: bool,
    /// Whether the card has work from [`access`](Self::access).
    pub is_accessing: bool,
    peer: Rank,
    /// Our GID, once the peer has said hello.
    pub gid: Option<Gid>,
}

impl Link {
    /// With `is_busy` the peer is offered a full window from the start.
    pub fn new(
        peer: Rank,
        rails: &[Rail],
        pool: &mut Pool,
        is_busy: bool,
        peer_timeout: Duration,
    ) -> Result<Self> {
        let further = |rail| {
            Some(Further {
                pair: RailPair::new(rail, None, READS.into(), peer_timeout).ok()?,
                longest: None,
                is_probed: false,
            })
        };
        let mut link = Self {
            first: RailPair::new(&rails[0], Some(pool), DEPTH, peer_timeout)?,
            further: rails[1..].iter().map_while(further).collect(),
            outbox: Outbox::new(&rails[0].site.device, work::id(work::FRAMES, peer))?,
            transfers: Transfers::default(),
            parts: Vec::new(),
            blocks: None,
            needs_blocks: false,
            peer_blocks: None,
            frames_until_busy: Some(if is_busy { 0 } else { BUSY_FRAMES }),
            is_active: false,
            peer_is_ready: false,
            is_flushed: false,
            is_accessing: false,
            peer,
            gid: None,
        };
        pool.promise(FIRST_WINDOW);
        link.widen_window(pool);
        Ok(link)
    }

    pub fn pair(&self) -> &QueuePair {
        &self.first.pair
    }

    /// Starts the handshake. The pool must have been refilled.
    pub fn say_hello(&mut self, rails: &[Rail], control: &mut Control) {
        let pairs = std::iter::once(&self.first).chain(self.further.iter().map(|it| &it.pair));
        let hello = Hello {
            control: control.tcp.address(),
            receives: self.outbox.credit.give().receives,
            rails: Vec::from_iter(pairs.zip(rails).map(|(it, rail)| it.introduction(rail))),
        };
        control.send(self.peer, HELLO, to_json(&hello));
    }

    /// Joins each of our queue pairs to the peer's on the rail of the same number.
    pub fn answer(&mut self, rails: &[Rail], hello: &Hello) -> Result<()> {
        if self.gid.is_some() {
            return Err(broken_protocol());
        }
        let (gid, longest) = self.first.connect(&rails[0], &hello.rails[0])?;
        self.transfers.reads.open(0, longest);
        self.gid = Some(gid);
        let (receives, blocks) = (hello.receives, 0);
        self.outbox.credit.add(Grant { receives, blocks });
        for (it, (rail, theirs)) in
            (self.further.iter_mut()).zip(rails.iter().zip(&hello.rails).skip(1))
        {
            it.longest = it
                .pair
                .connect(rail, theirs)
                .ok()
                .map(|(_, longest)| longest);
        }
        Ok(())
    }

    /// Whether the handshake is over, so that frames go by the card.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.gid.is_some() && self.peer_is_ready
    }

    /// Makes an offer if there is room.
    pub fn offer(
        &mut self,
        registry: &mut Registry,
        header: Header,
        source: Transfer,
    ) -> Result<(), Transfer> {
        if !(self.is_open() && self.outbox.has_room(1)) {
            return Err(source);
        }
        let source = registry.hold(source, IBV_ACCESS_REMOTE_READ);
        self.transfers.offer(&mut self.outbox, header, source);
        Ok(())
    }

    pub fn pull(
        &mut self,
        registry: &mut Registry,
        supply: &mut Supply,
        offer: Offer,
        sink: Transfer,
    ) {
        let is_long = sink.len > BODY as u64;
        self.needs_blocks |= self.transfers.pull(registry, offer, sink) && is_long;
        self.lend_blocks(supply);
        self.transfers.request(&mut self.outbox);
    }

    /// Gives the peer a ring for its long frames, if it needs one and there is one to spare.
    #[inline]
    fn lend_blocks(&mut self, supply: &mut Supply) {
        if self.needs_blocks && self.blocks.is_none() && self.outbox.has_room(1) {
            (self.needs_blocks, self.blocks) = (false, supply.for_receiving());
            if let Some(Remote { address, key }) = self.blocks.as_ref().map(|it| it.memory.remote())
            {
                (self.outbox).push(kind::RING, frame::split(key, address), &[]);
            }
        }
    }

    /// Gives a busy peer a full window, if the pool can spare it. The pool must be refilled before
    /// our next frame.
    #[inline]
    pub fn widen_window(&mut self, pool: &mut Pool) {
        let more = FULL_WINDOW - FIRST_WINDOW;
        if self.frames_until_busy == Some(0) && pool.can_spare(more) {
            pool.promise(more);
            self.outbox.credit.widen();
            self.frames_until_busy = None;
        }
    }

    /// Goes on with the transfers, and posts. Returns whether a pull ended.
    #[inline]
    pub fn advance(
        &mut self,
        supply: &mut Supply,
        events: &mut PeerEvents,
        completions: &mut dyn Completions,
    ) -> bool {
        if !self.is_open() {
            return false;
        }
        self.lend_blocks(supply);
        if let Some(theirs) = self.peer_blocks.take()
            && let Some(ours) = supply.for_sending()
        {
            self.outbox.use_blocks(ours, theirs);
        }
        let ended = self.transfers.advance(&mut self.outbox, completions);
        let mut chunks = 0;
        while self.transfers.stage(&mut self.outbox, completions) {
            chunks += self.outbox.longest_body() / BODY;
            if chunks.is_multiple_of(CHUNKS_PER_DOORBELL) {
                self.post(events);
            }
        }
        self.outbox.push_credit();
        self.post(events);
        ended
    }

    /// Posts all that waits, with one doorbell on each rail.
    #[inline]
    pub fn post(&mut self, events: &mut PeerEvents) {
        let (peer, reads) = (self.peer, &mut self.transfers.reads);
        let id = work::id(work::READ, peer);
        let batch = self.outbox.take_work().chain(reads.take_work(0, id));
        // SAFETY: a sink leaves `transfers` only once its reads have completed or the pair is gone.
        events.check(peer, unsafe { self.first.pair.post(batch) });
        for (it, rail) in self.further.iter_mut().zip(1..) {
            let is_due = self.peer_is_ready && it.longest.is_some() && !it.is_probed;
            it.is_probed |= is_due;
            let probe = is_due.then(|| empty_write(work::id(work::PROBE, peer)));
            let batch = probe.into_iter().chain(reads.take_work(rail, id));
            // SAFETY: as above.
            events.check(peer, unsafe { it.pair.pair.post(batch) });
        }
    }

    /// Posts work on the peer's exposed memory.
    ///
    /// # Safety
    /// As for [`QueuePair::post`].
    pub unsafe fn access(&mut self, batch: Vec<Work>) -> Result<()> {
        self.is_accessing = true;
        // SAFETY: passed on.
        unsafe { self.first.pair.post(batch.into_iter()) }
    }

    /// Takes the completion of some work of this kind, on this rail.
    ///
    /// # Safety
    /// The card has reported it as a success, and it is taken only once.
    #[inline]
    pub unsafe fn completed(&mut self, rail: usize, kind: u64) {
        match kind {
            work::READ => self.transfers.read_completed(rail),
            work::ACCESS => self.is_accessing = false,
            work::PROBE => {
                let longest = self.further[rail - 1].longest.expect("it is connected");
                self.transfers.reads.open(rail, longest);
            }
            _ => self.outbox.retire(),
        }
    }

    /// Takes the peer's next frame, which is in the receive's `slot` unless it was written to a
    /// block. Returns whether more are wanted in this poll.
    ///
    /// # Safety
    /// `entry` is the successful completion of that receive, and is passed only once.
    #[inline]
    pub unsafe fn take(
        &mut self,
        entry: &ibv_wc,
        slot: &[u8],
        completions: &mut dyn Completions,
    ) -> Result<bool> {
        // Only a ready peer posts, and its control message may lie unread until the next tending.
        self.peer_is_ready = true;
        let (is_block, len) = (
            entry.wc_flags & IBV_WC_WITH_IMM != 0,
            entry.byte_len as usize,
        );
        let frame = match &mut self.blocks {
            _ if !is_block => slot,
            Some(ring) if len <= BLOCK => {
                let offset = ring.offset();
                ring.advance();
                // SAFETY: the card has filled the block, and the peer leaves it alone until our
                // next frame gives it back.
                unsafe { ring.memory.bytes(offset, len) }
            }
            _ => return Err(broken_protocol()),
        };
        let (head, body) = Head::read_from_prefix(frame).map_err(|_| broken_protocol())?;
        self.outbox.credit.take(is_block, head.grant());
        self.frames_until_busy = self.frames_until_busy.map(|it| it.saturating_sub(1));
        let (peer, words) = (self.peer, head.words());
        let fits = self.parts.len() + body.len() <= MESSAGE_BYTES;
        match head.kind {
            kind::MESSAGE if self.parts.is_empty() => {
                return Ok(completions.received(peer, words, body));
            }
            kind::MESSAGE if fits => {
                self.parts.extend_from_slice(body);
                let wants_more = completions.received(peer, words, &self.parts);
                self.parts.clear();
                return Ok(wants_more);
            }
            kind::PART if fits => {
                self.parts.extend_from_slice(body);
                self.needs_blocks = true;
            }
            kind::RING if self.outbox.longest_body() == BODY => {
                let (key, address) = frame::join(words);
                self.peer_blocks = Some(Remote { address, key });
            }
            kind::CREDIT => {}
            kind => {
                let taken = self.transfers.take(peer, (kind, words, body), completions);
                taken.ok_or_else(broken_protocol)?;
            }
        }
        Ok(true)
    }

    /// Destroys the queue pairs, gives back what it had, and then fails the transfers.
    pub fn tear_down(
        self,
        pool: &mut Pool,
        supply: &mut Supply,
        completions: &mut dyn Completions,
    ) {
        drop((self.first, self.further));
        pool.release(self.outbox.credit.window());
        supply.give_back(self.blocks);
        supply.give_back(self.outbox.into_blocks());
        self.transfers.fail(completions);
    }
}
