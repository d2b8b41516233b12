//! One end of one pair's test, on the perftest tools' loops.

use kernel_sim::queue_pair::{Adapter, Limits};
use measure::record::sweep::Symptom;
use measure::trial::{Length, Queues, Shape, Trial, Verb};
use measure::{End, Error, Side};
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const LATENCY_BYTES: usize = 8;
/// Enough to keep a fast link full, and few enough for a slow one to drain in time.
const IN_FLIGHT: u32 = 16;
/// One of each of the checker's fills, and random bytes.
const CHECKED_MESSAGES: u64 = 5;
/// A model has no noise to average out.
const MODELLED_MESSAGES: u64 = 8;

/// How every pair is tested.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub size: usize,
    /// Of the stream in each direction; none in a model.
    pub duration: Option<Duration>,
    /// Whether ends sleep instead of polling, for want of cores.
    pub sleeps: bool,
    pub seed: u64,
}

/// Bytes a second and nanoseconds, or what went wrong.
pub type Figures = Result<[f32; 2], (Symptom, String)>;

/// The sender, the receiver, and what the receiver found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome(pub usize, pub usize, pub Figures);

pub fn side(rank: usize, partner: usize) -> Side {
    [Side::Client, Side::Server][usize::from(rank > partner)]
}

impl Plan {
    /// The time in which the test of a pair is at work, if it goes well.
    pub fn working_time(&self) -> Duration {
        self.duration.unwrap_or_default() * 3
    }

    fn trial(&self, shape: Shape, size: usize, from: Side, limits: Limits) -> Trial {
        let (verb, share) = match shape {
            Shape::Stream => (Verb::Write, 1),
            Shape::PingPong => (Verb::Send, 10),
        };
        let mut trial = Trial::new(verb, shape, size, MODELLED_MESSAGES, limits);
        if let Some(total) = self.duration.map(|it| it / share) {
            let margin = total / 10;
            trial.length = Length::Time { total, margin };
        }
        trial.initiators = from.arrange(true, false);
        trial.settings.send_depth = trial.settings.send_depth.min(IN_FLIGHT);
        trial.events = self.sleeps;
        trial
    }

    /// Tests both directions, and returns the figures of the one that ends here.
    pub async fn test(
        &self,
        end: &mut End,
        adapter: &mut dyn Adapter,
        limits: Limits,
    ) -> measure::Result<[f32; 2]> {
        let check = Trial {
            length: Length::Count(CHECKED_MESSAGES),
            seed: Some(self.seed),
            ..self.trial(Shape::PingPong, self.size, Side::Client, limits)
        };
        let mut queues = Queues::open(end, adapter, check).await?;
        queues.ping_pong(false).await?;

        let mut figures = [[0.0; 2]; 2];
        for from in [Side::Client, Side::Server] {
            let trial = self.trial(Shape::PingPong, LATENCY_BYTES, from, limits);
            let mut queues = Queues::open(end, adapter, trial).await?;
            let times = queues.ping_pong(false).await?.distribution;
            let median = times.percentiles.iter().find(|it| it.percent == 50.0);
            // Where cores are short, most exchanges may have waited for one.
            let median = median.filter(|_| !self.sleeps);
            figures[from as usize][1] = median.map_or(times.min_ns, |it| it.ns) as f32;
        }
        for from in [Side::Client, Side::Server] {
            let trial = self.trial(Shape::Stream, self.size, from, limits);
            let flows = Queues::open(end, adapter, trial).await?.stream().await?;
            let rate = flows[from as usize].map_or(0.0, |flow| flow.span.rate());
            figures[from as usize][0] = (rate * self.size as f64) as f32;
        }
        Ok(figures[end.side.other() as usize])
    }
}

/// Tells the other end of a failure, and says what it shows.
pub async fn conclude(end: &mut End, result: measure::Result<[f32; 2]>) -> Figures {
    let error = match result {
        Ok(figures) => return Ok(figures),
        Err(error) => end.abort(error).await,
    };
    let symptom = match error {
        Error::Damage(_) => Symptom::Corrupt,
        _ => Symptom::Unreachable,
    };
    // The fault's line names the ranks, so a reader has no use for their sides.
    Err((
        symptom,
        error.without_sides().replace(char::is_control, " "),
    ))
}
