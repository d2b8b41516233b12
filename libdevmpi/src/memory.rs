//! A `malloc` whose large blocks are device memory.

use kernel_sim::memory::{MIN_DEVICE_BYTES, block};
use std::ffi::c_void;
use std::ptr::NonNull;

fn device_block(len: usize, zeroed: bool) -> Option<NonNull<u8>> {
    // Shorter messages are copied through a queue, wherever they lie.
    (len >= MIN_DEVICE_BYTES).then(|| block::allocate(len, 1, zeroed))?
}

#[unsafe(no_mangle)]
extern "C" fn devmpi_alloc(len: usize) -> *mut c_void {
    match device_block(len, true) {
        Some(block) => block.as_ptr().cast(),
        // SAFETY: it takes any length.
        None => unsafe { libc::calloc(1, len) },
    }
}

/// # Safety
/// As for `free`, and `pointer` may also come from this module.
#[unsafe(no_mangle)]
unsafe extern "C" fn devmpi_free(pointer: *mut c_void) {
    // SAFETY: what is not a block is the C library's.
    unsafe {
        if !block::free(pointer.cast()) {
            libc::free(pointer);
        }
    }
}

/// # Safety
/// As for `realloc`, and `pointer` may also come from this module.
#[unsafe(no_mangle)]
unsafe extern "C" fn devmpi_realloc(pointer: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: what is not a block is the C library's. Each copy is within both of its ends.
    unsafe {
        let (room, new) = match block::size(pointer.cast()) {
            Some(room) => match block::resize(pointer.cast(), len) {
                Some(resized) => return resized.as_ptr().cast(),
                None => (room, libc::malloc(len)),
            },
            None => match device_block(len, false) {
                Some(new) => (libc::malloc_usable_size(pointer), new.as_ptr().cast()),
                None => return libc::realloc(pointer, len),
            },
        };
        if !new.is_null() && !pointer.is_null() {
            libc::memcpy(new, pointer, room.min(len));
            devmpi_free(pointer);
        }
        new
    }
}
