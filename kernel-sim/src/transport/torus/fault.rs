//! What can be made to go wrong.

use super::{Link, MAX_NODES, SetupError, Shape, number};
use crate::Rank;
use rand::Rng;
use std::fmt;
use std::str::FromStr;

/// What a fault does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// `slow-link[=FROM[-TO]][:FACTOR]`: one link's rate is divided.
    SlowLink {
        /// The neighbour that the link leads to; the seed's choice if none.
        to: Option<Rank>,
        /// The divisor, 4 unless given.
        factor: u32,
    },
    /// `dead-link[=FROM[-TO]]`: one link carries nothing. Two nodes whose packet needs it lose
    /// each other.
    DeadLink {
        /// The neighbour that the link leads to; the seed's choice if none.
        to: Option<Rank>,
    },
    /// `lossy-link[=FROM[-TO]][:N]`: one link damages packets at random, and sends them again.
    LossyLink {
        /// The neighbour that the link leads to; the seed's choice if none.
        to: Option<Rank>,
        /// One packet in this many is damaged, 100 unless given.
        one_in: u32,
    },
    /// `dead-node[=NODE]`: the node and its peers lose each other. Its router still forwards.
    DeadNode,
    /// `delay[=NODE][:NS]`: each burst leaves the node late by a random time, but in order.
    Delay {
        /// The longest such time, 10 µs unless given.
        most_ns: u32,
    },
    /// `corrupt-byte[=NODE]`: one byte changes in the next data that the node sends or is sent.
    CorruptByte,
}

/// Some damage at some node, written as its [`Damage`] and then `@NS` unless it starts at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What happens.
    pub damage: Damage,
    /// Where; the seed's choice if none.
    pub node: Option<Rank>,
    /// From which virtual nanosecond.
    pub at: u64,
}

impl Fault {
    /// Checks the place against `shape`, and chooses what is left open.
    pub(super) fn place(&mut self, shape: Shape, random: &mut impl Rng) -> Result<(), SetupError> {
        let nodes = shape.nodes();
        let from = *(self.node).get_or_insert_with(|| random.random_range(0..nodes));
        if from >= nodes {
            return Err(SetupError(format!("a {shape} torus has no node {from}")));
        }
        if let Damage::SlowLink { to, .. }
        | Damage::DeadLink { to }
        | Damage::LossyLink { to, .. } = &mut self.damage
        {
            let to = *to.get_or_insert_with(|| {
                let other = (from + random.random_range(1..nodes)) % nodes;
                shape.first_link(from, other).expect("they differ").to
            });
            if shape.first_link(from, to) != Some(Link { from, to }) {
                return Err(SetupError(format!(
                    "nodes {from} and {to} of a {shape} torus are not neighbours"
                )));
            }
        }
        Ok(())
    }
}

/// Cuts `mark` and what follows it off `text`, and returns the latter.
fn suffix<'a>(text: &mut &'a str, mark: char) -> Option<&'a str> {
    let (rest, suffix) = text.split_once(mark)?;
    *text = rest;
    Some(suffix)
}

impl FromStr for Fault {
    type Err = SetupError;

    fn from_str(whole: &str) -> Result<Self, SetupError> {
        let read =
            |what, text: Option<&str>, range| text.map(|it| number(what, it, range)).transpose();
        let node =
            |text| Ok(read("a node", text, 0..=u64::from(MAX_NODES - 1))?.map(|it| it as Rank));
        let mut name = whole;
        let at = read("a fault's time", suffix(&mut name, '@'), 0..=u64::MAX)?.unwrap_or(0);
        let amount = suffix(&mut name, ':');
        let mut place = suffix(&mut name, '=');
        let to = place.as_mut().and_then(|place| suffix(place, '-'));
        let damage = match (name, to, amount) {
            ("slow-link", ..) => Damage::SlowLink {
                to: node(to)?,
                factor: read("a slow link's factor", amount, 1..=1000)?.unwrap_or(4) as u32,
            },
            ("dead-link", _, None) => Damage::DeadLink { to: node(to)? },
            ("lossy-link", ..) => Damage::LossyLink {
                to: node(to)?,
                one_in: read("a lossy link's N", amount, 2..=1_000_000_000)?.unwrap_or(100) as u32,
            },
            ("dead-node", None, None) => Damage::DeadNode,
            ("delay", None, _) => Damage::Delay {
                most_ns: read("a delay", amount, 0..=1_000_000_000)?.unwrap_or(10_000) as u32,
            },
            ("corrupt-byte", None, None) => Damage::CorruptByte,
            _ => {
                return Err(SetupError(format!(
                    "{whole:?} is not slow-link[=FROM-TO][:FACTOR], dead-link[=FROM-TO], \
                     lossy-link[=FROM-TO][:N], dead-node[=NODE], delay[=NODE][:NS] or \
                     corrupt-byte[=NODE], with an optional @NS"
                )));
            }
        };
        let node = node(place)?;
        Ok(Self { damage, node, at })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let marked = |mark, it: Option<u32>| it.map_or(String::new(), |it| format!("{mark}{it}"));
        let (name, to, amount) = match self.damage {
            Damage::SlowLink { to, factor } => ("slow-link", self.node.and(to), Some(factor)),
            Damage::DeadLink { to } => ("dead-link", self.node.and(to), None),
            Damage::LossyLink { to, one_in } => ("lossy-link", self.node.and(to), Some(one_in)),
            Damage::DeadNode => ("dead-node", None, None),
            Damage::Delay { most_ns } => ("delay", None, Some(most_ns)),
            Damage::CorruptByte => ("corrupt-byte", None, None),
        };
        let (node, to, amount) = (marked('=', self.node), marked('-', to), marked(':', amount));
        write!(f, "{name}{node}{to}{amount}@{}", self.at)
    }
}
