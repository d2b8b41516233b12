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

// Where we are, and the way to a peer.
mod address;
mod choice;
mod numa;
mod site;

mod card;
mod counters;
mod inventory;
mod traffic;

// The transport.
#[doc(hidden)] // For the fuzzer.
pub mod control;
mod link;
mod outbox;
mod transfers;
mod transport;

pub use card::Card;
pub use device::has_card;
pub use inventory::{inventory, select};
pub use site::card_for;
pub use transport::Verbs;

use kernel_sim::queue_pair::Error;

type Result<T, E = Error> = std::result::Result<T, E>;

/// The most bytes after a frame's head.
const BODY: usize = 8 << 10;
/// The most ports that a rank uses at once.
const MAX_RAILS: usize = 4;
/// Frames start on cache lines.
const LINE: usize = 64;
/// Room for any frame.
const SLOT: usize = BODY + LINE;
