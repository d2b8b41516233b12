//! Sleeping on a channel without losing a wake-up.
//!
//! A sleeper raises a flag and then polls once more. A waker publishes its work and then reads the
//! flag. One of them must see the other, which takes a full barrier on both sides, and the waker's
//! would cost more than a short message. So the flag is a count, with two cases:
//!
//! - Not zero. The waker decrements it. That and the sleeper's swap are atomic operations on one
//!   word, so whichever comes second sees all that came before the first.
//! - Zero. The waker only reads it. The sleeper that swaps the zero out has the kernel run the
//!   waker's barrier for it, with membarrier(2).
//!
//! That call interrupts every running rank on the node. Thanks to the count, only a channel that
//! was busy since the last sleep needs it.

use super::sync::{AtomicU32, Ordering, heavy_barrier, light_barrier, register_for_barriers};
use std::time::Duration;

/// The count of a sleeper that has not been woken.
pub const ASLEEP: u32 = if cfg!(loom) { 3 } else { 64 };
/// Without membarrier a wake-up can be lost, so every sleep ends in a poll after this long.
const LONGEST_SLEEP_WITHOUT_BARRIER: Duration = Duration::from_millis(10);

/// One end's sleep flag, in shared memory.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct SleepFlag {
    count: AtomicU32,
    /// Set if barriers do not reach the other end's process.
    waker_lacks_barrier: AtomicU32,
}

impl SleepFlag {
    /// The other end calls this as it maps the channel.
    pub fn attach_waker(&self) {
        let lacks_barrier = !register_for_barriers();
        (self.waker_lacks_barrier).store(lacks_barrier.into(), Ordering::Relaxed);
        // A later swap sees that store, and `must_wake` sees an earlier swap with no barrier.
        self.count.fetch_add(0, Ordering::AcqRel);
    }

    /// After publishing work: whether the sleeper must be woken. True once for each sleep.
    #[inline]
    pub fn must_wake(&self) -> bool {
        light_barrier();
        self.count.load(Ordering::Relaxed) != 0
            && self.count.fetch_sub(1, Ordering::AcqRel) == ASLEEP
    }
}

/// What the flags of one sleep held as they were raised.
#[derive(Default)]
pub struct Raised {
    needs_barrier: bool,
    waker_lacks_barrier: bool,
}

impl Raised {
    pub fn raise(&mut self, flag: Option<&SleepFlag>) {
        if let Some(flag) = flag {
            self.needs_barrier |= flag.count.swap(ASLEEP, Ordering::AcqRel) == 0;
            self.waker_lacks_barrier |= flag.waker_lacks_barrier.load(Ordering::Relaxed) != 0;
        }
    }
}

/// The sleeping side of all of a transport's channels.
pub struct Arming {
    has_barrier: bool,
}

impl Arming {
    /// The first registration can take milliseconds, so it is made here and not in a send.
    pub fn new() -> Self {
        let has_barrier = register_for_barriers();
        Self { has_barrier }
    }

    /// Work that the next poll misses will be followed by a wake-up, unless this returns a limit
    /// for the sleep.
    pub fn arm(&mut self, flags: Raised) -> Option<Duration> {
        if flags.needs_barrier && self.has_barrier {
            self.has_barrier = heavy_barrier();
        }
        (!self.has_barrier || flags.waker_lacks_barrier).then_some(LONGEST_SLEEP_WITHOUT_BARRIER)
    }
}
