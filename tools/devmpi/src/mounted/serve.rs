//! `devmpi serve`: mounts the device for any program of this user's, or of anyone's.

use super::{DeviceOptions, allow_many_descriptors, links};
use crate::Outcome;
use dev_mpi::files::{Files, Opener, Peers};
use dev_mpi::mounted::{Quota, Server};
use kernel_sim::host::{Access, Mount, yama_obstacle};
use measure::{cli, output, say};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use nix::sys::signal::{SigSet, kill};
use nix::unistd::Pid;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Where mpi, bintime, ctl and status appear: an empty or new directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,

    /// Also publish /dev/mpi and /dev/bintime, as symbolic links
    #[arg(long)]
    dev: bool,

    /// Let every user use the device
    #[arg(long)]
    allow_other: bool,

    /// The most memory held for one user [default: with --allow-other, a quarter of what is free]
    #[arg(long, value_name = "BYTES", value_parser = cli::size::<u64>)]
    user_memory: Option<u64>,

    #[command(flatten)]
    device: DeviceOptions,
}

pub fn main(options: &Options) -> Outcome {
    let endings = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM]);
    endings.thread_block()?;
    allow_many_descriptors()?;
    let device = &options.device;
    let peers = Peers::feeds(device.network(), Opener::Mounted)?;
    let mut server = Server::new(Files::new(peers, device.settings(), device.bintime));
    let free = measure::host::available_memory();
    if let Some(each) = options
        .user_memory
        .or(options.allow_other.then_some(free / 4))
    {
        server.quota = Quota::new(each, each.max(free / 4 * 3));
    }
    let access = match options.allow_other {
        true => Access::Everyone,
        false => Access::Owner,
    };
    let unmounted = || kill(Pid::this(), SIGTERM).expect("a process may signal itself");
    let mount = Mount::new(Arc::new(server), &options.directory, access, unmounted)?;
    let _links = (options.dev.then(|| links::publish(mount.directory()))).transpose()?;
    yama_obstacle().into_iter().for_each(output::complain);
    say!("serving {}", mount.directory().display());
    endings.wait()?;
    Ok(ExitCode::SUCCESS)
}
