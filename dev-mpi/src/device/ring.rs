//! The embedded host: a ring that owns its slots and buffers, so that it needs no `unsafe`.

use super::{Command, CommandError, Device, Order, Slot, Slots};
use crate::{Buffer, Endpoint, Fault, OpenError, Outcome, Payload};
use kernel_sim::wait::Wake;
use std::mem::ManuallyDrop;

/// The device inside the calling process: no daemon, no root, and no system call for a message.
pub type Ring = Device<OwnedSlots>;

/// The memory of a [`Ring`].
#[derive(Debug, Default)]
pub struct OwnedSlots {
    /// A slot's buffer is gone while the slot is in flight.
    slots: Vec<(Slot, Option<Buffer>)>,
}

impl Slots for OwnedSlots {
    fn register(&mut self, _: u64, count: usize) -> Result<(), Fault> {
        (self.slots).resize_with(count, || (Slot::parked(), Some(Buffer::default())));
        Ok(())
    }

    #[inline]
    fn order(&self, index: usize) -> Option<Order> {
        self.slots[index].0.order()
    }

    #[inline]
    fn peek(&mut self, index: usize, len: u64) -> Option<&mut [u8]> {
        self.slots[index]
            .1
            .as_mut()?
            .get_mut(..len.try_into().ok()?)
    }

    #[inline]
    fn lend(&mut self, index: usize, _: Order) -> Result<Payload, Fault> {
        self.slots[index].1.take().map(Payload::from).ok_or(Fault)
    }

    #[inline(always)]
    fn complete(&mut self, index: usize, outcome: Outcome, lent: Option<Payload>) {
        // Skip Drop on a panic: its glue forces the payload out of registers.
        let lent = ManuallyDrop::new(lent);
        let (slot, buffer) = &mut self.slots[index];
        slot.complete(outcome);
        if let Some(lent) = ManuallyDrop::into_inner(lent) {
            // The place is empty, and dropping nothing would still cost a call.
            std::mem::forget(std::mem::replace(buffer, lent.into_buffer()));
        }
    }
}

impl Ring {
    /// A ring of `count` parked slots on [`Endpoint::open`].
    pub fn open(count: usize) -> Result<Self, OpenError> {
        Ok(Self::with_slots(Endpoint::open()?, count)?)
    }

    /// A ring of `count` parked slots on `endpoint`.
    pub fn with_slots(endpoint: Endpoint, count: usize) -> Result<Self, CommandError> {
        let mut ring = Self::new(endpoint, OwnedSlots::default());
        ring.resize(count)?;
        Ok(ring)
    }

    /// `'r'`: makes the ring `count` slots long. New slots are parked.
    pub fn resize(&mut self, count: usize) -> Result<(), CommandError> {
        self.register(0, count as u64)
    }

    /// Fills in a slot that is not in flight, and returns the buffer that it had. The slot's
    /// length must fit in `buffer`, or it will fail as a bad address.
    pub fn set(
        &mut self,
        index: usize,
        slot: Slot,
        buffer: Buffer,
    ) -> Result<Buffer, CommandError> {
        let (old_slot, old_buffer) = &mut self.slots.slots[index];
        let old_buffer = old_buffer.as_mut().ok_or(CommandError::Busy)?;
        let userdata = buffer.as_ptr().addr();
        *old_slot = Slot { userdata, ..slot };
        Ok(std::mem::replace(old_buffer, buffer))
    }

    /// A slot.
    #[inline]
    pub fn slot(&self, index: usize) -> &Slot {
        &self.slots.slots[index].0
    }

    /// A slot. Its fields are read once, when it starts.
    #[inline]
    pub fn slot_mut(&mut self, index: usize) -> &mut Slot {
        &mut self.slots.slots[index].0
    }

    /// A slot's buffer, unless the slot is in flight.
    #[inline]
    pub fn buffer(&self, index: usize) -> Option<&[u8]> {
        self.slots.slots[index].1.as_deref()
    }

    /// A slot's buffer, unless the slot is in flight.
    #[inline]
    pub fn buffer_mut(&mut self, index: usize) -> Option<&mut [u8]> {
        self.slots.slots[index].1.as_deref_mut()
    }

    /// Clears every slot's `done`.
    #[inline]
    pub fn arm_all(&mut self) {
        for (slot, _) in &mut self.slots.slots {
            slot.done = 0;
        }
    }

    /// Arms and starts one slot, without a scan of the ring. The next command reports on it.
    #[inline]
    pub fn submit(&mut self, index: usize) {
        self.slot_mut(index).done = 0;
        if let Some(order) = self.armed(index) {
            self.start_slot(index, order);
        }
    }

    /// `'g'`: starts every armed slot, and returns when all are done.
    pub fn go(&mut self) -> Result<(), CommandError> {
        self.run(Command::Go, Wake::default(), || false)
    }

    /// `'p'`: starts every armed slot, makes progress and returns.
    pub fn poll(&mut self) -> Result<(), CommandError> {
        self.run(Command::Poll, Wake::default(), || false)
    }

    /// `'w'`: starts every armed slot, and returns when one more is done or none is in flight.
    pub fn wait(&mut self) -> Result<(), CommandError> {
        self.run(Command::Wait, Wake::default(), || false)
    }

    /// `'c'`: cancels the receives that are not yet matched.
    pub fn cancel(&mut self) -> Result<(), CommandError> {
        self.run(Command::Cancel, Wake::default(), || false)
    }
}
