//! Short receives that the program has started, and that the driver does not know of yet.
//!
//! Nothing arrives between calls, so a receive need not be posted before the next call that looks
//! at messages or requests. If that call waits for these receives in order, they take their messages
//! straight from the queue pair and never become the driver's requests.

use crate::abi::REQUEST_NULL;
use crate::ffi::{Handle, Statuses};
use crate::library::Library;
use crate::request::{Retirer, SENT};
use crate::work::{Work, empty_status, status_of};
use dev_mpi::{Envelope, Takers};
use kernel_sim::memory::CallerBytes;
use std::cell::Cell;

/// A longer receive may be for an offer, whose sender should hear of it at once.
pub const MAX_DEFERRED_BYTES: usize = 16 << 10;

pub struct Deferred {
    pub handle: Handle,
    pub from: Envelope,
    pub buffer: CallerBytes,
}

/// Walks through a wait's requests for as long as they are the deferred receives, or ended sends.
struct Walk<'a> {
    deferred: &'a [Deferred],
    requests: &'a [Cell<Handle>],
    statuses: Statuses,
    retirer: Retirer<'a>,
    /// How many of `requests` are retired.
    retired: usize,
}

impl Walk<'_> {
    #[inline(always)]
    fn next(&self) -> Option<(&Deferred, &Cell<Handle>)> {
        let (receive, request) = (self.deferred.first()?, self.requests.get(self.retired)?);
        (receive.handle == request.get()).then_some((receive, request))
    }

    #[inline(always)]
    fn pass_sends(&mut self) {
        while let Some(request) = self
            .requests
            .get(self.retired)
            .filter(|it| it.get() == SENT)
        {
            request.set(REQUEST_NULL);
            self.statuses.at(self.retired).set(empty_status);
            self.retired += 1;
        }
    }
}

impl Takers for Walk<'_> {
    #[inline(always)]
    fn take(&mut self, envelope: Envelope, bytes: &[u8]) -> bool {
        let fits = |(it, _): &(&Deferred, _)| {
            it.from.accepts(envelope) && bytes.len() <= it.buffer.source().len()
        };
        let Some((receive, _)) = self.next().filter(fits) else {
            return false;
        };
        let buffer = receive.buffer;
        let comm = self.retirer.free(&self.requests[self.retired]);
        let status = self.statuses.at(self.retired);
        status.set(move || status_of(comm, envelope, bytes.len() as u64));
        (self.deferred, self.retired) = (&self.deferred[1..], self.retired + 1);
        self.pass_sends();
        buffer.sink().part(0, bytes.len()).copy_from(bytes);
        true
    }

    #[inline(always)]
    fn are_done(&self) -> bool {
        self.next().is_none()
    }
}

impl Library {
    /// Every call does this first, but those that start short messages and those that wait.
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
        let deferred = self.deferred.borrow();
        let retirer = self.requests.retirer();
        let mut walk = Walk {
            deferred: &deferred,
            requests,
            statuses,
            retirer,
            retired: 0,
        };
        walk.pass_sends();
        if !walk.are_done() {
            walk = self.endpoint().receive_directly(walk);
        }
        let (retired, taken) = (walk.retired, deferred.len() - walk.deferred.len());
        drop(walk);
        drop(deferred);
        self.post_deferred_from(taken);
        retired
    }
}
