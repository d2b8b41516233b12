//! A long run keeps its results when it is interrupted.

use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use std::sync::OnceLock;
use std::time::Duration;

/// A run that has not reported by now is waiting for a rank that will not stop.
const GRACE: Duration = Duration::from_secs(10);

static SIGNAL: OnceLock<Signal> = OnceLock::new();

static SECOND_PROCESS: OnceLock<Pid> = OnceLock::new();

/// Has an interrupt reach the second process too, which may be the one with the stopwatch.
pub fn pass_on_to(process: u32) {
    SECOND_PROCESS.get_or_init(|| Pid::from_raw(process as i32));
}

/// From now on, an interrupt asks the run to stop after its round. Call it before any thread starts.
pub fn catch() -> std::io::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    std::thread::Builder::new().spawn(move || {
        let _ = SIGNAL.set(signals.wait().expect("they are valid signals"));
        if let Some(&second) = SECOND_PROCESS.get() {
            let _ = kill(second, Signal::SIGINT);
        }
        std::thread::sleep(GRACE);
        crate::failure::die("interrupted, and the other ranks did not stop");
    })?;
    Ok(())
}

/// The signal that has come, if one has.
#[inline]
pub fn signal() -> Option<Signal> {
    SIGNAL.get().copied()
}
