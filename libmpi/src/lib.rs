//! MPI on the device, with MPICH's binary interface.
//!
//! `calls` has the C entry points, which check their arguments and go to the `library`. Only `ffi`,
//! `datatype` and `op` follow a C pointer. Matching and protocols are the driver's.

#[macro_use]
mod error;
#[macro_use]
mod ffi;

#[doc(hidden)] // For the test that following it is unsafe.
pub use ffi::Address;

mod attribute;
mod calls;
mod collective;
mod comm;
mod datatype;
mod deferred;
mod detached;
mod fast_path;
mod grid;
mod group;
mod library;
mod op;
mod point;
mod request;
mod scratch;
mod table;
mod work;

/// The constants of `mpi.h`, without their prefix.
#[allow(dead_code, reason = "some are only for C programs")]
mod abi {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}
