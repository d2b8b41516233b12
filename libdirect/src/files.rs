//! Opening, reading, writing and closing our files.
//!
//! Behind each descriptor is an empty memfd, whose name tells the program after an `exec` what it
//! is. It keeps the offset, and refuses a write that went round the C library.

use crate::process::{self, undisturbed};
use crate::{commands, signals, stdio, window};
use dev_mpi::direct::path_of;
use dev_mpi::in_process::process::{PerProcess, lock, put_off_cancel};
use dev_mpi::in_process::table::{self, Entry, File};
use dev_mpi::in_process::{Addresses, descriptors, opens};
use kernel_sim::numbering::program_call;
use libc::{O_CLOEXEC, O_CREAT, O_EXCL, c_int, off64_t, ssize_t};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;
use std::fs;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::sync::Mutex;

const MEMFD_PREFIX: &str = "devmpi-direct-";
/// The flags of an open that the kernel keeps for us.
const KEPT_FLAGS: c_int = libc::O_ACCMODE | libc::O_APPEND | libc::O_NONBLOCK | libc::O_PATH;

static ADDRESSES: PerProcess<Mutex<Addresses>> = PerProcess::new();

pub fn in_child() {
    ADDRESSES.leave_behind();
    descriptors::in_child();
}

/// Fails unless the program can read the bytes, and write them if they `are_written`.
pub fn check(start: *const u8, len: usize, are_written: bool) -> nix::Result<()> {
    let usable = undisturbed(|| lock(ADDRESSES.get()).usable(start.addr(), len, are_written));
    (usable == len).then_some(()).ok_or(Errno::EFAULT)
}

pub fn open(file: File, flags: c_int) -> nix::Result<c_int> {
    let entry = Entry::new(file, flags);
    match file {
        _ if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => return Err(Errno::EEXIST),
        File::Directory if entry.writes => return Err(Errno::EISDIR),
        File::Directory => {}
        _ if flags & libc::O_DIRECTORY != 0 => return Err(Errno::ENOTDIR),
        _ => {}
    }
    let _until_the_end = put_off_cancel();
    let descriptor = undisturbed(|| program_call(|| real_descriptor(entry, flags)))?;
    if process::borrows_memory() {
        return Ok(descriptor.into_raw_fd());
    }
    signals::start();
    stdio::start();
    // Signals are not held while this waits for other ranks.
    let files = match file == File::Inherited && flags & libc::O_PATH == 0 {
        true => process::joined()?,
        false => process::files()?,
    };
    undisturbed(|| {
        descriptors::open(descriptor.as_raw_fd(), entry, files.clone())?;
        match table::file(descriptor.as_raw_fd()) {
            Some(File::Mpi(number)) => opens::place(number).visit(|it| it.set_window(window::find)),
            _ => Ok(()),
        }
    })?;
    Ok(descriptor.into_raw_fd())
}

/// It has the lowest free number, and the access that was asked for.
fn real_descriptor(entry: Entry, flags: c_int) -> nix::Result<OwnedFd> {
    let reopen = |descriptor, on_exec| {
        let flags = OFlag::from_bits_retain(flags & KEPT_FLAGS | on_exec);
        nix::fcntl::open(&path_of(descriptor), flags, Mode::empty())
    };
    let Some(name) = entry.file.name() else {
        // Programs take turns by locking the directory, so it is one file for all of them.
        let account = process::launch().descriptors().next();
        return reopen(account.expect("it is the first"), flags & O_CLOEXEC);
    };
    let sealable = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let mut memfd = memfd_create(format!("{MEMFD_PREFIX}{name}").as_str(), sealable)?;
    fcntl(&memfd, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_GROW))?;
    let on_exec = OFlag::from_bits_retain(flags & O_CLOEXEC);
    nix::unistd::dup3(reopen(memfd.as_raw_fd(), O_CLOEXEC)?, &mut memfd, on_exec)?;
    Ok(memfd)
}

/// Lists the descriptors of ours that came through `exec`.
pub fn recognise_inherited() {
    let recognise = |link: fs::DirEntry| {
        let target = fs::read_link(link.path()).ok()?;
        let name = target
            .to_str()?
            .strip_prefix("/memfd:")?
            .strip_prefix(MEMFD_PREFIX)?;
        let file = File::named(name.split(' ').next()?.as_bytes())?;
        Some((link.file_name().to_str()?.parse().ok()?, file))
    };
    let links = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    for (descriptor, file) in links.filter_map(recognise) {
        // SAFETY: it only asks.
        let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFL) };
        table::replace(descriptor, Some(Entry::new(file, flags)));
        signals::start();
        stdio::start();
    }
}

/// `new` has become a copy of `old`.
pub fn copy(old: c_int, new: c_int) {
    if !process::borrows_memory() {
        undisturbed(|| descriptors::copy(old, new));
    }
}

/// The descriptor is being closed.
pub fn forget(descriptor: c_int) {
    if !process::borrows_memory() {
        undisturbed(|| descriptors::set(descriptor, None));
    }
}

/// Whether the descriptor leads to one of the device's files.
pub fn is_ours(descriptor: c_int) -> bool {
    table::file(descriptor).is_some_and(|file| file != File::Kept)
}

/// Gives `None` for a descriptor that is not ours.
///
/// # Safety
/// As for [`opens::Place::write`].
#[inline(always)]
pub unsafe fn write(
    descriptor: c_int,
    from: *const u8,
    len: usize,
) -> Option<nix::Result<ssize_t>> {
    loop {
        // SAFETY: as the caller promises.
        let written = unsafe {
            match table::open_for_writing(descriptor) {
                Some(number) => commands::run(opens::place(number), from, len),
                None => Some(write_other(descriptor, from, len)?),
            }
        };
        if let Some(written) = written {
            return Some(written.map(|()| len as ssize_t));
        }
    }
}

#[cold]
unsafe fn write_other(descriptor: c_int, from: *const u8, len: usize) -> Option<nix::Result<()>> {
    // SAFETY: as the caller promises.
    let write = || unsafe { descriptors::write(process::files()?, descriptor, from, len) };
    is_ours(descriptor).then(|| undisturbed(write))
}

/// Reads at `offset`, or else at the descriptor's own. Gives `None` for one that is not ours.
///
/// # Safety
/// As for [`descriptors::read`].
pub unsafe fn read(
    descriptor: c_int,
    into: *mut u8,
    len: usize,
    offset: Option<off64_t>,
) -> Option<nix::Result<ssize_t>> {
    // SAFETY: as the caller promises.
    let read_at = |offset| unsafe {
        undisturbed(|| descriptors::read(process::files()?, descriptor, (into, len), offset))
    };
    // SAFETY: it only moves the offset.
    let advance = |len| unsafe { libc::lseek64(descriptor, len, libc::SEEK_CUR) };
    let len = match table::get(descriptor)? {
        Entry {
            file: File::Kept, ..
        } => return None,
        // Copies of the descriptor share the kernel's offset, also in other processes.
        Entry {
            file: File::Ctl | File::Status,
            reads: true,
            ..
        } if offset.is_none() => {
            read_at(Some(advance(0))).inspect(|&len| _ = advance(len as off64_t))
        }
        _ => read_at(offset),
    };
    Some(len.map(|len| len as ssize_t))
}
