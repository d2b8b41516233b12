//! Measuring one message size on queue pairs.
//!
//! Both ends make the same [`Trial`], [open](Queues::open) queues for it, and run the loop of its
//! shape: [`Queues::stream`] or [`Queues::ping_pong`]. Each trial has new queue pairs and buffers
//! and its own warm-up, so that a size measures the same alone as in a sweep.

mod layout;
mod ping_pong;
mod queues;
mod stream;

pub use crate::rate::{Flow, Length};
pub use ping_pong::Latency;
pub use queues::{Queues, Step};

use crate::progress::Progress;
use crate::rate::Meter;
use crate::side::Side;
use kernel_sim::queue_pair::{Limits, Service, Settings};
use std::time::Duration;

/// After this much silence, an empty unreliable message is taken to be lost.
const LOST_AFTER_NS: u64 = 250_000_000;
/// A ping-pong fails after this many lost exchanges in a row.
const MAX_LOST_IN_A_ROW: u64 = 20;
/// The longest default warm-up of a ping-pong that runs for a time.
const TIMED_WARM_UP: Duration = Duration::from_millis(10);

/// What carries the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Sends, into posted receives.
    Send,
    /// Writes.
    Write,
    /// Reads.
    Read,
    /// Atomic fetch-and-adds of 8 bytes.
    FetchAdd,
    /// Atomic compare-and-swaps of 8 bytes.
    CompareSwap,
}

impl Verb {
    /// Whether it is one of the atomics.
    #[inline]
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }

    /// Whether its completion brings bytes from the other end, which takes no part.
    #[inline]
    pub fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }
}

/// A limit on a stream's rate.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The time for each message on one queue pair.
    pub ns_each: f64,
    /// The most messages that leave together.
    pub burst: u32,
}

impl Pace {
    fn ns_for(self, messages: u64) -> u64 {
        (self.ns_each * messages as f64).ceil() as u64
    }
}

/// The kind of test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Many messages in flight, for bandwidth.
    Stream,
    /// One at a time, for latency.
    PingPong,
}

/// One size's measurement.
#[derive(Clone, Debug)]
pub struct Trial {
    /// What carries the data.
    pub verb: Verb,
    /// The kind of test.
    pub shape: Shape,
    /// Bytes in a message: at least 1.
    pub size: usize,
    /// How long it runs.
    pub length: Length,
    /// Whether each [`Side`] posts the verb. A ping-pong has one such side, and the other replies.
    pub initiators: [bool; 2],
    /// The queue pairs. A ping-pong has one.
    pub settings: Settings,
    /// Operations posted with one doorbell.
    pub batch: u32,
    /// Operations for each completion.
    pub signal_every: u32,
    /// Whether to sleep on events instead of polling.
    pub events: bool,
    /// Whether to warm up at length.
    pub warm_up: bool,
    /// With a seed, every byte is checked, inside the timing.
    pub seed: Option<u64>,
    /// A limit on the rate.
    pub pace: Option<Pace>,
    /// The messages in each interval, of which a stream reports the worst. None: intervals of time.
    pub window: Option<u64>,
    /// Whether the buffers are in huge pages.
    pub huge_pages: bool,
    /// Whether the other end is a stock perftest, which only posts and polls. [`Queues::open`] sets it.
    pub is_with_stock: bool,
}

impl Trial {
    /// `count` unchecked messages from the client on one RC queue pair, within `limits`.
    pub fn new(verb: Verb, shape: Shape, size: usize, count: u64, limits: Limits) -> Self {
        let defaults = Settings::default();
        let send_depth = match shape {
            Shape::Stream => defaults.send_depth.min(limits.depth - 1),
            Shape::PingPong => 1,
        };
        Self {
            verb,
            shape,
            size,
            length: Length::Count(count),
            initiators: [true, false],
            settings: Settings {
                mtu: limits.mtu,
                reads: limits.reads.max(1),
                send_depth,
                receive_depth: defaults.receive_depth.min(limits.depth),
                relaxed_ordering: true,
                ..defaults
            },
            batch: 1,
            signal_every: if size > 8 << 10 { 1 } else { 100 },
            events: false,
            warm_up: false,
            seed: None,
            pace: None,
            window: None,
            huge_pages: false,
            is_with_stock: false,
        }
    }

    fn initiates(&self, side: Side) -> bool {
        self.initiators[side as usize]
    }

    /// Whether both sides initiate.
    pub fn is_duplex(&self) -> bool {
        self.initiators == [true; 2]
    }

    /// Whether `side` posts the verb, also if only in reply.
    fn posts(&self, side: Side) -> bool {
        self.initiates(side) || self.shape == Shape::PingPong && !self.verb.fetches()
    }

    /// How many times each message arrives: with multicast, once on each queue pair.
    fn copies(&self) -> u32 {
        match self.settings.multicast {
            true => self.settings.count,
            false => 1,
        }
    }

    fn is_reliable(&self) -> bool {
        self.settings.service == Service::Rc
    }

    /// The silence after which one of its messages is taken to be lost. It has room for the message
    /// to cross a link of 10 MB/s, and a reply.
    fn loss_timeout_ns(&self) -> u64 {
        LOST_AFTER_NS + 200 * self.size as u64
    }

    /// Whether each message completes a receive. A write needs an immediate for that, and gets
    /// one when its target must check it, count it, or be woken by it.
    fn completes_receives(&self) -> bool {
        match (self.verb, self.shape) {
            (Verb::Send, _) => true,
            (Verb::Read | Verb::FetchAdd | Verb::CompareSwap, _) => false,
            (Verb::Write, _) if self.is_with_stock => false,
            (Verb::Write, Shape::Stream) => self.seed.is_some() || !self.is_reliable(),
            (Verb::Write, Shape::PingPong) => self.seed.is_some() || self.events,
        }
    }

    /// Whether an end learns of a message by polling its bytes.
    fn polls_buffer(&self) -> bool {
        self.shape == Shape::PingPong && self.verb == Verb::Write && !self.completes_receives()
    }

    /// Untimed messages first: by default just enough to connect and to touch a transport's pages.
    /// A check has none, so that it misses no message and numbers them as they are timed.
    fn warm_up(&self) -> Option<Length> {
        let is_noticed =
            self.verb == Verb::Send || self.posts(Side::Client) == self.posts(Side::Server);
        let count = match (self.seed, self.shape, self.length) {
            // It would count them.
            _ if self.is_with_stock && is_noticed => return None,
            _ if self.warm_up => 1000,
            _ if self.pace.is_some() => return None,
            (Some(_), ..) => return None,
            // On a path that loses packets, a count of round trips could outlast the trial.
            (_, Shape::PingPong, Length::Time { total, .. }) => {
                let (total, margin) = ((total / 10).min(TIMED_WARM_UP), Duration::ZERO);
                return Some(Length::Time { total, margin });
            }
            _ => ((1 << 20) / self.size as u64).clamp(1, 256),
        };
        Some(Length::Count(count.min(self.length.bounds().0)))
    }

    fn meter(&self, start: u64, length: Length) -> Meter {
        let bunch = u64::from(self.settings.count) * u64::from(self.signal_every);
        let meter = Meter::new(start, length, bunch);
        self.window.into_iter().fold(meter, Meter::with_window)
    }

    fn progress(&self, is_shown: bool) -> Progress {
        let label = format!("{} bytes", self.size);
        match self.length {
            _ if !is_shown => Progress::hidden(),
            Length::Count(count) => Progress::start(&label, count),
            Length::Time { total, .. } => Progress::timed(&label, total),
        }
    }
}
