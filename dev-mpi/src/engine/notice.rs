//! What endpoints tell each other besides messages: credit, and the steps that take an offer back.
//!
//! A recalled offer that no receive has matched is set aside, and the sender is told. Only when the
//! sender has answered is it pulled, for no bytes, so the sender knows why its transfer ended.

use super::Endpoint;
use super::deadlock::Probe;
use super::inbox::{Body, Inbox};
use super::protocol::{self, CREDIT, DISCARD, GOODBYE, HELD, PROBE, RECALL, RECALLED};
use super::request::{Envelope, ORPHAN, Request, State, Status};
use kernel_sim::Rank;
use kernel_sim::memory::Payload;
use kernel_sim::transport::Header;

/// A notice that waits to be sent. The number is the sender's for its request.
#[derive(Clone, Copy)]
pub enum Notice {
    Credit,
    Recall(u32),
    Recalled(u32),
    Discard(u32),
    Probe(Probe),
    /// Only connects, so that the peer's end is noticed.
    Watch,
}

impl Endpoint {
    /// As [`cancel`](Self::cancel), but a send that has not ended is taken back too, unless a
    /// receive matches it first. It then ends as cancelled, once its peer has made progress.
    pub fn recall(&mut self, request: &Request) {
        let (id, rank) = (request.0, self.rank());
        let entry = &mut self.inbox.requests[id];
        let envelope = entry.outcome.envelope;
        match entry.state {
            State::Posted => drop(self.cancel(request)),
            State::Offered => {
                entry.state = State::Recalling;
                self.inbox.notices.push((envelope.peer, Notice::Recall(id)));
            }
            State::Held | State::QueuedSynchronous if envelope.peer == rank => {
                if let Some(spot) = self.locate_own(id) {
                    self.inbox.early.remove(spot);
                    self.inbox.requests.fail(id, Status::Cancelled);
                }
            }
            State::Queued | State::QueuedSynchronous => {
                let backlog = &mut self.inbox.peer(envelope.peer).backlog;
                backlog.retain(|&queued| queued != id);
                self.inbox.requests.fail(id, Status::Cancelled);
            }
            State::Held | State::Recalling | State::Pulling | State::Done => {}
        }
    }

    /// Sends the notices that there is room for. Returns whether there were any.
    pub(super) fn send_notices(&mut self) -> bool {
        let mut notices = std::mem::take(&mut self.inbox.notices);
        let before = notices.len();
        notices.retain(|&(rank, notice)| !self.inbox.is_lost(rank) && !self.tell(rank, notice));
        self.inbox.notices = notices;
        self.inbox.notices.len() < before
    }

    fn tell(&mut self, rank: Rank, notice: Notice) -> bool {
        match notice {
            Notice::Credit => {
                let owed = &mut self.inbox.peer(rank).owed;
                let sent = self.port.send(rank, [CREDIT, *owed, 0], &[]);
                *owed = if sent { 0 } else { *owed };
                sent
            }
            Notice::Recall(id) => {
                let Some(entry) = self.inbox.requests.recalling(id, rank) else {
                    return true;
                };
                let header = protocol::header(RECALL, entry.outcome.envelope);
                self.port.send(rank, header, &id.to_le_bytes())
            }
            Notice::Recalled(id) => self.port.send(rank, [RECALLED, id, 0], &[]),
            Notice::Discard(id) => self.port.send(rank, [DISCARD, id, 0], &[]),
            Notice::Probe(probe) => {
                let header = [PROBE, probe.origin, probe.serial];
                self.port.send(rank, header, &probe.hops.to_le_bytes())
            }
            Notice::Watch => {
                self.port.route(rank);
                true
            }
        }
    }
}

impl Inbox {
    /// Acts on a peer's notice. One that makes no sense is ignored.
    #[inline(never)]
    pub fn hear(&mut self, rank: Rank, header: &Header, bytes: &[u8]) {
        let ([kind, number, _], peer) = (*header, self.peer(rank));
        match (kind, bytes.try_into()) {
            (CREDIT, _) => peer.credit = peer.credit.saturating_add(number),
            (GOODBYE, _) => peer.said_goodbye = true,
            (RECALL, Ok(id)) => {
                self.set_aside(protocol::envelope(rank, *header), u32::from_le_bytes(id));
            }
            (RECALLED, _) => {
                if let Some(entry) = self.requests.recalling(number, rank)
                    && entry.outcome.status == Status::Ok
                {
                    entry.outcome.status = Status::Cancelled;
                    self.notices.push((rank, Notice::Discard(number)));
                }
            }
            (DISCARD, _) => {
                if let Some(offer) = self.recalled.remove(&(rank, number)) {
                    let (from, nothing) = (Envelope::new(rank, 0), Payload::default());
                    let id = self.requests.add(from, nothing, 0, State::Pulling, ORPHAN);
                    self.pulls.push_back((offer, id));
                }
            }
            (PROBE, Ok(hops)) => {
                self.detector.arrived = Some(Probe {
                    origin: number,
                    serial: header[2],
                    hops: u32::from_le_bytes(hops),
                });
            }
            _ => {}
        }
    }

    fn set_aside(&mut self, envelope: Envelope, id: u32) {
        let is_it = |body: &Body| matches!(body, Body::Offer(_, its) if its & !HELD == id);
        if let Some(spot) = self.early.locate(envelope, is_it)
            && let (_, body @ Body::Offer(offer, _)) = self.early.remove(spot)
        {
            self.dequeued(envelope, &body);
            self.recalled.insert((envelope.peer, id), offer);
            self.notices.push((envelope.peer, Notice::Recalled(id)));
        }
    }
}
