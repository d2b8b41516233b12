//! What all the queue pairs of a set have in common: regions, completions and transfers.

use super::MAX_MTU;
use super::wire::{Label, MAX_REGIONS, kind};
use crate::queue_pair::{Access, Completion, Error, Place, Region, Service, Settings};
use crate::transport::{Offer, Transfer};
use crate::{Port, Rank};
use slab::Slab;

/// Whom to tell when a transfer ends: a queue pair, and a request's number there.
#[derive(Clone, Copy)]
pub enum Purpose {
    Work(u32, u32),
    Landing(u32, u32),
    None,
}

#[derive(Default)]
pub struct Shared {
    pub settings: Settings,
    pub regions: Vec<(Region, Access)>,
    /// The peer's regions that are mapped here.
    pub windows: [Option<(Region, Access)>; MAX_REGIONS],
    pub peer: Rank,
    pub peer_epoch: u8,
    pub send_limit: usize,
    /// The longest message that the service takes.
    pub longest: usize,
    pub completions: Vec<Completion>,
    /// They outlive their queue pairs, as a transport reports every transfer.
    pub purposes: Slab<Purpose>,
    /// A transport cannot be called while it reports, so these wait until after its poll.
    pub pulls: Vec<(Rank, Offer, Transfer)>,
    pub held_bytes: usize,
    pub failure: Option<Error>,
    /// Whether the peer is still to be told of the failure.
    pub must_refuse: bool,
}

impl Shared {
    #[inline]
    pub fn region(&self, place: Place) -> &Region {
        &self.regions[usize::from(place.region)].0
    }

    #[inline]
    pub fn holds(&self, place: Place, len: usize) -> bool {
        let region = self.regions.get(usize::from(place.region));
        region.is_some_and(|(region, _)| region.holds(place.offset, len))
    }

    /// The `len` bytes that the peer's `label` names, if it has that access to them.
    #[inline]
    pub fn exposed(&self, label: Label, len: u64, access: Access) -> Option<Place> {
        let (region, allowed) = self.regions.get(label.region())?;
        let offset = label.first() as usize;
        (*allowed == access && region.holds(offset, len.try_into().ok()?)).then_some(Place {
            region: label.region() as u8,
            offset,
        })
    }

    /// Sends or offers our bytes. None if there is no room, else whether a transfer has begun.
    #[inline(always)]
    pub fn send(
        &mut self,
        port: &mut Port,
        label: Label,
        from: Place,
        len: usize,
        purpose: Purpose,
    ) -> Option<bool> {
        // A datagram is never offered, since it may be for several queue pairs.
        if len > MAX_MTU.min(self.send_limit) && self.is_for_offer(port, from, len) {
            return self.offer(port, label, from, len, purpose).then_some(true);
        }
        let bytes = self.region(from).source().part(from.offset, len);
        port.send_from(self.peer, label.0, bytes).then_some(false)
    }

    #[inline(never)]
    fn is_for_offer(&self, port: &mut Port, from: Place, len: usize) -> bool {
        let bytes = self.region(from).source().part(from.offset, len);
        len > self.send_limit || port.prefers_offer_from(self.peer, bytes)
    }

    #[inline(never)]
    fn offer(
        &mut self,
        port: &mut Port,
        mut label: Label,
        from: Place,
        mut len: usize,
        purpose: Purpose,
    ) -> bool {
        if label.kind() == kind::WRITE {
            len -= 1;
            label = label.ending_in(self.region(from).load(from.offset + len));
        }
        let source = self.transfer(Some(from), len as u64, purpose);
        let refused = port.offer(self.peer, label.0, source).err();
        (refused.map(|source| self.purposes.remove(source.id as usize))).is_none()
    }

    /// Pulls an offer of the peer's into checked bytes of ours, or with none discards it.
    pub fn pull(&mut self, offer: Offer, into: Option<Place>, purpose: Purpose) {
        let sink = self.transfer(into, offer.len, purpose);
        self.pulls.push((self.peer, offer, sink));
    }

    pub fn transfer(&mut self, place: Option<Place>, len: u64, purpose: Purpose) -> Transfer {
        let bytes = place.and_then(|at| self.region(at).part(at.offset, len as usize));
        Transfer {
            id: self.purposes.insert(purpose) as u32,
            len: bytes.as_ref().map_or(0, |_| len),
            payload: bytes.map(Into::into).unwrap_or_default(),
        }
    }

    /// Ends the queue pairs. The first reason stands.
    #[cold]
    pub fn fail(&mut self, why: impl Into<String>) {
        self.failure.get_or_insert_with(|| Error(why.into()));
        // Direct copies would go on completing, and the failure is reported after the last.
        self.windows = Default::default();
    }

    /// Fails, and on RC has the peer fail too.
    #[cold]
    pub fn refuse(&mut self, why: &str) {
        self.must_refuse |= self.failure.is_none() && self.settings.service == Service::Rc;
        self.fail(why);
    }
}
