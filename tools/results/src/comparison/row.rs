//! The verdict on one metric.

use crate::metrics::Key;
use crate::statistics::{Sample, interval};
use measure::metric::Metric;
use serde::{Serialize, Serializer};
use serde_json::json;

/// How often an interval may miss, and how often a whole comparison may raise a false alarm.
const RISK: f64 = 0.05;

#[derive(Clone, Copy, clap::Args)]
pub struct Criteria {
    /// How much worse still passes
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percent)]
    pub(super) tolerance: f64,

    /// Take this as a metric's standard deviation between runs, so that one run will do
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub noise: Option<f64>,
}

impl Criteria {
    /// The tolerance, from 0 to 1.
    pub fn share(self) -> f64 {
        self.tolerance / 100.0
    }
}

/// How a value is written.
pub type Show = fn(Metric, f64) -> String;

pub fn percent(text: &str) -> Result<f64, &'static str> {
    match text.strip_suffix('%').unwrap_or(text).parse() {
        Ok(percent @ 0.0..100.0) => Ok(percent),
        _ => Err("expected a percentage from 0 to below 100"),
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Faster,
    Same,
    Inconclusive,
    /// A sweep found a fault.
    Faulty,
    Slower,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        ["faster", "same", "inconclusive", "faulty", "slower"][self as usize]
    }

    /// The same in the words, and with the exit statuses, of the other checks.
    pub fn outcome(self) -> measure::Verdict {
        match self {
            Verdict::Faster | Verdict::Same => measure::Verdict::Pass,
            Verdict::Inconclusive => measure::Verdict::Unfinished,
            Verdict::Faulty | Verdict::Slower => measure::Verdict::Fail,
        }
    }
}

/// One metric that both inputs have.
pub struct Row {
    pub key: Key,
    means: [f64; 2],
    runs: [usize; 2],
    pub(super) interval: Option<[f64; 2]>,
    /// The share by which printing may have changed the ratio.
    pub(super) rounding: f64,
    pub verdict: Verdict,
}

impl Row {
    /// Judges one of `rows` metrics.
    ///
    /// The more metrics there are, the likelier it is that one looks slow by chance, so that claim
    /// divides the risk among them. Passing needs no such allowance: every metric must show it.
    pub(super) fn judge(
        key: Key,
        [old, new]: [&Sample; 2],
        rows: usize,
        criteria: Criteria,
    ) -> Row {
        let at = |risk| interval(old, new, risk, criteria.noise.map(|it| it / 100.0));
        let tolerance = criteria.share();
        let gains = |[low, high]: [f64; 2]| match key.metric {
            Metric::Bandwidth => [low - 1.0, high - 1.0],
            Metric::Latency => [1.0 - high, 1.0 - low],
        };
        let interval = at(RISK);
        let verdict = match interval.map(gains).zip(at(RISK / rows as f64).map(gains)) {
            Some((_, [_, high])) if high < -tolerance => Verdict::Slower,
            Some((_, [low, _])) if low > tolerance => Verdict::Faster,
            Some(([low, _], _)) if low >= -tolerance => Verdict::Same,
            _ => Verdict::Inconclusive,
        };
        Row {
            key,
            means: [old, new].map(Sample::mean),
            runs: [old, new].map(|it| it.values.len()),
            rounding: old.rounding + new.rounding,
            interval,
            verdict,
        }
    }

    /// The share by which the new metric is worse.
    pub(super) fn loss(&self) -> f64 {
        -self.key.metric.merit(self.means[1] / self.means[0] - 1.0)
    }

    /// How many times longer the same work now takes. Unlike the loss, it ranks both metrics alike.
    pub(super) fn slowdown(&self) -> f64 {
        let [old, new] = self.means;
        [old / new, new / old][self.key.metric as usize]
    }

    pub const HEADINGS: [&str; 7] = [
        "bytes",
        "old",
        "new",
        "new/old",
        "95% interval",
        "runs",
        "verdict",
    ];

    pub fn cells(&self, show: Show) -> [String; 7] {
        let [old, new] = self.means;
        [
            (self.key.port.clone()).unwrap_or_else(|| self.key.size.to_string()),
            show(self.key.metric, old),
            show(self.key.metric, new),
            format!("{:.3}", new / old),
            match self.interval {
                Some([low, high]) if high < 1e6 => format!("{low:.3} to {high:.3}"),
                _ => "unknown".into(),
            },
            format!("{}, {}", self.runs[0], self.runs[1]),
            self.verdict.name().into(),
        ]
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (key, [old, new]) = (&self.key, self.means);
        let row = json!({
            "test": key.test,
            "metric": key.metric.name(),
            "unit": key.metric.unit(),
            "size_bytes": key.size,
            "paths": key.port,
            "old": old,
            "new": new,
            "ratio": new / old,
            "interval": self.interval,
            "runs": self.runs,
            "verdict": self.verdict.name(),
        });
        row.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::tests::runs;
    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    /// The share of simulated comparisons that end in `verdict`. Each has five runs a side with
    /// a deviation of 1%, and a size for each of the true `ratios`.
    fn share(verdict: Verdict, metric: Metric, ratios: &[f64]) -> f64 {
        let random = &mut SmallRng::seed_from_u64(2);
        let criteria = Criteria {
            tolerance: 5.0,
            noise: None,
        };
        let mut judge = |&ratio| {
            let key = Key {
                test: String::new(),
                metric,
                port: None,
                size: 0,
            };
            let samples = [1.0, ratio].map(|mean| runs(random, 5, mean, 0.01));
            Row::judge(key, samples.each_ref(), ratios.len(), criteria).verdict
        };
        let ends_so = |_: &u32| ratios.iter().map(&mut judge).max() == Some(verdict);
        (0..500).filter(ends_so).count() as f64 / 500.0
    }

    #[test]
    fn false_alarms_and_false_passes_are_rare_and_a_tenth_is_caught() {
        use {Metric::*, Verdict::*};
        let one_among_23 = |ratio| [&[ratio][..], &[1.0; 22]].concat();
        for (verdict, metric, ratios, expected) in [
            // Every size is at the very limit.
            (Slower, Bandwidth, vec![0.95], 0.0..=RISK),
            (Slower, Bandwidth, vec![0.95; 23], 0.0..=RISK),
            (Slower, Latency, vec![1.05], 0.0..=RISK),
            (Slower, Latency, vec![1.05; 23], 0.0..=RISK),
            // One size is just past it.
            (Same, Bandwidth, one_among_23(0.949), 0.0..=RISK),
            (Same, Latency, one_among_23(1.051), 0.0..=RISK),
            (Same, Bandwidth, vec![1.0; 23], 0.99..=1.0),
            (Slower, Bandwidth, one_among_23(0.9), 0.9..=1.0),
            (Slower, Latency, one_among_23(1.11), 0.9..=1.0),
        ] {
            let share = share(verdict, metric, &ratios);
            assert!(expected.contains(&share), "{metric:?} {ratios:?}: {share}");
        }
    }
}
