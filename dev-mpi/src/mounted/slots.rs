//! A ring and its buffers in a client's memory, at either word size.

use super::quota::{self, Share, Use};
use crate::files::Traffic;
use crate::{Chunks, Fault, Order, Outcome, Payload, Slot, Slots, Status};
use kernel_sim::Rank;
use kernel_sim::host::{AddressSpace, Client, Window};
use kernel_sim::memory::Source;
use std::ops::Range;
use std::sync::Arc;
use zerocopy::IntoBytes;

/// No page is smaller.
const PAGE_BYTES: usize = 4096;

/// Where a slot's `userdata` is, at each word size. The fields from `count` on follow it.
struct Layout {
    userdata: Range<usize>,
}

const NARROW: Layout = Layout { userdata: 12..16 };
const WIDE: Layout = Layout { userdata: 16..24 };

type RawSlot = [u8; Slot::STRIDE];
/// A slot's index, and some of its bytes.
type Field = (usize, Range<usize>);

impl Layout {
    /// One of the words from `count` to `done`.
    fn word(&self, index: usize) -> Range<usize> {
        let start = self.userdata.end + 4 * index;
        start..start + 4
    }

    /// The fields that the device sets: `tag`, `status`, `bytes` and, last, `done`.
    fn results(&self) -> [Range<usize>; 4] {
        let done = self.word(7);
        [0..12, self.word(5), done.end..done.end + 8, done]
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
    pub client: &'a Client,
    space: Arc<AddressSpace>,
    window: Option<Window>,
    layout: Layout,
    /// Where the ring is.
    pub address: u64,
    copy: Vec<RawSlot>,
    /// Where each slot that started as a send goes. The client can rewrite a slot in flight.
    destinations: Vec<Option<Rank>>,
    /// The slots' fields that have changed, which the client cannot see yet.
    unpublished: Vec<Field>,
    /// The completions since this was last taken.
    pub traffic: Traffic,
    pub share: Share<'a>,
    /// Why a send to oneself was not kept, since this was last taken.
    pub refusal: Option<String>,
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
            layout: if client.is_wide() { WIDE } else { NARROW },
            address: 0,
            copy: Vec::new(),
            destinations: Vec::new(),
            unpublished: Vec::new(),
            traffic: Traffic::default(),
            share,
            refusal: None,
        }
    }

    /// A slot's request as it was last read, and its buffer's address.
    pub fn request(&self, index: usize) -> (Slot, u64) {
        self.layout.decode(&self.copy[index])
    }

    fn addresses(&self, start: u64, len: u64) -> Result<Range<u64>, Fault> {
        let end = start.checked_add(len).ok_or(Fault)?;
        let is_valid = (start != 0 || len == 0) && (self.client.is_wide() || end <= 1 << 32);
        is_valid.then_some(start..end).ok_or(Fault)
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
        let [tag, _, bytes, _] = self.layout.results();
        let probes = (0..count)
            .step_by(PAGE_BYTES / Slot::STRIDE)
            .chain([count - 1])
            .flat_map(|index| [(index, tag.clone()), (index, bytes.clone())]);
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
        let mut slot = Slot::default();
        slot.complete(outcome);
        let [tag, status, bytes, done] = self.layout.results();
        // The kernel pins a page for each field, and a slot often ends as it did last time.
        for (field, value, is_forced) in [
            (tag, slot.tag.as_bytes(), false),
            (status, slot.status.as_bytes(), false),
            (bytes, slot.bytes.as_bytes(), false),
            (done, slot.done.as_bytes(), true),
        ] {
            let place = &mut self.copy[index][field.clone()];
            if is_forced || place != value {
                place.copy_from_slice(value);
                self.unpublished.push((index, field));
            }
        }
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

    fn publish(&mut self) -> Result<(), Fault> {
        self.write_fields(self.address, &self.copy, self.unpublished.iter().cloned())?;
        self.unpublished.clear();
        Ok(())
    }
}
