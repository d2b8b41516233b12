//! What each path's results must reach.

use super::evidence::Evidence;
use super::fabric::{Fabric, Path};
use super::pair::Plan;
use super::pcie::Bottlenecks;
use crate::ports::{Port, SHARE_OF_RATE};
use itertools::Itertools;
use kernel_sim::transport::Traffic;
use measure::history::{History, PortName, WAKING_NS};
use measure::metric::Metric;
use measure::record::sweep::{Mark, Rail, Sweep};
use measure::units::{self, bit_rate};
use std::collections::HashMap;
use std::path::PathBuf;

/// Comparable paths may still differ by a few switches, so their latencies get this much room.
const LATENCY_OF_PEERS: f64 = 2.0;
const LATENCY_OF_BASELINE: f64 = 1.5;
/// Each metric's usual value in a class. Half of the nodes can be slow, and the bandwidth of the
/// paths between the others still sets the standard.
const USUAL_QUANTILES: [f64; 2] = [0.9, 0.75];
/// A test is a dip if it has less than this share of its path's best bandwidth.
const DIP: f32 = 2.0 / 3.0;

/// The user's demands.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct Demands {
    /// The least bandwidth that passes, such as 11GB/s or 90Gb/s
    #[arg(long, value_name = "RATE", value_parser = units::parse_rate)]
    pub min_bw: Option<f64>,

    /// The most latency that passes, such as 2us
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    pub max_lat: Option<f64>,

    /// The rate of which a path must carry 80% [default: what its ports say]
    #[arg(long, value_name = "RATE", value_parser = units::parse_rate)]
    pub port_rate: Option<f64>,

    /// An earlier sweep's record, or a directory of them, which each path must live up to
    #[arg(long, value_name = "FILE|DIR")]
    pub baseline: Option<PathBuf>,

    /// How far bandwidth may fall below that of comparable paths, and of the baseline
    #[arg(long, value_name = "PERCENT", default_value = "20", value_parser = share)]
    pub tolerance: f64,
}

fn share(percent: &str) -> Result<f64, &'static str> {
    match percent.trim_end_matches('%').parse::<f64>() {
        Ok(percent @ 1.0..100.0) => Ok(percent / 100.0),
        _ => Err("expected a percentage from 1 to 99"),
    }
}

/// What to test, how much, and against what.
#[derive(Default)]
pub struct Scope {
    pub plan: Plan,
    /// The most rounds on each rail.
    pub rounds: usize,
    /// The most steps after the rounds.
    pub retests: usize,
    pub shows_progress: bool,
    pub demands: Demands,
    /// From `--baseline FILE`.
    pub baseline: Option<Sweep>,
    /// From `--baseline DIR`.
    pub history: Option<History>,
}

/// A bound on a metric: a factor, the value that it multiplies, and where that comes from.
type Limit = (f64, f64, &'static str);

/// How `value` misses a limit, in words.
pub fn describe(metric: Metric, value: f64, (factor, of, source): Limit) -> String {
    let share = (factor != 1.0).then(|| format!("{:.0}% of ", factor * 100.0));
    let (way, shown) = (["under", "over"][metric as usize], units::show(metric, of));
    let text = format!("{way} {}{source} {shown}", share.unwrap_or_default());
    match metric {
        // Ports are sold in bits.
        Metric::Bandwidth => format!("{text} ({} against {})", bit_rate(value), bit_rate(of)),
        Metric::Latency => text,
    }
}

/// Paths that should be alike: their rail, hardware and, for latency, distance.
type Class<'a> = (Metric, usize, [&'a str; 2], u32);

/// None within a node, where cores and caches are not alike, and for latency at an unknown distance.
fn class(fabric: &Fabric, metric: Metric, path: Path) -> Option<Class<'_>> {
    let mut models = fabric.ends(path).map(|port| port.chip());
    models.sort_unstable();
    let distance = match (metric, &fabric.topology) {
        (Metric::Bandwidth, _) => 0,
        (_, Some(topology)) => topology.hops(fabric.nodes(path))? as u32,
        _ => (fabric.members[path.from].group != fabric.members[path.to].group).into(),
    };
    (fabric.crosses_link(path)).then_some((metric, path.rail, models, distance))
}

pub struct Limits<'a> {
    fabric: &'a Fabric,
    scope: &'a Scope,
    /// What the better paths of each class reach.
    usual: HashMap<Class<'a>, f64>,
    /// Each rank's number in the baseline.
    former_ranks: Vec<Option<usize>>,
    former_rails: Vec<Option<FormerRail<'a>>>,
    /// What the history calls each rank's port on each rail.
    port_names: Vec<Vec<PortName>>,
    pub bottlenecks: Bottlenecks,
}

/// A rail in the baseline, and its medians between nodes for the paths that it lacks.
type FormerRail<'a> = (&'a Rail, [Option<f64>; 2]);

/// The baseline's rail with the same name of port, or else the one in the same place.
fn former_rail<'a>(baseline: &'a Sweep, index: usize, name: &str) -> Option<&'a Rail> {
    let has_name = |rail: &&Rail| rail.ports.iter().flatten().any(|it| it.name == name);
    let in_place = baseline.rails.get(index);
    let mut rails = in_place.into_iter().chain(&baseline.rails);
    rails.find(has_name).or(in_place)
}

impl<'a> Limits<'a> {
    /// The `evidence` is that of the rounds, which were all taken under the same load.
    pub fn new(scope: &'a Scope, evidence: &Evidence<'a>) -> Self {
        let (fabric, mut usual) = (evidence.fabric, HashMap::new());
        for (metric, share) in Metric::BOTH.into_iter().zip(USUAL_QUANTILES) {
            let classify = |(path, value)| Some((class(fabric, metric, path)?, value));
            let classes = evidence.values(metric).filter_map(classify);
            for (class, mut values) in classes.into_group_map() {
                usual.extend(metric.quantile(&mut values, share).map(|it| (class, it)));
            }
        }
        let former = scope.baseline.iter().flat_map(|it| &it.members);
        let former: HashMap<_, _> = former.map(|it| &it.name).zip(0..).collect();
        let former_ranks = fabric.members.iter().map(|it| former.get(&it.name));
        let with_medians = |index| {
            let baseline = scope.baseline.as_ref()?;
            let rail = former_rail(baseline, index, fabric.rail_name(index))?;
            let median = |it: Metric| it.quantile(&mut it.passed(baseline, rail), 0.5);
            Some((rail, Metric::BOTH.map(median)))
        };
        let hosts = PortName::hosts(&fabric.members);
        let name = |(port, host): (&Option<Port>, &&str)| PortName {
            host: host.to_string(),
            port: port.as_ref().map_or(String::new(), |it| it.name.clone()),
        };
        let names = |rail: &Vec<_>| rail.iter().zip(&hosts).map(name).collect();
        Self {
            port_names: fabric.rails.iter().map(names).collect(),
            bottlenecks: Bottlenecks::find(evidence, scope.demands.port_rate),
            fabric,
            scope,
            usual,
            former_ranks: former_ranks.map(|it| it.copied()).collect(),
            former_rails: (0..fabric.rails.len()).map(with_medians).collect(),
        }
    }

    /// The minimum latency that is compared with others.
    fn telling_ns(&self) -> f64 {
        f64::from(self.scope.plan.sleeps) * WAKING_NS
    }

    /// If so, a median says nothing about the longest way round a torus.
    fn varies_by_distance(&self, metric: Metric) -> bool {
        metric == Metric::Latency && self.fabric.topology.is_some()
    }

    /// What the ports of `path` reached on their healthy nights. That says nothing of shared memory.
    fn past(&self, metric: Metric, path: Path) -> Option<f64> {
        let (history, names) = (self.scope.history.as_ref()?, &self.port_names[path.rail]);
        let is_like_median = self.fabric.crosses_link(path) && !self.varies_by_distance(metric);
        is_like_median.then(|| history.usual(metric, &names[path.from], &names[path.to]))?
    }

    fn baseline(&self, metric: Metric, path: Path) -> Option<f64> {
        let (rail, medians) = self.former_rails[path.rail]?;
        let own = || {
            let (from, to) = (self.former_ranks[path.from]?, self.former_ranks[path.to]?);
            // A path that was faulty then is no standard for itself now.
            let was_good = !rail.mark(from, to).is_some_and(Mark::is_fault);
            (metric.matrix(rail).get(from, to)).filter(|&it| it > 0.0 && was_good)
        };
        own().or(medians[metric as usize].filter(|_| !self.varies_by_distance(metric)))
    }

    /// What one connection can get out of the slower port.
    fn port_rate(&self, path: Path) -> Option<f64> {
        let rates = self.fabric.ends(path).map(|port| port.attainable);
        let slower = rates.into_iter().flatten().reduce(f64::min);
        let rate = self.scope.demands.port_rate.or(slower);
        rate.filter(|_| self.fabric.crosses_link(path))
    }

    fn usual(&self, metric: Metric, path: Path) -> Option<f64> {
        self.usual.get(&class(self.fabric, metric, path)?).copied()
    }

    /// How `value` compares with comparable paths: 1 is as good, and less is worse.
    pub fn quality(&self, metric: Metric, path: Path, value: f64) -> f64 {
        let usual = self.usual(metric, path).unwrap_or(value);
        match metric {
            Metric::Bandwidth => value / usual,
            Metric::Latency => usual.max(self.telling_ns()) / value.max(self.telling_ns()),
        }
    }

    /// The lowest [`quality`](Self::quality) that passes.
    pub fn tolerated(&self, metric: Metric) -> f64 {
        [1.0 - self.scope.demands.tolerance, 1.0 / LATENCY_OF_PEERS][metric as usize]
    }

    /// A card made in software also times out whenever its host is busy.
    pub fn has_stalled(&self, counts: Traffic) -> bool {
        counts.stalls > 0 && !self.scope.plan.is_emulated
    }

    /// Whether one test's bandwidth is both bad and far below the `best` of its path.
    pub fn is_dip(&self, path: Path, rate: f32, best: f32) -> bool {
        let is_bad = self.missed(Metric::Bandwidth, path, rate.into()).is_some();
        is_bad && rate < DIP * best && !self.scope.plan.is_emulated
    }

    /// The strictest limit that `value` misses.
    pub fn missed(&self, metric: Metric, path: Path, value: f64) -> Option<Limit> {
        let demands = &self.scope.demands;
        let usual = self.usual(metric, path);
        let (baseline, share) = (self.baseline(metric, path), 1.0 - demands.tolerance);
        let past = self.past(metric, path);
        let limits: &[_] = match metric {
            Metric::Bandwidth => &[
                (share, usual, "comparable paths'"),
                (share, baseline, "the baseline's"),
                (share, past, "earlier sweeps'"),
                (SHARE_OF_RATE, self.port_rate(path), "the port's"),
            ],
            Metric::Latency if value < self.telling_ns() => &[],
            Metric::Latency => &[
                (LATENCY_OF_PEERS, usual, "comparable paths'"),
                (LATENCY_OF_BASELINE, baseline, "the baseline's"),
                (LATENCY_OF_BASELINE, past, "earlier sweeps'"),
            ],
        };
        let ceiling = self.bottlenecks.ceiling(self.fabric, path);
        let ceiling = ceiling.filter(|_| metric == Metric::Bandwidth);
        let limits = limits.iter().filter_map(|&(factor, of, source)| {
            Some(match (of?, ceiling) {
                (of, Some(ceiling)) if ceiling < of => (factor, ceiling, "the PCIe link's"),
                (of, _) => (factor, of, source),
            })
        });
        let demanded = [(demands.min_bw, "--min-bw"), (demands.max_lat, "--max-lat")];
        let (demanded, option) = demanded[metric as usize];
        let limits = limits.chain(demanded.map(|it| (1.0, it, option)));
        let merit = |&(factor, of, _): &Limit| metric.merit(factor * of);
        let strictest = limits.max_by(|a, b| merit(a).total_cmp(&merit(b)));
        strictest.filter(|limit| metric.merit(value) < merit(limit))
    }
}
