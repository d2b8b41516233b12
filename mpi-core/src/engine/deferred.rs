//! Short receives that the program has started, and that the driver does not know of yet.
//!
//! Nothing arrives between calls, so a receive need not be posted before something looks at messages
//! or requests. [`Engine::endpoint`] and `Engine::requests` are the ways to do that, and post them
//! first. If the program waits for these receives in order, they take their messages straight from
//! the transport and never become requests, the driver's or ours.

use super::Engine;
use super::request::{Kind, Request, RequestList, pass_sends};
use super::work::Work;
use crate::comm::Comm;
use crate::status::Report;
use dev_mpi::Envelope;
use kernel_sim::memory::CallerBytes;
use std::rc::Rc;

/// A deferred receive. One that has ended is kept for the next, which most likely has the same
/// communicator.
pub struct Receive {
    from: Envelope,
    buffer: CallerBytes,
    comm: Rc<Comm>,
    /// It stays reserved until a receive is posted under it.
    request: Request,
}

/// A walk along the deferred receives and the requests that a call waits for.
struct Walk<'a, L, S> {
    receives: &'a [Receive],
    requests: L,
    statuses: S,
    retired: usize,
}

impl<L: RequestList, R: Report, S: Fn(usize) -> R + Copy> Walk<'_, L, S> {
    /// Retires any ended sends, and says whether the next request is the next receive.
    #[inline(always)]
    fn reaches_receive(&mut self) -> bool {
        let is_next = |walk: &Self| {
            (walk.receives.first().zip(walk.requests.find(walk.retired)))
                .is_some_and(|(receive, request)| receive.request == request)
        };
        is_next(self) || {
            self.retired = pass_sends(self.requests, self.statuses, self.retired);
            is_next(self)
        }
    }
}

impl Engine {
    /// Sends a message if it can go at once, and leaves the deferred receives as they are.
    #[inline(always)]
    pub(crate) fn try_send(&self, to: Envelope, bytes: &[u8], flushes: bool) -> bool {
        let mut endpoint = self.endpoint_for_sends();
        let is_sent = endpoint.try_send(to, bytes);
        match (is_sent, flushes) {
            (true, true) => endpoint.flush(),
            (true, false) => endpoint.release(),
            (false, _) => {}
        }
        is_sent
    }

    /// Defers a receive, and gives its request.
    #[inline(always)]
    pub(crate) fn defer(&self, comm: &Rc<Comm>, from: Envelope, buffer: CallerBytes) -> Request {
        let index = self.deferred_count.replace(self.deferred_count.get() + 1);
        if let Some(place) = self.deferred.borrow_mut().get_mut(index)
            && Rc::ptr_eq(&place.comm, comm)
        {
            (place.from, place.buffer) = (from, buffer);
            return place.request;
        }
        self.defer_anew(comm, from, buffer)
    }

    #[cold]
    fn defer_anew(&self, comm: &Rc<Comm>, from: Envelope, buffer: CallerBytes) -> Request {
        let (mut places, comm) = (self.deferred.borrow_mut(), comm.clone());
        if let Some(place) = places.get_mut(self.deferred_count.get() - 1) {
            (place.from, place.buffer, place.comm) = (from, buffer, comm);
            return place.request;
        }
        let request = self.requests.borrow_mut().reserve(&comm);
        places.push(Receive {
            from,
            buffer,
            comm,
            request,
        });
        request
    }

    #[inline(always)]
    pub(super) fn post_deferred(&self) {
        if self.deferred_count.get() > 0 {
            self.post_deferred_from(0);
        }
    }

    #[inline(never)]
    fn post_deferred_from(&self, first: usize) {
        let (mut endpoint, mut requests) = (self.endpoint_for_sends(), self.requests.borrow_mut());
        for place in &mut self.deferred.borrow_mut()[first..self.deferred_count.take()] {
            let len = place.buffer.source().len() as u64;
            let work = Work::Receive(endpoint.receive(place.from, place.buffer, len));
            requests.fill(place.request, || Kind::Plain, work, &place.comm);
            place.request = requests.reserve(&place.comm);
        }
    }

    /// Retires the front of `requests` while it is ended sends, and deferred receives whose messages
    /// come at once. Posts the other deferred receives, and counts the retired.
    #[inline(always)]
    pub(super) fn retire_deferred<R: Report>(
        &self,
        requests: impl RequestList,
        statuses: impl Fn(usize) -> R + Copy,
    ) -> usize {
        let (deferred, count) = (self.deferred.borrow(), self.deferred_count.get());
        let mut walk = Walk {
            receives: &deferred[..count],
            requests,
            statuses,
            retired: 0,
        };
        if walk.reaches_receive() {
            let walk = &mut walk;
            (self.endpoint_for_sends()).receive_directly(move |envelope, bytes| {
                let (receive, rest) = walk.receives.split_first()?;
                if !receive.from.accepts(envelope) || bytes.len() > receive.buffer.source().len() {
                    return None;
                }
                walk.requests.clear(walk.retired);
                (walk.statuses)(walk.retired).report(
                    #[inline(always)]
                    || receive.comm.status_of(envelope, bytes.len() as u64),
                );
                (walk.receives, walk.retired) = (rest, walk.retired + 1);
                let wants_more = walk.reaches_receive();
                receive.buffer.sink().part(0, bytes.len()).copy_from(bytes);
                Some(wants_more)
            });
        }
        let (left, retired) = (walk.receives.len(), walk.retired);
        drop(deferred);
        match left {
            0 => self.deferred_count.set(0),
            _ => self.post_deferred_from(count - left),
        }
        retired
    }
}
