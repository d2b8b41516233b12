//! Borrowed views of bytes that somebody else may touch at any moment.
//!
//! A slice promises the compiler that nobody does. A view promises nothing, and so can only be
//! copied. A copy that races with another leaves a mix of their bytes, as on a network card.
#![allow(unsafe_code)]

use super::copy::copy_racy;
use std::marker::PhantomData;

/// Bytes to copy from. It is laid out as an `iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Source<'a> {
    start: *const u8,
    len: usize,
    owner: PhantomData<&'a [u8]>,
}

/// Bytes to copy into. It is laid out as an `iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sink<'a>(Source<'a>);

impl Source<'_> {
    /// # Safety
    /// The bytes stay readable, and no `&mut` to them exists, while the view is used.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        let owner = PhantomData;
        Self { start, len, owner }
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The first byte's address, for a kernel or a card.
    #[inline(always)]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    /// The `len` bytes at `offset`. Panics unless they are inside.
    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        let start = self.start.wrapping_add(offset);
        Self { start, len, ..self }
    }

    /// Copies the bytes over `into`, which has the same length.
    #[inline(always)]
    pub fn copy_to(self, into: &mut [u8]) {
        Sink::from(into).copy_from(self);
    }

    /// Copies the bytes to the end of `vector`.
    #[inline]
    pub fn append_to(self, vector: &mut Vec<u8>) {
        vector.reserve(self.len);
        // SAFETY: the room was just reserved, and the copy initializes it.
        unsafe {
            copy_racy(vector.as_mut_ptr_range().end, self.start, self.len);
            vector.set_len(vector.len() + self.len);
        }
    }
}

impl<'a> Sink<'a> {
    /// # Safety
    /// The bytes stay writable, and no reference to them exists, while the view is used.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        // SAFETY: the caller promises more than a source needs.
        Self(unsafe { Source::new(start, len) })
    }

    /// The same bytes, to copy from.
    #[inline(always)]
    pub fn source(self) -> Source<'a> {
        self.0
    }

    /// The first byte's address, for a kernel or a card.
    #[inline(always)]
    pub fn as_ptr(self) -> *mut u8 {
        self.0.start.cast_mut()
    }

    /// The `len` bytes at `offset`. Panics unless they are inside.
    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        Self(self.0.part(offset, len))
    }

    /// Copies `from`, which has the same length, over the bytes. The two may overlap.
    #[inline(always)]
    pub fn copy_from<'b>(self, from: impl Into<Source<'b>>) {
        let from = from.into();
        assert!(from.len == self.0.len);
        // SAFETY: both views are valid for that length.
        unsafe { copy_racy(self.as_ptr(), from.start, from.len) }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Source<'a> {
    #[inline(always)]
    fn from(bytes: &'a T) -> Self {
        let bytes = bytes.as_ref();
        // SAFETY: the view keeps the slice borrowed.
        unsafe { Self::new(bytes.as_ptr(), bytes.len()) }
    }
}

impl<'a> From<&'a mut [u8]> for Sink<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the view keeps the slice borrowed.
        unsafe { Self::new(bytes.as_mut_ptr(), bytes.len()) }
    }
}
