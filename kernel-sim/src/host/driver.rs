//! A device as the table of files that a mount serves.

use super::{Bintime, Opening, User};
use nix::errno::Errno;

/// Who may use a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only the user who started the server.
    Owner,
    /// Every user.
    Everyone,
}

/// A device that can be mounted.
pub trait Driver: Send + Sync + Sized + 'static {
    /// Its files.
    const FILES: &[File<Self>];

    /// Decides whether `user` may open a command file, given the opens that there are.
    fn admit(&self, user: User, by_user: usize, by_all: usize) -> Result<(), Errno>;
}

/// One file of a device.
pub struct File<D> {
    /// Its name in the mounted directory.
    pub name: &'static str,
    /// What reading and writing it does.
    pub behaviour: Behaviour<D>,
}

/// Takes one write of text from a user.
pub type TextWriter<D> = fn(&D, User, &str) -> Result<(), Errno>;

/// What a file does. Only `Commands` may block: the others share one thread.
pub enum Behaviour<D> {
    /// A clock.
    Clock(fn(&D) -> &Bintime),
    /// Text, made for the opener's user whenever it is read from the start.
    Text(fn(&D, User) -> String, Option<TextWriter<D>>),
    /// Each write is a command. The function runs on a thread of its own, from open to close.
    Commands(fn(&D, Opening)),
}
