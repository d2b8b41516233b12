//! Frames, and the registered ring that holds those for one peer until its card has them.

use super::device::Device;
use super::memory::Pinned;
use super::pair::{Verb, Work};
use super::{BODY, LINE, Result, SLOT};
use kernel_sim::memory::Source;
use kernel_sim::transport::Header;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, IntoBytes};

/// A frame's kind and three words.
const HEAD: usize = 16;
const RING_BYTES: usize = 128 << 10;
pub const RING_FRAMES: usize = 128;
/// A frame is signalled each time that this part of the ring has gone unsignalled. So a full ring
/// always has a completion on its way.
const SIGNAL_PART: usize = 4;

/// What a frame's words and body are.
pub mod kind {
    /// The header, and the bytes.
    pub const MESSAGE: u32 = 0;
    /// The header, and where the bytes wait.
    pub const OFFER: u32 = 1;
    /// `[ticket]`: the offer has been read.
    pub const DONE: u32 = 2;
    /// `[ticket, low, high]`: send this many bytes of the offer.
    pub const STAGE: u32 = 3;
    /// `[ticket]`, and the next of those bytes.
    pub const CHUNK: u32 = 4;
    /// `[ticket]`: the rest of them cannot be read.
    pub const FAULT: u32 = 5;
    /// Nothing: its completion tells a sender that closes that all before it have arrived.
    pub const END: u32 = 6;
}

/// Splits a frame into its kind, words and body.
#[inline]
pub fn parse(frame: &[u8]) -> Option<(u32, Header, &[u8])> {
    let ([kind, words @ ..], body) = <[U32; 4]>::read_from_prefix(frame).ok()?;
    Some((kind.get(), words.map(U32::get), body))
}

struct Frame {
    bytes: Range<usize>,
    /// Where the frame ends, counted from the first frame without wrapping.
    end: u64,
    signalled: bool,
}

/// Frames are numbered from 0.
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
}

impl Outbox {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        Ok(Self {
            ring: Pinned::new(device, RING_BYTES + SLOT)?,
            frames: VecDeque::with_capacity(RING_FRAMES),
            first: 0,
            posted: 0,
            used: 0..0,
            signalled: (0, 0),
        })
    }

    fn next(&self) -> u64 {
        self.first + self.frames.len() as u64
    }

    /// Whether `count` more frames of any length fit, besides a [last one](Self::push_last).
    #[inline]
    pub fn has_room(&self, count: usize) -> bool {
        let count = count + 1;
        let bytes = (self.used.end - self.used.start) as usize + count * SLOT;
        bytes <= RING_BYTES && self.frames.len() + count <= RING_FRAMES
    }

    /// A frame is never cut: one that would wrap runs on into a spare slot after the ring.
    #[inline]
    fn start(&self) -> usize {
        (self.used.end % RING_BYTES as u64) as usize
    }

    /// The first `len` bytes of the next frame's body, to fill before [`seal`](Self::seal).
    #[inline]
    pub fn body(&mut self, len: usize) -> &mut [u8] {
        assert!(len <= BODY && self.has_room(1));
        let start = self.start() + HEAD;
        self.ring.bytes_mut(start, len)
    }

    /// Adds the frame whose body has been filled.
    #[inline]
    pub fn seal(&mut self, kind: u32, [a, b, c]: Header, len: usize) {
        let (start, head) = (self.start(), [kind, a, b, c].map(U32::new));
        (self.ring.bytes_mut(start, HEAD)).copy_from_slice(head.as_bytes());
        self.used.end += (HEAD + len).next_multiple_of(LINE) as u64;
        let (next, end) = (self.next() + 1, self.used.end);
        let signalled = next - self.signalled.0 >= (RING_FRAMES / SIGNAL_PART) as u64
            || end - self.signalled.1 >= (RING_BYTES / SIGNAL_PART) as u64;
        if signalled {
            self.signalled = (next, end);
        }
        let bytes = start..start + HEAD + len;
        self.frames.push_back(Frame {
            bytes,
            end,
            signalled,
        });
    }

    /// Adds a frame, or returns `false` if there is no room.
    #[inline]
    pub fn push<'a>(&mut self, kind: u32, words: Header, body: impl Into<Source<'a>>) -> bool {
        let (has_room, body) = (self.has_room(1), body.into());
        if has_room {
            body.copy_to(self.body(body.len()));
            self.seal(kind, words, body.len());
        }
        has_room
    }

    /// Adds an empty, signalled frame in the room that is kept for it.
    pub fn push_last(&mut self, kind: u32, words: Header) {
        assert!(self.frames.len() < RING_FRAMES, "there is one last frame");
        self.seal(kind, words, 0);
        self.frames.back_mut().expect("it was added").signalled = true;
    }

    /// Sees to it that a completion comes for the frames that are here.
    pub fn close(&mut self) {
        if self.frames.back().is_some_and(|frame| !frame.signalled) {
            self.push_last(kind::END, Header::default());
        }
    }

    /// How many frames are not known to have arrived.
    pub fn unacknowledged(&self) -> usize {
        self.frames.len()
    }

    /// The frames that are not yet posted, as work with this `id`, which the caller must post.
    #[inline]
    pub fn take_work(&mut self, id: u64) -> impl Iterator<Item = Work> {
        let from = (self.posted - self.first) as usize;
        self.posted = self.next();
        let ring = &self.ring;
        self.frames.range(from..).map(move |frame| Work {
            id,
            verb: Verb::Send,
            local: ring.span(frame.bytes.start, frame.bytes.len()),
            signalled: frame.signalled,
        })
    }

    /// The oldest signalled frame has arrived, and so have all before it.
    pub fn retire(&mut self) {
        while let Some(frame) = self.frames.pop_front() {
            (self.first, self.used.start) = (self.first + 1, frame.end);
            if frame.signalled {
                break;
            }
        }
    }
}
