//! The distribution of many times: exact, or in bounded memory.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Longer times count as this long in percentiles: about 73 minutes.
const MAX_NS: u64 = 1 << 42;

/// The percentiles that a [`Distribution`] keeps: enough to draw it, tail included.
const PERCENTS: [f64; 14] = [
    1.0, 5.0, 10.0, 25.0, 40.0, 50.0, 60.0, 75.0, 90.0, 95.0, 99.0, 99.9, 99.99, 99.999,
];

/// Collects times. Recording one allocates nothing, and touches no new page.
#[derive(Clone, Debug)]
pub enum Times {
    /// Each one, in order.
    Every(Vec<u64>),
    /// Any number, in about 270 KiB. Their count, extremes and mean are exact. Percentiles are
    /// exact below 2 µs, and within 0.1% above.
    Summarised {
        /// How often each time occurred.
        histogram: Histogram<u64>,
        /// The shortest and the longest.
        extremes: [u64; 2],
        /// Their total.
        sum: u128,
    },
}

impl Times {
    /// Room for `count` times, or for any number.
    pub fn new(count: Option<usize>) -> Times {
        if let Some(count) = count {
            let mut room = vec![u64::MAX; count];
            room.clear();
            return Times::Every(room);
        }
        let mut histogram = Histogram::new_with_bounds(1, MAX_NS, 3).expect("the bounds are valid");
        histogram.reset();
        Times::Summarised {
            histogram,
            extremes: [u64::MAX, 0],
            sum: 0,
        }
    }

    /// Adds one time.
    #[inline]
    pub fn record(&mut self, ns: u64) {
        match self {
            Times::Every(times) => times.push(ns),
            Times::Summarised {
                histogram,
                extremes: [min, max],
                sum,
            } => {
                histogram.saturating_record(ns);
                (*min, *max, *sum) = (ns.min(*min), ns.max(*max), *sum + u128::from(ns));
            }
        }
    }

    /// The summary for a result record, or `None` if nothing was recorded.
    pub fn distribution(&self) -> Option<Distribution> {
        match self {
            Times::Every(times) => {
                let (mut sorted, count) = (times.clone(), times.len() as u64);
                sorted.sort_unstable();
                let mean_ns = sorted.iter().map(|&ns| ns as f64).sum::<f64>() / count as f64;
                let squares = sorted.iter().map(|&ns| (ns as f64 - mean_ns).powi(2));
                // In whole thousandths, as 99.9% of 1000 is above 999 in floating point.
                let rank =
                    |percent: f64| ((percent * 1e3).round() as u64 * count).div_ceil(100_000);
                Some(Distribution {
                    count,
                    min_ns: *sorted.first()?,
                    max_ns: *sorted.last()?,
                    mean_ns,
                    stdev_ns: (squares.sum::<f64>() / count as f64).sqrt(),
                    percentiles: percentiles(|percent| sorted[rank(percent) as usize - 1]),
                })
            }
            Times::Summarised {
                histogram,
                extremes: [min, max],
                sum,
            } => Some(Distribution {
                count: Some(histogram.len()).filter(|&count| count > 0)?,
                min_ns: *min,
                max_ns: *max,
                mean_ns: *sum as f64 / histogram.len() as f64,
                stdev_ns: histogram.stdev(),
                // A histogram gives the end of a bucket, which may lie past the longest time.
                percentiles: percentiles(|it| histogram.value_at_percentile(it).clamp(*min, *max)),
            }),
        }
    }
}

fn percentiles(time_at: impl Fn(f64) -> u64) -> Vec<Percentile> {
    let times = PERCENTS.into_iter().zip(PERCENTS.map(time_at));
    Vec::from_iter(times.map(|(percent, ns)| Percentile { percent, ns }))
}

/// A summary of [`Times`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    /// How many times there were.
    pub count: u64,
    /// The shortest.
    pub min_ns: u64,
    /// The longest.
    pub max_ns: u64,
    /// Their mean.
    pub mean_ns: f64,
    /// Their standard deviation, as a population.
    pub stdev_ns: f64,
    /// In rising order; 50, 90, 99 and 99.9 are among them.
    pub percentiles: Vec<Percentile>,
}

impl Distribution {
    /// The time at `percent`, if that is one of the percentiles kept.
    pub fn percentile(&self, percent: f64) -> Option<u64> {
        let found = self.percentiles.iter().find(|p| p.percent == percent);
        found.map(|percentile| percentile.ns)
    }

    /// The distribution of each time divided by `legs`: one way, of round trips.
    #[must_use]
    pub fn divided(mut self, legs: u64) -> Distribution {
        let percentiles = self.percentiles.iter_mut().map(|it| &mut it.ns);
        for ns in percentiles.chain([&mut self.min_ns, &mut self.max_ns]) {
            *ns = ns.div_ceil(legs);
        }
        self.mean_ns /= legs as f64;
        self.stdev_ns /= legs as f64;
        self
    }
}

/// One point of a [`Distribution`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Percentile {
    /// The share of all times, from 0 to 100.
    pub percent: f64,
    /// The time that this share is at or below.
    pub ns: u64,
}
