//! The transport between ranks on one node, through shared memory.
//!
//! A small message is one cache line. A large one is copied by both cores at once if both
//! buffers are device memory, by the receiver if only the source is, and otherwise through a
//! staging ring.

mod channel;
mod link;
mod listener;
#[cfg(all(test, loom))]
mod loom_tests;
mod one_sided;
mod pipe;
mod socket;
mod split;
mod staged;
mod sync;
mod transfers;
mod wakeup;

use channel::Laps;
use kernel_sim::memory::{Source, locate};
use kernel_sim::transport::{Completions, Header, Offer, OneSided, Transfer, Transport};
use kernel_sim::{PeerMap, Rank};
use link::Link;
use listener::{Address, LISTENER, Listener};
use nix::errno::Errno;
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};
use pipe::{Outbound, kind};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use wakeup::Arming;

/// Above this a pipelined transfer beats two copies in a row.
const SEND_LIMIT: usize = 64 << 10;
/// A rank's first channels use their whole staging ring, and later ones only its front.
const WIDE_CHANNELS: usize = 4;
/// The longest sleep with work that no doorbell announces.
const RETRY: Duration = Duration::from_millis(1);
const GONE: &str = "its process ended or closed its endpoint";

/// The shared-memory transport.
pub struct Shm {
    rank: Rank,
    size: u32,
    epoll: kernel_sim::descriptor::Epoll,
    listener: Listener,
    links: PeerMap<Link>,
    /// Links whose peer had too many connections or descriptors waiting.
    unconnected: Vec<(Rank, Address)>,
    /// Links that are lost and not yet torn down, with the reason.
    to_tear_down: Vec<(Rank, String)>,
    is_oversubscribed: bool,
    arming: Arming,
}

impl Shm {
    /// Starts to listen as rank `rank` of `size`.
    pub fn new(rank: Rank, size: u32) -> io::Result<Self> {
        let epoll = kernel_sim::descriptor::epoll()?;
        Ok(Self {
            rank,
            size,
            listener: Listener::open(&epoll, size)?,
            epoll,
            links: PeerMap::default(),
            unconnected: Vec::new(),
            to_tear_down: Vec::new(),
            is_oversubscribed: false,
            arming: Arming::new(),
        })
    }

    #[inline]
    fn link(&mut self, peer: Rank) -> &mut Link {
        self.links.get_or_insert_with(peer, || Link::new(peer))
    }

    fn lose(&mut self, peer: Rank, why: impl ToString) {
        let link = self.link(peer);
        if !std::mem::replace(&mut link.lost, true) {
            let why = link.refusal.take().unwrap_or_else(|| why.to_string());
            self.to_tear_down.push((peer, why));
        }
    }

    fn open_outbound(&mut self, peer: Rank, address: Address) {
        if self.link(peer).lost {
            return;
        }
        let opened = Outbound::open(&address.name, address.key, self.rank).and_then(|outbound| {
            self.epoll.add(&outbound.socket, readable(peer))?;
            Ok(outbound)
        });
        match opened {
            Ok(outbound) => {
                self.link(peer).outbound = Some(outbound);
                self.choose_laps();
            }
            Err(error) => match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::EAGAIN | Errno::ETOOMANYREFS) => self.unconnected.push((peer, address)),
                Some(Errno::ECONNREFUSED | Errno::EPIPE) => self.lose(peer, GONE),
                _ => self.lose(peer, format!("cannot connect: {error}")),
            },
        }
    }

    fn choose_laps(&mut self) {
        let outbound = self
            .links
            .values_mut()
            .filter_map(|it| it.outbound.as_mut());
        for (index, outbound) in outbound.enumerate() {
            outbound.producer.laps = match (self.is_oversubscribed, index) {
                (true, _) => Laps::Shortest,
                (false, ..WIDE_CHANNELS) => Laps::Whole,
                (false, _) => Laps::Short,
            };
        }
    }

    fn admit(&mut self) {
        for (peer, inbound) in self.listener.admit(&self.epoll) {
            if peer >= self.size {
                continue;
            }

            let is_torn_down =
                self.link(peer).lost && self.to_tear_down.iter().all(|it| it.0 != peer);
            let inbound = inbound.and_then(|inbound| {
                (self.epoll).modify(&inbound.sender.socket, &mut readable(peer))?;
                Ok(inbound)
            });
            match inbound {
                Ok(inbound) if !is_torn_down => self.link(peer).inbound = Some(inbound),
                Ok(_) => {}
                // It may be copying from our buffers, so it is lost only once it has hung up in turn.
                Err(error) => self.link(peer).refusal = Some(format!("cannot accept it: {error}")),
            }
        }
    }

    /// Reads the control sockets. Returns whether any had something to say.
    #[cold]
    fn tend(&mut self, completions: &mut dyn Completions) -> bool {
        let unconnected = self.unconnected.len();
        for (peer, address) in std::mem::take(&mut self.unconnected) {
            self.open_outbound(peer, address);
        }
        let mut events = [EpollEvent::empty(); 64];
        let ready = self
            .epoll
            .wait(&mut events, EpollTimeout::ZERO)
            .unwrap_or(0);
        for event in &events[..ready] {
            match event.data() {
                LISTENER => self.admit(),
                peer => self.read_sockets(peer as Rank),
            }
        }
        if self.listener.acceptor.is_due() {
            self.admit();
        }
        let busy =
            ready > 0 || !self.to_tear_down.is_empty() || self.unconnected.len() < unconnected;
        if !self.to_tear_down.is_empty() {
            // A peer may have connected, sent and exited since we last looked.
            self.admit();
            for (peer, why) in std::mem::take(&mut self.to_tear_down) {
                self.link(peer).tear_down(&why, completions);
            }
        }
        busy
    }

    fn read_sockets(&mut self, peer: Rank) {
        let link = self.link(peer);
        let mut alive = link
            .inbound
            .as_mut()
            .map_or(Ok(()), |it| it.sender.read_control());
        if let Some(outbound) = &link.outbound {
            let mut doorbells = std::iter::from_fn(|| outbound.socket.receive().transpose());
            alive = alive.and(doorbells.try_for_each(|it| it.map(drop)));
        }
        if alive.is_err() {
            self.lose(peer, GONE);
        }
    }
}

fn readable(peer: Rank) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN, peer.into())
}

impl Transport for Shm {
    fn name(&self) -> &'static str {
        "shm"
    }

    fn address(&self) -> String {
        self.listener.address.to_string()
    }

    fn reaches(&self, address: &str) -> bool {
        Address::parse(address).is_some_and(|theirs| theirs.domain == self.listener.address.domain)
    }

    fn connect(&mut self, peer: Rank, address: &str) {
        self.open_outbound(peer, Address::parse(address).expect("it is reached"));
    }

    fn send_limit(&self) -> usize {
        SEND_LIMIT
    }

    fn prefers_offer_from(&self, bytes: Source) -> bool {
        bytes.len() as u64 >= transfers::MIN_SPLIT_BYTES && locate(bytes).is_some()
    }

    fn send(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        self.send_from(peer, header, bytes.into())
    }

    #[inline(always)]
    fn send_from(&mut self, peer: Rank, header: Header, bytes: Source) -> bool {
        match self
            .links
            .get_mut(peer)
            .and_then(|link| link.outbound.as_mut())
        {
            Some(outbound) => outbound.send(kind::MESSAGE, header, bytes),
            None => false,
        }
    }

    fn offer(&mut self, peer: Rank, header: Header, source: Transfer) -> Result<(), Transfer> {
        let link = self.link(peer);
        match &mut link.outbound {
            Some(outbound) => link.transfers.offer(outbound, header, source),
            None => Err(source),
        }
    }

    fn pull(&mut self, peer: Rank, offer: Offer, sink: Transfer) {
        let link = self.link(peer);
        link.transfers.pull(offer, sink);
        if let (Some(inbound), Some(outbound)) = (&mut link.inbound, &mut link.outbound) {
            link.transfers.start_pulls(&mut inbound.sender, outbound);
        }
    }

    fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        Some(self)
    }

    fn say_last(&mut self, header: Header) -> bool {
        self.admit();
        self.links
            .values_mut()
            .for_each(|link| link.say_last(header));
        true
    }

    fn set_crowded(&mut self, is_oversubscribed: bool) {
        self.is_oversubscribed = is_oversubscribed;
        self.choose_laps();
    }

    fn poll(&mut self, tend: bool, completions: &mut dyn Completions) -> bool {
        let mut busy = tend && self.tend(completions);
        for link in self.links.values_mut() {
            busy |= link.poll(completions);
        }
        busy
    }

    fn arm(&mut self) -> Option<Duration> {
        let mut retry = !self.unconnected.is_empty() || !self.to_tear_down.is_empty();
        let flags = self.links.values_mut().flat_map(|link| {
            retry |= link.transfers.could_take_over();
            let for_frames = link.inbound.as_ref().map(|it| it.consumer.sleep_flag());
            let for_room = (link.outbound.as_mut()).and_then(|it| it.producer.sleep_flag());
            for_frames.into_iter().chain(for_room)
        });
        let limit = self.arming.arm(flags);
        let handshakes = self.listener.acceptor.longest_sleep();
        let limit = retry.then_some(RETRY).or(limit);
        limit.into_iter().chain(handshakes).min()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.0.as_fd())
    }
}
