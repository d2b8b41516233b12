//! The bandwidths and latencies of several runs, lined up by test and size.

use std::collections::BTreeMap;

use measure::record::sweep::Sweep;
use measure::record::{Point, Record, Unit};
use statrs::statistics::Statistics;

use crate::statistics::Sample;
use crate::words;

/// The entry of a point that holds the share by which printing may have changed its value.
pub const ROUNDING: &str = "rounding";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    Bandwidth,
    Latency,
}

impl Metric {
    pub const ALL: [Metric; 2] = [Metric::Bandwidth, Metric::Latency];

    pub fn name(self) -> &'static str {
        ["bandwidth", "latency"][self as usize]
    }

    pub fn unit(self) -> Unit {
        [Unit::BytesPerSecond, Unit::Nanoseconds][self as usize]
    }

    pub fn show(self, value: f64) -> String {
        [words::bandwidth, words::time][self as usize](value)
    }

    /// An empty message has no bandwidth. Any other zero is a failure, and counts.
    pub fn of(self, point: &Point) -> Option<f64> {
        let value = point.value(self.name(), self.unit());
        value.filter(|&value| value > 0.0 || value == 0.0 && point.size_bytes > 0)
    }
}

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
    for (run, metric) in runs.iter().flat_map(|run| Metric::ALL.map(|it| (run, it))) {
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
        self.has_twin = Metric::ALL.iter().all(|it| it.of(first).is_some());

        let other = |suffix| first.value(&format!("{}_{suffix}", metric.name()), metric.unit());
        self.own_range = match other("worst") {
            Some(worst) => Some([value.min(worst), value.max(worst)]),
            None => times(first).and_then(|(_, min, p99)| Some([min as f64, p99? as f64])),
        };
        self.peak = self.peak.into_iter().chain(other("peak")).reduce(f64::max);
    }
}

pub fn median(values: &mut [f64]) -> Option<f64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// Each port's median over its partners, in each direction. A single pair is too noisy to judge
/// among a million, and the sweep's own retests do that better.
fn add_ports(metrics: &mut Metrics, sweep: &Sweep, whole: &Point, metric: Metric) {
    for (number, rail) in sweep.rails.iter().enumerate() {
        let mut ports = BTreeMap::<_, Vec<f64>>::new();
        for (from, to, value) in sweep.over_links([&rail.bandwidth, &rail.latency][metric as usize])
        {
            ports.entry((from, "from")).or_default().push(value);
            ports.entry((to, "to")).or_default().push(value);
        }
        for ((rank, way), mut values) in ports {
            let mut port = format!("{way} {}", sweep.members[rank].name);
            if number > 0 {
                port += &format!(" on rail {number}");
            }
            if let Some(median) = median(&mut values).filter(|&it| it > 0.0) {
                let series = metrics.entry(Key::of(whole, metric, Some(port)));
                series.or_default().sample.push(median, 0.0);
            }
        }
    }
}
