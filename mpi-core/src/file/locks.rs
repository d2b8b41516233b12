//! Byte-range locks on one open file. They belong to its descriptor, so those of one process exclude
//! each other too.
//!
//! The program may hold locks as well, which belong to its processes. Waiting for this process's
//! would never end, so its bytes are *left* to it.

use kernel_sim::descriptor::Private;
use libc::{F_RDLCK, F_UNLCK, F_WRLCK, c_int, off_t, pid_t};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::time::Duration;

/// Every byte that a file can have.
pub const EVERYTHING: Range<u64> = 0..off_t::MAX as u64;
/// The holder of a lock that belongs to a descriptor.
const NO_PROCESS: pid_t = -1;
const RETRY: Duration = Duration::from_micros(50);

#[derive(derive_more::Deref)]
pub struct Lockable {
    #[deref(forward)]
    file: Private<File>,
    is_locked: Cell<bool>,
}

/// What a lock is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Read,
    Write,
    /// Only to keep sieves away. Any process's lock does that, so none is waited for.
    Guard,
}

/// Another's lock, as far as it is in the way.
#[derive(PartialEq)]
struct Obstacle {
    bytes: Range<u64>,
    holder: pid_t,
    is_shared: bool,
}

impl Obstacle {
    fn is_own(&self) -> bool {
        self.holder as u32 == std::process::id()
    }
}

pub struct Locked<'a> {
    file: &'a Lockable,
    /// There are none if an outer lock covers them.
    bytes: Option<Range<u64>>,
    left: Vec<Obstacle>,
}

impl Locked<'_> {
    /// Whether the bytes that it left are as safe as those that it took.
    pub fn is_firm(&self) -> bool {
        self.left.iter().all(|it| it.is_own() && !it.is_shared)
    }

    /// Whether the locks that it left bytes to are still there.
    pub fn has_held(&self) -> bool {
        let is_there = |it: &Obstacle| match self.file.obstacle(F_WRLCK, &it.bytes) {
            Ok(now) => now.as_ref() == Some(it),
            Err(_) => true,
        };
        self.left.iter().all(is_there)
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if let Some(bytes) = &self.bytes {
            _ = self.file.set(F_UNLCK, bytes, false);
            self.file.is_locked.set(false);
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

impl Lockable {
    pub fn new(file: Private<File>) -> Self {
        let is_locked = Cell::new(false);
        Self { file, is_locked }
    }

    fn set(&self, kind: c_int, bytes: &Range<u64>, waits: bool) -> nix::Result<()> {
        let lock = flock(kind, bytes);
        loop {
            let request = if waits {
                FcntlArg::F_OFD_SETLKW(&lock)
            } else {
                FcntlArg::F_OFD_SETLK(&lock)
            };
            match fcntl(&self.file, request) {
                Err(Errno::EINTR) => {}
                result => return result.map(drop),
            }
        }
    }

    /// One of those that are in the way of such a lock.
    fn obstacle(&self, kind: c_int, bytes: &Range<u64>) -> nix::Result<Option<Obstacle>> {
        let mut lock = flock(kind, bytes);
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock))?;
        let end = match lock.l_len {
            0 => bytes.end,
            len => bytes.end.min(lock.l_start as u64 + len as u64),
        };
        Ok((c_int::from(lock.l_type) != F_UNLCK).then_some(Obstacle {
            bytes: bytes.start.max(lock.l_start as u64)..end,
            holder: lock.l_pid,
            is_shared: c_int::from(lock.l_type) == F_RDLCK,
        }))
    }

    /// Waits for a lock. Its holder never waits for another rank, and the kernel frees a dead one's.
    pub fn lock(&self, purpose: Purpose, bytes: Range<u64>) -> nix::Result<Locked<'_>> {
        let start = bytes.start.min(EVERYTHING.end - 1);
        let bytes = start..bytes.end.clamp(start + 1, EVERYTHING.end);
        let kind = if purpose == Purpose::Read {
            F_RDLCK
        } else {
            F_WRLCK
        };
        let mut locked = Locked {
            file: self,
            bytes: (!self.is_locked.replace(true)).then(|| bytes.clone()),
            left: Vec::new(),
        };
        let (mut next, mut later) = (locked.bytes.clone(), Vec::new());
        while let Some(part) = next.take().or_else(|| later.pop()) {
            match self.set(kind, &part, false) {
                Ok(()) => continue,
                Err(Errno::EAGAIN | Errno::EACCES) => {}
                Err(error) => return Err(error),
            }
            match self.obstacle(kind, &part)? {
                None => next = Some(part),
                Some(it) if it.is_own() || purpose == Purpose::Guard && it.holder != NO_PROCESS => {
                    let rest = [part.start..it.bytes.start, it.bytes.end..part.end];
                    later.extend(rest.into_iter().filter(|it| !it.is_empty()));
                    locked.left.push(it);
                }
                Some(it) => {
                    // Holding some bytes while waiting for others could deadlock.
                    self.set(F_UNLCK, &bytes, false)?;
                    match it.is_shared {
                        // This process may share it, and the kernel would wait for that too.
                        true => std::thread::sleep(RETRY),
                        false => self.set(kind, &it.bytes, true)?,
                    }
                    (next, later, locked.left) = (Some(bytes.clone()), Vec::new(), Vec::new());
                }
            }
        }
        Ok(locked)
    }
}
