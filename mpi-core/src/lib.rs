//! MPI on the device, as typed Rust. A binary interface such as libmpi adds handles, constants,
//! attributes and error handlers. Matching and protocols are the driver's.
//!
//! The [`Engine`] owns the endpoint, the requests and the tasks, and waits. Sends and receives
//! ([`Transfer`]) and collectives ([`Team`]) stand on it.

#[macro_use]
mod error;

mod address;
mod board;
mod collective;
mod comm;
mod construct;
mod datatype;
mod engine;
mod file;
pub mod grid;
mod group;
mod kernel;
mod op;
mod partitioned;
mod point;
mod send_buffer;
mod status;
mod topology;
mod window;

pub use address::Address;
pub use collective::{Block, Blocks, Team};
pub use comm::Comm;
pub use construct::Duplicate;
pub use datatype::{Bounds, Data, Datatype, Elements, Items, Named, Numbers, Order, Recipe, Unit};
pub use datatype::{Distribution, Stride, TypeClass};
pub use engine::{
    Callbacks, Engine, Failures, Lock, Mpi, Request, RequestList, Scratch, Task, end_process, until,
};
pub use error::{Class, Error, Extension, Failure, Result};
pub use file::{Amode, Conversion, Direction, File, Hints, Position, Representation, View, Whence};
pub use group::{Group, Likeness, Ranks};
pub use kernel::Builtin;
pub use op::{Arguments, Op, Operands, Reduction};
pub use point::{Matched, Mode, Transfer};
pub use send_buffer::{Attachment, SendBuffer};
pub use status::{MAX_TAG, Peer, Report, Status, Tag, check_tag};
pub use topology::{Edge, Neighbours, Topology};
#[doc(hidden)] // For the fuzzer.
pub use window::Ranges;
pub use window::{Flavor, LockType, Placement, Target, Window};
