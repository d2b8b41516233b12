//! Opening, copying, reading and closing the descriptors in the [`table`].

use super::plain::PlainFile;
use super::process::{PerProcess, lock};
use super::table::{self, Entry, File};
use super::{USER, opens};
use crate::files::Files;
use nix::errno::Errno;
use rustc_hash::FxHashMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

/// By descriptor. Each is made on first use.
static PLAIN_FILES: PerProcess<Mutex<FxHashMap<c_int, PlainFile>>> = PerProcess::new();

/// Has a new `descriptor` lead to one of the `files`. For `mpi` that makes an open.
pub fn open(descriptor: c_int, mut entry: Entry, files: Arc<Files>) -> nix::Result<()> {
    // The number still has an entry if it was closed behind our back.
    set(descriptor, None);
    match entry.file {
        _ if descriptor as usize >= table::LEN => return Err(Errno::EMFILE),
        File::Bintime | File::Status if entry.writes => return Err(Errno::EACCES),
        File::Inherited if entry.reads || entry.writes => {
            entry.file = File::Mpi(opens::open(files)?);
        }
        _ => {}
    }
    set(descriptor, Some(entry));
    Ok(())
}

/// Closes the file that had this descriptor, if any, but not the real descriptor.
pub fn set(descriptor: c_int, entry: Option<Entry>) {
    match table::replace(descriptor, entry).map(|old| old.file) {
        Some(File::Mpi(number)) => opens::place(number).remove_descriptor(),
        Some(_) => drop(lock(PLAIN_FILES.get()).remove(&descriptor)),
        None => {}
    }
}

/// `new` has become a copy of `old`.
pub fn copy(old: c_int, new: c_int) {
    let entry = table::get(old).filter(|it| it.file != File::Kept);
    if let Some(File::Mpi(number)) = entry.map(|it| it.file) {
        opens::place(number).add_descriptor();
    }
    set(new, entry);
}

/// Reads at `offset`, or else from where the last such read ended. Returns how many bytes came.
///
/// # Safety
/// If the bytes at `into` were writable when this descriptor first saw them, they still are.
pub unsafe fn read(
    files: &Files,
    descriptor: c_int,
    into: (*mut u8, usize),
    offset: Option<i64>,
) -> nix::Result<usize> {
    let offset = offset.map(u64::try_from).transpose();
    let offset = offset.or(Err(Errno::EINVAL))?;
    let entry = table::get(descriptor).filter(|it| it.reads);
    let file = entry.ok_or(Errno::EBADF)?.file;
    match file {
        File::Bintime => {}
        File::Ctl | File::Status => opens::report(),
        File::Directory => return Err(Errno::EISDIR),
        File::Mpi(_) | File::Inherited | File::Kept => return Err(Errno::EINVAL),
    }
    let mut plain = lock(PLAIN_FILES.get());
    // SAFETY: as the caller promises.
    unsafe { (plain.entry(descriptor).or_default()).read(files, file, into, offset) }
}

/// Answers any write but a command, which goes to [the open's place](opens::place).
///
/// # Safety
/// If the `len` bytes at `from` were readable when this descriptor first saw them, they still are.
#[cold]
pub unsafe fn write(
    files: &Files,
    descriptor: c_int,
    from: *const u8,
    len: usize,
) -> nix::Result<()> {
    let entry = table::get(descriptor).filter(|it| it.writes);
    match entry.ok_or(Errno::EBADF)?.file {
        _ if len == 0 => Ok(()),
        File::Ctl => {
            let mut plain = lock(PLAIN_FILES.get());
            // SAFETY: as the caller promises.
            unsafe { plain.entry(descriptor).or_default().write(files, from, len) }
        }
        _ => {
            let why = kernel_sim::host::NotOpener(std::process::id());
            Err(files.fail(USER, Errno::EPERM, why))
        }
    }
}

/// In a forked child, leaves the opens to the parent. A drop would speak to their peers.
pub fn in_child() {
    PLAIN_FILES.leave_behind();
    opens::leave_behind();
    for (descriptor, entry) in table::entries() {
        if let File::Mpi(_) = entry.file {
            let file = File::Inherited;
            table::replace(descriptor, Some(Entry { file, ..entry }));
        }
    }
}
