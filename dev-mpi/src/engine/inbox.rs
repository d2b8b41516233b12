//! What an endpoint does with arrivals. It cannot call the port, which is calling it, so it
//! leaves pulls and control messages as deferred work.

use super::matching::{Posted, Unexpected};
use super::pages::{Pages, SparePages};
use super::protocol::{self, CREDIT_LUMP, Control, FULL_CREDIT, Peer, Probe};
use super::request::{ANY, Envelope, ORPHAN, Requests, State, Status};
use kernel_sim::memory::Payload;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError};
use kernel_sim::{PeerMap, Rank};
use std::collections::{HashMap, VecDeque};

/// A kept buffer holds no message much shorter than itself, or credit would not bound memory.
const SPARE_SLACK: usize = 256;

/// A message that has no receive yet.
#[derive(Debug)]
pub enum Body {
    /// It came with its bytes, and holds the sender's credit.
    Bytes(Vec<u8>),
    /// The same, for a long one from another rank.
    Pages(Pages),
    /// With the sender's number for it.
    Offer(Offer, u32),
    /// A held send: the request that pulls it into a buffer of ours, and its length.
    Buffered(u32, u64),
    /// This endpoint's own send, and its length.
    Own(u32, u64),
}

impl Body {
    pub fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Pages(pages) => pages.bytes().len() as u64,
            Self::Offer(offer, _) => offer.len,
            Self::Buffered(_, len) | Self::Own(_, len) => *len,
        }
    }
}

/// Totals since the endpoint opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Messages that arrived before their receive.
    pub unexpected: u64,
    /// Other ranks that are gone.
    pub lost: u32,
}

#[derive(Default)]
pub struct Inbox {
    pub rank: Rank,
    pub size: u32,
    pub requests: Requests,
    pub posted: Posted,
    pub unexpected: Unexpected<Body>,
    pub peers: PeerMap<Peer>,
    /// Matched offers, and the receives to pull them into.
    pub pulls: VecDeque<(Offer, u32)>,
    pub controls: Vec<(Rank, Control)>,
    /// Offers that were taken back, by their senders and numbers, until they are discarded.
    pub recalled: HashMap<(Rank, u32), Offer>,
    /// Active messages that a poll found without their handler. None until there has been one.
    pub active: Option<Vec<(Rank, Header, Vec<u8>)>>,
    /// How many held sends wait among the unexpected messages.
    pub held: u32,
    /// For a request that is still buffering a matched message: the receive, and the length.
    pub awaited_buffers: HashMap<u32, (u32, u64)>,
    /// The last deadlock probe that came.
    pub probe: Option<Probe>,
    /// Whether work may have been queued since the last progress.
    pub must_not_sleep: bool,
    /// Peers that were connected only so that a wildcard receive would notice their end.
    pub sentinels: Vec<Rank>,
    /// The last source that a receive named, which needs no connecting and is not lost.
    pub watched: Rank,
    /// Bytes of this endpoint's messages to itself that it has copied aside.
    pub own_bytes: u64,
    /// A peer that crashed while receives were waiting but not yet posted.
    pub unreported_crash: Option<Rank>,
    pub counters: Counters,
    /// How many transfers went each way.
    pub paths: Vec<(Path, u64)>,
    /// Emptied buffers of unexpected messages, for the next ones: as many as one peer's credit fills.
    spare: Vec<Vec<u8>>,
    spare_cost: u32,
    pub spare_pages: SparePages,
}

impl Inbox {
    pub fn new(rank: Rank, size: u32) -> Self {
        Self {
            rank,
            size,
            watched: rank,
            spare_pages: SparePages::new(size),
            ..Self::default()
        }
    }

    #[inline]
    pub fn peer(&mut self, rank: Rank) -> &mut Peer {
        self.peers.get_or_insert_with(rank, Peer::default)
    }

    pub fn is_lost(&self, rank: Rank) -> bool {
        self.peers.get(rank).is_some_and(|it| it.lost.is_some())
    }

    pub fn is_alone(&self) -> bool {
        self.counters.lost == self.size - 1
    }

    /// Makes the first of `ranks` that is not lost a sentinel. Returns whether there is one. While
    /// it lives, not all of them are gone, so one connection stands for any number.
    pub fn watch_one_of(&mut self, ranks: impl IntoIterator<Item = Rank>) -> bool {
        let live = ranks.into_iter().find(|&rank| !self.is_lost(rank));
        if let Some(rank) = live.filter(|rank| !self.sentinels.contains(rank)) {
            self.sentinels.push(rank);
            self.queue_while_waiting(rank, Control::Watch);
        }
        live.is_some()
    }

    /// Queues a control message for the next progress, which the caller must make before it sleeps.
    pub fn queue_while_waiting(&mut self, rank: Rank, control: Control) {
        self.controls.push((rank, control));
        self.must_not_sleep = true;
    }

    /// The other ranks, from the next one up, so that no rank is everybody's sentinel.
    pub fn others(&self) -> impl Iterator<Item = Rank> + use<> {
        (self.rank + 1..self.size).chain(0..self.rank)
    }

    /// Records the loss of a peer, and returns whether it crashed. A sentinel that we never talked
    /// to owed us no goodbye.
    pub fn lose(&mut self, rank: Rank, why: &str) -> bool {
        let was_sentinel = self.sentinels.extract_if(.., |it| *it == rank).count() > 0;
        let is_stranger = was_sentinel && self.peers.get(rank).is_none();
        let peer = self.peer(rank);
        if peer.lost.replace(why.into()).is_some() {
            return false;
        }
        peer.offer_from = 0;
        let crashed = !(peer.said_goodbye || is_stranger);
        for id in std::mem::take(&mut peer.backlog) {
            self.requests.fail(id, Status::PeerLost);
        }
        self.counters.lost += 1;
        self.watched = self.rank;
        self.recalled.retain(|&(sender, _), _| sender != rank);
        // A wildcard receive may have been meant for a peer that crashed.
        self.fail_receives(rank, crashed || self.is_alone());
        if was_sentinel {
            self.watch_one_of(self.others());
        }
        crashed
    }

    /// Records that receive `id` has matched a message of `len` bytes, and returns how many fit.
    #[inline]
    pub fn matched(&mut self, id: u32, envelope: Envelope, len: u64) -> u64 {
        let outcome = &mut self.requests[id].outcome;
        outcome.envelope = envelope;
        if len > outcome.bytes {
            outcome.status = Status::Truncated;
        } else {
            outcome.bytes = len;
        }
        outcome.bytes
    }

    /// Ends receive `id` with a message that came with its bytes.
    #[inline(always)]
    pub fn deliver(&mut self, id: u32, envelope: Envelope, bytes: &[u8]) {
        let fits = self.matched(id, envelope, bytes.len() as u64) as usize;
        match self.requests[id].payload.consume(0, &bytes[..fits]) {
            Ok(()) => self.requests.end(id),
            Err(_) => self.requests.fail(id, Status::BadAddress),
        }
    }

    #[inline(always)]
    pub fn owe(&mut self, rank: Rank, len: usize) {
        match self.peers.get_mut(rank) {
            Some(peer) if peer.owed + protocol::cost(len) < CREDIT_LUMP => {
                peer.owed += protocol::cost(len)
            }
            _ => self.owe_more(rank, len),
        }
    }

    #[cold]
    fn owe_more(&mut self, rank: Rank, len: usize) {
        let peer = self.peer(rank);
        let was_due = peer.owed >= CREDIT_LUMP;
        // Only a peer that ignores its credit could be owed more than all of it.
        peer.owed = (peer.owed + protocol::cost(len)).min(FULL_CREDIT + peer.loan);
        let repaid = peer.owed.min(peer.loan);
        (peer.owed, peer.loan) = (peer.owed - repaid, peer.loan - repaid);
        if peer.owed >= CREDIT_LUMP && !was_due {
            self.controls.push((rank, Control::Credit));
        }
    }

    pub fn await_pull(&mut self, id: u32, envelope: Envelope, offer: Offer) {
        self.matched(id, envelope, offer.len);
        self.requests[id].state = State::Pulling;
        self.pulls.push_back((offer, id));
    }

    fn fail_receives(&mut self, lost: Rank, wildcards_too: bool) {
        let doomed = |it: Envelope| it.peer == lost || (it.peer == ANY && wildcards_too);
        for id in self.posted.take_all(doomed) {
            self.requests[id].outcome.envelope.peer = lost;
            self.requests.fail(id, Status::PeerLost);
        }
    }

    /// Fails the wildcard receives that an unreported crash would have. Returns whether there was one.
    pub fn report_crash(&mut self) -> bool {
        let crashed = self.unreported_crash.take();
        crashed
            .inspect(|&rank| self.fail_receives(rank, true))
            .is_some()
    }

    /// An empty buffer with room for `len` bytes.
    pub fn buffer(&mut self, len: usize) -> Vec<u8> {
        let fits = |spare: &Vec<u8>| (len..=2 * len + SPARE_SLACK).contains(&spare.capacity());
        let spare = self.spare.pop();
        self.spare_cost -= spare.as_ref().map_or(0, |it| protocol::cost(it.capacity()));
        (spare.filter(fits)).unwrap_or_else(|| Vec::with_capacity(len))
    }

    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        if self.spare_cost < FULL_CREDIT && buffer.capacity() <= CREDIT_LUMP as usize / 4 {
            self.spare_cost += protocol::cost(buffer.capacity());
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    pub fn keep(&mut self, envelope: Envelope, body: Body) {
        self.counters.unexpected += 1;
        self.unexpected.push(envelope, body);
    }

    #[inline(never)]
    fn keep_bytes(&mut self, peer: Rank, header: &Header, bytes: &[u8]) {
        let Peer { kept, loan, .. } = self.peer(peer);
        if *kept + protocol::cost(bytes.len()) > FULL_CREDIT + *loan {
            return self.lost(peer, "it sent more than its credit");
        }
        *kept += protocol::cost(bytes.len());
        let backlog = *kept as usize;
        let body = match self.spare_pages.copy(bytes, backlog) {
            Some(pages) => Body::Pages(pages),
            None => {
                let mut kept = self.buffer(bytes.len());
                kept.extend_from_slice(bytes);
                Body::Bytes(kept)
            }
        };
        self.keep(protocol::envelope(peer, *header), body);
    }

    /// Ends receive `id` with an unexpected message that came with its bytes.
    #[inline(always)]
    pub fn deliver_kept(&mut self, id: u32, envelope: Envelope, bytes: &[u8]) {
        self.deliver(id, envelope, bytes);
        let cost = protocol::cost(bytes.len());
        if envelope.peer == self.rank {
            self.own_bytes -= u64::from(cost);
        } else {
            self.peer(envelope.peer).kept -= cost;
            self.owe(envelope.peer, bytes.len());
        }
    }

    /// Notes that an unexpected message has left the queue.
    #[inline]
    pub fn dequeued(&mut self, envelope: Envelope, body: &Body) {
        if let Some(peer) = self.peers.get_mut(envelope.peer) {
            peer.stalled_at = None;
            if matches!(*body, Body::Offer(_, number) if protocol::is_held(number)) {
                peer.held -= 1;
                self.held -= 1;
            }
        }
    }

    /// Gives `receive` the message that request `buffering` pulls, now or once that has ended.
    pub fn receive_buffered(&mut self, receive: u32, buffering: u32, len: u64) {
        if self.requests[buffering].state != State::Done {
            self.requests[receive].state = State::Pulling;
            self.awaited_buffers.insert(buffering, (receive, len));
            return;
        }
        let buffered = self.requests.remove(buffering);
        let envelope = buffered.outcome.envelope;
        self.peer(envelope.peer).buffered -= len + u64::from(protocol::OVERHEAD);
        match (buffered.outcome.status, buffered.payload.bytes()) {
            (Status::Ok, Some(bytes)) => self.deliver(receive, envelope, bytes),
            (failure, _) => {
                self.requests[receive].outcome.envelope = envelope;
                self.requests.fail(receive, failure);
            }
        }
    }

    /// Acts on a peer's control message. One that makes no sense is ignored.
    #[inline(never)]
    fn handle_control(&mut self, rank: Rank, header: &Header, bytes: &[u8]) {
        let ([kind, number, _], peer) = (*header, self.peer(rank));
        match (kind, bytes.try_into()) {
            (protocol::ACTIVE.., _) => {
                if let Some(active) = &mut self.active {
                    active.push((rank, *header, bytes.into()));
                    self.must_not_sleep = true;
                }
            }
            (protocol::CREDIT, _) => peer.credit = peer.credit.saturating_add(number),
            (protocol::GOODBYE, _) => peer.said_goodbye = true,
            (protocol::RECALL, Ok(id)) => {
                self.set_aside(protocol::envelope(rank, *header), u32::from_le_bytes(id));
            }
            (protocol::RECALLED, _) => {
                if let Some(entry) = self.requests.recalling(number, rank)
                    && entry.outcome.status == Status::Ok
                {
                    entry.outcome.status = Status::Cancelled;
                    self.controls.push((rank, Control::Discard(number)));
                }
            }
            (protocol::DISCARD, _) => {
                if let Some(offer) = self.recalled.remove(&(rank, number)) {
                    let (from, nothing) = (Envelope::new(rank, 0), Payload::default());
                    let id = self.requests.add(from, nothing, 0, State::Pulling, ORPHAN);
                    self.pulls.push_back((offer, id));
                }
            }
            (protocol::PROBE, Ok(hops)) => {
                self.probe = Some(Probe {
                    origin: number,
                    serial: header[2],
                    hops: u32::from_le_bytes(hops),
                });
            }
            _ => {}
        }
    }

    fn set_aside(&mut self, envelope: Envelope, id: u32) {
        let is_it =
            |body: &Body| matches!(body, Body::Offer(_, its) if its & !protocol::HELD == id);
        if let Some(spot) = self.unexpected.locate(envelope, is_it)
            && let (_, body @ Body::Offer(offer, _)) = self.unexpected.remove(spot)
        {
            self.dequeued(envelope, &body);
            self.recalled.insert((envelope.peer, id), offer);
            self.controls.push((envelope.peer, Control::Recalled(id)));
        }
    }
}

impl Completions for Inbox {
    fn received(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        if header[0] != protocol::MESSAGE {
            self.handle_control(peer, &header, bytes);
            return true;
        }
        let envelope = protocol::envelope(peer, header);
        let Some((_, id)) = self.posted.take(envelope) else {
            self.keep_bytes(peer, &header, bytes);
            return true;
        };
        self.deliver(id, envelope, bytes);
        self.owe(peer, bytes.len());
        // With no receive left, the next message would be copied twice. Let the caller post one.
        !self.posted.is_empty()
    }

    fn offered(&mut self, peer: Rank, header: Header, offer: Offer) {
        // It is owed a goodbye.
        self.peer(peer);
        let envelope = protocol::envelope(peer, header);
        match self.posted.take(envelope) {
            Some((_, id)) => self.await_pull(id, envelope, offer),
            None => {
                let held = u32::from(protocol::is_held(header[0]));
                self.peer(peer).held += held;
                self.held += held;
                self.keep(envelope, Body::Offer(offer, header[0]));
            }
        }
    }

    fn transferred(&mut self, transfer: Transfer, result: Result<Path, TransferError>) {
        let id = transfer.id;
        self.requests[id].payload = transfer.payload;
        match result {
            _ if self.requests[id].outcome.status == Status::Cancelled => {
                self.requests.fail(id, Status::Cancelled)
            }
            Ok(path) => {
                match self.paths.iter_mut().find(|(known, _)| *known == path) {
                    Some((_, count)) => *count += 1,
                    None => self.paths.push((path, 1)),
                }
                self.requests.end(id);
            }
            Err(TransferError::Fault) => self.requests.fail(id, Status::BadAddress),
            Err(TransferError::Lost) => self.requests.fail(id, Status::PeerLost),
        }
        if !self.awaited_buffers.is_empty()
            && let Some((receive, len)) = self.awaited_buffers.remove(&id)
        {
            self.receive_buffered(receive, id, len);
        }
    }

    fn lost(&mut self, rank: Rank, why: &str) {
        self.lose(rank, why);
    }
}
