//! The receives that all of a rank's queue pairs share. Each one's id is its slot.
#![allow(unsafe_code)]

use super::abi::{ibv_recv_wr, ibv_srq_init_attr, ibv_wc};
use super::chain::{Chain, receive};
use super::device::Device;
use super::library::{Handle, zeroed};
use super::memory::Pinned;
use super::{Result, SLOT};
use std::ffi::c_void;
use std::sync::Arc;

/// The pool starts with this many receives, and grows by as many.
const STEP: usize = 256;
const MAX_RECEIVES: usize = 4096;

/// It grows to hold all the receives that have been promised to peers, as far as it can. Past that
/// a frame may find no receive, and its card then tries again.
///
/// Its queue pairs must be dropped before it.
pub struct Pool {
    pub queue: Handle<c_void>,
    chain: Chain<ibv_recv_wr>,
    /// [`STEP`] slots in each.
    slots: Vec<Pinned>,
    /// Slots to post again.
    spent: Vec<usize>,
    promised: usize,
    capacity: usize,
    device: Arc<Device>,
}

impl Pool {
    /// It grows to at most `max_bytes`.
    pub fn new(device: &Arc<Device>, max_bytes: usize) -> Result<Self> {
        let most = MAX_RECEIVES.min(device.attributes.max_srq_wr as usize);
        let capacity = (most.min(max_bytes / SLOT) / STEP).max(1) * STEP;
        let (library, mut wanted) = (device.library, zeroed!(ibv_srq_init_attr));
        (wanted.attr.max_wr, wanted.attr.max_sge) = (capacity as u32, 1);
        let what = "create a shared receive queue";
        // SAFETY: the domain outlives the queue.
        let queue = unsafe {
            let queue = (library.ibv_create_srq)(device.domain.raw(), &mut wanted);
            Handle::new(what, queue, library.ibv_destroy_srq)?
        };
        let mut pool = Self {
            queue,
            chain: Chain(Vec::new()),
            slots: Vec::new(),
            spent: Vec::new(),
            promised: 0,
            capacity,
            device: device.clone(),
        };
        pool.grow()?;
        pool.refill().map(|()| pool)
    }

    /// The most receives that it may come to have.
    pub fn capacity(&self) -> u32 {
        self.capacity as u32
    }

    fn receives(&self) -> usize {
        self.slots.len() * STEP
    }

    fn grow(&mut self) -> Result<()> {
        let first = self.receives();
        self.slots.push(Pinned::new(&self.device, STEP * SLOT, 0)?);
        self.spent.extend(first..first + STEP);
        Ok(())
    }

    /// Whether `receives` more can be promised, and still leave half for peers that are to come.
    pub fn can_spare(&self, receives: u32) -> bool {
        self.promised + receives as usize <= self.capacity / 2
    }

    /// Counts `receives` more as promised. Any new ones are posted by the next refill.
    pub fn promise(&mut self, receives: u32) {
        self.promised += receives as usize;
        if self.receives() < self.promised.min(self.capacity) && self.grow().is_err() {
            self.capacity = self.receives();
        }
    }

    /// Takes back a promise to a peer that is gone.
    pub fn release(&mut self, receives: u32) {
        self.promised -= receives as usize;
    }

    /// Takes back the slot of a receive, and lends the bytes of a send that filled it.
    ///
    /// # Safety
    /// `entry` is the completion of one of our receives, and is passed only once.
    #[inline]
    pub unsafe fn take(&mut self, entry: &ibv_wc) -> &[u8] {
        let slot = entry.wr_id as usize;
        self.spent.push(slot);
        // A failed entry's length is undefined.
        let len = SLOT.min(entry.byte_len as usize);
        // SAFETY: the card has finished with the slot, and `refill` must wait for this borrow.
        unsafe { self.slots[slot / STEP].bytes(slot % STEP * SLOT, len) }
    }

    #[inline]
    pub fn refill(&mut self) -> Result<()> {
        let post = self.device.operations().post_srq_recv;
        let span = |slot: usize| self.slots[slot / STEP].span(slot % STEP * SLOT, SLOT);
        let batch = (self.spent.drain(..)).map(|slot| receive(slot as u64, span(slot)));
        // SAFETY: the queue is live, and only `take` lends a slot.
        unsafe { self.chain.post(post, self.queue.raw(), batch) }
    }
}
