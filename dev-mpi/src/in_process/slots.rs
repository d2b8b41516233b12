//! A ring and its buffers in the caller's own memory.

use super::{Addresses, USER};
use crate::files::{Files, Inspect, Traffic};
use crate::{Chunks, Endpoint, Fault, Order, Outcome, Payload, Slot, Slots, Status};
use kernel_sim::memory::{CallerBytes, MIN_DEVICE_BYTES, SharedBytes, Sink, Source};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::{NonNull, with_exposed_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

/// Gives the device memory at some addresses, if the program has mapped its window there.
pub type FindWindow = fn(Range<usize>) -> Option<SharedBytes>;

/// The address and length of a slot's last good buffer: for a send, and for a receive.
type Checked = [(NonZeroUsize, usize); 2];

/// Any address is good for no bytes.
const UNCHECKED: Checked = [(NonZeroUsize::MIN, 0); 2];

/// The caller's ring, read and written in place. [`Open::write`](super::Open::write) has the
/// caller's promise that an address which was good stays so, and only it runs commands.
pub struct CallerSlots {
    ring: usize,
    /// One for each slot. A slot mostly keeps its buffer, and then needs no other look-up.
    checked: Vec<Checked>,
    pub addresses: Addresses,
    pub window: Option<FindWindow>,
    /// What `status` does not show yet.
    pub commands: u64,
    traffic: Traffic,
    files: Arc<Files>,
}

impl CallerSlots {
    pub fn new(files: Arc<Files>) -> Self {
        Self {
            ring: 0,
            checked: Vec::new(),
            addresses: Addresses::default(),
            window: None,
            commands: 0,
            traffic: Traffic::default(),
            files,
        }
    }

    /// Adds what has happened since the last call to `status`.
    pub fn report(&mut self, endpoint: &mut Endpoint) {
        let mut traffic = std::mem::take(&mut self.traffic);
        let commands = std::mem::take(&mut self.commands);
        let has_messages = traffic.sent + traffic.received > 0;
        if has_messages {
            traffic.peers.extend(endpoint.known_peers());
        }
        if has_messages || commands > 0 {
            (self.files).account(USER, |account| account.count(commands, traffic, endpoint));
        }
    }

    /// A slot, which can be read and written. Another thread may be watching its `done`.
    #[inline(always)]
    fn slot(&self, index: usize) -> *mut Slot {
        assert!(index < self.checked.len());
        with_exposed_provenance_mut(self.ring + index * Slot::STRIDE)
    }

    #[inline(always)]
    fn done(&self, index: usize) -> &AtomicU32 {
        // SAFETY: `register` has checked the ring, and the device its alignment.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.slot(index)).done) }
    }

    /// The address of a slot's buffer, and how many of its first `len` bytes are usable. A null
    /// buffer is good only if it is empty, and is then given another address.
    #[inline(always)]
    fn buffer(
        &mut self,
        index: usize,
        len: usize,
        is_written: bool,
    ) -> Option<(NonNull<u8>, usize)> {
        // SAFETY: as in `done`.
        let address = unsafe { (*self.slot(index)).userdata };
        let checked = &mut self.checked[index][usize::from(is_written)];
        if address == checked.0.get() && len <= checked.1 {
            return Some((NonNull::with_exposed_provenance(checked.0), len));
        }
        std::hint::cold_path();
        let Some(address) = NonZeroUsize::new(address) else {
            return (len == 0).then_some((NonNull::dangling(), 0));
        };
        let usable = self.addresses.usable(address.get(), len, is_written);
        if usable == len {
            *checked = (address, len);
        }
        Some((NonNull::with_exposed_provenance(address), usable))
    }

    /// The first `len` bytes of a slot's buffer, if all are usable.
    #[inline(always)]
    fn whole_buffer(&mut self, index: usize, len: u64, is_written: bool) -> Option<NonNull<[u8]>> {
        let len = len.try_into().ok()?;
        let (start, usable) = self.buffer(index, len, is_written)?;
        (usable == len).then_some(NonNull::slice_from_raw_parts(start, len))
    }
}

impl Slots for CallerSlots {
    fn register(&mut self, address: u64, count: usize) -> Result<(), Fault> {
        let (address, len) = (address.try_into().or(Err(Fault))?, count * Slot::STRIDE);
        for is_written in [false, true] {
            if self.addresses.usable(address, len, is_written) < len {
                return Err(Fault);
            }
        }
        self.ring = address;
        self.checked.resize(count, UNCHECKED);
        Ok(())
    }

    #[inline(always)]
    fn order(&self, index: usize) -> Option<Order> {
        if self.done(index).load(Ordering::Acquire) != 0 {
            return None;
        }
        // SAFETY: as in `done`. Any bits are a slot.
        let slot = unsafe { self.slot(index).read() };
        Slot { done: 0, ..slot }.order()
    }

    #[inline(always)]
    fn peek(&mut self, index: usize, len: u64) -> Option<&mut [u8]> {
        // SAFETY: they are writable, and the program leaves an armed slot's buffer alone.
        Some(unsafe { self.whole_buffer(index, len, true)?.as_mut() })
    }

    #[inline(always)]
    fn peek_source(&mut self, index: usize, len: u64) -> Option<&[u8]> {
        // Only `lend` looks in the window.
        if len >= MIN_DEVICE_BYTES as u64 && self.window.is_some() {
            return None;
        }
        // SAFETY: as in `peek`, and they are readable.
        Some(unsafe { self.whole_buffer(index, len, false)?.as_ref() })
    }

    #[inline(always)]
    fn lend(&mut self, index: usize, order: Order) -> Result<Payload, Fault> {
        let len = order.len.try_into().or(Err(Fault))?;
        let (start, usable) = self.buffer(index, len, !order.is_send).ok_or(Fault)?;
        let address = start.addr().get();
        let end = address.checked_add(len).ok_or(Fault)?;
        // SAFETY: they are usable, and the program leaves them alone until the slot is done.
        let bytes = unsafe { CallerBytes::new(start.as_ptr(), usable) };
        if usable < len {
            return Ok(Box::new(CutShort(bytes)).into());
        }
        let find = self.window.filter(|_| len >= MIN_DEVICE_BYTES);
        Ok(match find.and_then(|find| find(address..end)) {
            Some(shared) => shared.into(),
            None => bytes.into(),
        })
    }

    #[inline(always)]
    fn complete(&mut self, index: usize, outcome: Outcome, lent: Option<Payload>) {
        // Most slots have none, and then no drop is compiled in.
        match lent {
            Some(payload) => drop(payload),
            none => std::mem::forget(none),
        }
        let (slot, mut results) = (self.slot(index), Slot::default());
        results.complete(outcome);
        // SAFETY: as in `done`.
        let is_send = unsafe {
            ((*slot).tag, (*slot).status) = (results.tag, results.status);
            (*slot).bytes = results.bytes;
            (*slot).xmit != 0
        };
        self.done(index).store(results.done, Ordering::Release);
        if matches!(outcome.status, Status::Ok | Status::Truncated) {
            match is_send {
                true => self.traffic.sent += 1,
                false => self.traffic.received += 1,
            }
            self.traffic.bytes += outcome.bytes;
        }
    }

    fn waits_long(&mut self, endpoint: &mut Endpoint) {
        self.report(endpoint);
    }
}

impl Inspect for CallerSlots {
    fn is_wide(&self) -> bool {
        cfg!(target_pointer_width = "64")
    }

    fn ring_address(&self) -> u64 {
        self.ring as u64
    }

    fn describe(&self, index: usize) -> (Slot, u64) {
        // SAFETY: as in `order`.
        let slot = unsafe { self.slot(index).read() };
        (slot, slot.userdata as u64)
    }
}

/// The usable start of a bad buffer. As behind a mount, only a message that goes past it fails.
struct CutShort(CallerBytes);

impl CutShort {
    fn part(&self, offset: u64, len: usize) -> Result<Sink<'_>, Fault> {
        let fits = offset + len as u64 <= self.0.source().len() as u64;
        fits.then(|| self.0.sink().part(offset as usize, len))
            .ok_or(Fault)
    }
}

impl Chunks for CutShort {
    fn produce(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        self.part(offset, into.len())?.source().copy_to(into);
        Ok(())
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.consume_from(offset, from.into())
    }

    fn consume_from(&mut self, offset: u64, from: Source) -> Result<(), Fault> {
        self.part(offset, from.len())?.copy_from(from);
        Ok(())
    }
}
