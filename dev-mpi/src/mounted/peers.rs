//! Where an open's endpoint comes from.

use crate::{Endpoint, Envelope, Feed, FeedPlan, OpenError};
use kernel_sim::host::SpareCore;
use kernel_sim::open::Options;
use kernel_sim::wait::Sleeper;
use kernel_sim::{Port, Rank};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::{fmt, io};

const FEED: Rank = 0;
const FED: Rank = 1;

/// Who the openers of a device talk to.
pub struct Peers {
    source: Source,
    rank: Rank,
    size: u32,
    /// Locked while an open closes the job's endpoint.
    closing: Mutex<()>,
}

enum Source {
    /// Each open has a feed of its own, in the server.
    Feeds(Options),
    /// The opens take turns with one endpoint, until one of them leaves slots in flight.
    Job {
        endpoint: Box<Mutex<Option<Endpoint>>>,
        spare: Arc<SpareCore>,
        partner: Option<Partner>,
    },
}

/// The rank of the launcher's job whose feed is a device's rank 0.
#[derive(Clone, Copy, Debug)]
pub struct Partner {
    /// Its number in that job.
    pub rank: Rank,
    /// Whether it shares this node, so that its data crosses no link.
    pub is_on_node: bool,
}

/// Why an open has no endpoint.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoEndpoint {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("this rank has left the job: the device was closed with slots in flight")]
    Left,
}

/// An open's hold on its endpoint's source.
pub(super) struct Lease<'a> {
    pub spare: Arc<SpareCore>,
    /// Locked until the endpoint is back, since the next open may come before that.
    home: Option<MutexGuard<'a, Option<Endpoint>>>,
    closing: &'a Mutex<()>,
}

impl Lease<'_> {
    pub fn give_back(self, endpoint: Endpoint) {
        if let Some(mut home) = self.home {
            *home = Some(endpoint);
        }
    }

    /// Drops what holds the endpoint. That may wait long for a peer, and a program whose open
    /// waited meanwhile could not even be killed.
    pub fn close(self, holder: impl Sized) {
        let _closing = self.home.is_some().then(|| self.closing.lock());
        drop(self.home);
        drop(holder);
    }
}

/// The feed that a server runs for another rank's device.
pub struct PartnerFeed(JoinHandle<()>);

impl PartnerFeed {
    /// Waits until the other rank has no more use for it.
    pub fn finish(self) {
        // A feed that panicked has said so, and its peer has lost it.
        let _ = self.0.join();
    }
}

impl Peers {
    /// Each open is rank 1 of 2, with a feed of its own as rank 0.
    pub fn feeds(options: Options) -> Result<Self, OpenError> {
        // A transport that cannot start should stop the server, not each open.
        transports::group(2, &options)?;
        Ok(Self {
            source: Source::Feeds(options),
            rank: FED,
            size: 2,
            closing: Mutex::default(),
        })
    }

    /// The opener is the rank that `endpoint` is.
    pub fn job(endpoint: Endpoint) -> Self {
        Self::lending(endpoint, Arc::default(), None)
    }

    /// The opener is rank 1 over the second port, fed by `partner`, which in
    /// turn is fed over the first.
    pub fn partner(
        partner: Partner,
        ports: [Port; 2],
        plan: FeedPlan,
    ) -> Result<(Self, PartnerFeed), OpenError> {
        let (endpoint, spare, feed) = start_feed(ports, plan)?;
        Ok((
            Self::lending(endpoint, spare, Some(partner)),
            PartnerFeed(feed),
        ))
    }

    fn lending(endpoint: Endpoint, spare: Arc<SpareCore>, partner: Option<Partner>) -> Self {
        Self {
            rank: endpoint.rank(),
            size: endpoint.size(),
            closing: Mutex::default(),
            source: Source::Job {
                endpoint: Box::new(Mutex::new(Some(endpoint))),
                spare,
                partner,
            },
        }
    }

    /// The opener's rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks that the opener sees.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Waits until the device is closed, and then leaves the job. Finished sends are delivered.
    pub fn leave(&self) {
        if self.is_exclusive()
            && let Ok((endpoint, lease)) = self.lend(FeedPlan::default())
        {
            lease.close(endpoint);
        }
        drop(self.closing.lock());
    }

    pub(super) fn is_exclusive(&self) -> bool {
        matches!(self.source, Source::Job { .. })
    }

    /// The peer that is a feed, if one is.
    pub(super) fn feed(&self) -> Option<Rank> {
        (!matches!(self.source, Source::Job { partner: None, .. })).then_some(FEED)
    }

    pub(super) fn lend(&self, plan: FeedPlan) -> Result<(Endpoint, Lease<'_>), NoEndpoint> {
        let closing = &self.closing;
        match &self.source {
            Source::Feeds(options) => {
                let ports = transports::group(2, options).map_err(OpenError::from)?;
                let ports = ports.try_into().ok().expect("two ports");
                let (endpoint, spare, _) = start_feed(ports, plan).map_err(OpenError::from)?;
                Ok((
                    endpoint,
                    Lease {
                        spare,
                        home: None,
                        closing,
                    },
                ))
            }
            Source::Job {
                endpoint, spare, ..
            } => {
                let mut home = endpoint.lock().unwrap_or_else(PoisonError::into_inner);
                let endpoint = home.take().ok_or(NoEndpoint::Left)?;
                let (spare, home) = (spare.clone(), Some(home));
                Ok((
                    endpoint,
                    Lease {
                        spare,
                        home,
                        closing,
                    },
                ))
            }
        }
    }
}

impl fmt::Display for Peers {
    /// The first lines of `status`.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "rank {}\nsize {}", self.rank, self.size)?;
        match self.source {
            Source::Feeds(_) => writeln!(f, "feed own"),
            Source::Job { partner: None, .. } => writeln!(f, "feed none"),
            Source::Job {
                partner: Some(Partner { rank, is_on_node }),
                ..
            } => {
                let node = if is_on_node { "this" } else { "another" };
                writeln!(f, "feed rank {rank} on {node} node")
            }
        }
    }
}

/// Runs a feed over the first port until its peer is gone, and makes the second a fed endpoint.
/// A feed has little to do, so its thread also copies for the opener.
fn start_feed(
    ports: [Port; 2],
    plan: FeedPlan,
) -> io::Result<(Endpoint, Arc<SpareCore>, JoinHandle<()>)> {
    let [mut feeding, mut fed] = ports.map(Endpoint::new);
    // The client and the thread that takes its next command wake on whichever core will have them.
    feeding.port().waiter().never_spin();
    fed.expect_only(Envelope::new(FEED, 0));
    let (mut feed, spare) = (Feed::new(FED, plan)?, Arc::<SpareCore>::default());
    let helper = spare.clone();
    let run = move || feed.run_beside(&mut feeding, || helper.help());
    Ok((
        fed,
        spare,
        thread::Builder::new().name("feed".into()).spawn(run)?,
    ))
}
