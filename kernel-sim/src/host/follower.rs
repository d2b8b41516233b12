//! Serves a run of short commands on their caller's core.
//!
//! A command passes from its caller to the kernel's thread, to the opener's, and back. The caller's
//! core is free meanwhile, and a switch there costs less than waking another core. The threads are
//! bound only while commands keep coming, and only while nobody else wants that core.

use super::handles::Shared;
use crate::{clock, descriptor, wait};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::{Pid, getpid};
use std::sync::mpsc::Receiver;
use std::time::Duration;

/// Asking where the caller is costs about as much as a command.
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// A longer command gains nothing.
const LONGEST_COMMAND: Duration = Duration::from_micros(100);
/// How long the next call is awaited without sleeping. Waking costs more than most commands.
const LINGER: Duration = Duration::from_micros(200);
/// The place of `processor` in a thread's `stat`, among the fields after its name.
const PROCESSOR_FIELD: usize = 36;
pub(super) const THIS_THREAD: Pid = Pid::from_raw(0);

/// Lets `thread` run on `core` alone if the server may use that, and otherwise wherever it may.
pub(super) fn bind(thread: Pid, core: Option<usize>) {
    // The main thread is never bound here, so it shows what `taskset` and cpusets allow now.
    let Ok(mut cores) = sched_getaffinity(getpid()) else {
        return;
    };
    if let Some(core) = core.filter(|&core| cores.is_set(core) == Ok(true)) {
        cores = CpuSet::new();
        cores.set(core).expect("it is in another set");
    }
    // A refusal costs only time.
    let _ = sched_setaffinity(thread, &cores);
}

/// The core on which `thread` last ran.
fn core_of(thread: u32) -> Option<usize> {
    let stat =
        descriptor::above_stdio(|| std::fs::read(format!("/proc/{thread}/task/{thread}/stat")));
    // The name may hold anything, but no later field holds a parenthesis.
    let stat = stat.ok()?;
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(PROCESSOR_FIELD)?.parse().ok()
}

/// How often this thread has left its core.
fn switches() -> Option<i64> {
    let usage = getrusage(UsageWho::RUSAGE_THREAD).ok()?;
    Some((usage.voluntary_context_switches() + usage.involuntary_context_switches()) as _)
}

/// Binds an opener's thread, and the kernel's thread too while there is no other opener.
pub(super) struct Follower<'a> {
    shared: &'a Shared,
    handle: u64,
    is_bound: bool,
    looked_at: u64,
}

impl<'a> Follower<'a> {
    pub fn new(shared: &'a Shared, handle: u64) -> Self {
        Self {
            shared,
            handle,
            is_bound: false,
            looked_at: clock::now(),
        }
    }

    /// Runs a `command` of the thread `caller`, and now and then moves to that thread's core.
    pub fn run<T>(&mut self, caller: u32, command: impl FnOnce() -> T) -> T {
        if clock::since(self.looked_at) < LOOK_EVERY {
            return command();
        }
        let (start, before) = (clock::now(), switches());
        let result = command();
        let is_worth_it = clock::since(start) < LONGEST_COMMAND && switches() == before;
        self.move_to(is_worth_it.then(|| core_of(caller)).flatten());
        self.looked_at = clock::now();
        result
    }

    /// Waits for the next of `calls`, unless they have ended.
    pub fn next<T>(&mut self, calls: &Receiver<T>) -> Option<T> {
        let soon = wait::retry(LINGER, || calls.try_recv().ok());
        soon.or_else(|| self.rest(|| calls.recv().ok()))
    }

    /// Runs a `sleep` unbound: the next command may come from anywhere.
    pub fn rest<T>(&mut self, sleep: impl FnOnce() -> T) -> T {
        self.move_to(None);
        let result = sleep();
        self.looked_at = clock::now();
        result
    }

    fn move_to(&mut self, core: Option<usize>) {
        if !std::mem::replace(&mut self.is_bound, core.is_some()) && core.is_none() {
            return;
        }
        // The kernel's thread unbinds itself whenever it has added or removed an opener.
        let handles = self.shared.handles();
        let openers = handles.iter().filter(|(_, it)| it.line.is_some());
        if openers.map(|(handle, _)| *handle).eq([self.handle]) {
            bind(*self.shared.kernel_thread.wait(), core);
        }
        drop(handles);
        bind(THIS_THREAD, core);
    }
}

#[test]
fn a_bound_thread_is_found_on_its_core_whatever_its_name() {
    let allowed = sched_getaffinity(getpid()).unwrap();
    let visit = move || {
        let thread = nix::unistd::gettid().as_raw() as u32;
        for core in (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)) {
            bind(THIS_THREAD, Some(core));
            assert_eq!(core_of(thread), Some(core));
        }
        bind(THIS_THREAD, Some(usize::MAX));
        assert_eq!(sched_getaffinity(THIS_THREAD), Ok(allowed));
    };
    let thread = std::thread::Builder::new().name(") 1 2 ) 3".into());
    thread.spawn(visit).unwrap().join().unwrap();
}
