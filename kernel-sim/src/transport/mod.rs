//! The one interface that every network implements.

mod chunked;
mod interface;
pub mod torus;
mod traffic;

pub use traffic::Traffic;

pub use chunked::{ChunkQueue, Chunked};
pub use interface::{
    Completions, Header, MIN_SEND_LIMIT, Offer, Path, Transfer, TransferError, Transport,
};
