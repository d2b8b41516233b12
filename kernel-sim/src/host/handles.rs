//! The open files, which the kernel's thread and the openers' threads share.

use super::User;
use super::client::Caller;
use fuser::{FopenFlags, PollEvents, PollNotifier, ReplyPoll, ReplyWrite, RequestId};
use nix::errno::Errno;
use nix::sys::eventfd::EventFd;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

/// Every read and write reaches the server, and waits for it. A flush may take the inode's lock, so
/// a child that closed its copy of the descriptor would wait for its parent's blocked command.
pub(super) const OPEN_FLAGS: FopenFlags =
    FopenFlags::FOPEN_DIRECT_IO.union(FopenFlags::FOPEN_NOFLUSH);

pub(super) fn errno(why: Errno) -> fuser::Errno {
    fuser::Errno::from_i32(why as i32)
}

pub(super) const READABLE: PollEvents = PollEvents::POLLIN.union(PollEvents::POLLRDNORM);
pub(super) const WRITABLE: PollEvents = PollEvents::POLLOUT.union(PollEvents::POLLWRNORM);

/// The way to the thread of an open command file. Dropping it ends that thread.
pub(super) struct Line {
    calls: Sender<(Caller, Call)>,
    /// After `calls`, so that the thread which its drop wakes finds them closed.
    doorbell: Doorbell,
    /// The kernel sends one write at a time.
    pub latest: Option<RequestId>,
}

/// Wakes the thread of a file that has been polled, which may sleep on descriptors.
struct Doorbell {
    signals: Arc<Signals>,
    is_needed: bool,
}

impl Doorbell {
    fn ring(&self) {
        if self.is_needed {
            self.signals.arrival.write(1).expect("it has 64 bits");
        }
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        self.ring();
    }
}

impl Line {
    pub fn new(calls: Sender<(Caller, Call)>, signals: Arc<Signals>) -> Self {
        let is_needed = false;
        Self {
            calls,
            doorbell: Doorbell { signals, is_needed },
            latest: None,
        }
    }

    pub fn interrupt(&self) {
        self.doorbell.signals.interruption.raise();
    }

    pub fn write(&mut self, request: RequestId, caller: Caller, bytes: &[u8], reply: ReplyWrite) {
        self.latest = Some(request);
        self.doorbell.signals.interruption.clear();
        self.doorbell.signals.polling().is_writing = true;
        self.send(caller, Call::Write(bytes.to_vec(), reply));
    }

    /// `notifier` is there if somebody sleeps until the answer changes.
    pub fn poll(&mut self, caller: Caller, notifier: Option<PollNotifier>, reply: ReplyPoll) {
        self.doorbell.is_needed = true;
        let mut polling = self.doorbell.signals.polling();
        if polling.is_writing {
            // The thread may be blocked for ever, and a poll has a timeout.
            polling.keep(notifier);
            return reply.poll(PollEvents::empty());
        }
        drop(polling);
        self.send(caller, Call::Poll(notifier, reply));
    }

    fn send(&self, caller: Caller, call: Call) {
        // Under the lock, whoever clears the doorbell has the call that rang it.
        let _polling = self.doorbell.signals.polling();
        // If the thread has died, the dropped reply says EIO.
        let _ = self.calls.send((caller, call));
        self.doorbell.ring();
    }
}

/// An open file.
pub(super) struct Handle {
    pub user: User,
    pub text: super::Text,
    pub line: Option<Line>,
}

/// What the openers' threads share with the kernel's.
#[derive(Default)]
pub(super) struct Shared {
    handles: Mutex<HashMap<u64, Handle>>,
    /// The mount's device number.
    pub device: OnceLock<libc::dev_t>,
    /// The thread that reads the kernel's requests.
    pub kernel_thread: OnceLock<nix::unistd::Pid>,
}

impl Shared {
    pub fn handles(&self) -> MutexGuard<'_, HashMap<u64, Handle>> {
        self.handles.lock().expect("no holder panics")
    }

    /// Ends every command and open. A connection that is aborted, by `umount -f` or a request
    /// timeout, sends no release and lets blocked writers go, whose memory is then theirs again.
    pub fn disconnect(&self) {
        for line in self.handles().drain().filter_map(|it| it.1.line) {
            line.interrupt();
        }
    }

    pub fn files_of(&self, user: User) -> usize {
        self.handles().values().filter(|it| it.user == user).count()
    }
}

/// A request on its way to the opener's thread.
pub(super) enum Call {
    Write(Vec<u8>, ReplyWrite),
    Poll(Option<PollNotifier>, ReplyPoll),
}

/// What the kernel's thread tells an opener's, besides its calls.
pub(super) struct Signals {
    pub interruption: Interruption,
    /// Readable after each call, once the file has been polled.
    pub arrival: EventFd,
    polling: Mutex<Polling>,
}

#[derive(Default)]
pub(super) struct Polling {
    /// Whether a write is not answered yet.
    pub is_writing: bool,
    /// Makes the kernel ask again for whoever sleeps in `poll` or `epoll_wait`.
    notifier: Option<PollNotifier>,
}

impl Polling {
    /// Keeps a poll's notifier, if it has one. Returns whether anybody is to be notified.
    pub fn keep(&mut self, notifier: Option<PollNotifier>) -> bool {
        self.notifier = notifier.or(self.notifier.take());
        self.notifier.is_some()
    }
}

impl Signals {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            interruption: Interruption::new()?,
            arrival: crate::descriptor::event()?,
            polling: Mutex::default(),
        })
    }

    pub fn polling(&self) -> MutexGuard<'_, Polling> {
        self.polling.lock().expect("no holder panics")
    }

    /// Clears `arrival`, and says whether a call has come since it was last cleared.
    pub fn take_arrival(&self) -> bool {
        let _polling = self.polling();
        self.arrival.read().is_ok()
    }

    /// Tells the sleepers that the answer to a poll may have changed.
    pub fn notify(&self) {
        let notifier = self.polling().notifier.take();
        // It fails only if the mount is gone, which wakes them too.
        let _ = notifier.map(PollNotifier::notify);
    }
}

/// Says that the writer of the current command has had a signal.
pub(super) struct Interruption {
    pub is_raised: AtomicBool,
    pub bell: EventFd,
}

impl Interruption {
    fn new() -> nix::Result<Self> {
        Ok(Self {
            is_raised: AtomicBool::new(false),
            bell: crate::descriptor::event()?,
        })
    }

    fn raise(&self) {
        if !self.is_raised.swap(true, SeqCst) {
            self.bell.write(1).expect("its count was 0");
        }
    }

    fn clear(&self) {
        if self.is_raised.swap(false, SeqCst) {
            self.bell.read().expect("it was rung");
        }
    }
}
