//! Non-blocking sockets that are in the transport's epoll set for as long as they live.
#![allow(unsafe_code)]

use super::wire::{Greeting, VERSION};
use kernel_sim::Rank;
use kernel_sim::descriptor::Private;
use kernel_sim::memory::write_socket;
use nix::sys::epoll::{EpollEvent, EpollFlags};
use socket2::{Domain, TcpKeepalive, Type};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;
use zerocopy::IntoBytes;

/// Linux refuses a longer wait before the first keepalive probe.
const MAX_IDLE_SECONDS: u64 = 32_767;

/// The top half of an event's data. The bottom half is the peer.
pub mod token {
    /// A listener, or a socket that has not said who it is.
    pub const LISTENER: u64 = 0;
    /// A socket that carries the peer's frames.
    pub const STREAM: u64 = 1 << 32;
    /// Any other socket to the peer.
    pub const ASIDE: u64 = 2 << 32;
}

/// What all of a transport's sockets have in common.
pub struct Sockets {
    pub rank: Rank,
    pub epoll: kernel_sim::descriptor::Epoll,
    pub peer_timeout: Duration,
}

#[derive(derive_more::Deref)]
pub struct Socket {
    #[deref(forward)]
    inner: Private<socket2::Socket>,
    set: Arc<Sockets>,
}

impl Socket {
    fn new(
        set: &Arc<Sockets>,
        inner: Private<socket2::Socket>,
        event: EpollEvent,
    ) -> io::Result<Self> {
        // Probes start halfway through the time allowed, and the last goes unanswered at its end.
        let seconds = set.peer_timeout.as_secs().max(2);
        let (idle, interval) = ((seconds / 2).min(MAX_IDLE_SECONDS), (seconds / 10).max(1));
        let keepalive = TcpKeepalive::new()
            .with_time(Duration::from_secs(idle))
            .with_interval(Duration::from_secs(interval))
            .with_retries(((seconds - idle) / interval) as u32);
        inner.set_tcp_keepalive(&keepalive)?;
        inner.set_tcp_nodelay(true)?;
        set.epoll.add(&inner, event)?;
        let set = set.clone();
        Ok(Self { inner, set })
    }

    fn unconnected(like: SocketAddr) -> io::Result<Private<socket2::Socket>> {
        let (domain, kind) = (Domain::for_address(like), Type::STREAM.nonblocking());
        Private::new(|| socket2::Socket::new(domain, kind, None))
    }

    pub fn listen(set: &Arc<Sockets>, at: SocketAddr) -> io::Result<Self> {
        let inner = Self::unconnected(at)?;
        inner.bind(&at.into())?;
        // The kernel cuts this to its own limit.
        inner.listen(i32::MAX)?;
        // One event for each caller, so that one who cannot be accepted yet lets us sleep.
        let once = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        Self::new(set, inner, EpollEvent::new(once, token::LISTENER))
    }

    pub fn accept(&self) -> io::Result<Self> {
        let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        let inner = Private::new(|| self.inner.accept4(flags).map(|it| it.0))?;
        let event = EpollEvent::new(EpollFlags::EPOLLIN, token::LISTENER);
        Self::new(&self.set, inner, event)
    }

    /// Starts to connect. There is one event when that ends.
    pub fn connect(set: &Arc<Sockets>, peer: Rank, to: SocketAddr) -> io::Result<Self> {
        let inner = Self::unconnected(to)?;
        match inner.connect(&to.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => {
                let once = EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
                let data = token::ASIDE | u64::from(peer);
                Self::new(set, inner, EpollEvent::new(once, data))
            }
        }
    }

    /// From now on input is an event for `token`, and so is room for output if that is wanted.
    pub fn wake(&self, token: u64, peer: Rank, for_room: bool) -> io::Result<()> {
        let mut flags = EpollFlags::EPOLLIN;
        flags.set(EpollFlags::EPOLLOUT, for_room);
        let mut event = EpollEvent::new(flags, token | u64::from(peer));
        Ok(self.set.epoll.modify(&self.inner, &mut event)?)
    }

    /// A new socket has room for a whole greeting.
    pub fn greet(&self, role: u32, key: u128, earlier: u64) -> io::Result<()> {
        let greeting = Greeting {
            version: VERSION.into(),
            role: role.into(),
            rank: self.set.rank.into(),
            key: key.into(),
            earlier: earlier.into(),
        };
        write_socket(self.as_fd(), &[greeting.as_bytes().into()]).map(drop)
    }

    /// The bytes written that the peer's kernel has not acknowledged.
    pub fn unacknowledged(&self) -> usize {
        let mut count: libc::c_int = 0;
        // SAFETY: on a socket this request is SIOCOUTQ, which writes one int. See tcp(7).
        unsafe { libc::ioctl(self.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
        count as usize
    }
}

impl Drop for Socket {
    /// Closing alone would leave it in the set while a child that is about to `exec` holds a copy.
    fn drop(&mut self) {
        let _ = self.set.epoll.delete(&self.inner);
    }
}

/// Whether `error` only says to come back later.
pub fn is_transient(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
    )
}

/// Whether `error` says that no descriptor is free.
pub fn lacks_descriptor(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
