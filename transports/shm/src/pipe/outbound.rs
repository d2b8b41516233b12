//! The sending end.

use super::{Place, answer, kind};
use crate::channel::{Channel, Producer, Ring, Shared};
use crate::line::INLINE;
use crate::outbox::{Pool, Room, Shortage, SlotRef};
use crate::socket::{CHANNEL, Control, FORGET, SEGMENT, Socket};
use crate::sync::Ordering::Relaxed;
use kernel_sim::clock;
use kernel_sim::descriptor::Private;
use kernel_sim::memory::{Segment, Source, locate, sealed_memfd};
use kernel_sim::transport::Header;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

/// From this length on, a burst of messages would soon fill the payload ring.
const LONG_BYTES: usize = 1024;
/// How long a frame waits for blocks that other peers have, before it goes through the socket.
const PATIENCE: Duration = Duration::from_millis(1);

/// The ring for a message of `len` bytes.
#[inline]
pub fn ring_for(len: usize) -> Ring {
    match len < LONG_BYTES {
        true => Ring::Payload,
        false => Ring::Staging,
    }
}

/// The pool of all of a transport's sending ends. The lock is never contended.
#[derive(Clone)]
pub struct SharedPool(Arc<Mutex<Pool>>);

impl SharedPool {
    pub fn new(pool: Pool) -> Self {
        Self(Arc::new(Mutex::new(pool)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Pool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Outbound {
    /// The private channel, while frames go through one.
    pub channel: Option<Producer>,
    /// A channel that the peer has been sent, and that is not in use yet.
    proposed: Option<Box<Producer>>,
    pool: SharedPool,
    queue: usize,
    /// The peer's slot in our outbox.
    pub slot: SlotRef,
    /// Our slot in the peer's outbox, once its hello has come.
    pub peers_slot: Option<SlotRef>,
    /// Since when the pool has had no blocks for this peer.
    starved_since: Option<u64>,
    pub socket: Arc<Socket>,
    exported: BTreeMap<u32, Weak<Segment>>,
}

impl Outbound {
    pub fn new(pool: SharedPool, queue: usize, slot: SlotRef, socket: Arc<Socket>) -> Self {
        Self {
            channel: None,
            proposed: None,
            pool,
            queue,
            slot,
            peers_slot: None,
            starved_since: None,
            socket,
            exported: BTreeMap::new(),
        }
    }

    /// Sends the peer a new private channel, which it may decline.
    pub fn propose_channel(&mut self) -> io::Result<()> {
        let file = Private::new(|| sealed_memfd("devmpi-channel", size_of::<Channel>()))?;
        let producer = Producer::new(Shared::new(&file)?);
        self.slot.answer.store(answer::NONE, Relaxed);
        self.socket.send(&Control::new(CHANNEL, 0), Some(&file))?;
        self.proposed = Some(Box::new(producer));
        Ok(())
    }

    /// Acts on the answer to a proposal, if one has come. Returns `false` if it was declined.
    pub fn read_answer(&mut self) -> bool {
        if self.proposed.is_some() {
            match self.slot.answer.load(Relaxed) {
                answer::ACCEPTED => self.enter_channel(),
                answer::DECLINED => self.proposed = None,
                _ => {}
            }
        }
        self.proposed.is_some() || self.channel.is_some()
    }

    /// Moves to the proposed channel, if the queue has room to say so.
    pub fn enter_channel(&mut self) {
        if self.send(kind::MOVE, [0; 3], [][..].into()) {
            self.channel = self.proposed.take().map(|it| *it);
        }
    }

    /// Moves back to the queue, if the channel has room to say so. Returns whether it did.
    pub fn leave_channel(&mut self) -> bool {
        self.channel.is_some()
            && self.send(kind::MOVE, [0; 3], [][..].into())
            && self.channel.take().is_some()
    }

    /// Whether a frame of at most [`INLINE`] bytes would be accepted.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        match &mut self.channel {
            Some(producer) => producer.has_room(),
            None => self.has_room_in_queue(),
        }
    }

    #[inline(never)]
    fn has_room_in_queue(&mut self) -> bool {
        self.pool.lock().room(self.queue, 0).is_ok()
    }

    /// See [`Producer::push`].
    #[inline(always)]
    pub fn push(
        &mut self,
        ring: Ring,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> u8,
    ) -> bool {
        let Some(producer) = &mut self.channel else {
            return self.push_in_queue(header, len, fill);
        };
        let pushed = producer.push(ring, header, len, fill);
        if pushed && producer.must_wake() {
            self.socket.ring_doorbell();
        }
        pushed
    }

    #[inline(never)]
    fn push_in_queue(
        &mut self,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> u8,
    ) -> bool {
        let mut pool = self.pool.lock();
        match pool.room(self.queue, len) {
            Ok(room) => {
                self.starved_since.take_if(|_| len > INLINE);
                pool.push(self.queue, room, header, len, fill);
            }
            Err(Shortage::Queue) => return false,
            Err(Shortage::Pool) => {
                let waited = clock::since(*self.starved_since.get_or_insert_with(clock::now));
                if waited < PATIENCE || !self.socket.has_room() {
                    return false;
                }
                let mut bytes = vec![0; len];
                let kind = fill(&mut bytes);
                // If this fails, the peer misses the bytes and hangs up.
                let _ = self.socket.send_bytes(&bytes);
                pool.push(self.queue, Room::Socket, header, len, |_| kind);
            }
        }
        let must_wake = match &self.peers_slot {
            Some(slot) => slot.set_ready(),
            None => self.slot.for_frames.take(),
        };
        if must_wake {
            self.socket.ring_doorbell();
        }
        true
    }

    #[inline(always)]
    pub fn send(&mut self, kind: u8, header: Header, bytes: Source) -> bool {
        // Word by word: a wider load would wait for the caller's stores to reach the cache.
        let [first, second, third] = header;
        match bytes.len() <= INLINE && self.channel.is_some() {
            true => self.copy_in(Ring::Payload, kind, [first, second, third], bytes),
            false => self.send_in_ring(kind, &[first, second, third], bytes),
        }
    }

    /// Apart, so that a short frame's path makes no call and saves no register.
    #[inline(never)]
    fn send_in_ring(&mut self, kind: u8, header: &Header, bytes: Source) -> bool {
        self.copy_in(ring_for(bytes.len()), kind, *header, bytes)
    }

    #[inline(always)]
    fn copy_in(&mut self, ring: Ring, kind: u8, header: Header, bytes: Source) -> bool {
        self.push(
            ring,
            header,
            bytes.len(),
            #[inline(always)]
            |into| {
                bytes.copy_to(into);
                kind
            },
        )
    }

    /// Sends a short frame for which [`has_room`](Self::has_room) has just said yes.
    pub fn tell(&mut self, kind: u8, header: Header, bytes: &[u8]) {
        assert!(self.send(kind, header, bytes.into()), "room was checked");
    }

    /// Lets the peer map `bytes`, if they are device memory.
    pub fn export(&mut self, bytes: Source) -> Option<Place> {
        let extent = locate(bytes)?;
        let segment = extent.segment();
        if !self.exported.contains_key(&segment.id()) {
            self.forget_freed_segments();
            let control = Control::new(SEGMENT, segment.id());
            #[allow(unsafe_code)]
            // SAFETY: the peer runs this code, which writes only to the sinks that we name and to
            // the bytes that we share.
            let file = unsafe { segment.file() }?;
            self.socket.send(&control, Some(file)).ok()?;
            self.exported.insert(segment.id(), Arc::downgrade(segment));
        }
        let offset = extent.offset_in_segment(bytes);
        Some([segment.id().into(), offset as u64, bytes.len() as u64])
    }

    fn forget_freed_segments(&mut self) {
        self.exported.retain(|&id, segment| {
            segment.strong_count() > 0 || self.socket.send(&Control::new(FORGET, id), None).is_err()
        });
    }
}
