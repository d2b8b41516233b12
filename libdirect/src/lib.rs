//! The library that `devmpi exec --direct` preloads. It stands in for the C library's calls that
//! can reach `/dev/mpi`, `/dev/bintime`, `ctl` and `status`, and hands them to
//! [`dev_mpi::in_process`]. It does for that host what the kernel does for the mounted one:
//! paths, descriptors, mappings, signals, `fork` and `exit`.
//!
//! The library's own calls come through the same functions, and pass as any program's do.
#![allow(unsafe_code)]

#[macro_use]
mod interpose;

// State.
mod allocator;
mod commands;
mod files;
mod life;
mod names;
mod process;
mod signals;
mod stdio;
mod window;

// The calls.
mod attributes;
mod descriptors;
mod mappings;
mod paths;
mod polling;
mod transfers;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod variadic;
