//! The shared heap: a `malloc` for `LD_PRELOAD` whose large blocks are device memory.
//!
//! Small blocks, and any that device memory has no room for, come from the C library. The functions
//! are those of "Replacing malloc" in glibc's manual. `reallocarray`, `strdup`, C++'s `new` and
//! Fortran's `allocate` call them.
#![allow(unsafe_code)]
#![expect(
    clippy::missing_safety_doc,
    missing_docs,
    reason = "each function is the C library's of that name"
)]

mod next;

use kernel_sim::memory::{MIN_DEVICE_BYTES, block};
use libc::{c_char, c_int, c_void, pthread_attr_t};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The length from which a block is ours. None is until the library has been initialized.
static LARGE: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Decides whether to replace `malloc`, and if so lends the allocator. Each copy of kernel-sim in
/// the process calls this as it is loaded, and this library's own is the first.
#[unsafe(no_mangle)]
pub extern "C" fn devmpi_shared_heap(callers_build: u64) -> *const c_void {
    next::look_up();
    if LARGE.load(Relaxed) == usize::MAX && next::has_other_allocator() {
        return null_mut();
    }
    let allocator = kernel_sim::shared_heap::lend_allocator(callers_build);
    LARGE.store(MIN_DEVICE_BYTES, Relaxed);
    allocator
}

/// AddressSanitizer refuses to start behind a preloaded library, though we pass every call to it.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// A block of device memory if `len` is large, and otherwise what `ordinary` gives.
#[inline(always)]
fn allocate(
    len: usize,
    align: usize,
    zeroed: bool,
    ordinary: impl Fn() -> *mut c_void,
) -> *mut c_void {
    #[inline(never)]
    extern "C" fn large(
        len: usize,
        align: usize,
        zeroed: bool,
        ordinary: impl Fn() -> *mut c_void,
    ) -> *mut c_void {
        let is_ours = align.is_power_of_two() && len <= isize::MAX as usize;
        let ours = is_ours.then(|| block::allocate(len, align, zeroed));
        ours.flatten()
            .map_or_else(ordinary, |it| it.as_ptr().cast())
    }

    match len < LARGE.load(Relaxed) {
        true => ordinary(),
        false => large(len, align, zeroed, ordinary),
    }
}

/// The room in a block of ours.
#[inline(always)]
fn room(block: *mut c_void) -> Option<usize> {
    (block::may_be_block(block.cast()) && !block.is_null()).then(|| block::size(block.cast()))?
}

#[unsafe(no_mangle)]
pub extern "C" fn malloc(len: usize) -> *mut c_void {
    // SAFETY: it takes any number.
    allocate(len, 1, false, move || unsafe { next::malloc(len) })
}

#[unsafe(no_mangle)]
pub extern "C" fn calloc(count: usize, len: usize) -> *mut c_void {
    // SAFETY: it takes any numbers.
    let ordinary = move || unsafe { next::calloc(count, len) };
    allocate(count.saturating_mul(len), 1, true, ordinary)
}

#[unsafe(no_mangle)]
pub extern "C" fn aligned_alloc(align: usize, len: usize) -> *mut c_void {
    // SAFETY: it takes any numbers.
    allocate(len, align, false, move || unsafe {
        next::aligned_alloc(align, len)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn memalign(align: usize, len: usize) -> *mut c_void {
    // SAFETY: it takes any numbers.
    allocate(len, align, false, move || unsafe {
        next::memalign(align, len)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn posix_memalign(
    result: *mut *mut c_void,
    align: usize,
    len: usize,
) -> c_int {
    let is_valid = align >= size_of::<usize>();
    let ours = allocate(if is_valid { len } else { 0 }, align, false, null_mut);
    // SAFETY: the caller gives a place for the result.
    unsafe {
        if ours.is_null() {
            return next::posix_memalign(result, align, len);
        }
        result.write(ours);
    }
    0
}

/// A block of ours is whole pages, so this and `pvalloc` ask for nothing more.
#[unsafe(no_mangle)]
pub extern "C" fn valloc(len: usize) -> *mut c_void {
    // SAFETY: it takes any number.
    allocate(len, 1, false, move || unsafe { next::valloc(len) })
}

#[unsafe(no_mangle)]
pub extern "C" fn pvalloc(len: usize) -> *mut c_void {
    // SAFETY: it takes any number.
    allocate(len, 1, false, move || unsafe { next::pvalloc(len) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: *mut c_void) {
    #[inline(never)]
    unsafe extern "C" fn free_either(block: *mut c_void) {
        // SAFETY: the caller gives up a block of ours or of the C library's.
        unsafe {
            let is_done = block.is_null() || is_on() && block::free(block.cast());
            if !is_done {
                next::free(block);
            }
        }
    }

    // SAFETY: as above.
    unsafe {
        match block::may_be_block(block.cast()) {
            true => free_either(block),
            false => next::free(block),
        }
    }
}

/// Until then the allocator must not be called, since it may be the caller.
fn is_on() -> bool {
    LARGE.load(Relaxed) != usize::MAX
}

/// Programs that were linked before glibc 2.26 may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cfree(block: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { free(block) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(block: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: the caller gives null, or a block of ours or of the C library's.
    unsafe {
        match len >= LARGE.load(Relaxed) || block::may_be_block(block.cast()) && is_on() {
            true => realloc_either(block, len),
            false => next::realloc(block, len),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn realloc_either(old: *mut c_void, len: usize) -> *mut c_void {
    if old.is_null() {
        return malloc(len);
    }
    // SAFETY: the caller gives a block, which is freed only once its bytes are in the new one.
    unsafe {
        let (new, room) = match room(old) {
            Some(room) if len == 0 => (null_mut(), room),
            Some(room) => {
                let is_large = len >= MIN_DEVICE_BYTES;
                if let Some(new) = is_large.then(|| block::resize(old.cast(), len)).flatten() {
                    return new.as_ptr().cast();
                }
                match next::malloc(len) {
                    new if !new.is_null() => (new, room),
                    _ if len <= room => return old,
                    null => return null,
                }
            }
            None => match allocate(len, 1, false, null_mut) {
                new if new.is_null() => return next::realloc(old, len),
                new => (new, next::malloc_usable_size(old)),
            },
        };
        if len > 0 {
            new.copy_from_nonoverlapping(old, len.min(room));
        }
        free(old);
        new
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
    // SAFETY: a block that is not ours is the C library's.
    room(block).unwrap_or_else(|| unsafe { next::malloc_usable_size(block) })
}

#[unsafe(no_mangle)]
pub extern "C" fn malloc_trim(pad: usize) -> c_int {
    block::trim();
    // SAFETY: it takes any number.
    unsafe { next::malloc_trim(pad) }
}

/// The kernel keeps shared pages that a program says it does not need.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn madvise(start: *mut c_void, len: usize, advice: c_int) -> c_int {
    let discards = matches!(advice, libc::MADV_DONTNEED | libc::MADV_FREE);
    // SAFETY: the caller's promise.
    unsafe {
        match discards && is_on() && block::clear(start.cast(), len) {
            true => 0,
            false => next::madvise(start, len, advice),
        }
    }
}

/// A block's protections must outlast a fork, and end when it is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mprotect(start: *mut c_void, len: usize, access: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let status = unsafe { next::mprotect(start, len, access) };
    if status == 0 && is_on() {
        block::note_protection(start.cast(), len, access);
    }
    status
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_attr_setstack(
    to: *mut pthread_attr_t,
    start: *mut c_void,
    len: usize,
) -> c_int {
    block::use_as_stack(start.cast());
    // SAFETY: the caller's promise.
    unsafe { next::pthread_attr_setstack(to, start, len) }
}
