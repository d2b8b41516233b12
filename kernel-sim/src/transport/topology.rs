//! How a transport describes a network in which each node has a router, such as a torus, so that
//! `sweep` can blame one link.

use super::inventory::Counter;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A router's place: a number for each dimension.
pub type Coordinates = Vec<u32>;

/// A node's router.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Router {
    /// Where it is. No two nodes have the same.
    pub coordinates: Coordinates,
    /// The length of each of the network's dimensions, for [`Route`].
    pub lengths: Vec<u32>,
    /// The links that leave it, working or not.
    pub links: Vec<Link>,
    /// Whether it chooses among routes by their load, so that [`Route`] cannot tell.
    pub is_adaptive: bool,
}

/// One direction of the wire between two routers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Link {
    /// What its router calls it, such as `x+`.
    pub direction: String,
    /// The router that it enters.
    pub to: Coordinates,
    /// Its counters of trouble, by name.
    pub counters: BTreeMap<String, (Counter, u64)>,
}

/// The routers that a packet enters on its way between two others, ending with the second.
pub type Route = fn(from: &Router, to: &Router) -> Vec<Coordinates>;
