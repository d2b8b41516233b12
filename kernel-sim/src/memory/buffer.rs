//! An owned run of bytes that stays where it is while a transport holds it.
#![allow(unsafe_code)]

use super::device::Need;
use super::{Extent, Mapping, Sink, Source};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

/// Where a buffer's bytes live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Kind {
    /// Memory that peers on this node can map, and that a card registers once.
    Device,
    /// Ordinary private memory, from the C allocator.
    Malloc,
}

/// What keeps bytes alive.
pub(super) enum Owner {
    Device(Arc<Extent>),
    Mapped(#[expect(dead_code, reason = "held for its drop")] Mapping),
    Malloc(NonNull<u8>, Layout),
}

// SAFETY: the pointer is only ever freed, which any thread may do.
unsafe impl Send for Owner {}
// SAFETY: a shared owner offers no access at all.
unsafe impl Sync for Owner {}

impl Owner {
    pub(super) fn calloc(len: usize) -> io::Result<(NonNull<u8>, Arc<Self>)> {
        // Atomics need 8, which on some processors is more than a `u64` does.
        let layout = Layout::from_size_align(len.max(1), 8);
        let layout = layout.map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc_zeroed(layout) });
        let start = start.ok_or(io::ErrorKind::OutOfMemory)?;
        Ok((start, Arc::new(Self::Malloc(start, layout))))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Self::Malloc(start, layout) = *self {
            // SAFETY: allocated in `calloc` with this layout, and no buffer is left.
            unsafe { dealloc(start.as_ptr(), layout) }
        }
    }
}

/// Bytes to send from or receive into. A request takes the buffer and gives it back when it
/// completes, so nobody can free or change it in between.
#[derive(derive_more::Debug)]
#[debug("Buffer({len} bytes)")]
#[repr(C)]
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    owner: Option<Arc<Owner>>,
}

// SAFETY: a buffer is the only way to its bytes, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Allocates `len` zero bytes. Their pages are not touched.
    pub fn new(kind: Kind, len: usize) -> io::Result<Self> {
        if kind == Kind::Device {
            let extent = Extent::allocate(len, Need::Zeros)?;
            let (start, owner) = (extent.start(), Some(Arc::new(Owner::Device(extent))));
            return Ok(Self { start, len, owner });
        }
        let (start, owner) = Owner::calloc(len)?;
        let owner = Some(owner);
        Ok(Self { start, len, owner })
    }

    /// The bytes, to copy from. Unlike a slice, this allows for a card or a peer that is writing.
    #[inline(always)]
    pub fn source(&self) -> Source<'_> {
        // SAFETY: the view keeps the buffer borrowed.
        unsafe { Source::new(self.start.as_ptr(), self.len) }
    }

    /// The bytes, to copy into.
    #[inline(always)]
    pub fn sink(&mut self) -> Sink<'_> {
        // SAFETY: the view keeps the buffer borrowed.
        unsafe { Sink::new(self.start.as_ptr(), self.len) }
    }

    /// Cuts off the first `len` bytes as a buffer of their own.
    pub fn split_to(&mut self, len: usize) -> Self {
        assert!(len <= self.len);
        let (start, owner) = (self.start, self.owner.clone());
        // SAFETY: the length was just checked.
        (self.start, self.len) = (unsafe { start.add(len) }, self.len - len);
        Self { start, len, owner }
    }

    /// Allocates `count` buffers of `len` bytes side by side, none sharing a cache line.
    pub fn many(kind: Kind, len: usize, count: usize) -> io::Result<Vec<Self>> {
        let stride = len.checked_next_multiple_of(64);
        let total = stride.and_then(|stride| stride.checked_mul(count));
        let (stride, total) = stride.zip(total).ok_or(io::ErrorKind::OutOfMemory)?;
        let mut rest = Self::new(kind, total)?;
        let buffers = (0..count).map(|_| rest.split_to(stride).split_to(len));
        Ok(buffers.collect())
    }
}

impl Default for Buffer {
    /// No bytes.
    #[inline]
    fn default() -> Self {
        let (start, len, owner) = (NonNull::dangling(), 0, None);
        Self { start, len, owner }
    }
}

impl From<&[u8]> for Buffer {
    /// A copy of `bytes` in ordinary memory.
    fn from(bytes: &[u8]) -> Self {
        let mut buffer = Self::new(Kind::Malloc, bytes.len()).expect("out of memory");
        buffer.copy_from_slice(bytes);
        buffer
    }
}

impl AsRef<[u8]> for Buffer {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the owner keeps these bytes alive.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.len).as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and no other buffer has them.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.len).as_mut() }
    }
}
