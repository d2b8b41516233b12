//! The transport between ranks on one node, through shared memory.
//!
//! A small message is one cache line. A large one is copied by both cores at once if both
//! buffers are device memory, by the receiver if only the source is, and otherwise through a
//! staging ring.
//!
//! A rank sends to all its peers from one outbox, and to a few busy ones through private channels.

mod channel;
mod connection;
mod line;
mod link;
mod listener;
#[cfg(all(test, loom))]
mod loom_tests;
mod one_sided;
mod outbox;
mod pipe;
mod private;
mod socket;
mod split;
mod staged;
mod sync;
mod transfers;
mod wakeup;

use channel::Consumer;
use kernel_sim::descriptor::Private;
use kernel_sim::memory::{Source, locate, sealed_memfd};
use kernel_sim::transport::{Completions, Header, Offer, OneSided, Transfer, Transport};
use kernel_sim::{PeerMap, Rank};
use link::Link;
use listener::{Address, Listener};
use outbox::{MAX_PEERS, Outbox, Pool, SharedOutbox};
use pipe::{SharedPool, kind};
use private::PrivateChannels;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;
use wakeup::{Arming, Raised};

/// Above this a pipelined transfer beats two copies in a row.
const SEND_LIMIT: usize = 64 << 10;
/// The most private channels that a rank sends through, unless it is told otherwise.
const PRIVATE_CHANNELS: usize = 16;
/// The longest sleep with work that no doorbell announces.
const RETRY: Duration = Duration::from_millis(1);

/// The shared-memory transport.
pub struct Shm {
    rank: Rank,
    size: u32,
    epoll: kernel_sim::descriptor::Epoll,
    listener: Listener,
    outbox: SharedOutbox,
    outbox_file: Private<File>,
    pool: SharedPool,
    links: PeerMap<Link>,
    /// The indices of the links that every poll visits. A ready bit or a doorbell adds one.
    polled: Vec<usize>,
    /// Where the ready bits are gathered.
    ready: Vec<usize>,
    private: PrivateChannels,
    /// How many more private channels we accept.
    channels_left: Arc<AtomicUsize>,
    /// Whether there are so few ranks that every pair starts with private channels.
    is_small_job: bool,
    /// Peers that lack our hello, because too many connections or descriptors were waiting.
    ungreeted: Vec<(Rank, Option<Address>)>,
    /// Whether the kernel has refused to pass a descriptor since the last tending. It lets a user
    /// have only `ulimit -n` of them on their way, so the next hello would fail too.
    has_too_many_in_flight: bool,
    /// Links that are lost and not yet torn down, with the reason.
    to_tear_down: Vec<(Rank, String)>,
    arming: Arming,
}

impl Shm {
    /// Starts to listen as rank `rank` of `size`.
    pub fn new(rank: Rank, size: u32) -> io::Result<Self> {
        Self::with_private_channels(rank, size, PRIVATE_CHANNELS)
    }

    /// As [`new`](Self::new), for a rank that sends through at most `most` private channels and
    /// receives through twice as many. All ranks of a job must give the same number.
    pub fn with_private_channels(rank: Rank, size: u32, most: usize) -> io::Result<Self> {
        let epoll = kernel_sim::descriptor::epoll()?;
        let slots = MAX_PEERS.min(size as usize);
        let file = sealed_memfd("devmpi-outbox", Outbox::size_for(slots))?;
        let outbox = SharedOutbox::new(&file)?;
        Ok(Self {
            rank,
            size,
            listener: Listener::open(&epoll, size)?,
            epoll,
            pool: SharedPool::new(Pool::new(outbox.clone())),
            outbox,
            outbox_file: Private::new(|| io::Result::Ok(file))?,
            links: PeerMap::default(),
            polled: Vec::new(),
            ready: Vec::new(),
            private: PrivateChannels::new(most),
            channels_left: Arc::new(most.saturating_mul(2).into()),
            is_small_job: size as usize <= most / 2,
            ungreeted: Vec::new(),
            has_too_many_in_flight: false,
            to_tear_down: Vec::new(),
            arming: Arming::new(),
        })
    }

    /// The peers that this rank sends to through private channels now.
    pub fn private_peers(&self) -> Vec<Rank> {
        let has_channel = |link: &Link| {
            link.outbound
                .as_ref()
                .is_some_and(|it| it.channel.is_some())
        };
        let links = self.links.iter().filter(|(_, link)| has_channel(link));
        links.map(|(peer, _)| peer).collect()
    }

    #[inline]
    fn link(&mut self, peer: Rank) -> &mut Link {
        let index = self.links.count();
        self.links
            .get_or_insert_with(peer, || Link::new(peer, index))
    }

    /// Has polls visit a link for as long as it needs them.
    #[inline]
    fn schedule(&mut self, peer: Rank) {
        let link = self.link(peer);
        if !std::mem::replace(&mut link.is_polled, true) {
            let index = link.index;
            self.polled.push(index);
        }
    }

    #[inline(never)]
    fn schedule_ready_links(&mut self) {
        let mut ready = std::mem::take(&mut self.ready);
        self.outbox.take_ready(self.links.count(), &mut ready);
        for index in ready.drain(..) {
            let peer = self.links.at(index).peer;
            self.await_hello(peer);
            self.schedule(peer);
        }
        self.ready = ready;
    }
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
        // A peer that has called already needs no second socket.
        self.admit();
        self.greet(peer, Some(Address::parse(address).expect("it is reached")));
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

    fn send_with(
        &mut self,
        peer: Rank,
        header: Header,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> bool {
        let outbound = (self.links.get_mut(peer)).and_then(|link| link.outbound.as_mut());
        outbound.is_some_and(|outbound| {
            outbound.push(pipe::ring_for(len), header, len, |into| {
                fill(into);
                kind::MESSAGE
            })
        })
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
        self.schedule(peer);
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
        self.private.is_oversubscribed = is_oversubscribed;
        self.private.choose_laps(&mut self.links);
    }

    fn poll(&mut self, tend: bool, completions: &mut dyn Completions) -> bool {
        let mut busy = tend && self.tend(completions);
        if self.outbox.has_ready(self.links.count()) {
            self.schedule_ready_links();
            busy = true;
        }
        let mut at = 0;
        while let Some(&index) = self.polled.get(at) {
            let link = self.links.at(index);
            busy |= link.poll(completions);
            if link.needs_polling() {
                at += 1;
            } else {
                link.is_polled = false;
                self.polled.swap_remove(at);
            }
        }
        busy
    }

    fn arm(&mut self) -> Option<Duration> {
        self.outbox.announce_sleep();
        let mut retry = self.pool.lock().announce_sleep();
        retry |= !self.ungreeted.is_empty() || !self.to_tear_down.is_empty();
        let mut flags = Raised::default();
        for &index in &self.polled {
            let link = self.links.at(index);
            retry |= link.transfers.could_take_over();
            let consumer = link.inbound.as_ref().and_then(|it| it.channel.as_ref());
            flags.raise(consumer.map(Consumer::sleep_flag));
        }
        for index in self.private.holders() {
            let outbound = self.links.at(index).outbound.as_mut();
            flags.raise(outbound.and_then(|it| it.channel.as_mut()?.sleep_flag()));
        }
        let limit = self.arming.arm(flags);
        let handshakes = self.listener.acceptor.longest_sleep();
        let limit = retry.then_some(RETRY).or(limit);
        limit.into_iter().chain(handshakes).min()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.0.as_fd())
    }
}
