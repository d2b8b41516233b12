//! The one interface that every network implements.

mod interface;
pub mod torus;
mod traffic;

pub use traffic::Traffic;

pub use interface::{
    Completions, Header, MIN_SEND_LIMIT, Offer, Path, Transfer, TransferError, Transport,
};
use nix::sys::eventfd::{EfdFlags, EventFd};

/// A descriptor that a listener holds in reserve, so that it can still refuse a connection when the
/// process has run out.
pub fn spare_descriptor() -> nix::Result<EventFd> {
    EventFd::from_flags(EfdFlags::EFD_CLOEXEC)
}
