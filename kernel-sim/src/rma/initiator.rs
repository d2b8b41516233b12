//! The half of a stream that starts our work and sees it finish.

use super::shared::Shared;
use super::wire::{Body, Label, MAX_ACKS, kind};
use super::{Completion, Finished, Operation, Place, Work};
use crate::Port;
use crate::transport::{AtomicOp, Request, Started};
use std::collections::VecDeque;
use std::hint::cold_path;

/// Signalled work's id, and how much work had started with it.
type Signal = Option<(u64, u32)>;

/// All counts wrap.
#[derive(Default)]
pub struct Initiator {
    pub stream: u32,
    /// Work that could not start yet.
    pub waiting: VecDeque<Work>,
    /// Requests that wait for a reply, and whether each is in `fetches`.
    unanswered: VecDeque<(Signal, bool)>,
    /// The gets and atomics among them.
    fetches: VecDeque<Work>,
    /// Earlier work, with the transfer that it still waits for.
    finishing: VecDeque<(Signal, Option<u32>)>,
    /// Whether the last request asked for no reply, so that only a later one can confirm it.
    has_unasked: bool,
    started: u32,
    /// Work up to the last completion.
    finished: u32,
}

impl Initiator {
    /// The work that is posted and not known, from a completion, to be finished.
    pub fn outstanding(&self) -> usize {
        self.started.wrapping_sub(self.finished) as usize + self.waiting.len()
    }

    /// Whether the peer is known to have carried out every request.
    pub fn is_confirmed(&self) -> bool {
        self.unanswered.is_empty() && !self.has_unasked
    }

    /// Returns whether it could start `work`. A request also carries the `acks` that we owe.
    #[inline(always)]
    pub fn start(
        &mut self,
        work: &Work,
        acks: &mut u32,
        shared: &mut Shared,
        port: &mut Port,
    ) -> bool {
        let fetches = self.fetches.len() + self.finishing.len();
        if shared.failure.is_some() || is_fetch(work) && fetches >= shared.settings.fetches {
            return false;
        }
        let has_started = match self.start_directly(work, shared) {
            Some(Started::Done) if !work.signalled => true,
            Some(Started::Done) => {
                cold_path();
                self.finish(self.signal(work), None, shared);
                true
            }
            // A short send gets code of its own.
            None if matches!(work.operation, Operation::Send) && work.len < shared.offer_from => {
                self.request(work, false, acks, shared, port)
            }
            started => {
                cold_path();
                self.start_otherwise(work, started, acks, shared, port)
            }
        };
        self.started = self.started.wrapping_add(has_started.into());
        has_started
    }

    fn signal(&self, work: &Work) -> Signal {
        (work.signalled).then_some((work.id, self.started.wrapping_add(1)))
    }

    /// Has the transport do the work by itself, if it can.
    #[inline(always)]
    fn start_directly(&self, work: &Work, shared: &mut Shared) -> Option<Started> {
        let (at, access) = work.operation.remote()?;
        let (key, region) = shared.attached.get_mut(usize::from(at.region))?.as_mut()?;
        let (offset, len) = (at.offset as u64, work.len);
        // A completion also vouches for earlier requests, and only a request can ask after them.
        if !key.allows(access, offset, len) || work.signalled && !self.is_confirmed() {
            return None;
        }
        let request = Request {
            offset,
            local: &shared.regions[usize::from(work.local.region)].1,
            local_offset: work.local.offset,
            len,
            id: shared.next_transfer | self.stream,
        };
        match work.operation {
            Operation::Write(_) => region.put(&request),
            Operation::Read(_) => region.get(&request),
            Operation::Atomic(_, change) => region.atomic(&request, change),
            Operation::WriteImmediate(..) | Operation::Send => None,
        }
    }

    #[inline(never)]
    fn start_otherwise(
        &mut self,
        work: &Work,
        direct: Option<Started>,
        acks: &mut u32,
        shared: &mut Shared,
        port: &mut Port,
    ) -> bool {
        if direct == Some(Started::Pending) {
            let transfer = shared.take_transfer_id(self.stream);
            self.finish(self.signal(work), Some(transfer), shared);
            return true;
        }
        let is_offer = !is_fetch(work) && shared.is_offer(port, work.local, work.len);
        direct.is_none() && self.request(work, is_offer, acks, shared, port)
    }

    /// Sends the request for `work`, if there is room.
    #[inline(always)]
    fn request(
        &mut self,
        work: &Work,
        is_offer: bool,
        acks: &mut u32,
        shared: &mut Shared,
        port: &mut Port,
    ) -> bool {
        let (from, mut len, peer) = (work.local, work.len, shared.settings.peer);
        // A message must not overtake a put that the transport is still doing.
        let is_message = matches!(
            work.operation,
            Operation::Send | Operation::WriteImmediate(..)
        );
        if is_message && !self.finishing.is_empty() || self.unanswered.len() == MAX_ACKS {
            return false;
        }
        let is_unreliable = is_message && shared.settings.is_unreliable;
        let is_done = is_unreliable && !is_offer && self.unanswered.is_empty();
        let asks = is_offer || is_fetch(work) || work.signalled && !is_done;
        let (kind, at, argument) = match work.operation {
            Operation::Send => (kind::SEND, Place::default(), *acks << 8),
            Operation::Write(to) if is_offer => {
                // A pull fills its sink in any order, so the last byte travels apart.
                len -= 1;
                let last = shared.region(from).load(from.offset + len);
                (kind::PUT, to, *acks << 8 | u32::from(last))
            }
            Operation::Write(to) => (kind::PUT, to, *acks << 8),
            Operation::WriteImmediate(to, immediate) => (kind::PUT_IMMEDIATE, to, immediate),
            Operation::Read(from) => (kind::GET, from, len as u32),
            // The peer refuses any other length.
            Operation::Atomic(at, _) => (kind::ATOMIC, at, len as u32),
        };
        let label = Label::new(kind, self.stream, shared.peer_epoch, argument).request(asks, at);
        let is_sent = match work.operation {
            Operation::Read(_) => port.send(peer, label.0, &[]),
            Operation::Atomic(_, AtomicOp::FetchAdd(addend)) => {
                port.send(peer, label.0, &addend.to_le_bytes())
            }
            Operation::Atomic(_, AtomicOp::CompareSwap(old, new)) => {
                let operands = [old, new].map(u64::to_le_bytes);
                port.send(peer, label.0, operands.as_flattened())
            }
            _ if is_offer => shared.offer(port, label, from, len),
            _ => shared.send(port, label, from, len),
        };
        if !is_sent {
            return false;
        }
        if matches!(kind, kind::SEND | kind::PUT) {
            *acks = 0;
        }
        if is_fetch(work) {
            self.fetches.push_back(*work);
        }
        if asks {
            self.unanswered
                .push_back((self.signal(work), is_fetch(work)));
        } else if is_done {
            self.finish(self.signal(work), None, shared);
        }
        self.has_unasked = !asks;
        true
    }

    /// The peer has carried out `count` more requests.
    #[inline(always)]
    pub fn acknowledged(&mut self, count: u32, shared: &mut Shared) {
        for _ in 0..count {
            let Some((signal, false)) = self.unanswered.pop_front() else {
                return shared.refuse("an acknowledgement matches no request");
            };
            self.finish(signal, None, shared);
        }
    }

    /// The peer has answered a get or an atomic.
    pub fn answered(&mut self, body: Body, shared: &mut Shared) {
        let request = self.unanswered.pop_front_if(|(_, is_fetch)| *is_fetch);
        let fetch = self.fetches.pop_front_if(|work| work.len == body.len());
        let Some(((signal, _), work)) = request.zip(fetch) else {
            shared.land(self.stream, body, None);
            return shared.refuse("a reply matches no read");
        };
        let transfer = shared.land(self.stream, body, Some(work.local));
        if let (Operation::Atomic(..), Body::Lent(bytes)) = (work.operation, body)
            && let Ok(old) = bytes.try_into().map(u64::from_le_bytes)
        {
            (shared.region(work.local)).write(work.local.offset, &old.to_ne_bytes());
        }
        self.finish(signal, transfer, shared);
    }

    /// Completes work once its transfer, if any, and all earlier work have ended.
    #[inline(always)]
    fn finish(&mut self, signal: Signal, transfer: Option<u32>, shared: &mut Shared) {
        match transfer.is_none() && self.finishing.is_empty() {
            true => self.complete(signal, shared),
            false => self.finishing.push_back((signal, transfer)),
        }
    }

    #[inline(always)]
    fn complete(&mut self, signal: Signal, shared: &mut Shared) {
        if let Some((id, position)) = signal {
            self.finished = position;
            let (pair, finished) = (self.stream, Finished::Work);
            shared.completions.push(Completion { id, pair, finished });
        }
    }

    /// A transfer has ended, which may be one that our work waits for.
    pub fn transferred(&mut self, transfer: u32, shared: &mut Shared) {
        if let Some(work) = self.finishing.iter_mut().find(|it| it.1 == Some(transfer)) {
            work.1 = None;
        }
        while let Some((signal, _)) = self.finishing.pop_front_if(|it| it.1.is_none()) {
            self.complete(signal, shared);
        }
    }
}

fn is_fetch(work: &Work) -> bool {
    matches!(work.operation, Operation::Read(_) | Operation::Atomic(..))
}
