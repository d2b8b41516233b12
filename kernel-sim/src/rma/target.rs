//! The half of a stream that checks the peer's requests, carries them out and replies.

use super::shared::Shared;
use super::wire::{Body, Label, MAX_LEN, kind};
use super::{Completion, Finished, Place, Receive};
use crate::Port;
use crate::transport::{Access, AtomicOp, Offer};
use std::collections::VecDeque;

/// What a waiting request is charged, besides the copy of its bytes.
const ENTRY_BYTES: usize = 128;
const FORBIDDEN: &str = "remote access error: an operation names bytes that are not exposed to it";

/// What is left to do for a request, once those before it are finished.
#[derive(Clone, Copy)]
enum Rest {
    /// To complete its receive, if any, and to acknowledge it if it asked.
    Finish(Option<Completion>, bool),
    /// To store an offered put's last byte, and to acknowledge it.
    LastByte(Place, u8),
    /// To reply with so many bytes.
    Data(Place, usize),
    OldValue(u64),
}

#[derive(Default)]
pub struct Target {
    pub stream: u32,
    pub receives: VecDeque<Receive>,
    /// The requests that are finished and not yet acknowledged.
    pub acks: u32,
    /// Later ones, with the transfer that each still waits for.
    unfinished: VecDeque<(Rest, Option<u32>)>,
    /// Still later ones, from the first that found no receive: an offer, or a copy of the bytes.
    pub held: VecDeque<(Label, Result<Offer, Vec<u8>>)>,
}

impl Target {
    pub fn has_chores(&self) -> bool {
        (self.acks > 0) | !self.unfinished.is_empty() | !self.held.is_empty()
    }

    /// Whether a message of `len` bytes has nothing ahead of it, and a receive with room.
    #[inline(always)]
    pub fn is_ready_for(&self, len: usize, shared: &Shared) -> bool {
        let len = shared.settings.receive_header + len;
        self.held.is_empty()
            && self.unfinished.is_empty()
            && self.receives.front().is_some_and(|it| len <= it.len)
    }

    /// The fast path, for a message that this [`is_ready_for`](Self::is_ready_for).
    #[inline(always)]
    pub fn receive_now(&mut self, label: Label, bytes: &[u8], shared: &mut Shared) {
        let Receive { id, local, .. } = self.receives.pop_front().expect("it is ready");
        let (header, pair) = (shared.settings.receive_header, self.stream);
        shared.region(local).write(local.offset + header, bytes);
        let (len, immediate) = (header + bytes.len(), None);
        let finished = Finished::Receive { len, immediate };
        shared.completions.push(Completion { id, pair, finished });
        self.acks = self.acks.wrapping_add(label.asks().into());
    }

    pub fn arrived(&mut self, label: Label, body: Body, shared: &mut Shared) {
        if self.held.is_empty() && !self.must_wait(label, shared) {
            return self.serve(label, body, shared);
        }
        let (held, copied) = match body {
            Body::Offered(offer) => (Ok(offer), 0),
            Body::Lent(bytes) => (Err(bytes.to_vec()), bytes.len()),
        };
        self.held.push_back((label, held));
        charge(copied, shared);
    }

    fn must_wait(&self, label: Label, shared: &Shared) -> bool {
        let takes_receive = matches!(label.kind(), kind::SEND | kind::PUT_IMMEDIATE);
        takes_receive && self.receives.is_empty() && !shared.settings.is_unreliable
    }

    fn serve(&mut self, label: Label, body: Body, shared: &mut Shared) {
        let (rest, into) = match label.kind() {
            kind::SEND => self.receive(label, body.len(), None, shared),
            _ => self.access(label, body, shared),
        };
        match (shared.land(self.stream, body, into), rest) {
            (None, Rest::Finish(..)) if self.unfinished.is_empty() => self.finish(rest, shared),
            (transfer, _) => {
                self.unfinished.push_back((rest, transfer));
                charge(0, shared);
            }
        }
    }

    /// Gives the next receive to a message, or to a put that lands at `put`. Returns what is left to
    /// do, and where the bytes go.
    fn receive(
        &mut self,
        label: Label,
        len: usize,
        put: Option<Place>,
        shared: &mut Shared,
    ) -> (Rest, Option<Place>) {
        let dropped = (Rest::Finish(None, label.asks()), None);
        let Some(Receive {
            id,
            mut local,
            len: room,
        }) = self.receives.pop_front()
        else {
            return dropped;
        };
        let (header, pair) = (shared.settings.receive_header, self.stream);
        let (len, immediate) = (header + len, put.map(|_| label.argument()));
        if put.is_none() && len > room.min(MAX_LEN) {
            shared.refuse("a message is longer than its receive");
            return dropped;
        }
        local.offset += header;
        let finished = Finished::Receive { len, immediate };
        let completion = Some(Completion { id, pair, finished });
        (Rest::Finish(completion, label.asks()), put.or(Some(local)))
    }

    /// Checks a request that names one of our regions. Returns the same as `receive`.
    fn access(&mut self, label: Label, body: Body, shared: &mut Shared) -> (Rest, Option<Place>) {
        let (at, argument, len) = (label.place(), label.argument() as usize, body.len());
        let key = shared.regions.get(usize::from(at.region)).map(|it| it.0);
        let allows = |access, len| {
            len <= MAX_LEN && key.is_some_and(|it| it.allows(access, at.offset as u64, len))
        };
        let finish = Rest::Finish(None, label.asks());
        match (label.kind(), body) {
            (kind::PUT, Body::Lent(bytes)) if allows(Access::Write, len) => {
                shared.region(at).put(at.offset, bytes.into());
            }
            (kind::PUT, Body::Offered(_)) if allows(Access::Write, len + 1) => {
                let offset = at.offset + len;
                return (
                    Rest::LastByte(Place { offset, ..at }, argument as u8),
                    Some(at),
                );
            }
            (kind::PUT_IMMEDIATE, _) if allows(Access::Write, len) => {
                return self.receive(label, len, Some(at), shared);
            }
            (kind::PUT | kind::PUT_IMMEDIATE, _) if shared.settings.is_unreliable => {}
            (kind::GET, _) if allows(Access::Read, argument) => {
                return (Rest::Data(at, argument), None);
            }
            (kind::ATOMIC, Body::Lent(bytes))
                if allows(Access::All, argument)
                    && let Some(change) = operands(bytes) =>
            {
                let old = change.apply(shared.region(at), at.offset);
                return (Rest::OldValue(old), None);
            }
            _ => shared.refuse(FORBIDDEN),
        }
        (finish, None)
    }

    /// Nothing is completed or acknowledged after a refusal.
    fn finish(&mut self, rest: Rest, shared: &mut Shared) {
        self.acks = match rest {
            _ if shared.failure.is_some() => return,
            Rest::Finish(completion, asks) => {
                if let Some(completion) = completion {
                    shared.completions.push(completion);
                }
                self.acks.wrapping_add(asks.into())
            }
            Rest::LastByte(at, byte) => {
                shared.region(at).store(at.offset, byte);
                self.acks.wrapping_add(1)
            }
            // Its reply has carried them.
            Rest::Data(..) | Rest::OldValue(_) => 0,
        };
    }

    /// A transfer has ended, which may be the pull of a request.
    pub fn transferred(&mut self, transfer: u32, shared: &mut Shared) {
        if let Some(request) = self.unfinished.iter_mut().find(|it| it.1 == Some(transfer)) {
            request.1 = None;
        }
        // Finishing at once lets the caller's reply carry the acknowledgement.
        while let Some((Rest::Finish(..) | Rest::LastByte(..), None)) = self.unfinished.front() {
            self.finish_first(shared);
        }
    }

    fn finish_first(&mut self, shared: &mut Shared) {
        let (rest, _) = self.unfinished.pop_front().expect("the caller looked");
        shared.backlog -= ENTRY_BYTES;
        self.finish(rest, shared);
    }

    /// Serves held requests, finishes those that it can, and replies. Returns whether it did any.
    pub fn resume(&mut self, shared: &mut Shared, port: &mut Port) -> bool {
        let (peer, mut busy) = (shared.settings.peer, false);
        while shared.failure.is_none()
            && (self.held.front()).is_some_and(|it| !self.must_wait(it.0, shared))
            && let Some((label, held)) = self.held.pop_front()
        {
            shared.backlog -= ENTRY_BYTES + held.as_ref().map_or_else(Vec::len, |_| 0);
            match held {
                Ok(offer) => self.serve(label, Body::Offered(offer), shared),
                Err(bytes) => self.serve(label, Body::Lent(&bytes), shared),
            }
            busy = true;
        }
        while let Some(&(rest, None)) = self.unfinished.front() {
            let label = Label::new(kind::DATA, self.stream, shared.peer_epoch, self.acks << 8);
            let has_room = match rest {
                Rest::Data(at, len) if shared.is_offer(port, at, len) => {
                    shared.offer(port, label, at, len)
                }
                Rest::Data(at, len) => shared.send(port, label, at, len),
                Rest::OldValue(old) => port.send(peer, label.0, &old.to_le_bytes()),
                Rest::Finish(..) | Rest::LastByte(..) => true,
            };
            if !has_room || shared.failure.is_some() {
                break;
            }
            self.finish_first(shared);
            busy = true;
        }
        busy
    }
}

fn operands(bytes: &[u8]) -> Option<AtomicOp> {
    let word = u64::from_le_bytes;
    match bytes.as_chunks() {
        (&[addend], []) => Some(AtomicOp::FetchAdd(word(addend))),
        (&[old, new], []) => Some(AtomicOp::CompareSwap(word(old), word(new))),
        _ => None,
    }
}

/// Accounts for a request that waits with so many bytes `copied`.
fn charge(copied: usize, shared: &mut Shared) {
    shared.backlog += ENTRY_BYTES + copied;
    if shared.backlog > shared.settings.backlog {
        shared.refuse("too many messages wait for a receive");
    }
}
