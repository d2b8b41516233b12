//! Error handlers. Like info objects, they can be made while the library is not running.

use crate::abi::*;
use crate::code::{self, codes};
use crate::ffi::callback::{Comm_errhandler_function, File_errhandler_function};
use crate::ffi::{Handle, Int};
use crate::library::{Face, Faced, Mpi};
use crate::table::{Named, handle_of, index_of, unknown};
use mpi_core::{Class, Error, Extension, Result, end_process};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// What happens to an error.
#[derive(Clone, Copy)]
pub enum Handler {
    Fatal,
    Return,
    /// It is for the kind of object that has this null handle.
    Call(Handle, Comm_errhandler_function),
    CallWithFile(File_errhandler_function),
}

impl Named for Handler {
    const NULL: Handle = ERRHANDLER_NULL;
    const CLASS: Class = Class::Errhandler;
    const NOUN: &'static str = "error handler";
}

/// A handler stays here when it is freed, since objects may still have it.
fn made() -> MutexGuard<'static, Vec<Handler>> {
    static MADE: Mutex<Vec<Handler>> = Mutex::new(Vec::new());
    MADE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn add(handler: Handler) -> Handle {
    let mut made = made();
    made.push(handler);
    handle_of(ERRHANDLER_NULL, made.len() - 1)
}

pub fn get(handle: Handle) -> Result<Handler> {
    match handle {
        ERRORS_ARE_FATAL | ERRORS_ABORT => Ok(Handler::Fatal),
        ERRORS_RETURN => Ok(Handler::Return),
        _ => (made().get(index_of(ERRHANDLER_NULL, handle)).copied())
            .ok_or_else(|| unknown::<Handler>(handle)),
    }
}

/// Gives `handle` back, if it names a handler for a `T`.
pub fn check<T: Named>(handle: Handle) -> Result<Handle> {
    let fits = match get(handle)? {
        Handler::Fatal | Handler::Return => true,
        Handler::Call(null, _) => null == T::NULL,
        Handler::CallWithFile(_) => T::NULL == FILE_NULL,
    };
    ensure!(
        fits,
        Errhandler,
        "the error handler is not for a {}",
        T::NOUN
    );
    Ok(handle)
}

/// The extension of the `T` that `handle` names. `MPI_FILE_NULL` has one too.
pub fn owner<T: Faced>(mpi: Mpi, handle: Handle) -> Result<Extension> {
    match (T::NULL, handle) {
        (FILE_NULL, FILE_NULL) => Ok(mpi.null_file.clone()),
        _ => Ok(T::table(mpi).get(handle)?.extension().clone()),
    }
}

/// Who hears of an error that belongs to no object. MPI 4 names `MPI_COMM_SELF`, but older programs
/// set a handler only on the world.
fn default_owner(mpi: Mpi) -> Extension {
    let alone = mpi.comms.get(COMM_SELF).ok();
    let alone = alone.filter(|it| it.face().handler.get().is_some());
    alone.unwrap_or_else(|| mpi.world()).extension.clone()
}

/// Takes an error in `call` to its handler, and returns its code.
#[cold]
#[inline(never)]
pub fn raise<T: Faced>(mpi: Option<Mpi>, call: &str, handle: Handle, error: Error) -> Int {
    let code = code::of(&error, call);
    let named = |mpi| {
        let owner = owner::<T>(mpi, handle).or_else(|_| owner::<T>(mpi, T::NULL));
        owner.unwrap_or_else(|_| default_owner(mpi))
    };
    match error.blamed.or_else(|| mpi.map(named)) {
        Some(owner) => invoke(mpi, owner.get(), code),
        None => end_process(format_args!("{call}: {}", error.cause), 1, |_| {}),
    }
}

/// Calls the error handler of `owner`, and returns the code as that left it.
pub fn invoke(mpi: Option<Mpi>, owner: &Face, mut code: Int) -> Int {
    let mut handle = owner.handle.get();
    let call_back = |function: &mut dyn FnMut()| match mpi {
        Some(mpi) => mpi.call_back(function),
        None => function(),
    };
    match owner.handler.get().map(get) {
        Some(Ok(Handler::Return)) => {}
        Some(Ok(Handler::Call(_, function))) => call_back(&mut || function(&mut handle, &mut code)),
        Some(Ok(Handler::CallWithFile(function))) => {
            call_back(&mut || function(&mut handle.into(), &mut code));
        }
        _ => {
            let known = codes().describe(code).ok().filter(|it| !it.1.is_empty());
            let (class, why) = known.unwrap_or((code, format!("error {code}")));
            match mpi {
                Some(mpi) => mpi.abort(&why, class.max(1)),
                None => end_process(format_args!("{why}"), class.max(1), |_| {}),
            }
        }
    }
    code
}
