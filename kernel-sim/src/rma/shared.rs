//! What the streams to a peer have in common: regions, transfers, completions and a failure.

use super::wire::{Body, Label, MARK, MAX_STREAMS};
use super::{Completion, Error, Key, Place};
use crate::memory::SharedBytes;
use crate::transport::{Offer, RemoteRegion, Transfer};
use crate::{Port, Rank};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How the streams to a peer behave.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// The rank at the other end.
    pub peer: Rank,
    /// How many streams there are at each end, up to [`MAX_STREAMS`].
    pub streams: u32,
    /// Whether forbidden puts and messages that find no receive are dropped, and a message is
    /// finished as soon as it has left. Both ends must agree.
    pub is_unreliable: bool,
    /// Whether a short message arrives on every stream.
    pub is_multicast: bool,
    /// Whether the peer keeps polling, so that a long put or get may use its help to go faster.
    pub is_peer_polling: bool,
    /// The bytes that a message skips at the front of its receive.
    pub receive_header: usize,
    /// The most gets and atomics in flight on a stream: at least one.
    pub fetches: usize,
    /// The most memory for the peer's operations that wait: 128 bytes each, and their copies.
    pub backlog: usize,
}

#[derive(Default)]
pub struct Shared {
    pub settings: Settings,
    pub peer_epoch: u32,
    /// No shorter message is offered.
    pub offer_from: usize,
    pub regions: Vec<(Key, SharedBytes)>,
    /// The peer's regions, where the transport reaches them by itself.
    pub attached: Vec<Option<(Key, Box<dyn RemoteRegion>)>>,
    pub completions: Vec<Completion>,
    /// A transport cannot be called while it reports, so these wait until after its poll.
    pub pulls: Vec<(Rank, Offer, Transfer)>,
    /// The next transfer's id, without its stream.
    pub next_transfer: u32,
    /// The memory that the peer's waiting operations take.
    pub backlog: usize,
    pub failure: Option<Error>,
    /// Whether the peer is still to be told of the failure.
    pub must_tell: bool,
}

impl Shared {
    pub fn region(&self, place: Place) -> &SharedBytes {
        &self.regions[usize::from(place.region)].1
    }

    pub fn holds(&self, place: Place, len: usize) -> bool {
        let region = self.regions.get(usize::from(place.region));
        region.is_some_and(|(_, region)| region.holds(place.offset, len))
    }

    /// Whether `len` bytes of ours must be offered, or would go faster so.
    pub fn is_offer(&self, port: &mut Port, from: Place, len: usize) -> bool {
        let bytes = || self.region(from).source().part(from.offset, len);
        len >= self.offer_from
            && (port.route(self.settings.peer))
                .is_some_and(|it| len > it.send_limit() || it.prefers_offer_from(bytes()))
    }

    /// Sends `len` bytes of ours. Returns whether there was room.
    #[inline(always)]
    pub fn send(&self, port: &mut Port, label: Label, from: Place, len: usize) -> bool {
        let bytes = self.region(from).source().part(from.offset, len);
        port.send_from(self.settings.peer, label.0, bytes)
    }

    /// Offers them instead. The peer's reply tells when it has read them.
    pub fn offer(&mut self, port: &mut Port, label: Label, from: Place, len: usize) -> bool {
        let source = self.transfer(0, Some(from), len);
        port.offer(self.settings.peer, label.0, source).is_ok()
    }

    /// Copies `body` to checked bytes of ours, or with none discards it. For an offer, returns the
    /// transfer that will do so.
    pub fn land(&mut self, stream: u32, body: Body, into: Option<Place>) -> Option<u32> {
        match (body, into) {
            (Body::Lent(bytes), Some(into)) => self.region(into).write(into.offset, bytes),
            (Body::Lent(_), None) => {}
            (Body::Offered(offer), _) => {
                let sink = self.transfer(stream, into, body.len());
                return Some(self.pulls.push_mut((self.settings.peer, offer, sink)).2.id);
            }
        }
        None
    }

    pub fn transfer(&mut self, stream: u32, place: Option<Place>, len: usize) -> Transfer {
        let bytes = place.and_then(|at| self.region(at).part(at.offset, len));
        Transfer {
            id: self.take_transfer_id(stream),
            len: bytes.as_ref().map_or(0, |_| len as u64),
            payload: bytes.map(Into::into).unwrap_or_default(),
        }
    }

    /// Ids are counted in the whole process, so that the end of a late transfer, or of another
    /// peer's, matches nothing here.
    pub fn take_transfer_id(&mut self, stream: u32) -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let next = MARK | NEXT.fetch_add(MAX_STREAMS, Relaxed);
        std::mem::replace(&mut self.next_transfer, next) | stream
    }

    /// Ends the streams. The first reason stands.
    #[cold]
    pub fn fail(&mut self, why: impl Into<String>) {
        self.failure.get_or_insert_with(|| Error(why.into()));
    }

    /// Fails, and has a reliable peer fail too.
    #[cold]
    pub fn refuse(&mut self, why: &str) {
        self.must_tell |= self.failure.is_none() && !self.settings.is_unreliable;
        self.fail(why);
    }
}
