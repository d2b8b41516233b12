//! One open of a command file, as its own thread sees it.

use super::client::Caller;
use super::follower::Follower;
use super::handles::{Call, Interruption, OPEN_FLAGS, READABLE, Shared, Signals, WRITABLE, errno};
use super::{AddressSpace, Client, ClientError, NotOpener, User, Window};
use crate::memory::SharedBytes;
use crate::wait::Wake;
use fuser::{BackingId, FileHandle, INodeNo, PollEvents, ReplyOpen};
use nix::errno::Errno;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, TryRecvError};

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

/// What a driver does for one open of a command file.
pub trait Commands {
    /// Deals with one write.
    fn write(&mut self, write: Result<Write, NotOpener>) -> Result<(), Errno>;

    /// Whether the file is readable. The opener is blocked in `poll` until this returns.
    fn is_readable(&mut self) -> bool {
        false
    }

    /// After an unreadable poll: sleeps until the file may be readable, or until `wake`. Returns
    /// `false`, at once, if only a write can make it so. The opener is running.
    fn sleep(&mut self, _wake: Wake) -> bool {
        false
    }
}

/// An open that waits to be [served](Self::serve) or [refused](Self::refuse).
pub struct Opening {
    pub(super) shared: Arc<Shared>,
    pub(super) opener: Caller,
    pub(super) inode: INodeNo,
    pub(super) handle: FileHandle,
    pub(super) reply: ReplyOpen,
    pub(super) calls: Receiver<(Caller, Call)>,
    pub(super) signals: Arc<Signals>,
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

    /// Completes the open, and has `commands` deal with each write and poll until the file is
    /// closed. `space` reaches the memory of `client` during its own calls, and at no other time.
    pub fn serve(self, client: &Client, space: &AddressSpace, commands: &mut impl Commands) {
        match &self.backing {
            Some(backing) => (self.reply).opened_passthrough(self.handle, OPEN_FLAGS, backing),
            None => self.reply.opened(self.handle, OPEN_FLAGS),
        }
        let (signals, calls) = (&*self.signals, &self.calls);
        let mut follower = Follower::new(&self.shared, self.handle.0);
        // Whether somebody has been told that the file is unreadable, and sleeps.
        let mut is_awaited = false;
        loop {
            let mut early = None;
            if is_awaited {
                signals.take_arrival();
                early = match calls.try_recv() {
                    Err(TryRecvError::Disconnected) => return,
                    call => call.ok(),
                };
                let on = Some(signals.arrival.as_fd());
                let wake = Wake { on, after: None };
                if early.is_none()
                    && follower.rest(|| commands.sleep(wake))
                    && !signals.take_arrival()
                {
                    is_awaited = false;
                    signals.notify();
                }
            }
            let Some((caller, call)) = early.or_else(|| follower.next(calls)) else {
                return;
            };
            let (is_opener, thread) = (client.is(caller), caller.thread);
            match call {
                Call::Write(bytes, reply) => {
                    let write = Write {
                        bytes: &bytes,
                        interruption: &signals.interruption,
                    };
                    let answered = match is_opener {
                        true => follower
                            .run(thread, || space.visit(thread, || commands.write(Ok(write)))),
                        false => commands.write(Err(NotOpener(thread))),
                    };
                    (is_awaited, signals.polling().is_writing) = (false, false);
                    signals.notify();
                    match answered {
                        Ok(()) => reply.written(bytes.len() as u32),
                        Err(why) => reply.error(errno(why)),
                    }
                }
                Call::Poll(notifier, reply) if is_opener => {
                    let is_readable = space.visit(thread, || commands.is_readable());
                    if is_awaited && is_readable {
                        signals.notify();
                    }
                    is_awaited = signals.polling().keep(notifier) && !is_readable;
                    reply.poll(match is_readable {
                        true => WRITABLE | READABLE,
                        false => WRITABLE,
                    });
                }
                Call::Poll(_, reply) => reply.poll(PollEvents::POLLERR),
            }
        }
    }
}
