//! Why a measurement failed. An end that fails sends its error to the other end, type and all.

use crate::check::Damage;
use crate::side::Side;
use serde::{Deserialize, Serialize};
use std::fmt::Display;

/// Why a measurement failed.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// Something at this end, in a lower-case phrase.
    #[error("{0}")]
    Local(String),
    /// The queue pairs or the driver failed, perhaps because the other end did.
    #[error("{0}")]
    Transport(String),
    /// The other end failed.
    #[error("the {0} failed: {1}")]
    Remote(Side, Box<Error>),
    /// The other end's error, and what the transport then reported at this end.
    #[error("{0} (here: {1})")]
    Both(Box<Error>, String),
    /// The control channel to the other end broke.
    #[error("lost the {0}: {1}")]
    Disconnected(Side, String),
    /// The test was allowed only this many seconds.
    #[error("the test did not end in {0:.1} s (--peer-timeout sets the wait)")]
    TimedOut(f64),
    /// So many unreliable messages were lost that nothing could be measured.
    #[error("{0} of {1} messages were lost")]
    Lost(u64, u64),
    /// A message arrived damaged.
    #[error(transparent)]
    Damage(#[from] Box<Damage>),
}

/// A result with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// A problem at this end.
    pub fn local(problem: impl Display) -> Self {
        Self::Local(problem.to_string())
    }

    /// The message for a report that names the two ends itself.
    pub fn without_sides(&self) -> String {
        match self {
            Self::Remote(_, cause) => cause.without_sides(),
            Self::Both(cause, here) => match cause.without_sides() {
                cause if cause == *here => cause,
                cause => format!("{cause} (here: {here})"),
            },
            Self::Disconnected(_, why) => why.clone(),
            Self::Damage(damage) => format!("damaged data: {}", damage.details()),
            other => other.to_string(),
        }
    }
}

impl From<kernel_sim::queue_pair::Error> for Error {
    fn from(error: kernel_sim::queue_pair::Error) -> Self {
        Self::Transport(error.0)
    }
}

/// Fails with `problem` if `is_wrong`.
pub fn forbid(is_wrong: bool, problem: impl Display) -> Result<()> {
    match is_wrong {
        true => Err(Error::local(problem)),
        false => Ok(()),
    }
}
