//! The listening sockets, and the handshake that admits a peer.

use super::address::{Address, Local};
use super::socket::{Socket, Sockets, is_transient};
use super::wire::{Awaited, role};
use itertools::Itertools;
use kernel_sim::transport::Acceptor;
use kernel_sim::{Rank, job};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

/// The most addresses that a rank listens at.
const MAX_ADDRESSES: usize = 16;

/// A socket that came with the key.
pub struct Accepted {
    pub peer: Rank,
    pub role: u32,
    /// None if it was turned away for want of a descriptor.
    pub socket: Option<Socket>,
}

pub struct Listener {
    pub address: Address,
    /// The interfaces that the address is on, with commas between them.
    pub interfaces: String,
    sockets: Vec<Socket>,
    pub acceptor: Acceptor<(Socket, Awaited)>,
}

impl Listener {
    pub fn open(
        set: &Arc<Sockets>,
        size: u32,
        locals: &[Local],
        interface: Option<&str>,
    ) -> io::Result<Self> {
        let (mut listeners, mut sockets, mut interfaces) = (Vec::new(), Vec::new(), Vec::new());
        for local in Local::choose(locals, interface).iter().take(MAX_ADDRESSES) {
            let listener = match Socket::listen(set, SocketAddr::new(local.ip, 0)) {
                // IPv6 lists an address before it may be used.
                Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => continue,
                other => other?,
            };
            sockets.extend(listener.local_addr()?.as_socket());
            listeners.push(listener);
            interfaces.push(&local.interface);
        }
        if listeners.is_empty() {
            return Err(io::Error::other(no_address(locals, interface)));
        }
        let mut keys = [[0; 16]; 2];
        getrandom::fill(keys.as_flattened_mut())?;
        let [caller_key, answer] = keys.map(u128::from_be_bytes);
        Ok(Self {
            address: Address {
                caller_key,
                answer,
                node: job::node_id(),
                sockets,
            },
            interfaces: interfaces.iter().sorted().dedup().join(","),
            sockets: listeners,
            acceptor: Acceptor::new(size, set.peer_timeout)?,
        })
    }

    /// Whoever has come with the key since the last call.
    pub fn admit(&mut self) -> Vec<Accepted> {
        let mut accepted = Vec::new();
        let greeting = || Awaited::new(self.address.caller_key);
        let accept = |listener: &Socket| Ok((listener.accept()?, greeting()));
        self.acceptor
            .admit(&self.sockets, accept, |(socket, mut awaited), reserve| {
                let greeting = match awaited.read(&*socket) {
                    Ok(greeting) => greeting,
                    Err(error) => return is_transient(&error).then_some((socket, awaited)),
                };
                let (peer, role) = (greeting.rank.get(), greeting.role.get());
                let is_kept = reserve.refill();
                if !is_kept {
                    // A caller that has gone needs no reason.
                    let _ = socket.greet(role::FULL, self.address.answer, 0);
                }
                let socket = is_kept.then_some(socket);
                accepted.push(Accepted { peer, role, socket });
                reserve.refill();
                None
            });
        accepted
    }
}

fn no_address(locals: &[Local], interface: Option<&str>) -> String {
    let others = locals.iter().map(|it| &it.interface);
    let others = others.sorted().dedup().join(", ");
    match interface.filter(|_| !others.is_empty()) {
        Some(name) => {
            format!("interface {name} is missing, down or without an address: choose from {others}")
        }
        None => "no network interface is up with an address".into(),
    }
}
