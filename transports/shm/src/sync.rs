//! The primitives that a channel is made of, and loom's models of them.
#![allow(unsafe_code)]

#[cfg(loom)]
pub use loom::sync::atomic::{AtomicU32, Ordering, fence};
#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicU32, Ordering, fence};

use std::cell::UnsafeCell;

#[cfg(loom)]
use super::loom_tests::{interruptible, membarrier};

#[cfg(not(loom))]
fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: it takes only numbers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Lets [`heavy_barrier`] reach this process. Fails before Linux 4.16, and in some sandboxes.
pub fn register_for_barriers() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)
}

/// A full barrier on every thread of every registered process. Returns whether it was allowed.
pub fn heavy_barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED)
}

/// Costs nothing, and acts as a full barrier against a [`heavy_barrier`] alone.
#[inline(always)]
pub fn light_barrier() {
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
    #[cfg(loom)]
    interruptible();
}

/// Starts to take a line from the other core's cache, for writing.
#[inline(always)]
pub fn claim_early<T>(line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory, and is a no-op where the processor lacks it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
    let _ = line;
}

/// Starts to fetch a line, for reading.
#[inline(always)]
pub fn fetch_early(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(line.cast());
    }
    let _ = line;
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
