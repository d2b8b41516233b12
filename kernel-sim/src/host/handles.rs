//! The open files, which the kernel's thread and the openers' threads share.

use super::User;
use super::client::Caller;
use fuser::{FopenFlags, ReplyWrite, RequestId};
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

/// The way to the thread of an open command file. Dropping it ends that thread.
pub(super) struct Line {
    pub writes: Sender<Pending>,
    pub interruption: Arc<Interruption>,
    /// The kernel sends one write at a time.
    pub latest: Option<RequestId>,
}

/// An open file.
pub(super) struct Handle {
    pub user: User,
    pub text: String,
    pub line: Option<Line>,
}

/// What the openers' threads share with the kernel's.
#[derive(Default)]
pub(super) struct Shared {
    handles: Mutex<HashMap<u64, Handle>>,
    /// The mount's device number.
    pub device: OnceLock<libc::dev_t>,
}

impl Shared {
    pub fn handles(&self) -> MutexGuard<'_, HashMap<u64, Handle>> {
        self.handles.lock().expect("no holder panics")
    }

    /// Ends every command and open. A connection that is aborted, by `umount -f` or a request
    /// timeout, sends no release and lets blocked writers go, whose memory is then theirs again.
    pub fn disconnect(&self) {
        for line in self.handles().drain().filter_map(|it| it.1.line) {
            line.interruption.raise();
        }
    }

    pub fn files_of(&self, user: User) -> usize {
        self.handles().values().filter(|it| it.user == user).count()
    }
}

/// A write on its way to the opener's thread.
pub(super) struct Pending {
    pub caller: Caller,
    pub bytes: Vec<u8>,
    pub reply: ReplyWrite,
}

/// Says that the writer of the current command has had a signal.
pub(super) struct Interruption {
    pub is_raised: AtomicBool,
    pub bell: EventFd,
}

impl Interruption {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            is_raised: AtomicBool::new(false),
            bell: crate::descriptor::event()?,
        })
    }

    pub fn raise(&self) {
        if !self.is_raised.swap(true, SeqCst) {
            self.bell.write(1).expect("its count was 0");
        }
    }

    pub fn clear(&self) {
        if self.is_raised.swap(false, SeqCst) {
            self.bell.read().expect("it was rung");
        }
    }
}
