//! Connecting through librdmacm, the connection manager.
//!
//! The queue pairs stay ours: we give rdma_cm their numbers, and it gives us their attributes.

mod connections;
mod id;

pub use connections::Connections;
pub use id::{Channel, Id};
