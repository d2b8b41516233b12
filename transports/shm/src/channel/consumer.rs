//! A channel's reading end.

use super::{INLINE, LINE, Position, Ring, Shared, SleepFlag, Word};
use crate::sync::Ordering;
use kernel_sim::cpu::prefetch;
use kernel_sim::transport::Header;

/// A frame, lent where it lies.
pub struct Frame<'a> {
    pub kind: u8,
    pub header: Header,
    pub bytes: &'a [u8],
}

/// How many lines of a long frame are fetched as it is popped.
const FIRST_LINES: usize = 32;

/// The reading end. A channel has exactly one.
pub struct Consumer {
    channel: Shared,
    read: Position,
    /// Whether the last frame had one line in the payload ring.
    expects_ring: bool,
}

impl Consumer {
    pub fn new(channel: Shared) -> Self {
        channel.producer_sleeps.0.attach_waker();
        Self {
            channel,
            read: Position::default(),
            expects_ring: false,
        }
    }

    #[inline]
    fn next_word(&self) -> Option<Word> {
        let frame = self.read.frames;
        let word = Word(self.channel.line(frame).word.load(Ordering::Acquire));
        word.is_frame(frame).then_some(word)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.next_word().is_none()
    }

    /// While we wait for a frame like the last, watches the place of its bytes too, so that they
    /// come with the frame's line and not after it.
    #[inline]
    pub fn watch_ring(&self) {
        if self.expects_ring {
            prefetch(self.channel.in_payload_ring(self.read.rings[0]));
        }
    }

    /// The next frame. Its room is not reused before [`release`](Self::release).
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Frame<'_>> {
        let word = self.next_word()?;
        let line = self.channel.line(self.read.frames);
        self.read.frames = self.read.frames.wrapping_add(1);
        self.expects_ring = (INLINE + 1..=LINE).contains(&word.len());
        let bytes = if word.len() <= INLINE {
            // SAFETY: the producer leaves the frame alone until `release`, which ends this borrow.
            unsafe { line.body.read(0, word.len()) }
        } else {
            let ring = word.ring();
            let offset;
            let position = &mut self.read.rings[ring as usize];
            if word.is_at_front() {
                *position = ring.next_lap(*position);
            }
            (offset, *position) = ring.place(*position, word.len());
            // SAFETY: as above.
            let bytes = unsafe { self.channel.rings.0.read(offset, word.len()) };
            if ring == Ring::Staging {
                // A long copy takes a while to start, and its first lines can travel meanwhile.
                bytes
                    .iter()
                    .step_by(LINE)
                    .take(FIRST_LINES)
                    .for_each(|it| prefetch(it));
            }
            bytes
        };
        let header = line.header();
        let kind = word.kind();
        Some(Frame {
            kind,
            header,
            bytes,
        })
    }

    /// Gives back the room of every popped frame. Returns whether the producer must be woken.
    #[inline]
    pub fn release(&mut self) -> bool {
        // Release: our reads are over before the producer writes there again.
        let [frames, rings @ ..] = &self.channel.consumed.0;
        for (ring, position) in rings.iter().zip(self.read.rings) {
            ring.store(position, Ordering::Release);
        }
        frames.store(self.read.frames, Ordering::Release);
        self.channel.producer_sleeps.0.must_wake()
    }

    /// The flag that asks to be woken for the next frame.
    pub fn sleep_flag(&self) -> &SleepFlag {
        &self.channel.consumer_sleeps.0
    }
}
