//! The driver's view: one [`Transport`] for all of a rank's links.

use crate::control::{Control, Kind};
use crate::endpoint::{Completion, Endpoint, Work};
use crate::link::PROBES;
use crate::links::Links;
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
    /// When the first sleep since the last completion was announced.
    idle_since: Option<u64>,
    /// Whether a read has ended in this poll.
    has_read: bool,
    /// Whether somebody waits until [`Transport::has_undelivered`] is false.
    must_hand_over: Cell<bool>,
}

impl Ofi {
    /// Opens the domain that `options` and `FI_PROVIDER` choose, as rank `rank` of `size`.
    pub fn new(rank: Rank, size: u32, options: &Options) -> io::Result<Self> {
        let info = choice::choose(rank, options).map_err(io::Error::other)?;
        let endpoint = Endpoint::open(info, size).map_err(io::Error::other)?;
        let queues = endpoint.queues().map_err(io::Error::other)?;
        let name = hex::encode(queues.name().map_err(io::Error::other)?);
        let (tcp, epoll) = (Tcp::new(rank, size, options)?, descriptor::epoll()?);
        for descriptor in tcp.descriptor().into_iter().chain(queues.descriptor()) {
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
            idle_since: None,
            has_read: false,
            must_hand_over: Cell::new(false),
        })
    }

    /// Takes a batch of completions, or fewer if `completions` asks. Returns whether there were any.
    #[inline]
    fn take_completions(&mut self, completions: &mut dyn Completions) -> bool {
        // Receives are replaced now, and not on the way from a message to its reply.
        let endpoint = &mut self.links.endpoint;
        let mut next = match endpoint.post_receives().and_then(|()| endpoint.poll()) {
            Ok(None) => return false,
            Ok(first) => first,
            Err(why) => {
                self.links.give_up_all(&why);
                return false;
            }
        };
        while let Some(completion) = next {
            let wants_more = self.complete(completion, completions);
            next = wants_more.then(|| self.links.endpoint.take()).flatten();
        }
        self.idle_since = None;
        true
    }

    fn drain(&mut self, completions: &mut dyn Completions) -> bool {
        let polls = (0..MAX_POLLS).take_while(|_| self.take_completions(completions));
        polls.count() > 0
    }

    /// Returns whether `completions` wants more.
    #[inline]
    fn complete(&mut self, (work, result): Completion, completions: &mut dyn Completions) -> bool {
        let (links, mut wants_more) = (&mut self.links, None);
        match work {
            // A receive that failed is empty. Its sender, which is not named, notices the loss.
            Some(Work::Receive(frame)) => {
                if let Ok((head, _)) = Head::ref_from_prefix(frame.bytes())
                    && head.key == self.key
                {
                    wants_more = links.with(head.from.get(), |link, endpoint| {
                        link.receive(endpoint, (head, frame.bytes()), completions)
                    });
                }
                links.endpoint.recycle(frame);
            }
            Some(Work::Send(peer, frame)) => {
                links.endpoint.recycle(frame);
                result.unwrap_or_else(|why| links.give_up(peer, why));
            }
            Some(Work::Read(peer, read)) => {
                self.has_read = true;
                links.with(peer, |link, _| {
                    link.stall = None;
                    link.transfers.read_ended(read);
                    result
                });
            }
            // The failure names no operation, so its link stalls and is probed.
            None => {}
        }
        wants_more.unwrap_or(true)
    }

    /// Lets the active links send what they can. Returns whether they did.
    #[inline]
    fn advance(&mut self, tend: bool, completions: &mut dyn Completions) -> bool {
        let (links, mut busy) = (&mut self.links, false);
        for at in (0..links.active.len()).rev() {
            let is_refused = links.with(links.active[at], |link, endpoint| {
                let (has_sent, is_refused) = link.advance(endpoint, tend, completions)?;
                (busy, link.is_active) = (busy | has_sent, is_refused);
                Ok(is_refused)
            });
            if is_refused != Some(true) {
                links.active.swap_remove(at);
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
        (self.links).with(peer, |link, endpoint| link.send(endpoint, header, bytes)) == Some(true)
    }

    fn offer(&mut self, peer: Rank, header: Header, source: Transfer) -> Result<(), Transfer> {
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
        busy |= self.links.all.count() > 0 && self.take_completions(completions);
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
        busy |= self.advance(tend, completions);
        if !self.links.ending.is_empty() {
            busy |= self.drain(completions);
            busy |= self.links.report_losses(completions);
        }
        busy
    }

    fn arm(&mut self) -> Option<Duration> {
        let links = &mut self.links;
        let queues = links.endpoint.queues().ok();
        if queues.is_some_and(|it| !it.may_sleep()) {
            return Some(Duration::ZERO);
        }
        // A short nap follows a short wait, so that naps add little to any wait.
        let nap = clock::since(*self.idle_since.get_or_insert_with(clock::now)) / 8;
        let wakes = queues.is_some_and(|it| it.descriptor().is_some());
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
