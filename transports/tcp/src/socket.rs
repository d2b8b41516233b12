//! Non-blocking sockets that are in the transport's epoll set for as long as they live.
#![allow(unsafe_code)]

use super::wire::Greeting;
use kernel_sim::Rank;
use kernel_sim::descriptor::Private;
use kernel_sim::memory::{Source, write_socket};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use socket2::{Domain, TcpKeepalive, Type};
use std::io;
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;
use zerocopy::IntoBytes;

/// Linux refuses a longer wait before the first keepalive probe.
const MAX_IDLE_SECONDS: u64 = 32_767;

/// Whom an event is for.
#[derive(Clone, Copy)]
pub enum Token {
    /// A listener, or a socket that has not said who it is.
    Listener,
    /// A socket that carries the peer's frames.
    Stream(Rank),
    /// Any other socket to the peer.
    Aside(Rank),
}

impl Token {
    fn event(self, flags: EpollFlags) -> EpollEvent {
        let data = match self {
            Self::Listener => 0,
            Self::Stream(peer) => 1 << 32 | u64::from(peer),
            Self::Aside(peer) => 2 << 32 | u64::from(peer),
        };
        EpollEvent::new(flags, data)
    }

    pub fn of(event: &EpollEvent) -> Self {
        match event.data() >> 32 {
            0 => Self::Listener,
            1 => Self::Stream(event.data() as Rank),
            _ => Self::Aside(event.data() as Rank),
        }
    }
}

/// What all of a transport's sockets have in common.
pub struct Sockets {
    pub rank: Rank,
    pub epoll: Epoll,
    pub peer_timeout: Duration,
}

pub struct Socket {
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
        Self::new(set, inner, Token::Listener.event(once))
    }

    pub fn accept(&self) -> io::Result<Self> {
        let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        let inner = Private::new(|| self.inner.accept4(flags).map(|it| it.0))?;
        Self::new(&self.set, inner, Token::Listener.event(EpollFlags::EPOLLIN))
    }

    /// Starts to connect. There is one event when that ends.
    pub fn connect(set: &Arc<Sockets>, peer: Rank, to: SocketAddr) -> io::Result<Self> {
        let inner = Self::unconnected(to)?;
        match inner.connect(&to.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => {
                let once = EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
                Self::new(set, inner, Token::Aside(peer).event(once))
            }
        }
    }

    /// From now on input is an event for `token`, and so is room for output if that is wanted.
    pub fn wake(&self, token: Token, for_room: bool) -> io::Result<()> {
        let mut flags = EpollFlags::EPOLLIN;
        flags.set(EpollFlags::EPOLLOUT, for_room);
        Ok((self.set.epoll).modify(&self.inner, &mut token.event(flags))?)
    }

    /// Writes without `SIGPIPE`, which a C caller would die of.
    pub fn write(&self, parts: &[Source]) -> io::Result<usize> {
        write_socket(self.as_fd(), parts)
    }

    /// A new socket has room for a whole greeting.
    pub fn greet(&self, role: u32, key: u128, earlier: u64) -> io::Result<()> {
        let greeting = Greeting::new(role, self.set.rank, key, earlier);
        self.write(&[greeting.as_bytes().into()]).map(drop)
    }

    /// The bytes written that the peer's kernel has not acknowledged.
    pub fn unacknowledged(&self) -> usize {
        let mut count: libc::c_int = 0;
        // SAFETY: on a socket this request is SIOCOUTQ, which writes one int. See tcp(7).
        unsafe { libc::ioctl(self.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
        count as usize
    }
}

impl Deref for Socket {
    type Target = socket2::Socket;

    fn deref(&self) -> &socket2::Socket {
        &self.inner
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
