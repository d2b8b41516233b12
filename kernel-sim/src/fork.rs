//! Keeps the heap of device memory and the table of descriptors whole across `fork`.
//!
//! The forking thread takes both locks, so that no child inherits one that nobody releases.
//! `posix_spawn` and `vfork`, and so `system` and `popen`, run none of this: their child only
//! calls `exec`.
#![allow(unsafe_code)]

use crate::descriptor::{Table, table};
use crate::memory::{Heap, heap};
use std::sync::MutexGuard;

/// The locks during a fork. Only the thread that holds them touches this.
static mut HELD: Option<(MutexGuard<Heap>, MutexGuard<Table>)> = None;

/// On first use would be too late, since another thread may fork just then.
// SAFETY: the loader calls each entry of this section once, as a C function.
#[unsafe(link_section = ".init_array")]
#[used]
static AT_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    // SAFETY: the C library calls `prepare` and then one of the others, on one thread.
    let status = unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) };
    assert!(status == 0, "out of memory");
}

extern "C" fn prepare() {
    // The heap's holder makes and drops descriptors, so it works only while their lock is free.
    let mut heap = heap();
    heap.before_fork();
    // SAFETY: this thread holds the heap's lock.
    unsafe { HELD = Some((heap, table())) };
}

/// Also comes if the fork failed.
unsafe extern "C" fn parent() {
    // SAFETY: this thread has held the locks since `prepare`.
    if let Some((mut heap, table)) = unsafe { (&raw mut HELD).replace(None) } {
        drop(table);
        heap.in_parent();
    }
}

unsafe extern "C" fn child() {
    // SAFETY: as in `parent`.
    if let Some((mut heap, mut table)) = unsafe { (&raw mut HELD).replace(None) } {
        table.in_child();
        drop(table);
        heap.in_child();
    }
}
