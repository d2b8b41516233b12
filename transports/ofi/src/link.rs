//! All that a rank keeps for one peer: its frames in order, and whether it still makes progress.

use crate::Result;
use crate::endpoint::Endpoint;
use crate::outbox::Outbox;
use crate::transfers::Transfers;
use crate::wire::{FRAME_BYTES, HEAD, Head, WINDOW, broken, kind};
use kernel_sim::memory::Source;
use kernel_sim::transport::{Completions, Header};
use std::collections::BTreeMap;
use std::time::Duration;
use zerocopy::FromBytes;

/// A peer that answers so many probes, while libfabric brings nothing from it, is unreachable.
pub const PROBES: u32 = 32;

/// A link whose peer is being given up.
pub struct Ending {
    pub why: String,
    pub since: u64,
    /// Whether the peer has ended too, so that it has nothing more to hand over.
    pub is_mutual: bool,
}

/// A time in which we wait for the peer, and libfabric brings nothing from it.
pub struct Stall {
    /// When it began, or the last probe was answered. None while a probe is out.
    since: Option<u64>,
    answers: u32,
}

pub struct Link {
    pub outbox: Outbox,
    pub transfers: Transfers,
    pub ending: Option<Ending>,
    pub stall: Option<Stall>,
    /// Whether it is among the transport's active links.
    pub is_active: bool,
    /// The sequence number of the next frame.
    expected: u32,
    /// Frames that overtook it, by sequence number.
    early: BTreeMap<u32, Vec<u8>>,
    /// Frames that came over the control connection. They are used only once the peer has ended, so
    /// that no run measures that network in place of libfabric's.
    copies: BTreeMap<u32, Vec<u8>>,
    /// The parts of a message so far.
    parts: Vec<u8>,
}

impl Link {
    pub fn new(outbox: Outbox) -> Self {
        Self {
            outbox,
            transfers: Transfers::default(),
            ending: None,
            stall: None,
            is_active: false,
            expected: 0,
            early: BTreeMap::new(),
            copies: BTreeMap::new(),
            parts: Vec::new(),
        }
    }

    /// Takes a message only if the provider takes its first frame, since the caller may not come
    /// back for a long time.
    ///
    /// The first frame has the odd bytes, so that the last is full. See [`join`](Self::join).
    #[inline]
    pub fn send(&mut self, endpoint: &mut Endpoint, header: Header, bytes: Source) -> Result<bool> {
        let (most, mut sent) = (endpoint.body_bytes(), 0);
        if !self.outbox.has_room(crate::FRAMES_IN_MESSAGE) {
            return Ok(false);
        }
        loop {
            let mut len = bytes.len() - sent;
            while len > most {
                len -= most;
            }
            let part = bytes.part(sent, len);
            let is_last = sent + part.len() == bytes.len();
            self.outbox.push(endpoint, header, part.len(), |body| {
                part.copy_to(body);
                if is_last { kind::MESSAGE } else { kind::PART }
            })?;
            if sent == 0 && self.outbox.has_unposted() {
                self.outbox.retract(endpoint);
                return Ok(false);
            }
            if is_last {
                return Ok(true);
            }
            sent += part.len();
        }
    }

    /// Whether a frame with this number may yet be needed. A last message may exceed the window.
    fn awaits(expected: u32, sequence: u32) -> bool {
        sequence.wrapping_sub(expected) as usize <= WINDOW
    }

    /// Takes a frame from libfabric. Returns whether `completions` wants more.
    #[inline(always)]
    pub fn receive(
        &mut self,
        endpoint: &mut Endpoint,
        (head, frame): (Head, &mut [u8]),
        completions: &mut dyn Completions,
    ) -> Result<bool> {
        self.stall = None;
        (self.outbox).take_acknowledgement(endpoint, head.acknowledged.get())?;
        let sequence = head.sequence.get();
        if head.kind == kind::ACKNOWLEDGE {
            return Ok(true);
        }
        if sequence != self.expected {
            Self::awaits(self.expected, sequence)
                .then_some(())
                .ok_or_else(broken)?;
            self.early.insert(sequence, frame.to_vec());
            return Ok(true);
        }
        let wants_more = self.deliver(frame, completions)?;
        Ok(wants_more & (self.early.is_empty() || self.deliver_early(completions)?))
    }

    fn deliver_early(&mut self, completions: &mut dyn Completions) -> Result<bool> {
        let mut wants_more = true;
        while let Some(mut frame) = self.early.remove(&self.expected) {
            wants_more = self.deliver(&mut frame, completions)?;
        }
        Ok(wants_more)
    }

    #[inline(always)]
    fn deliver(&mut self, frame: &mut [u8], completions: &mut dyn Completions) -> Result<bool> {
        let (head, body) = Head::ref_from_prefix(frame).map_err(|_| broken())?;
        let (peer, words) = (self.outbox.peer, head.words.map(Into::into));
        self.expected = self.expected.wrapping_add(1);
        self.outbox.owe(frame.len());
        match head.kind.get() {
            kind::MESSAGE if self.parts.is_empty() => {
                return Ok(completions.received(peer, words, body));
            }
            kind::MESSAGE => {
                let message = Self::join(&mut self.parts, frame);
                let wants_more = completions.received(peer, words, message);
                self.parts.clear();
                return Ok(wants_more);
            }
            kind::PART if self.parts.len() < (crate::FRAMES_IN_MESSAGE - 1) * FRAME_BYTES => {
                self.parts.extend_from_slice(body);
            }
            kind => {
                (self.transfers.take(peer, (kind, words, body), completions)).ok_or_else(broken)?
            }
        }
        Ok(true)
    }

    /// Joins a message's earlier parts to its `last` frame.
    ///
    /// A message as long as a frame is common, since both are powers of two. Its first part fits
    /// where the last frame's head was, which saves a copy.
    fn join<'a>(parts: &'a mut Vec<u8>, last: &'a mut [u8]) -> &'a [u8] {
        if let Some(start) = HEAD.checked_sub(parts.len()) {
            last[start..HEAD].copy_from_slice(parts);
            return &last[start..];
        }
        parts.extend_from_slice(&last[HEAD..]);
        parts
    }

    pub fn keep_copy(&mut self, frame: Vec<u8>) -> Result<()> {
        let (head, _) = Head::read_from_prefix(&frame).map_err(|_| broken())?;
        self.copies.insert(head.sequence.get(), frame);
        (self.copies).retain(|&sequence, _| Self::awaits(self.expected, sequence));
        Ok(())
    }

    /// Whether [`advance`](Self::advance) has something to send.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.outbox.has_unposted() || self.outbox.owes_much() || self.transfers.has_unsent()
    }

    /// Sends what there is room for. Returns whether anything was sent, and whether the provider
    /// refused something.
    #[inline]
    pub fn advance(
        &mut self,
        endpoint: &mut Endpoint,
        acknowledges_all: bool,
        completions: &mut dyn Completions,
    ) -> Result<(bool, bool)> {
        let outbox = &mut self.outbox;
        outbox.post(endpoint)?;
        let is_requested = self.transfers.request(endpoint, outbox)?;
        let busy = self.transfers.advance(endpoint, outbox, completions)?;
        let is_done = outbox.acknowledge(endpoint, acknowledges_all)? && is_requested;
        Ok((busy, outbox.is_open && (!is_done || outbox.has_unposted())))
    }

    /// Whether we wait for libfabric to bring something from the peer.
    pub fn is_waiting(&self) -> bool {
        let outbox = &self.outbox;
        outbox.is_open
            && (outbox.was_refused || !outbox.is_empty() || self.transfers.reads_in_flight > 0)
    }

    /// Whether it is time to ask the peer, over the control connection, if it is polling.
    ///
    /// A provider that cannot reach a peer may say "try again" for ever, just as it does while the
    /// peer computes.
    pub fn needs_probe(&mut self, now: u64, patience: Duration) -> bool {
        if !self.is_waiting() {
            self.stall = None;
            return false;
        }
        let (since, answers) = (Some(now), 0);
        let stall = self.stall.get_or_insert(Stall { since, answers });
        let is_due = |since: &mut u64| Duration::from_nanos(now - *since) >= patience / PROBES;
        stall.since.take_if(is_due).is_some()
    }

    /// Counts the answer to a probe. Returns whether the peer is unreachable.
    pub fn take_answer(&mut self, now: u64) -> bool {
        // A sender that still wants room will be refused again.
        self.outbox.was_refused = false;
        self.stall.as_mut().is_some_and(|stall| {
            (stall.since, stall.answers) = (Some(now), stall.answers + 1);
            stall.answers >= PROBES
        })
    }

    /// Delivers what the peer handed over, and then fails its transfers.
    pub fn tear_down(mut self, endpoint: &mut Endpoint, completions: &mut dyn Completions) {
        self.early.append(&mut self.copies);
        // The peer is lost whether or not these make sense.
        _ = self.deliver_early(completions);
        (self.transfers).fail(endpoint.abandon_reads(self.outbox.peer), completions);
        self.outbox.discard(endpoint);
    }
}
