//! The frames that a rank sends to one peer.

use super::connection::Connection;
use super::wire::{DIRECT_FROM, FRAME, Frame, MAX_OFFERS, Span, hostile, kind};
use kernel_sim::memory::{GRAIN, Source};
use kernel_sim::transport::{Completions, Header, Transfer, TransferError};
use slab::Slab;
use std::collections::VecDeque;
use std::io;
use zerocopy::IntoBytes;

/// A queue this long is written without waiting for the end of its burst.
const BATCH: usize = 64 << 10;
/// The most data between two chances for a message.
const DATA_LIMIT: usize = 1 << 20;
const _: () = assert!(BATCH.is_multiple_of(GRAIN) && DATA_LIMIT.is_multiple_of(GRAIN));

/// An offer that the peer has pulled.
struct Pulled {
    source: Transfer,
    wanted: u64,
    /// Bytes that are written or in the queue.
    sent: u64,
}

#[derive(Default)]
pub struct Outgoing {
    queue: Vec<u8>,
    /// The oldest pull's next `direct` bytes go straight from its buffer, after this much of
    /// the queue.
    before_direct: usize,
    direct: usize,
    offered: Slab<Transfer>,
    pulled: VecDeque<Pulled>,
}

impl Outgoing {
    pub fn has_room(&self) -> bool {
        self.queue.len() < BATCH
    }

    pub fn takes_offers(&self) -> bool {
        self.offered.len() < MAX_OFFERS
    }

    /// The bytes that must be written for every frame begun so far to be whole.
    pub fn unwritten(&self) -> usize {
        self.queue.len() + self.direct
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.pulled.is_empty()
    }

    pub fn push<'a>(&mut self, kind: u8, header: Header, body: impl Into<Source<'a>>) {
        let body = body.into();
        let frame = Frame::new(kind, header, body.len());
        self.queue.extend_from_slice(frame.as_bytes());
        body.append_to(&mut self.queue);
    }

    pub fn push_span(&mut self, kind: u8, header: Header, token: u32, len: u64) {
        let (token, len) = (token.into(), len.into());
        self.push(kind, header, Span { token, len }.as_bytes());
    }

    pub fn offer(&mut self, header: Header, source: Transfer) {
        let len = source.len;
        let token = self.offered.insert(source) as u32;
        self.push_span(kind::OFFER, header, token, len);
    }

    /// The peer pulls one of our offers.
    pub fn serve(&mut self, span: &Span) -> io::Result<()> {
        let (token, wanted) = (span.token.get() as usize, span.len.get());
        if self.offered.get(token).is_none_or(|it| it.len < wanted) {
            return Err(hostile("a pull of what was not offered"));
        }
        self.pulled.push_back(Pulled {
            source: self.offered.remove(token),
            wanted,
            sent: 0,
        });
        Ok(())
    }

    /// Writes as much as one system call takes. Returns whether that was anything.
    pub fn write(&mut self, connection: &mut Connection) -> bool {
        let Some(pull) = self.pulled.front_mut().filter(|_| self.direct > 0) else {
            if self.queue.is_empty() {
                return false;
            }
            let count = connection.write(&[Source::from(&self.queue)]);
            self.queue.drain(..count);
            return count > 0;
        };
        let bytes = pull
            .source
            .payload
            .source()
            .expect("direct data is in memory");
        let data = bytes.part(pull.sent as usize, self.direct);
        let (before, after) = self.queue.split_at(self.before_direct);
        let count = connection.write(&[before.into(), data, after.into()]);
        let of_data = count.saturating_sub(self.before_direct).min(self.direct);
        self.before_direct = self.before_direct.saturating_sub(count);
        self.direct -= of_data;
        pull.sent += of_data as u64;
        self.queue.drain(..count - of_data);
        count > 0
    }

    /// Frames and writes some of what has been pulled. Returns whether anything happened.
    pub fn advance(&mut self, connection: &mut Connection, to: &mut dyn Completions) -> bool {
        let pulls = self.pulled.len();
        while self.direct == 0 && self.has_room() && self.frame_data(to) {}
        self.write(connection) | (self.pulled.len() < pulls)
    }

    /// Begins the oldest pull's next frame, or ends the pull. Returns whether there was one.
    fn frame_data(&mut self, completions: &mut dyn Completions) -> bool {
        let Some(pull) = self.pulled.front_mut() else {
            return false;
        };
        let left = pull.wanted - pull.sent;
        let path = super::path(&pull.source.payload, pull.wanted);
        let (is_direct, start) = (path == super::DIRECT, self.queue.len());
        let len = left.min(if is_direct { DATA_LIMIT } else { BATCH } as u64) as usize;
        let frame = Frame::new(kind::DATA, Header::default(), len);
        let mut result = Ok(path);
        if is_direct && left > 0 {
            self.queue.extend_from_slice(frame.as_bytes());
            (self.before_direct, self.direct) = (start + FRAME, len);
            return true;
        } else if !is_direct {
            self.queue.extend_from_slice(frame.as_bytes());
            self.queue.resize(start + FRAME + len, 0);
            let body = &mut self.queue[start + FRAME..];
            let is_faulty = len > 0 && pull.source.payload.produce(pull.sent, body).is_err();
            pull.sent += len as u64;
            if is_faulty {
                self.queue.truncate(start);
                self.push(kind::FAULT, Header::default(), &[]);
                result = Err(TransferError::Fault);
            } else if pull.sent < pull.wanted {
                return true;
            }
        }
        let pull = self.pulled.pop_front().expect("it was there above");
        completions.transferred(pull.source, result);
        true
    }

    /// Every source, and whether all that was pulled of it has been written.
    pub fn into_sources(self) -> impl Iterator<Item = (Transfer, bool)> {
        let pulled = self.pulled.into_iter();
        let pulled = pulled.map(|it| (it.source, it.wanted >= DIRECT_FROM && it.sent == it.wanted));
        pulled.chain(self.offered.into_iter().map(|(_, source)| (source, false)))
    }
}
