//! The in-process host: the device's [`Files`](crate::files::Files) inside the program that uses
//! them, whose slots and buffers are plain pointers. `libdevmpi` and `devmpi exec --direct` are
//! faces of it. They find the process's device, make the real descriptors, and deal with signals.
#![allow(unsafe_code)]

mod addresses;
mod biased;
pub mod descriptors;
mod environment;
mod open;
pub mod opens;
mod plain;
pub mod process;
mod readiness;
mod slots;
pub mod table;

pub use addresses::{Addresses, c_path};
pub use open::Open;
pub use slots::FindWindow;

/// The only user that an in-process device has.
pub const USER: kernel_sim::host::User = 0;
