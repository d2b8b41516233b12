//! The library's own memory. A signal's handler may have interrupted `malloc`, so inside one each
//! block is mapped by itself, and the C library's blocks are freed later.

use crate::signals::is_in_handler;
use kernel_sim::memory::is_shared_heap_locked;
use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const SMALLEST_PAGE: usize = 4096;

/// The mapped blocks. A command in a handler makes a few; past this many they come from `malloc`.
static MAPPED: [AtomicPtr<u8>; 4096] = [const { AtomicPtr::new(null_mut()) }; 4096];
/// The blocks that handlers have given back, each of which begins with the address of the next.
static UNFREED: AtomicPtr<u8> = AtomicPtr::new(null_mut());

struct SafeInHandlers;

#[global_allocator]
static ALLOCATOR: SafeInHandlers = SafeInHandlers;

/// A block of zeros, if this thread is in a handler.
fn map(layout: Layout) -> Option<*mut u8> {
    // The shared heap's library would give what is allocated under its lock to `free`.
    if !is_in_handler() || layout.align() > SMALLEST_PAGE || is_shared_heap_locked() {
        return None;
    }
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel chooses the place.
    let block = match unsafe { libc::mmap(null_mut(), layout.size(), access, flags, -1, 0) } {
        libc::MAP_FAILED => return None,
        block => block.cast(),
    };
    if replace_in_list(null_mut(), block) {
        return Some(block);
    }
    // SAFETY: nothing uses it.
    unsafe { unmap(block, layout) };
    None
}

fn replace_in_list(old: *mut u8, new: *mut u8) -> bool {
    let mut found = MAPPED.iter().filter(|it| it.load(Relaxed) == old);
    found.any(|it| it.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
}

/// It goes round our own `munmap`, which may allocate.
unsafe fn unmap(block: *mut u8, layout: Layout) {
    // SAFETY: the caller gives up the block.
    unsafe { libc::syscall(libc::SYS_munmap, block, layout.size()) };
}

// SAFETY: each block is the system allocator's, or a mapping of its own that is in the list.
unsafe impl GlobalAlloc for SafeInHandlers {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        map(layout).unwrap_or_else(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        map(layout).unwrap_or_else(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up the block, and the system allocator's are `malloc`'s.
        unsafe {
            if block.addr().is_multiple_of(SMALLEST_PAGE) && replace_in_list(block, null_mut()) {
                unmap(block, layout);
            } else if !is_in_handler() {
                System.dealloc(block, layout);
                while !UNFREED.load(Relaxed).is_null() {
                    free_list(UNFREED.swap(null_mut(), Acquire));
                }
            } else if layout.size() >= size_of::<*mut u8>() {
                // A shorter block cannot hold the link, and is a small leak.
                UNFREED.update(Release, Relaxed, |next| {
                    block.cast::<*mut u8>().write_unaligned(next);
                    block
                });
            }
        }
    }
}

unsafe fn free_list(mut next: *mut u8) {
    while !next.is_null() {
        // SAFETY: the caller has taken the list, whose blocks are `malloc`'s.
        unsafe {
            let after = next.cast::<*mut u8>().read_unaligned();
            libc::free(std::mem::replace(&mut next, after).cast());
        }
    }
}
