//! Opening ports: which transports a rank starts, and how it learns its peers' addresses.

use crate::error::OpenError;
use crate::table::{Row, Scope, TABLE, defaults, named};
use kernel_sim::job::{self, Job, Reports, Round};
use kernel_sim::open::Options;
use kernel_sim::transport::Transport;
use kernel_sim::{Port, Rank};

/// The ranks of a job must all have this version.
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Linux's name for the loopback interface.
const LOOPBACK: &str = "lo";

/// Each rank's version, choice of transport and node.
const PLACES: Round = Round("place");
/// Stands for the node in the summary of ranks that are not all on one.
const SEVERAL_NODES: &str = "several nodes";
/// Each rank's [`Port::card`].
const CARDS: Round = Round("port");

type Transports = Vec<Box<dyn Transport>>;

/// Starts the transport that was asked for, or else all that this node has, best first.
pub fn start(rank: Rank, size: u32, options: &Options) -> Result<Transports, OpenError> {
    let rows = match &options.transport {
        Some(name) => vec![named(name)?],
        None => defaults(options),
    };
    let start = |row: &Row| {
        (row.start)(rank, size, options).map_err(|error| OpenError::Transport(row.name, error))
    };
    rows.into_iter().map(start).collect()
}

/// Opens this rank's port. Every rank of the job must call this, once. If one fails, all do, with
/// its reason.
///
/// A job on one node listens on no network, unless the options name a transport and an interface.
pub fn join(job: &Job, options: &Options) -> Result<Port, OpenError> {
    let (rank, size, launcher) = (job.rank(), job.size(), job.clone());
    let transports = start_in(job, &[(rank, size)], options)?.remove(0);
    let directory = Box::new(move |peer| CARDS.report(&launcher, peer));
    Ok(Port::new(rank, size, transports, directory))
}

/// As [`join`], but opens ranks 0 and 1 of two jobs of two. In each, the other rank is a port of
/// `partner`'s. They have no further need of the launcher.
pub fn join_crosswise(job: &Job, partner: Rank, options: &Options) -> Result<[Port; 2], OpenError> {
    let mut transports = start_in(job, &[(0, 2), (1, 2)], options)?;
    let cards = CARDS.report(job, partner).map_err(OpenError::Refused)?;
    let (first, second) = cards.split_once('\n').unwrap_or_default();
    Ok([(0, second), (1, first)].map(|(rank, card)| {
        let card = card.to_owned();
        let directory = Box::new(move |_| Ok(card.clone()));
        Port::new(rank, 2, transports.remove(0), directory)
    }))
}

/// Opens every port of a job of `size` ranks inside this process. None listens on a network.
pub fn group(size: u32, options: &Options) -> Result<Vec<Port>, OpenError> {
    let mut options = within_node(options);
    options.interface = Some(LOOPBACK.into());
    let transports = (0..size).map(|rank| start(rank, size, &options));
    Ok(Port::introduce(transports.collect::<Result<_, _>>()?))
}

/// The options for ranks that share a node: no network but what was asked for.
fn within_node(options: &Options) -> Options {
    let mut options = options.clone();
    let local = TABLE.iter().find(|row| row.scope == Scope::Node);
    options.transport = options.transport.or(local.map(|row| row.name.into()));
    options.interface.get_or_insert(LOOPBACK.into());
    options
}

/// Starts one port's transports for each rank and size in `ports`, and publishes their cards, one
/// a line. If any rank of the job fails, all do.
fn start_in(
    job: &Job,
    ports: &[(Rank, u32)],
    options: &Options,
) -> Result<Vec<Transports>, OpenError> {
    let asked = options.transport.as_deref().unwrap_or("any");
    let place = format!("{VERSION} {asked} {}", job::node_id());
    let place = PLACES.agree(job, Ok(place), common_place)?;
    let place = place.map_err(OpenError::Refused)?;
    let options = match place.ends_with(SEVERAL_NODES) {
        true => options.clone(),
        false => within_node(options),
    };
    let started = ports
        .iter()
        .map(|&(rank, size)| start(rank, size, &options));
    let started: Result<Vec<_>, _> = started.collect();
    let cards = match &started {
        Ok(ports) => Ok(Vec::from_iter(ports.iter().map(|it| Port::card(it))).join("\n")),
        Err(error) => Err(error.to_string()),
    };
    let verdict = CARDS.agree(job, cards, |_| Ok(String::new()));
    let started = started?;
    verdict?.map(|_| started).map_err(OpenError::Refused)
}

/// The place of all these ranks, or why they cannot work together.
fn common_place(places: Reports) -> Result<String, String> {
    let field = |at: usize, index| places[at].1.splitn(3, ' ').nth(index).unwrap_or_default();
    let mismatch = |index| {
        let at = (1..places.len()).find(|&at| field(at, index) != field(0, index))?;
        Some((field(0, index), places[at].0, field(at, index)))
    };
    let (first, place) = &places[0];
    if let Some((ours, rank, theirs)) = mismatch(0) {
        return Err(format!(
            "rank {first} has devmpi {ours} and rank {rank} has {theirs}: run one build on every node"
        ));
    }
    if let Some((ours, rank, theirs)) = mismatch(1) {
        return Err(format!(
            "rank {first} asks for {ours} transport and rank {rank} for {theirs}: give all the same"
        ));
    }
    let (version, asked) = (field(0, 0), field(0, 1));
    match mismatch(2) {
        None => Ok(place.clone()),
        Some((_, rank, _)) if named(asked).is_ok_and(|row| row.scope == Scope::Node) => {
            Err(format!(
                "ranks {first} and {rank} are on different nodes, which {asked} cannot join: \
                 choose another transport, or none"
            ))
        }
        Some(_) => Ok(format!("{version} {asked} {SEVERAL_NODES}")),
    }
}
