//! A private channel: a single-producer, single-consumer ring of frames in shared memory, for one
//! direction between two ranks.
//!
//! A frame is one cache line: a word that says that it is new, a header, and a few bytes. Longer
//! bytes lie in the payload ring or the staging ring. There is no shared tail, and the
//! producer reads the consumer's position only when it seems to be out of room.
#![allow(unsafe_code)]

mod consumer;
mod producer;

pub use consumer::{Consumer, Frame};
pub use producer::{Laps, Producer};

use super::line::{INLINE, Line};
use super::sync::{AtomicU32, Bytes, Ordering};
use super::wakeup::SleepFlag;

const LINE: usize = 64;

pub const FRAMES: u32 = if cfg!(loom) { 4 } else { 256 };
const PAYLOAD_BYTES: usize = if cfg!(loom) { 128 } else { 128 << 10 };
const STAGING_BYTES: usize = if cfg!(loom) { 128 } else { 2 << 20 };

/// Where a frame's bytes lie. Long ones have their own ring, so that its pages are touched only by
/// pairs that exchange some.
#[derive(Clone, Copy, PartialEq)]
pub enum Ring {
    Payload,
    Staging,
}

impl Ring {
    #[inline]
    fn size(self) -> u32 {
        [PAYLOAD_BYTES, STAGING_BYTES][self as usize] as u32
    }

    /// Where the next lap begins, unless one begins at `position`.
    #[inline]
    fn next_lap(self, position: u32) -> u32 {
        position.wrapping_add(self.in_lap(position.wrapping_neg()))
    }

    #[inline]
    fn in_lap(self, position: u32) -> u32 {
        position & (self.size() - 1)
    }

    /// The offset in the channel's bytes of `len` bytes at `start`, and the position after them.
    #[inline]
    fn place(self, start: u32, len: usize) -> (usize, u32) {
        let offset = self as usize * PAYLOAD_BYTES + self.in_lap(start) as usize;
        let len = len.next_multiple_of(LINE) as u32;
        (offset, start.wrapping_add(len))
    }
}

/// One end's place in a channel: counts of frames and of bytes in each ring, which wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    frames: u32,
    rings: [u32; 2],
}

/// A frame's first word: lap, kind, ring, whether the bytes are at its front, and length. The lap
/// differs from the last one's in this line, and the first is not zero.
#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    #[inline]
    fn lap_of(frame: u32) -> u32 {
        (frame / FRAMES + 1) & 0xf
    }

    #[inline]
    fn new(frame: u32, kind: u8, ring: Ring, at_front: bool, len: usize) -> Self {
        let bytes = ring as u32 | u32::from(at_front) << 1 | (len as u32) << 2;
        Self(Self::lap_of(frame) | u32::from(kind) << 4 | bytes << 8)
    }

    #[inline]
    fn is_frame(self, frame: u32) -> bool {
        self.0 & 0xf == Self::lap_of(frame)
    }

    #[inline]
    fn kind(self) -> u8 {
        (self.0 >> 4 & 0xf) as u8
    }

    #[inline]
    fn ring(self) -> Ring {
        [Ring::Payload, Ring::Staging][(self.0 >> 8 & 1) as usize]
    }

    #[inline]
    fn is_at_front(self) -> bool {
        self.0 >> 9 & 1 != 0
    }

    #[inline]
    fn len(self) -> usize {
        (self.0 >> 10) as usize
    }
}

/// Two lines, since processors fetch them in pairs. The size is the same on every architecture.
#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
struct Apart<T>(T);

/// They start in the middle of a page. Most buffers start near a page's edge, and a copy is slower
/// when its two addresses agree in their low bits.
#[repr(C, align(2048))]
#[cfg_attr(loom, derive(Default))]
struct Rings(Bytes<{ PAYLOAD_BYTES + STAGING_BYTES }>);

/// The shared memory. All zeros is an empty channel.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct Channel {
    /// The consumer's [`Position`].
    consumed: Apart<[AtomicU32; 3]>,
    consumer_sleeps: Apart<SleepFlag>,
    producer_sleeps: Apart<SleepFlag>,
    lines: [Line; FRAMES as usize],
    rings: Rings,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Channel>() == 4 * 4096 + 2048 + PAYLOAD_BYTES + STAGING_BYTES);

impl Channel {
    #[inline]
    fn line(&self, frame: u32) -> &Line {
        &self.lines[(frame % FRAMES) as usize]
    }

    #[inline]
    fn in_payload_ring(&self, position: u32) -> *const u8 {
        (&raw const self.rings)
            .cast::<u8>()
            .wrapping_add(position as usize % PAYLOAD_BYTES)
    }

    /// A count that changes whenever the consumer has read a frame.
    pub fn progress(&self) -> u32 {
        self.consumed.0[0].load(Ordering::Relaxed)
    }
}

#[cfg(loom)]
pub use super::loom_tests::Shared;
#[cfg(not(loom))]
pub use mapped::Shared;

#[cfg(not(loom))]
mod mapped {
    use super::Channel;
    use kernel_sim::memory::Mapping;
    use std::ptr::NonNull;

    /// A channel in a mapping.
    pub struct Shared {
        channel: NonNull<Channel>,
        _mapping: Mapping,
    }

    // SAFETY: the pointer is into the mapping, which moves with it.
    unsafe impl Send for Shared {}

    impl Shared {
        pub fn new(file: &std::fs::File) -> std::io::Result<Self> {
            let _mapping = Mapping::new(file)?;
            if _mapping.size() != size_of::<Channel>() {
                return Err(std::io::Error::other("a channel of the wrong size"));
            }
            let channel = _mapping.at(0, size_of::<Channel>()).cast();
            Ok(Self { channel, _mapping })
        }
    }

    impl std::ops::Deref for Shared {
        type Target = Channel;

        #[inline]
        fn deref(&self) -> &Channel {
            // SAFETY: the mapping is page-aligned and of the right size, any bits are a valid
            // channel, and every field is an atomic or a cell.
            unsafe { self.channel.as_ref() }
        }
    }
}
