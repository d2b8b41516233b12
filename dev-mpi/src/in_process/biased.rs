//! A lock that its usual thread takes with plain loads and stores.
//!
//! A mutex's atomic instructions wait until every earlier store has left the core, and a message's
//! stores go to lines that the peer holds. That costs more than the message. So the thread that keeps
//! taking the lock only raises a flag, and any other has the kernel run its barrier, with membarrier(2).

use super::process::{lock, put_off_cancel};
use kernel_sim::cpu::{heavy_barrier, register_for_barriers};
use kernel_sim::wait;
use nix::libc;
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

/// Turns in a row that earn the bias. They outweigh the system call that ends it.
const STREAK: u32 = 1024;
const NOBODY: usize = 0;
/// If a sandbox has come to deny the barrier, this is far longer than a store takes to be seen.
const STORES_SETTLE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct BiasedLock<T> {
    /// The thread that may go round the mutex now.
    biased_to: AtomicUsize,
    /// Whether it has done so, and holds the lock.
    is_bypassed: AtomicBool,
    turns: Mutex<Turns>,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct Turns {
    /// The only thread that ever gets the bias. A former one could still write `is_bypassed`.
    favourite: usize,
    latest: usize,
    streak: u32,
}

// SAFETY: one guard at a time reaches the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

/// It holds the mutex, unless it has gone round it.
pub struct Guard<'a, T>(&'a BiasedLock<T>, Option<MutexGuard<'a, Turns>>);

// SAFETY: a shared guard gives only `&T`. Without this it would be `Sync` for any `T` that is `Send`.
unsafe impl<T: Sync> Sync for Guard<'_, T> {}

#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: it only asks.
    unsafe { libc::pthread_self() as usize }
}

impl<T> BiasedLock<T> {
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.bypass().unwrap_or_else(|| {
            let guard = self.take_turn(lock(&self.turns), Duration::MAX);
            guard.expect("it waits without end")
        })
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        (self.bypass()).or_else(|| self.take_turn(self.turns.try_lock().ok()?, Duration::ZERO))
    }

    #[inline(always)]
    fn bypass(&self) -> Option<Guard<'_, T>> {
        let me = this_thread();
        // A signal's handler may have interrupted this thread's own turn.
        if self.biased_to.load(Relaxed) != me || self.is_bypassed.load(Relaxed) {
            return None;
        }
        self.is_bypassed.store(true, Relaxed);
        let guard = Guard(self, None);
        // Whoever ends the bias either sees the flag after its barrier, or is seen here.
        compiler_fence(SeqCst);
        (self.biased_to.load(Acquire) == me).then_some(guard)
    }

    #[inline(never)]
    fn take_turn<'a>(
        &'a self,
        mut turns: MutexGuard<'a, Turns>,
        patience: Duration,
    ) -> Option<Guard<'a, T>> {
        if self.biased_to.load(Relaxed) != NOBODY || self.is_bypassed.load(Acquire) {
            turns.streak = 0;
            self.end_bias(patience)?;
        }
        let me = this_thread();
        let earlier = if turns.latest == me { turns.streak } else { 0 };
        (turns.latest, turns.streak) = (me, earlier.saturating_add(1));
        Some(Guard(self, Some(turns)))
    }

    #[cold]
    fn end_bias(&self, patience: Duration) -> Option<()> {
        let _until_the_end = put_off_cancel();
        if self.biased_to.swap(NOBODY, SeqCst) != NOBODY && !heavy_barrier() {
            std::thread::sleep(STORES_SETTLE);
        }
        wait::retry(patience, || (!self.is_bypassed.load(Acquire)).then_some(()))
    }

    /// The bias begins as a turn ends, so that not even a handler on that thread gets in before.
    #[inline(never)]
    fn end_turn(&self, mut turns: MutexGuard<Turns>) {
        if turns.streak == STREAK
            && [NOBODY, turns.latest].contains(&turns.favourite)
            && register_for_barriers()
        {
            turns.favourite = turns.latest;
            self.biased_to.store(turns.favourite, Release);
        }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.1.take() {
            None => self.0.is_bypassed.store(false, Release),
            Some(turns) => self.0.end_turn(turns),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.0.value.get() }
    }
}

#[test]
fn threads_exclude_each_other_with_and_without_the_bias() {
    const ROUNDS: u32 = 50;
    let count = BiasedLock::<u32>::default();
    let add = |times| (0..times).for_each(|_| *count.lock() += 1);
    let can_bias = register_for_barriers();
    for _ in 0..ROUNDS {
        add(STREAK + 1);
        let guard = count.lock();
        assert_eq!(guard.1.is_none(), can_bias);
        std::thread::scope(|scope| {
            let other = scope.spawn(|| count.try_lock().is_some());
            assert!(!other.join().unwrap() && count.try_lock().is_none());
        });
        drop(guard);
        add(STREAK + 1);
        std::thread::scope(|scope| {
            scope.spawn(|| add(STREAK));
            add(4 * STREAK);
        });
    }
    assert_eq!(*count.lock(), ROUNDS * (7 * STREAK + 2));
}
