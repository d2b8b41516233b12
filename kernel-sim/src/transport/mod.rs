//! The one interface that every network implements.

mod acceptor;
mod chunked;
mod identity;
mod interface;
pub mod inventory;
mod one_sided;
mod rdma;
pub mod topology;
pub mod torus;
mod traffic;

pub use acceptor::{Acceptor, Reserve};
pub use chunked::{ChunkQueue, Chunked};
pub use interface::{
    Completions, Header, MIN_SEND_LIMIT, Offer, Path, Transfer, TransferError, Transport,
};
pub use one_sided::{Access, AtomicOp, OneSided, RemoteRegion, Request, Started, Token};
pub use rdma::{Rdma, RdmaWork};
pub use traffic::Traffic;
