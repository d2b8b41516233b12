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

pub const RECEIVES: u32 = 256;

/// Its queue pairs must be dropped before it.
pub struct Pool {
    pub queue: Handle<c_void>,
    chain: Chain<ibv_recv_wr>,
    slots: Pinned,
    /// Slots to post again.
    spent: Vec<usize>,
    device: Arc<Device>,
}

impl Pool {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let (library, mut wanted) = (device.library, zeroed!(ibv_srq_init_attr));
        (wanted.attr.max_wr, wanted.attr.max_sge) = (RECEIVES, 1);
        let what = "create a shared receive queue";
        // SAFETY: the domain outlives the queue.
        let queue = unsafe {
            let queue = (library.ibv_create_srq)(device.domain.raw(), &mut wanted);
            Handle::new(what, queue, library.ibv_destroy_srq)?
        };
        let mut pool = Self {
            queue,
            chain: Chain(Vec::new()),
            slots: Pinned::new(device, RECEIVES as usize * SLOT)?,
            spent: (0..RECEIVES as usize).collect(),
            device: device.clone(),
        };
        pool.refill().map(|()| pool)
    }

    /// Takes back the slot of a receive, and lends the bytes that came, if any did.
    ///
    /// # Safety
    /// `entry` is the completion of one of our receives, and is passed only once.
    #[inline]
    pub unsafe fn take(&mut self, entry: &ibv_wc) -> &[u8] {
        let slot = entry.wr_id as usize;
        self.spent.push(slot);
        // A failed entry's length is undefined.
        let len = SLOT.min(entry.byte_len as usize);
        let bytes = self.slots.source().part(slot * SLOT, len);
        // SAFETY: the card has finished with the slot, and `refill` must wait for this borrow.
        unsafe { std::slice::from_raw_parts(bytes.as_ptr(), len) }
    }

    #[inline]
    pub fn refill(&mut self) -> Result<()> {
        let post = self.device.operations().post_srq_recv;
        let request = |slot| receive(slot as u64, self.slots.span(slot * SLOT, SLOT));
        let batch = self.spent.drain(..).map(request);
        // SAFETY: the queue is live, and only `take` lends a slot.
        unsafe { self.chain.post(post, self.queue.raw(), batch) }
    }
}
