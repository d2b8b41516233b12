//! The average, peak and worst rates of a stream of messages. Times are nanoseconds, and never fall.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// Some messages, and the time that they took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// How many.
    pub messages: u64,
    /// How long.
    pub ns: u64,
}

impl Span {
    /// Messages a second.
    pub fn rate(self) -> f64 {
        self.messages as f64 * 1e9 / self.ns as f64
    }

    /// Whichever has the higher rate.
    #[must_use]
    pub fn faster(self, other: Span) -> Span {
        if self.is_as_fast_as(other) {
            self
        } else {
            other
        }
    }

    /// Whichever has the lower rate.
    #[must_use]
    pub fn slower(self, other: Span) -> Span {
        if self.is_as_fast_as(other) {
            other
        } else {
            self
        }
    }

    fn is_as_fast_as(self, other: Span) -> bool {
        u128::from(self.ns) * u128::from(other.messages)
            <= u128::from(other.ns) * u128::from(self.messages)
    }
}

/// A count of messages at a time.
#[derive(Clone, Copy, Debug)]
struct Mark {
    count: u64,
    at: u64,
}

impl Mark {
    fn to(self, later: Mark) -> Span {
        Span {
            messages: later.count - self.count,
            ns: later.at - self.at,
        }
    }
}

/// The average over a stretch of time, widened at each end to the nearest completion, so that
/// only whole messages count.
#[derive(Clone, Debug)]
pub struct Average {
    opens: u64,
    closes: u64,
    first: Mark,
    last: Mark,
}

impl Average {
    /// For a stream that begins at `start`, between the two times after that.
    pub fn new(start: u64, [opens, closes]: [u64; 2]) -> Average {
        let first = Mark {
            count: 0,
            at: start,
        };
        Average {
            opens: start.saturating_add(opens),
            closes: start.saturating_add(closes),
            first,
            last: first,
        }
    }

    /// By time `at`, `count` messages in all have completed.
    #[inline]
    pub fn completed(&mut self, count: u64, at: u64) {
        if at < self.opens {
            self.first = Mark { count, at };
        }
        if self.last.at < self.closes {
            self.last = Mark { count, at };
        }
    }

    /// What fell in the stretch.
    pub fn span(&self) -> Span {
        self.first.to(self.last)
    }
}

/// The slowest of a stream's consecutive intervals. Each ends at a completion, so a stall is never
/// divided between two of them.
#[derive(Clone, Debug)]
pub struct Worst {
    shortest: Span,
    began: Mark,
    worst: Option<Span>,
}

impl Worst {
    /// For a stream that begins at `start`. An interval has at least the time and the messages of
    /// `shortest`.
    pub fn new(start: u64, shortest: Span) -> Worst {
        Worst {
            shortest,
            began: Mark {
                count: 0,
                at: start,
            },
            worst: None,
        }
    }

    /// By time `at`, `count` messages in all have completed.
    #[inline]
    pub fn completed(&mut self, count: u64, at: u64) {
        let span = self.began.to(Mark { count, at });
        if span.ns >= self.shortest.ns && span.messages >= self.shortest.messages {
            self.close(count, at);
        }
    }

    /// The stream was over at `at`. What is left is an interval too, if it lasted as long as one.
    pub fn ended(&mut self, count: u64, at: u64) -> Option<Span> {
        if at - self.began.at >= self.shortest.ns {
            self.close(count, at);
        }
        self.worst
    }

    fn close(&mut self, count: u64, at: u64) {
        let end = Mark { count, at };
        let span = std::mem::replace(&mut self.began, end).to(end);
        self.worst = Some(self.worst.map_or(span, |worst| worst.slower(span)));
    }
}

/// The fastest run of consecutive messages: the least, for `i ≤ j`, of
/// `(completed[j] − posted[i]) / (j − i + 1)`.
///
/// That is the slope from the point `(i, posted[i])` to `(j + 1, completed[j])`, so only posts on
/// the upper convex hull can be best. A post is dropped from the hull's front once the next does
/// better: it could win again only with a slope above that result. Each post therefore comes and
/// goes once, in linear time, and memory is the hull's.
#[derive(Clone, Debug, Default)]
pub struct Peak {
    in_flight: VecDeque<Mark>,
    hull: VecDeque<Mark>,
    best: Option<Span>,
}

impl Peak {
    /// The messages after the first `count`, up to the next call's, were posted at `at`.
    #[inline]
    pub fn posted(&mut self, count: u64, at: u64) {
        self.in_flight.push_back(Mark { count, at });
    }

    /// By time `at`, `count` messages in all have completed.
    pub fn completed(&mut self, count: u64, at: u64) {
        let (end, hull) = (Mark { count, at }, &mut self.hull);
        while let Some(post) = self.in_flight.pop_front_if(|post| post.count < count) {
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

    /// The fastest run so far.
    pub fn best(&self) -> Option<Span> {
        self.best
    }
}
