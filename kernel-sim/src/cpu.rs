//! Prefetches and barriers, for code that shares memory with other cores.
#![allow(unsafe_code)]

/// Starts to fetch a cache line, for reading.
#[inline(always)]
pub fn prefetch<T>(_line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_line.cast());
    }
}

/// Starts to take a cache line from the other cores, for writing.
#[inline(always)]
pub fn prefetch_for_write<T>(_line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory, and is a no-op where the processor lacks it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}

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
