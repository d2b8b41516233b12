//! Short receives that the program has started, and that the driver does not know of yet.
//!
//! Nothing arrives between calls, so a receive need not be posted before the next call that looks
//! at messages or requests. If that call waits for these receives in order, they take their messages
//! straight from the transport and never become the driver's requests.

use crate::ffi::{Handle, Slice, Status};
use crate::library::Library;
use crate::request::pass_sends;
use crate::work::{Work, status_of};
use dev_mpi::Envelope;
use kernel_sim::memory::CallerBytes;
use std::cell::Cell;

/// A longer receive may be for an offer, whose sender should hear of it at once.
pub const MAX_DEFERRED_BYTES: usize = 16 << 10;

pub struct Deferred {
    pub handle: Handle,
    pub from: Envelope,
    pub buffer: CallerBytes,
}

impl Library {
    /// Every call does this first, except those that start a short message or wait.
    #[inline(always)]
    pub fn post_deferred(&self) {
        if !self.deferred.borrow().is_empty() {
            self.post_deferred_from(0);
        }
    }

    #[inline(never)]
    fn post_deferred_from(&self, first: usize) {
        let mut deferred = self.deferred.borrow_mut();
        for it in &deferred[first..] {
            let request =
                (self.endpoint()).receive(it.from, it.buffer, it.buffer.source().len() as u64);
            self.requests
                .borrow_mut()
                .set_work(it.handle, Work::Receive(request));
        }
        deferred.clear();
    }

    /// Retires the front of `requests` while it is ended sends, and deferred receives whose messages
    /// come at once. Posts the other deferred receives, and counts the retired.
    #[inline(always)]
    pub fn retire_deferred(&self, requests: &[Cell<Handle>], statuses: Slice<Status>) -> usize {
        let (deferred, mut entries) = (self.deferred.borrow(), self.requests.borrow_mut());
        let (mut taken, mut retired) = (0, pass_sends(requests, statuses, 0));
        let all = &deferred[..];
        let is_next = |taken: usize, retired: usize| {
            (all.get(taken).zip(requests.get(retired)))
                .is_some_and(|(it, next)| it.handle == next.get())
        };
        if is_next(taken, retired) {
            self.endpoint().receive_directly(|envelope, bytes| {
                let Deferred { from, buffer, .. } = all[taken];
                if !from.accepts(envelope) || bytes.len() > buffer.source().len() {
                    return None;
                }
                let comm = entries.free(&requests[retired]);
                statuses
                    .at(retired)
                    .report(move || status_of(comm, envelope, bytes.len() as u64));
                (taken, retired) = (taken + 1, pass_sends(requests, statuses, retired + 1));
                buffer.sink().part(0, bytes.len()).copy_from(bytes);
                Some(is_next(taken, retired))
            });
        }
        drop((deferred, entries));
        self.post_deferred_from(taken);
        retired
    }
}
