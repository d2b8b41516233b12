//! Large messages with one peer. If both buffers are registered the receiver reads the offer by
//! RDMA, with no help from the sender. Otherwise it asks the sender to stage it, a frame at a time.

use super::abi::IBV_ACCESS_LOCAL_WRITE;
use super::frame::{self, kind};
use super::outbox::Outbox;
use super::reads::{Finished, Reads};
use super::registry::{Exposure, Held, Registry, Unregistered};
use super::{BODY, MAX_RAILS, MESSAGE_BYTES};
use kernel_sim::Rank;
use kernel_sim::memory::Fault;
use kernel_sim::transport::{
    ChunkQueue, Chunked, Completions, Header, Offer, Path, Transfer, TransferError,
};
use slab::Slab;
use std::collections::VecDeque;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

const READ: Path = "RDMA read";
const STRIPED: Path = "RDMA read, striped";
const STAGED: Path = "staged sends";
const UNREGISTERED: Path = "staged sends, as memory could not be locked (see ulimit -l)";

fn read_path(stripes: u32) -> Path {
    if stripes > 1 { STRIPED } else { READ }
}

fn staged_path(why: Unregistered) -> Path {
    match why {
        Unregistered::ByChoice => STAGED,
        Unregistered::Refused => UNREGISTERED,
    }
}

/// An offer's token. Its frame's body is its length and then this.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Token {
    ticket: U32,
    /// How many rails have a key. With none, `address` is an [`Unregistered`].
    rails: U32,
    address: U64,
    keys: [U32; MAX_RAILS],
}

impl Token {
    fn new(ticket: usize, source: Result<Exposure, Unregistered>) -> Self {
        let (rails, address, keys) = match source {
            Ok(it) => (it.rails as u32, it.address, it.keys),
            Err(why) => (0, why as u64, [0; MAX_RAILS]),
        };
        Self {
            ticket: (ticket as u32).into(),
            rails: rails.into(),
            address: address.into(),
            keys: keys.map(U32::new),
        }
    }

    fn source(&self) -> Result<Exposure, Unregistered> {
        match (self.rails.get() as usize, self.address.get()) {
            (0, why) if why == Unregistered::Refused as u64 => Err(Unregistered::Refused),
            (0, _) => Err(Unregistered::ByChoice),
            (rails, address) => Ok(Exposure {
                address,
                rails,
                keys: self.keys.map(U32::get),
            }),
        }
    }
}

/// Each queue is served oldest first.
#[derive(Default)]
pub struct Transfers {
    /// By ticket.
    offers: Slab<Held>,
    pub reads: Reads,
    /// Staged sinks, with their tickets. The first `requested` have been asked for.
    staged_sinks: ChunkQueue<u32>,
    requested: usize,
    staged_sources: ChunkQueue<u32>,
    /// Pulls that have been read, or have no bytes.
    done: VecDeque<Finished>,
}

impl Transfers {
    /// The outbox must have room.
    pub fn offer(&mut self, outbox: &mut Outbox, header: Header, source: Held) {
        let (len, exposure) = (source.len(), source.exposure());
        let [a, b, c, d]: [U64; 4] = transmute!(Token::new(self.offers.insert(source), exposure));
        outbox.push(kind::OFFER, header, [len.into(), a, b, c, d].as_bytes());
    }

    /// Returns whether the pull is to be staged.
    pub fn pull(&mut self, registry: &mut Registry, offer: Offer, sink: Transfer) -> bool {
        let token: Token = transmute!(offer.token.map(U64::new));
        let (ticket, stripes) = (token.ticket.get(), 0);
        let (sink, why) = match token.source() {
            _ if sink.len == 0 => {
                self.done.push_back(Finished {
                    sink,
                    ticket,
                    stripes,
                });
                return false;
            }
            Err(why) => (sink, why),
            Ok(source) => {
                let sink = registry.hold(sink, IBV_ACCESS_LOCAL_WRITE);
                match sink.exposure() {
                    Ok(ours) => {
                        self.reads.push(sink, ours.rails, source, ticket);
                        return false;
                    }
                    Err(why) => (sink.release(), why),
                }
            }
        };
        self.staged_sinks.push(sink, staged_path(why), ticket);
        true
    }

    /// The oldest read on this `rail` has completed.
    pub fn read_completed(&mut self, rail: usize) {
        self.done.extend(self.reads.completed(rail));
    }

    /// Asks for the staged pulls that are new, as far as there is room.
    #[inline]
    pub fn request(&mut self, outbox: &mut Outbox) {
        while let Some(sink) = self.staged_sinks.get(self.requested)
            && outbox.push(kind::STAGE, frame::split(sink.state, sink.left()), &[])
        {
            self.requested += 1;
        }
    }

    /// Sends what there is room for. A pull ends only once its `DONE` frame is in the outbox, so
    /// the sender hears even if we never poll again. Returns whether one ended.
    pub fn advance(&mut self, outbox: &mut Outbox, completions: &mut dyn Completions) -> bool {
        let mut ended = false;
        while let Some(pull) = self.done.pop_front_if(|_| outbox.has_room(1)) {
            outbox.push(kind::DONE, [pull.ticket, pull.stripes, 0], &[]);
            completions.transferred(pull.sink, Ok(read_path(pull.stripes)));
            ended = true;
        }
        self.request(outbox);
        ended
    }

    /// Stages the next chunk, and returns whether there was one and room for it.
    #[inline]
    pub fn stage(&mut self, outbox: &mut Outbox, completions: &mut dyn Completions) -> bool {
        let Some(source) = self.staged_sources.oldest() else {
            return false;
        };
        let (len, words) = (source.next_len(outbox.longest_body()), [source.state, 0, 0]);
        // Chunks leave room for a message, or a long transfer would hold it up.
        if !(outbox.has_room(2) && outbox.has_room_for(len)) {
            return false;
        }
        match source.produce(outbox.body(len)) {
            Ok(()) => outbox.seal(kind::CHUNK, words, len),
            Err(Fault) => outbox.seal(kind::FAULT, words, 0),
        }
        self.staged_sources.retire(completions);
        true
    }

    /// Takes a frame of a transfer. Returns nothing if it breaks the protocol.
    pub fn take(
        &mut self,
        peer: Rank,
        (kind, words, body): (u8, Header, &[u8]),
        completions: &mut dyn Completions,
    ) -> Option<()> {
        let ticket = words[0];
        match kind {
            kind::OFFER => {
                let [len, token @ ..] = <[U64; 5]>::read_from_bytes(body).ok()?.map(U64::get);
                completions.offered(peer, words, Offer { len, token });
            }
            kind::DONE => {
                let source = self.offers.try_remove(ticket as usize)?;
                completions.transferred(source.release(), Ok(read_path(words[1])));
            }
            kind::STAGE => {
                let (_, len) = frame::join(words);
                self.offers
                    .get(ticket as usize)
                    .filter(|it| len <= it.len())?;
                let source = self.offers.remove(ticket as usize);
                let why = source.exposure().err().unwrap_or(Unregistered::ByChoice);
                let source = Transfer {
                    len,
                    ..source.release()
                };
                self.staged_sources.push(source, staged_path(why), ticket);
            }
            kind::CHUNK | kind::FAULT if self.requested > 0 => {
                let sink = self.staged_sinks.front().filter(|it| it.state == ticket)?;
                let lengths = [BODY, MESSAGE_BYTES].map(|most| sink.next_len(most));
                let chunk = match kind {
                    kind::FAULT => Err(Fault),
                    _ if lengths.contains(&body.len()) => Ok(body),
                    _ => return None,
                };
                self.requested -= usize::from(self.staged_sinks.receive(chunk, completions));
            }
            _ => return None,
        }
        Some(())
    }

    /// Fails them all. The queue pairs must have been destroyed.
    pub fn fail(mut self, completions: &mut dyn Completions) {
        let offered = self.offers.into_iter().map(|(_, source)| source.release());
        let staged = self.staged_sinks.drain().chain(self.staged_sources.drain());
        let read = (self.reads.into_sinks()).chain(self.done.into_iter().map(|it| it.sink));
        for transfer in offered
            .chain(staged.map(Chunked::into_transfer))
            .chain(read)
        {
            completions.transferred(transfer, Err(TransferError::Lost));
        }
    }
}
