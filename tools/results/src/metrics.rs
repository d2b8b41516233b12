//! The bandwidths and latencies of several runs, lined up by test and size.

use std::collections::BTreeMap;

use itertools::Itertools;
use measure::metric::Metric;
use measure::record::sweep::Sweep;
use measure::record::{Point, Record, Unit};
use statrs::statistics::Statistics;

use crate::statistics::Sample;

/// The entry of a point that holds the share by which printing may have changed its value.
pub const ROUNDING: &str = "rounding";

/// What was measured.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub test: String,
    pub metric: Metric,
    /// One port's share of a sweep, such as `from node7`.
    pub port: Option<String>,
    pub size: u64,
}

impl Key {
    fn of(point: &Point, metric: Metric, port: Option<String>) -> Key {
        Key {
            test: test_name(point).into(),
            metric,
            port,
            size: point.size_bytes,
        }
    }

    /// Its port, or its size in words.
    pub fn place(&self) -> String {
        (self.port.clone()).unwrap_or_else(|| format!("at {} bytes", self.size))
    }
}

/// Every point has one, once it is in an `Input`.
pub fn test_name(point: &Point) -> &str {
    &point.settings["test"]
}

/// One key's value in each run.
#[derive(Default)]
pub struct Series {
    /// A latency is the median where the run gives one, and otherwise the mean.
    pub sample: Sample,
    /// How many of its values are medians.
    pub medians: usize,
    /// The mean in each run that gives one.
    pub means: Sample,
    /// Whether the same timing is also there as the other metric, as a ping-pong's is.
    pub has_twin: bool,
    /// The range that the last run itself gives, such as its best and worst trials.
    pub own_range: Option<[f64; 2]>,
    pub peak: Option<f64>,
}

pub type Metrics = BTreeMap<Key, Series>;

pub fn line_up(runs: &[Record]) -> Metrics {
    let mut metrics = Metrics::new();
    for (run, metric) in runs.iter().cartesian_product(Metric::BOTH) {
        let mut points = BTreeMap::<Key, Vec<&Point>>::new();
        for point in run.points.iter().filter(|it| metric.of(it).is_some()) {
            let key = Key::of(point, metric, None);
            points.entry(key).or_default().push(point);
        }
        if let Some((sweep, whole)) = run.sweep.as_ref().zip(points.values().next()) {
            add_ports(&mut metrics, sweep, whole[0], metric);
        }
        for (key, points) in points {
            // Zero has no ratio, so a run that only failed lacks this size.
            if let Some(first) = points.iter().find(|it| metric.of(it) > Some(0.0)) {
                metrics.entry(key).or_default().add(metric, first, &points);
            }
        }
    }
    metrics
}

impl Series {
    /// A run gives one value, however many `points` it has for this key.
    fn add(&mut self, metric: Metric, first: &Point, points: &[&Point]) {
        let times = |point: &Point| {
            let times = point.distribution.as_ref()?;
            let has_median = metric == Metric::Latency && times.percentile(50.0).is_some();
            has_median.then_some((times.mean_ns, times.min_ns, times.percentile(99.0)))
        };
        let value = points.iter().filter_map(|it| metric.of(it)).mean();
        let mean = |point: &&Point| times(point).map(|it| it.0).or(metric.of(point));
        let mean = points.iter().filter_map(mean).mean();
        let rounding = first.value(ROUNDING, Unit::Count).unwrap_or(0.0);
        self.sample.push(value, rounding);
        self.means.push(mean, rounding);
        self.medians += usize::from(times(first).is_some());
        self.has_twin = Metric::BOTH.iter().all(|it| it.of(first).is_some());

        let other = |suffix| first.value(&format!("{}_{suffix}", metric.name()), metric.unit());
        self.own_range = match other("worst") {
            Some(worst) => Some([value.min(worst), value.max(worst)]),
            None => times(first).and_then(|(_, min, p99)| Some([min as f64, p99? as f64])),
        };
        self.peak = self.peak.into_iter().chain(other("peak")).reduce(f64::max);
    }
}

/// Of an even number of values, the lower of the middle two.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    Metric::Latency.quantile(&mut values, 0.5)
}

/// Each port's median over its partners, in each direction. A single pair is too noisy to judge
/// among a million, and the sweep's own retests do that better.
fn add_ports(metrics: &mut Metrics, sweep: &Sweep, whole: &Point, metric: Metric) {
    for (number, rail) in sweep.rails.iter().enumerate() {
        let paths = sweep.over_links(metric.matrix(rail));
        let ends = paths.flat_map(|(from, to, it)| [((from, "from"), it), ((to, "to"), it)]);
        for ((rank, way), values) in BTreeMap::from_iter(ends.into_group_map()) {
            let mut port = format!("{way} {}", sweep.members[rank].name);
            if number > 0 {
                port += &format!(" on rail {number}");
            }
            if let Some(median) = median(values).filter(|&it| it > 0.0) {
                let series = metrics.entry(Key::of(whole, metric, Some(port)));
                series.or_default().sample.push(median, 0.0);
            }
        }
    }
}
