//! Where an open's endpoint comes from.

use crate::feed::{self, FED, FEED};
use crate::{Endpoint, FeedPlan, OpenError, open};
use kernel_sim::host::SpareCore;
use kernel_sim::job::Job;
use kernel_sim::job::pairing::{Role, find_role};
use kernel_sim::open::Options;
use kernel_sim::wait::Sleeper;
use kernel_sim::{Port, Rank};
use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::{fmt, io};

/// Where the programs that open a device run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Opener {
    /// In other processes, which sleep during a command.
    #[default]
    Mounted,
    /// In this process.
    InProcess,
}

/// Who the openers of a device talk to.
#[derive(Default)]
pub struct Peers {
    /// The opener's rank.
    pub rank: Rank,
    /// The number of ranks that the opener sees.
    pub size: u32,
    source: Source,
    opener: Opener,
    /// In a job the opens take turns with one endpoint, until one of them leaves slots in flight.
    endpoint: Mutex<Option<Endpoint>>,
    spare: Arc<SpareCore>,
    /// Locked while an open closes the job's endpoint.
    closing: Mutex<()>,
    /// Runs the partner's feed, until the partner has no more use for it.
    feed_thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
enum Source {
    /// The other ranks of a job.
    #[default]
    Job,
    /// Each open has a feed of its own, on a thread.
    Feeds(Options),
    /// The feed of this rank of the launcher's job. On our node its data crosses no link.
    Partner { rank: Rank, is_on_node: bool },
}

/// An open's hold on its endpoint's source.
pub(crate) struct Lease<'a> {
    pub spare: Arc<SpareCore>,
    /// Locked until the endpoint is back, since the next open may come before that.
    home: Option<MutexGuard<'a, Option<Endpoint>>>,
}

impl Lease<'_> {
    pub fn give_back(self, endpoint: Endpoint) {
        if let Some(mut home) = self.home {
            *home = Some(endpoint);
        }
    }
}

impl Peers {
    /// Outside a `job`, each open has a feed of its own. In one, the opener is its rank, or with a
    /// plan for a `feed`, the ranks pair up and feed each other.
    pub fn connect(
        job: Option<&Job>,
        feed: Option<FeedPlan>,
        options: Options,
        opener: Opener,
    ) -> Result<Self, OpenError> {
        match (job, feed) {
            (None, _) => Self::feeds(options, opener),
            (Some(job), None) => Ok(Self::job(Endpoint::new(transports::join(job, &options)?))),
            (Some(job), Some(plan)) => {
                let role = find_role(job, &format!("{plan:?}"))?;
                let ports = transports::join_crosswise(job, role.partner, &options)?;
                Self::partner(role.partner, role.partner_is_on_node, ports, plan, opener)
            }
        }
    }

    /// Each open is rank 1 of 2, with a feed of its own as rank 0.
    pub fn feeds(options: Options, opener: Opener) -> Result<Self, OpenError> {
        // A transport that cannot start should stop the server, not each open.
        open::pair(&options)?;
        Ok(Self::untried_feeds(options, opener))
    }

    pub(crate) fn untried_feeds(options: Options, opener: Opener) -> Self {
        Self {
            rank: FED,
            size: 2,
            source: Source::Feeds(options),
            opener,
            ..Self::default()
        }
    }

    /// A job's `rank`, with a `role` if it is fed. It serves `status` until it is
    /// [connected](Self::connect_as).
    pub(crate) fn unconnected(rank: Rank, size: u32, role: Option<Role>) -> Self {
        let (rank, size, source) = match role {
            None => (rank, size, Source::Job),
            Some(role) => {
                let (rank, is_on_node) = (role.partner, role.partner_is_on_node);
                (FED, 2, Source::Partner { rank, is_on_node })
            }
        };
        Self {
            rank,
            size,
            source,
            ..Self::default()
        }
    }

    /// Takes over the endpoint and the feed of `connected`.
    pub(crate) fn connect_as(&self, connected: Self) {
        let whole = "no holder panics";
        *self.endpoint.lock().expect(whole) = connected.endpoint.into_inner().expect(whole);
        *self.feed_thread.lock().expect(whole) = connected.feed_thread.into_inner().expect(whole);
    }

    /// The opener is the rank that `endpoint` is.
    pub fn job(endpoint: Endpoint) -> Self {
        Self {
            rank: endpoint.rank(),
            size: endpoint.size(),
            endpoint: Mutex::new(Some(endpoint)),
            ..Self::default()
        }
    }

    /// The opener is rank 1 over the second port, fed by the job's `rank`. That in turn is fed over
    /// the first.
    pub fn partner(
        rank: Rank,
        is_on_node: bool,
        ports: [Port; 2],
        plan: FeedPlan,
        opener: Opener,
    ) -> Result<Self, OpenError> {
        let spare = Arc::default();
        let (endpoint, thread) = start_feed(ports, plan, opener, &spare)?;
        Ok(Self {
            source: Source::Partner { rank, is_on_node },
            spare,
            feed_thread: Mutex::new(Some(thread)),
            ..Self::job(endpoint)
        })
    }

    /// Waits until the device is closed, and then leaves the job. Finished sends are delivered, and
    /// a partner is fed to its end.
    pub fn leave(&self) {
        if self.is_exclusive()
            && let Ok((endpoint, lease)) = self.lend(FeedPlan::default())
        {
            self.close(lease, endpoint);
        }
        drop(self.closing.lock());
        let thread = self.feed_thread.lock().expect("no holder panics").take();
        // If a feed's thread was the last to end, the exit handlers run on it.
        let running = thread.filter(|it| !it.is_finished());
        // A feed that panicked has said so, and its peer has lost it.
        let _ = running.map(JoinHandle::join);
    }

    /// Drops what holds the endpoint. That may wait long for a peer, and a program whose open
    /// waited meanwhile could not even be killed.
    pub(crate) fn close(&self, lease: Lease, holder: impl Sized) {
        let _closing = lease.home.is_some().then(|| self.closing.lock());
        drop(lease.home);
        drop(holder);
    }

    /// Takes back an endpoint whose lease has been dropped.
    pub(crate) fn put_back(&self, endpoint: Endpoint) {
        if self.is_exclusive() {
            *self.endpoint.lock().unwrap_or_else(PoisonError::into_inner) = Some(endpoint);
        }
    }

    /// Whether the opens take turns with one endpoint, as they do in a job.
    pub fn is_exclusive(&self) -> bool {
        !matches!(self.source, Source::Feeds(_))
    }

    /// The peer that is a feed, if one is.
    pub(super) fn feed(&self) -> Option<Rank> {
        (!matches!(self.source, Source::Job)).then_some(FEED)
    }

    pub(crate) fn lend(&self, plan: FeedPlan) -> Result<(Endpoint, Lease<'_>), Box<dyn Error>> {
        if let Source::Feeds(options) = &self.source {
            let spare = Arc::default();
            let started = start_feed(open::pair(options)?, plan, self.opener, &spare);
            let (mut endpoint, thread) = started.map_err(OpenError::from)?;
            if self.opener == Opener::InProcess {
                feed::join_on_drop(&mut endpoint, thread);
            }
            return Ok((endpoint, Lease { spare, home: None }));
        }
        let mut home = self.endpoint.lock().unwrap_or_else(PoisonError::into_inner);
        let left = "this rank has left the job: the device was closed with slots in flight";
        let endpoint = home.take().ok_or(left)?;
        let (spare, home) = (self.spare.clone(), Some(home));
        Ok((endpoint, Lease { spare, home }))
    }
}

impl fmt::Display for Peers {
    /// The first lines of `status`.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "rank {}\nsize {}", self.rank, self.size)?;
        match self.source {
            Source::Feeds(_) => writeln!(f, "feed own"),
            Source::Job => writeln!(f, "feed none"),
            Source::Partner { rank, is_on_node } => {
                let node = if is_on_node { "this" } else { "another" };
                writeln!(f, "feed rank {rank} on {node} node")
            }
        }
    }
}

/// Behind a mount a feed has little to do, so its thread is also the `spare` core that copies for
/// the opener.
fn start_feed(
    mut ports: [Port; 2],
    plan: FeedPlan,
    opener: Opener,
    spare: &Arc<SpareCore>,
) -> io::Result<(Endpoint, JoinHandle<()>)> {
    if opener == Opener::InProcess {
        kernel_sim::background::expect_desertion();
        return feed::start(ports, plan, || false);
    }
    let spare = spare.clone();
    // The client and the thread that takes its next command wake on whichever core will have them.
    ports[0].waiter().never_spin();
    feed::start(ports, plan, move || spare.help())
}
