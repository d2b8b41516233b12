//! The words of a board.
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
