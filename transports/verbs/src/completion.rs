//! A completion queue, and the channel that announces its entries to a sleeper.
#![allow(unsafe_code)]

use super::abi::*;
use super::device::{Device, never_block};
use super::library::{Handle, check};
use super::{Error, Result};
use kernel_sim::descriptor::above_stdio;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;

/// The most entries that one poll takes.
const BATCH: usize = 32;

pub struct CompletionQueue {
    pub queue: Handle<ibv_cq>,
    channel: Handle<ibv_comp_channel>,
    pub device: Arc<Device>,
}

impl CompletionQueue {
    /// An overrun ruins the queue, so `entries` must cover all work that can be outstanding: when
    /// a queue pair fails, even its unsignalled work completes.
    pub fn new(device: &Arc<Device>, entries: u32) -> Result<Arc<Self>> {
        let (library, context) = (device.library, device.context.raw());
        let what = "create a completion queue";
        // SAFETY: each object is live, and is paired with its own destructor.
        let (queue, channel) = unsafe {
            let channel = above_stdio(|| (library.ibv_create_comp_channel)(context));
            let channel = Handle::new(what, channel, library.ibv_destroy_comp_channel)?;
            let queue = (library.ibv_create_cq)(context, entries, null_mut(), channel.raw(), 0);
            (Handle::new(what, queue, library.ibv_destroy_cq)?, channel)
        };
        let device = device.clone();
        let this = Self {
            queue,
            channel,
            device,
        };
        never_block(what, &this).map(|()| Arc::new(this))
    }

    pub fn capacity(&self) -> u32 {
        // SAFETY: the queue is live.
        unsafe { (*self.queue.raw()).cqe }
    }

    /// Makes room for `entries` in all.
    pub fn reserve(&self, entries: u32) -> Result<()> {
        if entries <= self.capacity() {
            return Ok(());
        }
        let ample = entries
            .saturating_mul(2)
            .min(self.device.attributes.max_cqe);
        let resize = self.device.library.ibv_resize_cq;
        // SAFETY: the queue is live.
        let status = unsafe { resize(self.queue.raw(), ample.max(entries)) };
        check("enlarge the completion queue", status)
    }

    /// Replaces `entries` with the oldest few.
    #[inline]
    pub fn poll(&self, entries: &mut Vec<ibv_wc>) -> Result<()> {
        entries.clear();
        entries.reserve(BATCH);
        let poll = self.device.operations().poll_cq;
        // SAFETY: the queue is live, there is room for a batch, and `found` entries were filled.
        unsafe {
            let found = poll(self.queue.raw(), BATCH as _, entries.as_mut_ptr());
            entries.set_len(found.max(0) as usize);
            // A negative result is no error number.
            (found >= 0)
                .then_some(())
                .ok_or_else(|| Error("the completion queue has failed".into()))
        }
    }

    /// Asks for one event, at the next entry that is added. Those already there make none.
    pub fn arm(&self) -> Result<()> {
        // SAFETY: the queue is live.
        let status = unsafe { (self.device.operations().req_notify_cq)(self.queue.raw(), 0) };
        check("ask for a completion event", status)
    }

    /// Takes the waiting events, and returns whether there were any.
    pub fn take_events(&self) -> bool {
        let (library, mut events) = (self.device.library, 0);
        let (mut queue, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is live and serves only our queue.
        unsafe {
            while (library.ibv_get_cq_event)(self.channel.raw(), &mut queue, &mut context) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
                events += 1;
            }
        }
        events > 0
    }

    /// Why an entry failed, if it did. Only its `wr_id` and `qp_num` then mean anything.
    #[inline]
    pub fn outcome(&self, entry: &ibv_wc) -> Result<()> {
        match entry.status {
            IBV_WC_SUCCESS => Ok(()),
            status => Err(self.failure(status)),
        }
    }

    #[cold]
    fn failure(&self, status: u32) -> Error {
        // SAFETY: it returns a static string for any number.
        let words = unsafe { CStr::from_ptr((self.device.library.ibv_wc_status_str)(status)) };
        let meaning = match status {
            IBV_WC_RETRY_EXC_ERR => {
                ": the peer's card does not answer; check the link, and that the two GIDs \
                 (--gid-index) reach each other"
            }
            IBV_WC_LOC_LEN_ERR => ": a message is too long for its receive or for the port",
            _ => "",
        };
        let (card, words) = (&self.device.name, words.to_string_lossy());
        Error(format!("{card} reports {words}{meaning}"))
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }
}
