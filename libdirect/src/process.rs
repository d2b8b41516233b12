//! What this process knows of its `devmpi exec`, and its device.

use dev_mpi::direct::Launch;
use dev_mpi::files::Files;
use dev_mpi::in_process::process::{PerProcess, lock, put_off_cancel};
use nix::errno::Errno;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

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
pub fn files() -> nix::Result<&'static Arc<Files>> {
    let made = &SOURCES.get().files;
    if let Some(files) = made.get() {
        return Ok(files);
    }
    let errno = |error: io::Error| error.raw_os_error().map_or(Errno::EIO, Errno::from_raw);
    undisturbed(|| {
        let files = launch().files().map_err(errno)?;
        Ok(made.get_or_init(|| files.into()))
    })
}

/// The files, ready to open `mpi`. In a job the first call waits for the other ranks.
pub fn joined() -> nix::Result<&'static Arc<Files>> {
    let (files, mut has_turn) = (files()?, lock(&SOURCES.get().has_turn));
    if let Some(socket) = launch().socket().filter(|_| !*has_turn) {
        // SAFETY: the program cannot close it.
        launch().join(files, unsafe { BorrowedFd::borrow_raw(socket) })?;
        *has_turn = true;
    }
    Ok(files)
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
