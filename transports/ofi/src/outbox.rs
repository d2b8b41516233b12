//! The frames for one peer. Each is kept until the peer acknowledges it. That bounds what a
//! receiver must hold, and lets a rank that ends hand over what may not have arrived.

use crate::Result;
use crate::endpoint::Endpoint;
use crate::frame::Frame;
use crate::wire::{HEAD, Head, WINDOW, broken, kind};
use kernel_sim::Rank;
use kernel_sim::transport::Header;
use std::collections::VecDeque;
use zerocopy::{FromZeros, IntoBytes};

/// So many bytes are acknowledged at once. A socket holds the copies of fewer with nobody reading,
/// so a rank that ends does not wait for a peer that already has its messages.
const ACKNOWLEDGE_BYTES: usize = 48 << 10;

pub struct Outbox {
    pub peer: Rank,
    /// The provider's number for the peer.
    pub address: u64,
    /// Whether the peer knows our address, and has not been given up.
    pub is_open: bool,
    /// Whether the provider had no room for the last frame or read.
    pub was_refused: bool,
    /// What the next frame will begin with.
    head: Head,
    /// Oldest first. The provider has taken the first `posted`, and the control connection the
    /// first `copied`.
    unacknowledged: VecDeque<Frame>,
    posted: usize,
    copied: usize,
    /// The frames and bytes that we have received and not acknowledged.
    owed: (usize, usize),
}

impl Outbox {
    pub fn new(rank: Rank, peer: Rank, address: u64, key: u64) -> Self {
        let mut head = Head::new_zeroed();
        (head.key, head.from) = (key.into(), rank.into());
        Self {
            peer,
            address,
            is_open: false,
            was_refused: false,
            head,
            unacknowledged: VecDeque::new(),
            posted: 0,
            copied: 0,
            owed: (0, 0),
        }
    }

    #[inline]
    pub fn has_room(&self, frames: usize) -> bool {
        self.is_open && !self.has_unposted() && self.unacknowledged.len() + frames <= WINDOW
    }

    #[inline]
    pub fn has_unposted(&self) -> bool {
        self.posted < self.unacknowledged.len()
    }

    pub fn is_empty(&self) -> bool {
        self.unacknowledged.is_empty()
    }

    /// Adds a frame, room or no room. `fill` writes its body, and says what kind it is.
    #[inline(always)]
    pub fn push(
        &mut self,
        endpoint: &mut Endpoint,
        words: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> u16,
    ) -> Result<()> {
        let frame = endpoint.frame(HEAD + len, |bytes| {
            let (head, body) = bytes.split_at_mut(HEAD);
            let (kind, words) = (fill(body).into(), words.map(Into::into));
            head.copy_from_slice(
                Head {
                    kind,
                    words,
                    ..self.head
                }
                .as_bytes(),
            );
        })?;
        self.head.sequence = self.head.sequence.get().wrapping_add(1).into();
        self.unacknowledged.push_back(frame);
        self.post(endpoint)?;
        if !self.has_unposted() {
            self.owed = (0, 0);
        }
        Ok(())
    }

    /// Takes back the last frame, which the provider refused.
    pub fn retract(&mut self, endpoint: &mut Endpoint) {
        endpoint.recycle(self.unacknowledged.pop_back().expect("one was pushed"));
        self.head.sequence = self.head.sequence.get().wrapping_sub(1).into();
    }

    /// Gives the provider as many frames as it has room for.
    #[inline(always)]
    pub fn post(&mut self, endpoint: &mut Endpoint) -> Result<()> {
        while self.is_open
            && let Some(frame) = self.unacknowledged.get(self.posted)
        {
            if !endpoint.send(self.peer, self.address, frame)? {
                self.was_refused = true;
                break;
            }
            (self.posted, self.was_refused) = (self.posted + 1, false);
        }
        Ok(())
    }

    /// Counts a frame of the peer's as received.
    #[inline]
    pub fn owe(&mut self, bytes: usize) {
        self.head.acknowledged = self.head.acknowledged.get().wrapping_add(1).into();
        self.owed = (self.owed.0 + 1, self.owed.1 + bytes);
    }

    pub fn owes(&self) -> bool {
        self.owed.0 > 0
    }

    /// Whether the peer's frames are too many to wait for a frame of ours that acknowledges them.
    #[inline]
    pub fn owes_much(&self) -> bool {
        self.owed.0 > WINDOW / 2 || self.owed.1 > ACKNOWLEDGE_BYTES
    }

    /// Acknowledges the peer's frames if they are many, or if there are any and `all` is set.
    /// Returns `false` if that must be tried again.
    #[inline]
    pub fn acknowledge(&mut self, endpoint: &mut Endpoint, all: bool) -> Result<bool> {
        if self.is_open && (all && self.owes() || self.owes_much()) {
            self.head.kind = kind::ACKNOWLEDGE.into();
            // It needs a frame, since `opx` injects only 16 bytes.
            let frame = endpoint.frame(HEAD, |it| it.copy_from_slice(self.head.as_bytes()))?;
            let is_sent = endpoint.send(self.peer, self.address, &frame);
            endpoint.recycle(frame);
            if !is_sent? {
                return Ok(false);
            }
            self.owed = (0, 0);
        }
        Ok(true)
    }

    /// Lets go of the frames before the one that the peer expects `next`.
    #[inline]
    pub fn take_acknowledgement(&mut self, endpoint: &mut Endpoint, next: u16) -> Result<()> {
        let oldest =
            (self.head.sequence.get() as u16).wrapping_sub(self.unacknowledged.len() as u16);
        // An acknowledgement that was overtaken counts less than nothing.
        let count = next.wrapping_sub(oldest).cast_signed().max(0) as usize;
        self.posted = self.posted.checked_sub(count).ok_or_else(broken)?;
        self.copied = self.copied.saturating_sub(count);
        for _ in 0..count {
            endpoint.recycle(self.unacknowledged.pop_front().expect("it was posted"));
        }
        Ok(())
    }

    pub fn has_uncopied(&self) -> bool {
        self.copied < self.unacknowledged.len()
    }

    /// The frames that the control connection has yet to be given.
    pub fn take_uncopied(&mut self) -> impl Iterator<Item = &[u8]> {
        let first = std::mem::replace(&mut self.copied, self.unacknowledged.len());
        self.unacknowledged.range(first..).map(|it| it.bytes())
    }

    pub fn discard(self, endpoint: &mut Endpoint) {
        (self.unacknowledged.into_iter()).for_each(|frame| endpoint.recycle(frame));
    }
}
