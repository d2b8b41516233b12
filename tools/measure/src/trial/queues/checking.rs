//! Where the checker writes and reads a trial's messages.

use super::{Queues, Verb};
use crate::check::{EVIDENCE, Series};
use crate::error::Result;
use crate::side::Side;
use crate::trial::{MAX_LOST_IN_A_ROW, Shape};

/// The longest run of a stream's lost messages after which the next is still recognised.
const MAX_GAP: u64 = 1 << 22;

impl Queues<'_> {
    /// Whether every message has the same bytes. A damaged one this short would otherwise pass
    /// for a later one, after a loss.
    fn are_alike(&self) -> bool {
        let trial = &self.trial;
        let is_unnumbered = trial.verb == Verb::Send && !trial.is_reliable();
        is_unnumbered && trial.shape == Shape::Stream && trial.size < EVIDENCE
    }

    fn series(&self, from: Side, pair: u32) -> Option<Series> {
        Some(Series {
            seed: self.trial.seed?,
            from,
            // The copies of a multicast all come from the first queue pair.
            pair: pair / self.trial.copies(),
            size: self.trial.size,
            ready: match self.trial.verb {
                Verb::Read => Some(self.layout.places),
                _ => self.are_alike().then_some(1),
            },
        })
    }

    #[inline(never)]
    pub(super) fn fill(&mut self, pair: u32, number: u64) {
        if let Some(series) = self.series(self.end.side, pair) {
            let start = self.layout.source(pair, number).offset;
            let into = self.source.sink().part(start, series.size);
            self.checker.fill(series, number, into);
        }
    }

    #[inline(never)]
    pub(super) fn check_arrival(
        &mut self,
        pair: u32,
        mut start: usize,
        len: usize,
        immediate: Option<u32>,
    ) -> Result<()> {
        let series = self.series(self.end.side.other(), pair).expect("seeded");
        let mut number = self.counts[pair as usize].received;
        if !self.trial.is_reliable() {
            let lost = match self.trial.shape {
                Shape::Stream => MAX_GAP,
                Shape::PingPong => MAX_LOST_IN_A_ROW,
            };
            number = match immediate {
                Some(low) => number + u64::from(low.wrapping_sub(number as u32)),
                None => series.identify(number, lost, self.sink.source().part(start, series.size)),
            };
        }
        if immediate.is_some() {
            start = self.layout.sink(pair, number).offset;
        }
        self.counts[pair as usize].received = number + 1;
        let arrived = self.sink.source().part(start, len.min(series.size));
        self.checker.check(series, number, arrived)?;
        if self.are_alike() {
            // These bytes must not pass for the next message in this place.
            (start..start + len).for_each(|at| self.sink.store(at, !self.sink.load(at)));
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn check_reads(&mut self, pair: u32, numbers: std::ops::Range<u64>) -> Result<()> {
        let series = self.series(self.end.side.other(), pair).expect("seeded");
        for number in numbers {
            let start = self.layout.sink(pair, number).offset;
            let arrived = self.sink.source().part(start, series.size);
            self.checker.check(series, number, arrived)?;
        }
        Ok(())
    }
}
