//! The frames that a rank sends to one peer.

use super::DIRECT;
use super::connection::Connection;
use super::wire::{FRAME, Frame, MAX_OFFERS, Span, hostile, kind};
use kernel_sim::memory::{GRAIN, Source};
use kernel_sim::transport::{ChunkQueue, Completions, Header, Transfer};
use slab::Slab;
use std::io;
use zerocopy::IntoBytes;

/// A queue this long is written without waiting for the end of its burst.
const BATCH: usize = 64 << 10;
/// The most data between two chances for a message.
const DATA_LIMIT: usize = 1 << 20;
const _: () = assert!(BATCH.is_multiple_of(GRAIN) && DATA_LIMIT.is_multiple_of(GRAIN));

#[derive(Default)]
pub struct Outgoing {
    queue: Vec<u8>,
    /// The oldest pull's next `direct` bytes go straight from its buffer, after this much of
    /// the queue.
    before_direct: usize,
    direct: usize,
    offered: Slab<Transfer>,
    pulled: ChunkQueue,
}

impl Outgoing {
    pub fn has_room(&self) -> bool {
        self.queue.len() < BATCH
    }

    pub fn takes_offers(&self) -> bool {
        self.offered.len() + self.pulled.len() < MAX_OFFERS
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
        let (token, len) = (span.token.get() as usize, span.len.get());
        if self.offered.get(token).is_none_or(|it| it.len < len) {
            return Err(hostile("a pull of what was not offered"));
        }
        let source = Transfer {
            len,
            ..self.offered.remove(token)
        };
        let path = super::path(&source);
        self.pulled.push(source, path, ());
        Ok(())
    }

    /// Writes as much as one system call takes. Returns whether that was anything.
    pub fn write(&mut self, connection: &mut Connection) -> bool {
        let Some(pull) = self.pulled.oldest().filter(|_| self.direct > 0) else {
            if self.queue.is_empty() {
                return false;
            }
            let count = connection.write(&[Source::from(&self.queue)]);
            self.queue.drain(..count);
            return count > 0;
        };
        let data = pull.in_place(self.direct).expect("it is direct").source();
        let (before, after) = self.queue.split_at(self.before_direct);
        let count = connection.write(&[before.into(), data, after.into()]);
        let of_data = count.saturating_sub(self.before_direct).min(self.direct);
        self.before_direct = self.before_direct.saturating_sub(count);
        self.direct -= of_data;
        pull.advance(of_data);
        self.queue.drain(..count - of_data);
        count > 0
    }

    /// Frames and writes some of what has been pulled. Returns whether anything happened.
    pub fn advance(&mut self, connection: &mut Connection, to: &mut dyn Completions) -> bool {
        let pulls = self.pulled.len();
        self.pulled.run(to, |pull| {
            let start = self.queue.len();
            if self.direct > 0 || start >= BATCH {
                return false;
            }
            let frame = |kind, len| Frame::new(kind, Header::default(), len);
            if pull.path != DIRECT {
                let len = pull.next_len(BATCH);
                (self.queue).extend_from_slice(frame(kind::DATA, len).as_bytes());
                self.queue.resize(start + FRAME + len, 0);
                if pull.produce(&mut self.queue[start + FRAME..]).is_err() {
                    self.queue.truncate(start);
                    (self.queue).extend_from_slice(frame(kind::FAULT, 0).as_bytes());
                }
            } else if pull.left() > 0 {
                (self.before_direct, self.direct) = (start + FRAME, pull.next_len(DATA_LIMIT));
                (self.queue).extend_from_slice(frame(kind::DATA, self.direct).as_bytes());
            }
            true
        });
        self.write(connection) | (self.pulled.len() < pulls)
    }

    /// Every source, and whether all that was pulled of it has been written.
    pub fn into_sources(mut self) -> impl Iterator<Item = (Transfer, bool)> {
        let pulled = self.pulled.drain().map(|pull| {
            let is_whole = pull.path == DIRECT && pull.left() == 0;
            (pull.into_transfer(), is_whole)
        });
        pulled.chain(self.offered.into_iter().map(|(_, source)| (source, false)))
    }
}
