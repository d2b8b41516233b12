//! Operations and their completions, shaped like those of verbs, and the keys to a peer's regions.

use crate::transport::{Access, AtomicOp, Token};
use std::fmt;

/// A byte in a registered region, ours or the peer's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The region's index, in the order that its owner registered them.
    pub region: u8,
    /// From the region's start.
    pub offset: usize,
}

/// What a [`Work`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Operation {
    /// Fills the peer's next receive.
    Send,
    /// Writes to the peer's region, unannounced: a put. A peer that sees the last byte sees them all.
    Write(Place),
    /// Writes, then completes the peer's next receive with this number.
    WriteImmediate(Place, u32),
    /// Reads from the peer's region: a get.
    Read(Place),
    /// Changes an aligned word of the peer's region, and stores its old value in our 8 bytes.
    Atomic(Place, AtomicOp),
}

impl Operation {
    /// Where it touches the peer's region, and the access that it needs there.
    #[inline(always)]
    pub fn remote(self) -> Option<(Place, Access)> {
        match self {
            Self::Send => None,
            Self::Write(to) | Self::WriteImmediate(to, _) => Some((to, Access::Write)),
            Self::Read(from) => Some((from, Access::Read)),
            Self::Atomic(at, _) => Some((at, Access::All)),
        }
    }
}

/// One operation for a send queue.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// Comes back in its completion.
    pub id: u64,
    /// What to do.
    pub operation: Operation,
    /// Our bytes: the source, or a read's sink. Leave them alone until it is finished.
    pub local: Place,
    /// Their length.
    pub len: usize,
    /// Whether it makes a completion, which also finishes all earlier work on its queue pair.
    pub signalled: bool,
}

/// Room for one incoming message.
#[derive(Clone, Copy, Debug)]
pub struct Receive {
    /// Comes back in its completion.
    pub id: u64,
    /// Where it lands.
    pub local: Place,
    /// The room there, with the header on UD. A write with immediate needs none.
    pub len: usize,
}

/// What a completion finishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finished {
    /// A signalled [`Work`].
    Work,
    /// A [`Receive`].
    Receive {
        /// The bytes sent or written, and on UD the header too.
        len: usize,
        /// The number of a write with immediate.
        immediate: Option<u32>,
    },
}

/// One entry of the completion queue. Each queue's entries come in the order posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The work's or the receive's. Implementations keep its low 48 bits at least.
    pub id: u64,
    /// The index of its queue pair.
    pub pair: u32,
    /// What it finishes.
    pub finished: Finished,
}

/// What went wrong, in a lower-case phrase. The queue pairs are then useless until opened again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl Error {
    /// A result that fails for this reason.
    #[inline(always)]
    pub fn refuse<T>(why: impl fmt::Display) -> Result<T, Self> {
        std::hint::cold_path();
        Err(Self(why.to_string()))
    }
}

/// A registered region, as the peer knows it. It travels as text with no white space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// The region's length in bytes.
    pub size: u64,
    /// What the peer may do to it.
    pub access: Access,
    /// None unless the network can reach it without the owner's help.
    pub token: Option<Token>,
}

impl Key {
    /// Reads what [`Display`](fmt::Display) wrote, which may be junk by now.
    pub fn parse(text: &str) -> Option<Self> {
        let fields = text.split(',').map(|field| field.parse().ok());
        let fields: Vec<u64> = fields.collect::<Option<_>>()?;
        let (&[size, access], token) = fields.split_first_chunk()?;
        let accesses = [Access::Local, Access::Read, Access::Write, Access::All];
        Some(Self {
            size,
            access: accesses.into_iter().find(|&it| it as u64 == access)?,
            token: token.try_into().ok(),
        })
    }

    /// Whether an operation that needs `access` may touch `len` bytes at `offset`.
    #[inline(always)]
    pub fn allows(&self, access: Access, offset: u64, len: usize) -> bool {
        (self.access == access || self.access == Access::All)
            && (offset <= self.size && len as u64 <= self.size - offset)
            && (access != Access::All || len == 8 && offset.is_multiple_of(8))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{},{}", self.size, self.access as u8)?;
        (self.token.iter().flatten()).try_for_each(|word| write!(f, ",{word}"))
    }
}
