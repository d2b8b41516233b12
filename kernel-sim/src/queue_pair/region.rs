//! Memory that a card or a peer may change at any time.

use crate::memory::{SharedBytes, Sink, Source};
use std::io;
use std::sync::atomic::{AtomicU8, Ordering};

/// The C library copies this much with vector moves, and more with a string instruction.
const PIECE: usize = 2 << 10;
/// Below this, starting that instruction costs more than it saves.
const LONG: usize = 16 << 10;

#[inline(never)]
fn copy_long(into: Sink, from: Source) {
    let len = from.len();
    let step = if len <= LONG { PIECE } else { len };
    for at in (0..len).step_by(step) {
        let len = step.min(len - at);
        into.part(at, len).copy_from(from.part(at, len));
    }
}

/// Device memory for posted operations, in a segment of its own, so that exposing it exposes
/// nothing else. Its bytes are copied and never lent. Clones share them.
#[derive(Clone, Debug)]
pub struct Region(pub(super) SharedBytes);

impl Region {
    /// Allocates `size` zero bytes, page-aligned. Their pages are not touched.
    pub fn new(size: usize) -> io::Result<Self> {
        SharedBytes::new(size).map(Self)
    }

    /// Copies bytes in.
    #[inline(always)]
    pub fn write<'a>(&self, offset: usize, from: impl Into<Source<'a>>) {
        let from = from.into();
        let into = self.sink().part(offset, from.len());
        match from.len() {
            ..=PIECE => into.copy_from(from),
            _ => copy_long(into, from),
        }
    }

    /// One byte, for polling. Whatever was placed before it is then visible too.
    #[inline]
    pub fn load(&self, offset: usize) -> u8 {
        self.atomic::<AtomicU8>(offset).load(Ordering::Acquire)
    }

    /// Sets one byte, after everything that was written before.
    #[inline]
    pub fn store(&self, offset: usize, value: u8) {
        (self.atomic::<AtomicU8>(offset)).store(value, Ordering::Release);
    }
}

impl std::ops::Deref for Region {
    type Target = SharedBytes;

    #[inline]
    fn deref(&self) -> &SharedBytes {
        &self.0
    }
}
