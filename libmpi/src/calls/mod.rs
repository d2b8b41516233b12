//! The calls' functions, by area. `build/model.rs` says what a function gets for each parameter.
#![allow(clippy::too_many_arguments, reason = "they are the standard's")]

pub mod attributes;
pub mod buffers;
pub mod cartesian;
pub mod collectives;
pub mod comms;
pub mod completion;
pub mod datatypes;
pub mod errors;
pub mod files;
pub mod generalized;
pub mod graphs;
pub mod groups;
pub mod infos;
pub mod languages;
pub mod one_sided;
pub mod operations;
pub mod packing;
pub mod partitioned;
pub mod point;
pub mod representations;
pub mod sessions;
pub mod setup;
pub mod statuses;
pub mod tools;
pub mod unsupported;
pub mod windows;

/// What every area uses.
pub mod prelude {
    pub use crate::abi::*;
    pub use crate::argument::{Buffer, Slot, objects};
    pub use crate::ffi::*;
    pub(crate) use crate::info::{self, Hints};
    pub use crate::library::*;
    pub use crate::table::Named as _;
    pub use mpi_core::{Address, Elements, Report, Request, Result};
    pub use std::rc::Rc;
}
