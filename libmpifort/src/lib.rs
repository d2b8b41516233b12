//! MPI's Fortran bindings (`mpif.h` and `use mpi`), with MPICH's binary interface.
//!
//! Each entry point converts its arguments and calls libmpi's C function, so a C profiler sees
//! Fortran's calls too. They are generated from libmpi's table. A handle, a status and a `LOGICAL`
//! have the same bits in both languages, and need no conversion.
//!
//! This is a library of its own, and not a part of libmpi, because of its common blocks: see
//! `special`.
// It is all C boundary. Every function trusts that its arguments are what the standard asks for.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

/// Exports a function under one name, or under each that a Fortran compiler may give it.
macro_rules! export {
    (only $name:expr, $($function:tt)+) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn exported $($function)+
        };
    };
    ($lower:expr, $upper:expr, $($function:tt)+) => {
        export!(only $upper, $($function)+);
        export!(only $lower, $($function)+);
        export!(only concat!($lower, "_"), $($function)+);
        export!(only concat!($lower, "__"), $($function)+);
    };
}

mod arguments;
mod attributes;
mod callbacks;
mod predefined;
mod special;

#[allow(unused, reason = "they are all of mpi.h's")]
mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

#[allow(clippy::all, unused, reason = "it is generated")]
mod entry_points {
    use crate::arguments::{self, Argument, address_of, get, set};
    use crate::callbacks::{self, Callbacks};
    use crate::constants::MPI_SUCCESS;
    use crate::{attributes, special};
    use std::ffi::c_int;
    use std::ptr::null_mut;

    include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
}
