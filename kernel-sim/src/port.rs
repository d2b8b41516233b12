//! An endpoint's transports behind one completion queue, and the choice among them for each peer.

use crate::memory::{Payload, Source};
use crate::transport::{
    Completions, Header, MIN_SEND_LIMIT, Offer, OneSided, Rdma, Transfer, Transport,
};
use crate::wait::{Sleeper, Waiter};
use crate::{PeerMap, Rank, clock};
use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// Looks up a rank's [`Port::card`], or says why it cannot.
pub type Directory = Box<dyn FnMut(Rank) -> Result<String, String> + Send>;

/// Polls of a spin between looks at the clock. Any other poll may be the first for a long time.
const POLLS_PER_LOOK: u32 = 16;

/// One rank's queue pairs. Each is made on first use, over the first transport that reaches the
/// peer. [`Transport`] has the rules for sends, offers and pulls.
pub struct Port {
    rank: Rank,
    size: u32,
    transports: Vec<Box<dyn Transport>>,
    /// After `transports`, so that it is dropped once they have closed.
    attached: Vec<Box<dyn Send>>,
    directory: Directory,
    /// The index of each peer's transport; none if the peer cannot be reached.
    routes: PeerMap<Option<usize>>,
    unreported: Vec<(Rank, String)>,
    polls_until_look: u32,
    tended_at: u64,
    waiter: Waiter,
    /// What the transports were last told.
    is_oversubscribed: bool,
    /// Whether a transport in use [batches](Transport::batches).
    batches: bool,
}

thread_local!(static IS_ABORTING: Cell<bool> = const { Cell::new(false) });

impl Port {
    /// Makes rank `rank` of `size` from its transports, best first.
    pub fn new(
        rank: Rank,
        size: u32,
        transports: Vec<Box<dyn Transport>>,
        directory: Directory,
    ) -> Self {
        Self {
            rank,
            size,
            transports,
            attached: Vec::new(),
            directory,
            routes: PeerMap::default(),
            unreported: Vec::new(),
            polls_until_look: 0,
            tended_at: 0,
            waiter: Waiter::default(),
            is_oversubscribed: false,
            batches: false,
        }
    }

    /// Makes a port of each list of transports, all in this process and known to each other.
    pub fn introduce(transports: Vec<Vec<Box<dyn Transport>>>) -> Vec<Self> {
        let cards: std::sync::Arc<[String]> = transports.iter().map(|t| Self::card(t)).collect();
        let ports = transports.into_iter().zip(0..).map(|(transports, rank)| {
            let (cards, size) = (cards.clone(), cards.len() as u32);
            let directory = move |peer: Rank| Ok(cards[peer as usize].clone());
            Self::new(rank, size, transports, Box::new(directory))
        });
        ports.collect()
    }

    /// What peers need in order to reach a port with these transports. Keep it within the job.
    pub fn card(transports: &[Box<dyn Transport>]) -> String {
        let entries = transports.iter();
        let entries = entries.map(|t| format!("{}={}", t.name(), t.address()));
        entries.collect::<Vec<_>>().join(" ")
    }

    /// Keeps `resource` until the transports have closed, and then drops it: for what a host must
    /// end last, such as its membership of a job.
    pub fn attach(&mut self, resource: impl Send + 'static) {
        self.attached.push(Box::new(resource));
    }

    /// Closes the transports of a process that has failed. The port must not be used again.
    pub fn abort(&mut self) {
        IS_ABORTING.set(true);
        self.transports.clear();
        IS_ABORTING.set(false);
    }

    /// Whether this thread is in [`abort`](Self::abort). A transport's drop must then not wait
    /// without end for a live peer, since the launcher learns of the failure only from the exit.
    pub fn is_aborting() -> bool {
        IS_ABORTING.get()
    }

    /// This port's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks in the job.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The transport to another rank, connected on first use. If there is none, a poll soon
    /// reports the peer as lost.
    #[inline(always)]
    pub fn route(&mut self, peer: Rank) -> Option<&mut dyn Transport> {
        let index = match self.routes.get(peer) {
            Some(&known) => known,
            None => self.connect(peer),
        };
        Some(self.transports[index?].as_mut())
    }

    #[cold]
    fn connect(&mut self, peer: Rank) -> Option<usize> {
        let chosen = (self.directory)(peer).and_then(|card| self.connect_to(peer, &card));
        let index = chosen.map_err(|why| self.unreported.push((peer, why))).ok();
        *self.routes.get_or_insert_with(peer, || index)
    }

    fn connect_to(&mut self, peer: Rank, card: &str) -> Result<usize, String> {
        let entries = || card.split(' ').filter_map(|entry| entry.split_once('='));
        for (index, transport) in self.transports.iter_mut().enumerate() {
            let address = entries().find(|(name, _)| *name == transport.name());
            if let Some((_, address)) = address.filter(|(_, at)| transport.reaches(at)) {
                transport.connect(peer, address);
                self.batches |= transport.batches();
                return Ok(index);
            }
        }
        let ours: Vec<_> = self.transports.iter().map(|t| t.name()).collect();
        let theirs: Vec<_> = entries().map(|(name, _)| name).collect();
        let (ours, theirs) = (ours.join(", "), theirs.join(", "));
        Err(format!(
            "no transport reaches it (this rank has {ours}; that one has {theirs})"
        ))
    }

    /// See [`Transport::send`].
    #[inline(always)]
    pub fn send(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        self.route(peer)
            .is_some_and(|transport| transport.send(peer, header, bytes))
    }

    /// See [`Transport::prefers_offer`].
    #[inline(always)]
    pub fn prefers_offer(&mut self, peer: Rank, bytes: &[u8]) -> bool {
        bytes.len() >= MIN_SEND_LIMIT && self.route(peer).is_some_and(|it| it.prefers_offer(bytes))
    }

    /// See [`Transport::send_from`].
    #[inline(always)]
    pub fn send_from(&mut self, peer: Rank, header: Header, bytes: Source) -> bool {
        self.route(peer)
            .is_some_and(|transport| transport.send_from(peer, header, bytes))
    }

    /// See [`Transport::send_with`].
    #[inline(always)]
    pub fn send_with(
        &mut self,
        peer: Rank,
        header: Header,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> bool {
        self.route(peer)
            .is_some_and(|transport| transport.send_with(peer, header, len, fill))
    }

    /// See [`Transport::prefers_offer_from`].
    #[inline(always)]
    pub fn prefers_offer_from(&mut self, peer: Rank, bytes: Source) -> bool {
        bytes.len() >= MIN_SEND_LIMIT
            && (self.route(peer)).is_some_and(|it| it.prefers_offer_from(bytes))
    }

    /// See [`Transport::offer`].
    pub fn offer(&mut self, peer: Rank, header: Header, source: Transfer) -> Result<(), Transfer> {
        match self.route(peer) {
            Some(transport) => transport.offer(peer, header, source),
            None => Err(source),
        }
    }

    /// See [`Transport::pull`]. Gives the payload back if the peer cannot be reached.
    pub fn pull(&mut self, peer: Rank, offer: Offer, sink: Transfer) -> Result<(), Payload> {
        match self.route(peer) {
            Some(transport) => transport.pull(peer, offer, sink),
            None => return Err(sink.payload),
        }
        Ok(())
    }

    /// See [`Transport::one_sided`].
    #[inline(always)]
    pub fn one_sided(&mut self, peer: Rank) -> Option<&mut dyn OneSided> {
        self.route(peer)?.one_sided()
    }

    /// Whether a transport [maps memory](OneSided::maps_memory) between the ranks of a node.
    pub fn maps_memory(&mut self) -> bool {
        (self.transports.iter_mut()).any(|it| it.one_sided().is_some_and(|it| it.maps_memory()))
    }

    /// The first transport that has [`Transport::rdma`].
    pub fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.transports.iter_mut().find_map(|it| it.rdma())
    }

    /// Just before a drop, gives the connected peers a last empty message, as far as possible.
    pub fn say_last(&mut self, header: Header) {
        for (index, transport) in self.transports.iter_mut().enumerate() {
            if !transport.say_last(header) {
                for (peer, _) in self
                    .routes
                    .iter()
                    .filter(|(_, route)| **route == Some(index))
                {
                    transport.send(peer, header, &[]);
                }
            }
        }
    }

    /// See [`Transport::flush`].
    #[inline]
    pub fn flush(&mut self) {
        for transport in &mut self.transports {
            transport.flush();
        }
    }

    /// See [`Transport::has_undelivered`].
    pub fn has_undelivered(&self) -> bool {
        self.transports.iter().any(|it| it.has_undelivered())
    }

    /// See [`Transport::release`].
    #[inline(always)]
    pub fn release(&mut self) {
        if self.batches {
            self.transports.iter_mut().for_each(|it| it.release());
        }
    }

    /// Polls every transport. Returns whether anything happened.
    #[inline]
    pub fn poll(&mut self, completions: &mut dyn Completions) -> bool {
        let may_skip = std::mem::take(&mut self.waiter.spun) && self.polls_until_look > 0;
        let tend = !may_skip && self.look_up(completions);
        self.polls_until_look -= 1;
        let mut busy = false;
        for transport in &mut self.transports {
            busy |= transport.poll(tend, completions);
        }
        self.waiter.found_work |= busy;
        busy
    }

    /// Reports unreachable peers, and says whether the kernel has ticked since the last tending.
    fn look_up(&mut self, completions: &mut dyn Completions) -> bool {
        self.polls_until_look = POLLS_PER_LOOK;
        for (peer, why) in self.unreported.drain(..) {
            completions.lost(peer, &why);
        }
        if self.is_oversubscribed != self.waiter.is_oversubscribed() {
            self.is_oversubscribed = self.waiter.is_oversubscribed();
            (self.transports.iter_mut()).for_each(|it| it.set_crowded(self.is_oversubscribed));
        }
        let now = clock::coarse();
        let has_ticked = std::mem::replace(&mut self.tended_at, now) != now;
        if has_ticked {
            crate::memory::block::collapse_some(now);
        }
        has_ticked
    }
}

impl Sleeper for Port {
    #[inline]
    fn waiter(&mut self) -> &mut Waiter {
        &mut self.waiter
    }

    fn arm(&mut self) -> Option<Duration> {
        let limits = self.transports.iter_mut().filter_map(|t| t.arm());
        let unreported = (!self.unreported.is_empty()).then_some(Duration::ZERO);
        limits.chain(unreported).min()
    }

    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.transports.iter().filter_map(|t| t.descriptor())
    }

    fn tend_soon(&mut self) {
        (self.polls_until_look, self.tended_at) = (0, 0);
    }
}
