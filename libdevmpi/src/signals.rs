//! Whether a signal ends a command, or the wait goes on as under `SA_RESTART`.

use dev_mpi::in_process::process::FAULTS;
use kernel_sim::wait;
use libc::{SA_RESETHAND, SA_RESTART, SIG_DFL, SIG_IGN};
use std::ptr::null;

/// Whether a handler has ended this thread's sleep. The kernel does not say whose, so the wait goes
/// on only if every handler asks for that.
pub fn must_return() -> bool {
    wait::take_signal() && !all_handlers_restart()
}

#[cold]
fn all_handlers_restart() -> bool {
    let restarts = |signal| {
        // SAFETY: zeros are a valid action, and the call only fills it in.
        let (status, action) = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (libc::sigaction(signal, null(), &mut action), action)
        };
        // A handler with `SA_RESETHAND` has left only its flags.
        let has_handler = ![SIG_DFL, SIG_IGN].contains(&action.sa_sigaction)
            || action.sa_flags & SA_RESETHAND != 0;
        (status == 0 && has_handler).then_some(action.sa_flags & SA_RESTART != 0)
    };
    let signals = (1..=libc::SIGRTMAX()).filter(|signal| !FAULTS.contains(signal));
    // With no handler left, the one that ran has removed itself.
    signals.filter_map(restarts).min() == Some(true)
}
