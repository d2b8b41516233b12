//! What a kernel and a network card give a driver: a clock, shareable memory, waiting, job
//! start-up, and a [`Port`] that carries messages over any [`transport`].
//!
//! Nothing here knows of MPI or slots.

pub mod background;
pub mod clock;
pub mod conformance;
pub mod cpu;
pub mod descriptor;
pub mod fork;
pub mod host;
pub mod job;
pub mod maps;
pub mod memory;
pub mod numbering;
pub mod open;
mod peer_map;
mod port;
pub mod queue_pair;
pub mod rma;
pub mod shared_heap;
pub mod transport;
pub mod wait;

pub use peer_map::PeerMap;
pub use port::{Directory, Port};

/// A process's number in its job, from 0.
pub type Rank = u32;
