//! Global state that stays whole across `fork`, and is told of it.
//!
//! `posix_spawn` and `vfork`, and so `system` and `popen`, run none of this: their child only
//! calls `exec`.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The contents of one static [`ForkLock`]. The three calls come with the lock held.
pub trait ForkAware: Send + Sized + 'static {
    fn global() -> &'static ForkLock<Self>;

    fn before_fork(&mut self) {}

    /// Also comes if the fork failed.
    fn in_parent(&mut self) {}

    fn in_child(&mut self);
}

/// A mutex that the forking thread takes, so that no child inherits it locked.
///
/// A fork takes these in the reverse order of their registration. So a lock that is taken while
/// another is held must be registered first.
pub struct ForkLock<T: 'static> {
    mutex: Mutex<T>,
    held_across_fork: UnsafeCell<Option<MutexGuard<'static, T>>>,
}

// SAFETY: only the thread that holds the mutex touches the cell.
unsafe impl<T: Send> Sync for ForkLock<T> {}

impl<T: ForkAware> ForkLock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            mutex: Mutex::new(value),
            held_across_fork: UnsafeCell::new(None),
        }
    }

    /// Tells the C library of it. Call this once, before any thread can use it.
    pub fn register() {
        let (prepare, parent, child) = (Self::prepare, Self::parent, Self::child);
        // SAFETY: the C library calls `prepare` and then one of the others, on one thread.
        let status = unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) };
        assert!(status == 0, "out of memory");
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }

    extern "C" fn prepare() {
        let this = T::global();
        let mut guard = this.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        guard.before_fork();
        // SAFETY: this thread holds the mutex.
        unsafe { *this.held_across_fork.get() = Some(guard) };
    }

    unsafe extern "C" fn parent() {
        // SAFETY: this thread has held the mutex since `prepare`.
        let guard = unsafe { (*T::global().held_across_fork.get()).take() };
        guard.into_iter().for_each(|mut it| it.in_parent());
    }

    unsafe extern "C" fn child() {
        // SAFETY: as in `parent`.
        let guard = unsafe { (*T::global().held_across_fork.get()).take() };
        guard.into_iter().for_each(|mut it| it.in_child());
    }
}
