//! A sweep in the result record. A million directed pairs are too many for a point each, so the
//! values stand in matrices.

use std::collections::BTreeMap;

pub use crate::matrix::Matrix;
use kernel_sim::transport::Traffic;
use kernel_sim::transport::inventory::Identity;
use serde::{Deserialize, Serialize};

/// The text of the fault that a sweep has until it has finished.
pub const UNFINISHED: &str = "cluster: the sweep did not finish";

/// What `devmpi sweep` measured and concluded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    /// The verdict in one line. The sweep passed if it has no `faults`.
    pub verdict: String,
    /// What is wrong.
    pub faults: Vec<Fault>,
    /// The hosts that are to blame, by the names that Slurm has for them. Older records have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drain: Vec<String>,
    /// The share of all pairs that was tested, from 0 to 1.
    pub coverage: f64,
    /// The ranks, in order.
    pub members: Vec<Member>,
    /// One for each port of a node: every node's first port, then every node's second.
    pub rails: Vec<Rail>,
}

impl Sweep {
    /// Whether it ran to its end. If not, its faults may not have been retested.
    pub fn is_finished(&self) -> bool {
        self.faults.iter().all(|fault| fault.text != UNFINISHED)
    }

    /// A matrix's values that crossed a link; or all of them, in a sweep of one node.
    pub fn over_links(&self, matrix: &Matrix) -> impl Iterator<Item = (usize, usize, f64)> {
        self.keep_links(matrix.values())
    }

    /// The same for any `values`, each after its sender and its receiver.
    pub fn keep_links(
        &self,
        values: impl Iterator<Item = (usize, usize, f64)>,
    ) -> impl Iterator<Item = (usize, usize, f64)> {
        let node = |rank: usize| self.members.get(rank).map(|member| member.node);
        let is_one_node = (0..self.members.len()).all(|rank| node(rank) == node(0));
        let crosses = move |(from, to)| is_one_node || from != to;
        values.filter(move |it| node(it.0).zip(node(it.1)).is_some_and(crosses))
    }
}

/// One rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Its host name, with its rank if others have that host name. No two members share a name.
    pub name: String,
    /// Members with the same number share a node, and their data crosses no link.
    pub node: u32,
    /// Its switch, from `--groups`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl Member {
    /// Its name without its rank.
    pub fn host(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }
}

/// The ports that were tested against each other, and their values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rail {
    /// Each rank's port; `None` for a rank that has none on this rail.
    pub ports: Vec<Option<Port>>,
    /// In bytes a second. It is 0 where the test failed.
    pub bandwidth: Matrix,
    /// Half a typical round trip, in nanoseconds. The sender is the rank that started it.
    pub latency: Matrix,
    /// The judgement of each path: a row for each sender, with a [`Mark::letter`] for each cell of
    /// `bandwidth`, or a space where there was no test. Older records have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<String>,
    /// The paths that stalled or needed a retransmission.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub troubled: Vec<PathCounts>,
}

impl Rail {
    /// The judgement of the path from rank `from` to rank `to`.
    pub fn mark(&self, from: usize, to: usize) -> Option<Mark> {
        let position = self.bandwidth.position(from, to)?;
        let letter = char::from(*self.marks.get(from)?.as_bytes().get(position)?);
        Mark::ALL.into_iter().find(|mark| mark.letter() == letter)
    }

    /// Gives each tested path among that many `ranks` the `mark` of its sender and receiver.
    pub fn set_marks(&mut self, ranks: usize, mark: impl Fn(usize, usize) -> Mark) {
        let letter =
            |from, (to, value): (_, Option<_>)| value.map_or(' ', |_| mark(from, to).letter());
        let row = |from| String::from_iter(self.bandwidth.row(from).map(|it| letter(from, it)));
        self.marks = (0..ranks).map(row).collect();
    }
}

/// What a sweep concluded about one path, from best to worst. It displays as in a map's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Mark {
    /// It is part of no fault.
    Good,
    /// Its pair was bad in its round, and is part of no fault.
    #[display("good on a retest")]
    Recovered,
    /// Too much latency.
    #[display("high latency")]
    Late,
    /// Too little bandwidth.
    Slow,
    /// Bad at times.
    Flapping,
    /// It loses packets.
    Lossy,
    /// Unreachable, or it damaged data.
    Failed,
}

impl Mark {
    /// Every mark.
    pub const ALL: [Self; 7] = {
        use Mark::*;
        [Good, Recovered, Late, Slow, Flapping, Lossy, Failed]
    };

    /// How it is drawn in text, and stored.
    pub fn letter(self) -> char {
        b".o*#~%X"[self as usize].into()
    }

    /// Whether the path is part of a fault. A sweep that has such a path has failed.
    pub fn is_fault(self) -> bool {
        self > Self::Recovered
    }
}

impl From<Symptom> for Mark {
    fn from(symptom: Symptom) -> Self {
        match symptom {
            Symptom::Latency => Self::Late,
            Symptom::Bandwidth => Self::Slow,
            Symptom::Flapping => Self::Flapping,
            Symptom::Loss => Self::Lossy,
            _ => Self::Failed,
        }
    }
}

/// What the network had to repair on one path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathCounts {
    /// The sending rank.
    pub from: usize,
    /// The receiving rank.
    pub to: usize,
    /// The sums over its tests.
    #[serde(flatten)]
    pub counts: Traffic,
}

/// A card's port or a network interface.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// Such as `mlx5_0:1` or `eth0`.
    pub name: String,
    /// The bytes a second that it can carry, where that is known.
    pub rate: Option<f64>,
    /// Its error and retransmission counters, before and after.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, [u64; 2]>,
    /// Its hardware. Older records have none.
    #[serde(default, skip_serializing_if = "Identity::is_empty")]
    pub identity: Identity,
    /// What a command needs to use it as the sweep did, such as `gid_index` or `address`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

impl Port {
    /// The counters that rose during the sweep, and by how much.
    pub fn rose(&self) -> BTreeMap<String, u64> {
        let risen = self.counters.iter().filter(|(_, it)| it[1] > it[0]);
        let rises = risen.map(|(name, [before, after])| (name.clone(), after - before));
        rises.collect()
    }
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// What kind of part is to blame.
    pub culprit: Culprit,
    /// Its ranks. For a link or a direction, the sending end is first. A node that is
    /// missing from the job has none.
    pub ranks: Vec<u32>,
    /// The rail, if the fault is on one alone.
    pub rail: Option<usize>,
    /// How it shows.
    pub symptom: Symptom,
    /// All of this in one line, with names and values.
    pub text: String,
    /// What a vendor will ask for. Older records have none.
    #[serde(default, skip_serializing_if = "Evidence::is_empty")]
    pub evidence: Evidence,
}

/// The hardware behind a fault, and how to see the fault again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// Both ends of a typical bad path. If one of them is to blame, it is first.
    pub ports: Vec<PortEvidence>,
    /// In the order in which to start them: ours, then stock perftest's.
    pub commands: Vec<Command>,
}

/// One port of a fault.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PortEvidence {
    /// Its host's name.
    pub host: String,
    /// Such as `mlx5_0:1` or `eth0`.
    pub port: String,
    /// Its hardware.
    pub identity: Identity,
    /// The counters that rose during the sweep, and by how much.
    pub rose: BTreeMap<String, u64>,
}

/// One end of a test that shows a fault.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// Whose it is: `devmpi` or `perftest`.
    pub suite: String,
    /// Where to run it.
    pub host: String,
    /// The command, quoted for a POSIX shell.
    pub line: String,
}

impl Evidence {
    fn is_empty(&self) -> bool {
        self.ports.is_empty() && self.commands.is_empty()
    }
}

/// The kinds of part that a fault is blamed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Culprit {
    /// Everything alike.
    Cluster,
    /// A group of `--groups`.
    Switch,
    /// A node, on all of its ports.
    Node,
    /// One of a node's several ports.
    Port,
    /// A wire between two routers, in a network that describes them.
    Link,
    /// The path between two nodes, both ways.
    Pair,
    /// The path between two nodes, one way.
    Direction,
}

/// The ways in which a fault shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Symptom {
    /// The transport or a port is not there.
    Missing,
    /// The test failed, or did not end by its deadline.
    Unreachable,
    /// A byte arrived wrong.
    Corrupt,
    /// Packets are lost although nothing is congested.
    Loss,
    /// Some tests are bad and others good, although nothing is congested.
    Flapping,
    /// Too little bandwidth.
    Bandwidth,
    /// Too much latency.
    Latency,
    /// Error counters rose.
    Errors,
    /// A port's MTU or link rate differs from the others'.
    Mismatch,
    /// A card's PCIe link is narrower or slower than it should be, and holds its port back.
    Pcie,
}
