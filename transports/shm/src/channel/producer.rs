//! A channel's writing end: where each frame's bytes go, and when there is room.

use super::{Channel, FRAMES, INLINE, LINE, Position, Ring, Shared, SleepFlag, Word};
use crate::sync::Ordering;
use kernel_sim::cpu::prefetch_for_write;
use kernel_sim::transport::Header;

/// A short lap's part of the staging ring. The whole ring is longer than a core's own cache, which
/// makes it a quarter faster between two cores.
const SHORT_LAP_BYTES: usize = if cfg!(loom) { 128 } else { 256 << 10 };

/// How many frames ahead of its writing the producer asks for a line. Stores leave a core in order,
/// so without this a burst of frames waits for its lines one at a time. It asks twice, since a
/// consumer that keeps up reads ahead and takes the line back.
const CLAIMS_AHEAD: [u32; 2] = [16, 3];
/// Longer replies take longer to write than their lines stay claimed.
const SHORT_REPLY: u32 = 256;

/// How much of the rings a producer goes through before it starts again at their fronts.
#[derive(Clone, Copy, PartialEq)]
pub enum Laps {
    Whole,
    /// For a rank with many channels, or a node's memory would go on rings.
    Short,
    /// Only what is unread. When ranks take turns on a core, the rest would only fill its cache.
    Shortest,
}

/// The writing end. A channel has exactly one.
pub struct Producer {
    channel: Shared,
    pub laps: Laps,
    written: Position,
    /// The consumer's position when last looked at.
    consumed: Position,
    /// Whether room was wanted and lacking since the last sleep.
    refused: bool,
    written_at_arrival: Position,
}

impl Producer {
    pub fn new(channel: Shared) -> Self {
        channel.consumer_sleeps.0.attach_waker();
        Self {
            channel,
            laps: Laps::Whole,
            written: Position::default(),
            consumed: Position::default(),
            refused: false,
            written_at_arrival: Position::default(),
        }
    }

    #[inline]
    fn fits(&self, ring: Ring, end: u32) -> bool {
        self.written.frames.wrapping_sub(self.consumed.frames) < FRAMES
            && end.wrapping_sub(self.consumed.rings[ring as usize]) <= ring.size()
    }

    fn look(&mut self) {
        // Acquire: the consumer has finished reading all that these counts give back.
        let [frames, rings @ ..] = &self.channel.consumed.0;
        self.consumed.frames = frames.load(Ordering::Acquire);
        for (known, ring) in self.consumed.rings.iter_mut().zip(rings) {
            // The consumer hears of a skip only with the next frame.
            let advance = ring.load(Ordering::Acquire).wrapping_sub(*known) as i32;
            *known = known.wrapping_add_signed(advance.max(0));
        }
    }

    #[inline(never)]
    fn fits_after_looking(&mut self, ring: Ring, end: u32) -> bool {
        self.look();
        let fits = self.fits(ring, end);
        self.refused |= !fits;
        fits
    }

    /// Where the next `len` bytes go in `ring`.
    #[inline]
    fn start_for(&mut self, ring: Ring, len: usize) -> u32 {
        let lap = match self.laps {
            Laps::Whole => ring.size(),
            Laps::Short | Laps::Shortest => ring.size().min(SHORT_LAP_BYTES as u32),
        };
        assert!(len <= lap as usize / 2);
        if self.laps == Laps::Shortest {
            self.skip_if_empty(ring);
        }
        let position = self.written.rings[ring as usize];
        match ring.in_lap(position) + len as u32 > lap {
            true => ring.next_lap(position),
            false => position,
        }
    }

    /// Counts the rest of an empty ring's lap as written and consumed.
    fn skip_if_empty(&mut self, ring: Ring) {
        self.look();
        let written = &mut self.written.rings[ring as usize];
        let consumed = &mut self.consumed.rings[ring as usize];
        if consumed == written {
            *written = ring.next_lap(*written);
            *consumed = *written;
        }
    }

    /// Whether a frame of at most [`INLINE`] bytes would be accepted.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        let end = self.written.rings[Ring::Payload as usize];
        self.written.frames.wrapping_sub(self.consumed.frames) < FRAMES
            || self.fits_after_looking(Ring::Payload, end)
    }

    /// Writes a frame of `len` bytes, at most half a lap, if there is room. `fill` writes the
    /// bytes and returns the frame's kind, below 16.
    #[inline(always)]
    pub fn push(
        &mut self,
        ring: Ring,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> u8,
    ) -> bool {
        let frame = self.written.frames;
        let mut at_front = false;
        let bytes = if len <= INLINE {
            if !self.has_room() {
                return false;
            }
            // SAFETY: the consumer has given this line back, and reads it only once the word is new.
            unsafe { self.channel.line(frame).body.write(0, len) }
        } else {
            let start = self.start_for(ring, len);
            let (offset, end) = ring.place(start, len);
            at_front = ring.in_lap(start) == 0;
            if !self.fits(ring, end) && !self.fits_after_looking(ring, end) {
                return false;
            }
            self.written.rings[ring as usize] = end;
            // SAFETY: likewise for this part of the ring.
            unsafe { self.channel.rings.0.write(offset, len) }
        };
        let word = Word::new(frame, fill(bytes), ring, at_front, len);
        let line = self.channel.line(frame);
        line.set_header(header);
        // Release: a consumer that sees the word sees the header and the bytes.
        line.word.store(word.0, Ordering::Release);
        self.written.frames = frame.wrapping_add(1);
        for ahead in CLAIMS_AHEAD {
            prefetch_for_write(self.channel.line(frame.wrapping_add(ahead)));
        }
        true
    }

    /// After an arrival. If short frames go each way in turn, starts to take the lines of the reply,
    /// which the other side is polling, while the reply is being made.
    #[inline]
    pub fn expect_reply(&mut self) {
        let (now, before) = (self.written, self.written_at_arrival);
        self.written_at_arrival = now;
        let [payload, staged] = [0, 1].map(|ring| now.rings[ring].wrapping_sub(before.rings[ring]));
        if now.frames.wrapping_sub(before.frames) == 1 && payload <= SHORT_REPLY && staged == 0 {
            for ahead in (0..payload).step_by(LINE) {
                prefetch_for_write(
                    self.channel
                        .in_payload_ring(now.rings[0].wrapping_add(ahead)),
                );
            }
            prefetch_for_write(self.channel.line(now.frames));
        }
    }

    /// Whether the consumer must be woken to see what was pushed.
    #[inline]
    pub fn must_wake(&self) -> bool {
        self.channel.consumer_sleeps.0.must_wake()
    }

    /// The flag that asks to be woken when there is more room, if any was lacking since the last call.
    pub fn sleep_flag(&mut self) -> Option<&SleepFlag> {
        std::mem::take(&mut self.refused).then_some(&self.channel.producer_sleeps.0)
    }

    pub fn channel(&self) -> &Channel {
        &self.channel
    }
}
