//! What programs built for MPICH import, apart from the calls.

use super::{Handle, Int, Out};
use crate::abi::{ERR_ARG, SUCCESS};
use mpi_core::Address;
use std::sync::atomic::AtomicPtr;

/// Only their values' being distinct matters.
#[unsafe(no_mangle)]
pub static MPI_UNWEIGHTED: &Int = &1;
#[unsafe(no_mangle)]
pub static MPI_WEIGHTS_EMPTY: &Int = &2;
#[unsafe(no_mangle)]
pub static MPI_T_PVAR_ALL_HANDLES: &Int = &3;
#[unsafe(no_mangle)]
static MPI_F08_STATUS_IGNORE: &[Int; 5] = &[4; 5];
#[unsafe(no_mangle)]
static MPI_F08_STATUSES_IGNORE: &[Int; 5] = &[5; 5];

/// libmpifort points these at its own variables when it is loaded.
#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: AtomicPtr<Int> = AtomicPtr::new(std::ptr::null_mut());
#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: AtomicPtr<Int> = AtomicPtr::new(std::ptr::null_mut());

/// `MPI_COMM_DUP_FN` and its like.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Dup_fn(
    _object: Handle,
    _key: Int,
    _state: Address,
    value: Address,
    copy: *mut Address,
    keep: *mut Int,
) -> Int {
    // SAFETY: a copy function gets a place for each of its results.
    let set = || unsafe { Out::new(copy)?.set(value).and(Out::new(keep)?.set(1)) };
    set().map_or(ERR_ARG, |()| SUCCESS)
}
