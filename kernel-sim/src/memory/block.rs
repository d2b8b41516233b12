//! Device memory for C callers, who keep only a pointer: the large blocks of a `malloc`.
//!
//! Every call keeps `errno`, and none is a cancellation point. When one gives no block,
//! ordinary memory may still be had.
#![allow(unsafe_code)]

use super::device::{Allocator, Extent, heap};
use super::huge_pages::{collapse_if_full, populate, whole_pages};
use super::segment::HUGE_PAGE;
use super::unnoticed;
use crate::clock;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::sysinfo::sysinfo;
use std::ffi::c_int;
use std::fs::File;
use std::io::Read;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Every block is aligned to this, whatever the size of a page.
const ALIGNMENT: usize = 4096;
/// From this length, a system call costs little beside a block's page faults.
const LONG_BYTES: usize = 8 << 20;

/// Whether the kernel never overcommits. It counts shared pages only when they are first touched,
/// and if it then has none left it sends `SIGBUS`.
fn is_overcommit_strict() -> bool {
    static MODE: AtomicU8 = AtomicU8::new(0);
    if MODE.load(Relaxed) == 0 {
        let (file, mut mode) = (File::open("/proc/sys/vm/overcommit_memory"), *b"0");
        _ = file.and_then(|mut file| file.read(&mut mode));
        MODE.store(mode[0], Relaxed);
    }
    MODE.load(Relaxed) == b'2'
}

/// Whether the kernel would have allowed a new extent of `len` bytes if the heap were ordinary
/// memory. It allows any amount of shared memory.
fn is_allowed(len: usize) -> bool {
    let is_in_data_limit = match getrlimit(Resource::RLIMIT_DATA) {
        Ok((libc::RLIM_INFINITY, _)) | Err(_) => true,
        Ok((limit, _)) => heap().used_bytes as u128 <= limit.into(),
    };
    // By default the kernel refuses only a request for more than all RAM and swap.
    let fits = || sysinfo().is_ok_and(|it| len as u64 <= it.ram_total() + it.swap_total());
    is_in_data_limit && (len < LONG_BYTES || fits())
}

/// Allocates `len` bytes at a multiple of `align`, a power of two. Zeroing touches no fresh page.
pub fn allocate(len: usize, align: usize, zeroed: bool) -> Option<NonNull<u8>> {
    unnoticed(|| {
        // Arrays of one size would otherwise compete for the same cache sets on huge pages.
        let stagger = if len >= HUGE_PAGE { ALIGNMENT } else { 0 };
        let room = len.checked_add(align.saturating_sub(page_size::get()) + stagger)?;
        let extent = Extent::unzeroed(room).ok()?;
        let segment = extent.segment();
        if !extent.was_dirty && !is_allowed(len)
            || is_overcommit_strict() && !segment.commit(extent.range())
            || segment.listed.is_none()
        {
            // Left dirty, it would pass unchecked next time.
            drop(extent);
            trim();
            return None;
        }
        // SAFETY: the extent is new, and has room for the alignment and `len` bytes.
        let start = unsafe { extent.start().add(extent.start().align_offset(align)) };
        if zeroed && extent.was_dirty {
            // SAFETY: as above.
            unsafe { start.write_bytes(0, len) };
        }
        if len >= HUGE_PAGE {
            // SAFETY: nobody has the block yet.
            unsafe { plan_huge_pages(&extent, zeroed) };
        }
        heap().blocks.insert(start.addr().get(), extent);
        Some(start)
    })
}

/// # Safety
/// Nobody uses the extent yet.
unsafe fn plan_huge_pages(extent: &Extent, zeroed: bool) {
    // A program that is not communicating yet gets its turns here.
    collapse_some(clock::coarse());
    if !heap().replaces_malloc {
        return;
    }
    let is_in_a_loop =
        !zeroed && !extent.was_dirty && heap().huge_pages.expects_to_fill(extent.size());
    // SAFETY: the caller's promise, and an extent that was not dirty is zeros.
    if !(is_in_a_loop && unsafe { populate(extent.segment(), extent.range()) }) {
        heap().huge_pages.add(extent.addresses());
    }
}

/// Gives huge pages to some blocks that have been filled, if that is due. `now` is the coarse clock.
#[cold]
pub(crate) fn collapse_some(now: u64) {
    let next = || {
        let mut heap = heap();
        let address = heap.huge_pages.next()?;
        Some((address, heap.block_around(address)?.clone()))
    };
    let Some(deadline) = heap().huge_pages.start_step(now) else {
        return;
    };
    while let Some((address, extent)) = next() {
        match collapse_if_full(extent.segment(), extent.offset_of(address)) {
            Some(true) => heap().huge_pages.has_collapsed(address),
            Some(false) => heap().huge_pages.was_refused(address),
            None => {}
        }
        if clock::now() > deadline {
            break;
        }
    }
}

/// Whether the program faulted in every huge page's worth of the extent.
fn was_filled(extent: &Extent) -> bool {
    let pages = whole_pages(extent.range());
    let first_touched = || extent.segment().touched(pages.clone()).next();
    !extent.was_dirty && !pages.is_empty() && first_touched().as_ref() == Some(&pages)
}

/// False for all but a few pointers that are not blocks, in two instructions.
#[inline(always)]
pub fn may_be_block(pointer: *mut u8) -> bool {
    pointer.addr().is_multiple_of(ALIGNMENT)
}

/// The extent that `address` is in, if that is a block's. For other memory it takes no lock.
fn extent_around(address: usize) -> Option<Arc<Extent>> {
    let is_ours = Allocator::get().spans.contain(address);
    is_ours.then(|| heap().block_around(address).cloned())?
}

/// The bytes that the block at `pointer` can hold, if there is one.
pub fn size(pointer: *mut u8) -> Option<usize> {
    let extent = unnoticed(|| extent_around(pointer.addr()))?;
    Some(extent.end() - pointer.addr())
}

/// Frees the block at `pointer`. Returns whether there was one.
///
/// # Safety
/// Its bytes are not used again.
pub unsafe fn free(pointer: *mut u8) -> bool {
    Allocator::get().spans.contain(pointer.addr())
        && unnoticed(|| {
            let mut locked = heap();
            let Some(extent) = locked.blocks.remove(&pointer.addr()) else {
                return false;
            };
            locked.protections.lift(extent.addresses());
            drop(locked);
            if extent.size() >= HUGE_PAGE {
                let (was_filled, mut heap) = (was_filled(&extent), heap());
                heap.huge_pages.remove(extent.addresses());
                if was_filled {
                    heap.huge_pages.remember_filled(extent.size());
                }
            }
            true
        })
}

/// Gives the block at `pointer` room for `len` bytes, as `realloc` does. If it cannot, or there is
/// no such block, nothing changes.
///
/// # Safety
/// Nobody is using the block, and only the result is used afterwards.
pub unsafe fn resize(pointer: *mut u8, len: usize) -> Option<NonNull<u8>> {
    let room = size(pointer)?;
    if (room / 2..=room).contains(&len) {
        return NonNull::new(pointer);
    }
    // Untouched pages cost nothing, and with room to spare a growing block is seldom copied.
    let roomy = (len > room).then(|| len.max(room.saturating_add(room / 2)));
    let new = roomy.and_then(|roomy| allocate(roomy, 1, false));
    let new = new.or_else(|| allocate(len, 1, false))?;
    let len = len.min(room);
    unnoticed(|| {
        let (old, is_zeros) = (
            extent_around(pointer.addr())?,
            !extent_around(new.addr().get())?.was_dirty,
        );
        // SAFETY: both blocks hold `len` bytes, and the caller gives up the old one.
        unsafe {
            match len >= LONG_BYTES && is_zeros && old.can_discard() {
                true => move_pages(&old, pointer, new, len),
                false => new.as_ptr().copy_from_nonoverlapping(pointer, len),
            }
            free(pointer);
        }
        Some(new)
    })
}

/// Copies the pages that have been touched, and frees them as it goes. So, as with the C library's
/// `mremap`, a block that moves needs hardly more memory.
///
/// # Safety
/// `from` is in `extent`, whose bytes are not used again. `into` is `len` zeros that nobody uses.
unsafe fn move_pages(extent: &Extent, from: *mut u8, into: NonNull<u8>, len: usize) {
    let (segment, first) = (extent.segment(), extent.offset_of(from.addr()));
    for part in segment.touched(first..first + len) {
        for at in part.clone().step_by(LONG_BYTES) {
            let (offset, len) = (at - first, LONG_BYTES.min(part.end - at));
            // SAFETY: the piece is within the first `len` bytes of both.
            unsafe { (into.add(offset).as_ptr()).copy_from_nonoverlapping(from.add(offset), len) };
            segment.discard(at..at + len - len % page_size::get());
        }
    }
}

/// Zeros whole pages of a block and frees them, as `MADV_DONTNEED` does to ordinary memory. Returns
/// whether they are in a block.
///
/// # Safety
/// Nobody is using those pages.
pub unsafe fn clear(start: *mut u8, len: usize) -> bool {
    unnoticed(|| {
        let len = len.checked_next_multiple_of(page_size::get())?;
        let is_inside = |extent: &Arc<Extent>| len <= extent.end() - start.addr();
        let extent = extent_around(start.addr()).filter(is_inside)?;
        start
            .addr()
            .is_multiple_of(page_size::get())
            .then_some(())?;
        let (first, may_discard) = (extent.offset_of(start.addr()), !is_overcommit_strict());
        let locked = heap();
        // The heap has one weak reference. Any other is from `keep_pages`.
        let must_stay = Arc::weak_count(&extent) > 1 || !extent.can_discard();
        let is_zeros = may_discard && !must_stay && extent.segment().discard(first..first + len);
        drop(locked);
        if !is_zeros {
            let addresses = start.addr()..start.addr() + len;
            (heap().protections).apply(addresses.clone(), libc::PROT_WRITE);
            // SAFETY: the pages are in the block, and the caller's to change.
            unsafe { start.write_bytes(0, len) };
            heap().protections.apply(addresses, 0);
        }
        Some(())
    })
    .is_some()
}

/// Says that `mprotect` has given `access` to the pages of `len` bytes, which may be a block's.
pub fn note_protection(start: *mut u8, len: usize, access: c_int) {
    unnoticed(|| {
        if let Some(extent) = extent_around(start.addr()).filter(|_| len > 0) {
            let end = (start.addr() + len).next_multiple_of(page_size::get());
            (heap().protections).record(start.addr()..end.min(extent.end()), access);
        }
    });
}

/// Says that `pointer` is in a thread's stack. If that is a block, it becomes ordinary memory.
pub fn use_as_stack(pointer: *mut u8) {
    unnoticed(|| heap().make_private(pointer.addr()));
}

/// Gives back the pages that freed memory has kept.
pub fn trim() {
    unnoticed(|| heap().trim());
}
