//! One sweep, reduced to three values for each port.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::metric::Metric;
use crate::record::Record;
use crate::record::sweep::{Culprit, Mark, Member, Sweep};
use crate::words;

/// Up to here, the latency of ranks that sleep tells where the scheduler woke them.
pub const WAKING_NS: f64 = 100e3;
/// How the note of a sweep whose ranks slept begins.
const SLEPT: &str = "ranks outnumber cores";

/// What a port is called from night to night, whatever its rank.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortName {
    /// Its node.
    pub host: String,
    /// Such as `mlx5_0:1` or `eth0`.
    pub port: String,
}

impl PortName {
    /// The [`host`](Self::host) of each of `members`. It has a rank only if nodes share the name.
    pub fn hosts(members: &[Member]) -> Vec<&str> {
        let firsts = || members.iter().unique_by(|member| member.node);
        let namesakes = firsts().counts_by(Member::host);
        let hosts = firsts().map(|first| match namesakes[first.host()] {
            1 => (first.node, first.host()),
            _ => (first.node, first.name.as_str()),
        });
        let hosts = HashMap::<_, _>::from_iter(hosts);
        members.iter().map(|member| hosts[&member.node]).collect()
    }

    /// The port of `rank` on that `rail` of a `sweep`, whose [`hosts`](Self::hosts) are given.
    pub fn of(sweep: &Sweep, hosts: &[&str], rail: usize, rank: usize) -> PortName {
        let port = sweep.rails[rail].ports.get(rank).and_then(Option::as_ref);
        PortName {
            host: hosts[rank].into(),
            port: port.map_or_else(|| rail.to_string(), |port| port.name.clone()),
        }
    }
}

impl Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "port {} of {}", self.port, self.host)
    }
}

/// What is followed for each port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum Test {
    /// Its bandwidth to its partners.
    #[display("sending bandwidth")]
    Sending,
    /// Its bandwidth from them.
    #[display("receiving bandwidth")]
    Receiving,
    /// Its latency to them.
    #[display("latency")]
    Latency,
}

impl Test {
    /// In the order of their numbers.
    pub const ALL: [Test; 3] = [Test::Sending, Test::Receiving, Test::Latency];

    /// What its values are.
    pub fn metric(self) -> Metric {
        match self {
            Test::Latency => Metric::Latency,
            _ => Metric::Bandwidth,
        }
    }

    /// For a bandwidth, `sending` or `receiving`.
    pub fn direction(self) -> Option<&'static str> {
        [Some("sending"), Some("receiving"), None][self as usize]
    }

    /// Whether a path with this `mark` is at fault in this test.
    fn fails_with(self, mark: Mark) -> bool {
        mark.is_fault() && (mark == Mark::Late) == (self == Test::Latency)
    }
}

/// One port's result in one test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// The median over its partners, apart from those that are slower by design or that the sweep
    /// blamed instead. It is 0 if most tests failed.
    pub value: f64,
    /// Whether the sweep made most of those paths part of a fault.
    pub is_faulty: bool,
    /// A latency up to this is no change: [`WAKING_NS`] if the ranks slept, and otherwise 0.
    pub floor: f64,
}

/// What tells a night from the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct When {
    /// When its record was made, in seconds since 1970.
    pub time: u64,
    /// The file that holds it.
    pub file: PathBuf,
}

impl Display for When {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.file.file_name().unwrap_or_default().display();
        match words::time(self.time) {
            Some(time) => write!(f, "{} {} UTC ({name})", &time[..10], &time[11..16]),
            None => write!(f, "{name}"),
        }
    }
}

/// One sweep, whenever it ran.
#[derive(Clone, Debug, PartialEq)]
pub struct Night {
    /// Which one it is.
    pub when: When,
    /// Each tested port's reading in each of [`Test::ALL`].
    pub ports: BTreeMap<PortName, [Option<Reading>; 3]>,
}

impl Night {
    /// The night of the `record` that is in `file`; `None` if that is no sweep's.
    pub fn of(record: &Record, file: &Path) -> Option<Night> {
        let sweep = record.sweep.as_ref()?;
        let hosts = PortName::hosts(&sweep.members);
        let has_slept = record.notes.iter().any(|note| note.starts_with(SLEPT));
        // The ranks of a node share its ports, so the first stands for all.
        let mut firsts = HashMap::new();
        let first = |(rank, member): (_, &Member)| *firsts.entry(member.node).or_insert(rank);
        let firsts = Vec::from_iter(sweep.members.iter().enumerate().map(first));
        let mut ports = BTreeMap::<_, [_; 3]>::new();
        for (rail, test) in (0..sweep.rails.len()).cartesian_product(Test::ALL) {
            for (rank, mut paths) in paths(sweep, &firsts, rail, test).into_iter().enumerate() {
                let Some(value) = test.metric().quantile(&mut paths.values, 0.5) else {
                    continue;
                };
                let readings = ports.entry(PortName::of(sweep, &hosts, rail, rank));
                readings.or_default()[test as usize] = Some(Reading {
                    value,
                    is_faulty: value == 0.0 || 2 * paths.faulty > paths.values.len(),
                    floor: if has_slept { WAKING_NS } else { 0.0 },
                });
            }
        }
        let when = When {
            time: record.unix_time_seconds,
            file: file.into(),
        };
        Some(Night { when, ports })
    }
}

/// One port's paths in one test.
#[derive(Clone, Default)]
struct Paths {
    values: Vec<f64>,
    /// How many are part of a fault.
    faulty: usize,
}

/// The paths of each node, at the number of its first rank.
fn paths(sweep: &Sweep, firsts: &[usize], index: usize, test: Test) -> Vec<Paths> {
    let rail = &sweep.rails[index];
    let faults = sweep.faults.iter().filter(|fault| {
        fault.culprit <= Culprit::Port
            && fault.rail.is_none_or(|it| it == index)
            && test.fails_with(fault.symptom.into())
    });
    let mut is_blamed = vec![false; firsts.len()];
    for &rank in faults.flat_map(|fault| &fault.ranks) {
        if let Some(is_blamed) = is_blamed.get_mut(rank as usize) {
            *is_blamed = true;
        }
    }
    let rate = |rank: usize| rail.ports.get(rank)?.as_ref()?.rate;
    let mut nodes = Vec::new();
    let is_result = |value: f64| value.is_finite() && (value > 0.0 || test != Test::Latency);
    let values = sweep.over_links(test.metric().matrix(rail));
    for (from, to, value) in values.filter(|path| is_result(path.2)) {
        let (rank, partner) = match test {
            Test::Receiving => (to, from),
            _ => (from, to),
        };
        // Older records have no marks, and only name the ranks.
        let is_faulty = match rail.marks.is_empty() {
            true => is_blamed[rank] || is_blamed[partner],
            false => rail.mark(from, to).is_some_and(|it| test.fails_with(it)),
        };
        // Such a path measures the partner, and which partners are idle changes from night to night.
        let is_partners_fault = is_faulty && is_blamed[partner] && !is_blamed[rank];
        let rates = rate(rank).zip(rate(partner));
        let is_held_back = test != Test::Latency && rates.is_some_and(|(own, its)| its < own);
        if is_partners_fault || is_held_back {
            continue;
        }
        if nodes.len() <= firsts[rank] {
            nodes.resize(firsts[rank] + 1, Paths::default());
        }
        let paths = &mut nodes[firsts[rank]];
        paths.values.push(value.max(0.0));
        paths.faulty += usize::from(is_faulty);
    }
    nodes
}
