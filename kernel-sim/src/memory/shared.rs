//! Memory that a peer, a client or a card may touch at any moment.
#![allow(unsafe_code)]

use super::buffer::Owner;
use super::device::Need;
use super::{Extent, Mapping, Sink, Source};
use portable_atomic::AtomicU64;
use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

/// The C library copies this much with vector moves, and more with a string instruction.
const PIECE: usize = 2 << 10;
/// Below this, starting that instruction costs more than it saves.
const LONG: usize = 16 << 10;

/// Bytes that others may read and write too. Clones share them, and keep them mapped.
/// They are copied in and out, or used as atomics.
#[derive(Clone, derive_more::Debug)]
#[debug("SharedBytes({len} bytes)")]
#[repr(C)]
pub struct SharedBytes {
    start: NonNull<u8>,
    len: usize,
    owner: Arc<Owner>,
}

// SAFETY: the owner keeps the bytes mapped, and every access to them allows for a race.
unsafe impl Send for SharedBytes {}
// SAFETY: as above.
unsafe impl Sync for SharedBytes {}

impl SharedBytes {
    /// Allocates `len` zero bytes of device memory, page-aligned and not yet touched. They have a
    /// segment of their own, so whoever is given its file can reach nothing else.
    pub fn new(len: usize) -> io::Result<Self> {
        let extent = Extent::allocate(len, Need::OwnSegment)?;
        let (start, owner) = (extent.start(), Arc::new(Owner::Device(extent)));
        Ok(Self { start, len, owner })
    }

    /// Allocates `len` zero bytes of ordinary memory, which no other process can map.
    pub fn private(len: usize) -> io::Result<Self> {
        let (start, owner) = Owner::calloc(len)?;
        Ok(Self { start, len, owner })
    }

    /// Maps the whole of a [`sealed_memfd`](super::sealed_memfd).
    pub fn map(file: &File) -> io::Result<Self> {
        let mapping = Mapping::new(file)?;
        let (start, len) = (mapping.at(0, 0), mapping.size());
        let owner = Arc::new(Owner::Mapped(mapping));
        Ok(Self { start, len, owner })
    }

    /// The memfd of bytes that were allocated here, for a client to map. From now on it keeps its
    /// pages for as long as anybody has it.
    pub fn export(&self) -> Option<&File> {
        let Owner::Device(extent) = &*self.owner else {
            return None;
        };
        extent.abandon();
        // SAFETY: the segment holds only shared bytes.
        unsafe { extent.segment().file() }
    }

    /// The length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Whether `len` bytes at `offset` are inside.
    #[inline]
    pub fn holds(&self, offset: usize, len: usize) -> bool {
        offset <= self.len && len <= self.len - offset
    }

    /// The `len` bytes at `offset`, if they are inside.
    #[inline]
    pub fn part(&self, offset: usize, len: usize) -> Option<Self> {
        self.holds(offset, len).then(|| Self {
            // SAFETY: just checked.
            start: unsafe { self.start.add(offset) },
            len,
            owner: self.owner.clone(),
        })
    }

    /// The bytes, to copy from.
    #[inline(always)]
    pub fn source(&self) -> Source<'_> {
        self.sink().source()
    }

    /// The bytes, to copy into.
    #[inline(always)]
    pub fn sink(&self) -> Sink<'_> {
        // SAFETY: `self` keeps them mapped, and never makes a slice of them.
        unsafe { Sink::new(self.start.as_ptr(), self.len) }
    }

    /// Copies bytes out. Panics unless they are inside.
    #[inline(always)]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        self.source().part(offset, into.len()).copy_to(into);
    }

    /// Copies bytes in. Panics unless they are inside.
    #[inline(always)]
    pub fn write<'a>(&self, offset: usize, from: impl Into<Source<'a>>) {
        let from = from.into();
        let into = self.sink().part(offset, from.len());
        match from.len() {
            len if len > PIECE && len <= LONG => copy_in_pieces(into, from),
            _ => into.copy_from(from),
        }
    }

    /// As [`write`](Self::write), but whoever sees the last byte sees them all.
    #[inline(always)]
    pub fn put(&self, offset: usize, from: Source) {
        let (into, len) = (self.sink().part(offset, from.len()), from.len());
        if AtomicU64::is_always_lock_free() && len == 8 && into.as_ptr().addr().is_multiple_of(8) {
            // A copy may store a byte twice, and so undo what the peer did on seeing it.
            let mut word = [0; 8];
            from.copy_to(&mut word);
            (self.atomic(offset)).store(u64::from_ne_bytes(word), Ordering::Release);
        } else if len > 0 {
            self.put_last_byte_last(offset, from);
        }
    }

    #[inline(never)]
    fn put_last_byte_last(&self, offset: usize, from: Source) {
        let (rest, mut last) = (from.len() - 1, [0]);
        from.part(rest, 1).copy_to(&mut last);
        self.write(offset, from.part(0, rest));
        self.store(offset + rest, last[0]);
    }

    /// One byte, for polling. Whatever was placed before it is then visible too.
    #[inline]
    pub fn load(&self, offset: usize) -> u8 {
        let mut byte = [0];
        self.read(offset, &mut byte);
        fence(Ordering::Acquire);
        byte[0]
    }

    /// Sets one byte, after everything that was written before.
    #[inline]
    pub fn store(&self, offset: usize, value: u8) {
        fence(Ordering::Release);
        self.sink().part(offset, 1).copy_from(&[value][..]);
    }

    /// The atomic at `offset`. Panics unless it is inside and aligned. There is only one width,
    /// since a race between atomics of two widths is undefined.
    #[inline(always)]
    pub fn atomic(&self, offset: usize) -> &AtomicU64 {
        let place = self.sink().part(offset, 8).as_ptr().cast::<AtomicU64>();
        assert!(place.is_aligned());
        // SAFETY: it was just checked, any bits are an integer, and an atomic allows for a race.
        unsafe { &*place }
    }
}

#[inline(never)]
fn copy_in_pieces(into: Sink, from: Source) {
    if into.as_ptr().addr().abs_diff(from.as_ptr().addr()) < from.len() {
        // They overlap, so one piece would overwrite the next.
        return into.copy_from(from);
    }
    for at in (0..from.len()).step_by(PIECE) {
        let len = PIECE.min(from.len() - at);
        into.part(at, len).copy_from(from.part(at, len));
    }
}
