//! Functions of the program's that the library calls. They run without the lock and may call MPI.

use super::{Address, Handle, Int};
use crate::abi::SUCCESS;
use crate::error::{Error, Result};
use crate::library::Mpi;

/// `MPI_User_function`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct UserFunction(extern "C" fn(Address, Address, &mut Int, &mut Handle));

impl UserFunction {
    /// Sets `right` to `left` combined with it.
    ///
    /// # Safety
    /// Both have `len` elements of the datatype `of`.
    pub unsafe fn call(self, mpi: Mpi, [left, right]: [Address; 2], mut len: Int, mut of: Handle) {
        mpi.lock.released(|| self.0(left, right, &mut len, &mut of));
    }
}

/// `MPI_Comm_errhandler_function`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct HandlerFunction(unsafe extern "C" fn(&mut Handle, &mut Int, ...));

impl HandlerFunction {
    pub fn call(self, mpi: Mpi, mut comm: Handle, mut code: Int) {
        // SAFETY: the standard promises a handler no further arguments.
        in_program(mpi, || unsafe { self.0(&mut comm, &mut code) });
    }
}

/// `MPI_Comm_copy_attr_function` and its like. Null copies nothing.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CopyFunction(
    Option<extern "C" fn(Handle, Int, Address, Address, &mut Address, &mut Int) -> Int>,
);

impl CopyFunction {
    /// The value for the duplicate of `object`, if it gets one.
    pub fn call(
        self,
        mpi: Mpi,
        (object, key, value): (Handle, Int, Address),
        state: Address,
    ) -> Result<Option<Address>> {
        let (mut copy, mut keep) = (Address::NULL, 0);
        if let Some(function) = self.0 {
            let call = || function(object, key, state, value, &mut copy, &mut keep);
            verdict(in_program(mpi, call), "copy")?;
        }
        Ok((keep != 0).then_some(copy))
    }
}

/// `MPI_Comm_delete_attr_function` and its like. Null does nothing.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct DeleteFunction(Option<extern "C" fn(Handle, Int, Address, Address) -> Int>);

impl DeleteFunction {
    pub fn call(
        self,
        mpi: Mpi,
        (object, key, value): (Handle, Int, Address),
        state: Address,
    ) -> Result {
        let call = |function: extern "C" fn(_, _, _, _) -> _| {
            in_program(mpi, || function(object, key, value, state))
        };
        verdict(self.0.map_or(SUCCESS, call), "delete")
    }
}

/// Runs a function of the program's, which may make calls of its own.
fn in_program<R>(mpi: Mpi, function: impl FnOnce() -> R) -> R {
    let result = mpi.lock.released(function);
    mpi.post_deferred();
    result
}

fn verdict(code: Int, job: &str) -> Result {
    let cause = || format!("an attribute's {job} function failed");
    match code {
        SUCCESS => Ok(()),
        _ => Err(Error::new(code, cause)),
    }
}
