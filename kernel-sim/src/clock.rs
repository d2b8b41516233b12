//! Time, in nanoseconds.

use nix::time::{ClockId, clock_gettime};
use std::time::Duration;

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock).expect("every supported kernel has this clock");
    time.tv_sec() as u64 * 1_000_000_000 + time.tv_nsec() as u64
}

/// Nanoseconds since some moment before this process began. Never steps backwards.
#[inline]
pub fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

/// [`now`] as of the kernel's last tick: a few milliseconds stale, and several times cheaper.
#[inline]
pub fn coarse() -> u64 {
    read(ClockId::CLOCK_MONOTONIC_COARSE)
}

/// The time since `earlier`, a reading of [`now`].
#[inline]
pub fn since(earlier: u64) -> Duration {
    Duration::from_nanos(now() - earlier)
}
