//! The bandwidth loop.
//!
//! The clock stops when the data has reached the other side. On RC a completion says so, and the
//! sender keeps the time. On UC and UD only the receiver knows, so it keeps the time: it sends an
//! empty start message, and stops at the last arrival. Either way the time includes one round trip.
//!
//! A stock perftest sends nothing but the data. So with one, the sender always keeps the time, and
//! the receiver of sends also keeps its own, from the first arrival.

use super::{LOST_AFTER_NS, Length, Queues, Trial, Verb};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::rate::{Flow, Meter, Span};
use serde::{Deserialize, Serialize};

/// A sender that never has to wait still learns this soon that the other end has failed.
const POLL_EVERY_NS: u64 = 100_000_000;

/// What a sender says when all its work has completed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Done {
    flow: Flow,
    /// How long it waited for a start message that was lost.
    waited_ns: u64,
}

/// The posting half of a stream.
struct Sender {
    /// Messages still to post on each queue pair.
    left: Vec<u64>,
    /// With a pace, the time up to which each queue pair has used its rate.
    paced_until: Vec<u64>,
    posted: u64,
    meter: Meter,
}

impl Sender {
    fn new(queues: &Queues, length: Length) -> Self {
        let (trial, now) = (&queues.trial, queues.end.clock.now());
        let pairs = (trial.settings.count / trial.copies()) as usize;
        Self {
            left: vec![length.bounds().0; pairs],
            paced_until: vec![now; pairs],
            posted: 0,
            meter: trial.meter(now, length),
        }
    }

    /// The time of the last completion is taken for that of the posts, to save reading the clock.
    fn fill_queues(&mut self, queues: &mut Queues) -> Result<()> {
        let (before, batch, pace) = (
            self.posted,
            u64::from(queues.trial.batch),
            queues.trial.pace,
        );
        let now = pace.map_or(self.meter.at, |_| queues.end.clock.now());
        for (pair, left) in (0..).zip(&mut self.left) {
            if self.meter.stops_at.is_some_and(|stop| now >= stop) {
                // One more, signalled, so that all before it complete.
                *left = (*left).min(1);
            }
            let burst = pace.map_or(u64::MAX, |it| batch.max(it.burst.into()));
            let room = queues.room(pair).min(burst);
            let count = if *left <= room {
                *left
            } else {
                room - room % batch
            };
            if let Some(pace) = pace {
                let until = &mut self.paced_until[pair as usize];
                let due = until.saturating_add(pace.ns_for(count));
                if now < due {
                    continue;
                }
                // After a stall it makes up for one burst, and no more.
                *until = due.max(now.saturating_sub(pace.ns_for(burst)));
            }
            (*left, self.posted) = (*left - count, self.posted + count);
            queues.post(pair, count, *left == 0)?;
        }
        if self.posted > before {
            self.meter.peak.posted(before, now);
        }
        Ok(())
    }

    /// Notes that `finished` messages have completed. Returns the flow once all have.
    fn advance(&mut self, finished: u64, queues: &mut Queues) -> Result<Option<Flow>> {
        if finished > self.meter.count {
            self.meter.completed(finished, queues.end.clock.now());
            queues.progress.set(queues.counts[0].finished);
            queues.end.poll_every(POLL_EVERY_NS, self.meter.at)?;
        } else if self.posted > 0 && queues.trial.pace.is_none() {
            return Ok(None);
        }
        self.fill_queues(queues)?;
        let is_done = finished == self.posted && self.left.iter().all(|&left| left == 0);
        Ok(is_done.then(|| self.meter.finish()))
    }

    /// Whether its time has long been up. A stock perftest then posts no more receives.
    fn is_overdue(&self, now: u64) -> bool {
        (self.meter.stops_at).is_some_and(|stop| now > stop + LOST_AFTER_NS)
    }
}

/// The receiving half of an unreliable stream. Its meter counts every copy of a multicast.
struct Receiver {
    copies: u64,
    /// How many receives are kept posted.
    receives: u64,
    /// How many had arrived when a poll last found nothing.
    drained: u64,
    meter: Meter,
}

impl Receiver {
    fn new(trial: &Trial, start: u64, length: Length) -> Self {
        let mut meter = trial.meter(start, length);
        meter.peak.posted(0, start);
        Self {
            copies: trial.copies().into(),
            receives: u64::from(trial.settings.count) * u64::from(trial.settings.receive_depth),
            drained: 0,
            meter,
        }
    }

    /// Notes a poll, after which `arrived` messages have come in all.
    fn polled(&mut self, busy: bool, arrived: u64, clock: &Clock) {
        let meter = &mut self.meter;
        if arrived > meter.count {
            meter.completed(arrived, clock.now());
        } else if !busy && arrived > self.drained {
            // A run begins only here, or emptying a socket's buffer would pass for the link's rate.
            self.drained = arrived;
            meter.peak.posted(arrived + self.receives, meter.at);
        }
    }

    /// Whether a stock perftest has sent the last of `count` messages that will come, after a poll.
    fn has_all(&self, count: u64, busy: bool, queues: &Queues) -> bool {
        let (meter, now) = (&self.meter, queues.end.clock.now());
        let is_silent = !busy && now - meter.at > queues.trial.loss_timeout_ns();
        meter.count >= count
            || meter.count > 0 && meter.stops_at.is_some_and(|stop| now >= stop)
            || is_silent && queues.end.has_stock_spoken()
    }

    /// What became of the messages of a stock perftest, which was to send `count`.
    fn flow_from_stock(mut self, count: u64, trial: &Trial) -> Result<Flow> {
        let flow = self.meter.finish();
        let sent = self.meter.stops_at.map_or(count, |_| flow.sent);
        let lost = sent.saturating_sub(flow.sent);
        if lost > 0 && trial.is_reliable() {
            let problem = format!("only {} of {sent} messages were sent", flow.sent);
            return Err(Error::Transport(problem));
        }
        // The first poll finds messages that took no time, as far as we know.
        let peak = None;
        Ok(Flow {
            peak,
            sent,
            lost,
            ..flow
        })
    }

    /// What became of the messages of a sender that is `done`.
    fn flow(mut self, done: Done, length: Length) -> Flow {
        let once = |span: Span| Span {
            messages: span.messages / self.copies,
            ..span
        };
        let flow = self.meter.finish();
        let mut span = once(flow.span);
        if done.waited_ns >= length.counted()[0].max(1) {
            // The start message may have been only late. Then less was wasted than the sender says.
            span.ns = (span.ns.saturating_sub(done.waited_ns)).max(done.flow.span.ns);
        }
        Flow {
            span,
            peak: flow.peak.map(once),
            worst: flow.worst.map(once),
            sent: done.flow.sent,
            lost: done.flow.sent.saturating_sub(flow.sent / self.copies),
        }
    }
}

impl Queues<'_> {
    /// Runs a stream. Both ends get the flow that each [`Side`](crate::Side) initiated.
    pub async fn stream(&mut self) -> Result<[Option<Flow>; 2]> {
        if let Some(length) = self.trial.warm_up() {
            self.stream_for(length).await?;
        }
        self.progress = self.trial.progress(self.end.reports);
        let is_unthrottled = self.trial.verb == Verb::Write && !self.trial.is_reliable();
        let flows = match is_unthrottled && self.trial.seed.is_some() {
            true => self.stream_in_bursts().await?,
            false => self.stream_for(self.trial.length).await?,
        };
        self.progress = self.trial.progress(false);
        for flow in flows.iter().flatten() {
            if flow.span.messages == 0 {
                return Err(Error::Lost(flow.lost, flow.sent));
            }
        }
        Ok(flows.map(|flow| flow.map(Flow::bounded)))
    }

    /// Nothing holds UC writes back from bytes that are still to be checked. So they go in bursts
    /// that fit the sink, and the pauses between them count only in the worst interval.
    async fn stream_in_bursts(&mut self) -> Result<[Option<Flow>; 2]> {
        let ((mut left, ns), [opens, closes]) =
            (self.trial.length.bounds(), self.trial.length.counted());
        let (start, mut began) = (self.end.clock.now(), 0);
        let mut totals = [None::<Flow>; 2];
        let mut meters = [(); 2].map(|()| self.trial.meter(0, self.trial.length));
        let mut has_span = false;
        while left > 0 && (began < ns || !has_span) {
            let count = left.min(self.trial.settings.receive_depth.into());
            let counts = began >= opens && (began < closes || !has_span);
            (left, has_span) = (left - count, has_span || counts);
            let flows = self.stream_for(Length::Count(count)).await?;
            let elapsed = self.end.clock.now() - start;
            began = self.conclude(&elapsed).await?.max(elapsed).max(began);
            for ((total, meter), flow) in totals.iter_mut().zip(&mut meters).zip(flows) {
                if let Some(flow) = flow {
                    let total = total.get_or_insert_default();
                    total.add(flow, counts);
                    let arrived = total.sent.saturating_sub(total.lost);
                    meter.completed(arrived.max(meter.count), began);
                }
            }
        }
        for (total, meter) in totals.iter_mut().zip(&mut meters) {
            total
                .iter_mut()
                .for_each(|it| it.worst = meter.finish().worst);
        }
        Ok(totals)
    }

    async fn stream_for(&mut self, length: Length) -> Result<[Option<Flow>; 2]> {
        let (side, clock) = (self.end.side, self.end.clock.clone());
        let [sends, receives] = [side, side.other()].map(|it| self.trial.initiates(it));
        let (is_reliable, completes_receives) =
            (self.trial.is_reliable(), self.trial.completes_receives());
        let (finished_before, arrived_before) = (self.finished, self.arrived);
        self.may_start = false;
        self.ready().await?;

        let start = clock.now();
        let mut receiver = None;
        let is_with_stock = self.trial.is_with_stock;
        let has_start = !is_reliable && !is_with_stock;
        if receives && has_start {
            self.send_start()?;
            receiver = Some(Receiver::new(&self.trial, start, length));
        }
        let counts_stocks = is_with_stock && receives && completes_receives;
        let stocks_count = length
            .bounds()
            .0
            .saturating_mul(self.trial.settings.count.into());
        let (mut sender, mut outgoing, mut waited_ns) = (None, None, 0);
        let mut is_done = !sends;
        if is_done {
            self.end.send(&Done::default());
        }
        let mut theirs: Option<(Done, u64)> = None;
        let theirs = loop {
            if !is_done && sender.is_none() && (!has_start || self.may_start || waited_ns > 0) {
                sender = Some(Sender::new(self, length));
            }
            if let Some(active) = &mut sender
                && let Some(flow) = active.advance(self.finished - finished_before, self)?
            {
                self.end.send(&Done { flow, waited_ns });
                (sender, outgoing, is_done) = (None, Some(flow), true);
            }
            if theirs.is_none() {
                theirs = self.end.try_receive()?.map(|done| (done, clock.now()));
            }
            if counts_stocks && self.arrived == arrived_before {
                receiver = Some(Receiver::new(&self.trial, clock.now(), length));
            }
            let busy = self.poll()?;
            let arrived = self.arrived - arrived_before;
            if let Some(receiver) = &mut receiver {
                receiver.polled(busy, arrived, &clock);
            }
            if is_done && let Some((theirs, told_at)) = theirs {
                let is_over = match &receiver {
                    Some(receiver) => {
                        let silence = clock.now() - receiver.meter.at.max(told_at);
                        arrived / receiver.copies >= theirs.flow.sent
                            || silence > self.trial.loss_timeout_ns()
                    }
                    None => !completes_receives || arrived >= theirs.flow.sent,
                };
                if is_over {
                    break theirs;
                }
            }
            if is_with_stock && is_done {
                let has_all = |it: &Receiver| it.has_all(stocks_count, busy, self);
                if receiver.as_ref().is_none_or(has_all) {
                    let incoming = receiver.map(|it| it.flow_from_stock(stocks_count, &self.trial));
                    return Ok(side.arrange(outgoing, incoming.transpose()?));
                }
            }
            if !busy && self.must_rest() {
                self.rest().await?;
                let waited = clock.now() - start;
                let is_stuck = |it: &mut Sender| {
                    is_with_stock && completes_receives && it.is_overdue(start + waited)
                };
                if let Some(mut stuck) = sender.take_if(is_stuck) {
                    (outgoing, is_done) = (Some(stuck.meter.finish()), true);
                }
                if !is_done && sender.is_none() && waited > LOST_AFTER_NS {
                    waited_ns = waited;
                }
            }
        };

        let incoming = receiver.map_or(theirs.flow, |it| it.flow(theirs, length));
        let incoming = receives.then_some(incoming);
        Ok(side.arrange(self.conclude(&incoming).await?, incoming))
    }
}
