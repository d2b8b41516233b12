//! Runs a command as the kernel runs a system call, which signals and `pthread_cancel` can end.

use crate::process::undisturbed;
use crate::signals;
use dev_mpi::in_process::opens::{self, Place};
use libc::c_int;
use nix::errno::Errno;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Grows with each `pthread_cancel`. Until the first, a command need not guard against one.
static CANCELS: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

/// Gives `None` if the call is to be restarted, as after a handler that has `SA_RESTART`.
///
/// # Safety
/// As for [`Place::write`].
#[inline(always)]
pub unsafe fn run(place: &Place, from: *const u8, len: usize) -> Option<nix::Result<()>> {
    let cancels = CANCELS.load(SeqCst);
    if cancels != 0 {
        // SAFETY: nothing is held yet.
        unsafe { pthread_testcancel() };
    }
    let (result, must_fail) = signals::hold(
        #[inline(always)]
        |thread| {
            let must_return = || thread.has_signal() || CANCELS.load(Relaxed) != cancels;
            // SAFETY: as the caller promises.
            unsafe { place.write(from, len, || CANCELS.load(Relaxed) != 0, must_return) }
        },
    );
    (result != Err(Errno::EINTR) || must_fail).then_some(result)
}

interpose! {
    [pthread_cancel](thread: libc::pthread_t) -> c_int,
    if true => |next| {
        // First every command comes to guard against it, and then each looks whether it is meant.
        CANCELS.fetch_add(1, SeqCst);
        undisturbed(|| opens::visit_all(|_| ()));
        let status = next(thread);
        CANCELS.fetch_add(1, SeqCst);
        Some(status)
    };
}
