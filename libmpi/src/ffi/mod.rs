//! C's types and pointers.
//!
//! Only an entry point makes the pointer types of this module. They are safe to use because the MPI
//! standard binds the caller: each is null, which is checked, or valid for the length and the time
//! that the standard gives. The table of calls states each array's length.
#![allow(unsafe_code)]

mod allocations;
pub mod callback;
mod handle;
mod pointer;
mod status;
pub mod symbols;

pub use allocations::Allocations;
pub use handle::{FileHandle, RequestHandle, handle_at};
pub use pointer::{Choice, CountOut, Counts, Out, Slice, TextOut, natural, text};
pub use status::{Status, StatusOut, peer, tag};
pub use symbols::{MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY};

pub type Int = std::ffi::c_int;
pub type Handle = Int;
/// `MPI_Aint`.
pub type Aint = isize;
