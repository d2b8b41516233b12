//! Serves a Plan 9-style device as a directory of files, through FUSE.
//!
//! A [`Driver`] is its state and a table of [`File`]s. The host mounts the table, gives each open
//! of a command file a thread, and lets that thread reach the opener's [`AddressSpace`] while the
//! opener is blocked in a write or a poll.
//!
//! Mounting needs the feature `fuse`. The clock and the text do not, as they also serve a device in
//! its program.

mod bintime;
#[cfg(feature = "fuse")]
mod client;
#[cfg(feature = "fuse")]
mod driver;
#[cfg(feature = "fuse")]
mod files;
#[cfg(feature = "fuse")]
mod follower;
#[cfg(feature = "fuse")]
mod handles;
#[cfg(feature = "fuse")]
mod mount;
#[cfg(feature = "fuse")]
mod opening;
#[cfg_attr(not(feature = "fuse"), allow(dead_code))]
mod space;
mod text;
#[cfg(feature = "fuse")]
mod window;
mod yama;

pub use bintime::{Bintime, ByteOrder};
pub use space::{AddressSpace, SpareCore};
pub use text::Text;
pub use yama::yama_obstacle;
#[cfg(feature = "fuse")]
pub use {
    client::{Client, ClientError},
    driver::{Access, Behaviour, Driver, File, TextWriter},
    mount::{Mount, MountError, MountState},
    opening::{Commands, Opening, Write},
    window::Window,
};

/// A user's number.
pub type User = u32;

/// A write by anyone but the opener.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "process {0} is not the program that opened the device: \
     after fork, exec or a change of user, open it again"
)]
pub struct NotOpener(pub u32);
