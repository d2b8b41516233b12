//! Starting, probing for and cancelling receives.

use super::Endpoint;
use super::inbox::Body;
use super::request::{ANY, Envelope, Request, State, Status, UNWATCHED};
use kernel_sim::Rank;
use kernel_sim::memory::Payload;

/// A message that a matched probe took out of the queue, so no other receive can have it.
#[derive(Debug)]
#[must_use = "its sender may wait until it is received"]
pub struct Message {
    envelope: Envelope,
    body: Body,
}

impl Message {
    /// Its source, tag and communicator.
    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.body.len()
    }
}

impl Endpoint {
    /// Starts to receive at most `len` bytes into `sink`, from the oldest message that `from`
    /// accepts.
    #[inline(always)]
    pub fn receive(&mut self, from: Envelope, sink: impl Into<Payload>, len: u64) -> Request {
        self.start_receive(from, sink.into(), len, UNWATCHED)
    }

    #[inline(always)]
    pub(crate) fn start_receive(
        &mut self,
        from: Envelope,
        sink: Payload,
        len: u64,
        watcher: u32,
    ) -> Request {
        let holds = sink.holds(len);
        let id = (self.inbox.requests).add(from, sink, len, State::Posted, watcher);
        if from.peer == self.inbox.watched && holds && self.inbox.unexpected.is_empty() {
            self.inbox.posted.push(from, id);
        } else {
            self.match_or_post(id, holds);
        }
        Request(id)
    }

    #[inline(never)]
    fn match_or_post(&mut self, id: u32, holds: bool) {
        let from = self.inbox.requests[id].outcome.envelope;
        if from.peer != ANY && from.peer >= self.size() {
            self.inbox.requests.fail(id, Status::BadRank);
        } else if !holds {
            self.inbox.requests.fail(id, Status::BadAddress);
        } else if let Some((envelope, body)) = self.inbox.unexpected.take(from) {
            self.inbox.dequeued(envelope, &body);
            self.accept(id, envelope, body);
        } else if self.watch(from) {
            self.inbox.watched = from.peer;
            self.inbox.posted.push(from, id);
        } else {
            self.inbox.requests.fail(id, Status::PeerLost);
        }
    }

    /// Connects to a peer that could send to `from`, so that we notice when none is left.
    /// Returns `false` if `from` names a peer that is lost.
    fn watch(&mut self, from: Envelope) -> bool {
        if from.peer == ANY {
            self.watch_one_of(self.inbox.others());
        }
        from.peer >= self.size()
            || from.peer == self.rank()
            || self.connect(from.peer).lost.is_none()
    }

    /// Returns whether any of these other ranks may still be alive, and connects to one that may,
    /// so that a later call can tell when none is.
    pub fn watch_one_of(&mut self, ranks: impl IntoIterator<Item = Rank>) -> bool {
        self.inbox.watch_one_of(ranks)
    }

    /// Fails `request` if it is a waiting wildcard receive, and all of `senders` are gone. Returns
    /// whether it did.
    pub fn fail_if_deserted(
        &mut self,
        request: &Request,
        senders: impl IntoIterator<Item = Rank>,
    ) -> bool {
        self.inbox.requests[request.0].outcome.envelope.peer == ANY
            && !self.watch_one_of(senders)
            && self.withdraw(request.0, Status::PeerLost)
    }

    /// Gives receive `id` an unexpected message.
    fn accept(&mut self, id: u32, envelope: Envelope, body: Body) {
        match body {
            Body::Bytes(bytes) => {
                self.inbox.deliver_kept(id, envelope, &bytes);
                self.inbox.recycle(bytes);
            }
            Body::Pages(pages) => {
                self.inbox.deliver_kept(id, envelope, pages.bytes());
                self.inbox.spare_pages.recycle(pages);
            }
            Body::Offer(offer, _) => {
                self.inbox.await_pull(id, envelope, offer);
                self.start_pulls();
            }
            Body::Buffered(buffering, len) => self.inbox.receive_buffered(id, buffering, len),
            Body::Own(send, _) => self.copy_own(send, id),
        }
    }

    /// The envelope and length of the message that a receive from `from` would get now. This
    /// makes no progress.
    pub fn probe(&mut self, from: Envelope) -> Option<(Envelope, u64)> {
        self.watch(from);
        self.peek(from)
    }

    /// As [`probe`](Self::probe), for a caller that will not wait, so it connects to nobody.
    pub fn peek(&mut self, from: Envelope) -> Option<(Envelope, u64)> {
        let spot = self.inbox.unexpected.find(from)?;
        let (envelope, body) = self.inbox.unexpected.get(spot);
        Some((envelope, body.len()))
    }

    /// As [`probe`](Self::probe), but takes the message, for
    /// [`receive_message`](Self::receive_message).
    pub fn probe_matched(&mut self, from: Envelope) -> Option<Message> {
        self.watch(from);
        let spot = self.inbox.unexpected.find(from)?;
        if let (_, &Body::Own(send, _)) = self.inbox.unexpected.get(spot)
            && self.may_copy_aside(send)
        {
            // The caller may wait for its send before it receives, when it is too late for this.
            self.settle_own(send, |_, _| true);
        }
        let (envelope, body) = self.inbox.unexpected.take(from)?;
        self.inbox.dequeued(envelope, &body);
        Some(Message { envelope, body })
    }

    /// Takes the oldest message that has no receive, on any communicator.
    pub fn probe_any(&mut self) -> Option<Message> {
        let spot = self.inbox.unexpected.oldest()?;
        let (envelope, body) = self.inbox.unexpected.remove(spot);
        self.inbox.dequeued(envelope, &body);
        Some(Message { envelope, body })
    }

    /// Starts to receive at most `len` bytes of `message`. If `sink` is shorter than that, the
    /// message is cut to fit.
    pub fn receive_message(
        &mut self,
        message: Message,
        sink: impl Into<Payload>,
        len: u64,
    ) -> Request {
        let (Message { envelope, body }, sink) = (message, sink.into());
        let len = sink.source().map_or(len, |room| len.min(room.len() as u64));
        let id = (self.inbox.requests).add(envelope, sink, len, State::Pulling, UNWATCHED);
        self.accept(id, envelope, body);
        Request(id)
    }

    /// Ends a receive that no message has matched, and says whether it did. Sends and matched
    /// receives go on.
    pub fn cancel(&mut self, request: &Request) -> bool {
        self.withdraw(request.0, Status::Cancelled)
    }

    pub(super) fn withdraw(&mut self, id: u32, status: Status) -> bool {
        let entry = &self.inbox.requests[id];
        if entry.state != State::Posted {
            return false;
        }
        let posted = &mut self.inbox.posted;
        let spot = posted.locate(entry.outcome.envelope, |&it| it == id);
        posted.remove(spot.expect("it is posted"));
        self.inbox.requests.fail(id, status);
        true
    }
}
