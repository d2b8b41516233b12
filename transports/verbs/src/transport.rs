//! The driver's transport: an RC queue pair for each peer, with one pool of receives and one
//! completion queue for them all.
#![allow(unsafe_code)]

use super::abi::ibv_wc;
use super::access::{Staging, expose};
use super::blocks::Supply;
use super::control::{Control, FAILED, LAST, PeerEvent, READY, broken_protocol, to_json};
use super::device::Event;
use super::frame::kind;
use super::link::{DEPTH, Link, work};
use super::links::Links;
use super::memory::{Pinned, lockable_bytes};
use super::pool::Pool;
use super::queues::{STRIPING_LINKS, open_rails};
use super::rail::Rail;
use super::registry::Registry;
use super::{BODY, Error, MESSAGE_BYTES, Result};
use kernel_sim::memory::{Sink, Source};
use kernel_sim::open::Options;
use kernel_sim::transport::{
    Completions, Header, Offer, Path, Rdma, RdmaWork, Transfer, TransferError, Transport,
};
use kernel_sim::{Rank, wait};
use nix::sys::epoll::{EpollEvent, EpollFlags};
use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use tcp::{Tcp, closing};

/// This many peers get a full window of credit before they have shown a need for it.
const FAVOURED_LINKS: u32 = 4;
const RETRY: Duration = Duration::from_millis(1);
/// The longest wait for a stopped queue pair to give back its receives. Some cards never say.
const FLUSH_TIME: Duration = Duration::from_millis(20);

/// The transport over verbs cards.
pub struct Verbs {
    rank: Rank,
    /// First, so that a peer hears that we close before its card finds us gone.
    control: Control,
    /// Before the pool, which their queue pairs use.
    links: Links,
    pool: Pool,
    rails: Vec<Rail>,
    /// The first rail's completions that are polled, and how many of them have been taken.
    entries: Vec<ibv_wc>,
    taken: usize,
    /// Those of a further rail.
    further_entries: Vec<ibv_wc>,
    registry: Registry,
    supply: Supply,
    /// Made on first use.
    staging: Option<Staging>,
    /// Holds a message that is to be cut into frames, while it is made.
    scratch: Vec<u8>,
    /// The peers whose loss has been reported.
    lost: BTreeSet<Rank>,
    /// Why the card is of no more use.
    broken: Option<Error>,
    epoll: kernel_sim::descriptor::Epoll,
    is_armed: bool,
    /// Whether the caller has asked about frames that may have no completion on its way.
    awaits_delivery: Cell<bool>,
    peer_timeout: Duration,
}

impl Verbs {
    /// Opens the ports that `options` choose, and starts to listen as rank `rank` of `size`.
    pub fn new(rank: Rank, size: u32, options: &Options) -> io::Result<Self> {
        // The pool, the blocks and the cache could each do with less, so each has only a share.
        let share = lockable_bytes() / 4;
        let (rails, pool) = open_rails(options, size, share).map_err(io::Error::other)?;
        let tcp = Tcp::new(rank, size, options)?;
        let epoll = kernel_sim::descriptor::epoll()?;
        let ours = (rails.iter()).flat_map(|it| [it.queue.as_fd(), it.site.device.as_fd()]);
        for descriptor in tcp.descriptor().into_iter().chain(ours) {
            // Two ports of one card share its events.
            match epoll.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0)) {
                Ok(()) | Err(nix::Error::EEXIST) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let cards = Vec::from_iter(rails.iter().map(|it| it.site.device.clone()));
        Ok(Self {
            rank,
            links: Links::default(),
            pool,
            rails,
            entries: Vec::new(),
            taken: 0,
            further_entries: Vec::new(),
            supply: Supply::new(cards[0].clone(), share),
            registry: Registry::new(cards, share),
            staging: None,
            scratch: Vec::new(),
            control: Control::new(tcp),
            lost: BTreeSet::new(),
            broken: None,
            epoll,
            is_armed: false,
            awaits_delivery: Cell::new(false),
            peer_timeout: options.peer_timeout,
        })
    }

    fn make_link(&mut self, peer: Rank) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)?;
        let links = self.links.peers.len() as u32 + 1;
        (self.rails[0].queue).reserve(self.pool.capacity() + links * DEPTH)?;
        // A lost peer's completions may still be in a further rail's queue.
        let ever = links + self.lost.len() as u32;
        let rails = if ever <= STRIPING_LINKS {
            &self.rails
        } else {
            &self.rails[..1]
        };
        let is_favoured = links <= FAVOURED_LINKS;
        let mut link = Link::new(peer, rails, &mut self.pool, is_favoured, self.peer_timeout)?;
        self.pool.refill()?;
        link.say_hello(rails, &mut self.control);
        self.links.peers.insert(link.pair().number(), peer);
        *self.links.all.get_or_insert_with(peer, || None) = Some(link);
        Ok(())
    }

    /// Takes a batch of the first rail's completions, or fewer if `completions` asks. Returns how
    /// many.
    #[inline]
    fn take_entries(&mut self, completions: &mut dyn Completions) -> usize {
        if self.taken == self.entries.len() {
            self.taken = 0;
            if let Err(error) = self.rails[0].queue.poll(&mut self.entries) {
                self.fail_all(error);
            }
        }
        let (before, mut wants_more) = (self.taken, true);
        while wants_more && let Some(entry) = self.entries.get(self.taken) {
            self.taken += 1;
            let (kind, detail) = (entry.wr_id >> 32, entry.wr_id as u32);
            // SAFETY: only the pool posts with such an id, and `taken` has passed this entry.
            let slot = (kind == work::RECEIVE).then(|| unsafe { self.pool.take(entry) });
            let peer = match slot {
                Some(_) => self.links.peers.get(&entry.qp_num).copied(),
                None => Some(detail),
            };
            let Some((peer, link)) = peer.and_then(|it| Some((it, self.links.activate(it)?)))
            else {
                continue;
            };
            // SAFETY: the entry is a success of this link's, and `taken` has passed it.
            let result = self.rails[0].queue.outcome(entry).and_then(|()| unsafe {
                match slot {
                    Some(slot) => wants_more = link.take(entry, slot, completions)?,
                    None => link.completed(0, kind),
                }
                Ok(())
            });
            self.control.events.check(peer, result);
        }
        self.taken - before
    }

    /// Takes a batch of completions from each further rail, and returns whether there were any.
    #[inline]
    fn take_further_entries(&mut self) -> bool {
        let mut has_any = false;
        for rail in 1..self.rails.len() {
            if let Err(error) = self.rails[rail].queue.poll(&mut self.further_entries) {
                self.fail_all(error);
            }
            for entry in &self.further_entries {
                has_any = true;
                let (kind, peer) = (entry.wr_id >> 32, entry.wr_id as u32);
                match (
                    self.links.activate(peer),
                    self.rails[rail].queue.outcome(entry),
                ) {
                    // SAFETY: the entry is a success of this link's, and the next poll replaces it.
                    (Some(link), Ok(())) => unsafe { link.completed(rail, kind) },
                    (Some(_), failure) if kind != work::PROBE => {
                        self.control.events.check(peer, failure)
                    }
                    _ => {}
                }
            }
        }
        has_any
    }

    /// Takes every completion that was waiting when this was called.
    fn drain(&mut self, completions: &mut dyn Completions) {
        let mut most = self.rails[0].queue.capacity() as usize + self.entries.len();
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
        let first = self.rails[0].site.device.clone();
        // A further rail has only our own work, whose completions report on its queue pairs.
        for rail in 1..self.rails.len() {
            let card = self.rails[rail].site.device.clone();
            while !Arc::ptr_eq(&card, &first)
                && let Some(event) = card.next_event()
            {
                if let Event::Broken(why) = event {
                    self.fail_all(why);
                }
            }
        }
        while let Some(event) = first.next_event() {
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
        if self.awaits_delivery.take() {
            self.ask_for_completions();
        }
        self.take_card_events();
        // An event disarms the queue, so it must end the sleep that was announced.
        let take_events = |woken, rail: &Rail| rail.queue.take_events() | woken;
        let woken = self.is_armed && self.rails.iter().fold(false, take_events);
        self.is_armed &= !woken;
        self.control.poll() | woken
    }

    /// Posts all frames, and sees to it that completions say when they have arrived.
    fn ask_for_completions(&mut self) {
        for link in self.links.all.values_mut().flatten() {
            if link.is_open() {
                link.outbox.ask_for_completion();
                link.post(&mut self.control.events);
            }
        }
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
                (PeerEvent::Hello(hello), Some(link)) => match link.answer(&self.rails, &hello) {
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
            link.tear_down(&mut self.pool, &mut self.supply, completions);
        }
    }

    /// Lets the active links send what they can. Returns whether a pull ended.
    #[inline]
    fn advance(&mut self, completions: &mut dyn Completions) -> bool {
        // Frames carry credit, so the receives that it stands for are posted first.
        (self.links).for_each_active(|link| link.widen_window(&mut self.pool));
        self.refill();
        let mut ended = false;
        for peer in self.links.active.drain(..) {
            if let Some(Some(link)) = self.links.all.get_mut(peer) {
                ended |= link.advance(&mut self.supply, &mut self.control.events, completions);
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
        let frames = (self.links.unacknowledged()).filter(|it| !self.lost.contains(&it.0));
        let events = self.control.unsent().map(|peer| (peer, 1));
        frames.chain(events).collect()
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
        MESSAGE_BYTES
    }

    fn send(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        self.send_from(peer, header, bytes.into())
    }

    fn send_from(&mut self, peer: Rank, header: Header, bytes: Source) -> bool {
        self.links
            .activate(peer)
            .is_some_and(|link| link.is_open() && link.outbox.push_message(header, bytes))
    }

    fn send_with(
        &mut self,
        peer: Rank,
        header: Header,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> bool {
        let Some(Link { outbox, .. }) = self.links.activate(peer).filter(|it| it.is_open()) else {
            return false;
        };
        if len > outbox.longest_body() {
            if !outbox.has_room(len.div_ceil(BODY)) {
                return false;
            }
            self.scratch.resize(len, 0);
            fill(&mut self.scratch);
            return outbox.push_message(header, self.scratch[..].into());
        }
        let has_room = outbox.has_room_for(len);
        if has_room {
            fill(outbox.body(len));
            outbox.seal(kind::MESSAGE, header, len);
        }
        has_room
    }

    fn offer(&mut self, peer: Rank, header: Header, source: Transfer) -> Result<(), Transfer> {
        match self.links.activate(peer) {
            Some(link) => link.offer(&mut self.registry, header, source),
            None => Err(source),
        }
    }

    fn pull(&mut self, peer: Rank, offer: Offer, sink: Transfer) {
        let link = self.links.activate(peer).expect("the peer is not lost");
        link.pull(&mut self.registry, &mut self.supply, offer, sink);
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some(self)
    }

    fn say_last(&mut self, header: Header) -> bool {
        self.control.poll();
        let events = self.control.events.0.iter();
        let connecting = events
            .filter(|it| matches!(it.1, PeerEvent::Hello(_)))
            .map(|it| it.0);
        for peer in BTreeSet::from_iter(connecting.chain(self.links.peers.values().copied())) {
            match self.links.activate(peer).filter(|link| link.is_open()) {
                Some(link) => link.outbox.push_last(header),
                None => self.control.send(peer, LAST, to_json(&header)),
            }
        }
        true
    }

    fn batches(&self) -> bool {
        true
    }

    fn flush(&mut self) {
        (self.links).for_each_active(|link| link.post(&mut self.control.events));
    }

    fn has_undelivered(&self) -> bool {
        let has_any = self.links.unacknowledged().next().is_some();
        self.awaits_delivery.set(has_any);
        has_any
    }

    fn poll(&mut self, tend: bool, completions: &mut dyn Completions) -> bool {
        let mut busy = tend && self.tend();
        busy |= self.take_entries(completions) > 0;
        busy |= self.take_further_entries();
        if !self.control.events.0.is_empty() {
            self.take_peer_events(completions);
            busy = true;
        }
        self.advance(completions) | busy
    }

    fn arm(&mut self) -> Option<Duration> {
        self.is_armed = true;
        let retry = self.rails.iter().try_for_each(|it| it.queue.arm());
        let retry = retry.err().map(|_| RETRY);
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
        let mut settings = self.rails[0].site.settings(agreed);
        if self.rails.len() > 1 {
            let names = Vec::from_iter(self.rails.iter().map(|it| it.site.to_string()));
            settings.push(("rails", names.join(",")));
        }
        [settings, self.control.tcp.settings()].concat()
    }
}

impl Rdma for Verbs {
    unsafe fn expose(&mut self, bytes: Sink) -> Option<(u64, Box<dyn Any>)> {
        // SAFETY: passed on.
        unsafe { expose(&self.rails[0].site.device, bytes) }
    }

    fn is_connected(&mut self, peer: Rank) -> bool {
        self.links.get(peer).is_some_and(|link| link.is_open())
    }

    fn start(&mut self, peer: Rank, key: u64, work: RdmaWork) -> bool {
        if self.staging.is_none() {
            let buffer = Pinned::new(&self.rails[0].site.device, RdmaWork::MAX_BYTES, 0);
            self.staging = buffer.ok().map(|buffer| Staging { buffer, peer });
        }
        let Some(staging) = &mut self.staging else {
            return false;
        };
        assert!(
            self.links
                .get(staging.peer)
                .is_none_or(|it| !it.is_accessing)
        );
        let Some(link) = self.links.get(peer).filter(|link| link.is_open()) else {
            return false;
        };
        staging.peer = peer;
        let batch = staging.prepare(work::id(work::ACCESS, peer), key, work);
        // SAFETY: the buffer outlives the links, and nothing touches it while one is accessing.
        self.control
            .events
            .check(peer, unsafe { link.access(batch) });
        true
    }

    fn finish(&mut self, fetched: Sink) -> bool {
        let is_done = |it: &&Staging| self.links.get(it.peer).is_some_and(|it| !it.is_accessing);
        let len = fetched.source().len();
        // SAFETY: the card is done with the buffer.
        let copy = |it: &Staging| fetched.copy_from(unsafe { it.buffer.bytes(0, len) });
        self.staging.as_ref().filter(is_done).map(copy).is_some()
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
        self.ask_for_completions();
        closing::linger(self.rank, self.peer_timeout, || self.deliver());
    }
}
