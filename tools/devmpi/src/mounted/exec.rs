//! `devmpi exec`: runs one program with a device of its own.
//!
//! The server stays the program's parent, which is what lets it reach the program's memory
//! under Yama. With `--direct` a preloaded library serves, and we only wait and report.

use super::{DeviceOptions, allow_many_descriptors, private_dev};
use crate::run::{cannot_run, signals::Signals};
use crate::{Outcome, mpi, program};
use dev_mpi::OpenError;
use dev_mpi::direct::{self, Launch};
use dev_mpi::files::{Files, Opener, Peers};
use dev_mpi::in_process::USER;
use dev_mpi::mounted::Server;
use kernel_sim::host::{Access, Mount};
use kernel_sim::job::{self, Job, pairing::PairingError};
use kernel_sim::shared_heap;
use measure::{cli, output};
use nix::sys::signal::SigSet;
use nix::unistd::getuid;
use std::error::Error;
use std::ffi::OsString;
use std::fs;
use std::process::{Command, ExitCode};
use std::sync::Arc;

const DIRECT_LIBRARY: &str = "libdevmpi_direct.so";

/// The launcher's connection, which is the server's and not the program's.
const LAUNCHER_VARIABLES: [&str; 6] = [
    "PMI_FD",
    "PMI_PORT",
    "PMI_ID",
    "PMI_RANK",
    "PMI_SIZE",
    "PMIX_NAMESPACE",
];

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Serve the device inside the program, which must be dynamically linked: faster, and needs no FUSE
    #[arg(long)]
    direct: bool,

    /// In a job, pair the ranks up: each program is rank 1, fed by its partner rank
    #[arg(long, conflicts_with = "local")]
    feed: bool,

    /// Ignore the launcher: give the program a feed on this node
    #[arg(long)]
    local: bool,

    #[command(flatten)]
    device: DeviceOptions,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn main(options: &Options) -> Outcome {
    job::expect_children()?;
    match options.direct {
        true => run_direct(options),
        false => run_mounted(options),
    }
}

fn run_mounted(options: &Options) -> Outcome {
    private_dev::enter()?;
    let (device, job) = (&options.device, find_job(options));
    let feed = options.feed.then(|| device.settings().feed);
    let peers = Peers::connect(job.as_ref(), feed, device.network(), Opener::Mounted);
    let peers = peers.map_err(|error| refuse_if_odd(error.into()))?;
    let signals = Signals::catch()?;
    let server = Arc::new(Server::new(Files::new(
        peers,
        device.settings(),
        device.bintime,
    )));
    let _mount = Mount::new(
        server.clone(),
        private_dev::DIRECTORY.as_ref(),
        Access::Owner,
        || {},
    )?;

    let program = match command(options, &server.peers, job.is_some()).spawn() {
        Ok(program) => program,
        Err(error) => return Ok(cannot_run(&options.command[0], error)),
    };
    allow_many_descriptors()?;
    let status = signals.relay_to(program)?;
    finish(status, server.failures(getuid().as_raw()), job, |_| {
        server.peers.leave();
        Ok(())
    })
}

fn run_direct(options: &Options) -> Outcome {
    if let Some((path, what)) = program::obstacle(&options.command[0]) {
        cli::refuse(format!(
            "--direct cannot load its library into {path:?}, which is {what}: \
             use devmpi exec without --direct, or link the program with libdevmpi"
        ));
    }
    let library = mpi::directory()?.join(DIRECT_LIBRARY);
    fs::metadata(&library).map_err(|error| format!("--direct needs {library:?}: {error}"))?;
    let heap = mpi::shared_heap(false)?;
    let (device, job) = (&options.device, find_job(options));
    let (network, settings) = (device.network(), device.settings());
    let launch = Launch::new(
        job.as_ref(),
        options.feed,
        network,
        settings,
        device.bintime,
    );
    let launch = launch.map_err(refuse_if_odd)?;
    let (files, signals) = (launch.files()?, Signals::catch()?);

    let mut command = command(options, &files.peers, job.is_some());
    command.env(direct::VARIABLE, launch.variable());
    for library in [library].into_iter().chain(heap) {
        shared_heap::preload(&mut command, &library);
    }
    let status = match command.spawn() {
        Ok(program) => signals.relay_to(program)?,
        Err(error) => return Ok(cannot_run(&options.command[0], error)),
    };
    finish(status, files.failures(USER), job, |job| launch.finish(job))
}

/// The launcher's job, unless it is to be ignored. Options that contradict it are refused.
fn find_job(options: &Options) -> Option<Job> {
    let job = match options.local {
        true => None,
        false => Job::from_environment().unwrap_or_else(|problem| cli::refuse(problem)),
    };
    match (&job, options.feed) {
        (None, true) => {
            cli::refuse("--feed needs a job: start it with srun, mpirun, mpiexec or devmpi run")
        }
        (Some(_), false) if options.device.size.is_some() => {
            cli::refuse("--size is the feed's, and a job has one only with --feed or --local")
        }
        _ => job,
    }
}

fn refuse_if_odd(error: Box<dyn Error>) -> Box<dyn Error> {
    match error.downcast_ref() {
        Some(OpenError::Pairing(odd @ PairingError::Odd(_))) => cli::refuse(odd),
        _ => error,
    }
}

/// Reports on the program that ended with `status`. If it succeeded, we `leave` the job in order.
fn finish(
    status: u8,
    failures: Option<String>,
    job: Option<Job>,
    leave: impl FnOnce(&Job) -> Result<(), Box<dyn Error>>,
) -> Outcome {
    if let Some(failures) = failures {
        output::complain(failures);
    }
    if let Some(job) = job.filter(|_| status == 0) {
        // From here on we wait for other ranks, and a signal ends us.
        SigSet::empty().thread_set_mask()?;
        leave(&job)?;
        job.finalize()?;
    }
    Ok(ExitCode::from(status))
}

fn command(options: &Options, peers: &Peers, in_job: bool) -> Command {
    let mut command = Command::new(&options.command[0]);
    command
        .args(&options.command[1..])
        .env_remove(direct::VARIABLE)
        .env("DEVMPI_DEVICE", "/dev/mpi")
        .env("DEVMPI_RANK", peers.rank.to_string())
        .env("DEVMPI_SIZE", peers.size.to_string())
        .envs(options.device.network.variables())
        .envs(job::task_among_several().map(|task| (job::TASK_VARIABLE, task.to_string())));
    for name in LAUNCHER_VARIABLES.into_iter().filter(|_| in_job) {
        command.env_remove(name);
    }
    if options.local {
        command.env("DEVMPI_LOCAL", "1");
    }
    job::tether(&mut command, None);
    command
}
