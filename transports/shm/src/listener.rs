//! The listening socket, its address, and the handshake that admits a peer.

use super::channel::Shared;
use super::pipe::Inbound;
use super::socket::{HELLO, Key, Socket};
use kernel_sim::descriptor;
use kernel_sim::{Rank, clock, job};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::eventfd::EventFd;
use nix::unistd::Pid;
use std::io;
use std::time::Duration;

/// Changes whenever the frames or the channel's layout do.
const VERSION: u32 = 3;
/// A peer says hello as it connects; a socket that is silent for this long is closed.
const HELLO_DEADLINE: Duration = Duration::from_secs(30);
/// The epoll data of the listener and of handshakes. A link's sockets have its peer's rank.
pub const LISTENER: u64 = u64::MAX;

/// How to reach a listener.
#[derive(Clone)]
pub struct Address {
    /// Equal for ranks that can share a channel: on one node, with one version and byte order.
    pub domain: String,
    pub name: String,
    pub key: Key,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, key) = text.rsplit_once('/')?;
        let (domain, name) = rest.rsplit_once('/')?;
        Some(Self {
            domain: domain.into(),
            name: name.into(),
            key: u128::from_str_radix(key, 16).ok()?.to_be_bytes(),
        })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let key = u128::from_be_bytes(self.key);
        write!(f, "{}/{}/{key:x}", self.domain, self.name)
    }
}

/// An accepted socket that has not yet sent its hello.
struct Handshake {
    socket: Socket,
    process: Pid,
    arrived: u64,
}

pub struct Listener {
    pub address: Address,
    /// Closed once accepting fails, so that connecting peers get an error and do not hang.
    socket: Option<Socket>,
    handshakes: Vec<Handshake>,
    /// A descriptor to give up when there is no other, so that only one connection is refused.
    spare: Option<EventFd>,
}

impl Listener {
    pub fn open(epoll: &Epoll) -> io::Result<Self> {
        let mut key = Key::default();
        getrandom::fill(&mut key)?;
        let order = if cfg!(target_endian = "big") {
            "be"
        } else {
            "le"
        };
        let address = Address {
            domain: format!("{VERSION}{order}-{}", job::node_id()),
            name: format!("devmpi-{:x}", getrandom::u64()?),
            key,
        };
        let listener = Socket::listen(&address.name)?;
        epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
        Ok(Self {
            address,
            socket: Some(listener),
            handshakes: Vec::new(),
            spare: Some(descriptor::event()?),
        })
    }

    /// The channels of the peers that have given the key since the last call.
    pub fn admit(&mut self, epoll: &Epoll) -> Vec<(Rank, io::Result<Inbound>)> {
        self.accept(epoll);
        let mut admitted = Vec::new();
        for handshake in std::mem::take(&mut self.handshakes) {
            match handshake.socket.receive() {
                Ok(None) if clock::since(handshake.arrived) < HELLO_DEADLINE => {
                    self.handshakes.push(handshake);
                }
                Ok(Some((control, file)))
                    if control.kind == HELLO && control.key == self.address.key =>
                {
                    let channel = file.ok_or(Errno::EMFILE.into());
                    let channel = channel.and_then(|file| Shared::new(&file));
                    let inbound = |it| Inbound::new(it, handshake.socket, handshake.process);
                    admitted.push((control.number, channel.map(inbound)));
                }
                _ => {}
            }
        }
        self.spare = self.spare.take().or_else(|| descriptor::event().ok());
        admitted
    }

    fn accept(&mut self, epoll: &Epoll) {
        while let Some(listener) = &self.socket {
            let socket = match listener.accept() {
                Ok(socket) => socket,
                Err(Errno::EAGAIN) => return,
                Err(Errno::ECONNABORTED | Errno::EINTR) => continue,
                Err(Errno::EMFILE | Errno::ENFILE) if self.spare.take().is_some() => continue,
                // Try again once a handshake has ended, which may free a descriptor.
                Err(Errno::EMFILE | Errno::ENFILE) if !self.handshakes.is_empty() => return,
                Err(_) => return self.socket = None,
            };
            let event = EpollEvent::new(EpollFlags::EPOLLIN, LISTENER);
            if let Some(process) = socket.own_users_process()
                && epoll.add(&socket, event).is_ok()
            {
                self.handshakes.push(Handshake {
                    socket,
                    process,
                    arrived: clock::now(),
                });
            }
        }
    }
}
