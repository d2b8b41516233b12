//! The RC queue pair to one peer, from its handshake to its end.
#![allow(unsafe_code)]

use super::abi::IBV_ACCESS_REMOTE_READ;
use super::completion::CompletionQueue;
use super::control::{Control, HELLO, Hello, PeerEvents, broken_protocol, to_json};
use super::memory::Registry;
use super::outbox::{self, Outbox, RING_FRAMES, kind};
use super::pair::QueuePair;
use super::pool::Pool;
use super::site::{Site, random};
use super::transfers::{READ_BYTES, READS, Transfers};
use super::{Result, address::Gid};
use kernel_sim::Rank;
use kernel_sim::queue_pair::Settings;
use kernel_sim::transport::{Completions, Header, Offer, Transfer, Transport};
use std::sync::Arc;
use std::time::Duration;

/// The most work in a link's send queue.
pub const DEPTH: u32 = RING_FRAMES as u32 + READS as u32;

/// The top half of a work's id. The bottom half is a receive's slot, or else the peer.
pub mod work {
    pub const RECEIVE: u64 = 0;
    pub const FRAMES: u64 = 1;
    pub const READ: u64 = 2;
}

pub struct Link {
    /// First, so that the card has stopped before any memory is let go.
    pair: QueuePair,
    pub outbox: Outbox,
    transfers: Transfers,
    /// Whether it is on the list of links that may have work.
    pub is_active: bool,
    /// Whether the peer's queue pair takes packets.
    pub peer_is_ready: bool,
    /// Whether the card has said that the queue pair holds no receive, and will take none.
    pub is_flushed: bool,
    peer: Rank,
    /// Our GID, once the peer has said hello.
    pub gid: Option<Gid>,
    settings: Settings,
    first_packet: u32,
    longest_read: u32,
}

impl Link {
    pub fn new(
        peer: Rank,
        site: &Site,
        queue: &Arc<CompletionQueue>,
        pool: &Pool,
        peer_timeout: Duration,
    ) -> Result<Self> {
        let settings = Settings {
            send_depth: DEPTH,
            receive_depth: 0,
            timeout: retransmission_timeout(peer_timeout),
            ..Settings::default()
        };
        Ok(Self {
            pair: QueuePair::new(queue, Some(pool), site, &settings)?,
            outbox: Outbox::new(&site.device)?,
            transfers: Transfers::default(),
            is_active: false,
            peer_is_ready: false,
            is_flushed: false,
            peer,
            gid: None,
            settings,
            first_packet: random()?,
            longest_read: READ_BYTES,
        })
    }

    pub fn pair(&self) -> &QueuePair {
        &self.pair
    }

    /// Starts the handshake.
    pub fn say_hello(&self, site: &Site, control: &mut Control) {
        let hello = Hello {
            control: control.tcp.address(),
            port: site.address.clone(),
            number: self.pair.number(),
            first_packet: self.first_packet,
        };
        control.send(self.peer, HELLO, to_json(&hello));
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

    pub fn pull(&mut self, registry: &mut Registry, offer: Offer, sink: Transfer) {
        self.transfers.pull(registry, offer, sink);
        self.transfers.request(&mut self.outbox);
    }

    /// Goes on with the transfers, and posts. Returns whether a pull ended.
    #[inline]
    pub fn advance(&mut self, events: &mut PeerEvents, completions: &mut dyn Completions) -> bool {
        let ended = self.transfers.advance(&mut self.outbox, completions);
        self.post(events);
        ended
    }

    /// Joins the peer's queue pair, within the limits of both ports.
    pub fn answer(&mut self, site: &Site, hello: &Hello) -> Result<()> {
        if self.gid.is_some() {
            return Err(broken_protocol());
        }
        let (ours, theirs) = (&site.address, &hello.port);
        let route = site.route(theirs, [self.first_packet, hello.first_packet])?;
        self.settings.mtu = ours.mtu.min(theirs.mtu);
        self.settings.reads = ours.reads.min(theirs.reads).min(READS);
        self.longest_read = ours.message.min(theirs.message).min(READ_BYTES);
        self.pair.connect(&route, hello.number, &self.settings)?;
        self.gid = Some(route.ours);
        Ok(())
    }

    /// Posts all that waits, with one doorbell.
    #[inline]
    pub fn post(&mut self, events: &mut PeerEvents) {
        let id = |kind: u64| kind << 32 | u64::from(self.peer);
        let frames = self.outbox.take_work(id(work::FRAMES));
        let reads = self.transfers.take_reads(id(work::READ), self.longest_read);
        // SAFETY: a sink leaves `transfers` only once its reads have completed or the pair is gone.
        events.check(self.peer, unsafe { self.pair.post(frames.chain(reads)) });
    }

    /// Takes the completion of some work of this kind.
    ///
    /// # Safety
    /// The card has reported it as a success, and it is taken only once.
    #[inline]
    pub unsafe fn completed(&mut self, kind: u64) {
        match kind {
            work::READ => self.transfers.read_completed(self.longest_read),
            _ => self.outbox.retire(),
        }
    }

    /// Takes the peer's next frame. Returns whether more are wanted in this poll.
    #[inline]
    pub fn take(&mut self, frame: &[u8], completions: &mut dyn Completions) -> Result<bool> {
        // Only a ready peer posts, and its control message may lie unread until the next tending.
        self.peer_is_ready = true;
        match outbox::parse(frame).ok_or_else(broken_protocol)? {
            (kind::MESSAGE, header, bytes) => Ok(completions.received(self.peer, header, bytes)),
            (kind::END, ..) => Ok(true),
            frame => {
                let taken = self.transfers.take(self.peer, frame, completions);
                taken.map(|()| true).ok_or_else(broken_protocol)
            }
        }
    }

    /// Destroys the queue pair, and then fails the transfers.
    pub fn tear_down(self, completions: &mut dyn Completions) {
        drop(self.pair);
        self.transfers.fail(completions);
    }
}

/// The exponent with which a card gives up on a silent peer within `peer_timeout`. It tries 8 times,
/// and may wait 4 times 4.096 µs × 2 to this power for each.
fn retransmission_timeout(peer_timeout: Duration) -> u8 {
    let units = peer_timeout.as_nanos() / (8 * 4 * 4096);
    units.max(1).ilog2().clamp(13, 22) as u8
}
