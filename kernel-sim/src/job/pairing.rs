//! Pairing up the ranks of a job, across nodes where that is possible.

use super::{Job, JobError, node_id};
use crate::Rank;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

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
    /// This rank's plan differs from rank 0's.
    #[error("ranks 0 and {0} were started with different options")]
    Disagree(usize),
}

/// Pairs the job's ranks, which must all call this once with the same `plan`. Only `root` does
/// work that grows with the job.
pub fn find_role(job: &Job, root: Rank, plan: &str) -> Result<Role, PairingError> {
    if !job.size().is_multiple_of(2) {
        return Err(PairingError::Odd(job.size()));
    }
    let ranks = job.gather("node", root, &(node_id(), plan.to_owned()))?;
    let (nodes, plans): (Vec<_>, Vec<_>) = ranks.into_iter().unzip();
    if let Some(rank) = plans.iter().position(|other| *other != plans[0]) {
        return Err(PairingError::Disagree(rank));
    }
    for (rank, role) in pair_up(&nodes).iter().enumerate() {
        let role = serde_json::to_vec(role).map_err(JobError::from)?;
        job.publish(&format!("role{rank}"), &role)?;
    }
    Ok(job.exchange(&format!("role{}", job.rank()), None, root..root + 1)?[0])
}

/// Pairs an even number of ranks, given each one's node, with as many pairs across nodes as
/// there can be.
fn pair_up(nodes: &[String]) -> Vec<Role> {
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
        let nodes: Vec<_> = layout.chars().map(String::from).collect();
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
