//! Which nodes are neighbours, and the route between two nodes.

use super::{SetupError, number};
use crate::Rank;
use crate::transport::topology::{Coordinates, Router};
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
    pub(super) fn lengths(&self) -> &[u32] {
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

    /// The links that begin a shortest way to another node: one along each dimension in which the
    /// two differ, the shorter way round. On a tie even positions go up and odd ones down, which
    /// loads both directions alike.
    pub(super) fn onward_links(&self, from: Rank, destination: Rank) -> impl Iterator<Item = Link> {
        self.axes().filter_map(move |(length, stride)| {
            let (here, there) = (from / stride % length, destination / stride % length);
            let up = (there + length - here) % length;
            let goes_up = 2 * up < length || (2 * up == length && here % 2 == 0);
            let next = (here + if goes_up { 1 } else { length - 1 }) % length;
            let to = from - here * stride + next * stride;
            (up != 0).then_some(Link { from, to })
        })
    }

    /// The first link of the route that takes the dimensions in order.
    pub(super) fn first_link(&self, from: Rank, destination: Rank) -> Option<Link> {
        self.onward_links(from, destination).next()
    }

    /// The direction of each link that leaves a node, such as `x+`, and the node that it enters.
    /// Up to three dimensions have Blue Gene/P's names, and more have Blue Gene/Q's.
    pub(super) fn neighbours(&self, node: Rank) -> impl Iterator<Item = (String, Rank)> {
        let names = if self.dimensions > 3 { "abcde" } else { "xyz" };
        let along = move |((length, stride), name): ((u32, u32), char)| {
            let here = node / stride % length;
            let steps: &[_] = match length {
                1 => &[],
                2 => &[[('+', 1)], [('-', 1)]][here as usize],
                _ => &[('+', 1), ('-', length - 1)],
            };
            let to = |step| node - here * stride + (here + step) % length * stride;
            Vec::from_iter(
                steps
                    .iter()
                    .map(|&(sign, step)| (format!("{name}{sign}"), to(step))),
            )
        };
        self.axes().zip(names.chars()).flat_map(along)
    }

    /// A node's position along each dimension.
    pub fn coordinates(&self, node: Rank) -> Coordinates {
        let along = |(length, stride): (u32, u32)| node / stride % length;
        self.axes().map(along).collect()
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

/// The torus's [`Route`](crate::transport::topology::Route).
pub fn route(from: &Router, to: &Router) -> Vec<Coordinates> {
    let (mut lengths, dimensions) = ([1; MAX_DIMENSIONS], from.lengths.len());
    lengths[..dimensions].copy_from_slice(&from.lengths);
    let shape = Shape {
        lengths,
        dimensions,
    };
    let [from, to] = [from, to].map(|router| {
        let axes = shape.axes().zip(&router.coordinates);
        axes.map(|((_, stride), position)| stride * position).sum()
    });
    let links = shape.route(from, to);
    links.map(|link| shape.coordinates(link.to)).collect()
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
