//! What a board needs of the processor and the kernel.
#![allow(unsafe_code)]

use kernel_sim::memory::SharedBytes;
use portable_atomic::AtomicU64;
use std::ptr::NonNull;

/// Shared bytes whose words take one check to reach, as a short collective reaches a dozen.
pub struct Words {
    bytes: SharedBytes,
    first: NonNull<AtomicU64>,
    count: usize,
}

impl Words {
    pub fn new(bytes: SharedBytes) -> Self {
        bytes.atomic(0);
        let first = NonNull::new(bytes.sink().as_ptr().cast()).expect("it has a word");
        let count = bytes.size() / size_of::<u64>();
        Self {
            bytes,
            first,
            count,
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> &SharedBytes {
        &self.bytes
    }

    /// The word that holds byte `offset`.
    #[inline(always)]
    pub fn at(&self, offset: usize) -> &AtomicU64 {
        let index = offset / size_of::<u64>();
        assert!(index < self.count);
        // SAFETY: it is inside the bytes, and aligned as the first word was found to be.
        unsafe { self.first.add(index).as_ref() }
    }
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: it takes only numbers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Lets [`fence_all_processes`] reach this one. Fails before Linux 4.16, and in some sandboxes.
pub fn register_for_fences() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)
}

/// Runs a full memory barrier on every thread of every registered process.
pub fn fence_all_processes() -> bool {
    membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED)
}

macro_rules! hint {
    ($name:ident, $instruction:literal) => {
        #[inline(always)]
        pub fn $name(_line: *const u8) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch changes no memory, whatever the address.
            unsafe {
                std::arch::asm!($instruction, in(reg) _line, options(nostack, readonly, preserves_flags));
            }
        }
    };
}

hint!(prefetch, "prefetcht0 [{}]");
hint!(prefetch_for_write, "prefetchw [{}]");
