//! A message's rank and tag, and how a request ended.

use crate::error::Result;
use std::cell::Cell;

/// The value of the attribute `MPI_TAG_UB`.
pub const MAX_TAG: u32 = (1 << 30) - 1;

/// The other end of a message. The call that takes it checks that the rank exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// A rank of the communicator.
    Rank(usize),
    /// `MPI_ANY_SOURCE`.
    Any,
    /// `MPI_PROC_NULL`.
    Null,
}

/// A message's tag. The call that takes it checks it against [`MAX_TAG`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// That number.
    Is(u32),
    /// `MPI_ANY_TAG`.
    Any,
}

/// Gives `tag` back, unless it is above [`MAX_TAG`].
#[inline(always)]
pub fn check_tag(tag: u32) -> Result<u32> {
    let given = tag.cast_signed();
    ensure!(
        tag <= MAX_TAG,
        Tag,
        "tag {given} is not from 0 to {MAX_TAG}"
    );
    Ok(tag)
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The sender of a received message.
    pub source: Peer,
    /// Its tag.
    pub tag: Tag,
    /// Its length when packed.
    pub bytes: u64,
    /// Whether the request was cancelled in time.
    pub is_cancelled: bool,
}

impl Status {
    /// That of anything that receives no message.
    pub const EMPTY: Self = Self::of_bytes(0);

    /// That of a receive from [`Peer::Null`].
    pub const FROM_NOBODY: Self = Self {
        source: Peer::Null,
        ..Self::EMPTY
    };

    /// That of a transfer with no sender, such as a file's.
    pub const fn of_bytes(bytes: u64) -> Self {
        Self {
            source: Peer::Any,
            tag: Tag::Any,
            bytes,
            is_cancelled: false,
        }
    }
}

/// Where a status goes. Many callers ignore it, and then it is not worked out.
pub trait Report: Copy {
    /// Takes the status, if it is wanted.
    fn report(self, status: impl FnOnce() -> Status);

    /// Takes the status of a null request.
    fn report_null(self) {
        self.report(|| Status::EMPTY);
    }
}

impl Report for () {
    #[inline(always)]
    fn report(self, _: impl FnOnce() -> Status) {}
}

impl Report for &Cell<Status> {
    fn report(self, status: impl FnOnce() -> Status) {
        self.set(status());
    }
}
