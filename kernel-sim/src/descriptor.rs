//! Descriptors that stay out of the program's way.
//!
//! Every descriptor is made inside [`above_stdio`], or a program that had closed its standard
//! output would print into ours. Those that last are also [`Private`].
#![allow(unsafe_code)]

use crate::numbering;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::epoll::{self, EpollCreateFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::stat::Mode;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Programs choose their fixed numbers below this, and the usual limit is twice as much.
const FIRST_HIGH: RawFd = 512;

static GUARD: OnceLock<fn(RawFd, bool)> = OnceLock::new();

pub(crate) struct Table {
    /// Placeholders for those of 0, 1 and 2 that the program has closed.
    placeholders: Vec<OwnedFd>,
    /// Calls of [`above_stdio`] that have not returned, on all threads.
    callers: usize,
    private: BTreeSet<RawFd>,
}

static TABLE: Mutex<Table> = Mutex::new(Table {
    placeholders: Vec::new(),
    callers: 0,
    private: BTreeSet::new(),
});

pub(crate) fn table() -> MutexGuard<'static, Table> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes the lowest free number. Reading or writing it fails with `EBADF`, as if it were closed.
fn placeholder() -> Option<OwnedFd> {
    open("/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()
}

fn is_stdio_open() -> bool {
    let (events, revents) = (0, 0);
    let mut stdio = [0, 1, 2].map(|fd| libc::pollfd {
        fd,
        events,
        revents,
    });
    // SAFETY: the array has three entries, and a closed descriptor is only reported.
    let status = unsafe { libc::poll(stdio.as_mut_ptr(), 3, 0) };
    status >= 0 && stdio.iter().all(|it| it.revents & libc::POLLNVAL == 0)
}

/// Runs `make` while 0, 1 and 2 are taken, so that no descriptor that it or a library opens gets
/// one of those numbers. Afterwards the program finds them as it left them.
///
/// On a background thread it is also one turn of [`numbering`].
pub fn above_stdio<T>(make: impl FnOnce() -> T) -> T {
    numbering::own_calls(|| with_placeholders(make))
}

fn with_placeholders<T>(make: impl FnOnce() -> T) -> T {
    struct Caller;

    impl Drop for Caller {
        fn drop(&mut self) {
            let mut table = table();
            table.callers -= 1;
            if table.callers == 0 {
                table.placeholders.clear();
            }
        }
    }

    let mut table = table();
    table.callers += 1;
    if !is_stdio_open() {
        let low = std::iter::from_fn(placeholder).take_while(|it| it.as_raw_fd() <= 2);
        table.placeholders.extend(low);
    }
    drop(table);
    let _caller = Caller;
    make()
}

/// A non-blocking eventfd, to wake a thread with.
pub fn event() -> nix::Result<EventFd> {
    above_stdio(|| EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK))
}

/// What [`epoll()`] makes.
pub type Epoll = Private<EpollSet>;

/// An epoll set that can be [`Private`].
#[derive(Debug, derive_more::Deref)]
pub struct EpollSet(epoll::Epoll);

impl AsFd for EpollSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

impl From<OwnedFd> for EpollSet {
    fn from(descriptor: OwnedFd) -> Self {
        Self(epoll::Epoll(descriptor))
    }
}

/// An empty epoll set.
pub fn epoll() -> nix::Result<Epoll> {
    Private::new(|| epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map(EpollSet))
}

/// A close-on-exec copy, with a number that a program is unlikely to choose for itself.
pub fn high_copy(descriptor: impl AsFd) -> nix::Result<OwnedFd> {
    let copy = fcntl(descriptor, FcntlArg::F_DUPFD_CLOEXEC(FIRST_HIGH))?;
    // SAFETY: it is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// For a library in a program that does not know of it, and may close or replace any descriptor.
/// From now on each [`Private`] one gets a high number if one is free, and `guard` is told when it
/// is made (`true`) and before it is closed (`false`).
pub fn guard_with(guard: fn(RawFd, bool)) {
    GUARD.get_or_init(|| guard);
}

/// The lowest number for a descriptor that lasts and is not [`Private`].
pub(crate) fn lowest() -> RawFd {
    GUARD.get().map_or(0, |_| FIRST_HIGH)
}

fn tell_guard(number: RawFd, is_ours: bool) {
    if let Some(guard) = GUARD.get() {
        guard(number, is_ours);
    }
}

/// A descriptor that a forked child does not share. A peer learns of our death when our sockets
/// close, so a child that outlives us must not hold them open.
#[derive(Debug)]
pub struct Private<T: AsFd>(Option<T>);

impl<T: AsFd + From<OwnedFd>> Private<T> {
    /// Runs `make` [`above_stdio`], and holds off forks meanwhile. So `make` must not block, nor
    /// call this module.
    pub fn new<E>(make: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        above_stdio(|| {
            let mut table = table();
            let mut made = make()?;
            if let Some(Ok(copy)) = GUARD.get().map(|_| high_copy(&made)) {
                made = copy.into();
            }
            tell_guard(made.as_fd().as_raw_fd(), true);
            table.private.insert(made.as_fd().as_raw_fd());
            Ok(Self(Some(made)))
        })
    }
}

impl<T: AsFd> Deref for Private<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("only a drop takes it")
    }
}

impl<T: AsFd> AsFd for Private<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        T::as_fd(self)
    }
}

impl Read for Private<UnixStream> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&**self).read(into)
    }
}

impl<T: AsFd> Drop for Private<T> {
    fn drop(&mut self) {
        numbering::own_calls(|| {
            // It closes under the lock, so that no fork finds it open and unlisted.
            let mut table = table();
            table.private.remove(&self.as_fd().as_raw_fd());
            tell_guard(self.as_fd().as_raw_fd(), false);
            self.0 = None;
        });
    }
}

impl Table {
    /// The child's copy of each owner may yet use or close its number, so that stays taken. It is
    /// no longer listed: the child may put a file of its own there, which its children must keep.
    pub fn in_child(&mut self) {
        for number in std::mem::take(&mut self.private) {
            tell_guard(number, false);
            // SAFETY: the only thread frees the number and takes it again at once. It is freed
            // first because there may be no other.
            unsafe { libc::close(number) };
            match placeholder() {
                Some(it) if it.as_raw_fd() == number => _ = it.into_raw_fd(),
                // SAFETY: as above.
                Some(it) => _ = unsafe { libc::dup3(it.as_raw_fd(), number, libc::O_CLOEXEC) },
                None => {}
            }
        }
    }
}
