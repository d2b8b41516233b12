//! What two ends settle first: who they are, and the network that they measure.

use super::{End, Side};
use crate::{Error, Result, forbid};
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{Adapter, Limits, Software};
use kernel_sim::{Port, job};
use measure::host::{self, Host};
use measure::pinning::{self, Pinning};
use measure::record::{Rank, Record};
use nix::sched::sched_setaffinity;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use verbs::Card;

pub const VERBS: &str = "verbs";

/// What an end knows before it has heard from the other.
pub struct Arrival {
    /// Its own choices.
    pub network: Options,
    /// The transport when the client names none. Without either, the two take their best.
    pub default_transport: Option<&'static str>,
    /// Whether the card is the one that has `address`.
    pub by_address: bool,
    /// This end of the line between a server and a client.
    pub address: Option<IpAddr>,
    /// Where it runs.
    pub pinning: Pinning,
    /// A model's port, which is made beforehand.
    pub port: Option<Port>,
}

#[derive(Serialize, Deserialize)]
struct Introduction {
    tool: String,
    node: String,
    rank: Rank,
    transport: Option<String>,
    traffic_class: u8,
    service_level: u8,
    by_address: bool,
}

/// Two ends that have met.
pub struct Venue {
    tool: String,
    ours: Arrival,
    ranks: [Rank; 2],
    is_one_node: bool,
    is_modelled: bool,
}

impl Venue {
    /// Introduces the ends. The server takes the client's transport, and its traffic class and
    /// service level if it has none.
    pub async fn settle(end: &mut End, tool: &str, mut ours: Arrival) -> Result<Self> {
        let network = &mut ours.network;
        let default = ours.default_transport.filter(|_| end.side == Side::Client);
        let introduction = Introduction {
            tool: tool.into(),
            node: job::node_id(),
            rank: Rank {
                rank: end.side as u32,
                host: Host::this(),
                pinning: ours.pinning.clone(),
            },
            transport: network.transport.clone().or(default.map(Into::into)),
            traffic_class: network.traffic_class,
            service_level: network.service_level,
            by_address: ours.by_address,
        };
        let theirs = end.swap(&introduction).await?;
        let [mut client, mut server] = end.side.arrange(introduction, theirs);
        let cpus = cpus_of(&ours.pinning);
        let kernels = [&client, &server].map(|it| it.node.rsplit_once('-').map(|it| it.0));
        let may_collide = kernels[0] == kernels[1] && client.rank.pinning == server.rank.pinning;
        end.shares_core = may_collide && cpus == 1;
        // Ends that were to be pinned, and found only one core, can still have a thread each.
        let shares_threads = matches!(client.rank.pinning, Pinning::Bound { .. }) && cpus > 1;
        if may_collide && (ours.address.is_some() || shares_threads) {
            let pinning = keep_apart(end.side);
            let theirs = end.swap(&pinning).await?;
            [client.rank.pinning, server.rank.pinning] = end.side.arrange(pinning, theirs);
        }
        let (planned, served) = (&client.tool, &server.tool);
        forbid(
            planned != served,
            format_args!("the client runs {planned} but the server runs {served}"),
        )?;
        if let (Some(planned), Some(given)) = (&client.transport, &server.transport) {
            let problem = format_args!(
                "the server's --transport {given} contradicts the client's plan, which has {planned}"
            );
            forbid(planned != given, problem)?;
        }
        network.transport = client.transport.or(server.transport);
        // Otherwise the replies would miss the lossless queue.
        if network.traffic_class == 0 {
            network.traffic_class = client.traffic_class;
        }
        if network.service_level == 0 {
            network.service_level = client.service_level.min(15);
        }
        ours.by_address |= client.by_address;
        let is_one_node = client.node == server.node;
        let available = host::available_memory() / (1 + u64::from(is_one_node));
        end.memory_limit = end.memory_limit.min(available);
        Ok(Self {
            tool: tool.into(),
            is_modelled: ours.port.is_some(),
            ours,
            ranks: [client.rank, server.rank],
            is_one_node,
        })
    }

    /// A port on which the other end is the rank of its [`Side`].
    pub async fn port(&mut self, end: &mut End) -> Result<Port> {
        if let Some(port) = self.ours.port.take() {
            return Ok(port);
        }
        let mut network = self.ours.network.clone();
        forbid(
            !self.is_one_node && network.transport.as_deref() == Some("shm"),
            "the two ends are on different nodes, which shm cannot join",
        )?;
        // The data takes the network by which the user named the server, and no other is opened.
        let near = self.is_one_node.then(|| "lo".into());
        let named = self.ours.address.and_then(interface_of);
        network.interface = network.interface.or(named).or(near);
        let transports = transports::start(end.side as u32, 2, &network);
        let transports = transports.map_err(Error::here)?;
        let card = end.swap(&Port::card(&transports)).await?;
        let directory = Box::new(move |_| Ok(card.clone()));
        Ok(Port::new(end.side as u32, 2, transports, directory))
    }

    /// The card itself, or software queue pairs on any other transport. Its limits are the lesser
    /// of the two ends', after each has lowered its own.
    pub async fn adapter(
        &mut self,
        end: &mut End,
        lower: impl FnOnce(&mut Limits),
    ) -> Result<(Box<dyn Adapter>, Limits)> {
        let adapter: Box<dyn Adapter> = match self.ours.network.transport.as_deref() {
            Some(VERBS) => Box::new(self.card().map_err(|error| {
                let remedy = "to measure without a card, use --transport tcp";
                Error::Here(format!("cannot use verbs: {error}; {remedy}"))
            })?),
            _ => {
                let port = self.port(end).await?;
                Box::new(Software::new(port, end.side.other() as u32)?)
            }
        };
        let mut limits = adapter.limits();
        lower(&mut limits);
        let ours = (limits.mtu, limits.message, limits.depth, limits.reads);
        let (mtu, message, depth, reads) = end.swap(&ours).await?;
        let limits = Limits {
            mtu: mtu.min(limits.mtu).max(256),
            message: message.min(limits.message),
            depth: depth.min(limits.depth).max(2),
            reads: reads.min(limits.reads),
        };
        Ok((adapter, limits))
    }

    fn card(&self) -> Result<Card> {
        let mut network = self.ours.network.clone();
        if let Some(address) = self.routed_address() {
            let (card, port, gid_index) = verbs::card_for(address)?;
            if let Some(named) = network.card.as_ref().filter(|named| **named != card) {
                let problem = format!("the route from {address} is by {card}, not {named}");
                return Err(Error::Here(problem));
            }
            (network.card, network.card_port) = (Some(card), Some(port));
            network.gid_index = network.gid_index.or(gid_index);
        }
        Ok(Card::open(&network)?)
    }

    fn routed_address(&self) -> Option<IpAddr> {
        let is_verbs = self.ours.network.transport.as_deref() == Some(VERBS);
        (self.ours.address).filter(|_| self.ours.by_address && is_verbs)
    }

    /// A record with no points yet. Its notes are what a reader must know about the figures.
    pub fn record(&self, transport: &str, settings: &[(&str, String)], memory: &str) -> Record {
        let mut record = Record::new(&self.tool, transport, memory);
        record.ranks = self.ranks.to_vec();
        let named = settings
            .iter()
            .map(|(name, it)| (name.to_string(), it.clone()));
        record.transport.settings = named.collect();
        let is_emulated = settings.contains(&("emulated", "true".into()));
        record.simulated = self.is_modelled || is_emulated;
        let notes = [
            (self.is_one_node && !self.is_modelled)
                .then(|| "both ends are on one node: no link need have been crossed".into()),
            (self.is_modelled).then(|| "simulated: these times come from a model".into()),
            is_emulated
                .then(|| "emulated: the card is software, and its times are no card's".into()),
            (self.routed_address())
                .map(|it| format!("card and GID chosen by the route from {it}, without rdma_cm")),
        ];
        record.notes.extend(notes.into_iter().flatten());
        record
    }
}

fn cpus_of(pinning: &Pinning) -> usize {
    match pinning {
        Pinning::Pinned { .. } => 1,
        Pinning::Bound { cpus } | Pinning::Unpinned { cpus } => cpus.len(),
    }
}

/// Keeps this end to every other one of its CPUs, by whole cores if it has several. The kernel
/// likes to wake a socket's reader on the writer's CPU, where each would spin in the other's way.
fn keep_apart(side: Side) -> Pinning {
    let mut cores = pinning::allowed_cores().unwrap_or_default();
    if let [threads] = &cores[..] {
        cores = threads.iter().map(|&cpu| vec![cpu]).collect();
    }
    let ours: Vec<_> = cores
        .into_iter()
        .skip(side as usize)
        .step_by(2)
        .flatten()
        .collect();
    // An empty set is refused like any other failure, which leaves this end where it was.
    let _ = pinning::cpu_set(&ours).and_then(|set| sched_setaffinity(Pid::from_raw(0), &set));
    super::unpinned()
}

fn interface_of(address: IpAddr) -> Option<String> {
    let mut interfaces = nix::ifaddrs::getifaddrs().ok()?;
    let found = interfaces.find(|interface| {
        interface.address.is_some_and(|it| match address {
            IpAddr::V4(address) => it.as_sockaddr_in().is_some_and(|it| it.ip() == address),
            IpAddr::V6(address) => it.as_sockaddr_in6().is_some_and(|it| it.ip() == address),
        })
    });
    found.map(|interface| interface.interface_name)
}
