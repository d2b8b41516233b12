//! The way into the one library of the process, and the way out with an error.
#![allow(unsafe_code)]

use crate::abi::SUCCESS;
use crate::ffi::{Handle, Int};
use crate::handler::raise;
use crate::library::{Faced, Library, Mpi};
use mpi_core::Result;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Null while the library is not running. What it pointed to is never freed.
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

/// Takes the library, not its lock, so that entry points keep only one pointer in a register.
#[inline(never)]
fn arrive(mpi: Mpi) {
    mpi.lock.arrive();
}

#[inline(never)]
fn leave(mpi: Mpi) {
    mpi.lock.leave();
}

/// Lends the library, if it is running, to code that has not entered it.
pub fn with_library<R>(work: impl FnOnce(Mpi) -> R) -> Option<R> {
    let mpi = installed()?;
    mpi.lock.is_needed().then(|| arrive(mpi));
    let result = work(mpi);
    mpi.lock.is_needed().then(|| leave(mpi));
    Some(result)
}

/// Runs the body of call `name`, and takes an error or a panic to the handler of `owner`.
#[inline(always)]
pub fn enter_fast<T: Faced>(
    name: &'static str,
    owner: Handle,
    body: impl FnOnce(Mpi) -> Result,
) -> Int {
    let Some(mpi) = installed() else {
        not_running(name)
    };
    if mpi.lock.is_needed() {
        arrive(mpi);
    }
    let code = match without_panic(
        #[inline(always)]
        move || body(mpi),
    ) {
        Ok(()) => SUCCESS,
        Err(error) => raise::<T>(Some(mpi), name, owner, error),
    };
    if mpi.lock.is_needed() {
        leave(mpi);
    }
    code
}

/// As [`enter_fast`], with one copy of the code for all calls.
#[inline(never)]
pub fn enter<T: Faced>(
    name: &'static str,
    owner: Handle,
    body: &mut dyn FnMut(Mpi) -> Result,
) -> Int {
    enter_fast::<T>(name, owner, body)
}

/// As [`enter`], for a body that needs no library.
pub fn enter_any_time<T: Faced>(
    name: &'static str,
    owner: Handle,
    body: &mut dyn FnMut() -> Result,
) -> Int {
    match without_panic(body) {
        Ok(()) => SUCCESS,
        Err(error) if installed().is_some() => enter::<T>(name, owner, &mut |_| Err(error.clone())),
        Err(error) => raise::<T>(None, name, owner, error),
    }
}

/// The body of a call that is marked `unsupported`.
pub fn refuse<T: Faced>(name: &'static str, owner: Handle, why: &str) -> Int {
    let error = || error!(UnsupportedOperation, "{why}");
    enter_any_time::<T>(name, owner, &mut || Err(error()))
}

#[inline(always)]
fn without_panic(body: impl FnOnce() -> Result) -> Result {
    let result = catch_unwind(AssertUnwindSafe(body));
    result.unwrap_or_else(|_| Err(error!(Intern, "the library panicked")))
}

#[cold]
fn not_running(name: &str) -> ! {
    let why = format_args!("{name}: called before MPI_Init or after MPI_Finalize");
    mpi_core::end_process(why, 1, |_| {})
}
