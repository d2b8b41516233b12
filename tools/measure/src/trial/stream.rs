//! The bandwidth loop.
//!
//! The clock stops when the data has reached the other side. On RC a completion says so, and the
//! sender keeps the time. On UC and UD only the receiver knows, so it keeps the time: from its
//! prompt to begin until the last arrival. Either way the time holds one round trip, and the peak
//! runs from posts to completions at the end that keeps it.

use super::{LOST_AFTER_NS, Length, Queues, Trial, Verb};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::rate::{Average, Peak, Span, Worst};
use crate::record::{Point, Unit};
use serde::{Deserialize, Serialize};

/// A sender that never has to wait still learns this soon that the other end has failed.
const POLL_EVERY_NS: u64 = 100_000_000;

/// A timed stream's intervals last this long, or a tenth of its time if that is shorter.
const INTERVAL_NS: u64 = 100_000_000;

/// What a stream did in one direction.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Flow {
    /// The messages that arrived within the margins, and their time.
    pub span: Span,
    /// The fastest run of them, from posts to completions. It is never slower than `span`.
    pub peak: Option<Span>,
    /// A timed stream's slowest interval, margins included. It is never faster than `span`.
    pub worst: Option<Span>,
    /// All that were posted.
    pub sent: u64,
    /// Those of them that never arrived.
    pub lost: u64,
}

impl Flow {
    /// The record's point for the sum of `flows`, whose messages have `size` bytes.
    pub fn point(size: usize, flows: &[Flow]) -> Point {
        let total = |metric: fn(&Flow) -> f64| flows.iter().map(metric).sum::<f64>();
        let rate = total(|flow| flow.span.rate());
        let mut point = Point::new(size as u64)
            .with("bandwidth", rate * size as f64, Unit::BytesPerSecond)
            .with("message_rate", rate, Unit::MessagesPerSecond)
            .with("messages", total(|it| it.span.messages as _), Unit::Count)
            .with("lost", total(|it| it.lost as _), Unit::Count);
        let peak: Option<f64> = flows.iter().map(|it| it.peak.map(Span::rate)).sum();
        let worst: Option<f64> = flows.iter().map(|it| it.worst.map(Span::rate)).sum();
        for (name, rate) in [("bandwidth_peak", peak), ("bandwidth_worst", worst)] {
            if let Some(rate) = rate {
                point = point.with(name, rate * size as f64, Unit::BytesPerSecond);
            }
        }
        point
    }

    /// Takes in a later burst, whose time `counts` if it was within the margins.
    fn add(&mut self, burst: Self, counts: bool) {
        self.sent = self.sent.saturating_add(burst.sent);
        self.lost = self.lost.saturating_add(burst.lost);
        if counts {
            self.span.messages = self.span.messages.saturating_add(burst.span.messages);
            self.span.ns = self.span.ns.saturating_add(burst.span.ns);
        }
        self.peak = self.peak.into_iter().chain(burst.peak).reduce(Span::faster);
    }

    /// Between margins the average runs from one completion to another, and so is spared the round
    /// trip that every run of the peak's holds. It is a rate that was reached, so it counts too.
    fn bounded(mut self) -> Self {
        let peak = self.peak.filter(|peak| peak.ns > 0);
        self.peak = Some(peak.map_or(self.span, |peak| peak.faster(self.span)));
        self.worst = self.worst.map(|worst| worst.slower(self.span));
        self
    }
}

/// The rates of one direction, at the end that keeps its time.
struct Meter {
    average: Average,
    peak: Peak,
    worst: Worst,
}

impl Meter {
    fn new(trial: &Trial, start: u64, length: Length) -> Self {
        let shortest = Span {
            // Queue pairs may complete in a bunch, after a silence in which all were busy.
            messages: u64::from(trial.settings.count) * u64::from(trial.signal_every),
            ns: match length {
                Length::Count(_) => u64::MAX,
                Length::Time { .. } => INTERVAL_NS.min(length.bounds().1 / 10),
            },
        };
        Self {
            average: Average::new(start, length.counted()),
            peak: Peak::default(),
            worst: Worst::new(start, shortest),
        }
    }

    #[inline]
    fn completed(&mut self, count: u64, at: u64) {
        self.average.completed(count, at);
        self.peak.completed(count, at);
        self.worst.completed(count, at);
    }

    /// The flow of a stream that was over at `at`, with `count` messages.
    fn ended(&mut self, count: u64, at: u64) -> Flow {
        self.average.completed(count, at);
        Flow {
            span: self.average.span(),
            peak: self.peak.best(),
            worst: self.worst.ended(count, at),
            sent: count,
            lost: 0,
        }
    }
}

/// What a sender says when all its work has completed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Done {
    flow: Flow,
    /// How long it waited for a prompt that was lost.
    unprompted_ns: u64,
}

/// The posting half of a stream.
struct Sender {
    /// Messages still to post on each queue pair.
    left: Vec<u64>,
    stops_at: u64,
    posted: u64,
    finished: u64,
    /// The time of the last completion, which is taken for that of the posts after it.
    now: u64,
    meter: Meter,
}

impl Sender {
    fn new(queues: &Queues, length: Length) -> Self {
        let (settings, now) = (&queues.trial.settings, queues.end.clock.now());
        let pairs = if settings.multicast {
            1
        } else {
            settings.count
        };
        let (count, ns) = length.bounds();
        Self {
            left: vec![count; pairs as usize],
            stops_at: now.saturating_add(ns),
            posted: 0,
            finished: 0,
            now,
            meter: Meter::new(&queues.trial, now, length),
        }
    }

    fn fill_queues(&mut self, queues: &mut Queues) -> Result<()> {
        let (before, batch) = (self.posted, u64::from(queues.trial.batch));
        for (pair, left) in (0..).zip(&mut self.left) {
            if self.now >= self.stops_at {
                // One more, signalled, so that all before it complete.
                *left = (*left).min(1);
            }
            let room = queues.room(pair);
            let count = if *left <= room {
                *left
            } else {
                room - room % batch
            };
            (*left, self.posted) = (*left - count, self.posted + count);
            queues.post(pair, count, *left == 0)?;
        }
        if self.posted > before {
            self.meter.peak.posted(before, self.now);
        }
        Ok(())
    }

    /// Notes that `finished` messages have completed. Returns the flow once all have.
    fn advance(&mut self, finished: u64, queues: &mut Queues) -> Result<Option<Flow>> {
        if finished > self.finished {
            (self.finished, self.now) = (finished, queues.end.clock.now());
            self.meter.completed(finished, self.now);
            queues.progress.set(queues.counts[0].finished);
            queues.end.poll_every(POLL_EVERY_NS, self.now)?;
        } else if self.posted > 0 {
            return Ok(None);
        }
        self.fill_queues(queues)?;
        Ok((finished == self.posted).then(|| self.meter.ended(finished, self.now)))
    }
}

/// The receiving half of an unreliable stream.
struct Receiver {
    /// The arrivals that one message makes: with multicast, one for each queue pair.
    copies: u64,
    /// How many receives are kept posted.
    receives: u64,
    arrived: u64,
    arrived_at: u64,
    /// How many had arrived when a poll last found nothing.
    drained: u64,
    /// When a timed stream's sender stops, at the earliest.
    stops_at: u64,
    meter: Meter,
}

impl Receiver {
    fn new(trial: &Trial, start: u64, length: Length) -> Self {
        let (settings, mut meter) = (&trial.settings, Meter::new(trial, start, length));
        let pairs = u64::from(settings.count);
        meter.peak.posted(0, start);
        Self {
            copies: if settings.multicast { pairs } else { 1 },
            receives: pairs * u64::from(settings.receive_depth),
            arrived: 0,
            arrived_at: start,
            drained: 0,
            stops_at: match length {
                Length::Count(_) => start,
                Length::Time { .. } => start + length.bounds().1,
            },
            meter,
        }
    }

    /// Notes a poll, after which `arrived` messages have come in all.
    fn polled(&mut self, busy: bool, arrived: u64, clock: &Clock) {
        if arrived > self.arrived {
            (self.arrived, self.arrived_at) = (arrived, clock.now());
            self.meter.completed(arrived, self.arrived_at);
        } else if !busy && arrived > self.drained {
            // A run begins only here, or emptying a socket's buffer would pass for the link's rate.
            self.drained = arrived;
            self.meter
                .peak
                .posted(arrived + self.receives, self.arrived_at);
        }
    }

    fn has_all(&self, sent: u64) -> bool {
        self.arrived / self.copies >= sent
    }

    /// What became of the messages of a sender that is `done`.
    fn flow(&mut self, done: Done, length: Length) -> Flow {
        let once = |span: Span| Span {
            messages: span.messages / self.copies,
            ..span
        };
        // If the link died for good, the time since its last message counts as well.
        let flow = self
            .meter
            .ended(self.arrived, self.arrived_at.max(self.stops_at));
        let mut span = once(flow.span);
        if done.unprompted_ns >= length.counted()[0].max(1) {
            // A prompt may also have been late, and not lost. Then less was wasted than it says.
            span.ns = (span.ns.saturating_sub(done.unprompted_ns)).max(done.flow.span.ns);
        }
        Flow {
            span,
            peak: flow.peak.map(once),
            worst: flow.worst.map(once),
            sent: done.flow.sent,
            lost: done.flow.sent.saturating_sub(self.arrived / self.copies),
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
        let mut meters = [(); 2].map(|()| Meter::new(&self.trial, 0, self.trial.length).worst);
        let mut has_span = false;
        while left > 0 && (began < ns || !has_span) {
            let count = left.min(self.trial.settings.receive_depth.into());
            let counts = began >= opens && (began < closes || !has_span);
            (left, has_span) = (left - count, has_span || counts);
            let flows = self.stream_for(Length::Count(count)).await?;
            let elapsed = self.end.clock.now() - start;
            began = self.conclude(&elapsed).await?.max(elapsed).max(began);
            for ((total, worst), flow) in totals.iter_mut().zip(&mut meters).zip(flows) {
                if let Some(flow) = flow {
                    let total = total.get_or_insert_default();
                    total.add(flow, counts);
                    total.worst = worst.ended(total.sent.saturating_sub(total.lost), began);
                }
            }
        }
        Ok(totals)
    }

    async fn stream_for(&mut self, length: Length) -> Result<[Option<Flow>; 2]> {
        let (side, clock) = (self.end.side, self.end.clock.clone());
        let (sends, receives) = (
            self.trial.initiates(side),
            self.trial.initiates(side.other()),
        );
        let (is_reliable, is_announced) = (self.trial.is_reliable(), self.trial.is_announced());
        let (finished_before, arrived_before) = (self.finished, self.arrived);
        self.prompted = false;
        self.ready().await?;

        let start = clock.now();
        let mut receiver = None;
        if receives && !is_reliable {
            self.prompt()?;
            receiver = Some(Receiver::new(&self.trial, start, length));
        }
        let (mut sender, mut unprompted_ns) = (None, 0);
        let mut is_done = !sends;
        if is_done {
            self.end.send(&Done::default());
        }
        let mut theirs: Option<(Done, u64)> = None;
        let theirs = loop {
            if !is_done && sender.is_none() && (is_reliable || self.prompted || unprompted_ns > 0) {
                sender = Some(Sender::new(self, length));
            }
            if let Some(active) = &mut sender
                && let Some(flow) = active.advance(self.finished - finished_before, self)?
            {
                self.end.send(&Done {
                    flow,
                    unprompted_ns,
                });
                (sender, is_done) = (None, true);
            }
            if theirs.is_none() {
                theirs = self.end.try_receive()?.map(|done| (done, clock.now()));
            }
            let busy = self.poll()?;
            let arrived = self.arrived - arrived_before;
            if let Some(receiver) = &mut receiver {
                receiver.polled(busy, arrived, &clock);
            }
            if is_done && let Some((theirs, told_at)) = theirs {
                let is_over = match &receiver {
                    Some(receiver) => {
                        let silence = clock.now() - receiver.arrived_at.max(told_at);
                        receiver.has_all(theirs.flow.sent) || silence > self.trial.patience_ns()
                    }
                    None => !is_announced || arrived >= theirs.flow.sent,
                };
                if is_over {
                    break theirs;
                }
            }
            if !busy && self.must_rest() {
                self.rest().await?;
                let waited = clock.now() - start;
                if !is_done && sender.is_none() && waited > LOST_AFTER_NS {
                    unprompted_ns = waited;
                }
            }
        };

        let incoming = receiver.map_or(theirs.flow, |mut it| it.flow(theirs, length));
        let incoming = receives.then_some(incoming);
        Ok(side.arrange(self.conclude(&incoming).await?, incoming))
    }
}
