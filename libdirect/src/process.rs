//! What this process knows of its `devmpi exec`, and state that a forked child makes afresh.

use dev_mpi::direct::Launch;
use dev_mpi::files::Files;
use nix::errno::Errno;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicPtr};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

/// Without it the library passes every call on.
pub static LAUNCH: LazyLock<Option<Launch>> = LazyLock::new(Launch::from_environment);

static ID: AtomicI32 = AtomicI32::new(0);
static SOURCES: PerProcess<Sources> = PerProcess::new();

#[derive(Default)]
struct Sources {
    files: OnceLock<Arc<Files>>,
    /// In a job, from the first open of `mpi` until the exit.
    has_turn: Mutex<bool>,
}

/// A value that is made on first use. After a fork it is left behind: its threads are gone, and may
/// have held its locks.
pub struct PerProcess<T>(AtomicPtr<T>);

impl<T: Default + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline]
    pub fn if_made(&self) -> Option<&'static T> {
        // SAFETY: it is null or came from a box that is never freed.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline]
    pub fn get(&self) -> &'static T {
        self.if_made().unwrap_or_else(|| {
            // If another thread is first, ours is a small leak.
            let _ = (self.0).compare_exchange(
                null_mut(),
                Box::into_raw(Box::default()),
                AcqRel,
                Acquire,
            );
            self.if_made().expect("one of us made it")
        })
    }

    pub fn leave_behind(&self) {
        self.0.store(null_mut(), Relaxed);
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// At the start, and after a fork.
pub fn begin() {
    ID.store(nix::unistd::getpid().as_raw(), Relaxed);
    SOURCES.leave_behind();
}

/// Whether this is a child of `vfork`, which has descriptors of its own but its parent's memory.
pub fn borrows_memory() -> bool {
    ![0, nix::unistd::getpid().as_raw()].contains(&ID.load(Relaxed))
}

pub fn launch() -> &'static Launch {
    LAUNCH.as_ref().expect("only then is any file ours")
}

/// The device's files. In a job they cannot open `mpi`: that takes [`joined`].
pub fn files() -> nix::Result<Arc<Files>> {
    let made = &SOURCES.get().files;
    if let Some(files) = made.get() {
        return Ok(files.clone());
    }
    let errno = |error: io::Error| error.raw_os_error().map_or(Errno::EIO, Errno::from_raw);
    undisturbed(|| {
        let files = launch().files().map_err(errno)?;
        Ok(made.get_or_init(|| files.into()).clone())
    })
}

/// The files, ready to open `mpi`. In a job the first call waits for the other ranks.
pub fn joined() -> nix::Result<Arc<Files>> {
    let (files, mut has_turn) = (files()?, lock(&SOURCES.get().has_turn));
    if let Some(socket) = launch().socket().filter(|_| !*has_turn) {
        // SAFETY: the program cannot close it.
        launch().join(&files, unsafe { BorrowedFd::borrow_raw(socket) })?;
        *has_turn = true;
    }
    Ok(files)
}

/// Delivers the finished sends, and feeds a partner to its end. Every open must be closed.
pub fn leave_job() {
    if let Some(files) = SOURCES.get().files.get() {
        files.peers.leave();
    }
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

/// Runs a `call` that makes, closes or replaces a descriptor, while no feed's thread has a low one.
pub fn between_feeds<T>(call: impl FnOnce() -> T) -> T {
    // Our own calls may hold a lock that a feed needs to end its turn.
    match crate::signals::are_held() {
        true => call(),
        false => kernel_sim::numbering::program_call(call),
    }
}

/// Runs `work` as the kernel runs a short system call: no handler or cancellation comes in between.
pub fn undisturbed<T>(work: impl FnOnce() -> T) -> T {
    let work = |_: &_| {
        let _until_the_end = put_off_cancel();
        work()
    };
    crate::signals::hold(work).0
}
