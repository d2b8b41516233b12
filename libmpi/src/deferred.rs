//! Short receives that the program has started, and that the driver does not know of yet.
//!
//! Nothing arrives between calls, so a receive need not be posted before the next call that looks
//! at messages or requests. If that call waits for these receives in order, they take their messages
//! straight from the queue pair and never become the driver's requests.

use crate::abi::REQUEST_NULL;
use crate::ffi::{Handle, Statuses};
use crate::library::Library;
use crate::request::SENT;
use crate::work::{Work, empty_status, status_of};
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

/// Retires the ended sends in `requests` from `index` on, and returns the index after them.
#[inline(always)]
fn pass_sends(requests: &[Cell<Handle>], statuses: Statuses, mut index: usize) -> usize {
    while let Some(request) = requests.get(index).filter(|it| it.get() == SENT) {
        request.set(REQUEST_NULL);
        statuses.at(index).set(empty_status);
        index += 1;
    }
    index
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
            self.requests.set_work(it.handle, Work::Receive(request));
        }
        deferred.clear();
    }

    /// Retires the front of `requests` while it is ended sends, and deferred receives whose messages
    /// come at once. Posts the other deferred receives, and counts the retired.
    #[inline(always)]
    pub fn retire_deferred(&self, requests: &[Cell<Handle>], statuses: Statuses) -> usize {
        let (deferred, mut retirer) = (self.deferred.borrow(), self.requests.retirer());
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
                let comm = retirer.free(&requests[retired]);
                (statuses.at(retired)).set(move || status_of(comm, envelope, bytes.len() as u64));
                (taken, retired) = (taken + 1, pass_sends(requests, statuses, retired + 1));
                buffer.sink().part(0, bytes.len()).copy_from(bytes);
                Some(is_next(taken, retired))
            });
        }
        drop((deferred, retirer));
        self.post_deferred_from(taken);
        retired
    }
}
