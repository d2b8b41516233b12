//! The memory that messages come from and land in.

mod buffer;
mod copy;
mod device;
mod free_list;
mod mapping;
mod payload;
mod segment;

pub use buffer::{Buffer, Kind};
pub use copy::copy;
pub use device::{Extent, MIN_DEVICE_BYTES, locate};
pub use mapping::{Mapping, sealed_memfd};
pub use payload::{Chunks, Fault, GRAIN, Payload};
pub use segment::Segment;
