//! The driver's transport: an RC queue pair for each peer, with one pool of receives and one
//! completion queue for them all.
#![allow(unsafe_code)]

use super::abi::ibv_wc;
use super::completion::CompletionQueue;
use super::control::{Control, FAILED, LAST, PeerEvent, READY, broken_protocol, to_json};
use super::device::Event;
use super::link::{DEPTH, Link, work};
use super::memory::Registry;
use super::outbox::kind;
use super::pool::{Pool, RECEIVES};
use super::site::Site;
use super::{BODY, Error, Result};
use kernel_sim::memory::Source;
use kernel_sim::open::Options;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError, Transport};
use kernel_sim::{PeerMap, Rank, wait};
use nix::sys::epoll::{EpollEvent, EpollFlags};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use tcp::{Tcp, closing};

/// The completion queue starts with room for at most this many links, and grows.
const FIRST_LINKS: u32 = 128;
const RETRY: Duration = Duration::from_millis(1);
/// The longest wait for a stopped queue pair to give back its receives. Some cards never say.
const FLUSH_TIME: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Links {
    /// Empty if the link could not be made, or has been torn down.
    all: PeerMap<Option<Link>>,
    /// The peer of each queue pair's number.
    peers: BTreeMap<u32, Rank>,
    /// Those that may have something to send.
    active: Vec<Rank>,
}

impl Links {
    #[inline]
    fn get(&mut self, peer: Rank) -> Option<&mut Link> {
        self.all.get_mut(peer)?.as_mut()
    }

    #[inline]
    fn activate(&mut self, peer: Rank) -> Option<&mut Link> {
        let link = self.all.get_mut(peer)?.as_mut()?;
        if !std::mem::replace(&mut link.is_active, true) {
            self.active.push(peer);
        }
        Some(link)
    }
}

/// The transport over a verbs card.
pub struct Verbs {
    rank: Rank,
    /// First, so that a peer hears that we close before its card finds us gone.
    control: Control,
    /// Before the pool, which their queue pairs use.
    links: Links,
    pool: Pool,
    queue: Arc<CompletionQueue>,
    /// Completions that are polled, and how many of them have been taken.
    entries: Vec<ibv_wc>,
    taken: usize,
    registry: Registry,
    site: Site,
    /// The peers whose loss has been reported.
    lost: BTreeSet<Rank>,
    /// Why the card is of no more use.
    broken: Option<Error>,
    epoll: kernel_sim::descriptor::Epoll,
    is_armed: bool,
    peer_timeout: Duration,
}

/// A queue for the first links of a job of `size`, or for all if the card cannot enlarge one.
fn completion_queue(site: &Site, size: u32) -> Result<Arc<CompletionQueue>> {
    let with_room_for = |links: u32| {
        let entries = links.saturating_mul(DEPTH).saturating_add(RECEIVES);
        CompletionQueue::new(&site.device, entries.min(site.device.attributes.max_cqe))
    };
    let can_grow = |probe: Arc<CompletionQueue>| probe.reserve(probe.capacity() + 1).is_ok();
    match size > FIRST_LINKS && can_grow(with_room_for(0)?) {
        true => with_room_for(FIRST_LINKS),
        false => with_room_for(size),
    }
}

impl Verbs {
    /// Opens the port that `options` choose, and starts to listen as rank `rank` of `size`.
    pub fn new(rank: Rank, size: u32, options: &Options) -> io::Result<Self> {
        let site = super::choice::rails(options)
            .map_err(io::Error::other)?
            .remove(0);
        let queue = completion_queue(&site, size).map_err(io::Error::other)?;
        let tcp = Tcp::new(rank, size, options)?;
        let epoll = kernel_sim::descriptor::epoll()?;
        let ours = [queue.as_fd(), site.device.as_fd()];
        for descriptor in tcp.descriptor().into_iter().chain(ours) {
            epoll.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        Ok(Self {
            rank,
            links: Links::default(),
            pool: Pool::new(&site.device).map_err(io::Error::other)?,
            queue,
            entries: Vec::new(),
            taken: 0,
            registry: Registry::new(site.device.clone()),
            site,
            control: Control::new(tcp),
            lost: BTreeSet::new(),
            broken: None,
            epoll,
            is_armed: false,
            peer_timeout: options.peer_timeout,
        })
    }

    fn make_link(&mut self, peer: Rank) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)?;
        let links = self.links.peers.len() as u32 + 1;
        self.queue.reserve(RECEIVES + links * DEPTH)?;
        let link = Link::new(peer, &self.site, &self.queue, &self.pool, self.peer_timeout)?;
        link.say_hello(&self.site, &mut self.control);
        self.links.peers.insert(link.pair().number(), peer);
        *self.links.all.get_or_insert_with(peer, || None) = Some(link);
        Ok(())
    }

    /// Takes a batch of completions, or fewer if `completions` asks. Returns how many.
    #[inline]
    fn take_entries(&mut self, completions: &mut dyn Completions) -> usize {
        if self.taken == self.entries.len() {
            self.taken = 0;
            if let Err(error) = self.queue.poll(&mut self.entries) {
                self.fail_all(error);
            }
        }
        let (before, mut wants_more) = (self.taken, true);
        while wants_more && let Some(entry) = self.entries.get(self.taken) {
            self.taken += 1;
            let (kind, detail) = (entry.wr_id >> 32, entry.wr_id as u32);
            // SAFETY: only the pool posts with such an id, and `taken` has passed this entry.
            let frame = (kind == work::RECEIVE).then(|| unsafe { self.pool.take(entry) });
            let peer = match frame {
                Some(_) => self.links.peers.get(&entry.qp_num).copied(),
                None => Some(detail),
            };
            let Some((peer, link)) = peer.and_then(|it| Some((it, self.links.activate(it)?)))
            else {
                continue;
            };
            let result = self.queue.outcome(entry).and_then(|()| {
                match frame {
                    Some(frame) => wants_more = link.take(frame, completions)?,
                    // SAFETY: the id names this link, and `taken` has passed this entry.
                    None => unsafe { link.completed(kind) },
                }
                Ok(())
            });
            self.control.events.check(peer, result);
        }
        self.taken - before
    }

    /// Takes every completion that was waiting when this was called.
    fn drain(&mut self, completions: &mut dyn Completions) {
        let mut most = self.queue.capacity() as usize + self.entries.len();
        while let taken @ 1.. = self.take_entries(completions)
            && taken < most
        {
            most -= taken;
        }
    }

    #[cold]
    fn fail_all(&mut self, error: Error) {
        for &peer in self.links.peers.values() {
            self.control.events.check(peer, Err(error.clone()));
        }
        self.broken = Some(error);
    }

    /// A queue pair with no work of its own fails without a completion, so only these tell.
    #[cold]
    fn take_card_events(&mut self) {
        while let Some(event) = self.site.device.next_event() {
            match event {
                Event::Broken(why) => self.fail_all(why),
                Event::Failed(number, why) => {
                    if let Some(&peer) = self.links.peers.get(&number) {
                        self.control.events.check(peer, Err(why));
                    }
                }
                Event::Flushed(number) => {
                    let peer = self.links.peers.get(&number).copied();
                    if let Some(link) = peer.and_then(|peer| self.links.get(peer)) {
                        link.is_flushed = true;
                    }
                }
            }
        }
    }

    #[inline]
    fn refill(&mut self) {
        if let Err(error) = self.pool.refill() {
            self.fail_all(error);
        }
    }

    /// The slow chores, and the only system calls of ours. Returns whether anything happened.
    #[cold]
    fn tend(&mut self) -> bool {
        self.registry.sweep();
        self.take_card_events();
        // An event disarms the queue, so it must end the sleep that was announced.
        let woken = self.is_armed && self.queue.take_events();
        self.is_armed &= !woken;
        self.control.poll() | woken
    }

    /// Acts on the peers' events. The card's completions are older, and losses come last.
    #[cold]
    fn take_peer_events(&mut self, completions: &mut dyn Completions) {
        // A queue pair may have failed because its peer closed, which the peer says here.
        self.control.poll();
        self.drain(completions);
        let mut losses = Vec::new();
        while let Some((peer, event)) = self.control.events.0.pop_front() {
            if let PeerEvent::Hello(hello) = &event {
                self.connect(peer, &hello.control);
            }
            match (event, self.links.activate(peer)) {
                (PeerEvent::Failed(Error(why)), _) => losses.push((true, peer, why)),
                (PeerEvent::Lost(why), _) => losses.push((false, peer, why)),
                (PeerEvent::Hello(hello), Some(link)) => match link.answer(&self.site, &hello) {
                    Ok(()) => self.control.send(peer, READY, []),
                    failure => self.control.events.check(peer, failure),
                },
                (PeerEvent::Ready, Some(link)) => link.peer_is_ready = true,
                (PeerEvent::Last(header), _) if !self.lost.contains(&peer) => {
                    completions.received(peer, header, &[]);
                }
                _ => self.control.events.check(peer, Err(broken_protocol())),
            }
        }
        // The peer's own reason says more than our card's.
        losses.sort_by_key(|&(is_ours, ..)| is_ours);
        for (is_ours, peer, why) in losses {
            if self.lost.insert(peer) {
                if is_ours {
                    self.control.send(peer, FAILED, &*why);
                }
                self.tear_down(peer, completions);
                completions.lost(peer, &why);
            }
        }
    }

    fn tear_down(&mut self, peer: Rank, completions: &mut dyn Completions) {
        if let Some(link) = self.links.get(peer) {
            // Destroying a queue pair may discard its completions, and their receives with them.
            link.pair().stop();
            wait::retry(FLUSH_TIME, || {
                self.take_card_events();
                (self.links.get(peer).is_none_or(|it| it.is_flushed)).then_some(())
            });
            self.drain(completions);
        }
        if let Some(link) = self.links.all.get_or_insert_with(peer, || None).take() {
            self.links.peers.remove(&link.pair().number());
            link.tear_down(completions);
        }
    }

    /// Lets the active links send what they can. Returns whether a pull ended.
    #[inline]
    fn advance(&mut self, completions: &mut dyn Completions) -> bool {
        let mut ended = false;
        for peer in self.links.active.drain(..) {
            if let Some(Some(link)) = self.links.all.get_mut(peer) {
                ended |= link.advance(&mut self.control.events, completions);
                link.is_active = false;
            }
        }
        ended
    }

    /// Works towards closing, and lists the frames and control messages that live peers still lack.
    fn deliver(&mut self) -> Vec<(Rank, usize)> {
        self.tend();
        self.drain(&mut Discard);
        // A peer that is closing too needs receives.
        self.refill();
        for (peer, event) in std::mem::take(&mut self.control.events.0) {
            match event {
                PeerEvent::Failed(Error(why)) if self.lost.insert(peer) => {
                    self.control.send(peer, FAILED, &*why);
                }
                PeerEvent::Lost(_) => {
                    self.lost.insert(peer);
                    self.control.events.0.push_back((peer, event));
                }
                _ => {}
            }
        }
        let links = self
            .links
            .all
            .iter()
            .filter(|it| !self.lost.contains(&it.0));
        let frames =
            links.filter_map(|(peer, it)| Some((peer, it.as_ref()?.outbox.unacknowledged())));
        let events = self.control.unsent().map(|peer| (peer, 1));
        frames.chain(events).filter(|it| it.1 > 0).collect()
    }
}

impl Transport for Verbs {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn address(&self) -> String {
        self.control.tcp.address()
    }

    /// Cards that turn out not to reach each other are an error, and no reason to use TCP.
    fn reaches(&self, address: &str) -> bool {
        self.control.tcp.reaches(address)
    }

    fn connect(&mut self, peer: Rank, address: &str) {
        if self.links.all.get(peer).is_some() {
            return;
        }
        self.links.all.get_or_insert_with(peer, || None);
        self.control.tcp.connect(peer, address);
        let made = self.make_link(peer);
        self.control.events.check(peer, made);
    }

    fn send_limit(&self) -> usize {
        BODY
    }

    fn send(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        self.send_from(peer, header, bytes.into())
    }

    fn send_from(&mut self, peer: Rank, header: Header, bytes: Source) -> bool {
        self.links
            .activate(peer)
            .is_some_and(|link| link.is_open() && link.outbox.push(kind::MESSAGE, header, bytes))
    }

    fn offer(&mut self, peer: Rank, header: Header, source: Transfer) -> Result<(), Transfer> {
        match self.links.activate(peer) {
            Some(link) => link.offer(&mut self.registry, header, source),
            None => Err(source),
        }
    }

    fn pull(&mut self, peer: Rank, offer: Offer, sink: Transfer) {
        let link = self.links.activate(peer).expect("the peer is not lost");
        link.pull(&mut self.registry, offer, sink);
    }

    fn say_last(&mut self, header: Header) -> bool {
        self.control.poll();
        let events = self.control.events.0.iter();
        let connecting = events
            .filter(|it| matches!(it.1, PeerEvent::Hello(_)))
            .map(|it| it.0);
        for peer in BTreeSet::from_iter(connecting.chain(self.links.peers.values().copied())) {
            match self.links.activate(peer).filter(|link| link.is_open()) {
                Some(link) => link.outbox.push_last(kind::MESSAGE, header),
                None => self.control.send(peer, LAST, to_json(&header)),
            }
        }
        true
    }

    fn batches(&self) -> bool {
        true
    }

    fn flush(&mut self) {
        for &peer in &self.links.active {
            if let Some(Some(link)) = self.links.all.get_mut(peer) {
                link.post(&mut self.control.events);
            }
        }
    }

    fn poll(&mut self, tend: bool, completions: &mut dyn Completions) -> bool {
        let mut busy = tend && self.tend();
        busy |= self.take_entries(completions) > 0;
        if !self.control.events.0.is_empty() {
            self.take_peer_events(completions);
            busy = true;
        }
        busy |= self.advance(completions);
        self.refill();
        busy
    }

    fn arm(&mut self) -> Option<Duration> {
        self.is_armed = true;
        let retry = self.queue.arm().err().map(|_| RETRY);
        let news = (!self.control.events.0.is_empty()).then_some(Duration::ZERO);
        [retry, news, self.control.tcp.arm()]
            .into_iter()
            .flatten()
            .min()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.0.as_fd())
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let mut links = self.links.all.iter();
        let agreed = links.find_map(|(_, link)| link.as_ref()?.gid);
        [self.site.settings(agreed), self.control.tcp.settings()].concat()
    }
}

/// Takes the completions that come too late for anybody.
struct Discard;

impl Completions for Discard {
    fn received(&mut self, _: Rank, _: Header, _: &[u8]) -> bool {
        true
    }

    fn offered(&mut self, _: Rank, _: Header, _: Offer) {}

    fn transferred(&mut self, _: Transfer, _: Result<Path, TransferError>) {}

    fn lost(&mut self, _: Rank, _: &str) {}
}

impl Drop for Verbs {
    /// A card delivers only while its queue pair lives. So this waits until each peer's card has
    /// taken all our frames, or the peer is lost.
    fn drop(&mut self) {
        for link in self.links.all.values_mut().flatten() {
            if link.is_open() {
                link.outbox.close();
                link.post(&mut self.control.events);
            }
        }
        closing::linger(self.rank, self.peer_timeout, || self.deliver());
    }
}
