//! MPICH's binary interface to [`mpi_core`]: handles, constants, attributes and error handlers.
//!
//! The build generates the entry points from the rows in `table/`. Each checks and converts its
//! arguments with the types of `ffi`, and calls one function in `calls`.

#[macro_use]
extern crate mpi_core;

mod argument;
mod attribute;
mod blocks;
mod calls;
mod code;
mod entry;
mod entry_points;
mod fast_path;
mod ffi;
mod handler;
mod info;
mod library;
mod lifetime;
mod table;

/// The constants of `mpi.h`, without their prefix.
#[allow(dead_code, reason = "some are only for C programs")]
mod abi {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}
