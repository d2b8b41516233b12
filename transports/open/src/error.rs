//! What can go wrong in opening a port.

use crate::table::UnknownTransport;
use kernel_sim::job::JobError;
use kernel_sim::open::BadChoice;
use std::io;

/// Why a port could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The launcher failed us.
    #[error(transparent)]
    Job(#[from] JobError),
    /// An environment variable's value makes no sense.
    #[error(transparent)]
    Choice(#[from] BadChoice),
    /// No transport has this name.
    #[error(transparent)]
    Unknown(#[from] UnknownTransport),
    /// A transport could not start.
    #[error("cannot start the {0} transport: {1}")]
    Transport(&'static str, io::Error),
    /// Another rank failed, or the ranks do not fit together.
    #[error("the job cannot start: {0}")]
    Refused(String),
}
