//! The receiving end.

use super::{Place, answer};
use crate::channel::{Consumer, Shared};
use crate::outbox::{MAX_FRAME_BYTES, Reader, SlotRef};
use crate::socket::{BYTES, CHANNEL, FORGET, SEGMENT, Socket};
use crate::sync::Ordering::Relaxed;
use kernel_sim::memory::SharedBytes;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

/// Peers' device memory may take one part in this many of `ulimit -v`. The rest is the program's.
const ADDRESS_SPACE_PARTS: usize = 4;

pub struct Inbound {
    /// The private channel, while frames come through one.
    pub channel: Option<Consumer>,
    pub queue: Reader,
    pub sender: Sender,
}

/// What the receiving end knows of the sender, and can reach of its memory.
pub struct Sender {
    socket: Arc<Socket>,
    /// If both ranks connected at once: the socket that the sender moves to by closing the first.
    pub next_socket: Option<Arc<Socket>>,
    pub process: Pid,
    /// Our slot in its outbox.
    pub slot: SlotRef,
    /// None for a segment that could not be mapped.
    imported: BTreeMap<u32, Option<Import>>,
    /// How many more private channels this rank accepts, from all its peers.
    channels_left: Arc<AtomicUsize>,
    /// How many of those this sender has.
    channels: usize,
    /// The channel of its next move, or why there is none.
    proposed: Option<io::Result<Shared>>,
    /// The length of the next packet, if that is a frame's bytes.
    awaited_bytes: Option<usize>,
    frame_bytes: Option<Vec<u8>>,
}

impl Inbound {
    pub fn new(
        slot: SlotRef,
        socket: Arc<Socket>,
        channels_left: Arc<AtomicUsize>,
    ) -> io::Result<Self> {
        let sender = Sender {
            process: socket.own_users_process().ok_or(Errno::EPERM)?,
            socket,
            next_socket: None,
            slot: slot.clone(),
            imported: BTreeMap::new(),
            channels_left,
            channels: 0,
            proposed: None,
            awaited_bytes: None,
            frame_bytes: None,
        };
        Ok(Self {
            channel: None,
            queue: Reader::new(slot),
            sender,
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        match &self.channel {
            Some(consumer) => consumer.is_empty(),
            None => self.queue.is_empty(),
        }
    }

    /// Follows the sender from its queue to the channel that it proposed.
    pub fn enter_channel(&mut self) -> io::Result<()> {
        if self.sender.proposed.is_none() {
            let _ = self.sender.read_control();
        }
        let channel = self.sender.proposed.take().ok_or(Errno::EPROTO)??;
        self.channel = Some(Consumer::new(channel));
        Ok(())
    }

    /// Follows the sender back to its queue.
    #[cold]
    pub fn leave_channel(&mut self) {
        self.channel = None;
        self.sender.channels -= 1;
        self.sender.channels_left.fetch_add(1, Relaxed);
    }
}

impl Sender {
    /// The socket that both ranks keep.
    pub fn socket(&self) -> &Arc<Socket> {
        self.next_socket.as_ref().unwrap_or(&self.socket)
    }

    /// Reads every waiting control message. An error means that the sender is gone. A doorbell may
    /// be among them, so the caller must have the link polled.
    pub fn read_control(&mut self) -> nix::Result<()> {
        let alive = self.read_socket().or_else(|error| {
            self.socket = self.next_socket.take().ok_or(error)?;
            self.read_socket()
        });
        self.slot.for_frames.raise();
        alive
    }

    fn read_socket(&mut self) -> nix::Result<()> {
        loop {
            if let Some(len) = self.awaited_bytes {
                let Some(bytes) = self.socket.receive_bytes(len)? else {
                    return Ok(());
                };
                self.awaited_bytes = None;
                self.frame_bytes = (bytes.len() == len).then_some(bytes);
            }
            let Some((control, file)) = self.socket.receive()? else {
                return Ok(());
            };
            let file = file.as_deref();
            match control.kind {
                SEGMENT => drop((self.imported).insert(control.number, file.and_then(Import::map))),
                FORGET => drop(self.imported.remove(&control.number)),
                CHANNEL => self.answer_proposal(file),
                BYTES => self.awaited_bytes = Some(MAX_FRAME_BYTES.min(control.number as usize)),
                _ => {}
            }
        }
    }

    fn answer_proposal(&mut self, file: Option<&File>) {
        let mut answer = answer::DECLINED;
        // If we have yet to reach the sender's last move, that needs the channel that we hold.
        if !matches!(self.proposed, Some(Ok(_))) && self.channels_left.load(Relaxed) > 0 {
            let channel = file.map_or(Err(Errno::EMFILE.into()), Shared::new);
            if channel.is_ok() {
                self.channels_left.fetch_sub(1, Relaxed);
                self.channels += 1;
                answer = answer::ACCEPTED;
            }
            self.proposed = Some(channel);
        }
        self.slot.answer.store(answer, Relaxed);
    }

    /// The bytes that went through the socket before the frame that was just popped.
    pub fn take_frame_bytes(&mut self) -> Option<Vec<u8>> {
        if self.frame_bytes.is_none() {
            let _ = self.read_control();
        }
        self.frame_bytes.take()
    }

    /// One of the sender's segments, which it sent before any frame that names it.
    pub fn segment(&mut self, id: u64) -> Option<&SharedBytes> {
        let id = u32::try_from(id).ok().filter(|&id| id != 0)?;
        if !self.imported.contains_key(&id) {
            self.read_control().ok()?;
        }
        Some(&self.imported.get(&id)?.as_ref()?.0)
    }

    /// The sender's bytes at a place, if they are mapped here.
    pub fn bytes(&mut self, [segment, offset, len]: Place) -> Option<SharedBytes> {
        self.segment(segment)?.part(offset as usize, len as usize)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.channels_left.fetch_add(self.channels, Relaxed);
    }
}

/// The bytes of peers' segments that this process has mapped.
static IMPORTED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A peer's segment of device memory.
struct Import(SharedBytes);

impl Import {
    fn map(file: &File) -> Option<Self> {
        let len = usize::try_from(file.metadata().ok()?.len()).ok()?;
        let (limit, _) = getrlimit(Resource::RLIMIT_AS).ok()?;
        let most = usize::try_from(limit).unwrap_or(usize::MAX) / ADDRESS_SPACE_PARTS;
        if len > most.saturating_sub(IMPORTED_BYTES.load(Relaxed)) {
            return None;
        }
        let bytes = SharedBytes::map(file).ok()?;
        IMPORTED_BYTES.fetch_add(bytes.size(), Relaxed);
        Some(Self(bytes))
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        IMPORTED_BYTES.fetch_sub(self.0.size(), Relaxed);
    }
}
