//! The driver's view: one [`Transport`] for all of a rank's links.

use crate::control::{Control, Kind};
use crate::endpoint::{Endpoint, Failure, Work};
use crate::link::PROBES;
use crate::links::Links;
use crate::moderation::Moderation;
use crate::wire::{Head, kind};
use crate::{FRAMES_IN_MESSAGE, choice};
use kernel_sim::memory::Source;
use kernel_sim::open::Options;
use kernel_sim::transport::{Completions, Header, Offer, Transfer, Transport};
use kernel_sim::{Rank, clock, descriptor};
use nix::sys::epoll::{EpollEvent, EpollFlags};
use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use tcp::{Tcp, closing};
use zerocopy::FromBytes;

/// The longest sleep while waiting for something that no descriptor announces.
const NAP: Duration = Duration::from_millis(1);
/// The same while a read may be under way, which some providers serve only when they are polled.
const READING_NAP: Duration = Duration::from_micros(50);
/// Bounds the polls that take in what a peer sent before it ended.
const MAX_POLLS: usize = 4096;

/// The transport over libfabric.
pub struct Ofi {
    links: Links,
    /// What each frame for us must show.
    key: u64,
    epoll: descriptor::Epoll,
    /// Whether `epoll` has the completion queue's descriptor. Without it, a rank only naps.
    is_watching: bool,
    moderation: Moderation,
    /// When the first sleep since the last completion was announced.
    idle_since: Option<u64>,
    /// Whether a read has ended in this poll.
    has_read: bool,
    /// Whether somebody waits until [`Transport::has_undelivered`] is false.
    must_hand_over: Cell<bool>,
}

#[allow(unsafe_code)]
// SAFETY: it owns its endpoint's contexts and every clone of its frames, and gives none of them out.
unsafe impl Send for Ofi {}

impl Ofi {
    /// Opens the domain that `options` and `FI_PROVIDER` choose, as rank `rank` of `size`.
    pub fn new(rank: Rank, size: u32, options: &Options) -> io::Result<Self> {
        let info = choice::choose(rank, options).map_err(io::Error::other)?;
        let moderation = Moderation::new(choice::uses_sockets(&info));
        let endpoint = Endpoint::open(info, size).map_err(io::Error::other)?;
        let queues = endpoint.queues().map_err(io::Error::other)?;
        let name = hex::encode(queues.name().map_err(io::Error::other)?);
        let (tcp, epoll) = (Tcp::new(rank, size, options)?, descriptor::epoll()?);
        if let Some(descriptor) = tcp.descriptor() {
            epoll.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        let (provider, key) = (&endpoint.info().provider, getrandom::u64()?);
        let links = Links {
            address: format!("{provider},{key:x},{name},{}", tcp.address()),
            control: Control::new(tcp),
            all: Default::default(),
            active: Vec::new(),
            ending: Vec::new(),
            endpoint,
            rank,
            peer_timeout: options.peer_timeout,
        };
        Ok(Self {
            links,
            key,
            epoll,
            is_watching: false,
            moderation,
            idle_since: None,
            has_read: false,
            must_hand_over: Cell::new(false),
        })
    }

    /// Takes a batch of completions, or fewer if `completions` asks. Returns whether there were any.
    #[inline(always)]
    fn take_completions(&mut self, completions: &mut dyn Completions) -> bool {
        match self.links.endpoint.poll() {
            Ok(None) if !self.links.endpoint.has_untaken() => return false,
            Ok(None) => {
                while let Some(work) = self.links.endpoint.take()
                    && self.complete(work, completions)
                {}
            }
            Ok(Some(failure)) => self.fail(failure, completions),
            Err(why) => {
                self.links.give_up_all(&why);
                return false;
            }
        }
        if self.idle_since.take().is_some() {
            self.watch_queue(false);
        }
        true
    }

    /// Puts the completion queue's descriptor in `epoll`, or takes it out. It is there only around
    /// a sleep, since the kernel would pass the news of every packet on.
    #[cold]
    fn watch_queue(&mut self, should_watch: bool) {
        let queues = self.links.endpoint.queues().ok();
        let Some(queue) = queues.and_then(|it| it.descriptor()) else {
            return;
        };
        let event = EpollEvent::new(EpollFlags::EPOLLIN, 0);
        self.is_watching = match (self.is_watching, should_watch) {
            (false, true) => self.epoll.add(queue, event).is_ok(),
            (true, false) => self.epoll.delete(queue).is_err(),
            _ => should_watch,
        };
    }

    #[cold]
    fn drain(&mut self, completions: &mut dyn Completions) -> bool {
        let polls = (0..MAX_POLLS).take_while(|_| self.take_completions(completions));
        polls.count() > 0
    }

    /// Returns whether `completions` wants more.
    #[inline(always)]
    fn complete(&mut self, work: Work, completions: &mut dyn Completions) -> bool {
        let (links, mut wants_more) = (&mut self.links, None);
        match work {
            Work::Receive(mut frame) => {
                let bytes = frame.bytes_mut();
                if let Ok((head, _)) = Head::read_from_prefix(bytes)
                    && head.key == self.key
                {
                    wants_more = links.with(
                        head.from.get(),
                        #[inline(always)]
                        |link, endpoint| link.receive(endpoint, (head, bytes), completions),
                    );
                }
                links.endpoint.recycle(frame);
            }
            Work::Send(_, frame) => links.endpoint.recycle(frame),
            Work::Read(peer, key) => self.end_read(peer, key),
        }
        wants_more.unwrap_or(true)
    }

    fn end_read(&mut self, peer: Rank, key: usize) {
        self.has_read = true;
        let read = self.links.endpoint.take_read(key);
        self.links.with(peer, |link, _| {
            link.stall = None;
            link.transfers.read_ended(read);
            Ok(())
        });
    }

    /// A receive that failed is empty. Its sender, which is not named, notices the loss. If the
    /// failure names no operation, its link stalls and is probed.
    #[cold]
    fn fail(&mut self, Failure(work, why): Failure, completions: &mut dyn Completions) {
        if let Some(Work::Send(peer, _) | Work::Read(peer, _)) = work {
            self.links.give_up(peer, why);
        }
        if let Some(work) = work {
            self.complete(work, completions);
        }
    }

    /// Lets the active links send what they can. Returns whether they did.
    fn advance(&mut self, tend: bool, completions: &mut dyn Completions) -> bool {
        let (links, mut busy) = (&mut self.links, false);
        for at in (0..links.active.len()).rev() {
            let peer = links.active[at];
            let is_refused = links.with(peer, |link, endpoint| {
                let (has_sent, is_refused) = link.advance(endpoint, tend, completions)?;
                busy |= has_sent;
                Ok(is_refused)
            });
            if is_refused != Some(true) {
                links.active.swap_remove(at);
                if let Some(Some(link)) = links.all.get_mut(peer) {
                    link.is_active = false;
                }
            }
        }
        busy
    }
}

impl Transport for Ofi {
    fn name(&self) -> &'static str {
        "ofi"
    }

    fn address(&self) -> String {
        self.links.address.clone()
    }

    /// Providers that turn out not to reach each other are an error, and no reason to use TCP.
    fn reaches(&self, _address: &str) -> bool {
        true
    }

    fn connect(&mut self, peer: Rank, address: &str) {
        self.links.connect(peer, address);
    }

    /// A power of two, which leaves room for the frames' heads.
    fn send_limit(&self) -> usize {
        1 << (FRAMES_IN_MESSAGE * self.links.endpoint.body_bytes()).ilog2()
    }

    fn send(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        self.send_from(peer, header, bytes.into())
    }

    fn send_from(&mut self, peer: Rank, header: Header, bytes: Source) -> bool {
        self.moderation.reset();
        (self.links).with(peer, |link, endpoint| link.send(endpoint, header, bytes)) == Some(true)
    }

    fn offer(&mut self, peer: Rank, header: Header, source: Transfer) -> Result<(), Transfer> {
        self.moderation.reset();
        let mut source = Some(source);
        self.links.with(peer, |link, endpoint| {
            match source.take_if(|_| link.outbox.has_room(1)) {
                Some(source) => (link.transfers).offer(endpoint, &mut link.outbox, header, source),
                None => Ok(()),
            }
        });
        source.map_or(Ok(()), Err)
    }

    fn pull(&mut self, peer: Rank, offer: Offer, sink: Transfer) {
        self.moderation.reset();
        self.links.with(peer, |link, endpoint| {
            link.transfers.pull(endpoint, offer, sink);
            link.transfers.request(endpoint, &mut link.outbox)
        });
    }

    fn say_last(&mut self, header: Header) -> bool {
        self.links.poll_control(true);
        for peer in Vec::from_iter(self.links.live().map(|it| it.0)) {
            (self.links).with(peer, |link, endpoint| {
                link.outbox.push(endpoint, header, 0, |_| kind::MESSAGE)
            });
        }
        true
    }

    fn has_undelivered(&self) -> bool {
        let mut links = self.links.live().filter(|it| it.1.ending.is_none());
        self.must_hand_over
            .set(links.any(|it| it.1.outbox.has_uncopied()));
        let control = &self.links.control;
        self.must_hand_over.get() || !control.owed().is_empty() || control.tcp.has_undelivered()
    }

    fn poll(&mut self, tend: bool, completions: &mut dyn Completions) -> bool {
        let mut busy = tend && self.links.poll_control(true);
        if self.links.all.count() > 0 && (tend || !self.moderation.is_resting()) {
            let has_found = self.take_completions(completions);
            self.moderation.count(has_found);
            busy |= has_found;
        }
        if std::mem::take(&mut self.has_read) {
            // Not every provider fails a read of an offer that its sender has freed as it closed.
            self.links.poll_control(false);
        }
        if self.must_hand_over.take() {
            self.links.hand_over();
        }
        if tend {
            self.links.tend();
        }
        busy |= !self.links.active.is_empty() && self.advance(tend, completions);
        if !self.links.ending.is_empty() {
            busy |= self.drain(completions);
            busy |= self.links.report_losses(completions);
        }
        busy
    }

    fn arm(&mut self) -> Option<Duration> {
        // The provider is not polled before the first link, so its work would end every sleep.
        if self.links.all.count() == 0 {
            return self.links.control.tcp.arm();
        }
        self.moderation.reset();
        self.watch_queue(true);
        // A short nap follows a short wait, so that naps add little to any wait.
        let nap = clock::since(*self.idle_since.get_or_insert_with(clock::now)) / 8;
        let links = &mut self.links;
        let queues = links.endpoint.queues().ok();
        if queues.is_some_and(|it| !it.may_sleep()) {
            return Some(Duration::ZERO);
        }
        let wakes = self.is_watching && queues.is_some();
        let limits = links.live().filter_map(|(_, link)| match link {
            _ if !wakes && link.transfers.may_be_reading() => Some(nap.min(READING_NAP)),
            _ if !wakes || link.is_active || link.outbox.was_refused || link.ending.is_some() => {
                Some(nap.min(NAP))
            }
            _ => link.is_waiting().then(|| links.peer_timeout / PROBES),
        });
        limits
            .min()
            .into_iter()
            .chain(links.control.tcp.arm())
            .min()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let info = self.links.endpoint.info();
        let ours = vec![
            ("provider", info.provider.clone()),
            ("domain", info.domain.clone()),
            ("libfabric", info.library.version()),
        ];
        [ours, self.links.control.tcp.settings()].concat()
    }
}

impl Drop for Ofi {
    /// Closing an endpoint discards what it has not delivered, and most providers deliver only
    /// while both ranks poll. So the control connections take over.
    fn drop(&mut self) {
        // Acknowledgements that have come save copies. What else has come is too late for anybody.
        self.drain(&mut crate::control::Inbox::default());
        let links = &mut self.links;
        links.hand_over();
        for link in links
            .all
            .values_mut()
            .flatten()
            .filter(|it| it.outbox.is_open)
        {
            let why = "its process ended or closed its endpoint";
            links.control.send(link.outbox.peer, Kind::End, why);
        }
        closing::linger(links.rank, links.peer_timeout, || {
            links.control.poll(true);
            for (peer, kind, _) in links.control.inbox.0.drain(..) {
                if kind == Kind::Lost {
                    links.control.unsent.remove(&peer);
                }
            }
            links.control.owed()
        });
    }
}
