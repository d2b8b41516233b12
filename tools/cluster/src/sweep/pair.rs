//! One end of one pair's test, on the loops of `send_lat` and `write_bw`.

use kernel_sim::queue_pair::{Adapter, Limits};
use kernel_sim::transport::Traffic;
use measure::history::WAKING_NS;
use measure::record::sweep::Symptom;
use measure::reproduce::{IN_FLIGHT, LATENCY_BYTES};
use measure::trial::{Length, Queues, Shape, Trial, Verb};
use measure::{End, Error, Side};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One of each of the checker's fills, and random bytes.
const CHECKED_MESSAGES: u64 = 5;
/// A model has no noise to average out.
const MODELLED_MESSAGES: u64 = 8;
/// A stream's warm-up is at most this, or one message.
const WARM_UP_BYTES: u64 = 1 << 20;
/// Ranks that sleep repeat a slow ping-pong up to so often, until they have so many exchanges.
const LATENCY_TRIES: u32 = 10;
const ENOUGH_EXCHANGES: u64 = 100;
/// The shortest delay that counts as a stall.
const STALL_NS: f64 = 100e6;
/// A probe's messages are several packets long, so that most losses show at once as a gap. Any
/// switch has room for one.
const PROBE_BYTES: usize = 16 << 10;
/// A probe is a series of short ping-pongs, with so many round trips in each.
const PROBE_RUNS: u32 = 24;
const PROBE_ROUND_TRIPS: u64 = 50;

/// How every pair is tested.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub size: usize,
    /// Of the stream in each direction; none in a model.
    pub duration: Option<Duration>,
    /// Whether ends sleep instead of polling, for want of cores.
    pub sleeps: bool,
    /// Whether a card is software, whose speed comes and goes with its host's load.
    pub is_emulated: bool,
    pub seed: u64,
    /// Whether to look for loss instead of measuring speed.
    pub is_probe: bool,
}

/// What a test found in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    /// Bytes a second and nanoseconds. Then the most bytes a second that there might have been, had
    /// neither end waited for a CPU.
    Speed([f32; 2], f32),
    /// Whether packets were lost throughout a probe, and not only in an outage or two.
    Loss { is_steady: bool },
}

/// A reading, with the sender's counts. They have no packets if its network counts none.
pub type Measurement<E = Error> = Result<(Reading, Traffic), E>;

/// What was measured, or what went wrong.
pub type TestResult = Measurement<(Symptom, String)>;

/// The runs of a probe in which one direction lost packets.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct LossyRuns {
    all: u32,
    /// An outage always ends in a stall, and scattered loss seldom does.
    without_stall: u32,
}

impl LossyRuns {
    const MANY: u32 = 8;

    fn is_steady(self) -> bool {
        self.without_stall >= 3 || self.all >= Self::MANY
    }

    /// Whether more runs are unlikely to change the answer, given the `other` direction's.
    fn is_settled(self, other: Self) -> bool {
        self.is_steady() || self.all == 0 && other.all >= Self::MANY
    }
}

/// What `adapter` has counted since it counted `before`.
fn counts_since(before: Option<Traffic>, adapter: &mut dyn Adapter) -> Traffic {
    let now = adapter.traffic().unwrap_or_default();
    now.zip(before.unwrap_or_default(), u64::saturating_sub)
}

/// How long this thread has been ready to run and had no CPU, in all. A busy host slows a test just
/// as a bad link does.
fn cpu_wait_ns() -> u64 {
    let fields = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    (fields.split(' ').nth(1)).map_or(0, |it| it.parse().unwrap_or(0))
}

/// The sender, the receiver, and what the receiver found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome(pub usize, pub usize, pub TestResult);

pub fn side(rank: usize, partner: usize) -> Side {
    [Side::Client, Side::Server][usize::from(rank > partner)]
}

impl Plan {
    /// The time in which the test of a pair is at work, if it goes well.
    pub fn working_time(&self) -> Duration {
        self.duration.unwrap_or_default() * 3
    }

    /// Tests both directions, and returns what it found in the one that ends here.
    pub async fn test(
        self,
        end: &mut End,
        adapter: &mut dyn Adapter,
        limits: Limits,
    ) -> Measurement {
        let before = adapter.traffic();
        let mut test = Test {
            plan: self,
            end,
            adapter,
            limits,
        };
        let (reading, is_delayed) = match self.is_probe {
            true => (test.probe().await?, false),
            false => test.measure().await?,
        };
        let mut counts = end.exchange(&counts_since(before, adapter)).await?;
        // A link can also pause or slow down without losing anything.
        counts.stalls = counts.stalls.max(is_delayed.into());
        Ok((reading, counts))
    }
}

struct Test<'a> {
    plan: Plan,
    end: &'a mut End,
    adapter: &'a mut dyn Adapter,
    limits: Limits,
}

impl Test<'_> {
    fn trial(&self, shape: Shape, size: usize, from: Side) -> Trial {
        let (verb, share) = match shape {
            Shape::Stream => (Verb::Write, 1),
            Shape::PingPong => (Verb::Send, 10),
        };
        let mut trial = Trial::new(verb, shape, size, MODELLED_MESSAGES, self.limits);
        if let Some(total) = self.plan.duration.map(|it| it / share) {
            let margin = total / 10;
            trial.length = Length::Time { total, margin };
        }
        trial.initiators = from.arrange(true, false);
        trial.settings.send_depth = trial.settings.send_depth.min(IN_FLIGHT);
        trial.events = self.plan.sleeps;
        trial
    }

    /// The queues for a ping-pong in which every byte is checked.
    async fn checked(&mut self, size: usize, count: u64) -> measure::Result<Queues<'_>> {
        let mut trial = self.trial(Shape::PingPong, size, Side::Client);
        (trial.length, trial.seed) = (Length::Count(count), Some(self.plan.seed));
        Queues::open(self.end, self.adapter, trial).await
    }

    /// A stream may overflow a sound switch's buffers. With one message in flight nothing can, so
    /// what is lost here is the path's fault.
    async fn probe(&mut self) -> measure::Result<Reading> {
        let (mut ours, mut theirs) = (LossyRuns::default(), LossyRuns::default());
        for _ in 0..PROBE_RUNS {
            let before = self.adapter.traffic();
            let queues = self.checked(PROBE_BYTES, PROBE_ROUND_TRIPS);
            queues.await?.ping_pong(false).await?;
            let counts = counts_since(before, self.adapter);
            if counts.lost > 0 {
                ours.all += 1;
                ours.without_stall += u32::from(counts.stalls == 0);
            }
            theirs = self.end.exchange(&ours).await?;
            if ours.is_settled(theirs) && theirs.is_settled(ours) {
                break;
            }
        }
        let is_steady = theirs.is_steady();
        Ok(Reading::Loss { is_steady })
    }

    /// The median, in nanoseconds. Where cores are short it is the minimum, as most exchanges may
    /// have waited for one. If there were few and all were slow, more are tried.
    async fn latency(&mut self, from: Side) -> measure::Result<u64> {
        let (mut minimum, mut exchanges) = (u64::MAX, 0);
        for _ in 0..LATENCY_TRIES {
            let trial = self.trial(Shape::PingPong, LATENCY_BYTES, from);
            let mut queues = Queues::open(self.end, self.adapter, trial).await?;
            // Both ends get the same times, so they stop together.
            let times = queues.ping_pong(false).await?.distribution;
            if !self.plan.sleeps {
                return Ok(times.percentile(50.0).unwrap_or(times.min_ns));
            }
            (minimum, exchanges) = (minimum.min(times.min_ns), exchanges + times.count);
            if (minimum as f64) < WAKING_NS || exchanges >= ENOUGH_EXCHANGES {
                break;
            }
        }
        Ok(minimum)
    }

    /// Also says whether the stream towards this end took much longer than its rate explains.
    async fn measure(&mut self) -> measure::Result<(Reading, bool)> {
        let size = self.plan.size;
        let short = self.checked(LATENCY_BYTES, 1);
        short.await?.ping_pong(false).await?;
        let long = self.checked(size, CHECKED_MESSAGES);
        let checked = long.await?.ping_pong(false).await;
        checked.map_err(|error| match error {
            Error::TimedOut(_) | Error::Transport(_) => Error::Transport(format!(
                "{error}; short messages arrive, so check the MTU along the path"
            )),
            other => other,
        })?;

        let mut latencies = [0.0; 2];
        for from in [Side::Client, Side::Server] {
            latencies[from as usize] = self.latency(from).await? as f32;
        }
        let mut incoming = None;
        for from in [Side::Client, Side::Server] {
            let trial = self.trial(Shape::Stream, size, from);
            let clock = self.end.clock.clone();
            let mut queues = Queues::open(self.end, self.adapter, trial).await?;
            let (start, waited) = (clock.now(), cpu_wait_ns());
            let flow = queues.stream().await?[from as usize].unwrap_or_default();
            let (elapsed, waited) = (clock.now() - start, cpu_wait_ns().saturating_sub(waited));
            let waited = waited.max(queues.conclude(&waited).await?);
            let waited = if clock.is_real() { waited as f64 } else { 0.0 };

            let rate = flow.span.rate() * size as f64;
            // The rate covers only the middle of the stream. The time covers all of it.
            let bytes = (flow.sent + 1) * size as u64 + WARM_UP_BYTES;
            let explained_ns = bytes as f64 / rate * 1e9;
            let running_ns = (elapsed as f64 - waited).max(1.0);
            let unhindered = rate.max(bytes as f64 / running_ns * 1e9);
            let delay_ns = running_ns - explained_ns;
            if from != self.end.side {
                let speed =
                    Reading::Speed([rate as f32, latencies[from as usize]], unhindered as f32);
                incoming = Some((speed, delay_ns > STALL_NS.max(explained_ns / 2.0)));
            }
        }
        Ok(incoming.expect("one stream ends here"))
    }
}

/// Tells the other end of a failure, and says what it shows.
pub async fn conclude(end: &mut End, result: Measurement) -> TestResult {
    let error = match result {
        Ok(values) => return Ok(values),
        Err(error) => match end.abort(error).await {
            Error::Remote(side, cause) => match *cause {
                // What this end then saw is only a consequence.
                Error::Both(cause, _) => Error::Remote(side, cause),
                cause => Error::Remote(side, cause.into()),
            },
            error => error,
        },
    };
    let symptom = match error {
        Error::Damage(_) => Symptom::Corrupt,
        _ => Symptom::Unreachable,
    };
    // The fault's line names the ranks, so a reader has no use for their sides.
    let text = error.without_sides().replace(char::is_control, " ");
    Err((symptom, text))
}
