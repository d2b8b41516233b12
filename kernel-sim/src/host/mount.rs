//! Mounting, unmounting, and clearing what a killed server left.

use super::files::{Files, OldKernel};
use super::handles::Shared;
use super::{Access, Driver};
use fuser::{Config, MountOption, Session, SessionACL};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::mount::{MntFlags, umount2};
use nix::sys::stat::Mode;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io, thread};

/// Marks our mounts in the kernel's table.
const SOURCE: &str = "devmpi";

/// Why a device could not be mounted.
#[derive(Debug, thiserror::Error)]
pub enum MountError {
    /// The directory cannot be made or read.
    #[error("cannot mount at {0}: {1}")]
    Directory(PathBuf, io::Error),
    /// The mount would hide files.
    #[error("cannot mount at {0}: it is not empty")]
    NotEmpty(PathBuf),
    /// Another server is there.
    #[error("cannot mount at {0}: another server is running there")]
    Served(PathBuf),
    /// `/proc` would describe other processes than the kernel's requests name.
    #[error("/proc is missing or belongs to another pid namespace: mount this one's")]
    Proc,
    /// Closing the device in a child would wait for its parent's blocked command.
    #[error(
        "the mounted device needs Linux 5.16 or later; \
         devmpi exec --direct, libdevmpi and testring run on this kernel"
    )]
    OldKernel,
    /// The kernel or its helper refused.
    #[error(
        "cannot mount through FUSE: {0}: that needs access to /dev/fuse, and root or fusermount3; \
         devmpi exec --direct, libdevmpi and testring need neither"
    )]
    Fuse(io::Error),
}

/// What is mounted at a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MountState {
    /// Nothing of ours.
    Other,
    /// A device whose server is running.
    Live,
    /// A device whose server is gone.
    Stale,
}

impl MountState {
    /// Looks at `directory`.
    pub fn of(directory: &Path) -> Self {
        match device_at(directory).map(|_| fs::metadata(directory)) {
            None => Self::Other,
            Some(Err(error)) if error.kind() == io::ErrorKind::NotConnected => Self::Stale,
            Some(_) => Self::Live,
        }
    }
}

/// The device number of the mount at `directory`, if it is one of ours.
///
/// It asks the kernel's table and not the mount, which may be dead. A server must never ask its own
/// mount: if it were killed meanwhile, it would wait for its answer for ever, and could not exit.
fn device_at(directory: &Path) -> Option<libc::dev_t> {
    let place = open(directory, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", place.as_raw_fd())).ok()?;
    let id = about
        .lines()
        .find_map(|line| line.strip_prefix("mnt_id:"))?;
    let table = fs::read("/proc/self/mountinfo").ok()?;
    let table = String::from_utf8_lossy(&table);
    let row = table
        .lines()
        .find(|row| row.split(' ').next() == Some(id.trim()))?;
    let (major, minor) = row.split(' ').nth(2)?.split_once(':')?;
    let device = libc::makedev(major.parse().ok()?, minor.parse().ok()?);
    row.contains(&format!(" - fuse {SOURCE} "))
        .then_some(device)
}

/// Takes a mount out of the tree at once, even if it is in use.
fn detach(directory: &Path) -> io::Result<()> {
    match umount2(directory, MntFlags::MNT_DETACH) {
        Err(Errno::EPERM) => {
            let mut helper = Command::new("fusermount3");
            let output = helper.args(["-uz", "--"]).arg(directory).output()?;
            let complaint = String::from_utf8_lossy(&output.stderr);
            (output.status.success().then_some(())).ok_or(io::Error::other(complaint.trim()))
        }
        result => Ok(result?),
    }
}

/// A mounted device. Dropping this unmounts it; open files are served until the process ends.
#[derive(Debug)]
pub struct Mount {
    directory: PathBuf,
    device: libc::dev_t,
}

impl Mount {
    /// Serves `driver` at `directory`, which is made if need be, from a new thread. That thread
    /// calls `ended` if the mount is removed and no file is open.
    pub fn new<D: Driver>(
        driver: Arc<D>,
        directory: &Path,
        access: Access,
        ended: impl FnOnce() + Send + 'static,
    ) -> Result<Self, MountError> {
        if fs::read_link("/proc/self").ok() != Some(std::process::id().to_string().into()) {
            return Err(MountError::Proc);
        }
        let directory = prepare(directory)?;
        let mut config = Config::default();
        config.mount_options = vec![MountOption::FSName(SOURCE.into())];
        config.acl = match access {
            Access::Owner => SessionACL::Owner,
            Access::Everyone => SessionACL::All,
        };
        let shared = Arc::new(Shared::default());
        let files = Files {
            driver,
            shared: shared.clone(),
            access,
            started: SystemTime::now(),
            serial: 0.into(),
        };
        let session = crate::descriptor::above_stdio(|| Session::new(files, &directory, &config));
        let session = session.map_err(|error| match error.downcast() {
            Ok(OldKernel) => MountError::OldKernel,
            Err(error) => MountError::Fuse(error),
        })?;
        let device = device_at(&directory).ok_or(MountError::Proc)?;
        shared.device.get_or_init(|| device);
        let serve = move || {
            // However it ends, clients have an error and nothing is left to serve.
            let _ = session.run();
            shared.disconnect();
            ended();
        };
        (thread::Builder::new().spawn(serve)).map_err(MountError::Fuse)?;
        Ok(Self { directory, device })
    }

    /// Where it is, as an absolute path.
    pub fn directory(&self) -> &Path {
        &self.directory
    }
}

fn prepare(directory: &Path) -> Result<PathBuf, MountError> {
    let unusable = |error| MountError::Directory(directory.into(), error);
    loop {
        match MountState::of(directory) {
            MountState::Other => break,
            MountState::Live => return Err(MountError::Served(directory.into())),
            MountState::Stale => detach(directory.components().as_path()).map_err(unusable)?,
        }
    }
    fs::create_dir_all(directory).map_err(unusable)?;
    if fs::read_dir(directory).map_err(unusable)?.next().is_some() {
        return Err(MountError::NotEmpty(directory.into()));
    }
    fs::canonicalize(directory).map_err(unusable)
}

impl Drop for Mount {
    fn drop(&mut self) {
        if device_at(&self.directory) == Some(self.device) {
            // What stays is cleared by the next server.
            let _ = detach(&self.directory);
        }
    }
}
