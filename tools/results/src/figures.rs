//! A run's figures, lined up across its launches by test and size.

use std::collections::{BTreeMap, BTreeSet};

use measure::record::sweep::Sweep;
use measure::record::{Point, Record, Unit};

use crate::input::{Run, test_name};
use crate::statistics::Sample;
use crate::words;

/// The metric that holds the share by which printing may have changed a point's value.
pub const ROUNDING: &str = "rounding";

const NETPIPE: &str = "netpipe";
/// NetPIPE also tries each size this many bytes shorter and longer.
pub const PERTURBATION: u64 = 3;
/// Its sizes below this are all meant in their own right.
const LEAST_PERTURBED: u64 = 12;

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

/// What a figure is a figure of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub test: String,
    pub metric: Metric,
    /// One node's share of a sweep, such as `from node7`. It is empty for a whole run.
    pub part: String,
    pub size: u64,
}

impl Key {
    /// The key of one of a point's figures.
    pub fn of(point: &Point, metric: Metric) -> Key {
        Key {
            test: test_name(point).into(),
            metric,
            part: String::new(),
            size: point.size_bytes,
        }
    }

    /// Its size, or its part.
    pub fn place(&self) -> String {
        match self.part.is_empty() {
            true => self.size.to_string(),
            false => self.part.clone(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Figure {
    /// A latency is the median where the run gives one, and else the mean.
    pub sample: Sample,
    /// How many of its values are medians.
    pub medians: usize,
    /// The means of the runs that give one.
    pub means: Sample,
    /// Whether the same timing is also there as the other metric, as a ping-pong's is.
    pub has_twin: bool,
    /// The range that the last launch itself gives, such as its best and worst trials.
    pub own_range: Option<[f64; 2]>,
}

pub type Figures = BTreeMap<Key, Figure>;

/// The figures of each of `runs`.
pub fn line_up(runs: &[Run]) -> Vec<Figures> {
    let launches = runs.iter().flat_map(|run| &run.launches);
    let netpipe = launches.filter(|record| record.tool == NETPIPE);
    let sizes = netpipe.flat_map(|record| record.points.iter().map(|point| point.size_bytes));
    let meant = meant_sizes(sizes.collect());
    let of_run = |run: &Run| {
        let mut figures = Figures::new();
        for record in &run.launches {
            add_points(&mut figures, record, &meant);
            if let Some(sweep) = &record.sweep {
                add_nodes(&mut figures, record, sweep);
            }
        }
        figures
    };
    runs.iter().map(of_run).collect()
}

/// Maps each of NetPIPE's sizes to the one that it is a perturbation of. A saved file has only the
/// fastest of the three, and which that is varies from launch to launch.
fn meant_sizes(sizes: BTreeSet<u64>) -> BTreeMap<u64, u64> {
    let mut groups: Vec<Vec<u64>> = Vec::new();
    for size in sizes {
        let is_near = |first| {
            first >= LEAST_PERTURBED && [PERTURBATION, 2 * PERTURBATION].contains(&(size - first))
        };
        match groups.last_mut() {
            Some(group) if is_near(group[0]) => group.push(size),
            _ => groups.push(vec![size]),
        }
    }
    // Unperturbed sizes are round in binary, or one less.
    let roundness = |size: &u64| size.trailing_zeros().max(size.trailing_ones());
    let mut meant = BTreeMap::new();
    for group in groups {
        let middle = match group[group.len() - 1] - group[0] {
            span if span > PERTURBATION => group[0] + PERTURBATION,
            _ => group.iter().copied().max_by_key(roundness).unwrap_or(0),
        };
        meant.extend(group.into_iter().map(|size| (size, middle)));
    }
    meant
}

/// A launch gives one value for each key, however many of its points have that key.
fn add_points(figures: &mut Figures, record: &Record, meant: &BTreeMap<u64, u64>) {
    let is_netpipe = record.tool == NETPIPE;
    let mut found = BTreeMap::<Key, Vec<(f64, &Point)>>::new();
    for point in &record.points {
        for metric in Metric::ALL {
            let Some(value) = metric.of(point) else {
                continue;
            };
            let mut key = Key::of(point, metric);
            if is_netpipe {
                key.size = meant[&key.size];
            }
            found.entry(key).or_default().push((value, point));
        }
    }
    for (key, mut points) in found {
        if is_netpipe {
            // As NetPIPE itself does when it saves.
            let rate = |point| Metric::Bandwidth.of(point).unwrap_or(0.0);
            points.sort_by(|a, b| rate(b.1).total_cmp(&rate(a.1)));
            points.truncate(1);
        }
        let average = |value: &dyn Fn(&(f64, &Point)) -> f64| {
            points.iter().map(value).sum::<f64>() / points.len() as f64
        };
        let mean = average(&|it| it.0);
        // Zero has no ratio, so a run that only failed lacks this size.
        let Some(&(_, point)) = points.iter().find(|it| it.0 > 0.0) else {
            continue;
        };
        let metric = key.metric;
        let figure = figures.entry(key).or_default();
        figure.sample.values.push(mean);
        let rounding = point.value(ROUNDING, Unit::Count).unwrap_or(0.0);
        figure.sample.rounding = figure.sample.rounding.max(rounding);
        figure.means.rounding = figure.sample.rounding;
        let mean_beside_median = |point: &Point| {
            let times = point.distribution.as_ref()?;
            (metric == Metric::Latency && times.percentile(50.0).is_some()).then_some(times.mean_ns)
        };
        figure.medians += usize::from(mean_beside_median(point).is_some());
        let true_mean = average(&|it| mean_beside_median(it.1).unwrap_or(it.0));
        figure
            .means
            .values
            .extend(Some(true_mean).filter(|&it| it > 0.0));
        figure.has_twin = Metric::ALL.iter().all(|it| it.of(point).is_some());
        figure.own_range = own_range(metric, point, mean);
    }
}

fn own_range(metric: Metric, point: &Point, value: f64) -> Option<[f64; 2]> {
    if let Some(worst) = point.value(&format!("{}_worst", metric.name()), metric.unit()) {
        return Some([value.min(worst), value.max(worst)]);
    }
    let times = point
        .distribution
        .as_ref()
        .filter(|_| metric == Metric::Latency)?;
    Some([times.min_ns, times.percentile(99.0)?].map(|ns| ns as f64))
}

pub fn median(values: &mut [f64]) -> Option<f64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// Each port's median over its partners, in each direction. A single pair is too noisy to judge
/// among a million, and the sweep's own retests do that better.
fn add_nodes(figures: &mut Figures, record: &Record, sweep: &Sweep) {
    for (number, rail) in sweep.rails.iter().enumerate() {
        for (metric, matrix) in Metric::ALL
            .into_iter()
            .zip([&rail.bandwidth, &rail.latency])
        {
            let point = record.points.iter().find(|it| metric.of(it).is_some());
            let mut ends = BTreeMap::<usize, [Vec<f64>; 2]>::new();
            for (from, to, value) in sweep.over_links(matrix) {
                ends.entry(from).or_default()[0].push(value);
                ends.entry(to).or_default()[1].push(value);
            }
            for (rank, both) in ends {
                for (way, mut values) in ["from", "to"].into_iter().zip(both) {
                    let Some(median) = median(&mut values).filter(|&it| it > 0.0) else {
                        continue;
                    };
                    let mut part = format!("{way} {}", sweep.members[rank].name);
                    if number > 0 {
                        part += &format!(" on rail {number}");
                    }
                    let size = point.map_or(0, |point| point.size_bytes);
                    let key = Key {
                        test: point.map_or(&*record.tool, test_name).into(),
                        metric,
                        part,
                        size,
                    };
                    figures.entry(key).or_default().sample.values.push(median);
                }
            }
        }
    }
}

#[test]
fn netpipe_s_perturbations_are_one_size_and_its_small_sizes_are_not() {
    let meant =
        |sizes: &[u64]| Vec::from_iter(meant_sizes(sizes.iter().copied().collect()).into_values());
    assert_eq!(
        meant(&[0, 1, 2, 3, 5, 7, 11, 12, 15, 18, 20, 23, 26, 28, 31, 34]),
        [0, 1, 2, 3, 5, 7, 11, 15, 15, 15, 23, 23, 23, 31, 31, 31]
    );
    assert_eq!(
        meant(&[1, 2, 3, 4, 6, 8, 12, 13, 16, 19, 21, 24, 27]),
        [1, 2, 3, 4, 6, 8, 12, 16, 16, 16, 24, 24, 24]
    );
    assert_eq!(meant(&[1021, 1027, 2048, 2051]), [1024, 1024, 2048, 2048]);
}
