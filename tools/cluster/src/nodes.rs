//! Where a job's ranks are, and what to call them.

use itertools::Itertools;
use measure::host::Host;
use measure::pinning::Pinning;
use measure::record::Rank;
use measure::record::sweep::Member;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::hash::Hash;

/// The most names that one line spells out.
const MAX_LISTED: usize = 16;

/// Where one rank is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement {
    pub rank: Rank,
    node: String,
}

impl Placement {
    pub fn this(rank: u32) -> Self {
        let (host, pinning) = (Host::this(), Pinning::unpinned());
        Self {
            rank: Rank {
                rank,
                host,
                pinning,
            },
            node: kernel_sim::job::node_id(),
        }
    }

    /// The node without its network namespace: containers on one machine share its cores.
    fn machine(&self) -> &str {
        self.node.rsplit_once('-').map_or(&self.node, |it| it.0)
    }
}

/// Names each rank, and gives each node the number of its first rank.
pub fn members(ranks: &[Placement]) -> Vec<Member> {
    let namesakes = ranks.iter().counts_by(|it| &it.rank.host.name);
    let mut firsts = HashMap::new();
    let members = ranks.iter().zip(0..).map(|(it, rank)| Member {
        name: match namesakes[&it.rank.host.name] {
            1 => it.rank.host.name.clone(),
            _ => format!("{}/{rank}", it.rank.host.name),
        }
        .replace(char::is_control, "?"),
        node: *firsts.entry(&it.node).or_insert(rank),
        group: None,
    });
    members.collect()
}

/// The first rank of each node.
pub fn firsts(members: &[Member]) -> Vec<usize> {
    let is_first = |&rank: &usize| members[rank].node as usize == rank;
    (0..members.len()).filter(is_first).collect()
}

/// The ranks on machines that have more ranks than CPUs for them.
pub fn oversubscribed(ranks: &[Placement]) -> Vec<usize> {
    let machines = (0..ranks.len()).into_group_map_by(|&rank| ranks[rank].machine());
    let cpus = |&rank: &usize| ranks[rank].rank.pinning.cpus();
    let lacks_cpus = |on: &Vec<usize>| on.len() > on.iter().flat_map(cpus).unique().count();
    let ranks = machines.into_values().filter(lacks_cpus).flatten();
    ranks.sorted().collect()
}

/// The item that occurs most often; of several, the first.
pub fn commonest<T: Hash + Eq>(items: &[T]) -> Option<&T> {
    let counts = items.iter().counts();
    items.iter().rev().max_by_key(|item| counts[item])
}

/// The names of `ranks`, for a line of text.
pub fn list(members: &[Member], ranks: &[usize]) -> String {
    measure::words::list(ranks.iter().map(|&rank| &members[rank].name), MAX_LISTED)
}
