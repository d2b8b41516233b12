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
    /// The name that Slurm has for the node, which need not be its host name.
    slurm_name: Option<String>,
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
            slurm_name: std::env::var("SLURMD_NODENAME").ok(),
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

/// What Slurm calls each rank's node. A launcher other than `srun` may hand one node's variable to
/// all of them. Then, as without Slurm, it is the host name without its domain.
pub fn slurm_names(ranks: &[Placement]) -> Vec<String> {
    let nodes = ranks.iter().unique_by(|it| &it.node);
    let is_reliable = nodes.map(|it| &it.slurm_name).all_unique();
    let name = |it: &Placement| match &it.slurm_name {
        Some(name) if is_reliable => name.clone(),
        _ => without_domain(&it.rank.host.name).into(),
    };
    ranks.iter().map(name).collect()
}

/// A host name up to its first dot. An IP address stays whole.
pub fn without_domain(host: &str) -> &str {
    match host.split_once('.') {
        Some((name, _)) if host.parse::<std::net::IpAddr>().is_err() => name,
        _ => host,
    }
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

#[test]
fn slurms_names_are_believed_only_if_each_node_has_its_own() {
    let names = |variables: [Option<&str>; 3]| {
        let hosts = ["a.example.org", "a.example.org", "192.0.2.1"];
        let ranks = hosts.iter().zip(variables).map(|(&host, variable)| {
            let mut placement = Placement::this(0);
            (placement.rank.host.name, placement.node) = (host.into(), host.into());
            placement.slurm_name = variable.map(Into::into);
            placement
        });
        slurm_names(&ranks.collect_vec()).join(" ")
    };
    assert_eq!(names(["n1", "n1", "n2"].map(Some)), "n1 n1 n2");
    assert_eq!(names([Some("n1"); 3]), "a a 192.0.2.1");
    assert_eq!(names([None; 3]), "a a 192.0.2.1");
}
