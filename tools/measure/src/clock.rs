//! Real and virtual time, and how ends are run in each.

use kernel_sim::Rank;
use kernel_sim::transport::torus::Torus;
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// What passes in virtual time when nothing is under way, so that timeouts run out.
const IDLE_STEP_NS: u64 = 1_000_000;

/// Real or virtual time.
#[derive(Clone)]
pub enum Clock {
    /// The machine's.
    Real,
    /// A model's.
    Virtual(Rc<VirtualTime>),
}

impl Clock {
    /// Nanoseconds since some moment.
    #[inline]
    pub fn now(&self) -> u64 {
        match self {
            Self::Real => kernel_sim::clock::now(),
            Self::Virtual(time) => time.modelled.get() + time.idled.get(),
        }
    }

    /// Whether it is the machine's.
    #[inline]
    pub fn is_real(&self) -> bool {
        matches!(self, Self::Real)
    }

    /// Notes that something happened, to which another end may react at this same moment.
    #[inline]
    pub(crate) fn note_activity(&self) {
        if let Self::Virtual(time) = self {
            time.is_active.set(true);
        }
    }
}

/// In virtual time, lets the other ends and the model run.
pub async fn suspend() {
    let mut turns = [Poll::Pending].into_iter();
    poll_fn(|_| turns.next().unwrap_or(Poll::Ready(()))).await;
}

/// Times one exchange after another, if it can by the processor's counter: the kernel's clock
/// would add a fifth to a round trip on `shm`.
pub(crate) enum Stopwatch {
    Counter(quanta::Clock),
    Clock(Clock),
}

/// A processor says only that its counter is steady. The kernel also tests that all the cores'
/// counters agree, and keeps time by them only if they do.
fn counters_agree() -> bool {
    let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    std::fs::read_to_string(source).is_ok_and(|it| matches!(it.trim(), "tsc" | "arch_sys_counter"))
}

impl Stopwatch {
    pub fn new(clock: &Clock) -> Self {
        match clock.is_real() && counters_agree() {
            true => Self::Counter(quanta::Clock::new()),
            false => Self::Clock(clock.clone()),
        }
    }

    #[inline(always)]
    pub fn read(&self) -> u64 {
        match self {
            Self::Counter(counter) => counter.raw(),
            Self::Clock(clock) => clock.now(),
        }
    }

    /// The nanoseconds between two readings.
    #[inline]
    pub fn between(&self, earlier: u64, later: u64) -> u64 {
        match self {
            Self::Counter(counter) => counter.delta_as_nanos(earlier, later),
            Self::Clock(_) => later - earlier,
        }
    }
}

fn step<T>(task: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Option<T> {
    match task.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}

/// Runs an end that has the real clock.
pub fn run<T>(task: impl Future<Output = T>) -> T {
    step(pin!(task)).expect("only virtual time suspends an end")
}

/// A torus's time, which stands still while any end has something to do.
pub struct VirtualTime {
    torus: Torus,
    modelled: Cell<u64>,
    idled: Cell<u64>,
    is_active: Cell<bool>,
}

impl VirtualTime {
    /// The time of `torus`.
    pub fn new(torus: Torus) -> Rc<Self> {
        Rc::new(Self {
            modelled: torus.now().into(),
            torus,
            idled: 0.into(),
            is_active: false.into(),
        })
    }

    /// Whether there has been a moment at which every end waited and nothing was under way.
    pub fn has_idled(&self) -> bool {
        self.idled.get() > 0
    }

    /// Steps `ends`, each given with its rank and its partner's, and yields each rank's result as
    /// it finishes. An event wakes only its own pair, so its cost does not grow with the torus.
    pub fn run<T>(
        &self,
        ends: impl IntoIterator<Item = ([Rank; 2], impl Future<Output = T>)>,
    ) -> impl Iterator<Item = (Rank, T)> {
        let by_rank = |([rank, partner], task): ([Rank; 2], _)| (rank, (partner, Box::pin(task)));
        let mut ends = BTreeMap::from_iter(ends.into_iter().map(by_rank));
        let mut due = VecDeque::from_iter(ends.keys().copied());
        std::iter::from_fn(move || {
            while !ends.is_empty() {
                let Some(rank) = due.pop_front() else {
                    due.extend(self.torus.next_due());
                    self.modelled.set(self.torus.now());
                    if due.is_empty() {
                        self.idled.set(self.idled.get() + IDLE_STEP_NS);
                        due.extend(ends.keys());
                    }
                    continue;
                };
                if let Some((partner, task)) = ends.get_mut(&rank) {
                    let result = step(task.as_mut());
                    if self.is_active.take() {
                        due.extend([*partner, rank]);
                    }
                    if let Some(result) = result {
                        ends.remove(&rank);
                        return Some((rank, result));
                    }
                }
            }
            None
        })
    }
}

#[test]
fn the_stopwatch_counts_the_kernels_nanoseconds() {
    let (clock, watch) = (Clock::Real, Stopwatch::new(&Clock::Real));
    let bracket = || [clock.now(), watch.read(), clock.now()];
    let start = bracket();
    std::thread::sleep(std::time::Duration::from_millis(10));
    let end = bracket();
    let (min, max) = (end[0] - start[2], end[2] - start[0]);
    let found = watch.between(start[1], end[1]);
    assert!((min - min / 5..max + max / 5).contains(&found));
}
