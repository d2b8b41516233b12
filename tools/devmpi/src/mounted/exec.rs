//! `devmpi exec`: runs one program with a device of its own.
//!
//! The server stays the program's parent, which is what lets it reach the program's memory
//! under Yama.

use super::{DeviceOptions, allow_many_descriptors, private_dev};
use crate::Outcome;
use crate::run::{cannot_run, signals::Signals};
use dev_mpi::OpenError;
use dev_mpi::files::{Files, Opener, Peers};
use dev_mpi::mounted::Server;
use kernel_sim::host::{Access, Mount};
use kernel_sim::job::{self, Job, pairing::PairingError};
use measure::{cli, output};
use nix::sys::signal::SigSet;
use nix::unistd::getuid;
use std::error::Error;
use std::ffi::OsString;
use std::io;
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;

/// The launcher's connection, which is the server's and not the program's.
const LAUNCHER_VARIABLES: [&str; 5] = ["PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_SIZE"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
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
    private_dev::enter()?;
    job::expect_children()?;
    let job = match options.local {
        true => None,
        false => Job::from_environment().unwrap_or_else(|problem| cli::refuse(problem)),
    };
    let peers = connect(options, job.as_ref())?;
    let signals = Signals::catch()?;
    let device = &options.device;
    let files = Files::new(peers, device.settings(), device.bintime);
    let server = Arc::new(Server::new(files));
    let _mount = Mount::new(
        server.clone(),
        private_dev::DIRECTORY.as_ref(),
        Access::Owner,
        || {},
    )?;

    let program = match start(options, &server.peers, job.is_some()) {
        Ok(program) => program,
        Err(error) => return Ok(cannot_run(&options.command[0], error)),
    };
    allow_many_descriptors()?;
    let status = signals.relay_to(program)?;
    if let Some(failures) = server.failures(getuid().as_raw()) {
        output::complain(failures);
    }
    if let Some(job) = job.filter(|_| status == 0) {
        // From here on we wait for other ranks, and a signal ends us.
        SigSet::empty().thread_set_mask()?;
        server.peers.leave();
        job.finalize()?;
    }
    Ok(ExitCode::from(status))
}

fn connect(options: &Options, job: Option<&Job>) -> Result<Peers, Box<dyn Error>> {
    let network = options.device.network();
    match (job, options.feed) {
        (None, true) => {
            cli::refuse("--feed needs a job: start it with srun, mpiexec or devmpi run")
        }
        (Some(_), false) if options.device.size.is_some() => {
            cli::refuse("--size is the feed's, and a job has one only with --feed or --local")
        }
        _ => {}
    }
    let feed = options.feed.then(|| options.device.settings().feed);
    match Peers::connect(job, feed, network, Opener::Mounted) {
        Err(OpenError::Pairing(odd @ PairingError::Odd(_))) => cli::refuse(odd),
        peers => Ok(peers?),
    }
}

fn start(options: &Options, peers: &Peers, in_job: bool) -> io::Result<Child> {
    let mut command = Command::new(&options.command[0]);
    command
        .args(&options.command[1..])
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
    command.spawn()
}
