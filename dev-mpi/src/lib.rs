//! A Plan 9-style message device.
//!
//! An [`Endpoint`] is one rank's engine: it matches sends with receives by MPI's rules and moves
//! their bytes over a [`Port`](kernel_sim::Port). A [`Ring`] is an array of 64-byte [`Slot`]s on
//! top of it, driven by the device's five commands. The [`Feed`] is a peer that sends patterned
//! messages.
//!
//! A request or slot takes its [`Buffer`] and gives it back when it is done, so a buffer cannot
//! be freed or changed while the device holds it.
//!
//! ```
//! use dev_mpi::{Buffer, Kind, Pattern, Ring, Slot};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // In a job this is the process's rank; alone, it is rank 1 and the feed is rank 0.
//! let mut ring = Ring::open(4)?;
//! for index in 0..4 {
//!     let buffer = Buffer::new(Kind::Device, 1 << 20)?;
//!     ring.set(index, Slot::receive(0, 0, 1 << 20), buffer)?;
//! }
//! ring.go()?;
//! for index in 0..4 {
//!     let message = ring.buffer(index).expect("the slot is done");
//!     Pattern::default().check(index as u64, message)?;
//! }
//! # Ok(())
//! # }
//! ```

mod blocking;
pub mod client;
mod device;
#[cfg(feature = "mounted")]
pub mod direct;
mod engine;
mod feed;
#[cfg_attr(not(feature = "mounted"), allow(dead_code))]
pub mod files;
pub mod in_process;
#[cfg(feature = "mounted")]
pub mod mounted;
mod open;
mod pattern;

pub use device::{
    Command, CommandError, Device, MAX_SLOTS, Order, OwnedSlots, Ring, Running, Slot, Slots, Step,
};
pub use engine::{
    ANY, Completion, Counters, Endpoint, Envelope, Message, Outcome, Request, Status,
};
pub use feed::{Feed, FeedPlan};
pub use kernel_sim::memory::{Buffer, Chunks, Fault, Kind, Payload};
pub use open::OpenError;
pub use pattern::{Mismatch, Pattern};
