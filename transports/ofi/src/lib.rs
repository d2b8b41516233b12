//! The transport over libfabric, which is how Slingshot, Omni-Path and EFA are reached.
//!
//! A rank has one reliable-datagram endpoint. Short messages travel in numbered frames, and long
//! ones are read by RMA. A TCP connection to each peer carries the handshake and reports its death.
//! The library is loaded on first use, so the same binary runs on nodes without it.

mod abi;
mod choice;
mod control;
mod domain;
mod endpoint;
mod environment;
mod frame;
mod library;
mod link;
mod links;
mod moderation;
mod outbox;
mod queues;
mod registry;
mod transfers;
mod transport;
mod watchdog;
mod wire;

pub use choice::{inventory, is_default};
pub use transport::Ofi;

/// An error is the text that a user reads.
type Result<T, E = String> = std::result::Result<T, E>;

/// The most frames that one message takes.
const FRAMES_IN_MESSAGE: usize = 3;
