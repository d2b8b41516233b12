//! The stopwatch: how long each round took, what to show meanwhile, and when to stop.

use crate::interrupt;
use crate::options::Options;
use crate::plan::{Length, Plan};
use kernel_sim::Rank;
use measure::clock::Clock;
use measure::progress::Progress;
use measure::times::{Distribution, Times};
use measure::{output, say};
use serde::{Deserialize, Serialize};
use std::time::UNIX_EPOCH;

/// Some consecutive rounds. Times are nanoseconds, from the clock's start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Span {
    pub start: u64,
    pub elapsed: u64,
    pub rounds: u64,
}

impl Span {
    pub fn bytes(&self, plan: &Plan) -> u64 {
        self.rounds * plan.round_bytes()
    }

    /// In bytes a second.
    pub fn bandwidth(&self, plan: &Plan) -> f64 {
        self.bytes(plan) as f64 * 1e9 / self.elapsed as f64
    }

    /// The bandwidth with its unit.
    pub fn rate(&self, plan: &Plan) -> String {
        match self.bandwidth(plan) {
            rate if rate >= 1e9 => format!("{:.2} GB/s", rate / 1e9),
            rate => format!("{:.2} MB/s", rate / 1e6),
        }
    }

    /// An interval's line, which names its `pair` in a job that has several.
    pub fn line(&self, plan: &Plan, pair: Option<[Rank; 2]>) -> String {
        let pair = pair.map_or(String::new(), |[from, to]| format!("rank {from} -> {to} "));
        let [from, to] = [self.start, self.start + self.elapsed].map(|ns| ns as f64 / 1e9);
        format!("{pair}interval {from:.2}-{to:.2} s: {}", self.rate(plan))
    }
}

/// What was measured of one ring.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    /// When the clock started: since 1970, or since the model was made.
    pub started_at: u64,
    pub whole: Span,
    pub round_times: Option<Distribution>,
    pub intervals: Vec<Span>,
}

pub struct Meter {
    plan: Plan,
    clock: Clock,
    /// The clock's reading at the end of the last round.
    last: u64,
    measured: Measured,
    interval: Span,
    times: Times,
    progress: Progress,
    prints_intervals: bool,
    /// The sender and the receiver, in a job that has several pairs.
    pair: Option<[Rank; 2]>,
}

impl Meter {
    pub fn new(options: &Options, plan: &Plan, clock: Clock, pair: Option<[Rank; 2]>) -> Self {
        Self {
            plan: *plan,
            clock,
            last: 0,
            measured: Measured::default(),
            interval: Span::default(),
            times: Times::new(None),
            progress: match plan.length {
                _ if options.quiet => Progress::hidden(),
                _ if pair.is_some_and(|pair| !pair.contains(&0)) => Progress::hidden(),
                Length::Rounds(niter) => Progress::start("measuring", niter),
                Length::Time { duration, .. } => Progress::timed("measuring", duration),
            },
            prints_intervals: options.prints_report(),
            pair,
        }
    }

    pub fn start(&mut self) {
        let date = UNIX_EPOCH.elapsed().ok().filter(|_| self.clock.is_real());
        self.last = self.clock.now();
        self.measured.started_at = date.map_or(self.last, |date| date.as_nanos() as u64);
    }

    /// Notes that a round has ended, and returns whether it was the last.
    #[inline]
    pub fn end_round(&mut self) -> bool {
        let (took, whole) = (self.clock.now() - self.last, &mut self.measured.whole);
        self.last += took;
        self.times.record(took);
        for span in [&mut *whole, &mut self.interval] {
            span.elapsed += took;
            span.rounds += 1;
        }
        self.progress.set(whole.rounds);
        let (duration, interval) = match self.plan.length {
            Length::Rounds(niter) => return whole.rounds == niter,
            Length::Time { duration, interval } => (duration, interval.as_nanos() as u64),
        };
        if whole.elapsed / interval != self.interval.start / interval {
            let ended = std::mem::take(&mut self.interval);
            self.interval.start = whole.elapsed;
            self.measured.intervals.push(ended);
            if self.prints_intervals {
                let line = ended.line(&self.plan, self.pair);
                self.progress.suspend(|| say!("{line}"));
            }
        }
        let is_stopped = interrupt::signal().is_some() || output::reader_gone();
        is_stopped || whole.elapsed >= duration.as_nanos() as u64
    }

    pub fn finish(mut self) -> Measured {
        self.measured.round_times = self.times.distribution();
        self.measured
    }
}
