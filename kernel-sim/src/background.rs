//! Threads of ours in a program that does not know of them. They take none of its signals, leave
//! its descriptors' [numbers](crate::numbering) alone, and do not keep it alive.

use crate::numbering;
use nix::sys::signal::{SigSet, SigmaskHow};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

const DESERTION_INTERVAL: Duration = Duration::from_millis(200);
/// Exit handlers expect the usual stack of a main thread.
const EXIT_STACK_BYTES: usize = 8 << 20;

static STARTED: AtomicUsize = AtomicUsize::new(0);
static ENDED: AtomicUsize = AtomicUsize::new(0);
static MAY_BE_DESERTED: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Starts such a thread.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let counted = || {
        STARTED.fetch_add(1, SeqCst);
        let _at_the_end = scopeguard::guard((), |()| _ = ENDED.fetch_add(1, SeqCst));
        work();
    };
    // The thread inherits this mask.
    let usual = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let thread = (Builder::new().name(name.into())).spawn(numbering::in_background(counted));
    usual.thread_set_mask()?;
    thread
}

/// Says that this is a C program, whose threads may all end without an exit.
pub fn expect_desertion() {
    MAY_BE_DESERTED.store(true, SeqCst);
}

/// How often an idle thread should call [`exit_if_deserted`], if it need wake at all.
pub fn desertion_interval() -> Option<Duration> {
    MAY_BE_DESERTED.load(SeqCst).then_some(DESERTION_INTERVAL)
}

/// Exits with status 0 if the program's own threads have all ended, as they can by `pthread_exit`.
/// The C library would have done so, but it counts our threads too.
pub fn exit_if_deserted() {
    if is_deserted() && !IS_EXITING.swap(true, SeqCst) {
        // Exit handlers may need the calling thread to go on with its work.
        let thread = Builder::new().stack_size(EXIT_STACK_BYTES).spawn(|| {
            _ = SigSet::empty().thread_set_mask();
            std::process::exit(0)
        });
        IS_EXITING.store(thread.is_ok(), SeqCst);
    }
}

fn is_deserted() -> bool {
    // This link is gone once the main thread has ended. See proc(5).
    if !std::fs::read_link("/proc/self/exe").is_err_and(|it| it.kind() == ErrorKind::NotFound) {
        return false;
    }
    // In this order, a thread of ours that starts or ends meanwhile counts as the program's.
    let started = STARTED.load(SeqCst);
    let tasks = std::fs::metadata("/proc/self/task");
    let ours = started.saturating_sub(ENDED.load(SeqCst)) as u64;
    // A directory has two links, and this one has another for each thread, even the ended main one.
    tasks.is_ok_and(|it| it.nlink() == 2 + 1 + ours)
}

/// After a fork, which leaves the other threads behind.
pub(crate) fn in_child() {
    ENDED.store(STARTED.load(SeqCst), SeqCst);
    IS_EXITING.store(false, SeqCst);
    numbering::in_child();
}
