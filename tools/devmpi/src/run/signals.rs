//! The signals that a job's ranks should get in our place.

use nix::libc::SI_KERNEL;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal::{
    self, SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
};
use nix::sys::signal::{SigSet, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getppid};
use std::process::Child;

const PASSED_ON: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// Runs `wait` while there is no rank to take a signal, so that one which would end the ranks
/// ends this process instead. So does the death of `parent`.
pub fn without_ranks<T>(parent: Pid, wait: impl FnOnce() -> T) -> nix::Result<T> {
    let fatal = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM]);
    set_pdeathsig(SIGKILL)?;
    if getppid() != parent {
        raise(SIGKILL)?;
    }
    fatal.thread_unblock()?;
    let result = wait();
    fatal.thread_block().map(|()| result)
}

pub struct Signals(SignalFd);

impl Signals {
    /// Blocks the signals so that they can be waited for. Call it before any thread starts.
    pub fn catch() -> nix::Result<Signals> {
        let caught: SigSet = PASSED_ON.into_iter().chain([SIGCHLD]).collect();
        caught.thread_block()?;
        SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC).map(Signals)
    }

    /// Waits for a signal, and returns it if it should be passed on.
    pub fn wait(&self) -> nix::Result<Option<Signal>> {
        let Some(info) = self.0.read_signal()? else {
            return Ok(None);
        };
        let signal = Signal::try_from(info.ssi_signo as i32)?;
        // The terminal sends these to the whole process group, which holds the ranks too.
        let typed = matches!(signal, SIGINT | SIGQUIT) && info.ssi_code == SI_KERNEL;
        Ok((signal != SIGCHLD && !typed).then_some(signal))
    }

    /// Passes signals on to `child` until it ends, and returns its status as a shell gives it.
    pub fn relay_to(&self, mut child: Child) -> std::io::Result<u8> {
        loop {
            if let Some(signal) = self.wait()? {
                kill(super::family::pid_of(&child), signal)?;
            }
            if let Some(status) = child.try_wait()? {
                return Ok(super::shell_status(status));
            }
        }
    }
}
