//! One open of a command file, as its own thread sees it.

use super::client::Caller;
use super::handles::{Interruption, OPEN_FLAGS, Pending, Shared, errno};
use super::{AddressSpace, Client, ClientError, User, Window};
use crate::memory::SharedBytes;
use crate::wait;
use crate::wait::Wake;
use fuser::{BackingId, FileHandle, INodeNo, ReplyOpen};
use nix::errno::Errno;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Receiver;
use std::time::Duration;

/// How long the next command is awaited without sleeping. Waking costs more than most commands.
const LINGER: Duration = Duration::from_micros(200);

/// One write by the opener, who is blocked until it is answered.
pub struct Write<'a> {
    /// What was written.
    pub bytes: &'a [u8],
    interruption: &'a Interruption,
}

impl Write<'_> {
    /// Whether the writer has had a signal, and should get `EINTR` in place of a long wait.
    pub fn is_interrupted(&self) -> bool {
        self.interruption.is_raised.load(SeqCst)
    }

    /// Ends a sleep when the writer has a signal.
    pub fn wake(&self) -> Wake<'_> {
        let on = Some(self.interruption.bell.as_fd());
        Wake { on, after: None }
    }
}

/// A write by anyone but the opener.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "process {0} is not the program that opened the device: \
     after fork, exec or a change of user, open it again"
)]
pub struct NotOpener(u32);

/// An open that waits to be [served](Self::serve) or [refused](Self::refuse).
pub struct Opening {
    pub(super) shared: Arc<Shared>,
    pub(super) opener: Caller,
    pub(super) inode: INodeNo,
    pub(super) handle: FileHandle,
    pub(super) reply: ReplyOpen,
    pub(super) writes: Receiver<Pending>,
    pub(super) interruption: Arc<Interruption>,
    pub(super) backing: Option<BackingId>,
}

impl Opening {
    /// The opener's user.
    pub fn user(&self) -> User {
        self.opener.user
    }

    /// The opener's process image.
    pub fn client(&self) -> Result<Client, ClientError> {
        crate::descriptor::above_stdio(|| Client::new(self.opener))
    }

    /// Makes `len` bytes of device memory for the opener to map. That takes Linux 6.9 and root.
    pub fn window(&mut self, len: usize) -> io::Result<Window> {
        let memory = SharedBytes::new(len)?;
        let file = memory.export().expect("it was allocated here");
        self.backing = Some(self.reply.open_backing(file)?);
        let device = *self.shared.device.wait();
        Ok(Window::new(memory, (device, self.inode.0)))
    }

    /// Fails the open.
    pub fn refuse(self, why: Errno) {
        self.shared.handles().remove(&self.handle.0);
        self.reply.error(errno(why));
    }

    /// Completes the open, and has `answer` deal with each write until the file is closed.
    /// `space` reaches the memory of `client` during its own writes, and at no other time.
    pub fn serve(
        self,
        client: &Client,
        space: &AddressSpace,
        mut answer: impl FnMut(Result<Write, NotOpener>) -> Result<(), Errno>,
    ) {
        match &self.backing {
            Some(backing) => (self.reply).opened_passthrough(self.handle, OPEN_FLAGS, backing),
            None => self.reply.opened(self.handle, OPEN_FLAGS),
        }
        while let Some(pending) = next(&self.writes) {
            let (bytes, thread) = (&pending.bytes, pending.caller.thread);
            let write = Write {
                bytes,
                interruption: &self.interruption,
            };
            let answered = match client.is(pending.caller) {
                true => space.visit(thread, || answer(Ok(write))),
                false => answer(Err(NotOpener(thread))),
            };
            match answered {
                Ok(()) => pending.reply.written(bytes.len() as u32),
                Err(why) => pending.reply.error(errno(why)),
            }
        }
    }
}

fn next(writes: &Receiver<Pending>) -> Option<Pending> {
    wait::retry(LINGER, || writes.try_recv().ok()).or_else(|| writes.recv().ok())
}
