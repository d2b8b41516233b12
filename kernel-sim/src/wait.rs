//! The one way to wait: spin briefly, yield, then sleep.
//!
//! A host polls, and lets an [`Idle`] pause after each poll that finds nothing. [`retry`] is for
//! what no descriptor announces.

use crate::clock;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{UsageWho, getrusage};
use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// Empty polls before the spin starts to pause, which saves power and costs latency.
const EAGER_SPINS: u32 = 256;
const SPINS: u32 = 1024;
/// Yields between checks for oversubscription. Once it is found, every cycle is needed.
const YIELDS_PER_SAMPLE: u32 = 8;
const YIELDS_PER_OVERSUBSCRIBED_SAMPLE: u32 = 64;
const YIELD_FOR: Duration = Duration::from_micros(500);
const LONGEST_RETRY: Duration = Duration::from_millis(100);

/// Something that can be slept on.
pub trait Sleeper {
    /// What it has learnt from earlier waits.
    fn waiter(&mut self) -> &mut Waiter;

    /// Announces a sleep, and returns the longest that is safe. Work that the next poll misses
    /// makes a descriptor readable.
    fn arm(&mut self) -> Option<Duration>;

    /// One of these becomes readable when there is work.
    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>>;

    /// Makes the next poll look at the descriptors.
    fn tend_soon(&mut self);
}

/// Knows whether this thread shares its core, where spinning only delays whoever it waits for.
#[derive(Debug, Default)]
pub struct Waiter {
    oversubscribed: bool,
    never_spins: bool,
    /// Whether the next poll follows the last at once.
    pub(crate) spun: bool,
    /// Whether a poll has found work since the last arming, and so may have used up its wake-up.
    pub(crate) found_work: bool,
    yields: u32,
    switches: i64,
}

impl Waiter {
    /// Yields from the start of each wait, for a thread whose core is briefly needed by others.
    pub fn never_spin(&mut self) {
        (self.oversubscribed, self.never_spins) = (true, true);
    }

    /// Whether recent yields found other threads waiting for this core.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.oversubscribed
    }

    /// Says that the next poll follows the last at once.
    #[inline]
    pub fn spin(&mut self) {
        self.spun = true;
    }

    /// Yields, and now and then looks at how many yields found another thread to run.
    fn yield_and_sample(&mut self) {
        std::thread::yield_now();
        self.yields += 1;
        let sample = match self.oversubscribed {
            true => YIELDS_PER_OVERSUBSCRIBED_SAMPLE,
            false => YIELDS_PER_SAMPLE,
        };
        if self.yields >= sample {
            let usage = getrusage(UsageWho::RUSAGE_THREAD);
            let switches = usage.map_or(0, |usage| usage.involuntary_context_switches() as _);
            self.oversubscribed =
                self.never_spins || switches - self.switches >= i64::from(YIELDS_PER_SAMPLE / 2);
            (self.yields, self.switches) = (0, switches);
        }
    }
}

/// What may end a sleep, besides work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wake<'a> {
    /// A descriptor that becomes readable.
    pub on: Option<BorrowedFd<'a>>,
    /// The time passing.
    pub after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Stage {
    #[default]
    Spinning,
    Yielding {
        since: u64,
    },
    /// The next pause arms.
    Sleepy,
    /// The next pause sleeps, for at most this long.
    Armed(Option<Duration>),
}

/// One stretch of polls that found nothing. Poll between pauses, and start a new stretch after a
/// poll that finds something.
#[derive(Debug, Default)]
pub struct Idle {
    spins: u32,
    stage: Stage,
}

impl Idle {
    /// A stretch that neither spins nor yields: its first pause arms and its second sleeps.
    pub fn sleepy() -> Self {
        let (spins, stage) = (SPINS, Stage::Sleepy);
        Self { spins, stage }
    }

    /// Whether pauses still make no system call.
    #[inline]
    pub fn is_spinning(&self) -> bool {
        self.spins < SPINS
    }

    /// Whether the wait is long enough that a system call would go unnoticed.
    #[inline]
    pub fn is_long(&self) -> bool {
        matches!(self.stage, Stage::Sleepy | Stage::Armed(_))
    }

    /// Lets some time pass, more with each call.
    #[inline]
    pub fn pause(&mut self, sleeper: &mut impl Sleeper, wake: Wake) {
        if !self.spin(sleeper.waiter()) {
            self.yield_or_sleep(sleeper, wake);
        }
    }

    /// As [`pause`](Self::pause), but never sleeps: for work that makes no descriptor readable.
    #[inline]
    pub fn pause_awake(&mut self, waiter: &mut Waiter) {
        if !self.spin(waiter) {
            self.spins = SPINS;
            waiter.yield_and_sample();
        }
    }

    #[inline]
    fn spin(&mut self, waiter: &mut Waiter) -> bool {
        if self.spins >= SPINS || waiter.oversubscribed {
            return false;
        }
        self.spins += 1;
        waiter.spin();
        if self.spins > EAGER_SPINS {
            std::hint::spin_loop();
        }
        true
    }

    fn yield_or_sleep(&mut self, sleeper: &mut impl Sleeper, wake: Wake) {
        self.spins = SPINS;
        self.stage = match self.stage {
            Stage::Spinning => {
                sleeper.waiter().yield_and_sample();
                let since = clock::now();
                Stage::Yielding { since }
            }
            Stage::Yielding { since } if clock::since(since) < YIELD_FOR => {
                sleeper.waiter().yield_and_sample();
                self.stage
            }
            Stage::Yielding { .. } | Stage::Sleepy => {
                sleeper.tend_soon();
                sleeper.waiter().found_work = false;
                Stage::Armed(sleeper.arm())
            }
            Stage::Armed(_) if sleeper.waiter().found_work => Stage::Sleepy,
            Stage::Armed(limit) => {
                let descriptors = sleeper.descriptors().chain(wake.on);
                // However the sleep ends, the caller polls next.
                until_readable(descriptors, limit.into_iter().chain(wake.after).min());
                sleeper.tend_soon();
                Stage::Sleepy
            }
        };
    }
}

/// Sleeps until a descriptor is readable or a signal comes. Returns `false` if `limit` passed first.
pub(crate) fn until_readable<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    limit: Option<Duration>,
) -> bool {
    let watch = |descriptor| PollFd::new(descriptor, PollFlags::POLLIN);
    let mut watched = Vec::from_iter(descriptors.into_iter().map(watch));
    let result = ppoll(&mut watched, limit.map(Into::into), None);
    if result == Err(Errno::EINTR) {
        WAS_SIGNALLED.set(true);
    }
    result != Ok(0)
}

thread_local!(static WAS_SIGNALLED: Cell<bool> = const { Cell::new(false) });

/// Whether a signal's handler has ended a sleep of this thread since this was last asked.
pub fn take_signal() -> bool {
    WAS_SIGNALLED.take()
}

/// Repeats `attempt` until it gives something, or gives `None` once `limit` has passed. It yields
/// at first, and then sleeps for an eighth of the time that it has waited.
pub fn retry<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let since = clock::now();
    loop {
        match (attempt(), clock::since(since)) {
            (None, waited) if waited < limit.min(YIELD_FOR) => std::thread::yield_now(),
            (None, waited) if waited < limit => std::thread::sleep(LONGEST_RETRY.min(waited / 8)),
            (result, _) => return result,
        }
    }
}
