//! Where peers come in: the listeners, and the check of each newcomer.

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
/// Silent newcomers that are kept, besides two for each rank. One more ousts the oldest.
const STRANGERS: usize = 64;
/// Enough to empty a listener's queue, yet a flood cannot keep us here.
const ACCEPTS_PER_CALL: usize = 8192;
/// When descriptors are short, a newcomer that has been silent for this long gives up its own.
const SHORT_SILENCE: Duration = Duration::from_secs(1);
/// How soon we come back for callers that could not be accepted.
const RETRY: Duration = Duration::from_millis(10);

struct Newcomer {
    socket: Socket,
    greeting: Awaited,
    arrived: u64,
}

/// A socket that came with the key.
pub struct Guest {
    pub peer: Rank,
    pub role: u32,
    /// None if it was turned away for want of a descriptor.
    pub socket: Option<Socket>,
}

pub struct Door {
    pub address: Address,
    /// The interfaces that the address is on.
    pub interfaces: Vec<String>,
    listeners: Vec<Socket>,
    /// Oldest first.
    newcomers: VecDeque<Newcomer>,
    max_newcomers: usize,
    /// A descriptor to give up when there is no other, so that a caller can be told so.
    spare: Option<EventFd>,
    /// Whether callers may be left in a listener's queue, which makes no further event.
    is_behind: bool,
}

impl Door {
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
        let [knock, answer] = keys.map(u128::from_be_bytes);
        Ok(Self {
            address: Address {
                knock,
                answer,
                node: job::node_id(),
                sockets,
            },
            interfaces: distinct(interfaces),
            listeners,
            newcomers: VecDeque::new(),
            max_newcomers: (size as usize).saturating_mul(2).saturating_add(STRANGERS),
            spare: Some(descriptor::event()?),
            is_behind: false,
        })
    }

    /// Whoever has come with the key since the last call.
    pub fn admit(&mut self) -> Vec<Guest> {
        let mut guests = Vec::new();
        for newcomer in std::mem::take(&mut self.newcomers) {
            self.hear(newcomer, &mut guests);
        }
        self.is_behind = false;
        for index in 0..self.listeners.len() {
            self.is_behind |= !self.accept(index, &mut guests);
        }
        self.has_spare();
        guests
    }

    /// Takes the spare descriptor back if it can.
    fn has_spare(&mut self) -> bool {
        self.spare = self.spare.take().or_else(|| descriptor::event().ok());
        self.spare.is_some()
    }

    /// Returns whether the listener's queue is now empty.
    fn accept(&mut self, listener: usize, guests: &mut Vec<Guest>) -> bool {
        for _ in 0..ACCEPTS_PER_CALL {
            match self.listeners[listener].accept() {
                Ok(socket) => {
                    let newcomer = Newcomer {
                        socket,
                        greeting: Awaited::new(self.address.knock),
                        arrived: clock::now(),
                    };
                    self.hear(newcomer, guests);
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
        let is_stranger = |it: &mut Newcomer| clock::since(it.arrived) > SHORT_SILENCE;
        self.newcomers.pop_front_if(is_stranger).is_some()
            || self.newcomers.is_empty() && self.spare.take().is_some()
    }

    fn hear(&mut self, mut newcomer: Newcomer, guests: &mut Vec<Guest>) {
        match newcomer.greeting.read(&*newcomer.socket) {
            Ok(greeting) => {
                let (peer, role) = (greeting.rank.get(), greeting.role.get());
                let is_kept = self.has_spare();
                if !is_kept {
                    // A caller that has gone needs no reason.
                    let _ = newcomer.socket.greet(role::FULL, self.address.answer, 0);
                }
                let socket = is_kept.then_some(newcomer.socket);
                guests.push(Guest { peer, role, socket });
                self.has_spare();
            }
            Err(error) if is_transient(&error) => {
                if self.newcomers.len() == self.max_newcomers {
                    self.newcomers.pop_front();
                }
                self.newcomers.push_back(newcomer);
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

    /// How much longer the oldest newcomer may stay silent.
    fn patience(&self, timeout: Duration) -> Option<Duration> {
        let oldest = self.newcomers.front()?;
        Some(timeout.saturating_sub(clock::since(oldest.arrived)))
    }

    /// Turns away those who have been silent for too long. Call it just after `admit`.
    pub fn expire(&mut self, timeout: Duration) {
        while self.patience(timeout) == Some(Duration::ZERO) {
            self.newcomers.pop_front();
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
