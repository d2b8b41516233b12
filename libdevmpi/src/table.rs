//! The open files, by descriptor. A command finds its file with no lock but the file's own.

use dev_mpi::in_process::{Open, PlainFile};
use kernel_sim::wait;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use std::ffi::c_int;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// As many as a user may have open on a mount.
const MAX_FILES: usize = 1024;
const FREE: c_int = -1;
/// A forked child has closed the descriptor, and still cannot take the lock.
const RETIRED: c_int = -2;

#[derive(Default)]
pub enum Entry {
    #[default]
    Closed,
    /// `mpi`, and the flags that it was opened with.
    Device(Box<Open>, c_int),
    Plain(Box<PlainFile>),
}

struct Row {
    descriptor: AtomicI32,
    /// Whether the entry is a parent's. It is never touched: its lock may be held for ever.
    is_inherited: AtomicBool,
    entry: Mutex<Entry>,
}

static ROWS: [Row; MAX_FILES] = [const {
    Row {
        descriptor: AtomicI32::new(FREE),
        is_inherited: AtomicBool::new(false),
        entry: Mutex::new(Entry::Closed),
    }
}; MAX_FILES];
/// No later row has ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);

impl Row {
    #[inline(always)]
    fn lock(&self) -> MutexGuard<'_, Entry> {
        self.entry.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[inline(always)]
fn used() -> impl Iterator<Item = &'static Row> {
    ROWS.iter().take(USED.load(Acquire))
}

#[inline(always)]
fn find(descriptor: c_int) -> Option<&'static Row> {
    used().find(|row| descriptor >= 0 && row.descriptor.load(Acquire) == descriptor)
}

/// The entries that no other thread is using.
fn idle() -> impl Iterator<Item = MutexGuard<'static, Entry>> {
    let ours = used().filter(|row| !row.is_inherited.load(Relaxed));
    ours.filter_map(|row| row.entry.try_lock().ok())
}

/// Gives `entry` a descriptor, on which the C library's `read` and `write` fail.
pub fn insert(entry: Entry) -> Result<c_int, Errno> {
    let placeholder = open("/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    let descriptor = placeholder.as_raw_fd();
    remove(descriptor);
    let take = |row: &Row| (row.descriptor).compare_exchange(FREE, descriptor, Acquire, Relaxed);
    let index = ROWS.iter().position(|row| take(row).is_ok());
    let index = index.ok_or(Errno::EMFILE)?;
    USED.fetch_max(index + 1, Release);
    *ROWS[index].lock() = entry;
    // A signal that ended a sleep while it opened must not end its first command.
    wait::take_signal();
    Ok(placeholder.into_raw_fd())
}

/// Closes the file that has this descriptor, if any, but not the descriptor. A number that has just
/// been opened has one only if the program closed it with the C library's `close`.
pub fn remove(descriptor: c_int) {
    match find(descriptor) {
        Some(row) if row.is_inherited.load(Relaxed) => row.descriptor.store(RETIRED, Release),
        Some(row) => {
            let mut entry = row.lock();
            if row.descriptor.load(Relaxed) == descriptor {
                *entry = Entry::Closed;
                row.descriptor.store(FREE, Release);
            }
            wait::take_signal();
        }
        None => {}
    }
}

/// The file that has this descriptor, if any, once no other thread is using it.
#[inline(always)]
pub fn lock(descriptor: c_int) -> Option<Result<MutexGuard<'static, Entry>, Errno>> {
    let row = find(descriptor)?;
    if row.is_inherited.load(Relaxed) {
        return Some(Err(Errno::EPERM));
    }
    let entry = row.lock();
    let is_still_open = row.descriptor.load(Relaxed) == descriptor;
    Some(is_still_open.then_some(entry).ok_or(Errno::EBADF))
}

/// Brings `status` up to date. A command that is running does so itself if it waits long.
pub fn report() {
    for mut entry in idle() {
        if let Entry::Device(open, _) = &mut *entry {
            open.report();
        }
    }
}

/// Has each `mpi` that no thread is using deliver its finished sends.
pub fn deliver(patience: Duration) {
    for mut entry in idle() {
        if let Entry::Device(open, _) = &mut *entry {
            open.deliver(patience);
        }
    }
}

/// Closes each `mpi` that no thread is using.
pub fn close_devices() {
    for mut entry in idle().filter(|entry| matches!(**entry, Entry::Device(..))) {
        *entry = Entry::Closed;
    }
}

/// In a forked child, leaves every file but the clock to the parent.
pub fn in_child() {
    for row in used() {
        let is_usable = row.entry.try_lock().is_ok_and(|entry| match &*entry {
            Entry::Closed => true,
            Entry::Device(..) => false,
            Entry::Plain(file) => file.is_clock(),
        });
        if !is_usable {
            row.is_inherited.store(true, Relaxed);
            _ = (row.descriptor).compare_exchange(FREE, RETIRED, Relaxed, Relaxed);
        }
    }
}
