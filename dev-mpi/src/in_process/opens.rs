//! The opens of `mpi`, each shared by its descriptors and by every thread.

use super::Open;
use super::process::{PerProcess, lock, put_off_cancel};
use crate::files::{Files, MAX_OPENS_PER_USER};
use kernel_sim::wait::{self, Wake};
use nix::errno::Errno;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

/// A signal ends a sleep at once. This bounds the wait for one that came just before the sleep, and
/// for another thread's visit.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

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
    open: Mutex<Option<Box<Open>>>,
    descriptors: AtomicUsize,
    /// Threads that need the lock for a moment. A command that waits lets them in.
    visitors: AtomicUsize,
}

type Locked<'a> = MutexGuard<'a, Option<Box<Open>>>;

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
        if let Ok(mut room) = place.open.try_lock()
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
    for mut open in places().filter_map(|place| place.open.try_lock().ok()) {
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
    for place in places() {
        place.visitors.fetch_add(1, SeqCst);
        let open = wait::retry(patience, || place.open.try_lock().ok());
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
        let mut open = lock(&self.open);
        let result = loop {
            let _until_the_end = may_be_cancelled().then(put_off_cancel);
            let device = open.as_mut().ok_or(Errno::EBADF)?;
            let (on, after, mut returns) = (None, Some(LONGEST_SLEEP), false);
            let is_interrupted = || {
                returns = must_return();
                returns || self.has_visitors()
            };
            // SAFETY: as the caller promises.
            match unsafe { device.write(from, len, Wake { on, after }, is_interrupted) } {
                Err(Errno::EINTR) if !returns => open = self.let_visitors_in(open),
                result => break result,
            }
        };
        self.close_if_unused(&mut open);
        result
    }

    /// As in the kernel, the command keeps the device open if its last descriptor is closed.
    #[cold]
    fn let_visitors_in<'a>(&'a self, open: Locked<'a>) -> Locked<'a> {
        let _until_the_end = put_off_cancel();
        self.add_descriptor();
        drop(open);
        wait::retry(Duration::MAX, || (!self.has_visitors()).then_some(()));
        let open = lock(&self.open);
        self.descriptors.fetch_sub(1, SeqCst);
        open
    }

    fn has_visitors(&self) -> bool {
        self.visitors.load(Relaxed) != 0
    }

    /// Has `work` done on the open, even while another thread waits in a command.
    pub fn visit<T>(&self, work: impl FnOnce(&mut Open) -> T) -> nix::Result<T> {
        let _until_the_end = put_off_cancel();
        self.visitors.fetch_add(1, SeqCst);
        let mut open = lock(&self.open);
        let result = open.as_deref_mut().map(work).ok_or(Errno::EBADF);
        self.close_if_unused(&mut open);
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

    #[inline(always)]
    fn close_if_unused(&self, open: &mut Locked) {
        #[cold]
        fn close(open: &mut Option<Box<Open>>) {
            let _until_the_end = put_off_cancel();
            *open = None;
        }

        if self.descriptors.load(Relaxed) == 0 {
            close(open);
        }
    }
}
