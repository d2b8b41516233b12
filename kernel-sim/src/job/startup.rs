//! What a job needs of a launcher's protocol.

use crate::Rank;
use std::os::fd::BorrowedFd;
use std::{fmt, io};

/// A start-up protocol, such as PMI-1 or PMIx. [`Job`](super::Job) has the rules for each call.
pub trait Startup: fmt::Debug + Send + Sync {
    /// Stores a value. A key's owner, if it has one, is this rank.
    fn put(&self, key: Key, value: &[u8]) -> Result<(), JobError>;

    /// Waits for every rank, and makes what they have put visible.
    fn fence(&self) -> Result<(), JobError>;

    /// Waits for every rank. What they have put may stay where it is.
    fn barrier(&self) -> Result<(), JobError> {
        self.fence()
    }

    /// Reads a value. A missing one is an error.
    fn get(&self, key: Key) -> Result<Vec<u8>, JobError>;

    /// The launcher's number for the host of each of `size` ranks, if it tells.
    fn node_map(&self, size: u32) -> Result<Option<Vec<u32>>, JobError>;

    /// Leaves the job.
    fn finalize(&self) -> Result<(), JobError>;

    /// Whether [`finalize`](Self::finalize) waits for every rank.
    fn finalize_waits(&self) -> bool {
        false
    }

    /// Asks that the job end, even while another thread waits in a call.
    fn abort(&self, status: i32);

    /// The connection, if it speaks PMI-1, so that other processes can inherit it.
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// Names a value in the job's store. It displays as the key in a store that has one name space.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("{name}{}", owner.map_or(String::new(), |owner| format!("-{owner}")))]
pub struct Key<'a> {
    /// The rank that puts it. With none, only one rank of the job may use this name.
    pub owner: Option<Rank>,
    /// Its name.
    pub name: &'a str,
}

/// Why a rank could not join its job or use it.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    /// Several tasks were started, and each would take itself for the only one.
    #[error(
        "started by {0}, which offers neither PMI-1 nor PMIx: use srun --mpi=pmi2 or --mpi=pmix, \
         mpirun, mpiexec or devmpi run, or --local to test each node by itself"
    )]
    ForeignLauncher(&'static str),
    /// The launcher speaks PMIx, and its library cannot be loaded.
    #[error("started by a PMIx launcher, but {0}; or use srun --mpi=pmi2 or devmpi run")]
    NoPmix(String),
    /// One of the launcher's variables cannot be used.
    #[error("the launcher's variable {name} {problem}")]
    Variable {
        /// The variable.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// The rank lies outside the job.
    #[error("there is no rank {rank} in a job of {size}")]
    Rank {
        /// The rank given.
        rank: u32,
        /// The job's size.
        size: u32,
    },
    /// The connection failed, or finalizing has closed it.
    #[error("lost the launcher: {0}")]
    Connection(#[from] io::Error),
    /// The launcher's answer makes no sense.
    #[error("unexpected answer from the launcher: {0:.80}")]
    Protocol(String),
    /// The launcher answered with an error.
    #[error("the job's {what} failed: {reason}")]
    Refused {
        /// The operation.
        what: &'static str,
        /// The launcher's words.
        reason: String,
    },
    /// The key cannot travel over PMI.
    #[error("job key {0:?} is too long, or holds more than letters, digits and -_.:/")]
    BadKey(String),
    /// Another rank is another program, or another release.
    #[error("cannot understand another rank: {0}")]
    Foreign(#[from] serde_json::Error),
    /// Nobody put the key before the last fence.
    #[error("no rank has published {0:?}")]
    MissingKey(String),
}
