//! Opening, reading, writing and closing our files.
//!
//! Behind each descriptor is an empty memfd, whose name tells the program after an `exec` what it
//! is. It keeps the offset, and refuses a write that went round the C library.

use crate::names::{self, FILES};
use crate::process::{self, PerProcess, lock, undisturbed};
use crate::table::{self, Entry, File};
use crate::{opens, signals, stdio};
use dev_mpi::direct::path_of;
use dev_mpi::in_process::{Addresses, PlainFile, USER};
use kernel_sim::numbering::program_call;
use libc::{O_CLOEXEC, O_CREAT, O_EXCL, c_int, off64_t, ssize_t};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;
use std::collections::hash_map::{self, HashMap};
use std::fs;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::sync::Mutex;

const MEMFD_PREFIX: &str = "devmpi-direct-";
/// The flags of an open that the kernel keeps for us.
const KEPT_FLAGS: c_int = libc::O_ACCMODE | libc::O_APPEND | libc::O_NONBLOCK | libc::O_PATH;

static ADDRESSES: PerProcess<Mutex<Addresses>> = PerProcess::new();
/// By descriptor. A copy's, or one that was inherited, is made on first use.
static PLAIN_FILES: PerProcess<Mutex<HashMap<c_int, PlainFile>>> = PerProcess::new();

pub fn leave_behind() {
    ADDRESSES.leave_behind();
    PLAIN_FILES.leave_behind();
}

/// Fails unless the program can read the bytes, and write them if they `are_written`.
pub fn check(start: *const u8, len: usize, are_written: bool) -> nix::Result<()> {
    let usable = undisturbed(|| lock(ADDRESSES.get()).usable(start.addr(), len, are_written));
    (usable == len).then_some(()).ok_or(Errno::EFAULT)
}

pub fn open(file: File, flags: c_int) -> nix::Result<c_int> {
    let mut entry = Entry::new(file, flags);
    match file {
        _ if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => return Err(Errno::EEXIST),
        File::Directory if entry.writes => return Err(Errno::EISDIR),
        File::Directory => {}
        _ if flags & libc::O_DIRECTORY != 0 => return Err(Errno::ENOTDIR),
        _ => {}
    }
    let _until_the_end = process::put_off_cancel();
    let descriptor = undisturbed(|| program_call(|| real_descriptor(entry, flags)))?;
    if process::borrows_memory() {
        return Ok(descriptor.into_raw_fd());
    }
    signals::start();
    stdio::start();
    match file {
        _ if descriptor.as_raw_fd() as usize >= table::LEN => return Err(Errno::EMFILE),
        File::Inherited if flags & libc::O_PATH == 0 => entry.file = File::Mpi(opens::open()?),
        File::Inherited | File::Directory => {}
        _ => with_plain(descriptor.as_raw_fd(), entry, |_| Ok(()))?,
    }
    set(descriptor.as_raw_fd(), Some(entry));
    Ok(descriptor.into_raw_fd())
}

/// It has the lowest free number, and the access that was asked for.
fn real_descriptor(entry: Entry, flags: c_int) -> nix::Result<OwnedFd> {
    let reopen = |descriptor, on_exec| {
        let flags = OFlag::from_bits_retain(flags & KEPT_FLAGS | on_exec);
        nix::fcntl::open(&path_of(descriptor), flags, Mode::empty())
    };
    let Some(name) = names::name(entry.file) else {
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
        let (_, file) = FILES
            .into_iter()
            .find(|it| name.split(' ').next() == Some(it.0))?;
        Some((link.file_name().to_str()?.parse().ok()?, file))
    };
    let links = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    for (descriptor, file) in links.filter_map(recognise) {
        // SAFETY: it only asks.
        let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFL) };
        set(descriptor, Some(Entry::new(file, flags)));
        stdio::start();
    }
}

fn set(descriptor: c_int, entry: Option<Entry>) {
    match table::replace(descriptor, entry).map(|old| old.file) {
        Some(File::Mpi(number)) => opens::place(number).remove_descriptor(),
        Some(_) => undisturbed(|| drop(lock(PLAIN_FILES.get()).remove(&descriptor))),
        None => {}
    }
}

/// `new` has become a copy of `old`.
pub fn copy(old: c_int, new: c_int) {
    if !process::borrows_memory() {
        let entry = table::get(old).filter(|it| it.file != File::Kept);
        if let Some(File::Mpi(number)) = entry.map(|it| it.file) {
            opens::place(number).add_descriptor();
        }
        set(new, entry);
    }
}

/// The descriptor is being closed.
pub fn forget(descriptor: c_int) {
    if !process::borrows_memory() {
        set(descriptor, None);
    }
}

/// Gives `None` for a descriptor that is not ours.
///
/// # Safety
/// As for [`dev_mpi::in_process::Open::write`].
#[inline(always)]
pub unsafe fn write(
    descriptor: c_int,
    from: *const u8,
    len: usize,
) -> Option<nix::Result<ssize_t>> {
    loop {
        let entry = table::get(descriptor)?;
        // SAFETY: as the caller promises.
        let written = unsafe {
            match entry.file {
                File::Mpi(number) if entry.writes => opens::place(number).write(from, len),
                File::Kept => return None,
                _ => Some(write_other(descriptor, entry, from, len)),
            }
        };
        if let Some(written) = written {
            return Some(written.map(|()| len as ssize_t));
        }
    }
}

#[cold]
unsafe fn write_other(
    descriptor: c_int,
    entry: Entry,
    from: *const u8,
    len: usize,
) -> nix::Result<()> {
    match entry.file {
        _ if !entry.writes => Err(Errno::EBADF),
        _ if len == 0 => Ok(()),
        File::Inherited => undisturbed(|| {
            let why = kernel_sim::host::NotOpener(std::process::id());
            Err(process::files()?.fail(USER, Errno::EPERM, why))
        }),
        // SAFETY: as the caller promises.
        _ => with_plain(descriptor, entry, |file| unsafe { file.write(from, len) }),
    }
}

/// Reads at `offset`, or else at the descriptor's own. Gives `None` for one that is not ours.
///
/// # Safety
/// As for [`PlainFile::read`].
pub unsafe fn read(
    descriptor: c_int,
    into: *mut u8,
    len: usize,
    offset: Option<off64_t>,
) -> Option<nix::Result<ssize_t>> {
    let entry = table::get(descriptor)?;
    let read_at = |start| {
        // SAFETY: as the caller promises.
        with_plain(descriptor, entry, |file| unsafe {
            file.read(into, len, Some(start as u64))
        })
    };
    // SAFETY: it only moves the offset.
    let advance = |len| unsafe { libc::lseek64(descriptor, len, libc::SEEK_CUR) };
    let len = match entry.file {
        File::Kept => return None,
        _ if offset.is_some_and(|offset| offset < 0) => Err(Errno::EINVAL),
        _ if !entry.reads => Err(Errno::EBADF),
        File::Directory => Err(Errno::EISDIR),
        File::Mpi(_) | File::Inherited => Err(Errno::EINVAL),
        // SAFETY: as the caller promises.
        File::Bintime if signals::is_in_handler() => unsafe { read_clock_in_handler(into, len) },
        File::Bintime => read_at(0),
        File::Ctl | File::Status => {
            undisturbed(opens::report);
            match offset {
                Some(start) => read_at(start),
                None => read_at(advance(0)).inspect(|&len| _ = advance(len as off64_t)),
            }
        }
    };
    Some(len.map(|len| len as ssize_t))
}

/// The handler may have interrupted `malloc`, which remembering an address would call.
unsafe fn read_clock_in_handler(into: *mut u8, len: usize) -> nix::Result<usize> {
    let room = &mut Default::default();
    let fields = process::files()?.clock.read(len, room);
    if fields.is_empty() && len > 0 {
        return Err(Errno::EINVAL);
    }
    // SAFETY: the caller gives up the bytes, and the kernel shows that they can be written.
    unsafe {
        let filled = libc::syscall(libc::SYS_getrandom, into, fields.len(), 0);
        if Errno::result(filled)? as usize != fields.len() {
            return Err(Errno::EFAULT);
        }
        into.copy_from(fields.as_ptr(), fields.len());
    }
    Ok(fields.len())
}

fn with_plain<T>(
    descriptor: c_int,
    entry: Entry,
    work: impl FnOnce(&mut PlainFile) -> nix::Result<T>,
) -> nix::Result<T> {
    undisturbed(|| match lock(PLAIN_FILES.get()).entry(descriptor) {
        hash_map::Entry::Occupied(file) => work(file.into_mut()),
        hash_map::Entry::Vacant(room) => {
            let access = if entry.writes {
                libc::O_RDWR
            } else {
                libc::O_RDONLY
            };
            let name = names::name(entry.file).ok_or(Errno::EBADF)?;
            let mut file = PlainFile::open(process::files()?, name, access)?;
            // Makes the text, for a copy that goes on from where another stopped.
            // SAFETY: no bytes are asked for.
            unsafe { file.read(std::ptr::dangling_mut(), 0, Some(0)) }?;
            work(room.insert(file))
        }
    })
}
