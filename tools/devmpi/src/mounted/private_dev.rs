//! A `/dev` that only this process and its children see: all of the host's, and room for ours.

use super::links::PUBLISHED;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};
use std::fs::{self, DirEntry, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;

/// Where the device is mounted in it.
pub const DIRECTORY: &str = "/dev/devmpi";
/// The host's `/dev`, whole.
const HOST: &str = ".host";
const NOTHING: Option<&str> = None;

/// Enters it. No thread may have been started yet.
pub fn enter() -> Result<(), String> {
    own_mounts().and_then(|()| replace_dev()).map_err(|error| {
        format!(
            "cannot make a private /dev: {error}: that needs root or user namespaces; \
             devmpi exec --direct needs neither"
        )
    })
}

fn own_mounts() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    // Root stays in the host's user namespace, as only there may it give a window.
    match unshare(CloneFlags::CLONE_NEWNS) {
        Err(Errno::EPERM) => {
            unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
            fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        }
        result => result?,
    }
    // The host's later mounts, such as an automounted home, still arrive.
    propagate("/", MsFlags::MS_SLAVE | MsFlags::MS_REC)
}

fn propagate(place: &str, how: MsFlags) -> io::Result<()> {
    Ok(mount(NOTHING, place, NOTHING, how, NOTHING)?)
}

fn bind(from: &Path, to: &Path) -> io::Result<()> {
    let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
    Ok(mount(Some(from), to, NOTHING, flags, NOTHING)?)
}

fn replace_dev() -> io::Result<()> {
    let covered = File::open("/dev")?;
    let (dev, flags) = (Path::new("/dev"), MsFlags::MS_NOSUID);
    mount(Some("dev"), dev, Some("tmpfs"), flags, Some("mode=755"))?;
    // Otherwise the copy of the host's directory would be covered by a copy of the new one.
    propagate("/dev", MsFlags::MS_UNBINDABLE)?;
    let host = dev.join(HOST);
    fs::create_dir(&host)?;
    bind(
        format!("/proc/self/fd/{}", covered.as_raw_fd()).as_ref(),
        &host,
    )?;
    propagate("/dev", MsFlags::MS_PRIVATE)?;

    fs::create_dir(DIRECTORY)?;
    for name in PUBLISHED {
        symlink(Path::new(DIRECTORY).join(name), dev.join(name))?;
    }
    for entry in fs::read_dir(&host)? {
        let entry = entry?;
        match mirror(&entry, &dev.join(entry.file_name())) {
            // The name is one of ours, or the device has just been unplugged.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound
                ) => {}
            result => result?,
        }
    }
    Ok(())
}

fn mirror(entry: &DirEntry, place: &Path) -> io::Result<()> {
    let kind = entry.file_type()?;
    if entry.file_name() == "ptmx" {
        // It works only beside its `pts`, in one mount.
        return symlink(Path::new(HOST).join("ptmx"), place);
    } else if kind.is_symlink() {
        return symlink(fs::read_link(entry.path())?, place);
    } else if kind.is_dir() {
        fs::create_dir(place)?;
    } else {
        File::create_new(place)?;
    }
    bind(&entry.path(), place)
}
