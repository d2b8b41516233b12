//! When the library runs. The world and every session share it.
//!
//! A launcher lets a rank join its job only once. So a process that has used sessions, and may open
//! another at any time, stays in the job until it exits.

use crate::abi::THREAD_MULTIPLE;
use crate::entry::{install, with_library};
use crate::ffi::Int;
use crate::library::{Library, Mpi};
use mpi_core::Result;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

/// These two are the world's.
pub static INITIALIZED: AtomicBool = AtomicBool::new(false);
pub static FINALIZED: AtomicBool = AtomicBool::new(false);

static HAS_HAD_SESSIONS: AtomicBool = AtomicBool::new(false);
/// The open sessions, and the world while it is initialized.
static USERS: AtomicUsize = AtomicUsize::new(0);

/// Adds a user, and lends it the library. The first one's `thread_level` holds for all.
fn open<R>(thread_level: Int, work: impl FnOnce(Mpi) -> R) -> Result<R> {
    static HAS_STARTED: Mutex<bool> = Mutex::new(false);
    let mut has_started = HAS_STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    if !*has_started {
        install(Some(Library::start(thread_level)?));
        *has_started = true;
    }
    drop(has_started);
    let result = with_library(|mpi| {
        USERS.fetch_add(1, SeqCst);
        work(mpi)
    });
    result.ok_or_else(|| {
        error!(
            Other,
            "MPI_Finalize has left the job: open a session before it"
        )
    })
}

/// Gives the thread level that the library provides.
pub fn open_world(thread_level: Int) -> Result<Int> {
    ensure!(
        !INITIALIZED.load(SeqCst),
        Other,
        "MPI was initialized before"
    );
    open(thread_level, |mpi| {
        mpi.main_thread.set(std::thread::current().id());
        INITIALIZED.store(true, SeqCst);
        mpi.thread_level
    })
}

/// Runs `finish` first, while the world can still be used.
pub fn close_world(mpi: Mpi, finish: impl FnOnce() -> Result) -> Result {
    let is_open = INITIALIZED.load(SeqCst) && !FINALIZED.load(SeqCst);
    ensure!(
        is_open,
        Other,
        "called before MPI_Init or after MPI_Finalize"
    );
    finish()?;
    mpi.finish_world();
    USERS.fetch_sub(1, SeqCst);
    if !HAS_HAD_SESSIONS.load(SeqCst) {
        install(None);
        mpi.stop();
    }
    FINALIZED.store(true, SeqCst);
    Ok(())
}

/// If it starts the library, that takes calls from all threads, as a later session may need.
pub fn open_session<R>(work: impl FnOnce(Mpi) -> R) -> Result<R> {
    open(THREAD_MULTIPLE, |mpi| {
        if !HAS_HAD_SESSIONS.swap(true, SeqCst) {
            kernel_sim::job::at_successful_exit(Box::new(stop_if_unused));
        }
        work(mpi)
    })
}

pub fn close_session() {
    USERS.fetch_sub(1, SeqCst);
}

/// To the launcher, a rank that exits with a session open has crashed.
fn stop_if_unused() {
    if USERS.load(SeqCst) == 0 {
        with_library(|mpi| {
            install(None);
            mpi.stop();
        });
    }
}
