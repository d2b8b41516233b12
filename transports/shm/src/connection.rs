//! How links begin and end.
//!
//! Two ranks share one socket, on which each says hello with its outbox. The caller may send at once,
//! and the other rank answers when it next polls. If both call at once, the higher rank moves to the
//! lower one's socket and closes its own.

use super::Shm;
use super::listener::{Address, LISTENER, slot_in};
use super::outbox::{MAX_PEERS, SlotRef};
use super::pipe::{Inbound, Outbound};
use super::socket::{Control, HELLO, Socket};
use kernel_sim::Rank;
use kernel_sim::transport::Completions;
use nix::errno::Errno;
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use std::io;
use std::sync::Arc;

const GONE: &str = "its process ended or closed its endpoint";

fn readable(peer: Rank) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN, peer.into())
}

/// Hellos to ranks that are computing stay in flight, and the kernel counts all of a user's against
/// the sender's limit of open files (unix(7)).
fn allow_more_in_flight() {
    // If it cannot be raised, the hello waits until some have been read.
    let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard));
}

impl Shm {
    fn lose(&mut self, peer: Rank, why: impl ToString) {
        if !std::mem::replace(&mut self.link(peer).lost, true) {
            self.to_tear_down.push((peer, why.to_string()));
        }
    }

    /// Opens our direction, unless it is open. With an address, the caller means to use it.
    pub(super) fn greet(&mut self, peer: Rank, address: Option<Address>) {
        let link = self.link(peer);
        if link.lost || link.refusal.is_some() {
            return;
        }
        let index = link.index;
        let said = match link.outbound.is_some() {
            true => Ok(()),
            false if self.has_too_many_in_flight => Err(Errno::ETOOMANYREFS.into()),
            false => self.say_hello(peer, address.as_ref()),
        };
        match said.map_err(|error| (error.raw_os_error().map(Errno::from_raw), error)) {
            Ok(()) if address.is_some() && self.is_small_job => {
                self.private.open_now(&mut self.links, index);
            }
            Ok(()) => {}
            Err((Some(errno @ (Errno::EAGAIN | Errno::ETOOMANYREFS)), _)) => {
                self.has_too_many_in_flight = errno == Errno::ETOOMANYREFS;
                if self.has_too_many_in_flight {
                    allow_more_in_flight();
                }
                self.ungreeted.push((peer, address));
            }
            Err((Some(Errno::ECONNREFUSED | Errno::EPIPE | Errno::ECONNRESET), _)) => {
                self.lose(peer, GONE);
            }
            Err((_, error)) => self.lose(peer, format!("cannot connect: {error}")),
        }
    }

    fn say_hello(&mut self, peer: Rank, address: Option<&Address>) -> io::Result<()> {
        let link = self.links.get_mut(peer).expect("the caller made it");
        let slot = self.pool.lock().open(link.index).ok_or_else(|| {
            io::Error::other(format!("a rank can have {MAX_PEERS} peers on its node"))
        })?;
        let mut hello = Control::new(HELLO, self.rank);
        hello.slot = link.index as u16;
        let socket = match &link.inbound {
            Some(inbound) => inbound.sender.socket().clone(),
            None => {
                let address = address.expect("only an answer needs none");
                let socket = Socket::connect(&address.name)?;
                // Anybody can take the name of a rank that has gone.
                socket.own_users_process().ok_or(Errno::ECONNREFUSED)?;
                self.epoll.add(&socket, readable(peer))?;
                hello.key = address.key.into();
                Arc::new(socket)
            }
        };
        socket.send(&hello, Some(&self.outbox_file))?;
        let mut outbound = Outbound::new(self.pool.clone(), link.index, slot, socket);
        outbound.peers_slot = link.inbound.as_ref().map(|it| it.sender.slot.clone());
        link.outbound = Some(outbound);
        self.schedule(peer);
        Ok(())
    }

    /// Takes in the peers that have called, and answers them.
    pub(super) fn admit(&mut self) {
        for (peer, call) in self.listener.admit(&self.epoll) {
            if peer >= self.size {
                continue;
            }
            let is_torn_down =
                self.link(peer).lost && self.to_tear_down.iter().all(|it| it.0 != peer);
            let link = self.link(peer);
            if is_torn_down || link.refusal.is_some() || link.inbound.is_some() {
                continue;
            }
            let accepted = call.and_then(|(socket, slot)| {
                self.epoll.modify(&socket, &mut readable(peer))?;
                self.hear_hello(peer, Arc::new(socket), slot)
            });
            match accepted {
                Ok(()) => self.greet(peer, None),
                Err(error) => self.turn_away(peer, error),
            }
        }
    }

    fn hear_hello(&mut self, peer: Rank, socket: Arc<Socket>, slot: SlotRef) -> io::Result<()> {
        let mut inbound = Inbound::new(slot.clone(), socket.clone(), self.channels_left.clone())?;
        let is_higher = self.rank > peer;
        let link = self.link(peer);
        if let Some(outbound) = &mut link.outbound {
            outbound.peers_slot = Some(slot.clone());
            if is_higher {
                outbound.socket = socket;
            } else if !Arc::ptr_eq(&outbound.socket, &socket) {
                inbound.sender.next_socket = Some(outbound.socket.clone());
            }
        }
        link.inbound = Some(inbound);
        slot.for_frames.raise();
        self.schedule(peer);
        Ok(())
    }

    fn turn_away(&mut self, peer: Rank, error: io::Error) {
        let (link, why) = (self.link(peer), format!("cannot accept it: {error}"));
        match link.outbound {
            Some(_) => link.refuse(why),
            None => self.lose(peer, why),
        }
    }

    /// Looks for the hello of a peer that is known to have said something.
    pub(super) fn await_hello(&mut self, peer: Rank) {
        if self.link(peer).inbound.is_none() {
            // If both ranks called, its hello came on its own socket, before anything on ours.
            self.admit();
        }
        let link = self.link(peer);
        let (None, Some(outbound)) = (&link.inbound, &link.outbound) else {
            return;
        };
        let socket = outbound.socket.clone();
        match socket.receive() {
            Ok(None) => {}
            Ok(Some((hello, file))) if hello.kind == HELLO => {
                let heard = slot_in(&hello, file).and_then(|it| self.hear_hello(peer, socket, it));
                heard.unwrap_or_else(|error| self.turn_away(peer, error));
            }
            Ok(Some(_)) => self.turn_away(peer, Errno::EPROTO.into()),
            Err(_) => self.lose(peer, GONE),
        }
    }

    fn read_socket(&mut self, peer: Rank) {
        self.await_hello(peer);
        let link = self.link(peer);
        let mut alive = Ok(());
        if let Some(inbound) = &mut link.inbound {
            alive = inbound.sender.read_control();
        } else if let Some((_, socket)) = &link.refusal {
            let mut packets = std::iter::from_fn(|| socket.receive_bytes(1).transpose());
            alive = packets.try_for_each(|it| it.map(drop));
        }
        match alive {
            Ok(()) => self.schedule(peer),
            Err(_) => self.lose(peer, GONE),
        }
    }

    /// Reads the sockets, and does the other slow chores. Returns whether anything happened.
    #[cold]
    pub(super) fn tend(&mut self, completions: &mut dyn Completions) -> bool {
        let mut events = [EpollEvent::empty(); 64];
        let ready = (self.epoll.wait(&mut events, EpollTimeout::ZERO)).unwrap_or(0);
        for event in &events[..ready] {
            match event.data() {
                LISTENER => self.admit(),
                peer => self.read_socket(peer as Rank),
            }
        }
        if self.listener.acceptor.is_due() {
            self.admit();
        }
        let ungreeted = self.ungreeted.len();
        self.has_too_many_in_flight = false;
        for (peer, address) in std::mem::take(&mut self.ungreeted) {
            self.greet(peer, address);
        }
        let busy = ready > 0 || !self.to_tear_down.is_empty() || self.ungreeted.len() < ungreeted;
        if !self.to_tear_down.is_empty() {
            // A peer may have called, sent and exited since we last looked.
            self.admit();
            for (peer, why) in std::mem::take(&mut self.to_tear_down) {
                let link = self.links.get_mut(peer).expect("it was lost");
                link.tear_down(&why, completions);
                self.pool.lock().close(link.index);
            }
        }
        let busy_links = std::mem::take(&mut self.pool.lock().busy);
        self.private.review(&mut self.links, busy_links);
        busy
    }
}
