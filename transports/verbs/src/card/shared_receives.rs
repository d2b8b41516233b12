//! A shared receive queue (SRQ) for a card's own queue pairs.
#![allow(unsafe_code)]

use crate::abi::{ibv_recv_wr, ibv_sge, ibv_srq_init_attr};
use crate::chain::{Chain, receive};
use crate::device::Device;
use crate::library::{Handle, zeroed};
use crate::{Error, Result};
use std::ffi::c_void;
use std::sync::Arc;

/// Its queue pairs must be dropped before it.
pub struct SharedReceives {
    pub queue: Handle<c_void>,
    chain: Chain<ibv_recv_wr>,
    device: Arc<Device>,
}

impl SharedReceives {
    pub fn new(device: &Arc<Device>, depth: u32) -> Result<Self> {
        let (card, name) = (&device.attributes, &device.name);
        if card.max_srq == 0 {
            return Error::refuse(format!("{name} has no shared receive queues"));
        } else if depth > card.max_srq_wr {
            let most = card.max_srq_wr;
            return Error::refuse(format!(
                "a shared receive queue of {name} holds {most}, not {depth}"
            ));
        }
        let (library, mut wanted) = (device.library, zeroed!(ibv_srq_init_attr));
        (wanted.attr.max_wr, wanted.attr.max_sge) = (depth, 1);
        // SAFETY: the domain outlives the queue.
        let queue = unsafe {
            let queue = (library.ibv_create_srq)(device.domain.raw(), &mut wanted);
            Handle::new(
                "create a shared receive queue",
                queue,
                library.ibv_destroy_srq,
            )?
        };
        Ok(Self {
            queue,
            chain: Chain(Vec::new()),
            device: device.clone(),
        })
    }

    /// # Safety
    /// Until a receive completes or the queue is destroyed, its bytes stay allocated and registered,
    /// and no slice covers them.
    pub unsafe fn post(&mut self, batch: impl Iterator<Item = (u64, ibv_sge)>) -> Result<()> {
        let post = self.device.operations().post_srq_recv;
        let batch = batch.map(|(id, span)| receive(id, span));
        // SAFETY: the queue is live, and the caller promises the rest.
        unsafe { self.chain.post(post, self.queue.raw(), batch) }
    }
}
