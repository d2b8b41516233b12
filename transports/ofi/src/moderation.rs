//! Polls a socket less often while a stream arrives, as a card moderates its interrupts.
//!
//! A receiver that reads each message as it comes contends for the socket, and slows the sender.

use kernel_sim::clock;
use std::time::Duration;

/// So many polls that find something, with nothing sent between them, make a stream.
const STREAM: u32 = 4;
/// The most that a message of a stream is delayed.
const REST: Duration = Duration::from_micros(20);

pub struct Moderation {
    is_enabled: bool,
    finds: u32,
    /// Whether the last poll found something.
    has_found: bool,
    resting_since: Option<u64>,
}

impl Moderation {
    pub fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            finds: 0,
            has_found: false,
            resting_since: None,
        }
    }

    /// Says that this rank now waits for an answer, or sleeps.
    #[inline]
    pub fn reset(&mut self) {
        if self.is_enabled {
            (self.finds, self.resting_since) = (0, None);
        }
    }

    /// Counts a poll. A rest begins when a stream has been drained.
    #[inline]
    pub fn count(&mut self, has_found: bool) {
        if self.is_enabled {
            let is_drained = std::mem::replace(&mut self.has_found, has_found) && !has_found;
            self.finds = self.finds.saturating_add(has_found.into());
            self.resting_since = (is_drained && self.finds >= STREAM).then(clock::now);
        }
    }

    #[inline]
    pub fn is_resting(&self) -> bool {
        (self.resting_since).is_some_and(|since| clock::since(since) < REST)
    }
}

#[test]
fn only_a_drained_stream_with_no_reply_starts_a_rest() {
    let rests_after = |moderation: &mut Moderation, finds| {
        for _ in 0..finds {
            moderation.count(true);
            assert_eq!(moderation.resting_since, None);
        }
        moderation.count(false);
        moderation.resting_since.is_some()
    };
    assert!(!rests_after(&mut Moderation::new(false), STREAM));
    let moderation = &mut Moderation::new(true);
    assert!(!rests_after(moderation, STREAM - 1));
    assert!(rests_after(moderation, 1));
    assert!(!rests_after(moderation, 0), "the stream has ended");
    assert!(rests_after(moderation, 1));
    moderation.reset();
    assert!(!moderation.is_resting() && !rests_after(moderation, 1));
}
