//! The RC queue pair to one peer, from its handshake to its end.

use super::completion::CompletionQueue;
use super::control::{Control, Hello, broken_protocol};
use super::outbox::{self, Outbox, RING_FRAMES, kind};
use super::pair::{QueuePair, SharedReceives};
use super::site::{Site, random};
use super::transfers::{READ_BYTES, READS, Transfers};
use super::{Result, address::Gid};
use kernel_sim::Rank;
use kernel_sim::queue_pair::Settings;
use kernel_sim::transport::{Completions, Transport};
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

/// What we have done towards the handshake.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Made,
    SaidHello,
    SaidReady,
}

pub struct Link {
    /// First, so that the card has stopped before any memory is let go.
    pair: QueuePair,
    pub outbox: Outbox,
    pub transfers: Transfers,
    /// Whether it is on the list of links that may have work.
    pub is_active: bool,
    /// Whether the peer's queue pair takes packets.
    pub peer_is_ready: bool,
    /// Whether the card has said that the queue pair holds no receive, and will take none.
    pub is_flushed: bool,
    peer: Rank,
    step: Step,
    /// Our GID, once the peer has said hello.
    gid: Option<Gid>,
    settings: Settings,
    first_packet: u32,
    longest_read: u32,
}

impl Link {
    pub fn new(
        peer: Rank,
        site: &Site,
        queue: &Arc<CompletionQueue>,
        receives: &SharedReceives,
        peer_timeout: Duration,
    ) -> Result<Self> {
        let settings = Settings {
            send_depth: DEPTH,
            receive_depth: 0,
            timeout: retransmission_timeout(peer_timeout),
            ..Settings::default()
        };
        Ok(Self {
            pair: QueuePair::new(queue, Some(receives), site.port, &settings)?,
            outbox: Outbox::new(&site.device)?,
            transfers: Transfers::default(),
            is_active: false,
            peer_is_ready: false,
            is_flushed: false,
            peer,
            step: Step::Made,
            gid: None,
            settings,
            first_packet: random()?,
            longest_read: READ_BYTES,
        })
    }

    pub fn pair(&self) -> &QueuePair {
        &self.pair
    }

    pub fn gid(&self) -> Option<Gid> {
        self.gid
    }

    /// Whether the handshake is over, so that frames go by the card.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.step == Step::SaidReady && self.peer_is_ready
    }

    /// Whether it takes a message or an offer.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.is_open() && self.outbox.has_room(1)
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

    /// Goes on with the handshake, or posts. Returns `false` if it must be called again because
    /// the control connection had no room.
    #[inline]
    pub fn flush(&mut self, site: &Site, control: &mut Control) -> bool {
        self.transfers.request(&mut self.outbox);
        if !self.is_open() {
            let said_all = self.handshake(site, control);
            control.tcp.flush();
            if !self.is_open() {
                return said_all;
            }
        }
        self.post(control);
        true
    }

    /// Posts all that waits, with one doorbell.
    #[inline]
    pub fn post(&mut self, control: &mut Control) {
        let id = |kind: u64| kind << 32 | u64::from(self.peer);
        let frames = self.outbox.take_work(id(work::FRAMES));
        let reads = self.transfers.take_reads(id(work::READ), self.longest_read);
        (control.events).check(self.peer, self.pair.post(frames.chain(reads)));
    }

    /// Says what is next in the handshake. Returns whether there was room for it.
    #[cold]
    fn handshake(&mut self, site: &Site, control: &mut Control) -> bool {
        if self.step == Step::Made {
            if !control.hello(
                self.peer,
                &site.address,
                self.pair.number(),
                self.first_packet,
            ) {
                return false;
            }
            self.step = Step::SaidHello;
        }
        if self.step == Step::SaidHello && self.gid.is_some() {
            if !control.ready(self.peer) {
                return false;
            }
            self.step = Step::SaidReady;
        }
        true
    }

    /// Takes the completion of some work of this kind.
    #[inline]
    pub fn completed(&mut self, kind: u64) {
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
