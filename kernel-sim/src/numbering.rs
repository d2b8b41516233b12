//! Keeps a thread of ours from disturbing the numbers of a program's descriptors.
//!
//! The kernel gives a new descriptor the lowest free number, from where we move it. A program that
//! does not know of the thread may close or replace that number meanwhile, or expect it for a file
//! of its own. So the thread and the program's calls take turns.
//!
//! It is not a lock, because the program's calls may be in a signal handler, block for good, or be
//! left by `longjmp`.

use crate::wait::retry;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

/// A call that takes this long is blocked, and the kernel has chosen its number already.
const LONGEST_TURN: Duration = Duration::from_secs(1);
const GENERATION: usize = 1 << 16;

/// The process that has started a background thread, or 0.
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// The background threads that have their turn, or wait for it.
static THREADS: AtomicUsize = AtomicUsize::new(0);
/// The program's calls in progress, plus a [`GENERATION`] for each time that they were given up on.
static CALLS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
    static IS_IN_OWN_CALLS: Cell<bool> = const { Cell::new(false) };
}

/// Wraps the `work` of a thread that the program does not know of.
pub(crate) fn in_background<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    PROCESS.store(std::process::id(), SeqCst);
    || {
        IS_BACKGROUND.set(true);
        work()
    }
}

/// Whether [`program_call`] has anything to do.
#[inline]
pub fn is_contended() -> bool {
    PROCESS.load(Relaxed) != 0
}

/// Runs a `call` of the program's that makes, closes or replaces a descriptor, while no background
/// thread has a low one.
pub fn program_call<T>(call: impl FnOnce() -> T) -> T {
    if !is_contended() || IS_BACKGROUND.get() || IS_IN_OWN_CALLS.get() {
        return call();
    }
    let leave = |entered: usize| {
        let is_counted = |calls: usize| calls / GENERATION == entered / GENERATION;
        _ = CALLS.fetch_update(SeqCst, SeqCst, |it| is_counted(it).then(|| it - 1));
    };
    // A child has descriptors of its own, and none of the threads.
    let is_free = || THREADS.load(SeqCst) == 0 || PROCESS.load(SeqCst) != std::process::id();
    let enter = || {
        let entered = CALLS.fetch_add(1, SeqCst);
        if is_free() {
            return Some(entered);
        }
        leave(entered);
        None
    };
    let entered = enter().or_else(|| retry(LONGEST_TURN, enter));
    let result = call();
    entered.into_iter().for_each(leave);
    result
}

/// Runs `calls` of ours that make or close descriptors. On a background thread they take a turn.
pub(crate) fn own_calls<T>(calls: impl FnOnce() -> T) -> T {
    struct Turn;

    impl Drop for Turn {
        fn drop(&mut self) {
            IS_IN_OWN_CALLS.set(false);
            if IS_BACKGROUND.get() {
                THREADS.fetch_sub(1, SeqCst);
            }
        }
    }

    if IS_IN_OWN_CALLS.replace(true) {
        return calls();
    }
    let _turn = Turn;
    if IS_BACKGROUND.get() {
        THREADS.fetch_add(1, SeqCst);
        let has_none = || CALLS.load(SeqCst).is_multiple_of(GENERATION).then_some(());
        if retry(LONGEST_TURN, has_none).is_none() {
            forget_calls();
        }
    }
    calls()
}

fn forget_calls() {
    let next_generation = |calls: usize| Some((calls | (GENERATION - 1)).wrapping_add(1));
    _ = CALLS.fetch_update(SeqCst, SeqCst, next_generation);
}

/// After a fork, which leaves the other threads behind.
pub(crate) fn in_child() {
    PROCESS.store(0, SeqCst);
    THREADS.store(0, SeqCst);
    forget_calls();
}
