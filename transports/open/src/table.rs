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
    defaults_in(TABLE, options)
}

/// Only the best of each kind: one for the node, one card, and one network that needs no card.
fn defaults_in<'a>(table: &'a [Row], options: &Options) -> Vec<&'a Row> {
    let kind = |row: &Row| (row.scope, row.needs_card);
    let mut rows: Vec<&Row> = Vec::new();
    for row in table {
        let has_better = rows.iter().any(|it| kind(it) == kind(row));
        rows.extend((!has_better && (row.is_default)(options)).then_some(row));
    }
    rows
}

/// The network between nodes that a tool measures when none is named: this node's fastest. It is
/// never `tcp`. A node that has no other gets a card's row, whose error says what is missing.
pub fn measured(options: &Options) -> &'static Row {
    measured_in(TABLE, options)
}

fn measured_in<'a>(table: &'a [Row], options: &Options) -> &'a Row {
    let is_fast = |row: &&Row| row.scope == Scope::Cluster && row.name != "tcp";
    let present = defaults_in(table, options).into_iter().find(is_fast);
    let card = table.iter().find(|row| row.adapter.is_some());
    present.or(card).expect("the table has a card")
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

#[test]
fn a_network_without_a_card_takes_the_place_of_tcp_if_it_comes_first() {
    let like = |name| Row {
        ports: None,
        ..*named(name).unwrap()
    };
    let chosen = |is_default| {
        let absent_card = Row {
            is_default: |_| false,
            ..like("verbs")
        };
        let own = Row {
            name: "dma",
            is_default,
            ..like("tcp")
        };
        let (table, options) = (
            [like("shm"), absent_card, own, like("tcp")],
            Options::default(),
        );
        let started = Vec::from_iter(defaults_in(&table, &options).iter().map(|it| it.name));
        (started, measured_in(&table, &options).name)
    };
    assert_eq!(chosen(|_| true), (vec!["shm", "dma"], "dma"));
    assert_eq!(chosen(|_| false), (vec!["shm", "tcp"], "verbs"));
}
