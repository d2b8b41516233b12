//! A printed number, and how much its rounding hides.

use measure::metric::Metric;
use measure::record::{Point, Unit};

use crate::metrics::ROUNDING;

#[derive(Clone, Copy, Debug)]
pub struct Number {
    pub value: f64,
    /// Half of its last digit.
    pub error: f64,
}

impl Number {
    pub fn parse(word: &str) -> Result<Number, String> {
        let (digits, power) = word.split_once(['e', 'E']).unwrap_or((word, "0"));
        let decimals = digits.split_once('.').map_or(0, |it| it.1.len());
        match (word.parse(), power.parse::<f64>()) {
            (Ok(value @ 0.0..1e18), Ok(power @ -99.0..99.0)) => Ok(Number {
                value,
                error: 0.5 * 10f64.powf(power - decimals as f64),
            }),
            _ if word.contains(',') => Err(format!(
                "the comma in {word:?} is ambiguous: write numbers as 1234.56"
            )),
            _ => Err(format!("{word:?} is not a measured value")),
        }
    }

    pub fn times(self, unit: f64) -> Number {
        Number {
            value: self.value * unit,
            error: self.error * unit,
        }
    }

    /// `dividend` over this.
    pub fn dividing(self, dividend: f64) -> Number {
        // The error is that of the far end, where the divisor is smallest.
        let value = dividend / self.value;
        let error = dividend / (self.value - self.error).max(f64::MIN_POSITIVE) - value;
        Number { value, error }
    }

    /// The share by which printing may have changed it.
    pub fn rounding(self) -> f64 {
        self.error / self.value.max(self.error)
    }

    /// Whether the two may be one value, rounded differently.
    pub fn agrees_with(self, other: Number) -> bool {
        (self.value - other.value).abs() <= self.error + other.error + self.value * 0.001
    }

    /// The roundest whole number, in binary or decimal, that this may stand for.
    pub fn roundest(self) -> u64 {
        let steps = (0..48).map(|it| 2f64.powi(it));
        let steps = steps.chain((1..15).map(|it| 10f64.powi(it)));
        let nearest = |step: f64| (self.value / step).round() * step;
        let fitting = steps.filter(|&step| (nearest(step) - self.value).abs() <= self.error);
        nearest(fitting.fold(1.0, f64::max)) as u64
    }

    /// A point with this as its `metric`.
    pub fn point(self, size: u64, metric: Metric) -> Point {
        let point = Point::new(size).with(metric.name(), self.value, metric.unit());
        point.with(ROUNDING, self.rounding(), Unit::Count)
    }

    /// A point with this as its `metric`, and with the other metric that follows from it.
    pub fn ping_pong(self, size: u64, metric: Metric) -> Point {
        let other = Metric::BOTH[1 - metric as usize];
        let point = self.point(size, metric);
        point.with(other.name(), size as f64 * 1e9 / self.value, other.unit())
    }
}
