//! Posting a batch of work requests with one call.
#![allow(unsafe_code)]

use super::Result;
use super::abi::{Post, ibv_recv_wr, ibv_sge};
use super::library::{check, zeroed};
use std::ptr::null_mut;

/// Requests with their one span each, kept so that posting allocates nothing.
pub struct Chain<W>(pub Vec<(W, ibv_sge)>);

// SAFETY: its pointers are used only within the call that sets them.
unsafe impl<W> Send for Chain<W> {}

impl<W> Chain<W> {
    /// Links the requests of `batch`, and posts them.
    ///
    /// # Safety
    /// `queue` is live and is what `post` takes, and `W` is a send or a receive request. Until one
    /// completes or its queue is destroyed, its bytes stay allocated and registered, and no slice
    /// covers those that it may write.
    #[inline]
    pub unsafe fn post<Q>(
        &mut self,
        post: Post<Q, W>,
        queue: *mut Q,
        batch: impl Iterator<Item = (W, ibv_sge)>,
    ) -> Result<()> {
        self.0.clear();
        self.0.extend(batch);
        let mut first: *mut ibv_recv_wr = null_mut();
        for (request, span) in self.0.iter_mut().rev() {
            let head = (&raw mut *request).cast::<ibv_recv_wr>();
            // Some cards take a length of zero for 2 GiB, so an empty span is left out.
            let spans = (span.length > 0).into();
            // SAFETY: a send request begins with a receive request's fields.
            unsafe { ((*head).next, (*head).sg_list, (*head).num_sge) = (first, span, spans) };
            first = head;
        }
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: the list is whole, and the caller promises the rest.
        let status = unsafe { post(queue, first.cast(), &mut null_mut()) };
        check("post work", status)
    }
}

/// A request to receive into `span`.
#[inline]
pub fn receive(id: u64, span: ibv_sge) -> (ibv_recv_wr, ibv_sge) {
    let mut request = zeroed!(ibv_recv_wr);
    request.wr_id = id;
    (request, span)
}
