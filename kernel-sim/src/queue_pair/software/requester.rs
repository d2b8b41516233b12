//! A queue pair's send queue.

use super::wire::{Label, MAX_REGIONS, kind};
use super::{Purpose, Responder, Shared};
use crate::Port;
use crate::queue_pair::{Access, Completion, Finished, Operation, Place, Region, Service, Work};
use std::collections::VecDeque;

/// Above this a transfer, which both cores share, beats a direct copy by one.
const MAX_DIRECT_BYTES: usize = 128 << 10;

/// Started work that has a completion to make, or a transfer or an answer to wait for.
struct Watched {
    /// The work's, if it is signalled.
    id: Option<u64>,
    /// How much work had started, with this.
    position: u32,
    /// How many requests had been sent, with this one's.
    request: u32,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unanswered,
    Transferring,
    /// Needs at most an acknowledgement.
    Sent,
}

/// All counts wrap.
#[derive(Default)]
pub struct Requester {
    pair: u32,
    /// Zero until it is connected.
    pub depth: u32,
    /// Work that found no room in the transport.
    waiting: VecDeque<Work>,
    watched: VecDeque<Watched>,
    posted: u32,
    started: u32,
    /// Work up to the last completion.
    finished: u32,
    requests: u32,
    acknowledged: u32,
    /// The last write that went as a request. A direct copy must not overtake it.
    unplaced_write: Option<u32>,
    /// The reads in flight: each one's request, sink and length.
    reads: VecDeque<(u32, Place, usize)>,
}

/// Whether `count` has reached `number`.
#[inline]
fn reached(count: u32, number: u32) -> bool {
    count.wrapping_sub(number).cast_signed() >= 0
}

impl Requester {
    pub fn new(pair: u32) -> Self {
        Self {
            pair,
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.posted.wrapping_sub(self.finished) < self.depth
    }

    /// Returns whether the work has started. If not, it waits for [`resume`](Self::resume).
    #[inline(always)]
    pub fn post(
        &mut self,
        operation: Operation,
        work: &Work,
        to: &mut Responder,
        shared: &mut Shared,
        port: &mut Port,
    ) -> bool {
        self.posted = self.posted.wrapping_add(1);
        !self.is_waiting() && self.start(operation, work, to, shared, port) || self.defer(work)
    }

    #[inline(never)]
    fn defer(&mut self, work: &Work) -> bool {
        self.waiting.push_back(*work);
        false
    }

    /// Returns whether any waiting work started.
    pub fn resume(&mut self, to: &mut Responder, shared: &mut Shared, port: &mut Port) -> bool {
        let before = self.started;
        while let Some(&work) = self.waiting.front()
            && self.start(work.operation, &work, to, shared, port)
        {
            self.waiting.pop_front();
        }
        self.started != before
    }

    #[inline(always)]
    fn start(
        &mut self,
        operation: Operation,
        work: &Work,
        responder: &mut Responder,
        shared: &mut Shared,
        port: &mut Port,
    ) -> bool {
        let work = &Work { operation, ..*work };
        let placed = self.may_copy_directly(work) && copy_directly(work, shared);
        let state = match operation {
            Operation::Write(_) | Operation::Read(_) if placed => State::Sent,
            _ => match self.request(work, placed, responder, shared, port) {
                Some(state) => state,
                None => return false,
            },
        };
        self.started = self.started.wrapping_add(1);
        if work.signalled || state != State::Sent {
            self.watch(work.signalled.then_some(work.id), state, shared);
        }
        true
    }

    #[inline(never)]
    fn watch(&mut self, id: Option<u64>, state: State, shared: &mut Shared) {
        self.watched.push_back(Watched {
            id,
            position: self.started,
            request: self.requests,
            state,
        });
        self.complete(shared);
    }

    /// A completion also vouches for earlier requests, and only a request can ask after them.
    #[inline(always)]
    fn may_copy_directly(&self, work: &Work) -> bool {
        self.acknowledged == self.requests
            || self.unplaced_write.is_none()
                && (!work.signalled || matches!(work.operation, Operation::WriteImmediate(..)))
    }

    /// Sends the request for `work`, if there is room.
    #[inline(always)]
    fn request(
        &mut self,
        work: &Work,
        placed: bool,
        responder: &mut Responder,
        shared: &mut Shared,
        port: &mut Port,
    ) -> Option<State> {
        let (count, len, number) = (responder.taken, work.len, self.requests.wrapping_add(1));
        let (kind, remote, second) = match work.operation {
            Operation::Send => (kind::SEND, Place::default(), count),
            Operation::Write(to) => (kind::WRITE, to, count),
            Operation::WriteImmediate(to, immediate) if placed => {
                (kind::PLACED, Place { offset: len, ..to }, immediate)
            }
            Operation::WriteImmediate(to, immediate) => (kind::WRITE_IMMEDIATE, to, immediate),
            Operation::Read(from) => (kind::READ, from, len as u32),
        };
        // No region reaches this far, so the peer refuses what the header cannot express.
        let offset = u32::try_from(remote.offset).ok();
        let offset = offset.filter(|_| usize::from(remote.region) < MAX_REGIONS);
        let arguments = [offset.unwrap_or(u32::MAX), second];
        let is_write = matches!(kind, kind::WRITE | kind::WRITE_IMMEDIATE);
        let asks = work.signalled && (is_write || shared.settings.service == Service::Rc);
        let label = Label::new(kind, self.pair, shared.peer_epoch, arguments);
        let label = label
            .in_region(remote.region % MAX_REGIONS as u8)
            .asking(asks);

        let state = match kind {
            kind::PLACED => port
                .send(shared.peer, label.0, &[])
                .then_some(State::Sent)?,
            kind::READ => {
                let room = self.reads.len() < shared.settings.reads.into();
                (room && port.send(shared.peer, label.0, &[])).then_some(())?;
                self.reads.push_back((number, work.local, len));
                State::Unanswered
            }
            _ => {
                let purpose = Purpose::Work(self.pair, number);
                match shared.send(port, label, work.local, len, purpose)? {
                    true => State::Transferring,
                    false => State::Sent,
                }
            }
        };
        self.requests = number;
        responder.owes_count &= label.count().is_none();
        if is_write {
            self.unplaced_write = Some(number);
        }
        Some(state)
    }

    /// Makes the completions that are due, in order.
    #[inline(always)]
    fn complete(&mut self, shared: &mut Shared) {
        let unreliable = shared.settings.service != Service::Rc;
        while let Some(next) = self.watched.front()
            && next.state == State::Sent
            && (unreliable || next.id.is_none() || reached(self.acknowledged, next.request))
        {
            if let Some(id) = next.id {
                self.finished = next.position;
                shared.completions.push(Completion {
                    id,
                    pair: self.pair,
                    finished: Finished::Work,
                });
            }
            self.watched.pop_front();
        }
    }

    /// The peer has carried out `count` requests. Returns whether that is news, and all of them.
    #[inline(always)]
    pub fn acknowledge(&mut self, count: u32, shared: &mut Shared) -> bool {
        if reached(self.acknowledged, count) {
            return false;
        }
        if !reached(self.requests, count) {
            shared.fail("the peer acknowledged a request that was never sent");
            return false;
        }
        self.acknowledged = count;
        self.unplaced_write.take_if(|write| reached(count, *write));
        self.complete(shared);
        count == self.requests
    }

    fn find(&mut self, request: u32, state: State) -> Option<&mut Watched> {
        let mut watched = self.watched.iter_mut();
        watched.find(|it| it.request == request && it.state == state)
    }

    /// Where `len` bytes that answer `request` go. [`transferred`](Self::transferred) follows.
    pub fn answered(&mut self, request: u32, len: u64) -> Option<Place> {
        let &(_, into, asked) = self.reads.iter().find(|read| read.0 == request)?;
        let read = self.find(request, State::Unanswered)?;
        (asked as u64 == len).then(|| {
            read.state = State::Transferring;
            into
        })
    }

    /// The local bytes of `request` have left, or for a read have landed.
    pub fn transferred(&mut self, request: u32, shared: &mut Shared) {
        let watched = self.find(request, State::Transferring);
        let watched = watched.expect("a transfer's work is watched");
        watched.state = State::Sent;
        if let Some(at) = self.reads.iter().position(|read| read.0 == request) {
            self.reads.remove(at);
        }
        self.complete(shared);
    }
}

/// Does the copy of a small write or read here and now, if the peer's bytes are mapped.
#[inline(always)]
fn copy_directly(work: &Work, shared: &Shared) -> bool {
    let (remote, access) = match work.operation {
        Operation::Send => return false,
        Operation::Write(to) | Operation::WriteImmediate(to, _) => (to, Access::Write),
        Operation::Read(from) => (from, Access::Read),
    };
    let (local, len) = (work.local, work.len);
    let Some(Some((theirs, allowed))) = shared.windows.get(usize::from(remote.region)) else {
        return false;
    };
    if *allowed != access || !theirs.holds(remote.offset, len) || len > MAX_DIRECT_BYTES {
        return false;
    }
    let ours = shared.region(local);
    match access {
        Access::Read => ours.write(local.offset, theirs.source().part(remote.offset, len)),
        _ => place(theirs, remote.offset, ours.source().part(local.offset, len)),
    }
    true
}

/// Writes so that a peer that polls the last byte then sees them all, and all earlier writes.
#[inline(always)]
fn place(into: &Region, offset: usize, bytes: crate::memory::Source) {
    if let Some(rest) = bytes.len().checked_sub(1) {
        let mut last = [0];
        bytes.part(rest, 1).copy_to(&mut last);
        into.write(offset, bytes.part(0, rest));
        into.store(offset + rest, last[0]);
    }
}
