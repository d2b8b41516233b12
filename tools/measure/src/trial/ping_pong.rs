//! The latency loop.

use super::queues::Counts;
use super::{Length, MAX_LOST_IN_A_ROW, Queues};
use crate::clock::Stopwatch;
use crate::error::{Error, Result};
use crate::record::{Point, Unit};
use crate::times::{Distribution, Times};
use serde::{Deserialize, Serialize};

/// What a ping-pong found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latency {
    /// Halves of round trips, or whole reads and atomics.
    pub distribution: Distribution,
    /// How many such times make an exchange: 2, or 1.
    pub legs: u64,
    /// Exchanges that were started.
    pub sent: u64,
    /// Those that had no reply, and so have no sample.
    pub lost: u64,
    /// This end's whole exchanges in order, if it kept them.
    #[serde(skip)]
    pub samples: Vec<u64>,
}

impl Latency {
    /// The record's point for messages of `size` bytes. Its `latency` is the median.
    pub fn point(&self, size: usize) -> Point {
        let median = self.distribution.percentile(50.0);
        let mut point = Point::new(size as u64)
            .with(
                "latency",
                median.map_or(f64::NAN, |ns| ns as f64),
                Unit::Nanoseconds,
            )
            .with("lost", self.lost as f64, Unit::Count);
        point.distribution = Some(self.distribution.clone());
        point
    }
}

/// The initiator's state. Its loops are plain functions, which keep more in registers than a
/// future does.
struct Pings<'a> {
    length: Length,
    samples: &'a mut Times,
    watch: &'a Stopwatch,
    start: u64,
    posted_at: u64,
    sent: u64,
    lost: u64,
    lost_in_a_row: u64,
    has_sample: bool,
    /// Whether the exchange under way is the last.
    is_last: bool,
}

impl Pings<'_> {
    /// Runs exchanges until it is time to rest. Returns whether that was the last.
    #[inline(never)]
    fn run(&mut self, queues: &mut Queues) -> Result<bool> {
        let fetches = queues.trial.verb.fetches();
        let is_answered = |counts: &Counts| {
            counts.posted
                == if fetches {
                    counts.finished
                } else {
                    counts.received
                }
        };
        while queues.spin_until(is_answered)? {
            if self.next(queues, true)? {
                return Ok(true);
            }
        }
        if queues.trial.is_with_stock {
            // It would not count a second try, and it stops by its own clock, perhaps before ours.
            let elapsed = self.watch.between(self.start, self.watch.read());
            return Ok(elapsed > self.length.bounds().1);
        }
        let may_be_lost = !queues.trial.is_reliable() && queues.room(0) > 0;
        let waited = || self.watch.between(self.posted_at, self.watch.read());
        Ok(may_be_lost && waited() > queues.trial.loss_timeout_ns() && self.next(queues, false)?)
    }

    /// Ends an exchange and begins the next, unless it was the last.
    #[inline(always)]
    fn next(&mut self, queues: &mut Queues, is_answered: bool) -> Result<bool> {
        // The next message leaves before any bookkeeping, which then overlaps its flight. But
        // the time is taken first, or a sample could hold less than a whole exchange.
        let now = self.watch.read();
        let is_last = self.is_last;
        if !is_last {
            queues.post_one()?;
        }
        let [opens, closes] = self.length.counted();
        let began = self.watch.between(self.start, self.posted_at);
        if is_answered && began >= opens && (began < closes || !self.has_sample) {
            self.samples.record(self.watch.between(self.posted_at, now));
            self.has_sample = true;
        }
        (self.posted_at, self.sent) = (now, self.sent + 1);
        queues.progress.set(self.sent);
        self.lost += u64::from(!is_answered);
        self.lost_in_a_row = if is_answered {
            0
        } else {
            self.lost_in_a_row + 1
        };
        let (count, ns) = self.length.bounds();
        self.is_last = self.sent + 1 == count || began >= ns && self.has_sample;
        Ok(is_last || self.lost_in_a_row == MAX_LOST_IN_A_ROW)
    }
}

impl Queues<'_> {
    /// Runs a ping-pong. Both ends get the initiator's metrics. With `keep`, an end that only
    /// replies takes samples of its own, from reply to reply.
    pub async fn ping_pong(&mut self, keep: bool) -> Result<Latency> {
        let memory = self.layout.memory(&self.trial, self.end.side, keep);
        self.end.check_memory(memory)?;
        if let Some(length) = self.trial.warm_up() {
            self.ping_pong_for(length, false).await?;
        }
        self.progress = self.trial.progress(self.end.reports);
        let latency = self.ping_pong_for(self.trial.length, keep).await;
        self.progress = self.trial.progress(false);
        latency
    }

    async fn ping_pong_for(&mut self, length: Length, keep: bool) -> Result<Latency> {
        let initiates = self.trial.initiates(self.end.side);
        let mut samples = Times::new(match length {
            Length::Count(count) => Some(if initiates || keep { count as _ } else { 0 }),
            Length::Time { .. } => None,
        });
        let watch = Stopwatch::new(&self.end.clock);
        self.ready().await?;
        let ours = match initiates {
            true => Some(self.ping(length, &watch, &mut samples).await?),
            false => {
                self.reply(length, &watch, keep.then_some(&mut samples))
                    .await?
            }
        };
        let theirs = match self.trial.is_with_stock {
            true => None,
            false => self.conclude(&ours).await?,
        };
        let latency = ours.or(theirs);
        let mut latency = latency.ok_or_else(|| Error::local("neither end began the ping-pong"))?;
        if let Times::Every(samples) = samples {
            latency.samples = samples;
        }
        Ok(latency)
    }

    /// Replies until the initiator is done. A stock perftest does not say so, nor give its
    /// metrics, so then this returns those of our own `samples`.
    async fn reply(
        &mut self,
        length: Length,
        watch: &Stopwatch,
        mut samples: Option<&mut Times>,
    ) -> Result<Option<Latency>> {
        let ((count, ns), [opens, closes]) = (length.bounds(), length.counted());
        let (mut first_at, mut replied_at, mut replies) = (None, None, 0);
        loop {
            self.pong(|| {
                let Some(samples) = &mut samples else { return };
                let now = watch.read();
                let first = *first_at.get_or_insert(now);
                replies += 1;
                if let Some(last) = replied_at.replace(now)
                    && (opens..closes).contains(&watch.between(first, last))
                    && replies <= count
                {
                    samples.record(watch.between(last, now));
                }
            })?;
            let is_late = |first| watch.between(first, watch.read()) > ns;
            if self.trial.is_with_stock && (replies >= count || first_at.is_some_and(is_late)) {
                let distribution = samples.and_then(|it| it.distribution());
                return self.latency(distribution, replies, 0).map(Some);
            } else if self.end.try_receive::<()>()?.is_some() {
                return Ok(None);
            }
            self.rest().await?;
        }
    }

    async fn ping(
        &mut self,
        mut length: Length,
        watch: &Stopwatch,
        samples: &mut Times,
    ) -> Result<Latency> {
        let mut untimed = 0;
        if self.trial.is_with_stock && !self.trial.verb.fetches() {
            // It measures its processor's clock rate before its first reply.
            self.post_one()?;
            while !self.spin_until(|counts| counts.received > 0)? {
                self.rest().await?;
            }
            untimed = 1;
            if let Length::Count(count) = &mut length {
                *count = count.saturating_sub(1).max(1);
            }
        }
        let start = watch.read();
        self.post_one()?;
        let mut pings = Pings {
            length,
            samples,
            watch,
            start,
            posted_at: start,
            sent: 0,
            lost: 0,
            lost_in_a_row: 0,
            has_sample: false,
            is_last: length == Length::Count(1),
        };
        while !pings.run(self)? {
            self.rest().await?;
        }
        self.end.send(&());
        let (sent, lost) = (untimed + pings.sent, pings.lost);
        let is_dead = pings.lost_in_a_row == MAX_LOST_IN_A_ROW;
        self.latency(samples.distribution().filter(|_| !is_dead), sent, lost)
    }

    fn latency(&self, distribution: Option<Distribution>, sent: u64, lost: u64) -> Result<Latency> {
        let legs = if self.trial.verb.fetches() { 1 } else { 2 };
        Ok(Latency {
            distribution: distribution.ok_or(Error::Lost(lost, sent))?.divided(legs),
            legs,
            sent,
            lost,
            samples: Vec::new(),
        })
    }

    /// Replies, or for reads only polls, until it is time to rest.
    #[inline(never)]
    fn pong(&mut self, mut before_reply: impl FnMut()) -> Result<()> {
        while self.spin_until(|counts| counts.received > counts.posted)? {
            // A reply has its request's number, also after losses.
            self.counts[0].posted = self.counts[0].received - 1;
            before_reply();
            self.post_one()?;
        }
        Ok(())
    }

    /// Polls until a message `is_due` and has room. Returns `false` if it is time to rest.
    #[inline(always)]
    fn spin_until(&mut self, is_due: impl Fn(&Counts) -> bool) -> Result<bool> {
        loop {
            let busy = self.poll()?;
            if is_due(&self.counts[0]) && self.room(0) > 0 {
                return Ok(true);
            } else if !busy && self.must_rest() {
                return Ok(false);
            }
        }
    }
}
