//! The way into the one library of the process, and the way out with an error.

use super::{Handle, Int};
use crate::abi::{COMM_WORLD, SUCCESS};
use crate::error::Result;
use crate::library::{Library, Mpi};
use nix::sys::eventfd::EventFd;
use std::cell::Cell;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Null before `MPI_Init` and after `MPI_Finalize`. What it pointed to is never freed.
static LIBRARY: AtomicPtr<Library> = AtomicPtr::new(std::ptr::null_mut());

/// Opens the library to calls, or with `None` closes it.
pub fn install(library: Option<Mpi>) {
    let library = library.map_or(std::ptr::null(), std::ptr::from_ref);
    LIBRARY.store(library.cast_mut(), Release);
}

#[inline(always)]
fn installed() -> Option<Mpi> {
    // SAFETY: it is null or lives for ever. One thread at a time uses it: under
    // `MPI_THREAD_MULTIPLE` the holder of its lock, and otherwise by the program's promise.
    unsafe { LIBRARY.load(Acquire).as_ref() }
}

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
    pub fn new(is_needed: bool) -> nix::Result<Self> {
        let bell = is_needed.then(kernel_sim::descriptor::event).transpose()?;
        Ok(Self {
            bell,
            ..Self::default()
        })
    }

    /// Runs `sleep` with a descriptor that becomes readable when another thread wants the lock,
    /// unless one does already.
    pub fn sleep_until_wanted(&self, sleep: impl FnOnce(BorrowedFd)) {
        let bell = self.bell.as_ref().expect("the lock is needed");
        self.holder_sleeps.store(true, SeqCst);
        if !self.is_wanted() {
            sleep(bell.as_fd());
        }
        self.holder_sleeps.store(false, SeqCst);
        // It may not have been rung.
        let _ = bell.read();
    }

    #[inline(always)]
    pub fn is_needed(&self) -> bool {
        self.bell.is_some()
    }

    /// Whether another thread is in a call.
    pub fn is_wanted(&self) -> bool {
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
}

/// Takes the library, not its lock, so that entry points keep only one pointer in a register.
#[inline(never)]
fn arrive(Library { lock, .. }: Mpi) {
    lock.callers.fetch_add(1, SeqCst);
    if lock.holder_sleeps.load(SeqCst) {
        lock.bell.as_ref().map(|bell| bell.write(1));
    }
    lock.take();
}

#[inline(never)]
fn leave(Library { lock, .. }: Mpi) {
    lock.callers.fetch_sub(1, Relaxed);
    drop(lock.guard.take());
}

/// Runs the body of call `name`, and takes an error or a panic to the handler of `comm`.
#[inline(always)]
pub fn enter(name: &'static str, comm: Handle, body: impl FnOnce(Mpi) -> Result) -> Int {
    let Some(mpi) = installed() else {
        die(name, "called before MPI_Init or after MPI_Finalize");
    };
    if mpi.lock.is_needed() {
        arrive(mpi);
    }
    let code = match without_panic(
        #[inline(always)]
        move || body(mpi),
    ) {
        Ok(()) => SUCCESS,
        Err(error) => mpi.raise(name, comm, error),
    };
    if mpi.lock.is_needed() {
        leave(mpi);
    }
    code
}

/// As [`enter`], for a body that needs no library. Without one, an error is fatal.
pub fn enter_any_time(name: &'static str, body: impl FnOnce() -> Result) -> Int {
    match without_panic(body) {
        Ok(()) => SUCCESS,
        Err(error) if installed().is_some() => enter(name, COMM_WORLD, |_| Err(error)),
        Err(error) => die(name, &error.cause),
    }
}

#[inline(always)]
fn without_panic(body: impl FnOnce() -> Result) -> Result {
    let result = catch_unwind(AssertUnwindSafe(body));
    result.unwrap_or_else(|_| Err(error!(ERR_INTERN, "the library panicked")))
}

#[cold]
fn die(name: &str, cause: &str) -> ! {
    end_process(format_args!("{name}: {cause}"), 1, |_| {})
}

/// Says why, saves the program's buffered output, gives `last` the exit status, and exits. The
/// program's exit handlers do not run, since they may call MPI.
pub fn end_process(why: std::fmt::Arguments, status: Int, last: impl FnOnce(Int)) -> ! {
    // SAFETY: a null stream stands for all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    // One write, so that the ranks' lines do not mix.
    let _ = std::io::stderr().write_all(format!("libmpi: {why}\n").as_bytes());
    // Only eight bits get through, and 256 must not pass for success.
    let status = (status & 0xff).max((status != 0).into());
    last(status);
    // SAFETY: it takes any number.
    unsafe { libc::_exit(status) }
}
