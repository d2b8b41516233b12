//! A ring and its buffers in a client's memory, at either word size.

use super::account::Traffic;
use super::quota::{self, Exceeded, Share, Use};
use crate::{Chunks, Fault, Order, Outcome, Payload, Slot, Slots, Status};
use kernel_sim::Rank;
use kernel_sim::host::{AddressSpace, Client, Window};
use kernel_sim::memory::Source;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

/// No page is smaller.
const PAGE_BYTES: usize = 4096;
const TAG: Range<usize> = 0..12;

/// Where a slot's fields are.
struct Layout {
    userdata: Range<usize>,
    bytes: Range<usize>,
    /// The end of the address space.
    limit: u64,
}

const NARROW: Layout = Layout {
    userdata: 12..16,
    bytes: 48..56,
    limit: 1 << 32,
};

const WIDE: Layout = Layout {
    userdata: 16..24,
    bytes: 56..64,
    limit: u64::MAX,
};

type RawSlot = [u8; Slot::STRIDE];
/// A slot's index, and some of its bytes.
type Field = (usize, Range<usize>);

impl Layout {
    /// The words from `count` to `done` follow the pointer.
    fn word(&self, index: usize) -> Range<usize> {
        let start = self.userdata.end + 4 * index;
        start..start + 4
    }

    /// The fields that the device sets: `tag`, `status`, `bytes` and, last, `done`.
    fn results(&self) -> [Range<usize>; 4] {
        [TAG, self.word(5), self.bytes.clone(), self.word(7)]
    }

    /// The fields that the caller sets, with `userdata` apart as it may be wider than ours.
    fn decode(&self, raw: &RawSlot) -> (Slot, u64) {
        let word = |at: Range<usize>| u32::from_ne_bytes(raw[at].try_into().expect("4 bytes"));
        let [count, datatype, source, itag, comm, _, xmit, done] =
            std::array::from_fn(|index| word(self.word(index)));
        let slot = Slot {
            count,
            datatype,
            source,
            itag,
            comm,
            xmit,
            done,
            ..Slot::default()
        };
        let userdata = match raw[self.userdata.clone()].try_into() {
            Ok(wide) => u64::from_ne_bytes(wide),
            Err(_) => word(self.userdata.clone()).into(),
        };
        (slot, userdata)
    }

    fn encode(&self, slot: &Slot, raw: &mut RawSlot) {
        let [tag, status, bytes, done] = self.results();
        raw[tag].copy_from_slice(slot.tag.map(u32::to_ne_bytes).as_flattened());
        raw[status].copy_from_slice(&slot.status.to_ne_bytes());
        raw[bytes].copy_from_slice(&slot.bytes.to_ne_bytes());
        raw[done].copy_from_slice(&slot.done.to_ne_bytes());
    }
}

/// A buffer outside the window.
struct Remote {
    space: Arc<AddressSpace>,
    address: u64,
}

impl Chunks for Remote {
    fn produce(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        self.space.read(self.address + offset, into)
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.consume_from(offset, from.into())
    }

    fn consume_from(&mut self, offset: u64, from: Source) -> Result<(), Fault> {
        self.space.write(self.address + offset, from)
    }
}

/// A client's ring: read whole as a command begins, and written field by field as it ends.
pub struct ClientSlots<'a> {
    client: &'a Client,
    space: Arc<AddressSpace>,
    window: Option<Window>,
    layout: &'static Layout,
    address: u64,
    copy: Vec<RawSlot>,
    /// Where each slot that started as a send goes. The client can rewrite a slot in flight.
    destinations: Vec<Option<Rank>>,
    /// The slots' fields that have changed, which the client cannot see yet.
    unpublished: Vec<Field>,
    /// The completions since this was last taken.
    pub traffic: Traffic,
    /// The peers that they were with.
    pub peers: BTreeSet<Rank>,
    pub share: Share<'a>,
    /// Why a send to oneself was not kept, since this was last taken.
    pub refusal: Option<Exceeded>,
}

impl<'a> ClientSlots<'a> {
    pub fn new(
        client: &'a Client,
        space: Arc<AddressSpace>,
        window: Option<Window>,
        share: Share<'a>,
    ) -> Self {
        Self {
            client,
            space,
            window,
            layout: if client.is_wide() { &WIDE } else { &NARROW },
            address: 0,
            copy: Vec::new(),
            destinations: Vec::new(),
            unpublished: Vec::new(),
            traffic: Traffic::default(),
            peers: BTreeSet::new(),
            share,
            refusal: None,
        }
    }

    /// Where the ring is.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// A slot's request as it was last read, and its buffer's address.
    pub fn request(&self, index: usize) -> (Slot, u64) {
        self.layout.decode(&self.copy[index])
    }

    fn addresses(&self, start: u64, len: u64) -> Result<Range<u64>, Fault> {
        let end = start
            .checked_add(len)
            .filter(|&end| end <= self.layout.limit);
        end.filter(|_| start != 0 || len == 0)
            .map(|end| start..end)
            .ok_or(Fault)
    }

    /// Writes some fields of the ring at `address`, in order.
    fn write_fields(
        &self,
        address: u64,
        ring: &[RawSlot],
        fields: impl Iterator<Item = Field>,
    ) -> Result<(), Fault> {
        self.space.scatter(fields.map(|(index, field)| {
            let place = address + (index * Slot::STRIDE + field.start) as u64;
            (place, &ring[index][field])
        }))
    }
}

impl Slots for ClientSlots<'_> {
    fn register(&mut self, address: u64, count: usize) -> Result<(), Fault> {
        self.addresses(address, (count * Slot::STRIDE) as u64)?;
        let mut ring = vec![[0; Slot::STRIDE]; count];
        self.space.read(address, ring.as_flattened_mut())?;
        // Writing back a field of ours on each page shows now whether the ring is read-only.
        let probes = (0..count)
            .step_by(PAGE_BYTES / Slot::STRIDE)
            .chain([count - 1])
            .flat_map(|index| [(index, TAG), (index, self.layout.bytes.clone())]);
        self.write_fields(address, &ring, probes)?;
        (self.address, self.copy) = (address, ring);
        self.destinations = vec![None; count];
        self.unpublished.clear();
        Ok(())
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        // A slot whose end could not be written still looks armed, and must not start again.
        self.publish()?;
        self.window.iter_mut().for_each(Window::forget_place);
        (self.space).read(self.address, self.copy.as_flattened_mut())
    }

    fn order(&self, index: usize) -> Option<Order> {
        self.request(index).0.order()
    }

    fn peek(&mut self, _: usize, _: u64) -> Option<&[u8]> {
        None
    }

    fn lend(&mut self, index: usize, order: Order) -> Result<Payload, Fault> {
        self.destinations[index] = order.is_send.then_some(order.envelope.peer);
        let address = self.request(index).1;
        let addresses = self.addresses(address, order.len)?;
        if let Some(window) = &mut self.window
            && let Some(buffer) = window.find(self.client, addresses, !order.is_send)
        {
            return Ok(buffer.into());
        }
        let space = self.space.clone();
        Ok(Box::new(Remote { space, address }).into())
    }

    fn may_keep(&mut self, messages: u64, bytes: u64) -> bool {
        let bytes = bytes + quota::request_bytes(messages);
        let reserved = self.share.reserve(Use::OwnSends, bytes);
        reserved.map_err(|why| self.refusal = Some(why)).is_ok()
    }

    fn complete(&mut self, index: usize, outcome: Outcome, _: Option<Payload>) {
        let (mut slot, _) = self.request(index);
        slot.complete(outcome);
        let (before, after) = (self.copy[index], &mut self.copy[index]);
        self.layout.encode(&slot, after);
        // The kernel pins a page for each field, and a slot often ends as it did last time.
        let [tag, status, bytes, done] = self.layout.results();
        let changed = [tag, status, bytes].into_iter();
        let changed = changed.filter(|it| before[it.clone()] != after[it.clone()]);
        (self.unpublished).extend(changed.chain([done]).map(|field| (index, field)));
        if matches!(outcome.status, Status::Ok | Status::Truncated) {
            let (count, peer) = match self.destinations[index] {
                None => (&mut self.traffic.received, outcome.envelope.peer),
                Some(destination) => (&mut self.traffic.sent, destination),
            };
            *count += 1;
            self.traffic.bytes += outcome.bytes;
            self.peers.insert(peer);
        }
    }

    fn publish(&mut self) -> Result<(), Fault> {
        self.write_fields(self.address, &self.copy, self.unpublished.iter().cloned())?;
        self.unpublished.clear();
        Ok(())
    }
}
