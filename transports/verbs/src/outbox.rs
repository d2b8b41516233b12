//! The registered memory that holds the frames for one peer until its card has them.

use super::abi::ibv_sge;
use super::blocks::{BLOCKS, Ring};
use super::credit::{Credit, Grant};
use super::device::Device;
use super::frame::{HEAD, Head, kind};
use super::memory::{Pinned, Remote};
use super::pair::{Verb, Work};
use super::{BODY, LINE, MESSAGE_BYTES, Result, SLOT};
use kernel_sim::memory::Source;
use kernel_sim::transport::Header;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use zerocopy::IntoBytes;

const RING_BYTES: usize = 128 << 10;
pub const RING_FRAMES: usize = 128;
/// Kept back for [`Outbox::ask_for_completion`] and [`Outbox::push_last`].
const SPARE_FRAMES: usize = 2;
/// A frame is signalled each time that this part of the ring has gone unsignalled. So a full ring
/// always has a completion on its way.
const SIGNAL_PART: usize = 4;

struct Frame {
    work: Work,
    /// Where the ring's bytes in use end after this frame, counted without wrapping.
    end: u64,
}

/// Frames are numbered from 0. Those with at most [`BODY`] bytes lie in the ring and are sent.
/// Longer ones lie in blocks and are written.
pub struct Outbox {
    ring: Pinned,
    /// Those not known to have arrived, from number `first`.
    frames: VecDeque<Frame>,
    first: u64,
    posted: u64,
    /// The bytes in use, counted without wrapping.
    used: Range<u64>,
    /// The number after the last signalled frame, and that frame's end.
    signalled: (u64, u64),
    pub credit: Credit,
    /// Our blocks, and the peer's.
    blocks: Option<(Ring, Remote)>,
    blocks_in_flight: u32,
    /// Of every frame's work.
    id: u64,
}

impl Outbox {
    pub fn new(device: &Arc<Device>, id: u64) -> Result<Self> {
        Ok(Self {
            ring: Pinned::new(device, RING_BYTES + SLOT, 0)?,
            frames: VecDeque::with_capacity(RING_FRAMES),
            first: 0,
            posted: 0,
            used: 0..0,
            signalled: (0, 0),
            credit: Credit::default(),
            blocks: None,
            blocks_in_flight: 0,
            id,
        })
    }

    fn next(&self) -> u64 {
        self.first + self.frames.len() as u64
    }

    /// From now on, long frames go from `ours` to `theirs`.
    pub fn use_blocks(&mut self, ours: Ring, theirs: Remote) {
        self.blocks = Some((ours, theirs));
        let (receives, blocks) = (0, BLOCKS as u8);
        self.credit.add(Grant { receives, blocks });
    }

    /// Gives up its blocks, once the queue pair is destroyed.
    pub fn into_blocks(self) -> Option<Ring> {
        self.blocks.map(|it| it.0)
    }

    #[inline]
    pub fn longest_body(&self) -> usize {
        match self.blocks {
            Some(_) => MESSAGE_BYTES,
            None => BODY,
        }
    }

    #[inline]
    fn has_space(&self, count: usize) -> bool {
        let bytes = (self.used.end - self.used.start) as usize + (count + 1) * SLOT;
        bytes <= RING_BYTES && self.frames.len() + count + SPARE_FRAMES <= RING_FRAMES
    }

    /// Whether `count` more frames of up to [`BODY`] bytes can go.
    #[inline]
    pub fn has_room(&self, count: usize) -> bool {
        self.has_space(count) && self.credit.allows(count)
    }

    /// Whether a frame can go whose body has `len` bytes, at most the [longest](Self::longest_body).
    #[inline]
    pub fn has_room_for(&self, len: usize) -> bool {
        let has_block = || self.credit.has_block() && self.blocks_in_flight < BLOCKS;
        self.has_room(1) && (len <= BODY || has_block())
    }

    /// Where the next frame goes if its body has `len` bytes. A frame is never cut: one that would
    /// wrap runs on into a spare slot after the ring.
    #[inline]
    fn place(&mut self, len: usize) -> (&mut Pinned, usize) {
        if len <= BODY {
            return (&mut self.ring, (self.used.end % RING_BYTES as u64) as usize);
        }
        let (blocks, _) = self.blocks.as_mut().expect("a long frame has blocks");
        let offset = blocks.offset();
        (&mut blocks.memory, offset)
    }

    /// The next frame's body, to fill before [`seal`](Self::seal).
    #[inline]
    pub fn body(&mut self, len: usize) -> &mut [u8] {
        assert!(len <= MESSAGE_BYTES && self.has_room_for(len));
        let (memory, start) = self.place(len);
        memory.bytes_mut(start + HEAD, len)
    }

    /// Adds the frame whose body has been filled.
    #[inline]
    pub fn seal(&mut self, kind: u8, words: Header, len: usize) {
        let head = Head::new(kind, words, self.credit.spend(len > BODY));
        let (memory, start) = self.place(len);
        (memory.bytes_mut(start, HEAD)).copy_from_slice(head.as_bytes());
        let local = memory.span(start, HEAD + len);
        if len > BODY
            && let Some((blocks, theirs)) = &mut self.blocks
        {
            // The immediate makes it complete a receive, in order with the other frames.
            let verb = Verb::WriteImmediate(theirs.at(start as u64), 0);
            blocks.advance();
            self.blocks_in_flight += 1;
            return self.add(verb, local, true);
        }
        self.used.end += (HEAD + len).next_multiple_of(LINE) as u64;
        let signalled = self.next() + 1 - self.signalled.0 >= (RING_FRAMES / SIGNAL_PART) as u64
            || self.used.end - self.signalled.1 >= (RING_BYTES / SIGNAL_PART) as u64;
        self.add(Verb::Send, local, signalled);
    }

    #[inline]
    fn add(&mut self, verb: Verb, local: ibv_sge, signalled: bool) {
        let (id, end) = (self.id, self.used.end);
        let work = Work {
            id,
            verb,
            local,
            signalled,
        };
        self.frames.push_back(Frame { work, end });
        if signalled {
            self.signalled = (self.next(), end);
        }
    }

    /// Adds a frame, or returns `false` if there is no room.
    #[inline]
    pub fn push<'a>(&mut self, kind: u8, words: Header, body: impl Into<Source<'a>>) -> bool {
        let body = body.into();
        let has_room = self.has_room_for(body.len());
        if has_room {
            body.copy_to(self.body(body.len()));
            self.seal(kind, words, body.len());
        }
        has_room
    }

    /// Adds a whole message in as many frames as it takes, or returns `false` if there is no room.
    #[inline]
    pub fn push_message(&mut self, header: Header, bytes: Source) -> bool {
        if bytes.len() <= self.longest_body() {
            return self.push(kind::MESSAGE, header, bytes);
        }
        let parts = bytes.len().div_ceil(BODY) - 1;
        if !self.has_room(parts + 1) {
            return false;
        }
        for part in 0..parts {
            self.push(kind::PART, Header::default(), bytes.part(part * BODY, BODY));
        }
        let rest = bytes.part(parts * BODY, bytes.len() - parts * BODY);
        self.push(kind::MESSAGE, header, rest)
    }

    /// Returns the peer's credit, if no other frame has done so in time.
    #[inline]
    pub fn push_credit(&mut self) {
        if self.credit.is_due() && self.has_space(1) {
            self.seal(kind::CREDIT, Header::default(), 0);
        }
    }

    /// Adds an empty, signalled message in the room that is kept for it.
    pub fn push_last(&mut self, header: Header) {
        assert!(self.frames.len() < RING_FRAMES, "there is one last frame");
        self.seal(kind::MESSAGE, header, 0);
        self.frames.back_mut().expect("it was added").work.signalled = true;
    }

    /// Sees to it that a completion comes for the frames that are here.
    pub fn ask_for_completion(&mut self) {
        if self.frames.back().is_some_and(|it| !it.work.signalled) {
            let Work { verb, local, .. } = empty_write(self.id);
            self.add(verb, local, true);
        }
    }

    /// How many frames are not known to have arrived.
    pub fn unacknowledged(&self) -> usize {
        self.frames.len()
    }

    /// The work of the frames that are not yet posted, which the caller must post.
    #[inline]
    pub fn take_work(&mut self) -> impl Iterator<Item = Work> {
        let from = (self.posted - self.first) as usize;
        self.posted = self.next();
        self.frames.range(from..).map(|it| Work { ..it.work })
    }

    /// The oldest signalled frame has arrived, and so have all before it.
    pub fn retire(&mut self) {
        while let Some(Frame { work, end }) = self.frames.pop_front() {
            (self.first, self.used.start) = (self.first + 1, end);
            self.blocks_in_flight -= u32::from(matches!(work.verb, Verb::WriteImmediate(..)));
            if work.signalled {
                break;
            }
        }
    }
}

/// Work whose only effect is its completion. A write of no bytes needs no receive and no key.
pub fn empty_write(id: u64) -> Work {
    Work {
        id,
        verb: Verb::Write(Remote { address: 0, key: 0 }),
        local: ibv_sge {
            addr: 0,
            length: 0,
            lkey: 0,
        },
        signalled: true,
    }
}
