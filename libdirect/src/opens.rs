//! The opens of `mpi`, each shared by its descriptors and by every thread.

use crate::process::{self, PerProcess, lock, put_off_cancel, undisturbed};
use crate::{signals, window};
use dev_mpi::files::MAX_OPENS_PER_USER;
use dev_mpi::in_process::Open;
use kernel_sim::memory::SharedBytes;
use kernel_sim::wait::{self, Wake};
use libc::c_int;
use nix::errno::Errno;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

/// A signal ends a sleep at once. This bounds the wait for one that came just before the sleep, and
/// for another thread's visit.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

static PLACES: PerProcess<Places> = PerProcess::new();
/// Grows with each `pthread_cancel`. Until the first, a command need not guard against one.
static CANCELS: AtomicUsize = AtomicUsize::new(0);

/// One more than the limit, so that it is the device that refuses.
struct Places([Place; MAX_OPENS_PER_USER + 1]);

impl Default for Places {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Place::default()))
    }
}

#[derive(Default)]
#[repr(align(64))]
pub struct Place {
    /// Locked during a command.
    open: Mutex<Option<Box<Open>>>,
    descriptors: AtomicUsize,
    /// Threads that need the lock for a moment. A command that waits lets them in.
    visitors: AtomicUsize,
    /// What `poll` waits on, once it has been asked for. Until then, 0.
    events: AtomicI32,
    /// The window's length, and the window once it has been mapped.
    window: Mutex<(usize, Option<SharedBytes>)>,
}

type Locked<'a> = MutexGuard<'a, Option<Box<Open>>>;

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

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

pub fn leave_behind() {
    PLACES.leave_behind();
}

/// Opens `mpi` for one descriptor, and returns the number of its place.
pub fn open() -> nix::Result<u8> {
    // Signals are not held while this waits for other ranks.
    let files = process::joined()?;
    undisturbed(|| {
        let mut open = Box::new(Open::new(files)?);
        open.set_window(window::find);
        for (place, number) in PLACES.get().0.iter().zip(0..) {
            if let Ok(mut room) = place.open.try_lock()
                && room.is_none()
            {
                *lock(&place.window) = (open.window_bytes(), None);
                place.events.store(0, SeqCst);
                place.descriptors.store(1, SeqCst);
                *room = Some(open);
                return Ok(number);
            }
        }
        Err(Errno::EMFILE)
    })
}

/// Brings `status` up to date. An open that is in a command does so itself before a long wait.
pub fn report() {
    for place in places() {
        if let Ok(mut open) = place.open.try_lock() {
            open.iter_mut().for_each(|open| open.report());
        }
        place.close_if_unused();
    }
}

/// Before the process ends with `mpi` open. A command that is running sends for itself.
pub fn deliver(patience: Duration) {
    for place in places() {
        if let Ok(mut open) = place.open.try_lock() {
            open.iter_mut().for_each(|open| open.deliver(patience));
        }
        place.close_if_unused();
    }
}

/// At the exit. Other threads' commands never resume.
pub fn close_all() {
    for place in places() {
        place.visitors.fetch_add(1, SeqCst);
        drop(lock(&place.open).take());
    }
}

impl Place {
    /// Runs one command. Gives `None` if the call is to be restarted, as after a handler that has
    /// `SA_RESTART`.
    ///
    /// # Safety
    /// As for [`Open::write`].
    #[inline(always)]
    pub unsafe fn write(&self, from: *const u8, len: usize) -> Option<nix::Result<()>> {
        let cancels = CANCELS.load(SeqCst);
        if cancels != 0 {
            // SAFETY: nothing is held yet.
            unsafe { pthread_testcancel() };
        }
        let (result, must_fail) = signals::hold(|thread| {
            let must_return = || thread.has_signal() || CANCELS.load(Relaxed) != cancels;
            let mut open = lock(&self.open);
            let result = loop {
                let _until_the_end = (CANCELS.load(Relaxed) != 0).then(put_off_cancel);
                let Some(device) = &mut *open else {
                    break Err(Errno::EBADF);
                };
                let (on, after) = (None, Some(LONGEST_SLEEP));
                let is_interrupted = || must_return() || self.has_visitors();
                // SAFETY: as the caller promises.
                match unsafe { device.write(from, len, Wake { on, after }, is_interrupted) } {
                    Err(Errno::EINTR) if !must_return() => open = self.let_visitors_in(open),
                    result => break result,
                }
            };
            drop(open);
            self.close_if_unused();
            result
        });
        (result != Err(Errno::EINTR) || must_fail).then_some(result)
    }

    /// The command keeps the device open meanwhile.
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
    fn visit<T>(&self, work: impl FnOnce(&mut Open) -> T) -> Option<T> {
        undisturbed(|| {
            self.visitors.fetch_add(1, SeqCst);
            let result = lock(&self.open).as_deref_mut().map(work);
            self.visitors.fetch_sub(1, SeqCst);
            self.close_if_unused();
            result
        })
    }

    pub fn add_descriptor(&self) {
        self.descriptors.fetch_add(1, SeqCst);
    }

    pub fn remove_descriptor(&self) {
        self.descriptors.fetch_sub(1, SeqCst);
        self.close_if_unused();
    }

    /// As in the kernel, a close does not wait for a command. So whoever unlocks calls this.
    #[inline]
    fn close_if_unused(&self) {
        if self.descriptors.load(SeqCst) == 0 {
            self.close();
        }
    }

    #[cold]
    fn close(&self) {
        undisturbed(|| {
            if let Ok(mut open) = self.open.try_lock()
                && self.descriptors.load(SeqCst) == 0
            {
                *open = None;
                lock(&self.window).1 = None;
            }
        });
    }

    /// Makes progress, and returns whether a slot in flight has ended.
    pub fn is_readable(&self) -> nix::Result<bool> {
        self.visit(Open::is_readable).ok_or(Errno::EBADF)?
    }

    /// A descriptor that is readable when `mpi` may be.
    pub fn events(&self) -> nix::Result<RawFd> {
        if self.events.load(SeqCst) == 0 {
            let events = self.visit(|open| open.descriptor().map(|it| it.as_raw_fd()));
            self.events.store(events.ok_or(Errno::EBADF)??, SeqCst);
        }
        Ok(self.events.load(SeqCst))
    }

    pub fn window(&self) -> nix::Result<SharedBytes> {
        let (len, window) = &mut *lock(&self.window);
        if window.is_none() {
            *window = SharedBytes::new(*len).ok();
        }
        window.clone().ok_or(Errno::ENOMEM)
    }
}

interpose! {
    [pthread_cancel](thread: libc::pthread_t) -> c_int,
    if true => |next| {
        // First every command comes to guard against it, and then each looks whether it is meant.
        CANCELS.fetch_add(1, SeqCst);
        places().for_each(|place| _ = place.visit(|_| ()));
        let status = next(thread);
        CANCELS.fetch_add(1, SeqCst);
        Some(status)
    };
}
