//! Where peers come in: the listeners, and the check of each caller.

use super::address::{Address, Local};
use super::socket::{Socket, Sockets, is_transient, lacks_descriptor};
use super::wire::{Awaited, role};
use kernel_sim::descriptor;
use kernel_sim::{Rank, clock, job};
use nix::sys::eventfd::EventFd;
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// The most addresses that a rank listens at.
const MAX_ADDRESSES: usize = 16;
/// Silent callers that are kept, besides two for each rank. One more ousts the oldest.
const STRANGERS: usize = 64;
/// Enough to empty a listener's queue, yet a flood cannot keep us here.
const ACCEPTS_PER_CALL: usize = 8192;
/// When descriptors are short, a caller that has been silent for this long gives up its own.
const SHORT_SILENCE: Duration = Duration::from_secs(1);
/// How soon we come back for callers that could not be accepted.
const RETRY: Duration = Duration::from_millis(10);

struct Handshake {
    socket: Socket,
    greeting: Awaited,
    arrived: u64,
}

/// A socket that came with the key.
pub struct Accepted {
    pub peer: Rank,
    pub role: u32,
    /// None if it was turned away for want of a descriptor.
    pub socket: Option<Socket>,
}

pub struct Listener {
    pub address: Address,
    /// The interfaces that the address is on.
    pub interfaces: Vec<String>,
    sockets: Vec<Socket>,
    /// Oldest first.
    handshakes: VecDeque<Handshake>,
    max_handshakes: usize,
    /// A descriptor to give up when there is no other, so that a caller can be told so.
    spare: Option<EventFd>,
    /// Whether callers may be left in a listener's queue, which makes no further event.
    is_behind: bool,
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
            interfaces.push(local.interface.clone());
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
            interfaces: distinct(interfaces),
            sockets: listeners,
            handshakes: VecDeque::new(),
            max_handshakes: (size as usize).saturating_mul(2).saturating_add(STRANGERS),
            spare: Some(descriptor::event()?),
            is_behind: false,
        })
    }

    /// Whoever has come with the key since the last call.
    pub fn admit(&mut self) -> Vec<Accepted> {
        let mut accepted = Vec::new();
        for handshake in std::mem::take(&mut self.handshakes) {
            self.hear(handshake, &mut accepted);
        }
        self.is_behind = false;
        for index in 0..self.sockets.len() {
            self.is_behind |= !self.accept(index, &mut accepted);
        }
        self.has_spare();
        accepted
    }

    /// Takes the spare descriptor back if it can.
    fn has_spare(&mut self) -> bool {
        self.spare = self.spare.take().or_else(|| descriptor::event().ok());
        self.spare.is_some()
    }

    /// Returns whether the listener's queue is now empty.
    fn accept(&mut self, listener: usize, accepted: &mut Vec<Accepted>) -> bool {
        for _ in 0..ACCEPTS_PER_CALL {
            match self.sockets[listener].accept() {
                Ok(socket) => {
                    let handshake = Handshake {
                        socket,
                        greeting: Awaited::new(self.address.caller_key),
                        arrived: clock::now(),
                    };
                    self.hear(handshake, accepted);
                }
                Err(error) if lacks_descriptor(&error) => {
                    if !self.free_descriptor() {
                        return false;
                    }
                }
                Err(error) => match error.raw_os_error() {
                    Some(libc::EAGAIN) => return true,
                    Some(libc::ENOBUFS | libc::ENOMEM) => return false,
                    // The rest are one connection's errors. See accept(2).
                    _ => {}
                },
            }
        }
        false
    }

    fn free_descriptor(&mut self) -> bool {
        let is_stranger = |it: &mut Handshake| clock::since(it.arrived) > SHORT_SILENCE;
        self.handshakes.pop_front_if(is_stranger).is_some()
            || self.handshakes.is_empty() && self.spare.take().is_some()
    }

    fn hear(&mut self, mut handshake: Handshake, accepted: &mut Vec<Accepted>) {
        match handshake.greeting.read(&*handshake.socket) {
            Ok(greeting) => {
                let (peer, role) = (greeting.rank.get(), greeting.role.get());
                let is_kept = self.has_spare();
                if !is_kept {
                    // A caller that has gone needs no reason.
                    let _ = handshake.socket.greet(role::FULL, self.address.answer, 0);
                }
                let socket = is_kept.then_some(handshake.socket);
                accepted.push(Accepted { peer, role, socket });
                self.has_spare();
            }
            Err(error) if is_transient(&error) => {
                if self.handshakes.len() == self.max_handshakes {
                    self.handshakes.pop_front();
                }
                self.handshakes.push_back(handshake);
            }
            Err(_) => {}
        }
    }

    /// Whether `admit` has work that no event announces.
    pub fn is_due(&self, timeout: Duration) -> bool {
        self.is_behind || self.patience(timeout) == Some(Duration::ZERO)
    }

    /// The longest sleep before that is so.
    pub fn longest_sleep(&self, timeout: Duration) -> Option<Duration> {
        self.is_behind.then_some(RETRY).or(self.patience(timeout))
    }

    /// How much longer the oldest caller may stay silent.
    fn patience(&self, timeout: Duration) -> Option<Duration> {
        let oldest = self.handshakes.front()?;
        Some(timeout.saturating_sub(clock::since(oldest.arrived)))
    }

    /// Turns away those who have been silent for too long. Call it just after `admit`.
    pub fn expire(&mut self, timeout: Duration) {
        while self.patience(timeout) == Some(Duration::ZERO) {
            self.handshakes.pop_front();
        }
    }
}

fn distinct(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names.dedup();
    names
}

fn no_address(locals: &[Local], interface: Option<&str>) -> String {
    let others = distinct(locals.iter().map(|it| it.interface.clone()).collect()).join(", ");
    match interface.filter(|_| !others.is_empty()) {
        Some(name) => {
            format!("interface {name} is missing, down or without an address: choose from {others}")
        }
        None => "no network interface is up with an address".into(),
    }
}
