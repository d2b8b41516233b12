//! Remote memory access (RMA) on any port: puts, gets, atomics, and messages in order with them.
//!
//! A transport with the [`OneSided`](crate::transport::OneSided) capability does an operation by
//! itself. Any other goes as a request, which the peer's [`Rma`] checks, carries out and answers.
//! Nothing that comes from the peer is trusted.

mod initiator;
mod shared;
mod target;
mod wire;
mod work;

pub use shared::Settings;
pub use wire::{MARK, MAX_LEN, MAX_STREAMS};
pub use work::{Completion, Error, Finished, Key, Operation, Place, Receive, Work};

use crate::memory::SharedBytes;
use crate::transport::{Access, Completions, Header, Offer, Path, Transfer, TransferError};
use crate::{Port, Rank};
use initiator::Initiator;
use shared::Shared;
use std::collections::HashMap;
use target::Target;
use wire::{Body, EPOCHS, Label, MAX_OFFSET, kind};

/// A message up to this length is offered only if the transport cannot send it.
pub const SHORT_BYTES: usize = 4096;
/// So many completions in one poll mean that the peer is streaming, and not waiting for a reply.
const BURST: usize = 16;
const MAX_REGIONS: usize = 256;
const OUTSIDE: &str = "local protection error: posted bytes are outside the registered regions";

/// Streams of operations between this rank and one peer, and the memory that they use.
///
/// A stream's work finishes in order, and no stream waits for another. Until work is finished it
/// may take effect in any order, but a receive completes only after all earlier puts on its stream.
///
/// [`poll`](Self::poll) drives a port that has no other use. To share one, call
/// [`progress`](Self::progress) around its polls, and pass on every loss and each of its
/// [`Completions`] that has the [`MARK`].
#[derive(Default)]
pub struct Rma {
    shared: Shared,
    streams: Vec<Stream>,
    /// The streams that may have something to send or to serve.
    chores: Vec<u32>,
    epoch: u32,
    /// Every lost rank, since a port reports each only once.
    lost: HashMap<Rank, Error>,
}

#[derive(Default)]
struct Stream {
    initiator: Initiator,
    target: Target,
    is_in_chores: bool,
}

impl Stream {
    fn has_chores(&self) -> bool {
        !self.initiator.waiting.is_empty() | self.target.has_chores()
    }

    fn note_chores(&mut self, chores: &mut Vec<u32>) {
        if !self.is_in_chores && self.has_chores() {
            self.is_in_chores = true;
            chores.push(self.target.stream);
        }
    }

    /// Whether more messages are welcome in this poll. They are not after the last receive, after a
    /// reply, which the caller is waiting for, or when a burst waits to be acknowledged.
    #[inline(always)]
    fn wants_more(&self, last: Label, had_receives: bool, shared: &Shared) -> bool {
        let is_reply = last.acks() > 0 || last.kind() == kind::DATA;
        !(is_reply && self.initiator.is_confirmed()
            || last.asks() && shared.completions.len() >= BURST
            || had_receives && self.target.receives.is_empty())
    }

    /// Returns whether it could do any of its chores.
    #[inline(never)]
    fn resume(&mut self, shared: &mut Shared, port: &mut Port) -> bool {
        let (initiator, target) = (&mut self.initiator, &mut self.target);
        let mut busy = target.resume(shared, port);
        while let Some(&work) = initiator.waiting.front()
            && initiator.start(&work, &mut target.acks, shared, port)
        {
            initiator.waiting.pop_front();
            busy = true;
        }
        let label = Label::new(
            kind::ACK,
            target.stream,
            shared.peer_epoch,
            target.acks << 8,
        );
        if target.acks > 0 && port.send(shared.settings.peer, label.0, &[]) {
            (target.acks, busy) = (0, true);
        }
        busy
    }
}

impl Rma {
    /// Drops any earlier streams and registrations, and makes new streams. Returns their epoch,
    /// for the peer's [`connect`](Self::connect).
    pub fn open(&mut self, port: &mut Port, settings: Settings) -> u32 {
        assert!(settings.streams <= MAX_STREAMS && settings.fetches > 0);
        let held = self.streams.drain(..).flat_map(|it| it.target.held);
        for offer in held.filter_map(|(_, held)| held.ok()) {
            self.shared.land(0, Body::Offered(offer), None);
        }
        self.start_pulls(port);
        let old = std::mem::take(&mut self.shared);
        for token in old.regions.iter().filter_map(|(key, _)| key.token) {
            let transport = port.one_sided(old.settings.peer);
            transport.expect("it gave the token").deregister(token);
        }

        let (shared, transport) = (&mut self.shared, port.route(settings.peer));
        shared.settings = settings;
        shared.offer_from = transport.map_or(0, |it| it.send_limit().min(SHORT_BYTES) + 1);
        shared.failure = self.lost.get(&settings.peer).cloned();
        shared.take_transfer_id(0);
        (self.streams).resize_with(settings.streams as usize, Stream::default);
        for (index, stream) in (0..).zip(&mut self.streams) {
            (stream.initiator.stream, stream.target.stream) = (index, index);
        }
        self.chores.clear();
        self.epoch = (self.epoch + 1) % EPOCHS;
        self.epoch
    }

    /// Adds the next of up to 256 regions, for our work to name and for the peer to reach.
    pub fn register(
        &mut self,
        port: &mut Port,
        region: &SharedBytes,
        access: Access,
    ) -> Result<Key, Error> {
        let (peer, size) = (self.shared.settings.peer, region.size() as u64);
        if self.shared.regions.len() == MAX_REGIONS || size >= MAX_OFFSET {
            return Error::refuse("there may be 256 regions, each under 16 GiB");
        }
        if access == Access::All && !region.source().as_ptr().addr().is_multiple_of(8) {
            return Error::refuse("a region for atomics must be aligned to 8 bytes");
        }
        let transport = port.one_sided(peer).filter(|_| access != Access::Local);
        let token = transport.and_then(|it| it.register(peer, region, access));
        let key = Key {
            size,
            access,
            token,
        };
        self.shared.regions.push((key, region.clone()));
        Ok(key)
    }

    /// Joins the streams to the peer's, which have this epoch and regions with these keys.
    pub fn connect(&mut self, port: &mut Port, epoch: u32, keys: &[Key]) {
        let Settings {
            peer,
            is_peer_polling,
            ..
        } = self.shared.settings;
        let attach = |&key: &Key| {
            let transport = port.one_sided(peer)?;
            Some((
                key,
                transport.attach(peer, key.token?, key.size, is_peer_polling)?,
            ))
        };
        self.shared.attached = keys.iter().take(MAX_REGIONS).map(attach).collect();
        self.shared.peer_epoch = epoch % EPOCHS;
    }

    /// A stream's work that is not known to be finished, and its unused receives. None if there is
    /// no such stream.
    #[inline(always)]
    pub fn outstanding(&self, stream: u32) -> Option<(usize, usize)> {
        let stream = self.streams.get(stream as usize)?;
        Some((stream.initiator.outstanding(), stream.target.receives.len()))
    }

    /// Starts `work` on an existing stream, or queues it. Work that the peer's region does not allow
    /// touches nothing, and fails the streams unless they are unreliable.
    #[inline(always)]
    pub fn post(&mut self, port: &mut Port, stream: u32, work: &Work) -> Result<(), Error> {
        let (stream, shared) = (&mut self.streams[stream as usize], &mut self.shared);
        if work.len > MAX_LEN {
            return Error::refuse("an operation is at most 1 GiB");
        }
        if !shared.holds(work.local, work.len) {
            return Error::refuse(OUTSIDE);
        }
        let (initiator, acks) = (&mut stream.initiator, &mut stream.target.acks);
        if !(initiator.waiting.is_empty() && initiator.start(work, acks, shared, port)) {
            std::hint::cold_path();
            initiator.waiting.push_back(*work);
            stream.note_chores(&mut self.chores);
        }
        Ok(())
    }

    /// Gives an existing stream room for its next messages.
    #[inline(always)]
    pub fn post_receives(&mut self, stream: u32, batch: &[Receive]) -> Result<(), Error> {
        let receives = &mut self.streams[stream as usize].target.receives;
        for receive in batch {
            if !self.shared.holds(receive.local, receive.len) {
                return Error::refuse(OUTSIDE);
            }
            receives.push_back(*receive);
        }
        Ok(())
    }

    /// Does whatever could not be done when it came up. Returns whether any of it could now.
    #[inline(always)]
    pub fn progress(&mut self, port: &mut Port) -> bool {
        !(self.chores.is_empty() && self.shared.pulls.is_empty()) && self.do_chores(port)
    }

    #[inline(never)]
    fn do_chores(&mut self, port: &mut Port) -> bool {
        let (mut busy, mut index) = (false, 0);
        while let Some(&chore) = self.chores.get(index) {
            let stream = &mut self.streams[chore as usize];
            busy |= stream.has_chores() && stream.resume(&mut self.shared, port);
            stream.is_in_chores = stream.has_chores();
            match stream.is_in_chores {
                true => index += 1,
                false => _ = self.chores.swap_remove(index),
            }
        }
        busy | (!self.shared.pulls.is_empty() && self.start_pulls(port))
    }

    #[inline(never)]
    fn start_pulls(&mut self, port: &mut Port) -> bool {
        for (peer, offer, sink) in self.shared.pulls.drain(..) {
            if !self.lost.contains_key(&peer) {
                // Only a peer that cannot be reached is refused, and its loss is reported.
                let _ = port.pull(peer, offer, sink);
            }
        }
        true
    }

    /// Polls `port`, and [`collect`](Self::collect)s. Returns whether anything happened.
    #[inline(always)]
    pub fn poll(
        &mut self,
        port: &mut Port,
        completions: &mut Vec<Completion>,
    ) -> Result<bool, Error> {
        // An acknowledgement waits until now, in case a reply can carry it.
        let busy = self.progress(port) | port.poll(self);
        if self.shared.completions.len() >= BURST {
            // The peer can then go on sending while the caller deals with these.
            self.progress(port);
        }
        Ok(self.collect(port, completions)? | busy)
    }

    /// Appends the completions, and returns whether there were any. After the last of them it
    /// returns the failure of the streams, if they have failed, and tells the peer of it.
    #[inline(always)]
    pub fn collect(
        &mut self,
        port: &mut Port,
        completions: &mut Vec<Completion>,
    ) -> Result<bool, Error> {
        let shared = &mut self.shared;
        match (&shared.failure, shared.completions.is_empty()) {
            (None, true) => return Ok(false),
            (Some(failure), true) => {
                let Label(header) = Label::new(kind::FAILURE, 0, shared.peer_epoch, 0);
                if shared.must_tell && port.send(shared.settings.peer, header, failure.0.as_bytes())
                {
                    shared.must_tell = false;
                    port.flush();
                }
                return Err(failure.clone());
            }
            _ if completions.is_empty() => std::mem::swap(completions, &mut shared.completions),
            _ => completions.append(&mut shared.completions),
        }
        Ok(true)
    }

    fn is_ours(&self, peer: Rank, label: Label) -> bool {
        let shared = &self.shared;
        peer == shared.settings.peer && label.is_for(self.epoch) && shared.failure.is_none()
    }

    /// Acts on any message. Returns whether more are welcome in this poll.
    #[inline(never)]
    fn arrived(&mut self, peer: Rank, label: Label, body: Body) -> bool {
        let (is_ours, shared) = (self.is_ours(peer, label), &mut self.shared);
        let streams = match (label.kind(), body) {
            (kind::SEND, Body::Lent(_)) if shared.settings.is_multicast => 0..self.streams.len(),
            _ => label.stream() as usize..label.stream() as usize + 1,
        };
        let Some(streams) = self.streams.get_mut(streams).filter(|_| is_ours) else {
            if is_ours {
                shared.refuse("a message names a queue pair that does not exist");
            }
            if let Body::Offered(offer) = body {
                let nowhere = shared.transfer(0, None, 0);
                shared.pulls.push((peer, offer, nowhere));
            }
            return true;
        };
        let mut more = true;
        for stream in streams {
            let had_receives = !stream.target.receives.is_empty();
            stream.initiator.acknowledged(label.acks(), shared);
            match (label.kind(), body) {
                (kind::ACK, Body::Lent(_)) => {}
                (kind::DATA, _) => stream.initiator.answered(body, shared),
                (kind::FAILURE, Body::Lent(why)) => {
                    let why = String::from_utf8_lossy(why).replace(char::is_control, " ");
                    shared.fail(format!("the peer refused: {why:.200}"));
                }
                _ => stream.target.arrived(label, body, shared),
            }
            stream.note_chores(&mut self.chores);
            more &= stream.wants_more(label, had_receives, shared);
        }
        more
    }
}

impl Completions for Rma {
    fn received(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        let label = Label(header);
        if label.kind() == kind::SEND
            && self.is_ours(peer, label)
            && !self.shared.settings.is_multicast
            && let Some(stream) = self.streams.get_mut(label.stream() as usize)
            && stream.target.is_ready_for(bytes.len(), &self.shared)
        {
            stream.target.receive_now(label, bytes, &mut self.shared);
            stream
                .initiator
                .acknowledged(label.acks(), &mut self.shared);
            stream.note_chores(&mut self.chores);
            return stream.wants_more(label, true, &self.shared);
        }
        self.arrived(peer, label, Body::Lent(bytes))
    }

    fn offered(&mut self, peer: Rank, header: Header, offer: Offer) {
        self.arrived(peer, Label(header), Body::Offered(offer));
    }

    fn transferred(&mut self, Transfer { id, .. }: Transfer, result: Result<Path, TransferError>) {
        match (result, self.streams.get_mut((id % MAX_STREAMS) as usize)) {
            // A loss is reported next, with its reason.
            (Err(TransferError::Lost), _) | (_, None) => {}
            (Err(TransferError::Fault), _) => self.shared.refuse("a transfer faulted"),
            (Ok(_), Some(stream)) => {
                stream.initiator.transferred(id, &mut self.shared);
                stream.target.transferred(id, &mut self.shared);
            }
        }
    }

    fn lost(&mut self, peer: Rank, why: &str) {
        let why = format!("lost the peer: {why}");
        if peer == self.shared.settings.peer {
            self.shared.fail(why.clone());
        }
        self.lost.insert(peer, Error(why));
    }
}
