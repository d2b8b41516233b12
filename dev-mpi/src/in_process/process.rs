//! Living with a program's forks, signals and cancelled threads.

use nix::libc;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// These signals report on the instruction at hand, so they neither wait nor end a sleep.
pub const FAULTS: [libc::c_int; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGSYS,
    libc::SIGABRT,
];

/// A value that is made on first use. After a fork it is left behind: its threads are gone, and may
/// have held its locks.
pub struct PerProcess<T>(AtomicPtr<T>);

impl<T: Default + Sync> PerProcess<T> {
    /// It is not made yet.
    #[expect(clippy::new_without_default, reason = "each is a static")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// The value, if this process has used it.
    #[inline]
    pub fn if_made(&self) -> Option<&'static T> {
        // SAFETY: it is null or came from a box that is never freed.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// The value.
    #[inline]
    pub fn get(&self) -> &'static T {
        self.if_made().unwrap_or_else(|| self.make())
    }

    #[cold]
    fn make(&self) -> &'static T {
        // If another thread is first, ours is a small leak.
        let ours = Box::into_raw(Box::default());
        _ = self.0.compare_exchange(null_mut(), ours, AcqRel, Acquire);
        self.if_made().expect("one of us made it")
    }

    /// For a forked child.
    pub fn leave_behind(&self) {
        self.0.store(null_mut(), Relaxed);
    }
}

/// Locks a mutex, even if a holder has panicked.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: libc::c_int, old: *mut libc::c_int) -> libc::c_int;
}

/// Until the result is dropped, `pthread_cancel` does not unwind this thread, which would leave our
/// state half changed.
pub fn put_off_cancel() -> impl Sized {
    const DISABLE: libc::c_int = 1;
    let mut old = 0;
    // SAFETY: it only sets a flag of this thread's.
    unsafe { pthread_setcancelstate(DISABLE, &mut old) };
    scopeguard::guard(old, |old| {
        // SAFETY: as above.
        _ = unsafe { pthread_setcancelstate(old, null_mut()) }
    })
}
