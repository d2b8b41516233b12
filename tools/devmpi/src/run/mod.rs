//! `devmpi run`: starts a job on this machine, or this machine's part of one.
//!
//! It is two processes. The one that the user started only relays signals and the exit status. Its
//! child, the supervisor, starts the ranks, and outlives even a `SIGKILL` of the first to end them.

mod family;
mod join;
pub mod signals;
mod supervisor;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, io, process};

use kernel_sim::job::rendezvous::{MAX_NODE_RANKS as MAX_RANKS, Verdict};
use nix::unistd::Pid;

use crate::Outcome;
use signals::Signals;

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start on this machine, at most 1024
    #[arg(short = 'n', long, value_name = "N", value_parser = rank_count)]
    ranks: u32,

    /// Where the ranks may run
    #[arg(long, value_enum, value_name = "WHERE", default_value_t = Bind::Core)]
    bind: Bind,

    /// Let an MPI program use the library that it was built with
    #[arg(long)]
    system_mpi: bool,

    /// Make the program's large allocations device memory, as DEVMPI_SHARED_HEAP=1 does
    #[arg(long)]
    shared_heap: bool,

    /// Be the supervisor for this parent
    #[arg(long, hide = true, value_name = "PID")]
    supervise_for: Option<i32>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,

    #[command(flatten)]
    cluster: join::Options,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Bind {
    /// Each of several ranks on a core of its own, if there are enough
    Core,
    /// On any allowed core
    None,
}

fn rank_count(text: &str) -> Result<u32, String> {
    match measure::cli::count(text) {
        Ok(ranks) if ranks <= MAX_RANKS => Ok(ranks),
        Ok(_) => Err(format!("at most {MAX_RANKS} ranks run on one machine")),
        Err(_) if text == "p" => Err("write -n N, not -np N".into()),
        Err(problem) => Err(problem.to_string()),
    }
}

/// `arguments` are those that `options` were read from.
pub fn main(options: &Options, arguments: &[OsString]) -> Outcome {
    let signals = Signals::catch()?;
    kernel_sim::job::become_reaper()?;
    match options.supervise_for {
        Some(parent) => supervisor::run(options, Pid::from_raw(parent), signals),
        None => relay(&signals, arguments),
    }
}

fn relay(signals: &Signals, arguments: &[OsString]) -> Outcome {
    // The supervisor inherits the blocked signals, so none is lost while it starts.
    let supervisor = Command::new(env::current_exe()?)
        .arg0("devmpi")
        .args(["run", &format!("--supervise-for={}", process::id())])
        .args(arguments)
        .spawn()
        .map_err(|error| format!("cannot start the job's supervisor: {error}"))?;
    Ok(ExitCode::from(signals.relay_to(supervisor)?))
}

/// Why `program` did not start, and a shell's exit status for that.
fn start_failure(program: &OsStr, error: io::Error) -> Verdict {
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    Verdict {
        status: if is_missing { 127 } else { 126 },
        why: Some(format!("cannot run {program:?}: {error}")),
        rank: None,
    }
}

/// Says why `program` did not start, and gives a shell's exit status for that.
#[cfg(target_has_atomic = "64")]
pub fn cannot_run(program: &OsStr, error: io::Error) -> ExitCode {
    let Verdict { status, why, .. } = start_failure(program, error);
    why.iter().for_each(measure::output::complain);
    ExitCode::from(status)
}

/// The exit status as a shell gives it: 128 plus the signal for a killed process.
fn shell_status(status: ExitStatus) -> u8 {
    let killed = status.signal().map(|signal| 128 + signal);
    status.code().or(killed).unwrap_or(1) as u8
}
