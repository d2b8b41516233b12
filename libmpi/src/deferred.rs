//! Short receives that the program has started, and that the driver does not know of yet.
//!
//! Nothing arrives between calls, so a receive need not be posted before the next call that looks
//! at messages or requests. If that call waits for these receives in order, they take their messages
//! straight from the transport and never become requests, the driver's or the library's.

use crate::abi::REQUEST_NULL;
use crate::ffi::{Handle, Slice, Status};
use crate::library::Library;
use crate::request::{Kind, pass_sends};
use crate::work::{Work, status_of};
use dev_mpi::Envelope;
use kernel_sim::memory::CallerBytes;
use std::cell::Cell;

/// A longer receive may be for an offer, whose sender should hear of it at once.
pub const MAX_DEFERRED_BYTES: usize = 16 << 10;
const CHECKED: &str = "the communicator was checked, and is not freed";

/// A deferred receive.
#[derive(Clone, Copy)]
pub struct Receive {
    pub from: Envelope,
    pub buffer: CallerBytes,
    /// It stays valid, since `MPI_Comm_free` posts the deferred receives first.
    pub comm: Handle,
}

/// The deferred receives, in order.
#[derive(Default)]
pub struct Deferred {
    /// Each place has a reserved request handle, which it keeps until a receive is posted under it.
    places: Vec<(Handle, Receive)>,
    /// How many of the places hold a receive.
    len: usize,
}

/// A walk along the deferred receives and the requests that a call waits for.
struct Walk<'a> {
    receives: &'a [(Handle, Receive)],
    requests: &'a [Cell<Handle>],
    statuses: Slice<Status>,
    retired: usize,
}

impl Walk<'_> {
    /// Retires any ended sends, and says whether the next request is the next receive.
    #[inline(always)]
    fn reaches_receive(&mut self) -> bool {
        let is_next = |walk: &Self| {
            (walk.receives.first().zip(walk.requests.get(walk.retired)))
                .is_some_and(|((handle, _), request)| *handle == request.get())
        };
        is_next(self) || {
            self.retired = pass_sends(self.requests, self.statuses, self.retired);
            is_next(self)
        }
    }
}

impl Library {
    /// Defers a receive, and gives its request.
    #[inline(always)]
    pub fn defer(&self, receive: Receive) -> Handle {
        let Deferred { places, len } = &mut *self.deferred.borrow_mut();
        *len += 1;
        match places.get_mut(*len - 1) {
            Some((handle, place)) => {
                *place = receive;
                *handle
            }
            None => {
                std::hint::cold_path();
                places.push_mut((self.reserve_request(), receive)).0
            }
        }
    }

    /// Every call does this first, except those that start a short message or wait.
    #[inline(always)]
    pub fn post_deferred(&self) {
        if self.deferred.borrow().len > 0 {
            self.post_deferred_from(0);
        }
    }

    #[inline(never)]
    fn post_deferred_from(&self, first: usize) {
        let Deferred { places, len } = &mut *self.deferred.borrow_mut();
        for (handle, receive) in &mut places[first..std::mem::take(len)] {
            let Receive { from, buffer, comm } = *receive;
            let request = (self.endpoint()).receive(from, buffer, buffer.source().len() as u64);
            let (comm, work) = (
                self.comms.get(comm).ok().expect(CHECKED),
                Work::Receive(request),
            );
            (self.requests.borrow_mut()).fill(*handle, || Kind::Plain, work, &comm);
            *handle = self.reserve_request();
        }
    }

    /// The status of a message that was received on the checked communicator `comm`.
    #[inline(always)]
    pub fn status_of(&self, comm: Handle, envelope: Envelope, bytes: u64) -> Status {
        let status = self.comms.lend(
            comm,
            #[inline(always)]
            |comm| Some(status_of(comm, envelope, bytes)),
        );
        status.expect(CHECKED)
    }

    /// Retires the front of `requests` while it is ended sends, and deferred receives whose messages
    /// come at once. Posts the other deferred receives, and counts the retired.
    #[inline(always)]
    pub fn retire_deferred(&self, requests: &[Cell<Handle>], statuses: Slice<Status>) -> usize {
        let deferred = self.deferred.borrow();
        let mut walk = Walk {
            receives: &deferred.places[..deferred.len],
            requests,
            statuses,
            retired: 0,
        };
        if walk.reaches_receive() {
            let walk = &mut walk;
            self.endpoint().receive_directly(move |envelope, bytes| {
                let ((_, receive), rest) = walk.receives.split_first()?;
                if !receive.from.accepts(envelope) || bytes.len() > receive.buffer.source().len() {
                    return None;
                }
                walk.requests[walk.retired].set(REQUEST_NULL);
                (walk.statuses.at(walk.retired)).report(
                    #[inline(always)]
                    || self.status_of(receive.comm, envelope, bytes.len() as u64),
                );
                (walk.receives, walk.retired) = (rest, walk.retired + 1);
                let wants_more = walk.reaches_receive();
                receive.buffer.sink().part(0, bytes.len()).copy_from(bytes);
                Some(wants_more)
            });
        }
        let (taken, retired) = (deferred.len - walk.receives.len(), walk.retired);
        drop(deferred);
        self.post_deferred_from(taken);
        retired
    }
}
