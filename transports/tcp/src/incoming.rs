//! The frames that a rank gets from one peer. Nothing in them is trusted.

use super::DIRECT;
use super::connection::Connection;
use super::outgoing::Outgoing;
use super::wire::{FRAME, Frame, MAX_OFFERS, SEND_LIMIT, Span, hostile, kind};
use kernel_sim::Rank;
use kernel_sim::memory::{Fault, GRAIN, Sink};
use kernel_sim::transport::{ChunkQueue, Chunked, Completions, Offer, Transfer};
use std::io;
use zerocopy::FromBytes;

const BUFFER: usize = 2 * (FRAME + SEND_LIMIT);
/// How far we read past what is known not to be data, while data is due that needs no copy.
const LOOK_AHEAD: usize = 2 << 10;
/// Room for a pull of every offer, and for our other output. More waits only if the peer answers
/// pulls that it has not read.
const MAX_UNWRITTEN: usize = MAX_OFFERS * (FRAME + size_of::<Span>()) + (4 << 20);

#[derive(Default)]
pub struct Incoming {
    peer: Rank,
    buffer: Box<[u8]>,
    /// The bytes at the front of the buffer that are read, and how many of those are used.
    held: usize,
    used: usize,
    /// Whether the rest of them were left for the next poll.
    pub is_paused: bool,
    /// What is left of the data frame that we are inside.
    data_left: usize,
    /// The peer serves them in order.
    pulls: ChunkQueue,
    unpulled: usize,
}

impl Incoming {
    pub fn new(peer: Rank) -> Self {
        Self {
            peer,
            buffer: vec![0; BUFFER].into(),
            ..Self::default()
        }
    }

    pub fn expect(&mut self, sink: Transfer) {
        self.unpulled = self.unpulled.saturating_sub(1);
        let path = super::path(&sink);
        self.pulls.push(sink, path, ());
    }

    /// Reads once unless it is paused, and reports what is whole. Returns whether there was any.
    pub fn advance(
        &mut self,
        connection: &mut Connection,
        outgoing: &mut Outgoing,
        completions: &mut dyn Completions,
    ) -> io::Result<bool> {
        if !std::mem::take(&mut self.is_paused) {
            let (data, buffered) = self.read(connection)?;
            if data > 0 {
                self.data_left -= data;
                self.pulls.oldest().expect("it was filled").advance(data);
                self.pulls.retire(completions);
            }
            if buffered == 0 {
                return Ok(data > 0);
            }
            self.held += buffered;
        }
        while let count @ 1.. = self.take(self.used, outgoing, completions)? {
            self.used += count;
            if self.is_paused {
                return Ok(true);
            }
        }
        self.buffer.copy_within(self.used..self.held, 0);
        self.held -= std::mem::take(&mut self.used);
        Ok(true)
    }

    /// Returns the bytes that went straight into a sink, and those that went into the buffer.
    fn read(&mut self, connection: &mut Connection) -> io::Result<(usize, usize)> {
        let limit = match self.pulls.oldest().filter(|it| it.path == DIRECT) {
            None => BUFFER,
            Some(pull) if self.data_left > 0 => {
                let data = pull.in_place(self.data_left).expect("it is direct");
                let parts = [data, Sink::from(&mut self.buffer[..LOOK_AHEAD])];
                let count = connection.read(&parts)?;
                let data = count.min(self.data_left);
                return Ok((data, count - data));
            }
            Some(_) => {
                let begun = Frame::read_from_prefix(&self.buffer[..self.held]);
                FRAME + begun.map_or(0, |(frame, _)| frame.body_len()) + LOOK_AHEAD
            }
        };
        let room = Sink::from(&mut self.buffer[self.held..limit]);
        Ok((0, connection.read(&[room])?))
    }

    /// Acts on the buffer's bytes from `start`, and returns how many that used.
    fn take(
        &mut self,
        start: usize,
        outgoing: &mut Outgoing,
        completions: &mut dyn Completions,
    ) -> io::Result<usize> {
        if self.data_left > 0 {
            return Ok(self.take_data(start, completions));
        }
        let Ok((frame, rest)) = Frame::read_from_prefix(&self.buffer[start..self.held]) else {
            return Ok(0);
        };
        let len = frame.body_len();
        if frame.kind == kind::DATA {
            return self.begin_data(len, completions).map(|()| FRAME);
        }
        if len > SEND_LIMIT {
            return Err(hostile("a frame that is too long"));
        }
        let Some(body) = rest.get(..len) else {
            return Ok(0);
        };
        let span = || Span::read_from_bytes(body).map_err(|_| hostile("a damaged frame"));
        match frame.kind {
            kind::MESSAGE => {
                let wants_more = completions.received(self.peer, frame.header(), body);
                self.is_paused = !wants_more && rest.len() > len;
            }
            kind::OFFER if self.is_flooded(outgoing) => return Err(hostile("too many offers")),
            kind::OFFER => {
                let span = span()?;
                let (len, token) = (span.len.get(), [span.token.get().into(), 0, 0, 0]);
                self.unpulled += 1;
                completions.offered(self.peer, frame.header(), Offer { len, token });
            }
            kind::PULL => outgoing.serve(&span()?)?,
            kind::FAULT if !self.pulls.is_empty() => {
                _ = self.pulls.receive(Err(Fault), completions)
            }
            _ => return Err(hostile("a frame that makes no sense")),
        }
        Ok(FRAME + len)
    }

    /// Callers pull some offers only to discard them, so a pull must not make room for another.
    fn is_flooded(&self, outgoing: &Outgoing) -> bool {
        self.unpulled + self.pulls.len() >= MAX_OFFERS || outgoing.unwritten() > MAX_UNWRITTEN
    }

    fn begin_data(&mut self, len: usize, completions: &mut dyn Completions) -> io::Result<()> {
        let left = self.pulls.front().map(Chunked::left);
        let is_part = |left| (1..left).contains(&(len as u64)) && len.is_multiple_of(GRAIN);
        if !left.is_some_and(|left| len as u64 == left || is_part(left)) {
            return Err(hostile("data that was not pulled"));
        }
        self.data_left = len;
        // A pull of no bytes ends here.
        self.pulls.retire(completions);
        Ok(())
    }

    fn take_data(&mut self, start: usize, completions: &mut dyn Completions) -> usize {
        let pull = self.pulls.front().expect("data belongs to a pull");
        let mut len = self.data_left.min(self.held - start);
        if len < self.data_left && pull.path != DIRECT {
            len -= len % GRAIN;
        }
        if len > 0 {
            self.data_left -= len;
            (self.pulls).receive(Ok(&self.buffer[start..][..len]), completions);
        }
        len
    }

    /// Reads and forgets, so that a peer that is closing too can finish. An error is the end.
    pub fn discard(&mut self, connection: &mut Connection) -> io::Result<usize> {
        connection.read(&[Sink::from(&mut *self.buffer)])
    }

    pub fn into_sinks(mut self) -> impl Iterator<Item = Transfer> {
        self.pulls.drain().map(Chunked::into_transfer)
    }
}
