//! The cache line that holds a frame, in a private channel and in a queue alike.

use crate::sync::{AtomicU32, Bytes, Ordering::Relaxed};
use kernel_sim::transport::Header;

/// Bytes that fit in a frame's own line.
pub const INLINE: usize = 48;

#[repr(C, align(64))]
#[cfg_attr(loom, derive(Default))]
pub struct Line {
    /// Written last. It says that the frame is new, and where its bytes are.
    pub word: AtomicU32,
    /// Atomics only so that each is moved by itself: a wider load of the caller's three stores
    /// would wait for every earlier frame to leave the store buffer.
    header: [AtomicU32; 3],
    pub body: Bytes<INLINE>,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Line>() == 64);

impl Line {
    #[inline(always)]
    pub fn header(&self) -> Header {
        self.header.each_ref().map(|word| word.load(Relaxed))
    }

    #[inline(always)]
    pub fn set_header(&self, header: Header) {
        for (word, value) in self.header.iter().zip(header) {
            word.store(value, Relaxed);
        }
    }
}
