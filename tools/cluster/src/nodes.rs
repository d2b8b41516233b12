//! Where a job's ranks are, and what to call them.

use measure::host::Host;
use measure::pinning::Pinning;
use measure::record::Rank;
use measure::record::sweep::Member;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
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
    let namesakes = tally(ranks.iter().map(|it| &it.rank.host.name));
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
    let mut cpus = HashMap::<_, HashSet<usize>>::new();
    for rank in ranks {
        cpus.entry(rank.machine())
            .or_default()
            .extend(rank.rank.pinning.cpus());
    }
    let counts = tally(ranks.iter().map(Placement::machine));
    let is_oversubscribed = |machine| counts[machine] > cpus[machine].len();
    Vec::from_iter((0..ranks.len()).filter(|&rank| is_oversubscribed(ranks[rank].machine())))
}

/// How often each item occurs.
pub fn tally<T: Hash + Eq>(items: impl IntoIterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}

/// The item that occurs most often; of several, the first.
pub fn commonest<T: Hash + Eq>(items: &[T]) -> Option<&T> {
    let counts = tally(items);
    items.iter().rev().max_by_key(|item| counts[item])
}

/// The names of `ranks`, for a line of text.
pub fn list(members: &[Member], ranks: &[usize]) -> String {
    let names = ranks.iter().take(MAX_LISTED);
    let names = Vec::from_iter(names.map(|&rank| members[rank].name.as_str())).join(", ");
    match ranks.len().saturating_sub(MAX_LISTED) {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}
