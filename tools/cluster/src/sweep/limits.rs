//! What each path's results must reach.

use super::fabric::{Fabric, Path};
use super::pair::Plan;
use crate::units;
use kernel_sim::transport::Traffic;
use measure::record::sweep::{Mark, Matrix, Rail, Sweep, Symptom};
use std::collections::HashMap;
use std::fmt;

/// The share of its ports' rate that a sound path carries.
const SHARE_OF_RATE: f64 = 0.8;
/// Comparable paths may still differ by a few switches, so their latencies get this much room.
const LATENCY_OF_PEERS: f64 = 2.0;
const LATENCY_OF_BASELINE: f64 = 1.5;
/// Each metric's usual value in a class. Half of the nodes can be slow, and the bandwidth of the
/// paths between the others still sets the standard.
const USUAL_QUANTILES: [f64; 2] = [0.9, 0.75];
/// A test is a dip if it has less than this share of its path's best bandwidth.
const DIP: f32 = 2.0 / 3.0;
/// Up to here, the latency of ranks that sleep tells where the scheduler woke them.
const WAKING_NS: f64 = 100e3;

/// The user's demands.
#[derive(Default)]
pub struct Demands {
    pub min_bandwidth: Option<f64>,
    pub max_latency: Option<f64>,
    pub port_rate: Option<f64>,
    /// The share by which bandwidth may fall short of comparable paths' and of the baseline's.
    pub tolerance: f64,
    pub baseline: Option<Sweep>,
}

/// One of the two things measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    Bandwidth,
    Latency,
}

impl Metric {
    pub const BOTH: [Self; 2] = [Self::Bandwidth, Self::Latency];

    pub fn symptom(self) -> Symptom {
        [Symptom::Bandwidth, Symptom::Latency][self as usize]
    }

    pub fn of(symptom: Symptom) -> Option<Self> {
        Self::BOTH.into_iter().find(|it| it.symptom() == symptom)
    }

    pub fn name(self) -> &'static str {
        ["bandwidth", "latency"][self as usize]
    }

    pub fn spell(self, value: f64) -> String {
        [units::rate, units::time][self as usize](value)
    }

    pub fn matrix(self, rail: &Rail) -> &Matrix {
        [&rail.bandwidth, &rail.latency][self as usize]
    }

    /// Orders results from bad to good.
    pub fn merit(self, value: f64) -> f64 {
        [value, -value][self as usize]
    }

    /// The value of every path whose test succeeded.
    pub fn values(self, rails: &[Rail]) -> impl Iterator<Item = (Path, f64)> {
        rails.iter().enumerate().flat_map(move |(rail, all)| {
            let values = self.matrix(all).figures().filter(|it| it.2 > 0.0);
            values.map(move |(from, to, value)| (Path { rail, from, to }, value))
        })
    }

    /// The value that `share` of `values` are worse than.
    pub fn quantile(self, values: &mut [f64], share: f64) -> Option<f64> {
        let index = ((values.len() as f64 * share) as usize).min(values.len().checked_sub(1)?);
        let order = |a: &f64, b: &f64| self.merit(*a).total_cmp(&self.merit(*b));
        Some(*values.select_nth_unstable_by(index, order).1)
    }
}

/// A bound on a value, and where it comes from.
#[derive(Clone, Copy)]
pub struct Limit {
    metric: Metric,
    factor: f64,
    of: f64,
    source: &'static str,
}

impl Limit {
    fn merit(&self) -> f64 {
        self.metric.merit(self.factor * self.of)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["under ", "over "][self.metric as usize])?;
        if self.factor != 1.0 {
            write!(f, "{:.0}% of ", self.factor * 100.0)?;
        }
        write!(f, "{} {}", self.source, self.metric.spell(self.of))
    }
}

/// Paths that should be alike: their rail, hardware and, for latency, distance.
type Class<'a> = (Metric, usize, [&'a str; 2], u32);

/// None within a node, where cores and caches are not alike.
fn class(fabric: &Fabric, metric: Metric, path: Path) -> Option<Class<'_>> {
    let mut models = fabric.ends(path).map(|port| port.model.as_str());
    models.sort_unstable();
    let distance = match (metric, fabric.shape) {
        (Metric::Bandwidth, _) => 0,
        (_, Some(shape)) => shape.hops(path.from as u32, path.to as u32),
        _ => (fabric.members[path.from].group != fabric.members[path.to].group).into(),
    };
    (fabric.crosses_link(path)).then_some((metric, path.rail, models, distance))
}

pub struct Limits<'a> {
    fabric: &'a Fabric,
    demands: &'a Demands,
    /// The least latency that is compared with others.
    telling_ns: f64,
    is_emulated: bool,
    /// What the better paths of each class reach.
    usual: HashMap<Class<'a>, f64>,
    /// Each rank's number in the baseline.
    former_ranks: Vec<Option<usize>>,
    former_rails: Vec<Option<FormerRail<'a>>>,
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
    /// `rails` hold the results from the rounds, which were all taken under the same load.
    pub fn new(fabric: &'a Fabric, demands: &'a Demands, plan: &Plan, rails: &[Rail]) -> Self {
        let mut classes = HashMap::<_, Vec<f64>>::new();
        for metric in Metric::BOTH {
            for (path, value) in metric.values(rails) {
                if let Some(class) = class(fabric, metric, path) {
                    classes.entry(class).or_default().push(value);
                }
            }
        }
        let usual = classes.into_iter().filter_map(|(class, mut values)| {
            let share = USUAL_QUANTILES[class.0 as usize];
            Some((class, class.0.quantile(&mut values, share)?))
        });
        let former = demands.baseline.iter().flat_map(|it| &it.members);
        let former: HashMap<_, _> = former.map(|it| &it.name).zip(0..).collect();
        let with_medians = |index| {
            let baseline = demands.baseline.as_ref()?;
            let rail = former_rail(baseline, index, fabric.rail_name(index))?;
            let median = |metric: Metric| {
                let values = baseline.over_links(metric.matrix(rail)).map(|it| it.2);
                metric.quantile(&mut Vec::from_iter(values.filter(|&it| it > 0.0)), 0.5)
            };
            Some((rail, Metric::BOTH.map(median)))
        };
        Self {
            fabric,
            demands,
            telling_ns: if plan.sleeps { WAKING_NS } else { 0.0 },
            is_emulated: plan.is_emulated,
            usual: usual.collect(),
            former_ranks: Vec::from_iter(
                fabric
                    .members
                    .iter()
                    .map(|it| former.get(&it.name).copied()),
            ),
            former_rails: (0..rails.len()).map(with_medians).collect(),
        }
    }

    fn baseline(&self, metric: Metric, path: Path) -> Option<f64> {
        let (rail, medians) = self.former_rails[path.rail]?;
        let own = || {
            let (from, to) = (self.former_ranks[path.from]?, self.former_ranks[path.to]?);
            // A path that was faulty then is no standard for itself now.
            let was_good = !rail.mark(from, to).is_some_and(Mark::is_fault);
            (metric.matrix(rail).get(from, to)).filter(|&it| it > 0.0 && was_good)
        };
        own().or(medians[metric as usize])
    }

    /// What one connection can get out of the slower port.
    fn port_rate(&self, path: Path) -> Option<f64> {
        let rates = self.fabric.ends(path).map(|port| port.attainable);
        let slower = rates.into_iter().flatten().reduce(f64::min);
        let rate = self.demands.port_rate.or(slower);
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
            Metric::Latency => usual.max(self.telling_ns) / value.max(self.telling_ns),
        }
    }

    /// The lowest [`quality`](Self::quality) that passes.
    pub fn tolerated(&self, metric: Metric) -> f64 {
        [1.0 - self.demands.tolerance, LATENCY_OF_PEERS.recip()][metric as usize]
    }

    /// A card made in software also times out whenever its host is busy.
    pub fn has_stalled(&self, counts: Traffic) -> bool {
        counts.stalls > 0 && !self.is_emulated
    }

    /// Whether one test's bandwidth is both bad and far below the `best` of its path.
    pub fn is_dip(&self, path: Path, rate: f32, best: f32) -> bool {
        let is_bad = self.missed(Metric::Bandwidth, path, rate.into()).is_some();
        is_bad && rate < DIP * best && !self.is_emulated
    }

    /// The strictest limit that `value` misses.
    pub fn missed(&self, metric: Metric, path: Path, value: f64) -> Option<Limit> {
        let demands = self.demands;
        let usual = self.usual(metric, path);
        let (baseline, share) = (self.baseline(metric, path), 1.0 - demands.tolerance);
        let limits: &[_] = match metric {
            Metric::Bandwidth => &[
                (share, usual, "comparable paths'"),
                (share, baseline, "the baseline's"),
                (SHARE_OF_RATE, self.port_rate(path), "the port's"),
                (1.0, demands.min_bandwidth, "--min-bw"),
            ],
            Metric::Latency if value < self.telling_ns => {
                &[(1.0, demands.max_latency, "--max-lat")]
            }
            Metric::Latency => &[
                (LATENCY_OF_PEERS, usual, "comparable paths'"),
                (LATENCY_OF_BASELINE, baseline, "the baseline's"),
                (1.0, demands.max_latency, "--max-lat"),
            ],
        };
        let limits = limits.iter().filter_map(|&(factor, of, source)| {
            of.map(|of| Limit {
                metric,
                factor,
                of,
                source,
            })
        });
        let strictest = limits.max_by(|a, b| a.merit().total_cmp(&b.merit()));
        strictest.filter(|limit| metric.merit(value) < limit.merit())
    }
}
