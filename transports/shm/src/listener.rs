//! The listening socket, its address, and the handshake that admits a peer.

use super::outbox::{SharedOutbox, SlotRef};
use super::socket::{Control, HELLO, Socket};
use kernel_sim::descriptor::Private;
use kernel_sim::transport::Acceptor;
use kernel_sim::{Rank, job};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use std::fs::File;
use std::io;
use std::time::Duration;

/// Changes whenever the frames or the layout of shared memory do.
const VERSION: u32 = 5;
/// A peer says hello as it connects; a socket that is silent for this long is closed.
const HELLO_DEADLINE: Duration = Duration::from_secs(30);
/// The epoll data of the listener and of handshakes. A link's socket has its peer's rank.
pub const LISTENER: u64 = u64::MAX;

/// How to reach a listener.
#[derive(Clone, derive_more::Display)]
#[display("{domain}/{name}/{key:x}")]
pub struct Address {
    /// Equal for ranks that can share memory: on one node, with one version and byte order.
    pub domain: String,
    pub name: String,
    pub key: u128,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, key) = text.rsplit_once('/')?;
        let (domain, name) = rest.rsplit_once('/')?;
        Some(Self {
            domain: domain.into(),
            name: name.into(),
            key: u128::from_str_radix(key, 16).ok()?,
        })
    }
}

/// Maps the outbox that came with a hello, and finds our slot in it.
pub fn slot_in(hello: &Control, outbox: Option<Private<File>>) -> io::Result<SlotRef> {
    let outbox = SharedOutbox::new(outbox.as_deref().ok_or(Errno::EMFILE)?)?;
    SlotRef::new(outbox, hello.slot.into()).ok_or_else(|| io::Error::other("no such slot"))
}

pub struct Listener {
    pub address: Address,
    /// Closed once accepting fails, so that connecting peers get an error and do not hang.
    socket: Option<Socket>,
    pub acceptor: Acceptor<Socket>,
}

impl Listener {
    pub fn open(epoll: &Epoll, size: u32) -> io::Result<Self> {
        let mut key = [0; 16];
        getrandom::fill(&mut key)?;
        let order = if cfg!(target_endian = "big") {
            "be"
        } else {
            "le"
        };
        let address = Address {
            domain: format!("{VERSION}{order}-{}", job::node_id()),
            name: format!("devmpi-{:x}", getrandom::u64()?),
            key: u128::from_be_bytes(key),
        };
        let listener = Socket::listen(&address.name)?;
        epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
        Ok(Self {
            address,
            socket: Some(listener),
            acceptor: Acceptor::new(size, HELLO_DEADLINE)?,
        })
    }

    /// The peers that have given the key since the last call, each with our slot in its outbox.
    pub fn admit(&mut self, epoll: &Epoll) -> Vec<(Rank, io::Result<(Socket, SlotRef)>)> {
        let mut admitted = Vec::new();
        let accept = |listener: &Socket| {
            let socket = listener.accept()?;
            socket.own_users_process().ok_or(Errno::EPERM)?;
            epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
            Ok(socket)
        };
        let can_accept = self
            .acceptor
            .admit(self.socket.as_slice(), accept, |socket, _| {
                let Some((control, file)) = socket.receive().ok()? else {
                    return Some(socket);
                };
                if control.kind == HELLO && control.key.get() == self.address.key {
                    let slot = slot_in(&control, file);
                    admitted.push((control.number, slot.map(|slot| (socket, slot))));
                }
                None
            });
        if !can_accept {
            self.socket = None;
        }
        admitted
    }
}
