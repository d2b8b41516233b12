//! The primitives that a channel is made of, and loom's models of them.
#![allow(unsafe_code)]

#[cfg(loom)]
pub use loom::sync::atomic::{AtomicU32, Ordering, fence};
#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicU32, Ordering, fence};

use std::cell::UnsafeCell;

#[cfg(loom)]
pub use super::loom_tests::{heavy_barrier, register_for_barriers};
#[cfg(not(loom))]
pub use kernel_sim::cpu::{heavy_barrier, register_for_barriers};

/// Costs nothing, and acts as a full barrier against a [`heavy_barrier`] alone.
#[inline(always)]
pub fn light_barrier() {
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
    #[cfg(loom)]
    super::loom_tests::interruptible();
}

/// Bytes that the two sides of a channel own in turn, range by range.
#[repr(C)]
pub struct Bytes<const N: usize> {
    bytes: UnsafeCell<[u8; N]>,
    /// One cell for each cache line, by which loom sees races.
    #[cfg(loom)]
    lines: Vec<loom::cell::UnsafeCell<()>>,
}

impl<const N: usize> Bytes<N> {
    #[inline]
    fn range(&self, offset: usize, len: usize) -> *mut [u8] {
        assert!(offset <= N && len <= N - offset);
        let start = self.bytes.get().cast::<u8>().wrapping_add(offset);
        std::ptr::slice_from_raw_parts_mut(start, len)
    }

    /// # Safety
    /// Nobody writes the range while the result lives.
    #[inline]
    pub unsafe fn read(&self, offset: usize, len: usize) -> &[u8] {
        #[cfg(loom)]
        for line in &self.lines[offset / 64..(offset + len).div_ceil(64)] {
            line.with(|_| ());
        }
        // SAFETY: `range` checked the bounds, and the caller promises the rest.
        unsafe { &*self.range(offset, len) }
    }

    /// # Safety
    /// Nobody else uses the range while the result lives.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the caller has the range to itself")]
    pub unsafe fn write(&self, offset: usize, len: usize) -> &mut [u8] {
        #[cfg(loom)]
        for line in &self.lines[offset / 64..(offset + len).div_ceil(64)] {
            line.with_mut(|_| ());
        }
        // SAFETY: as in `read`.
        unsafe { &mut *self.range(offset, len) }
    }
}

#[cfg(loom)]
impl<const N: usize> Default for Bytes<N> {
    fn default() -> Self {
        Self {
            bytes: UnsafeCell::new([0; N]),
            lines: (0..N.div_ceil(64)).map(|_| Default::default()).collect(),
        }
    }
}
