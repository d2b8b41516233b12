//! A ring and its buffers in a client's memory.
//!
//! In the window the server copies them itself. Elsewhere the kernel does, and pins a page for each
//! run of bytes. The server still writes no byte that is the caller's, not even with the value that
//! it has read there: another thread may be changing it.

use super::batch::{MAX_SHORT_BYTES, ReadAhead, Remote, WriteBehind, lock};
use super::layout::{Layout, RawSlot};
use super::quota::{self, Share, Use};
use crate::files::Traffic;
use crate::{CommandError, Fault, Order, Outcome, Payload, Slot, Slots, Status};
use kernel_sim::Rank;
use kernel_sim::host::{AddressSpace, Client, Window};
use kernel_sim::memory::SharedBytes;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use zerocopy::IntoBytes;

/// No page is smaller.
const PAGE_BYTES: usize = 4096;

/// A client's ring: read whole as a command begins, and written field by field as it ends.
pub struct ClientSlots<'a> {
    pub client: &'a Client,
    space: Arc<AddressSpace>,
    window: Option<Window>,
    layout: Layout,
    /// Where the ring is.
    pub address: u64,
    /// The ring itself, while it is in the window.
    shared: Option<SharedBytes>,
    copy: Vec<RawSlot>,
    /// Where each slot that started as a send goes. The client can rewrite a slot in flight.
    destinations: Vec<Option<Rank>>,
    reads: ReadAhead,
    writes: Arc<Mutex<WriteBehind>>,
    /// The short message of the slot that was last peeked at.
    scratch: Vec<u8>,
    /// The slots that have ended since the last publication.
    ended: Vec<(usize, Outcome)>,
    /// The ring's bytes that have changed, which the client cannot see yet, in the order to write.
    unpublished: Vec<Range<usize>>,
    /// The first slot whose buffer proved bad after the device had completed it.
    late_fault: Option<usize>,
    /// The completions since this was last taken.
    pub traffic: Traffic,
    pub share: Share<'a>,
    /// Why a send to oneself was not kept, since this was last taken.
    pub refusal: Option<String>,
}

/// The addresses of `len` bytes at `start`, if the client can have any there.
fn addresses(layout: Layout, start: u64, len: u64) -> Result<Range<u64>, Fault> {
    let end = start.checked_add(len).ok_or(Fault)?;
    let is_valid = (start != 0 || len == 0) && (layout.is_wide || end <= 1 << 32);
    is_valid.then_some(start..end).ok_or(Fault)
}

/// Whether an armed slot with a short buffer is a send, and that buffer.
#[inline]
fn short_buffer(layout: Layout, raw: &RawSlot) -> Option<(bool, Range<u64>)> {
    let (slot, address) = layout.decode(raw);
    let order = slot.order().filter(|it| it.len <= MAX_SHORT_BYTES as u64)?;
    Some((order.is_send, addresses(layout, address, order.len).ok()?))
}

/// Writes some `fields` of `ring` to the client's `address`, in order.
fn write_fields(
    space: &AddressSpace,
    address: u64,
    ring: &[RawSlot],
    fields: &[Range<usize>],
) -> Result<(), Fault> {
    let piece = |it: &Range<usize>| (address + it.start as u64, &ring.as_flattened()[it.clone()]);
    space.scatter(fields.iter().map(piece))
}

/// Where a field of slot `index` is in the ring.
fn in_ring(index: usize, field: Range<usize>) -> Range<usize> {
    index * Slot::STRIDE + field.start..index * Slot::STRIDE + field.end
}

impl<'a> ClientSlots<'a> {
    pub fn new(
        client: &'a Client,
        space: Arc<AddressSpace>,
        window: Option<Window>,
        share: Share<'a>,
    ) -> Self {
        let is_wide = client.is_wide();
        Self {
            client,
            writes: Arc::new(Mutex::new(WriteBehind::new(space.clone()))),
            space,
            window,
            layout: Layout { is_wide },
            address: 0,
            shared: None,
            copy: Vec::new(),
            destinations: Vec::new(),
            reads: ReadAhead::default(),
            scratch: vec![0; MAX_SHORT_BYTES],
            ended: Vec::new(),
            unpublished: Vec::new(),
            late_fault: None,
            traffic: Traffic::default(),
            share,
            refusal: None,
        }
    }

    /// A slot's request as it was last read, and its buffer's address.
    #[inline]
    pub fn request(&self, index: usize) -> (Slot, u64) {
        self.layout.decode(&self.copy[index])
    }

    /// Adds to a command's `result` the bad buffers that showed only as it ended.
    pub fn amend(&mut self, result: Result<(), CommandError>) -> Result<(), CommandError> {
        let first_failed = match result {
            Ok(()) => usize::MAX,
            Err(CommandError::Slot { index, .. }) => index,
            Err(_) => return result,
        };
        let status = Status::BadAddress;
        match self.late_fault.take() {
            Some(index) if index <= first_failed => Err(CommandError::Slot { index, status }),
            _ => result,
        }
    }

    /// Asks afresh whether the ring is in the window: the client may have mapped anything there.
    fn find_ring(&mut self) {
        let ring = self.address..self.address + self.copy.as_flattened().len() as u64;
        self.shared = (self.window.as_mut()).and_then(|window| {
            window.forget_place();
            window.find(self.client, ring, true)
        });
    }

    /// Delivers the message that a receive has taken into `scratch`.
    fn deliver(&mut self, index: usize, address: u64, len: u64) {
        let (bytes, window) = (&self.scratch[..len as usize], self.window.as_mut());
        match window.and_then(|it| it.view(self.client, address..address + len, true)) {
            Some(buffer) => buffer.copy_from(bytes),
            None => lock(&self.writes).push(index, address, bytes.into()),
        }
    }

    /// Puts the results of the slots that have ended in our copy of the ring, and counts them.
    fn record_ends(&mut self) {
        let mut writes = lock(&self.writes);
        writes.flush();
        for &(index, mut outcome) in &self.ended {
            if !writes.faulted.is_empty() && writes.faulted.remove(&index) {
                (outcome.status, outcome.bytes) = (Status::BadAddress, 0);
                self.late_fault.get_or_insert(index);
            }
            let mut slot = Slot::default();
            slot.complete(outcome);
            let [tag, status, done, bytes] = self.layout.results();
            // A slot often ends as it did last time, and then only its mark need be written.
            let mut set = |field: Range<usize>, value: &[u8]| {
                let place = &mut self.copy[index][field.clone()];
                if place != value {
                    place.copy_from_slice(value);
                    self.unpublished.push(in_ring(index, field));
                }
            };
            set(tag, slot.tag.as_bytes());
            set(status, slot.status.as_bytes());
            // `done` is 0 unless the client has written over it in flight.
            set(done, &[0; 4]);
            set(bytes, slot.bytes.as_bytes());
            if matches!(outcome.status, Status::Ok | Status::Truncated) {
                let (count, peer) = match self.destinations[index] {
                    None => (&mut self.traffic.received, outcome.envelope.peer),
                    Some(destination) => (&mut self.traffic.sent, destination),
                };
                *count += 1;
                self.traffic.bytes += outcome.bytes;
                self.traffic.peers.insert(peer);
            }
        }
    }
}

impl Slots for ClientSlots<'_> {
    fn register(&mut self, address: u64, count: usize) -> Result<(), Fault> {
        addresses(self.layout, address, (count * Slot::STRIDE) as u64)?;
        let mut ring = vec![[0; Slot::STRIDE]; count];
        self.space.read(address, ring.as_flattened_mut())?;
        // Writing back a field of ours on each page shows now whether the ring is read-only.
        let [tag, .., bytes] = self.layout.results();
        let probes = (0..count)
            .step_by(PAGE_BYTES / Slot::STRIDE)
            .chain([count - 1])
            .flat_map(|index| [in_ring(index, tag.clone()), in_ring(index, bytes.clone())]);
        write_fields(&self.space, address, &ring, &Vec::from_iter(probes))?;
        (self.address, self.copy) = (address, ring);
        self.destinations = vec![None; count];
        self.unpublished.clear();
        self.late_fault = None;
        Ok(())
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        self.reads.clear();
        self.find_ring();
        // A slot whose end could not be written still looks armed, and must not start again.
        self.publish()?;
        match &self.shared {
            Some(ring) => ring.read(0, self.copy.as_flattened_mut()),
            None => (self.space).read(self.address, self.copy.as_flattened_mut())?,
        }
        Ok(())
    }

    #[inline]
    fn order(&self, index: usize) -> Option<Order> {
        self.request(index).0.order()
    }

    /// Gives a copy of a send's buffer, and for a receive a place that `complete` delivers from.
    fn peek(&mut self, index: usize, len: u64) -> Option<&mut [u8]> {
        let (is_send, buffer) = short_buffer(self.layout, &self.copy[index])?;
        let scratch = self.scratch.get_mut(..len as usize)?;
        if !is_send || len == 0 {
            return Some(scratch);
        }
        if let Some(window) = &mut self.window
            && let Some(buffer) = window.view(self.client, buffer, false)
        {
            buffer.source().copy_to(scratch);
            return Some(scratch);
        }
        let sends = (index..self.copy.len()).filter_map(|index| {
            let (is_send, at) = short_buffer(self.layout, &self.copy[index])?;
            is_send.then_some((index, at.start, (at.end - at.start) as usize))
        });
        self.reads.get(&self.space, index, sends)
    }

    fn lend(&mut self, slot: usize, order: Order) -> Result<Payload, Fault> {
        self.destinations[slot] = order.is_send.then_some(order.envelope.peer);
        let address = self.request(slot).1;
        let addresses = addresses(self.layout, address, order.len)?;
        if let Some(window) = &mut self.window
            && let Some(buffer) = window.find(self.client, addresses, !order.is_send)
        {
            return Ok(buffer.into());
        }
        let remote = Remote {
            writes: self.writes.clone(),
            slot,
            address,
        };
        Ok(Box::new(remote).into())
    }

    fn may_keep(&mut self, messages: u64, bytes: u64) -> bool {
        let bytes = bytes + quota::request_bytes(messages);
        let reserved = self.share.reserve(Use::OwnSends, bytes);
        reserved.map_err(|why| self.refusal = Some(why)).is_ok()
    }

    #[inline]
    fn complete(&mut self, index: usize, outcome: Outcome, lent: Option<Payload>) {
        if lent.is_none() {
            let (slot, address) = self.request(index);
            self.destinations[index] = (slot.xmit != 0).then_some(slot.source);
            if slot.xmit == 0 && outcome.bytes > 0 {
                self.deliver(index, address, outcome.bytes);
            }
        }
        self.ended.push((index, outcome));
    }

    fn publish(&mut self) -> Result<(), Fault> {
        self.record_ends();
        for (index, _) in self.ended.drain(..) {
            let done = self.layout.done_byte();
            self.copy[index][done] = 1;
            self.unpublished.push(in_ring(index, done..done + 1));
        }
        match &self.shared {
            None => write_fields(&self.space, self.address, &self.copy, &self.unpublished)?,
            Some(ring) => {
                for field in &self.unpublished {
                    match &self.copy.as_flattened()[field.clone()] {
                        &[done] => ring.store(field.start, done),
                        result => ring.write(field.start, result),
                    }
                }
            }
        }
        self.unpublished.clear();
        Ok(())
    }
}
