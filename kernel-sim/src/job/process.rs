//! Handing a rank its socket across `exec`, and taking it up on the other side.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl::{set_child_subreaper, set_pdeathsig};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::unistd::{Pid, getpid, getppid};

use super::JobError;

/// A command that runs this program again. `DEVMPI_EMULATOR` names an emulator that the kernel
/// does not start by itself, such as `qemu-ppc`.
pub fn this_program() -> io::Result<Command> {
    let program = std::env::current_exe()?;
    let Some(emulator) = std::env::var_os("DEVMPI_EMULATOR") else {
        return Ok(Command::new(program));
    };
    let mut command = Command::new(emulator);
    command.arg(program);
    Ok(command)
}

/// Starts `command` as `rank` of a job of `size` on this node. The socket is for [`serve`](super::serve).
pub fn spawn(command: Command, rank: u32, size: u32) -> io::Result<(Child, UnixStream)> {
    spawn_among(command, rank, &(0..size), size)
}

/// As [`spawn`], in a job of which this node has only the ranks `local`.
pub fn spawn_among(
    mut command: Command,
    rank: u32,
    local: &Range<u32>,
    size: u32,
) -> io::Result<(Child, UnixStream)> {
    let (launcher_end, rank_end) = UnixStream::pair()?;
    command
        .env("MPI_LOCALRANKID", (rank - local.start).to_string())
        .env("MPI_LOCALNRANKS", local.len().to_string())
        .env_remove(super::LAUNCH_VARIABLE)
        .env_remove(super::TASK_VARIABLE)
        .env_remove("PMI_PORT");
    // Our copy of the rank's end closes with `command`, so that the rank's exit is seen.
    hand_over(&mut command, rank_end.into(), rank, size);
    Ok((command.spawn()?, launcher_end))
}

/// Has `command` start as `rank` of `size`, with `socket` as its connection to the launcher.
pub(super) fn hand_over(command: &mut Command, socket: OwnedFd, rank: u32, size: u32) {
    command
        .env("PMI_FD", socket.as_raw_fd().to_string())
        .env("PMI_RANK", rank.to_string())
        .env("PMI_SIZE", size.to_string());
    let keep_open = move || {
        fcntl(&socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(keep_open) };
}

/// Runs `start` with all signals blocked, so that the threads which it starts never take one that
/// the program waits for.
pub(super) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let valid = "the mask and the operation are valid";
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = start();
    before.and_then(|mask| mask.thread_set_mask()).expect(valid);
    started
}

/// Runs `work` when this process exits with status 0, but not when a child of `fork` does. A shared
/// library that calls this must be linked with `-z nodelete`.
pub fn at_successful_exit(work: Box<dyn FnOnce() + Send>) {
    unsafe extern "C" {
        fn on_exit(handler: unsafe extern "C" fn(c_int, *mut c_void), with: *mut c_void) -> c_int;
    }
    unsafe extern "C" fn run(status: c_int, work: *mut c_void) {
        // SAFETY: it is the box from below, and a handler runs once.
        let work = unsafe { Box::<Box<dyn FnOnce() + Send>>::from_raw(work.cast()) };
        if status == 0 {
            work();
        }
    }
    let parent = std::process::id();
    let work: Box<dyn FnOnce() + Send> =
        Box::new(move || _ = (std::process::id() == parent).then(work));
    // SAFETY: the handler gets the argument that it expects.
    let status = unsafe { on_exit(run, Box::into_raw(Box::new(work)).cast()) };
    assert!(status == 0, "out of memory");
}

/// Has `command` start with no signal blocked, on `cpus` if any are given, and be killed when the
/// thread that starts it ends.
pub fn tether(command: &mut Command, cpus: Option<CpuSet>) {
    let parent = getpid();
    let prepare = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != parent {
            return Err(Errno::ESRCH.into());
        }
        if let Some(cpus) = &cpus {
            sched_setaffinity(Pid::from_raw(0), cpus)?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: between fork and exec the closure only makes system calls and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

/// Lets this process wait for its children, even if it was started with `SIGCHLD` ignored.
pub fn expect_children() -> io::Result<()> {
    // SAFETY: the default action runs no code of ours.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    Ok(())
}

/// As [`expect_children`], and makes it the parent of every descendant that loses its own.
pub fn become_reaper() -> io::Result<()> {
    expect_children()?;
    Ok(set_child_subreaper(true)?)
}

/// Takes ownership of the socket that `PMI_FD` names, and keeps it from our children.
pub(super) fn adopt_socket(fd: RawFd) -> Result<UnixStream, JobError> {
    if !is_inherited_socket(fd) {
        return Err(JobError::Variable {
            name: "PMI_FD",
            problem: format!(
                "names descriptor {fd}, which is not a socket from a launcher: \
                 to run outside the job, unset PMI_FD and PMI_SIZE"
            ),
        });
    }
    // SAFETY: the descriptor is open, and the launcher left it for the PMI client alone. Marking
    // it close-on-exec below keeps it from being adopted twice.
    let socket = unsafe { UnixStream::from_raw_fd(fd) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map_err(io::Error::from)?;
    Ok(socket)
}

/// A rank's child inherits the variable without the descriptor, and may have reused the number.
/// What came through `exec` cannot be close-on-exec, while all that Rust opens is.
fn is_inherited_socket(fd: RawFd) -> bool {
    let mut kind: c_int = 0;
    let mut length = size_of_val(&kind) as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_TYPE);
    // SAFETY: both calls only query, fail on a closed descriptor, and write within `length`.
    unsafe {
        libc::fcntl(fd, libc::F_GETFD) == 0
            && libc::getsockopt(fd, level, option, (&raw mut kind).cast(), &mut length) == 0
            && kind == libc::SOCK_STREAM
    }
}
