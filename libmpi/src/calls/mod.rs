//! The C entry points, by chapter of the standard.

mod attributes;
mod cartesian;
mod collectives;
mod comms;
mod completion;
mod datatypes;
mod errors;
mod groups;
mod info;
mod packing;
mod point;
mod setup;

use crate::abi::*;
use crate::error::{Result, natural};
use crate::ffi::{Address, Aint, Array, Choice, Count, Handle, Int, Out, Slice, Status, Text};
use crate::library::Mpi;
use std::rc::Rc;

/// A result as an `int`, or `MPI_UNDEFINED` if it does not fit.
fn narrow(number: impl TryInto<Int>) -> Int {
    number.try_into().unwrap_or(UNDEFINED)
}

/// Defines the calls that `mpi.h` marks as unsupported. They ignore their arguments.
macro_rules! unsupported {
    ($($name:ident)*) => {
        calls! {$(fn $name(_mpi) { refuse() })*}
    };
}

fn refuse() -> Result {
    Err(error!(
        ERR_UNSUPPORTED_OPERATION,
        "this library does not have the call"
    ))
}

include!(concat!(env!("OUT_DIR"), "/unsupported.rs"));
