//! The transport between any two nodes, over TCP.
//!
//! A lone message leaves at once, and the rest of a burst shares one system call. If the caller
//! may go away in mid-burst, the kernel gets each message instead, and Nagle's algorithm batches
//! them. A large one goes between the socket and the user's buffer with no copy of ours, in frames
//! that let other messages pass. `connection` has how two ranks connect, and how a dead node is noticed.

#[doc(hidden)] // For the verbs transport and the fuzzer.
pub mod address;
pub mod closing;
mod connection;
mod connector;
mod incoming;
mod inventory;
mod listener;
mod outgoing;
mod socket;
mod traffic;
mod wire;

pub use inventory::inventory;

use address::{Address, Local};
use connection::Connection;
use connector::Connector;
use incoming::Incoming;
use kernel_sim::memory::Source;
use kernel_sim::open::Options;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError, Transport};
use kernel_sim::{PeerMap, Rank};
use listener::Listener;
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};
use outgoing::Outgoing;
use socket::{Sockets, token};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use wire::kind;

const DIRECT: Path = "socket";
const BUFFERED: Path = "socket, buffered";

/// How the bytes of a pulled transfer go between its payload and a socket.
fn path(transfer: &Transfer) -> Path {
    match transfer.payload.source().is_some() && transfer.len >= wire::DIRECT_FROM {
        true => DIRECT,
        false => BUFFERED,
    }
}

/// The queue pair to one peer.
#[derive(Default)]
struct Link {
    connection: Connection,
    incoming: Incoming,
    outgoing: Outgoing,
    /// Whether a frame has been sent since the last flush or poll.
    is_bursting: bool,
    /// Whether it is among the transport's `writers`.
    is_writer: bool,
    /// Whether it is among the transport's `unacknowledged`.
    owes_acknowledgement: bool,
}

/// The TCP transport.
pub struct Tcp {
    size: u32,
    set: Arc<Sockets>,
    locals: Vec<Local>,
    listener: Listener,
    /// None once the peer is lost.
    links: PeerMap<Option<Link>>,
    /// The peers that have a link.
    live: Vec<Rank>,
    /// Those that have no stream yet.
    connecting: Vec<Rank>,
    /// Those with output, or in a burst.
    writers: Vec<Rank>,
    /// Those that were read since the last tending.
    unacknowledged: Vec<Rank>,
    /// Those with input that was left for the next poll.
    paused: VecDeque<Rank>,
    /// Those whose input has just ended, and why.
    ended: Vec<(Rank, io::Error)>,
}

impl Tcp {
    /// Starts to listen as rank `rank` of `size`, on [`Options::interface`] or else on every
    /// interface but loopback.
    pub fn new(rank: Rank, size: u32, options: &Options) -> io::Result<Self> {
        let set = Arc::new(Sockets {
            rank,
            epoll: kernel_sim::descriptor::epoll()?,
            peer_timeout: options.peer_timeout,
        });
        let locals = Local::all()?;
        Ok(Self {
            size,
            listener: Listener::open(&set, size, &locals, options.interface.as_deref())?,
            set,
            locals,
            links: PeerMap::default(),
            live: Vec::new(),
            connecting: Vec::new(),
            writers: Vec::new(),
            unacknowledged: Vec::new(),
            paused: VecDeque::new(),
            ended: Vec::new(),
        })
    }

    fn link(&mut self, peer: Rank) -> Option<&mut Link> {
        self.links.get_mut(peer)?.as_mut()
    }

    fn link_or_new(&mut self, peer: Rank) -> Option<&mut Link> {
        let new = || {
            self.live.push(peer);
            Some(Link {
                connection: Connection::new(&self.set, peer),
                incoming: Incoming::new(peer),
                ..Link::default()
            })
        };
        self.links.get_or_insert_with(peer, new).as_mut()
    }

    /// The peer's link, if it takes another message.
    fn link_with_room(&mut self, peer: Rank) -> Option<&mut Link> {
        let link = self.link(peer)?;
        (link.connection.is_writable() && link.outgoing.has_room()).then_some(link)
    }

    /// Follows a new frame: writes it if it is the first of a burst, or fills a batch.
    fn post(&mut self, peer: Rank) {
        let link = self.link(peer).expect("it took a frame");
        if !std::mem::replace(&mut link.is_bursting, true) || !link.outgoing.has_room() {
            link.outgoing.write(&mut link.connection);
        }
        self.enlist(peer);
    }

    fn enlist(&mut self, peer: Rank) {
        let link = self.link(peer).expect("it has output");
        if !std::mem::replace(&mut link.is_writer, true) {
            self.writers.push(peer);
        }
    }

    fn read(&mut self, peer: Rank, completions: &mut dyn Completions) -> bool {
        let is_done = self.paused.contains(&peer) || self.ended.iter().any(|it| it.0 == peer);
        let Some(link) = self.link(peer).filter(|_| !is_done) else {
            return false;
        };
        match (link.incoming).advance(&mut link.connection, &mut link.outgoing, completions) {
            Ok(false) => return false,
            Ok(true) => {
                let (is_paused, has_output) = (link.incoming.is_paused, !link.outgoing.is_idle());
                let is_first = !std::mem::replace(&mut link.owes_acknowledgement, true);
                self.unacknowledged.extend(is_first.then_some(peer));
                self.paused.extend(is_paused.then_some(peer));
                if has_output {
                    self.enlist(peer);
                }
            }
            Err(error) => self.ended.push((peer, error)),
        }
        true
    }

    fn write(&mut self, completions: &mut dyn Completions) -> bool {
        let mut busy = false;
        self.writers.retain(|&peer| {
            let Some(Some(link)) = self.links.get_mut(peer) else {
                return false;
            };
            busy |= link.outgoing.advance(&mut link.connection, completions);
            link.connection.set_nagle(false);
            (link.is_bursting, link.is_writer) = (false, !link.outgoing.is_idle());
            link.connection.wake_for_room(link.is_writer);
            link.is_writer
        });
        busy
    }

    /// A peer's kernel holds the end of a burst until its beginning is acknowledged, which ours
    /// would put off for 40 ms.
    fn acknowledge(&mut self) {
        while let Some(peer) = self.unacknowledged.pop() {
            if let Some(link) = self.link(peer) {
                link.owes_acknowledgement = false;
                link.connection.acknowledge();
            }
        }
    }

    fn tend_link(&mut self, peer: Rank, completions: &mut dyn Completions) -> bool {
        if let Some(link) = self.link(peer) {
            link.connection.tend();
        }
        self.read(peer, completions)
    }

    /// Returns whether a peer came.
    fn admit(&mut self) -> bool {
        let (answer, mut busy) = (self.listener.address.answer, false);
        for caller in self.listener.admit() {
            let (peer, is_refused) = (caller.peer, caller.socket.is_none());
            if peer >= self.size || peer == self.set.rank {
                continue;
            }
            // No socket of its own may be there to announce the failure.
            self.connecting.extend(is_refused.then_some(peer));
            if let Some(link) = self.link_or_new(peer)
                && link.connection.adopt(caller, answer)
            {
                busy = true;
                let is_reprieved = |why: &io::Error| why.kind() != ErrorKind::InvalidData;
                self.ended.retain(|it| it.0 != peer || !is_reprieved(&it.1));
            }
        }
        busy
    }

    fn poll_events(&mut self, completions: &mut dyn Completions) -> bool {
        let mut events = [EpollEvent::empty(); 64];
        let ready = self.set.epoll.wait(&mut events, EpollTimeout::ZERO);
        let (mut busy, mut has_callers) = (false, false);
        for event in &events[..ready.unwrap_or(0)] {
            let peer = event.data() as Rank;
            match event.data() - u64::from(peer) {
                token::LISTENER => has_callers = true,
                token::STREAM if event.events() == EpollFlags::EPOLLOUT => {}
                token::STREAM => busy |= self.read(peer, completions),
                _ => {
                    self.tend_link(peer, completions);
                    busy = true;
                }
            }
        }
        busy | (has_callers && self.admit())
    }

    /// Does what only the passing of time calls for.
    #[cold]
    fn tend(&mut self, completions: &mut dyn Completions) -> bool {
        let mut busy = false;
        for peer in std::mem::take(&mut self.connecting) {
            self.tend_link(peer, completions);
            match self.link(peer) {
                Some(link) if link.connection.stream.is_none() => self.connecting.push(peer),
                _ => busy = true,
            }
        }
        busy | (self.listener.acceptor.is_due() && self.admit())
    }

    #[cold]
    fn tear_down(&mut self, completions: &mut dyn Completions) {
        // A peer may have connected, sent and exited since we last looked.
        self.admit();
        for (peer, error) in std::mem::take(&mut self.ended) {
            let link = self.links.get_mut(peer).and_then(Option::take);
            let link = link.expect("a link ends once");
            self.live.retain(|&it| it != peer);
            let sinks = link.incoming.into_sinks().map(|sink| (sink, false));
            for (transfer, is_whole) in link.outgoing.into_sources().chain(sinks) {
                let result = is_whole.then_some(DIRECT).ok_or(TransferError::Lost);
                completions.transferred(transfer, result);
            }
            completions.lost(peer, &self.explain(&error));
        }
    }

    fn explain(&self, error: &io::Error) -> String {
        use ErrorKind::*;
        match error.kind() {
            UnexpectedEof | ConnectionReset | BrokenPipe | NotConnected => {
                "its process ended or closed its endpoint".into()
            }
            TimedOut | HostUnreachable | NetworkUnreachable => format!(
                "its node has not answered for {} s: the node or the link is down \
                 (--peer-timeout sets the wait)",
                self.set.peer_timeout.as_secs()
            ),
            _ => error.to_string(),
        }
    }

    /// Works towards closing, and lists the bytes that have yet to reach each live peer's kernel.
    fn drain(&mut self) -> Vec<(Rank, usize)> {
        // Two ranks that connected to each other and close at once must each read the other's socket.
        self.admit();
        let mut owed = Vec::new();
        self.live.retain(|&peer| {
            let link = self.links.get_mut(peer).and_then(Option::as_mut);
            let link = link.expect("it is live");
            link.connection.tend();
            link.outgoing.write(&mut link.connection);
            let is_alive = link.incoming.discard(&mut link.connection).is_ok();
            let bytes = link.outgoing.unwritten() + link.connection.undelivered();
            owed.extend((is_alive && bytes > 0).then_some((peer, bytes)));
            is_alive
        });
        owed
    }
}

impl Drop for Tcp {
    /// A closed socket answers input with a reset, which discards its unsent output. So this waits
    /// until each peer's kernel has it all, or the peer is lost. One that computes is not.
    fn drop(&mut self) {
        closing::linger(self.set.rank, self.set.peer_timeout, || self.drain());
    }
}

impl Transport for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn address(&self) -> String {
        self.listener.address.to_string()
    }

    /// Only connecting can tell, and its failure says more.
    fn reaches(&self, _address: &str) -> bool {
        true
    }

    fn connect(&mut self, peer: Rank, address: &str) {
        let found = Address::parse(address).and_then(|address| {
            match address.routes(&self.listener.address.node, &self.locals) {
                routes if routes.is_empty() => Err(format!(
                    "it listens at {}, which from here is this node: choose another --interface",
                    address.places()
                )),
                routes => Ok(Connector::new(self.set.clone(), peer, address, routes)),
            }
        });
        let link = self.link_or_new(peer);
        let Some(link) = link.filter(|it| it.connection.stream.is_none()) else {
            return;
        };
        match found {
            Ok(connector) => link.connection.connect(connector),
            Err(why) => link.connection.fail(io::Error::other(why)),
        }
        self.connecting.push(peer);
    }

    fn send_limit(&self) -> usize {
        wire::SEND_LIMIT
    }

    fn send(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        self.send_from(peer, header, bytes.into())
    }

    fn send_from(&mut self, peer: Rank, header: Header, bytes: Source) -> bool {
        let Some(link) = self.link_with_room(peer) else {
            return false;
        };
        link.outgoing.push(kind::MESSAGE, header, bytes);
        self.post(peer);
        true
    }

    fn offer(&mut self, peer: Rank, header: Header, source: Transfer) -> Result<(), Transfer> {
        match self.link_with_room(peer) {
            Some(link) if link.outgoing.takes_offers() => link.outgoing.offer(header, source),
            _ => return Err(source),
        }
        self.post(peer);
        Ok(())
    }

    fn pull(&mut self, peer: Rank, offer: Offer, sink: Transfer) {
        let link = self.link(peer).expect("a lost peer is not pulled from");
        let token = offer.token[0] as u32;
        (link.outgoing).push_span(kind::PULL, Header::default(), token, sink.len);
        link.incoming.expect(sink);
        self.post(peer);
    }

    fn say_last(&mut self, header: Header) -> bool {
        self.admit();
        for link in self.links.values_mut().flatten() {
            if link.connection.is_writable() {
                link.outgoing.push(kind::MESSAGE, header, &[]);
            }
        }
        true
    }

    fn flush(&mut self) {
        for &peer in &self.writers {
            if let Some(Some(link)) = self.links.get_mut(peer) {
                link.outgoing.write(&mut link.connection);
                link.connection.set_nagle(false);
                link.is_bursting = false;
            }
        }
    }

    fn has_undelivered(&self) -> bool {
        let mut links = self.links.iter().filter_map(|(_, link)| link.as_ref());
        links.any(|it| {
            it.connection.is_writable() && it.outgoing.unwritten() + it.connection.undelivered() > 0
        })
    }

    fn batches(&self) -> bool {
        true
    }

    fn release(&mut self) {
        for &peer in &self.writers {
            if let Some(Some(link)) = self.links.get_mut(peer)
                && link.outgoing.unwritten() > 0
            {
                link.connection.set_nagle(true);
                link.outgoing.write(&mut link.connection);
            }
        }
    }

    fn poll(&mut self, tend: bool, completions: &mut dyn Completions) -> bool {
        if self.live.is_empty() && !tend {
            return false;
        }
        if tend {
            self.acknowledge();
        }
        let (mut busy, paused) = (self.write(completions), self.paused.len());
        busy |= match self.live[..] {
            _ if paused > 0 && !tend => false,
            // With one peer, asking epoll first would only add a system call.
            [peer] if !tend && self.connecting.is_empty() => self.read(peer, completions),
            _ => self.poll_events(completions),
        };
        for _ in 0..paused {
            let peer = self.paused.pop_front().expect("they were counted");
            busy |= self.read(peer, completions);
        }
        busy |= tend && self.tend(completions);
        if !self.ended.is_empty() {
            self.tear_down(completions);
            return true;
        }
        busy
    }

    fn arm(&mut self) -> Option<Duration> {
        let connects = (!self.connecting.is_empty()).then_some(connector::HEAD_START / 4);
        let handshakes = self.listener.acceptor.longest_sleep();
        connects.into_iter().chain(handshakes).min()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.set.epoll.0.as_fd())
    }

    fn traffic(&self, peer: Rank) -> Option<kernel_sim::transport::Traffic> {
        let link = self.links.get(peer)?.as_ref()?;
        traffic::of(link.connection.stream.as_ref()?)
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let seconds = self.set.peer_timeout.as_secs();
        vec![
            ("interface", self.listener.interfaces.clone()),
            ("peer_timeout", seconds.to_string()),
        ]
    }
}
