//! Opening an endpoint: as a rank of the launcher's job, or beside a feed.

use crate::{CommandError, Endpoint, FeedPlan, feed};
use kernel_sim::Port;
use kernel_sim::job::{Job, JobError, pairing::PairingError};
use kernel_sim::open::Options;

/// Why an endpoint or a ring could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The launcher cannot be talked to.
    #[error(transparent)]
    Job(#[from] JobError),
    /// The ranks could not pair up.
    #[error(transparent)]
    Pairing(#[from] PairingError),
    /// The port could not be opened.
    #[error(transparent)]
    Port(#[from] transports::OpenError),
    /// The feed could not start.
    #[error("cannot start the feed: {0}")]
    Feed(#[from] std::io::Error),
    /// The ring was refused.
    #[error(transparent)]
    Ring(#[from] CommandError),
}

/// Two ports in this process.
pub fn pair(options: &Options) -> Result<[Port; 2], OpenError> {
    let ports = transports::group(2, options)?;
    Ok(ports.try_into().ok().expect("two ports"))
}

impl Endpoint {
    /// Under a launcher, joins the job; every rank must do so, once. Otherwise this is rank 1 of
    /// 2, and rank 0 is the default feed, on a thread.
    pub fn open() -> Result<Self, OpenError> {
        let options = Options::from_environment().map_err(transports::OpenError::from)?;
        match Job::from_environment()? {
            Some(job) => Ok(Self::join(&job, &options)?),
            None => Self::with_feed(FeedPlan::default(), &options),
        }
    }

    /// Joins `job`, and [leaves](Job::leave) it when dropped.
    pub fn join(job: &Job, options: &Options) -> Result<Self, transports::OpenError> {
        let mut port = transports::join(job, options)?;
        // After a panic the launcher must see a crash.
        port.attach(scopeguard::guard_on_success(job.clone(), Job::leave));
        Ok(Self::new(port))
    }

    /// Rank 1 of 2, whose rank 0 is a feed on a thread.
    pub fn with_feed(plan: FeedPlan, options: &Options) -> Result<Self, OpenError> {
        let (mut endpoint, thread) = feed::start(pair(options)?, plan, || false)?;
        feed::join_on_drop(&mut endpoint, thread);
        Ok(endpoint)
    }
}
