//! Which nodes are neighbours, and the route between two nodes.

use super::{SetupError, number};
use crate::Rank;
use derive_more::Display;
use itertools::Itertools;
use std::str::FromStr;

/// The most nodes in a torus.
pub const MAX_NODES: u32 = 1 << 20;
const MAX_DIMENSIONS: usize = 5;

/// The length of each dimension, written `8x8x16`. The first varies fastest: in three dimensions
/// the node at (x, y, z) is number x + y·X + z·X·Y.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{}", self.lengths().iter().format("x"))]
pub struct Shape {
    lengths: [u32; MAX_DIMENSIONS],
    dimensions: usize,
}

/// The wire from a node to a neighbour, written `5-6`. The way back is another link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{from}-{to}")]
pub struct Link {
    /// The node that it leaves.
    pub from: Rank,
    /// The node that it enters.
    pub to: Rank,
}

impl Shape {
    fn lengths(&self) -> &[u32] {
        &self.lengths[..self.dimensions]
    }

    /// The number of nodes: at least 2.
    pub fn nodes(&self) -> u32 {
        self.lengths().iter().product()
    }

    /// Each dimension's length, and the difference in number between neighbours along it.
    pub(super) fn axes(&self) -> impl Iterator<Item = (u32, u32)> {
        self.lengths().iter().scan(1, |stride, &length| {
            Some((length, std::mem::replace(stride, *stride * length)))
        })
    }

    /// The first link on the way to another node: along the first dimension in which the two
    /// differ, the shorter way round. On a tie even positions go up and odd ones down, which
    /// loads both directions alike.
    pub(super) fn first_link(&self, from: Rank, destination: Rank) -> Option<Link> {
        self.axes().find_map(|(length, stride)| {
            let (here, there) = (from / stride % length, destination / stride % length);
            let up = (there + length - here) % length;
            let goes_up = 2 * up < length || (2 * up == length && here % 2 == 0);
            let next = (here + if goes_up { 1 } else { length - 1 }) % length;
            let to = from - here * stride + next * stride;
            (up != 0).then_some(Link { from, to })
        })
    }

    /// The number of links from one node to another.
    pub fn hops(&self, from: Rank, to: Rank) -> u32 {
        let along = |(length, stride): (u32, u32)| {
            let apart = (from / stride % length).abs_diff(to / stride % length);
            apart.min(length - apart)
        };
        self.axes().map(along).sum()
    }

    /// The links from one node to another, in order.
    pub fn route(&self, from: Rank, to: Rank) -> impl Iterator<Item = Link> {
        let onward = move |link: &Link| self.first_link(link.to, to);
        std::iter::successors(self.first_link(from, to), onward)
    }
}

impl FromStr for Shape {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let (mut lengths, mut dimensions) = ([1; MAX_DIMENSIONS], 0);
        for part in text.split('x') {
            let too_many =
                || SetupError(format!("a torus has at most {MAX_DIMENSIONS} dimensions"));
            let length = lengths.get_mut(dimensions).ok_or_else(too_many)?;
            *length = number("each length in a shape", part, 1..=MAX_NODES.into())? as u32;
            dimensions += 1;
        }
        match lengths.into_iter().try_fold(1, u32::checked_mul) {
            Some(2..=MAX_NODES) => Ok(Self {
                lengths,
                dimensions,
            }),
            _ => Err(SetupError(format!("a torus has 2 to {MAX_NODES} nodes"))),
        }
    }
}
