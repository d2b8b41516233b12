//! Byte-range locks on one open file. They belong to its descriptor, so those of one process exclude
//! each other too.
//!
//! A sieved write also writes back the gaps between its pieces, so nobody else may write there
//! meanwhile. Every writer therefore either locks what it writes, or *announces* that it does not.
//! An announcement is a shared lock on the file's directory, at the file's inode number. On the file
//! itself it would be in the way of a program that locks the whole file.

use kernel_sim::descriptor::Private;
use libc::{F_RDLCK, F_UNLCK, F_WRLCK, c_int, off_t};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::statfs::fstatfs;
use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{Ordering::SeqCst, fence};

/// Every byte that a file can have.
pub const EVERYTHING: Range<u64> = 0..off_t::MAX as u64;

#[derive(derive_more::Deref)]
pub struct Lockable {
    #[deref(forward)]
    file: Private<File>,
    /// The directory, and the byte of it that stands for the file.
    announcements: OnceCell<Option<(Private<File>, Range<u64>)>>,
    is_announced: Cell<bool>,
    /// While there is a lock, whether it is [whole](Locked::is_whole).
    held: Cell<Option<bool>>,
}

/// Locked bytes. It has none if an outer lock covers them.
pub struct Locked<'a>(&'a Lockable, Option<Range<u64>>);

impl Locked<'_> {
    /// Whether it left no bytes to a lock of the program's, which may be a shared one.
    pub fn is_whole(&self) -> bool {
        self.0.held.get() == Some(true)
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if let Some(bytes) = self.1.take() {
            _ = set(&self.0.file, F_UNLCK, &bytes, false);
            self.0.held.set(None);
        }
    }
}

fn flock(kind: c_int, bytes: &Range<u64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as off_t,
        l_len: (bytes.end - bytes.start) as off_t,
        l_pid: 0,
    }
}

fn set(file: &File, kind: c_int, bytes: &Range<u64>, waits: bool) -> nix::Result<()> {
    let lock = flock(kind, bytes);
    loop {
        let request = if waits {
            FcntlArg::F_OFD_SETLKW(&lock)
        } else {
            FcntlArg::F_OFD_SETLK(&lock)
        };
        match fcntl(file, request) {
            Err(Errno::EINTR) => {}
            result => return result.map(drop),
        }
    }
}

/// Those of the bytes that one lock is in the way on, and whether the program holds it.
fn obstacle(
    file: &File,
    kind: c_int,
    bytes: &Range<u64>,
) -> nix::Result<Option<(Range<u64>, bool)>> {
    let mut lock = flock(kind, bytes);
    // An announcer and a siever each lock and then look, so at least one must see the other.
    fence(SeqCst);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    let end = match lock.l_len {
        0 => bytes.end,
        len => bytes.end.min(lock.l_start as u64 + len as u64),
    };
    let overlap = bytes.start.max(lock.l_start as u64)..end;
    let is_own = lock.l_pid as u32 == std::process::id();
    Ok((c_int::from(lock.l_type) != F_UNLCK).then_some((overlap, is_own)))
}

impl Lockable {
    pub fn new(file: Private<File>) -> Self {
        Self {
            file,
            announcements: OnceCell::new(),
            is_announced: Cell::new(false),
            held: Cell::new(None),
        }
    }

    pub fn is_locked(&self) -> bool {
        self.held.get().is_some()
    }

    /// Waits for a lock. Its holder never waits for another rank, and the kernel frees a dead one's.
    /// Bytes that the program has locked are left to that lock, which it cannot free meanwhile.
    pub fn lock(&self, is_exclusive: bool, bytes: Range<u64>) -> nix::Result<Locked<'_>> {
        if self.is_locked() {
            return Ok(Locked(self, None));
        }
        let start = bytes.start.min(EVERYTHING.end - 1);
        let bytes = start..bytes.end.clamp(start + 1, EVERYTHING.end);
        let kind = if is_exclusive { F_WRLCK } else { F_RDLCK };
        let locked = Locked(self, Some(bytes.clone()));
        let (mut next, mut later, mut is_whole) = (Some(bytes.clone()), Vec::new(), true);
        while let Some(part) = next.take().or_else(|| later.pop()) {
            match set(&self.file, kind, &part, false) {
                Err(Errno::EAGAIN | Errno::EACCES) => {}
                result => {
                    result?;
                    continue;
                }
            }
            match obstacle(&self.file, kind, &part)? {
                None => next = Some(part),
                Some((own, true)) => {
                    let rest = [part.start..own.start, own.end..part.end];
                    later.extend(rest.into_iter().filter(|it| !it.is_empty()));
                    is_whole = false;
                }
                Some((busy, false)) => {
                    // Holding some bytes while waiting for others could deadlock.
                    set(&self.file, F_UNLCK, &bytes, false)?;
                    set(&self.file, kind, &busy, true)?;
                    (next, later) = (Some(bytes.clone()), Vec::new());
                }
            }
        }
        self.held.set(Some(is_whole));
        Ok(locked)
    }

    /// There is no place for them if another opener could know the file by another directory,
    /// through a hard link or a mount of the file alone.
    fn announcements(&self, directory: &Path) -> Option<&(Private<File>, Range<u64>)> {
        let open = || {
            let directory = Private::new(|| File::open(directory)).ok()?;
            let metadata = self.file.metadata().ok()?;
            let system = |it: &File| fstatfs(it).map(|it| it.filesystem_id());
            let byte = metadata.ino() % EVERYTHING.end;
            (metadata.nlink() <= 1 && system(&directory) == system(&self.file))
                .then_some((directory, byte..byte + 1))
        };
        self.announcements.get_or_init(open).as_ref()
    }

    /// Tries to keep all sieves away from now on, and says whether it did.
    pub fn announce(&self, directory: &Path) -> bool {
        if !self.is_announced.get()
            && let Some((directory, byte)) = self.announcements(directory)
        {
            self.is_announced
                .set(set(directory, F_RDLCK, byte, false).is_ok());
            // A sieve that has already begun holds a lock.
            if obstacle(&self.file, F_RDLCK, &EVERYTHING) != Ok(None) {
                self.withdraw();
            }
        }
        self.is_announced.get()
    }

    /// Takes an announcement back.
    pub fn withdraw(&self) {
        if self.is_announced.take()
            && let Some(Some((directory, byte))) = self.announcements.get()
        {
            _ = set(directory, F_UNLCK, byte, false);
        }
    }

    /// Whether it is certain that no other writer has announced itself.
    pub fn do_all_writers_lock(&self, directory: &Path) -> bool {
        (self.announcements(directory))
            .is_some_and(|(directory, byte)| obstacle(directory, F_WRLCK, byte) == Ok(None))
    }
}
