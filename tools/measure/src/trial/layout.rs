//! Where a trial's messages lie. Each end has a source and a sink, with a ring of places in each
//! for every queue pair.

use super::{Length, Shape, Trial};
use crate::side::Side;
use kernel_sim::queue_pair::{Place, Service, UD_HEADER};

const PAGE: usize = 4096;
/// A stream of atomics takes this many words in turn, a cache line apart.
const WORDS: usize = 64;
/// A checked stream has about this much in each region.
const CHECKED_BYTES: usize = 32 << 20;
/// About what an entry of a queue costs, in a card's driver or in software.
const ENTRY_BYTES: u64 = 128;
/// No transport copies a longer message before it has a receive.
const LONGEST_UNEXPECTED: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Layout {
    /// What precedes a received message.
    pub header: usize,
    stride: usize,
    /// Places in a ring: a power of two.
    pub places: u64,
    /// The first places, on which atomics work: a power of two.
    pub words: u64,
    /// From one queue pair's ring to the next.
    pair_bytes: u64,
    /// The room in a receive.
    pub receive_len: usize,
    pairs: u32,
}

impl Layout {
    /// Also fits the trial's queues and batches to it, and to each other.
    pub fn fit(trial: &mut Trial) -> Self {
        let settings = &mut trial.settings;
        let header = usize::from(settings.service == Service::Ud) * UD_HEADER;
        let stride = (header + trial.size).next_multiple_of(64);
        let places = match (trial.seed, trial.shape) {
            (None, Shape::PingPong) => 1,
            // Each result stays until it has been checked.
            _ if trial.verb.is_atomic() => {
                WORDS.max(settings.send_depth.next_power_of_two() as usize)
            }
            // Cards are slower on one address over and over.
            (None, Shape::Stream) => (PAGE / stride).max(1),
            // An unreliable message must find a receive while the last is still being checked.
            (Some(_), Shape::PingPong) => 2 << usize::from(settings.service != Service::Rc),
            (Some(_), Shape::Stream) => {
                (CHECKED_BYTES / stride / settings.count as usize).clamp(2, 1024)
            }
        };
        let places = 1u32 << places.ilog2();
        if trial.seed.is_some() {
            // A write completes once it has a receive, which is posted again only after a check.
            // So the writer is never more than both depths ahead of the checker.
            settings.send_depth = settings.send_depth.min(places / 2);
            settings.receive_depth = settings.receive_depth.min(places / 2);
        }
        // All that the other end may have in flight, and a start message.
        let each = trial.size.min(LONGEST_UNEXPECTED) as u64 + ENTRY_BYTES;
        let messages = u64::from(settings.send_depth + 1) * u64::from(settings.count);
        settings.backlog = each.saturating_mul(messages).min(settings.backlog as _) as usize;
        trial.batch = trial.batch.min(settings.send_depth);
        trial.signal_every = match trial.shape {
            Shape::Stream => trial.signal_every.min(settings.send_depth),
            Shape::PingPong => 1,
        };
        Self {
            header,
            stride,
            places: places.into(),
            words: u64::from(places).min(WORDS as u64),
            pair_bytes: stride as u64 * u64::from(places),
            receive_len: header + trial.size,
            pairs: settings.count,
        }
    }

    /// Adds room for a stock perftest, whose short messages cycle through `cycle_bytes`.
    pub fn widen(&mut self, cycle_bytes: usize) {
        self.pair_bytes += cycle_bytes as u64;
    }

    /// The layout of a smaller size, in regions that have been [widened](Self::widen).
    pub fn refit(self, trial: &mut Trial) -> Self {
        Self {
            pair_bytes: self.pair_bytes,
            receive_len: self.receive_len,
            ..Self::fit(trial)
        }
    }

    pub fn region_bytes(self) -> u64 {
        self.pair_bytes * u64::from(self.pairs)
    }

    /// The most that the trial allocates at one end, which may `keep` samples though it only replies.
    pub fn memory(self, trial: &Trial, side: Side, keep: bool) -> u64 {
        let settings = &trial.settings;
        let samples = match (trial.shape, trial.length) {
            // The initiator sorts a copy.
            (Shape::PingPong, Length::Count(count)) if trial.initiates(side) => {
                count.saturating_mul(16)
            }
            (Shape::PingPong, Length::Count(count)) if keep => count.saturating_mul(8),
            _ => 0,
        };
        let entries = u64::from(settings.send_depth + settings.receive_depth) + self.places;
        let queues = ENTRY_BYTES * entries * u64::from(self.pairs);
        let receives = trial.completes_receives() && trial.posts(side.other());
        let backlog = if receives { settings.backlog as u64 } else { 0 };
        samples.saturating_add(2 * self.region_bytes() + queues + backlog)
    }

    /// Which of all the queue pairs' places message `number` has.
    #[inline]
    pub fn index(self, pair: u32, number: u64) -> usize {
        (u64::from(pair) * self.places + (number & (self.places - 1))) as usize
    }

    #[inline]
    fn place(self, region: u8, pair: u32, number: u64) -> Place {
        let ring = (u64::from(pair) * self.pair_bytes) as usize;
        let offset = ring + self.index(0, number) * self.stride;
        Place { region, offset }
    }

    #[inline]
    pub fn source(self, pair: u32, number: u64) -> Place {
        self.place(0, pair, number)
    }

    #[inline]
    pub fn sink(self, pair: u32, number: u64) -> Place {
        self.place(1, pair, number)
    }
}
