//! The five commands, as the words that a program writes.

use crate::{MAX_SLOTS, Status};
use nix::errno::Errno;

/// One write to the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// `'r'`: registers a ring, in place of any earlier one.
    Register {
        /// Where the first slot is.
        address: u64,
        /// How many slots there are.
        count: u64,
    },
    /// `'g'`: starts every armed slot, and returns when all are done.
    Go,
    /// `'p'`: starts every armed slot, makes progress and returns.
    Poll,
    /// `'w'`: as `'p'`, but returns when one more slot is done or none is in flight.
    Wait,
    /// `'c'`: cancels the receives that are not yet matched.
    Cancel,
}

impl Command {
    /// Reads native words of 32 or 64 bits; the length tells which.
    pub fn parse(bytes: &[u8]) -> Result<Self, CommandError> {
        let word = |index: usize| match bytes.len() {
            4 | 12 => Ok(u32::from_ne_bytes(bytes.as_chunks().0[index]).into()),
            8 | 24 => Ok(u64::from_ne_bytes(bytes.as_chunks().0[index])),
            len => Err(CommandError::Length(len)),
        };
        let (verb, has_arguments) = (word(0)?, bytes.len() > 8);
        Ok(match (u8::try_from(verb), has_arguments) {
            (Ok(b'r'), true) => Self::Register {
                address: word(1)?,
                count: word(2)?,
            },
            (Ok(b'g'), false) => Self::Go,
            (Ok(b'p'), false) => Self::Poll,
            (Ok(b'w'), false) => Self::Wait,
            (Ok(b'c'), false) => Self::Cancel,
            (Ok(b'r' | b'g' | b'p' | b'w' | b'c'), _) => {
                return Err(CommandError::Length(bytes.len()));
            }
            _ => return Err(CommandError::Unknown(verb)),
        })
    }
}

/// Why a command failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    /// The write has the wrong length.
    #[error("bad command of {0} bytes: 'r' is three words of 32 or 64 bits, the others one")]
    Length(usize),
    /// The first word is no command.
    #[error("unknown command {0:#x}: the commands are 'r', 'g', 'p', 'w' and 'c'")]
    Unknown(u64),
    /// No ring is registered.
    #[error("no ring: write 'r' first")]
    NoRing,
    /// The ring is empty or too long.
    #[error("bad ring of {0} slots: a ring has 1 to {MAX_SLOTS}")]
    Count(u64),
    /// The ring is not aligned.
    #[error("the ring at {0:#x} is not 8-byte aligned")]
    Misaligned(u64),
    /// The ring cannot be read or written.
    #[error("bad ring address")]
    Fault,
    /// What the command would replace is in flight.
    #[error("slots are in flight")]
    Busy,
    /// A signal ended the wait. The slots stay in flight, and repeating the command resumes them.
    #[error("interrupted")]
    Interrupted,
    /// The command ran, and this is the first of its slots that failed.
    #[error("slot {index}: {status}")]
    Slot {
        /// The slot's place in the ring.
        index: usize,
        /// How it ended.
        status: Status,
    },
}

impl CommandError {
    /// What the write returns.
    pub fn errno(self) -> Errno {
        match self {
            Self::Fault => Errno::EFAULT,
            Self::Busy => Errno::EBUSY,
            Self::Interrupted => Errno::EINTR,
            Self::Slot { .. } => Errno::EIO,
            _ => Errno::EINVAL,
        }
    }
}

impl From<crate::Fault> for CommandError {
    fn from(_: crate::Fault) -> Self {
        Self::Fault
    }
}
