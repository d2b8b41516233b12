//! One port's past in one test, and the rule that says when it changed.
//!
//! This is a control chart. The first healthy nights set the usual value, which then stays fixed,
//! so that a slow decline cannot drag it along. Only a lasting improvement sets it anew. Ratios are
//! handled as logarithms.

use itertools::Itertools;

use super::night::Reading;
use crate::metric::Metric;

/// The usual value is the median of at most this many healthy nights.
const NIGHTS_KEPT: usize = 21;
/// This many better nights in a row are a new usual value.
const NIGHTS_TO_IMPROVE: usize = 3;
/// Noise gets this many standard deviations, since a night has thousands of values.
const DEVIATIONS: f64 = 6.0;
/// The allowance for bandwidth and latency after one night, when the noise is still unknown. It is
/// divided by the number of nights.
const FIRST_ALLOWANCE: [f64; 2] = [0.3, 0.6];
/// However noisy a port is, half of its speed is a change.
const MAX_ALLOWANCE: f64 = 0.6;
/// The median distance between two draws from a normal distribution, in standard deviations.
const MEDIAN_STEP: f64 = 0.954;

/// How a night's value stands to the past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// There is no healthy night to compare it with.
    New,
    /// It is within the limit, or better.
    Usual,
    /// It has been better for long enough to be the usual value from now on.
    Improved,
    /// It is worse than the limit.
    Degraded {
        /// The first of the nights in a row on which it was.
        since: usize,
    },
}

/// What was concluded about one night's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Judgement {
    /// The night's number in its history, from 0.
    pub night: usize,
    /// What was measured.
    pub reading: Reading,
    /// The usual value before that night, and the worst that would have passed.
    pub usual_and_limit: Option<[f64; 2]>,
    /// The number of healthy nights behind those.
    pub healthy_nights: usize,
    /// The conclusion.
    pub state: State,
}

/// What is remembered of one port in one test.
#[derive(Clone, Debug)]
pub struct Past {
    metric: Metric,
    /// Oldest first.
    healthy: Vec<f64>,
    usual: Option<f64>,
    noise: Option<f64>,
    /// The latest nights, if they were all clearly better than usual.
    better: Vec<f64>,
    last: Option<Judgement>,
}

impl Past {
    pub(super) fn new(metric: Metric) -> Past {
        Past {
            metric,
            healthy: Vec::new(),
            usual: None,
            noise: None,
            better: Vec::new(),
            last: None,
        }
    }

    /// The median of its healthy nights.
    pub fn usual(&self) -> Option<f64> {
        self.usual
    }

    /// The judgement of the last night on which it was tested.
    pub fn last(&self) -> Option<&Judgement> {
        self.last.as_ref()
    }

    /// The standard deviation between healthy nights, as a share.
    pub(super) fn noise(&self) -> Option<f64> {
        self.noise
    }

    /// How far noise may take a value from the usual one.
    fn allowance(&self, typical_noise: f64) -> f64 {
        let measured = DEVIATIONS * self.noise.unwrap_or(0.0).max(typical_noise);
        let assumed = FIRST_ALLOWANCE[self.metric as usize] / self.healthy.len() as f64;
        measured.max(assumed).min(MAX_ALLOWANCE)
    }

    pub(super) fn add(&mut self, night: usize, reading: Reading, tolerance: f64, noise: f64) {
        let metric = self.metric;
        let since = self.last.and_then(|last| match last.state {
            State::Degraded { since } => Some(since),
            _ => None,
        });
        let allowance = match since {
            // The sweep's retests have ruled noise out.
            _ if reading.is_faulty => 0.0,
            // A port near its limit should not change every other night.
            Some(_) => self.allowance(noise) / 2.0,
            None => self.allowance(noise),
        };
        // The factor by which the worst value that passes differs from the usual one.
        let factor = (1.0 - metric.merit(tolerance)) * (-metric.merit(allowance)).exp();
        let limit = |usual: f64| match metric {
            Metric::Bandwidth => usual * factor,
            Metric::Latency => (usual * factor).max(reading.floor),
        };
        let is_worse = |value, than| metric.merit(value) < metric.merit(than);
        let (usual, healthy_nights) = (self.usual, self.healthy.len());
        let mut state = match usual {
            None => State::New,
            Some(usual) if is_worse(reading.value, limit(usual)) => State::Degraded {
                since: since.unwrap_or(night),
            },
            Some(_) => State::Usual,
        };
        if reading.is_faulty || matches!(state, State::Degraded { .. }) {
            self.better.clear();
        } else if usual.is_some_and(|usual| is_worse(usual, limit(reading.value))) {
            self.better.push(reading.value);
            // Two nights outweigh a first one that was bad and went unnoticed.
            if self.better.len() >= NIGHTS_TO_IMPROVE.min(healthy_nights + 1) {
                self.healthy = std::mem::take(&mut self.better);
                self.summarize();
                state = State::Improved;
            }
        } else {
            self.better.clear();
            if healthy_nights < NIGHTS_KEPT {
                self.healthy.push(reading.value);
                self.summarize();
            }
        }
        self.last = Some(Judgement {
            night,
            reading,
            usual_and_limit: usual.map(|usual| [usual, limit(usual)]),
            healthy_nights,
            state,
        });
    }

    /// Noise is taken from one night to the next, so that a decline is not mistaken for it.
    fn summarize(&mut self) {
        let steps = self.healthy.iter().tuple_windows();
        let mut steps = Vec::from_iter(steps.map(|(a, b)| (a / b).ln().abs()));
        let step = Metric::Latency.quantile(&mut steps, 0.5);
        self.noise = step.map(|step| step / MEDIAN_STEP);
        self.usual = self.metric.quantile(&mut self.healthy.clone(), 0.5);
    }
}
