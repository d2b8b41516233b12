//! Starting sends.

use super::Endpoint;
use super::protocol::{self, HELD, MESSAGE, Peer};
use super::request::{ANY, Envelope, Request, State, Status, UNWATCHED};
use kernel_sim::memory::Payload;
use kernel_sim::transport::{Header, Transfer};
use kernel_sim::{Port, Rank};

impl Endpoint {
    /// Sends a short message at once, with no request. Returns `false`, having done nothing, if
    /// it would have to wait or would fail: then [`send`](Self::send) it.
    #[inline(always)]
    pub fn try_send(&mut self, to: Envelope, bytes: &[u8]) -> bool {
        self.try_eagerly(
            to,
            bytes.len(),
            #[inline(always)]
            |port, header| !port.prefers_offer(to.peer, bytes) && port.send(to.peer, header, bytes),
        )
    }

    /// As [`try_send`](Self::try_send), for `len` bytes that `fill` writes straight into the queue
    /// pair. It may be called although the result is `false`.
    #[inline]
    pub fn try_send_with(
        &mut self,
        to: Envelope,
        len: usize,
        mut fill: impl FnMut(&mut [u8]),
    ) -> bool {
        self.try_eagerly(to, len, |port, header| {
            port.send_with(to.peer, header, len, &mut fill)
        })
    }

    /// Calls `send` if a message of `len` bytes may go at once, and spends the credit if it went.
    #[inline(always)]
    fn try_eagerly(
        &mut self,
        to: Envelope,
        len: usize,
        send: impl FnOnce(&mut Port, Header) -> bool,
    ) -> bool {
        let Some(peer) = self.inbox.peers.get_mut(to.peer) else {
            return false;
        };
        let sent = peer.takes_eagerly(len as u64)
            && peer.backlog.is_empty()
            && to.tag != ANY
            && send(&mut self.port, protocol::header(MESSAGE, to));
        if sent {
            peer.credit -= protocol::cost(len);
        }
        sent
    }

    /// Starts to send the first `len` bytes of `source`. The request may end before the message
    /// is received.
    #[inline]
    pub fn send(&mut self, to: Envelope, source: impl Into<Payload>, len: u64) -> Request {
        self.start_send(to, source.into(), len, false, UNWATCHED)
    }

    /// As [`send`](Self::send), but the request ends only once a receive has matched it.
    pub fn send_synchronous(
        &mut self,
        to: Envelope,
        source: impl Into<Payload>,
        len: u64,
    ) -> Request {
        self.start_send(to, source.into(), len, true, UNWATCHED)
    }

    #[inline(always)]
    pub(crate) fn start_send(
        &mut self,
        to: Envelope,
        source: Payload,
        len: u64,
        synchronous: bool,
        watcher: u32,
    ) -> Request {
        let holds = source.holds(len);
        let state = match synchronous {
            true => State::QueuedSynchronous,
            false => State::Queued,
        };
        let id = self.inbox.requests.add(to, source, len, state, watcher);
        self.route(id, holds);
        Request(id)
    }

    #[inline(never)]
    fn route(&mut self, id: u32, holds: bool) {
        let requests = &mut self.inbox.requests;
        let (to, len) = (requests[id].outcome.envelope, requests[id].outcome.bytes);

        if to.peer >= self.inbox.size {
            requests.fail(id, Status::BadRank);
        } else if to.tag == ANY {
            requests.fail(id, Status::Invalid);
        } else if !holds {
            requests.fail(id, Status::BadAddress);
        } else if to.peer == self.inbox.rank {
            self.send_to_self(id);
        } else {
            self.send_to_peer(id, to.peer, len);
        }
    }

    /// Connects to another rank, so that we can send to it and would notice its death.
    #[inline]
    pub(super) fn connect(&mut self, rank: Rank) -> &mut Peer {
        let peer = self.inbox.peer(rank);
        if peer.offer_from == 0 && peer.lost.is_none() {
            let transport = self.port.route(rank);
            peer.offer_from = transport.map_or(0, |transport| transport.send_limit() + 1);
        }
        peer
    }

    fn send_to_peer(&mut self, id: u32, rank: Rank, len: u64) {
        let peer = self.connect(rank);
        if len < peer.offer_from as u64 && !peer.takes_eagerly(len) {
            // A rank that only sends never polls, and its credit may be waiting for it.
            self.progress();
        }
        let peer = self.inbox.peer(rank);
        if peer.lost.is_some() {
            self.inbox.requests.fail(id, Status::PeerLost);
        } else if !peer.backlog.is_empty() {
            peer.backlog.push_back(id);
        } else if !self.transmit(id) {
            self.inbox.peer(rank).backlog.push_back(id);
            self.backlogged.push(rank);
        }
    }

    /// Puts send `id` in its queue pair, or returns `false` if there is no room.
    fn transmit(&mut self, id: u32) -> bool {
        let entry = &mut self.inbox.requests[id];
        let (to, len) = (entry.outcome.envelope, entry.outcome.bytes);
        let peer = self.inbox.peers.get_mut(to.peer).expect("connected");

        let is_eager = entry.state == State::Queued
            && peer.takes_eagerly(len)
            && !match &entry.payload {
                Payload::Buffer(it) => self.port.prefers_offer(to.peer, &it[..len as usize]),
                other => (other.source()).is_some_and(|it| {
                    (self.port).prefers_offer_from(to.peer, it.part(0, len as usize))
                }),
            };
        if !is_eager {
            let payload = std::mem::take(&mut entry.payload);
            let is_held = entry.state == State::Queued && len < peer.offer_from as u64;
            let offered = self.port.offer(
                to.peer,
                protocol::header(if is_held { id | HELD } else { id }, to),
                Transfer { id, len, payload },
            );
            match offered {
                Ok(()) => entry.state = State::Offered,
                Err(refused) => entry.payload = refused.payload,
            }
            return entry.state == State::Offered;
        }
        let header = protocol::header(MESSAGE, to);
        let sent = if let Some(bytes) = entry.payload.source() {
            (self.port).send_from(to.peer, header, bytes.part(0, len as usize))
        } else {
            self.scratch.resize(len as usize, 0);
            if entry.payload.produce(0, &mut self.scratch).is_err() {
                self.inbox.requests.fail(id, Status::BadAddress);
                return true;
            }
            self.port.send(to.peer, header, &self.scratch)
        };
        if sent {
            peer.credit -= protocol::cost(len as usize);
            self.inbox.requests.end(id);
        }
        sent
    }

    pub(super) fn send_backlogs(&mut self) -> bool {
        let mut busy = false;
        let mut backlogged = std::mem::take(&mut self.backlogged);
        backlogged.retain(|&rank| {
            while let Some(&id) = self.inbox.peer(rank).backlog.front() {
                if !self.transmit(id) {
                    return true;
                }
                self.inbox.peer(rank).backlog.pop_front();
                busy = true;
            }
            false
        });
        self.backlogged = backlogged;
        busy
    }
}
