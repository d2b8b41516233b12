//! The average, peak and worst rates of a stream of messages. Times are nanoseconds, and never fall.

use crate::record::{Point, Unit};
use serde::{Deserialize, Serialize};
use std::cmp::{Ordering, min_by};
use std::collections::VecDeque;
use std::time::Duration;

/// A timed stream's intervals last this long, or a tenth of its time if that is shorter.
const INTERVAL_NS: u64 = 100_000_000;

/// How long a trial runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// This many messages on each queue pair.
    Count(u64),
    /// For a time, of which the margin is cut from both ends.
    Time {
        /// The whole time.
        total: Duration,
        /// Less than half of it.
        margin: Duration,
    },
}

impl Length {
    /// When counting begins and ends, in nanoseconds from the start.
    pub(crate) fn counted(self) -> [u64; 2] {
        match self {
            Self::Count(_) => [0, u64::MAX],
            Self::Time { total, margin } => [margin, total - margin].map(|it| it.as_nanos() as _),
        }
    }

    /// The most messages, and the most nanoseconds.
    pub(crate) fn bounds(self) -> (u64, u64) {
        match self {
            Self::Count(count) => (count, u64::MAX),
            Self::Time { total, .. } => (u64::MAX, total.as_nanos() as u64),
        }
    }
}

/// Some messages, and the time that they took. Counted from time 0, it marks a point in a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// How many.
    pub messages: u64,
    /// How long.
    pub ns: u64,
}

impl Span {
    fn new(messages: u64, ns: u64) -> Span {
        Span { messages, ns }
    }

    /// Messages a second.
    pub fn rate(self) -> f64 {
        self.messages as f64 * 1e9 / self.ns as f64
    }

    /// From this point to a later one.
    fn to(self, later: Span) -> Span {
        Span::new(later.messages - self.messages, later.ns - self.ns)
    }

    /// Compares rates exactly.
    fn by_rate(&self, other: &Span) -> Ordering {
        let product = |a: &Span, b: &Span| u128::from(a.messages) * u128::from(b.ns);
        product(self, other).cmp(&product(other, self))
    }

    fn is_as_fast_as(self, other: Span) -> bool {
        self.by_rate(&other).is_ge()
    }
}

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
    pub(crate) fn add(&mut self, burst: Self, counts: bool) {
        self.sent = self.sent.saturating_add(burst.sent);
        self.lost = self.lost.saturating_add(burst.lost);
        if counts {
            self.span.messages = self.span.messages.saturating_add(burst.span.messages);
            self.span.ns = self.span.ns.saturating_add(burst.span.ns);
        }
        self.peak = self
            .peak
            .into_iter()
            .chain(burst.peak)
            .max_by(Span::by_rate);
    }

    /// Counts the average among the candidates for peak and worst. It can beat every run of the
    /// peak's: those include a round trip, and an average between margins does not.
    pub(crate) fn bounded(mut self) -> Self {
        let peak = self.peak.filter(|peak| peak.ns > 0);
        self.peak = peak.into_iter().chain([self.span]).max_by(Span::by_rate);
        self.worst = self.worst.map(|it| min_by(it, self.span, Span::by_rate));
        self
    }
}

/// Measures a [`Flow`]. The margins and the intervals are widened to the nearest completions, so
/// only whole messages count, and a stall is never divided between two intervals.
#[derive(Clone, Debug)]
pub struct Meter {
    /// How many messages have completed.
    pub count: u64,
    /// When the last of them did.
    pub at: u64,
    /// When a timed stream is to stop.
    pub stops_at: Option<u64>,
    /// It must be told of the posts.
    pub peak: Peak,
    /// When the average is to begin and end, and the completions at which it does.
    window: [u64; 2],
    averaged: [Span; 2],
    /// An interval has at least this time and these messages.
    shortest: Span,
    interval_start: Span,
    worst: Option<Span>,
    /// Whether intervals are measured in messages alone.
    is_windowed: bool,
}

impl Meter {
    /// For a stream that begins at `start`. Up to `bunch` of its messages may complete together,
    /// after a silence in which the link was busy.
    pub fn new(start: u64, length: Length, bunch: u64) -> Meter {
        let (first, ns) = (Span::new(0, start), length.bounds().1);
        let stops_at = matches!(length, Length::Time { .. }).then(|| start + ns);
        Meter {
            count: 0,
            at: start,
            stops_at,
            peak: Peak::default(),
            window: length.counted().map(|ns| start.saturating_add(ns)),
            averaged: [first; 2],
            shortest: Span::new(
                bunch,
                stops_at.map_or(u64::MAX, |_| INTERVAL_NS.min(ns / 10)),
            ),
            interval_start: first,
            worst: None,
            is_windowed: false,
        }
    }

    /// Makes each interval this many messages, whatever time they take.
    pub fn with_window(mut self, messages: u64) -> Meter {
        (self.shortest, self.is_windowed) = (Span::new(messages, 1), true);
        self
    }

    /// By time `at`, `count` messages in all have completed.
    #[inline]
    pub fn completed(&mut self, count: u64, at: u64) {
        let (now, [first, last]) = (Span::new(count, at), &mut self.averaged);
        (self.count, self.at) = (count, at);
        if at < self.window[0] {
            *first = now;
        }
        if last.ns < self.window[1] {
            *last = now;
        }
        self.peak.completed(count, at);
        let span = self.interval_start.to(now);
        if span.ns >= self.shortest.ns && span.messages >= self.shortest.messages {
            self.interval_start = now;
            self.worst = self.worst.into_iter().chain([span]).min_by(Span::by_rate);
        }
    }

    /// The flow of a stream that is over. If its link died, the rest of its time counts as well.
    pub fn finish(&mut self) -> Flow {
        if !self.is_windowed {
            self.shortest.messages = 0;
        }
        self.completed(self.count, self.at.max(self.stops_at.unwrap_or(0)));
        Flow {
            span: self.averaged[0].to(self.averaged[1]),
            peak: self.peak.best,
            worst: self.worst,
            sent: self.count,
            lost: 0,
        }
    }
}

/// The fastest run of consecutive messages: the minimum, for `i ≤ j`, of
/// `(completed[j] − posted[i]) / (j − i + 1)`.
///
/// That is the slope from the point `(i, posted[i])` to `(j + 1, completed[j])`, so only posts on
/// the upper convex hull can be best. A post is dropped from the hull's front once the next does
/// better: it could win again only with a slope above that result. Each post therefore comes and
/// goes once, in linear time, and memory is the hull's.
#[derive(Clone, Debug, Default)]
pub struct Peak {
    in_flight: VecDeque<Span>,
    hull: VecDeque<Span>,
    /// The fastest run so far.
    pub best: Option<Span>,
}

impl Peak {
    /// The messages after the first `count`, up to the next call's, were posted at `at`.
    #[inline]
    pub fn posted(&mut self, count: u64, at: u64) {
        self.in_flight.push_back(Span::new(count, at));
    }

    /// By time `at`, `count` messages in all have completed.
    pub fn completed(&mut self, count: u64, at: u64) {
        let (end, hull) = (Span::new(count, at), &mut self.hull);
        while let Some(post) = self.in_flight.pop_front_if(|post| post.messages < count) {
            while let Some(before) = hull.iter().nth_back(1)
                && let Some(last) = hull.back()
                && before.to(*last).is_as_fast_as(last.to(post))
            {
                hull.pop_back();
            }
            hull.push_back(post);
        }
        while hull.len() > 1 && hull[1].to(end).is_as_fast_as(hull[0].to(end)) {
            hull.pop_front();
        }
        if let Some(span) = hull.front().map(|post| post.to(end))
            && self.best.is_none_or(|best| span.is_as_fast_as(best))
        {
            self.best = Some(span);
        }
    }
}
