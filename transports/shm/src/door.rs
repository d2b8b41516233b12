//! Where peers come in: the listening socket, its address, and the check of each newcomer.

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
/// A peer says hello as it connects; whoever is silent for this long is not one.
const HELLO_DEADLINE: Duration = Duration::from_secs(30);
/// The epoll data of the listener and of newcomers. A link's sockets have its peer's rank.
pub const DOOR: u64 = u64::MAX;

/// How to reach a listener.
#[derive(Clone)]
pub struct Address {
    /// Equal for ranks that can share a channel: on one node, with one version and byte order.
    pub realm: String,
    pub name: String,
    pub key: Key,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, key) = text.rsplit_once('/')?;
        let (realm, name) = rest.rsplit_once('/')?;
        Some(Self {
            realm: realm.into(),
            name: name.into(),
            key: u128::from_str_radix(key, 16).ok()?.to_be_bytes(),
        })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let key = u128::from_be_bytes(self.key);
        write!(f, "{}/{}/{key:x}", self.realm, self.name)
    }
}

struct Newcomer {
    socket: Socket,
    process: Pid,
    arrived: u64,
}

pub struct Door {
    pub address: Address,
    /// None once we could not accept: closing it tells those who wait, where they would hang.
    listener: Option<Socket>,
    newcomers: Vec<Newcomer>,
    /// A descriptor to give up when there is no other, so that only the caller is turned away.
    spare: Option<EventFd>,
}

impl Door {
    pub fn open(epoll: &Epoll) -> io::Result<Self> {
        let mut key = Key::default();
        getrandom::fill(&mut key)?;
        let order = if cfg!(target_endian = "big") {
            "be"
        } else {
            "le"
        };
        let address = Address {
            realm: format!("{VERSION}{order}-{}", job::node_id()),
            name: format!("devmpi-{:x}", getrandom::u64()?),
            key,
        };
        let listener = Socket::listen(&address.name)?;
        epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, DOOR))?;
        Ok(Self {
            address,
            listener: Some(listener),
            newcomers: Vec::new(),
            spare: Some(descriptor::event()?),
        })
    }

    /// The channels of the peers that have come with the key since the last call.
    pub fn admit(&mut self, epoll: &Epoll) -> Vec<(Rank, io::Result<Inbound>)> {
        self.accept(epoll);
        let mut admitted = Vec::new();
        for newcomer in std::mem::take(&mut self.newcomers) {
            match newcomer.socket.receive() {
                Ok(None) if clock::since(newcomer.arrived) < HELLO_DEADLINE => {
                    self.newcomers.push(newcomer);
                }
                Ok(Some((note, file))) if note.kind == HELLO && note.key == self.address.key => {
                    let channel = file.ok_or(Errno::EMFILE.into());
                    let channel = channel.and_then(|file| Shared::new(&file));
                    let inbound = |it| Inbound::new(it, newcomer.socket, newcomer.process);
                    admitted.push((note.number, channel.map(inbound)));
                }
                _ => {}
            }
        }
        self.spare = self.spare.take().or_else(|| descriptor::event().ok());
        admitted
    }

    fn accept(&mut self, epoll: &Epoll) {
        while let Some(listener) = &self.listener {
            let socket = match listener.accept() {
                Ok(socket) => socket,
                Err(Errno::EAGAIN) => return,
                Err(Errno::ECONNABORTED | Errno::EINTR) => continue,
                Err(Errno::EMFILE | Errno::ENFILE) if self.spare.take().is_some() => continue,
                // It gives its descriptor back if it is turned away.
                Err(Errno::EMFILE | Errno::ENFILE) if !self.newcomers.is_empty() => return,
                Err(_) => return self.listener = None,
            };
            let event = EpollEvent::new(EpollFlags::EPOLLIN, DOOR);
            if let Some(process) = socket.own_users_process()
                && epoll.add(&socket, event).is_ok()
            {
                self.newcomers.push(Newcomer {
                    socket,
                    process,
                    arrived: clock::now(),
                });
            }
        }
    }
}
