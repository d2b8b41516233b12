//! The two metrics that are judged and drawn.

use crate::record::sweep::{Matrix, Rail, Sweep, Symptom};
use crate::record::{Point, Unit};
use crate::words::scaled;

/// Bandwidth or latency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Metric {
    /// In bytes a second.
    Bandwidth,
    /// In nanoseconds.
    Latency,
}

impl Metric {
    /// In the order of their numbers.
    pub const BOTH: [Self; 2] = [Self::Bandwidth, Self::Latency];

    /// As a record has it.
    pub fn name(self) -> &'static str {
        ["bandwidth", "latency"][self as usize]
    }

    /// As a record has it.
    pub fn unit(self) -> Unit {
        [Unit::BytesPerSecond, Unit::Nanoseconds][self as usize]
    }

    /// A value with four significant digits.
    pub fn show(self, value: f64) -> String {
        let units: &[_] = match self {
            Self::Bandwidth => &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"],
            Self::Latency => &["ns", "us", "ms", "s"],
        };
        scaled(value, 4, units)
    }

    /// A value with three significant digits, and a rate in bits, as a port's maker gives it.
    pub fn show_in_bits(self, value: f64) -> String {
        match self {
            Self::Bandwidth => scaled(value * 8.0, 3, &["b/s", "kb/s", "Mb/s", "Gb/s"]),
            Self::Latency => scaled(value, 3, &["ns", "us", "ms", "s"]),
        }
    }

    /// The speed of `value` as a share of that of `usual`: under 1 is worse.
    pub fn speed(self, value: f64, usual: f64) -> f64 {
        [value / usual, usual / value][self as usize]
    }

    /// An empty message has no bandwidth. Any other zero is a failure, and counts.
    pub fn of(self, point: &Point) -> Option<f64> {
        let value = point.value(self.name(), self.unit());
        value.filter(|&value| value > 0.0 || value == 0.0 && point.size_bytes > 0)
    }

    /// What a sweep calls a bad value.
    pub fn symptom(self) -> Symptom {
        [Symptom::Bandwidth, Symptom::Latency][self as usize]
    }

    /// Its value on each path.
    pub fn matrix(self, rail: &Rail) -> &Matrix {
        [&rail.bandwidth, &rail.latency][self as usize]
    }

    /// Its values in the successful tests [over links](Sweep::over_links) of a `sweep`'s `rail`.
    pub fn passed(self, sweep: &Sweep, rail: &Rail) -> Vec<f64> {
        let values = sweep.over_links(self.matrix(rail)).map(|it| it.2);
        values.filter(|&it| it > 0.0).collect()
    }

    /// Orders values from bad to good.
    pub fn merit(self, value: f64) -> f64 {
        [value, -value][self as usize]
    }

    /// The value that `share` of `values` are worse than.
    pub fn quantile(self, values: &mut [f64], share: f64) -> Option<f64> {
        let index = ((values.len() as f64 * share) as usize).min(values.len().checked_sub(1)?);
        let order = |a: &f64, b: &f64| self.merit(*a).total_cmp(&self.merit(*b));
        Some(*values.select_nth_unstable_by(index, order).1)
    }
}
