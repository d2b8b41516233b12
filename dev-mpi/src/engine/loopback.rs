//! Messages from a rank to itself.

use super::Endpoint;
use super::inbox::Body;
use super::matching::Spot;
use super::protocol::{self, FULL_CREDIT};
use super::request::{State, Status};
use kernel_sim::memory::{Fault, Payload};

/// A longer send waits for its receive, which saves a copy.
const COPY_ASIDE_BYTES: u64 = 16 << 10;
/// The most that is copied aside for a caller that waits for its own sends before it receives.
const MAX_OWN_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: u64 = 64 << 10;

impl Endpoint {
    pub(super) fn send_to_self(&mut self, id: u32) {
        let entry = &mut self.inbox.requests[id];
        let (envelope, len) = (entry.outcome.envelope, entry.outcome.bytes);
        let is_short = entry.state == State::Queued && len <= COPY_ASIDE_BYTES;
        if let Some((_, receive)) = self.inbox.posted.take(envelope) {
            self.copy_own(id, receive);
        } else if is_short && self.inbox.own_bytes < FULL_CREDIT.into() {
            if let Some(bytes) = self.copy_aside(id) {
                self.inbox.keep(envelope, Body::Bytes(bytes));
            }
        } else {
            if entry.state == State::Queued {
                entry.state = State::Held;
            }
            self.inbox.keep(envelope, Body::Own(id, len));
        }
    }

    /// Ends send `id` by copying its bytes.
    fn copy_aside(&mut self, id: u32) -> Option<Vec<u8>> {
        let len = self.inbox.requests[id].outcome.bytes as usize;
        let mut bytes = self.inbox.buffer(len);
        bytes.resize(len, 0);
        if self.inbox.requests[id]
            .payload
            .produce(0, &mut bytes)
            .is_err()
        {
            self.inbox.requests.fail(id, Status::BadAddress);
            return None;
        }
        self.inbox.own_bytes += u64::from(protocol::cost(len));
        self.inbox.requests.end(id);
        Some(bytes)
    }

    pub(super) fn may_copy_aside(&self, id: u32) -> bool {
        let entry = &self.inbox.requests[id];
        entry.state == State::Held
            && self.inbox.own_bytes.saturating_add(entry.outcome.bytes) <= MAX_OWN_BYTES
    }

    /// Ends a send to this rank that will get no receive while the caller waits for it: by copying
    /// it aside if that is allowed, and otherwise as invalid. `may_keep` is asked about all the
    /// messages and copied bytes that would then wait.
    pub(super) fn settle_own(&mut self, id: u32, may_keep: impl FnOnce(u64, u64) -> bool) {
        let Some(spot) = self.locate_own(id) else {
            return;
        };
        let bytes = (self.inbox.own_bytes).saturating_add(self.inbox.requests[id].outcome.bytes);
        if !(self.may_copy_aside(id) && may_keep(self.inbox.unexpected.len() as u64, bytes)) {
            self.inbox.requests.fail(id, Status::Invalid);
        } else if let Some(bytes) = self.copy_aside(id) {
            self.inbox.unexpected.replace(spot, Body::Bytes(bytes));
            return;
        }
        self.inbox.unexpected.remove(spot);
    }

    /// Where a send to this rank waits, unless a matched probe has it.
    pub(super) fn locate_own(&mut self, id: u32) -> Option<Spot> {
        let is_it = |body: &Body| matches!(body, Body::Own(send, _) if *send == id);
        self.inbox
            .unexpected
            .locate(self.inbox.requests[id].outcome.envelope, is_it)
    }

    /// Ends a send to this rank and the receive that it matched.
    pub(super) fn copy_own(&mut self, send: u32, receive: u32) {
        let entry = &mut self.inbox.requests[send];
        let (envelope, len) = (entry.outcome.envelope, entry.outcome.bytes);
        let mut source = std::mem::take(&mut entry.payload);
        let len = self.inbox.matched(receive, envelope, len);
        let sink = &mut self.inbox.requests[receive].payload;
        let (read, written) = copy_between(&mut source, sink, len, &mut self.scratch);
        self.inbox.requests[send].payload = source;
        for (id, result) in [(send, read), (receive, read.and(written))] {
            match result {
                Ok(()) => self.inbox.requests.end(id),
                Err(Fault) => self.inbox.requests.fail(id, Status::BadAddress),
            }
        }
    }
}

/// Returns how the source fared, and how the sink did.
fn copy_between(
    source: &mut Payload,
    sink: &mut Payload,
    len: u64,
    scratch: &mut Vec<u8>,
) -> (Result<(), Fault>, Result<(), Fault>) {
    if let Some(bytes) = source.source() {
        return (Ok(()), sink.consume_from(0, bytes.part(0, len as usize)));
    }
    for offset in (0..len).step_by(CHUNK_BYTES as usize) {
        scratch.resize(CHUNK_BYTES.min(len - offset) as usize, 0);
        let read = source.produce(offset, scratch);
        let written = read.and_then(|()| sink.consume(offset, scratch));
        if written.is_err() {
            return (read, written);
        }
    }
    (Ok(()), Ok(()))
}
