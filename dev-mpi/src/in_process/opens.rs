//! The opens of `mpi`, each shared by its descriptors and by every thread.

use super::Open;
use super::biased::{BiasedLock, Guard};
use super::process::{PerProcess, put_off_cancel};
use crate::files::{Files, MAX_OPENS_PER_USER};
use kernel_sim::wait;
use nix::errno::Errno;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

/// How long a failing exit waits for another thread, whose close may be waiting for a peer.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(10);

static PLACES: PerProcess<Places> = PerProcess::new();

/// One more than the limit, so that it is the device that refuses.
struct Places([Place; MAX_OPENS_PER_USER + 1]);

impl Default for Places {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Place::default()))
    }
}

/// Room for one open.
#[derive(Default)]
#[repr(align(64))]
pub struct Place {
    /// Locked during a command.
    open: BiasedLock<Option<Box<Open>>>,
    descriptors: AtomicUsize,
    /// Threads that need the lock for a moment. A command that waits lets them in.
    visitors: AtomicUsize,
}

type Locked<'a> = Guard<'a, Option<Box<Open>>>;

/// The place of the open with this number.
#[inline]
pub fn place(number: u8) -> &'static Place {
    &PLACES.get().0[usize::from(number)]
}

fn places() -> impl Iterator<Item = &'static Place> {
    PLACES.if_made().into_iter().flat_map(|places| &places.0)
}

/// Whether this process has ever opened `mpi`.
#[inline]
pub fn have_begun() -> bool {
    PLACES.if_made().is_some()
}

pub(super) fn leave_behind() {
    PLACES.leave_behind();
}

/// Opens `mpi` for one descriptor, and returns the number of its place.
pub(super) fn open(files: Arc<Files>) -> nix::Result<u8> {
    let open = Box::new(Open::new(files)?);
    for (place, number) in PLACES.get().0.iter().zip(0..) {
        if let Some(mut room) = place.open.try_lock()
            && room.is_none()
        {
            place.descriptors.store(1, SeqCst);
            *room = Some(open);
            return Ok(number);
        }
    }
    Err(Errno::EMFILE)
}

/// Brings `status` up to date. An open that is in a command does so itself before a long wait.
pub(super) fn report() {
    for mut open in places().filter_map(|place| place.open.try_lock()) {
        open.iter_mut().for_each(|open| open.report());
    }
}

/// [Visits](Place::visit) every open.
pub fn visit_all(work: fn(&mut Open)) {
    places().for_each(|place| _ = place.visit(work));
}

/// Ends every open as the process exits with `status`, and after a success leaves the job. Other
/// threads' commands never resume. A command that does not stop within `patience` is left alone.
pub fn finish(files: &Files, status: i32, patience: Duration) {
    let (_until_the_end, has_failed) = (put_off_cancel(), status & 0xff != 0);
    let patience = match has_failed {
        true => patience.min(PATIENCE_AFTER_FAILURE),
        false => patience,
    };
    for place in places() {
        place.visitors.fetch_add(1, SeqCst);
        let open = wait::retry(patience, || place.open.try_lock());
        match open.and_then(|mut open| open.take()) {
            Some(open) if has_failed => open.abandon(),
            open => drop(open),
        }
    }
    if !has_failed {
        files.peers.leave();
    }
}

impl Place {
    /// Runs one command, which fails with `EINTR` if it `must_return` while it waits. It puts off
    /// cancellation if the thread `may_be_cancelled`.
    ///
    /// # Safety
    /// As for [`Open::write`].
    #[inline(always)]
    pub unsafe fn write(
        &self,
        from: *const u8,
        len: usize,
        may_be_cancelled: impl Fn() -> bool,
        must_return: impl Fn() -> bool,
    ) -> nix::Result<()> {
        let mut open = self.open.lock();
        let _until_the_end = may_be_cancelled().then(put_off_cancel);
        // SAFETY: as the caller promises.
        let attempt = |open: &mut Locked| unsafe { self.attempt(open, from, len, &must_return) };
        match attempt(&mut open) {
            Some(result) => result,
            None => self.resume(open, attempt),
        }
    }

    /// Gives `None` if the command has stopped for a visitor.
    #[inline(always)]
    unsafe fn attempt(
        &self,
        open: &mut Locked,
        from: *const u8,
        len: usize,
        must_return: impl Fn() -> bool,
    ) -> Option<nix::Result<()>> {
        let Some(open) = open.as_mut() else {
            return Some(Err(Errno::EBADF));
        };
        let mut returns = false;
        let is_interrupted = &mut || {
            returns = must_return();
            returns || self.has_visitors()
        };
        // SAFETY: as the caller promises.
        let result = unsafe { open.write(from, len, is_interrupted) };
        (result != Err(Errno::EINTR) || returns).then_some(result)
    }

    /// Lets the visitors in, and repeats the command. As in the kernel, it keeps the device open
    /// even if the last descriptor is closed.
    #[cold]
    fn resume<'a>(
        &'a self,
        mut open: Locked<'a>,
        attempt: impl Fn(&mut Locked) -> Option<nix::Result<()>>,
    ) -> nix::Result<()> {
        let _until_the_end = put_off_cancel();
        self.add_descriptor();
        let result = loop {
            drop(open);
            wait::retry(Duration::MAX, || (!self.has_visitors()).then_some(()));
            open = self.open.lock();
            if let Some(result) = attempt(&mut open) {
                break result;
            }
        };
        drop(open);
        self.remove_descriptor();
        result
    }

    fn has_visitors(&self) -> bool {
        self.visitors.load(Relaxed) != 0
    }

    /// Has `work` done on the open, even while another thread waits in a command.
    pub fn visit<T>(&self, work: impl FnOnce(&mut Open) -> T) -> nix::Result<T> {
        let _until_the_end = put_off_cancel();
        self.visitors.fetch_add(1, SeqCst);
        let mut open = self.open.lock();
        let result = open.as_deref_mut().map(work).ok_or(Errno::EBADF);
        if self.descriptors.load(SeqCst) == 0 {
            *open = None;
        }
        self.visitors.fetch_sub(1, SeqCst);
        result
    }

    /// The open's [descriptor](Open::descriptor) for event loops.
    pub fn events(&self) -> nix::Result<RawFd> {
        self.visit(|open| open.descriptor().map(|it| it.as_raw_fd()))?
    }

    pub(super) fn add_descriptor(&self) {
        self.descriptors.fetch_add(1, SeqCst);
    }

    pub(super) fn remove_descriptor(&self) {
        if self.descriptors.fetch_sub(1, SeqCst) == 1 {
            _ = self.visit(|_| ());
        }
    }
}
