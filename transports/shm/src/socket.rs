//! The control socket between two ranks. It carries memfds and doorbells, and its closing is
//! how a death is noticed. Its name is abstract, so no file outlives a crash.
#![allow(unsafe_code)]

use kernel_sim::descriptor::{Private, above_stdio};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessage, ControlMessageOwned, MsgFlags, Shutdown,
    SockFlag, SockType, UnixAddr, sockopt,
};
use nix::unistd::{Pid, geteuid};
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use zerocopy::big_endian::U128;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// Opens a socket: `number` is the sender's rank, and the file is its outbox.
pub const HELLO: u16 = 1;
/// The file is the sender's segment `number`.
pub const SEGMENT: u16 = 2;
/// The sender has freed its segment `number`.
pub const FORGET: u16 = 3;
/// Wakes a sleeper.
pub const DOORBELL: u16 = 4;
/// The file is a private channel that the sender proposes.
pub const CHANNEL: u16 = 5;
/// The next packet is the `number` bytes of a frame.
pub const BYTES: u16 = 6;

/// What a control socket carries.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Control {
    pub kind: u16,
    /// In a hello: the receiver's slot in the sender's outbox.
    pub slot: u16,
    pub number: u32,
    /// In a hello: the listener's secret.
    pub key: U128,
}

impl Control {
    pub fn new(kind: u16, number: u32) -> Self {
        let (slot, key) = (0, U128::ZERO);
        Self {
            kind,
            slot,
            number,
            key,
        }
    }
}

const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

/// A non-blocking Unix socket that keeps message boundaries.
pub struct Socket(Private<OwnedFd>);

impl Socket {
    fn new() -> nix::Result<Self> {
        Private::new(|| socket::socket(AddressFamily::Unix, SockType::SeqPacket, FLAGS, None))
            .map(Self)
    }

    pub fn listen(name: &str) -> nix::Result<Self> {
        let this = Self::new()?;
        socket::bind(this.raw(), &UnixAddr::new_abstract(name.as_bytes())?)?;
        socket::listen(&this.0, Backlog::MAXALLOWABLE)?;
        Ok(this)
    }

    /// Connects at once, whether or not the listener's process is paying attention.
    pub fn connect(name: &str) -> nix::Result<Self> {
        let this = Self::new()?;
        socket::connect(this.raw(), &UnixAddr::new_abstract(name.as_bytes())?)?;
        Ok(this)
    }

    pub fn accept(&self) -> nix::Result<Self> {
        Private::new(|| socket::accept4(self.raw(), FLAGS).map(own)).map(Self)
    }

    fn raw(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// The process at the other end, if it belongs to our user.
    pub fn own_users_process(&self) -> Option<Pid> {
        let peer = socket::getsockopt(&self.0, sockopt::PeerCredentials).ok()?;
        (peer.uid() == geteuid().as_raw()).then(|| Pid::from_raw(peer.pid()))
    }

    pub fn send(&self, control: &Control, file: Option<&File>) -> nix::Result<()> {
        let descriptor = file.map(|file| [file.as_raw_fd()]);
        let rights = descriptor.as_ref().map(|fd| ControlMessage::ScmRights(fd));
        let bytes = [IoSlice::new(control.as_bytes())];
        let flags = MsgFlags::MSG_NOSIGNAL;
        socket::sendmsg::<()>(self.raw(), &bytes, rights.as_slice(), flags, None).map(drop)
    }

    /// The next message and its file, if one is waiting. An error means that the socket is dead.
    pub fn receive(&self) -> nix::Result<Option<(Control, Option<Private<File>>)>> {
        above_stdio(|| self.receive_privately())
    }

    fn receive_privately(&self) -> nix::Result<Option<(Control, Option<Private<File>>)>> {
        let mut control = Control::new_zeroed();
        let mut bytes = [IoSliceMut::new(control.as_mut_bytes())];
        let mut space = nix::cmsg_space!(RawFd);
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let (bytes, space) = (&mut bytes, Some(&mut space[..]));
        let message = match socket::recvmsg::<()>(self.raw(), bytes, space, flags) {
            Err(Errno::EAGAIN) => return Ok(None),
            // The peer left messages of ours unread. This comes once, before the rest of its own.
            Err(Errno::ECONNRESET) => return self.receive_privately(),
            other => other?,
        };
        let mut file = None;
        // With no descriptor free the kernel drops the file, and the message comes without it.
        for control in message.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::ScmRights(descriptors) = control {
                for descriptor in descriptors {
                    file = Some(Private::new(|| {
                        nix::Result::Ok(File::from(own(descriptor)))
                    })?);
                }
            }
        }
        if message.bytes != size_of::<Control>() {
            return Err(Errno::ECONNRESET);
        }
        Ok(Some((control, file)))
    }

    /// Whether [`send_bytes`](Self::send_bytes) would find room.
    pub fn has_room(&self) -> bool {
        let mut watched = [PollFd::new(self.as_fd(), PollFlags::POLLOUT)];
        poll(&mut watched, PollTimeout::ZERO) == Ok(1)
    }

    pub fn send_bytes(&self, bytes: &[u8]) -> nix::Result<()> {
        self.send(&Control::new(BYTES, bytes.len() as u32), None)?;
        socket::send(self.raw(), bytes, MsgFlags::MSG_NOSIGNAL).map(drop)
    }

    /// The front of the next packet, if one is waiting. An error means that the socket is dead.
    pub fn receive_bytes(&self, most: usize) -> nix::Result<Option<Vec<u8>>> {
        let mut bytes = vec![0; most];
        match socket::recv(self.raw(), &mut bytes, MsgFlags::empty()) {
            Err(Errno::EAGAIN) => return Ok(None),
            Err(Errno::ECONNRESET) => return self.receive_bytes(most),
            Ok(0) => return Err(Errno::ECONNRESET),
            len => bytes.truncate(len?),
        }
        Ok(Some(bytes))
    }

    /// Makes the peer take us for gone, while we can still see it close in turn.
    pub fn hang_up(&self) {
        let _ = socket::shutdown(self.raw(), Shutdown::Write);
    }

    /// A full socket already has a doorbell in it, and a dead one is noticed elsewhere.
    #[cold]
    pub fn ring_doorbell(&self) {
        let _ = self.send(&Control::new(DOORBELL, 0), None);
    }

    pub fn is_open(&self) -> bool {
        let mut watched = [PollFd::new(self.as_fd(), PollFlags::empty())];
        poll(&mut watched, PollTimeout::ZERO) == Ok(0)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn own(fresh: RawFd) -> OwnedFd {
    // SAFETY: both callers pass a descriptor that the kernel has just made for them.
    unsafe { OwnedFd::from_raw_fd(fresh) }
}
