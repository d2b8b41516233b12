//! Pairing up the ranks of a job, across nodes where that is possible.

use super::pmi1::wire;
use super::{Job, JobError, Reports, Round, node_id};
use crate::Rank;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// One rank's part in the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    /// The rank at the other end.
    pub partner: Rank,
    /// Whether it has the ring; its partner then has the feed.
    pub has_ring: bool,
    /// Whether the two share a node, so that their data crosses no link.
    pub partner_is_on_node: bool,
    /// Its number among the ranks of its node, and how many those are.
    pub on_node: (usize, usize),
}

/// Why ranks could not agree.
#[derive(Debug, thiserror::Error)]
pub enum PairingError {
    /// The launcher failed us.
    #[error(transparent)]
    Job(#[from] JobError),
    /// The job has an odd number of ranks.
    #[error("{0} ranks cannot pair up: start an even number")]
    Odd(u32),
    /// Two ranks have different plans, or cannot understand each other.
    #[error("{0}")]
    Disagree(String),
}

/// What some consecutive ranks report.
#[derive(Serialize, Deserialize)]
struct Group {
    plan: String,
    /// For each run of ranks on one node: its length, and a hash of the node's name.
    runs: Vec<(usize, u64)>,
}

/// Pairs the job's ranks, which must all call this once with the same `plan`.
pub fn find_role(job: &Job, plan: &str) -> Result<Role, PairingError> {
    if !job.size().is_multiple_of(2) {
        return Err(PairingError::Odd(job.size()));
    }
    let node = BuildHasherDefault::<DefaultHasher>::new().hash_one(node_id());
    let (plan, runs) = (plan.to_owned(), vec![(1, node)]);
    let report = serde_json::to_string(&Group { plan, runs }).map_err(JobError::from)?;
    let mapping = Round("node").agree(job, Ok(report), |it| merge(it, job.size()))?;
    let mapping = mapping.map_err(PairingError::Disagree)?;
    let nodes = wire::node_map(&mapping, job.size()).ok_or(JobError::Protocol(mapping))?;
    Ok(pair_up(&nodes)[job.rank() as usize])
}

/// Makes one [`Group`] of several. Every rank reads the summary of all `size` ranks, so that one is
/// a PMI mapping, which stays short in a large job.
fn merge(reports: Reports, size: u32) -> Result<String, String> {
    let foreign = |error| JobError::Foreign(error).to_string();
    let (mut common, mut nodes) = (None, Vec::new());
    for (rank, report) in reports {
        let Group { plan, runs } = serde_json::from_str(report).map_err(foreign)?;
        if *common.get_or_insert_with(|| plan.clone()) != plan {
            let first = reports[0].0;
            return Err(format!(
                "ranks {first} and {rank} were started with different options"
            ));
        }
        for (ranks, node) in runs {
            nodes.extend(std::iter::repeat_n(node, ranks));
        }
    }
    if nodes.len() < size as usize {
        let runs = nodes.into_iter().dedup_with_count().collect();
        let plan = common.unwrap_or_default();
        return serde_json::to_string(&Group { plan, runs }).map_err(foreign);
    }
    let numbers: HashMap<_, _> = nodes.iter().unique().zip(0..).collect();
    let nodes = Vec::from_iter(nodes.iter().map(|node| numbers[node]));
    Ok(wire::mapping(&nodes))
}

/// Pairs an even number of ranks, given each one's node, with as many pairs across nodes as
/// there can be.
fn pair_up(nodes: &[u32]) -> Vec<Role> {
    let by_node = (0..nodes.len()).into_group_map_by(|&rank| &nodes[rank]);
    let groups = Vec::from_iter(by_node.into_values().sorted());
    let mut roles = vec![Role::default(); nodes.len()];
    for group in &groups {
        for (number, &rank) in group.iter().enumerate() {
            roles[rank].on_node = (number, group.len());
        }
    }
    // Ranks half the job apart in this order share a node only if it has over half the job.
    let order = groups.concat();
    let (feeds, rings) = order.split_at(order.len() / 2);
    for (&feed, &ring) in feeds.iter().zip(rings) {
        for (rank, partner) in [(feed, ring), (ring, feed)] {
            roles[rank].partner = partner as Rank;
            roles[rank].has_ring = rank == ring;
            roles[rank].partner_is_on_node = nodes[feed] == nodes[ring];
        }
    }
    roles
}

#[test]
fn as_many_pairs_as_possible_cross_nodes() {
    for (layout, on_one_node) in [
        ("ab", 0),
        ("aabb", 0),
        ("abab", 0),
        ("aabbcc", 0),
        ("aaab", 2),
        ("baaaac", 2),
        ("aaaa", 4),
    ] {
        let nodes: Vec<_> = layout.chars().map(u32::from).collect();
        let roles = pair_up(&nodes);
        for (rank, role) in roles.iter().enumerate() {
            let partner = &roles[role.partner as usize];
            assert_eq!(partner.partner as usize, rank, "{layout}");
            assert_ne!(partner.has_ring, role.has_ring, "{layout}");
            assert_eq!(
                role.partner_is_on_node,
                nodes[rank] == nodes[role.partner as usize]
            );
        }
        let within = roles.iter().filter(|role| role.partner_is_on_node).count();
        assert_eq!(within, on_one_node, "{layout}");
    }
}
