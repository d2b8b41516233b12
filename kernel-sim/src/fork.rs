//! Keeps the heap of device memory and the table of descriptors whole across `fork`.
//!
//! The forking thread takes both locks, so that no child inherits one that nobody releases.
//! `posix_spawn` and `vfork`, and so `system` and `popen`, run none of this: their child only
//! calls `exec`.
#![allow(unsafe_code)]

use crate::descriptor::{Table, table};
use crate::memory::{Allocator, Heap, unnoticed};
use std::sync::MutexGuard;

/// The locks during a fork. Only the thread that holds them touches this.
static mut HELD: Option<(Option<MutexGuard<Heap>>, MutexGuard<Table>)> = None;

/// Registers the handlers. On first use would be too late, since another thread may fork just then.
/// A static C library must refer to this, or the linker leaves it out.
// SAFETY: the loader calls each entry of this section once, as a C function.
#[unsafe(link_section = ".init_array")]
#[used]
pub static AT_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    Allocator::get();
    // SAFETY: the C library calls `prepare` and then one of the others, on one thread.
    let status = unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) };
    assert!(status == 0, "out of memory");
}

extern "C" fn prepare() {
    // If the allocator is another library's, so are the handlers that look after it.
    let is_ours = std::ptr::eq(Allocator::get(), Allocator::own());
    let mut heap = is_ours.then(|| Allocator::own().lock());
    heap.iter_mut()
        .for_each(|heap| unnoticed(|| heap.before_fork()));
    let table = table();
    // SAFETY: this thread holds the table's lock.
    unsafe { HELD = Some((heap, table)) };
}

/// Also comes if the fork failed.
unsafe extern "C" fn parent() {
    // SAFETY: this thread has held the locks since `prepare`.
    if let Some((mut heap, table)) = unsafe { (&raw mut HELD).replace(None) } {
        drop(table);
        heap.iter_mut()
            .for_each(|heap| unnoticed(|| heap.in_parent()));
    }
}

unsafe extern "C" fn child() {
    // SAFETY: as in `parent`.
    if let Some((mut heap, mut table)) = unsafe { (&raw mut HELD).replace(None) } {
        crate::background::in_child();
        table.in_child();
        drop(table);
        heap.iter_mut()
            .for_each(|heap| unnoticed(|| heap.in_child()));
    }
}
