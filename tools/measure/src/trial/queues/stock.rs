//! The steps that a stock perftest takes around its loops, which differ from test to test.
//!
//! It keeps one set of queue pairs for all sizes. So the queues are opened for the largest, and
//! [resized](Queues::resize) for each.

use super::{Counts, Queues};
use crate::error::{Error, Result};
use crate::stock::Report;
use crate::trial::{Flow, Latency, Length, Shape, Trial, Verb};
use kernel_sim::queue_pair::Endpoint;
use std::time::Duration;

/// The queue pairs stay this long after a test, to acknowledge a packet that is sent again.
const LINGER: Duration = Duration::from_millis(100);
/// Up to this many iterations, stock finds its peak by comparing every post with every completion.
const PEAK_ITERATIONS: u64 = 20_000;
/// More than one such comparison takes.
const COMPARISON_NS: u64 = 20;

/// Where a size stands in a run, and how it is reported.
#[derive(Clone, Copy)]
pub struct Step {
    /// Whether the run has all sizes.
    pub is_sweep: bool,
    /// Whether this is its last size.
    pub is_last: bool,
    /// The bytes a second that a report counts as 1.
    pub unit: f64,
    /// Whether a report has the peak.
    pub has_peak: bool,
}

impl Queues<'_> {
    /// Joins our queue pairs to stock's.
    pub(super) fn connect_to_stock(&mut self) -> Result<()> {
        let (ours, limit) = (self.endpoints(), self.end.stock_peer().patience);
        let no_card = || Error::local("a stock perftest can be reached only through a card");
        self.end.stock_peer().barrier = *ours.first().ok_or_else(no_card)?;
        if self.trial.settings.rendezvous.is_some() {
            self.end.barrier(limit)?;
            self.adapter.rendezvous()?;
            self.end.barrier(limit)?;
        }
        let is_send = self.trial.verb == Verb::Send;
        if self.trial.shape == Shape::PingPong && !is_send {
            self.end.barrier(limit)?;
        }
        self.stock_endpoints = self.swap_all(&ours, limit)?;
        // It gives the address of each queue pair's own part, and the adapter wants the region's.
        let mut theirs = self.stock_endpoints.clone();
        for (pair, endpoint) in (0..).zip(&mut theirs) {
            let part = self.layout.source(pair, 0).offset as u64;
            endpoint.address = endpoint.address.wrapping_sub(part);
        }
        self.adapter.connect_endpoints(&theirs)?;
        if is_send {
            self.end.barrier(limit)?;
        }
        self.swap_all(&ours, limit)?;
        match is_send {
            true => Ok(()),
            false => self.end.barrier(limit),
        }
    }

    fn swap_all(&mut self, ours: &[Endpoint], limit: Duration) -> Result<Vec<Endpoint>> {
        let swap = |&ours| self.end.swap_endpoints(ours, limit);
        ours.iter().map(swap).collect()
    }

    /// Makes `trial` the next, on the same queue pairs. It differs only in having a smaller size.
    pub fn resize(&mut self, trial: &Trial) {
        (self.trial.size, self.trial.signal_every) = (trial.size, trial.signal_every);
        self.layout = self.layout.refit(&mut self.trial);
        self.counts.fill(Counts::default());
        self.make_works();
    }

    /// Runs a stream with a stock perftest. Returns the size and the flows of a row, if this end
    /// has one: the target of writes, reads and atomics hears only of the last size.
    pub async fn stream_with_stock(
        &mut self,
        step: Step,
    ) -> Result<Option<(usize, [Option<Flow>; 2])>> {
        let (side, size) = (self.end.side, self.trial.size);
        let (is_send, is_duplex) = (self.trial.verb == Verb::Send, self.trial.is_duplex());
        if is_send || is_duplex {
            self.start_together()?;
        }
        let mut flows = match is_send || self.trial.initiates(side) {
            true => self.stream().await?,
            false => [None; 2],
        };
        let swaps_reports = match (is_send, is_duplex) {
            (true, _) => is_duplex && matches!(self.trial.length, Length::Count(_)),
            (false, true) => true,
            (false, false) if step.is_last => true,
            (false, false) => return Ok(flows[side as usize].map(|_| (size, flows))),
        };
        let limit = self.closing_limit();
        if !is_send && (step.is_sweep || !is_duplex) {
            self.end.barrier(limit)?;
        }
        let mut reported_size = size;
        if swaps_reports {
            let ours = flows[side as usize].map(|flow| {
                let peak = flow.peak.filter(|_| step.has_peak);
                Report::new(size, Flow { peak, ..flow }, step.unit)
            });
            let theirs = self.end.swap_reports(ours.unwrap_or_default(), limit)?;
            // An end that only serves reports whatever was in its memory.
            if self.trial.initiates(side.other()) {
                let other = side.other();
                let no_rate = format_args!(
                    "the {other}'s report has no rate: on a busy host, a stock perftest may fail to \
                     measure its processor's clock"
                );
                let (theirs, flow) = theirs.flow().ok_or_else(|| Error::local(no_rate))?;
                if is_duplex && theirs != size {
                    let problem = format!("the {other} reports {theirs} bytes, and not {size}");
                    return Err(Error::Transport(problem));
                }
                let lost = flows[side.other() as usize].map_or(0, |it| it.lost);
                (reported_size, flows[side.other() as usize]) =
                    (theirs, Some(Flow { lost, ..flow }));
            }
        }
        if is_send && step.is_sweep {
            self.end.barrier(limit)?;
        }
        Ok(Some((reported_size, flows)))
    }

    /// Runs a ping-pong with a stock perftest. The target of reads and atomics learns nothing.
    pub async fn ping_pong_with_stock(&mut self) -> Result<Option<Latency>> {
        if !self.trial.posts(self.end.side) {
            return Ok(None);
        } else if self.trial.verb == Verb::Send {
            self.start_together()?;
        }
        let latency = self.ping_pong(true).await?;
        // The next size counts from zero again.
        while matches!(self.trial.length, Length::Count(_))
            && self.counts[0].finished < self.counts[0].posted
        {
            if !self.poll()? && self.must_rest() {
                self.rest().await?;
            }
        }
        Ok(Some(latency))
    }

    fn start_together(&mut self) -> Result<()> {
        self.post_receives()?;
        let limit = self.end.stock_peer().patience;
        self.end.barrier(limit)
    }

    /// How long stock may be silent after our part of a size. An end that has more iterations than
    /// the other goes on waiting, and says nothing.
    fn closing_limit(&mut self) -> Duration {
        let trial = &self.trial;
        let stock_initiates = trial.initiates(self.end.side.other());
        let compared = match (stock_initiates, trial.verb, trial.shape, trial.length) {
            (true, Verb::Send, Shape::Stream, Length::Count(count @ ..=PEAK_ITERATIONS)) => {
                count * u64::from(trial.settings.count)
            }
            (false, ..) | (true, Verb::Send, ..) => 0,
            // Nothing shows whether its writes, reads or atomics are over.
            (true, ..) => return Duration::MAX,
        };
        let peak = Duration::from_nanos(compared.pow(2) / 2 * COMPARISON_NS);
        self.end.stock_peer().patience.saturating_add(peak)
    }

    /// Ends a run with a stock perftest.
    pub fn part_from_stock(mut self) -> Result<()> {
        if (self.trial.verb, self.trial.shape) != (Verb::Write, Shape::PingPong) {
            let limit = self.closing_limit();
            self.end.barrier(limit)?;
        }
        std::thread::sleep(LINGER);
        Ok(())
    }

    /// Fails if no message has come or gone for too long. Stock never says that it has given up.
    pub(super) fn watch_stock(&mut self) -> Result<()> {
        let (now, (before, since)) = (self.end.clock.now(), self.last_progress);
        let progress = self.finished + self.arrived + self.counts[0].received;
        if progress != before {
            self.last_progress = (progress, now);
        } else if Duration::from_nanos(now - since) > self.end.stock_peer().patience {
            return Err(self.end.silence());
        }
        Ok(())
    }
}
