//! One row for each transport.

use kernel_sim::Rank;
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{self, Adapter};
use kernel_sim::transport::Transport;
use kernel_sim::transport::inventory::{Inventory, NetworkPort};
use kernel_sim::transport::topology::Route;
use kernel_sim::transport::torus;
use std::io;
use std::net::IpAddr;

/// Which ranks a transport can join.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those of one node. No link is crossed.
    Node,
    /// Those of any nodes.
    Cluster,
    /// Those of a model, inside one process and in virtual time.
    Model,
}

type Start = fn(Rank, u32, &Options) -> io::Result<Box<dyn Transport>>;
type OpenAdapter = fn(&Options) -> Result<Box<dyn Adapter>, queue_pair::Error>;
type Locate = fn(IpAddr) -> Result<(String, u8, Option<u8>), queue_pair::Error>;

/// What the tools and the driver know of a transport.
#[derive(Debug)]
pub struct Row {
    /// What [`Transport::name`] gives, and users choose it by.
    pub name: &'static str,
    /// Which ranks it can join.
    pub scope: Scope,
    /// Whether it drives a fast network's card. Unless told otherwise, a node uses only one such.
    pub needs_card: bool,
    /// Whether a job that names no transport starts it. It must then work, since a later row
    /// would quietly measure another network.
    pub is_default: fn(&Options) -> bool,
    /// Starts it for one rank of a job of some size.
    pub start: Start,
    /// Opens the hardware's own queue pairs. Without them, tools use software ones over a port.
    pub adapter: Option<OpenAdapter>,
    /// Finds the card, port and GID index that have one of this host's addresses.
    pub locate: Option<Locate>,
    /// Its ports, for `sweep` and `doctor`. Without this, each node has one that always works.
    pub ports: Option<Ports>,
    /// The route between two of the routers that its ports' inventory describes, for `sweep`.
    pub route: Option<Route>,
}

/// How to list a transport's ports, and to use one of them.
#[derive(Debug)]
pub struct Ports {
    /// Describes those that the options allow.
    pub list: fn(&Options) -> Inventory,
    /// Makes the options choose the port of that name.
    pub select: fn(&mut Options, &str),
}

impl Row {
    /// What this node has for the transport.
    pub fn inventory(&self, options: &Options) -> Inventory {
        match &self.ports {
            Some(ports) => (ports.list)(options),
            None => Inventory {
                ports: vec![NetworkPort::named(self.name, None)],
                ..Inventory::default()
            },
        }
    }
}

/// Every transport, fastest first.
pub const TABLE: &[Row] = &[
    Row {
        name: "shm",
        scope: Scope::Node,
        needs_card: false,
        is_default: |_| true,
        start: |rank, size, _| Ok(Box::new(shm::Shm::new(rank, size)?)),
        adapter: None,
        locate: None,
        ports: None,
        route: None,
    },
    Row {
        name: "ofi",
        scope: Scope::Cluster,
        needs_card: true,
        is_default: ofi::is_default,
        start: |rank, size, options| Ok(Box::new(ofi::Ofi::new(rank, size, options)?)),
        adapter: None,
        locate: None,
        ports: Some(Ports {
            list: ofi::inventory,
            select: |options, name| options.card = Some(name.into()),
        }),
        route: None,
    },
    Row {
        name: "verbs",
        scope: Scope::Cluster,
        needs_card: true,
        is_default: |options| verbs::has_card() || options.card.is_some(),
        start: |rank, size, options| Ok(Box::new(verbs::Verbs::new(rank, size, options)?)),
        adapter: Some(|options| Ok(Box::new(verbs::Card::open(options)?))),
        locate: Some(verbs::stream::locate),
        ports: Some(Ports {
            list: verbs::inventory,
            select: verbs::select,
        }),
        route: None,
    },
    Row {
        name: "tcp",
        scope: Scope::Cluster,
        needs_card: false,
        is_default: |_| true,
        start: |rank, size, options| Ok(Box::new(tcp::Tcp::new(rank, size, options)?)),
        adapter: None,
        locate: None,
        ports: Some(Ports {
            list: tcp::inventory,
            select: |options, name| options.interface = Some(name.into()),
        }),
        route: None,
    },
    Row {
        name: "torus",
        scope: Scope::Model,
        needs_card: false,
        is_default: |_| false,
        start: |_, _, _| {
            let why = "it is simulated inside one process: run testring --transport torus";
            Err(io::Error::other(why))
        },
        adapter: None,
        locate: None,
        ports: None,
        route: Some(torus::route),
    },
];

/// What a job that names no transport starts on this node, best first.
pub fn defaults(options: &Options) -> Vec<&'static Row> {
    let mut rows: Vec<&Row> = Vec::new();
    for row in TABLE {
        let is_second_card = row.needs_card && rows.iter().any(|it| it.needs_card);
        rows.extend((!is_second_card && (row.is_default)(options)).then_some(row));
    }
    rows
}

/// A name that no row has.
#[derive(Debug, thiserror::Error)]
#[error("no transport is named {0:?}: expected one of {names}", names = names())]
pub struct UnknownTransport(String);

/// The row that has this name.
pub fn named(name: &str) -> Result<&'static Row, UnknownTransport> {
    let row = TABLE.iter().find(|row| row.name == name);
    row.ok_or_else(|| UnknownTransport(name.into()))
}

/// Every name, as a list for people.
pub fn names() -> String {
    Vec::from_iter(TABLE.iter().map(|row| row.name)).join(", ")
}
