//! InfiniBand and RoCE cards, through libibverbs.
//!
//! [`Verbs`] is the driver's transport, on RC. [`Card`] gives the measuring tools the card's own
//! queue pairs.

// The library, and the safe layer over it.
mod abi;
mod chain;
mod completion;
mod device;
mod library;
mod memory;
mod pair;
mod pool;
mod rdma_cm;

// Where we are, and the way to a peer.
mod address;
mod choice;
mod numa;
mod site;

mod card;
mod counters;
mod inventory;
pub mod stream;
mod traffic;

// Registering the transport's buffers.
mod cache;
mod registry;
mod unmapping;

// The transport.
mod access;
mod blocks;
#[doc(hidden)] // For the fuzzer.
pub mod control;
mod credit;
mod frame;
mod link;
mod links;
mod outbox;
mod queues;
mod rail;
mod reads;
mod transfers;
mod transport;

pub use card::Card;
pub use device::has_card;
pub use inventory::{inventory, select};
pub use site::card_for;
pub use transport::Verbs;

use kernel_sim::queue_pair::Error;

type Result<T, E = Error> = std::result::Result<T, E>;

/// The most bytes after the head of a frame in a shared receive.
const BODY: usize = 8 << 10;
/// The longest message that is sent without an offer, and the longest body of a frame in a block.
const MESSAGE_BYTES: usize = 64 << 10;
/// A pull of at least this many bytes is striped over the rails.
const STRIPED_BYTES: usize = 256 << 10;
/// The most ports that a rank uses at once.
const MAX_RAILS: usize = 4;
/// Frames start on cache lines.
const LINE: usize = 64;
/// The size of a shared receive.
const SLOT: usize = BODY + LINE;
