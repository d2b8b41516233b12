//! The ratio of two geometric means, and how far it can be trusted.
//!
//! Everything is done on logarithms, so that twice as fast and half as fast are equally far from 1.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};
use statrs::statistics::Statistics;

/// A side with fewer runs cannot tell its own spread, and borrows the other's.
const ENOUGH_FOR_A_SPREAD: f64 = 3.0;

/// Positive values, one for each run.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub values: Vec<f64>,
    /// The share by which printing may have changed a value.
    pub rounding: f64,
}

impl Sample {
    /// Leaves out zero, which stands for a value that the run does not give.
    pub fn push(&mut self, value: f64, rounding: f64) {
        self.values.extend((value > 0.0).then_some(value));
        self.rounding = self.rounding.max(rounding);
    }

    fn logarithms(&self) -> impl Iterator<Item = f64> {
        self.values.iter().map(|value| value.ln())
    }

    /// The geometric mean.
    pub fn mean(&self) -> f64 {
        self.logarithms().mean().exp()
    }

    pub fn range(&self) -> [f64; 2] {
        [Statistics::min(&self.values), Statistics::max(&self.values)]
    }

    /// How many there are, and the variance of their logarithms; 0 for one alone.
    fn spread(&self) -> (f64, f64) {
        let variance = self.logarithms().variance();
        (self.values.len() as f64, variance.max(0.0))
    }
}

/// An interval that misses the true ratio of `new` to `old` with probability `risk`, or `None` if
/// there are too few runs to tell. `noise` is a known deviation between runs, as a share.
///
/// It is the wider of Student's and Welch's: the first is too narrow when the smaller sample is the
/// noisier, and the second when a small sample happens to look quiet.
pub fn interval(old: &Sample, new: &Sample, risk: f64, noise: Option<f64>) -> Option<[f64; 2]> {
    let ((m, old_variance), (n, new_variance)) = (old.spread(), new.spread());
    let level = 1.0 - risk / 2.0;
    let t_margin = |variance: f64, freedom: f64| {
        let t = StudentsT::new(0.0, 1.0, freedom).ok()?;
        Some(t.inverse_cdf(level) * variance.sqrt())
    };
    let margin = if let Some(noise) = noise {
        Normal::standard().inverse_cdf(level) * noise * (1.0 / m + 1.0 / n).sqrt()
    } else {
        let freedom = m + n - 2.0;
        let pooled = ((m - 1.0) * old_variance + (n - 1.0) * new_variance) / freedom;
        let student = t_margin(pooled * (1.0 / m + 1.0 / n), freedom)?;
        let (a, b) = (old_variance / m, new_variance / n);
        let freedom = (a + b).powi(2) / (a * a / (m - 1.0) + b * b / (n - 1.0));
        let welch = (m.min(n) >= ENOUGH_FOR_A_SPREAD).then(|| t_margin(a + b, freedom));
        student.max(welch.flatten().unwrap_or(0.0))
    };
    // Runs that agree to the last printed digit still say nothing of the next one.
    let factor = margin.max(old.rounding + new.rounding).exp();
    let ratio = new.mean() / old.mean();
    Some([ratio / factor, ratio * factor])
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    /// Log-normal runs around `mean`.
    pub fn runs(random: &mut SmallRng, count: usize, mean: f64, deviation: f64) -> Sample {
        let normal = Normal::new(0.0, deviation).unwrap();
        let draw = |_| mean * normal.inverse_cdf(random.random()).exp();
        sample((0..count).map(draw), 0.0)
    }

    fn sample(values: impl IntoIterator<Item = f64>, rounding: f64) -> Sample {
        let values = Vec::from_iter(values);
        Sample { values, rounding }
    }

    #[test]
    fn the_margin_is_the_one_in_a_table_of_t() {
        let of = |logarithms: &[f64]| sample(logarithms.iter().map(|it| it.exp()), 0.0);
        let three = of(&[-0.01, 0.0, 0.01]);
        for (other, risk, t, error) in [
            (&three, 0.05, 2.776, (2.0f64 / 3.0).sqrt()),
            (&three, 0.001, 8.610, (2.0f64 / 3.0).sqrt()),
            (&of(&[0.0]), 0.05, 4.303, (4.0f64 / 3.0).sqrt()),
            (&of(&[0.0]), 0.001, 31.599, (4.0f64 / 3.0).sqrt()),
            (&of(&[0.0; 3]), 0.05, 4.303, (1.0f64 / 3.0).sqrt()),
        ] {
            let [_, high] = interval(&three, other, risk, None).unwrap();
            let found = high.ln() / (0.01 * error);
            assert!((found - t).abs() < 0.001, "{found}, not {t}");
        }
    }

    #[test]
    fn the_interval_holds_the_true_ratio_95_times_in_100() {
        let random = &mut SmallRng::seed_from_u64(1);
        for (m, n, new_deviation, noise) in [
            (2, 2, 0.02, None),
            (3, 3, 0.02, None),
            (5, 5, 0.02, None),
            (5, 5, 0.10, None),
            (20, 1, 0.02, None),
            (20, 2, 0.02, None),
            (20, 5, 0.08, None),
            (5, 20, 0.08, None),
            (1, 1, 0.02, Some(0.02)),
        ] {
            let covers = |_: &u32| {
                let old = runs(random, m, 100.0, 0.02);
                let new = runs(random, n, 80.0, new_deviation);
                let [low, high] = interval(&old, &new, 0.05, noise).unwrap();
                (low..=high).contains(&0.8)
            };
            let share = (0..4000).filter(covers).count() as f64 / 4000.0;
            println!("{m} and {n} runs, deviation {new_deviation}: {share}");
            // With unequal spreads it may be wider than it need be.
            let most = if new_deviation == 0.02 { 0.975 } else { 1.0 };
            assert!((0.935..=most).contains(&share), "{m} and {n}: {share}");
        }
    }

    #[test]
    fn one_run_a_side_gives_no_interval_and_equal_runs_leave_their_rounding() {
        let one = sample([5.0], 0.0);
        assert_eq!(interval(&one, &one, 0.05, None), None);
        let rounded = sample([0.1; 4], 0.05);
        let [low, high] = interval(&rounded, &rounded, 0.05, None).unwrap();
        assert!(low < 0.91 && high > 1.1, "{low} to {high}");
    }
}
