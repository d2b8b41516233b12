//! The memory that messages come from and land in.
//!
//! | Type | Is | Gives |
//! |---|---|---|
//! | [`Buffer`] | Owned bytes | Slices |
//! | [`SharedBytes`] | Memory that a peer, a client or a card may touch now | Copies and atomics |
//! | [`CallerBytes`] | A C caller's pointer and length | Copies |
//!
//! A copy goes from a [`Source`] to a [`Sink`], which are borrowed from any of them or from a slice.

pub mod block;
mod buffer;
mod caller;
mod copy;
mod device;
mod free_list;
mod huge_pages;
mod mapping;
pub(crate) mod one_allocator;
mod payload;
mod protections;
mod segment;
mod shared;
mod snapshot;
mod spans;
mod syscalls;
mod unnoticed;
mod view;

pub use buffer::{Buffer, Kind};
pub use caller::CallerBytes;
pub(crate) use device::{Allocator, Heap};
pub use device::{Extent, MIN_DEVICE_BYTES, is_shared_heap_locked, locate};
pub use mapping::{Mapping, sealed_memfd};
pub use payload::{Chunks, Fault, GRAIN, Payload};
pub use segment::Segment;
pub use shared::SharedBytes;
pub use syscalls::{copy_process, read_file, read_process, read_socket, write_file, write_socket};
pub(crate) use unnoticed::unnoticed;
pub use view::{Sink, Source};

#[cfg(doctest)]
#[doc = include_str!("../../tests/misuse.md")]
struct Misuse;
