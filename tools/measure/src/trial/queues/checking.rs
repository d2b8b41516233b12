//! Where the checker writes and reads a trial's messages.

use super::{Queues, Verb};
use crate::check::{EVIDENCE, Series};
use crate::error::Result;
use crate::side::Side;
use crate::trial::Shape;
use crate::trial::ping_pong::MAX_LOST_IN_A_ROW;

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
            pair: if self.trial.settings.multicast {
                0
            } else {
                pair
            },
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
            let write = |offset, bytes: &[u8]| self.source.write(start + offset, bytes);
            self.checker.fill(series, number, write);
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
        let mut number = self.counts[pair as usize].heard;
        if !self.trial.is_reliable() {
            let read = |offset, into: &mut [u8]| self.sink.read(start + offset, into);
            let lost = match self.trial.shape {
                Shape::Stream => MAX_GAP,
                Shape::PingPong => MAX_LOST_IN_A_ROW,
            };
            number = match immediate {
                Some(low) => number + u64::from(low.wrapping_sub(number as u32)),
                None => series.identify(number, lost, read),
            };
        }
        if immediate.is_some() {
            start = self.layout.sink(pair, number).offset;
        }
        self.counts[pair as usize].heard = number + 1;
        let read = |offset, into: &mut [u8]| self.sink.read(start + offset, into);
        self.checker.check(series, number, len, read)?;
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
            let read = |offset, into: &mut [u8]| self.sink.read(start + offset, into);
            self.checker.check(series, number, series.size, read)?;
        }
        Ok(())
    }
}
