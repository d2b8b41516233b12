//! Memory that a C caller has lent.
#![allow(unsafe_code)]

use super::{Sink, Source};

/// A C caller's pointer and length. It owns nothing, and its bytes are only copied.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct CallerBytes(Sink<'static>);

// SAFETY: the caller lends the bytes to the library, not to one of its threads.
unsafe impl Send for CallerBytes {}

impl CallerBytes {
    /// # Safety
    /// For as long as any copy of the result is used, the `len` bytes at `start` stay readable, and
    /// writable too if it is written through. No Rust reference to them is used meanwhile.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        // SAFETY: the caller promises what a sink needs.
        Self(unsafe { Sink::new(start, len) })
    }

    /// The bytes, to copy from.
    #[inline(always)]
    pub fn source(&self) -> Source<'_> {
        self.sink().source()
    }

    /// The bytes, to copy into.
    #[inline(always)]
    pub fn sink(&self) -> Sink<'_> {
        self.0
    }
}
