//! Opening an endpoint: as a rank of the launcher's job, or beside a feed.

use crate::{CommandError, Endpoint, Envelope, Feed, FeedPlan, FeedThread};
use kernel_sim::job::{Job, JobError};
use kernel_sim::open::Options;

/// Why an endpoint or a ring could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The launcher cannot be talked to.
    #[error(transparent)]
    Job(#[from] JobError),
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

/// Leaves the job when dropped. After a panic it does not, so that the launcher sees a crash.
struct Membership(Job);

impl Drop for Membership {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // A launcher that is gone has nothing to be told.
            let _ = self.0.finalize();
        }
    }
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

    /// Joins `job`, and finalizes it when dropped.
    pub fn join(job: &Job, options: &Options) -> Result<Self, transports::OpenError> {
        let mut port = transports::join(job, options)?;
        port.attach(Membership(job.clone()));
        Ok(Self::new(port))
    }

    /// Rank 1 of 2, whose rank 0 is a feed on a thread.
    pub fn with_feed(plan: FeedPlan, options: &Options) -> Result<Self, OpenError> {
        let mut ports = transports::group(2, options)?.into_iter().map(Self::new);
        let (feed, mut endpoint) = ports.next().zip(ports.next()).expect("two ports");
        endpoint.expect_only(Envelope::new(0, 0));
        (endpoint.port()).attach(FeedThread::spawn(Feed::new(1, plan)?, feed)?);
        Ok(endpoint)
    }
}
