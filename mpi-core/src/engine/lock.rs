//! The lock that keeps threads apart.

use nix::sys::eventfd::EventFd;
use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Keeps threads apart, if the program asked for `MPI_THREAD_MULTIPLE`.
#[derive(Default)]
pub struct Lock {
    /// Wakes the lock's holder. There is none unless the lock is needed.
    bell: Option<EventFd>,
    holder_sleeps: AtomicBool,
    /// Threads that are in a call, with the lock or without.
    callers: AtomicU32,
    guard: Cell<Option<MutexGuard<'static, ()>>>,
}

impl Lock {
    pub(super) fn new(is_needed: bool) -> nix::Result<Self> {
        let bell = is_needed.then(kernel_sim::descriptor::event).transpose()?;
        Ok(Self {
            bell,
            ..Self::default()
        })
    }

    /// Runs `sleep` with a descriptor that becomes readable when another thread wants the lock,
    /// unless one does already.
    pub(super) fn sleep_until_wanted(&self, sleep: impl FnOnce(BorrowedFd)) {
        let bell = self.bell.as_ref().expect("the lock is needed");
        self.holder_sleeps.store(true, SeqCst);
        if !self.is_wanted() {
            sleep(bell.as_fd());
        }
        self.holder_sleeps.store(false, SeqCst);
        // It may not have been rung.
        let _ = bell.read();
    }

    /// Whether calls may come from several threads at once.
    #[inline(always)]
    pub fn is_needed(&self) -> bool {
        self.bell.is_some()
    }

    /// Whether another thread is in a call.
    pub(super) fn is_wanted(&self) -> bool {
        self.callers.load(SeqCst) > 1
    }

    /// Runs `work` without the lock, so that it or other threads can make calls. The caller must
    /// have no cell of the library borrowed.
    pub fn released<R>(&self, work: impl FnOnce() -> R) -> R {
        drop(self.guard.take());
        let result = work();
        if self.is_needed() {
            self.take();
        }
        result
    }

    fn take(&self) {
        static MUTEX: Mutex<()> = Mutex::new(());
        let guard = MUTEX.lock().unwrap_or_else(PoisonError::into_inner);
        self.guard.set(Some(guard));
    }

    /// Begins a call, if the lock [is needed](Self::is_needed).
    #[inline]
    pub fn arrive(&self) {
        self.callers.fetch_add(1, SeqCst);
        if self.holder_sleeps.load(SeqCst) {
            self.bell.as_ref().map(|bell| bell.write(1));
        }
        self.take();
    }

    /// Ends that call.
    #[inline]
    pub fn leave(&self) {
        self.callers.fetch_sub(1, Relaxed);
        drop(self.guard.take());
    }
}
