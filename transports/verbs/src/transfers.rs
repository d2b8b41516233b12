//! Large messages with one peer. If both buffers are registered the receiver reads the offer by
//! RDMA, with no help from the sender. Otherwise it asks the sender to stage it, a frame at a time.

use super::BODY;
use super::abi::IBV_ACCESS_LOCAL_WRITE;
use super::memory::{Held, Registry, Remote, Unregistered};
use super::outbox::{Outbox, kind};
use super::pair::{Verb, Work};
use kernel_sim::Rank;
use kernel_sim::memory::Fault;
use kernel_sim::transport::{
    ChunkQueue, Chunked, Completions, Header, Offer, Path, Transfer, TransferError,
};
use slab::Slab;
use std::collections::VecDeque;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

/// Reads that may be in the send queue at once.
pub const READS: u8 = 16;
/// The longest read: enough to fill any link, and short enough to repeat after a lost packet.
pub const READ_BYTES: u32 = 1 << 20;
const READ: Path = "RDMA read";
const STAGED: Path = "staged sends";
const UNREGISTERED: Path = "staged sends, as memory could not be locked (see ulimit -l)";

fn staged_path(why: Unregistered) -> Path {
    match why {
        Unregistered::ByChoice => STAGED,
        Unregistered::Refused => UNREGISTERED,
    }
}

/// Each queue is served oldest first.
#[derive(Default)]
pub struct Transfers {
    /// By ticket.
    offers: Slab<Held>,
    /// Sinks that are filled by reads, with their sources and tickets.
    reading: VecDeque<(Held, Remote, u32)>,
    /// Where the next read starts: an index in `reading`, and an offset in that pull.
    posted: (usize, u64),
    /// The bytes of the oldest pull that have been read.
    completed: u64,
    reads_in_flight: u8,
    /// Staged sinks, with their tickets. The first `requested` have been asked for.
    staged_sinks: ChunkQueue<u32>,
    requested: usize,
    staged_sources: ChunkQueue<u32>,
    /// Pulls that have been read, or have no bytes, with their tickets.
    done: VecDeque<(Transfer, u32)>,
}

impl Transfers {
    /// The outbox must have room.
    pub fn offer(&mut self, outbox: &mut Outbox, header: Header, source: Held) {
        let (address, key) = match source.remote() {
            Ok(Remote { address, key }) => (address, key),
            Err(why) => (why as u64, 0),
        };
        let (len, ticket) = (source.len(), self.offers.insert(source) as u64);
        let body = [len, ticket, address, key.into()];
        outbox.push(kind::OFFER, header, body.map(U64::new).as_bytes());
    }

    pub fn pull(&mut self, registry: &mut Registry, offer: Offer, sink: Transfer) {
        let ([ticket, address, key, _], len) = (offer.token, sink.len);
        let (ticket, key) = (ticket as u32, key as u32);
        let (sink, why) = match address {
            _ if len == 0 => return self.done.push_back((sink, ticket)),
            _ if address == Unregistered::ByChoice as u64 => (sink, Unregistered::ByChoice),
            _ if address == Unregistered::Refused as u64 => (sink, Unregistered::Refused),
            _ => {
                let sink = registry.hold(sink, IBV_ACCESS_LOCAL_WRITE);
                let Err(why) = sink.remote() else {
                    return (self.reading).push_back((sink, Remote { address, key }, ticket));
                };
                (sink.release(), why)
            }
        };
        self.staged_sinks.push(sink, staged_path(why), ticket);
    }

    /// Reads of at most `longest` bytes, as work with this `id`, which the caller must post.
    #[inline]
    pub fn take_reads(&mut self, id: u64, longest: u32) -> impl Iterator<Item = Work> {
        std::iter::from_fn(move || {
            let (index, start) = self.posted;
            let has_room = self.reads_in_flight < READS;
            let (sink, source, _) = self.reading.get(index).filter(|_| has_room)?;
            let end = sink.len().min(start + u64::from(longest));
            self.posted = match end == sink.len() {
                true => (index + 1, 0),
                false => (index, end),
            };
            self.reads_in_flight += 1;
            Some(Work {
                id,
                verb: Verb::Read(source.at(start)),
                local: sink.span(start as usize, (end - start) as usize),
                signalled: true,
            })
        })
    }

    /// The oldest read has completed.
    pub fn read_completed(&mut self, longest: u32) {
        self.reads_in_flight -= 1;
        self.completed += u64::from(longest);
        let whole = (self.reading).pop_front_if(|(sink, ..)| sink.len() <= self.completed);
        if let Some((sink, _, ticket)) = whole {
            (self.completed, self.posted.0) = (0, self.posted.0 - 1);
            self.done.push_back((sink.release(), ticket));
        }
    }

    /// Asks for the staged pulls that are new, as far as there is room.
    #[inline]
    pub fn request(&mut self, outbox: &mut Outbox) {
        while let Some(sink) = self.staged_sinks.get(self.requested) {
            let words = [sink.state, sink.left() as u32, (sink.left() >> 32) as u32];
            if !outbox.push(kind::STAGE, words, &[]) {
                break;
            }
            self.requested += 1;
        }
    }

    /// Sends what there is room for. A pull ends only once its `DONE` frame is in the outbox, so
    /// the sender hears even if we never poll again. Returns whether one ended.
    pub fn advance(&mut self, outbox: &mut Outbox, completions: &mut dyn Completions) -> bool {
        let mut ended = false;
        while let Some((sink, ticket)) = self.done.pop_front_if(|_| outbox.has_room(1)) {
            outbox.push(kind::DONE, [ticket, 0, 0], &[]);
            completions.transferred(sink, Ok(READ));
            ended = true;
        }
        self.request(outbox);
        self.staged_sources.run(completions, |source| {
            // Chunks leave room for a message, or a long transfer would hold it up.
            let has_room = outbox.has_room(2);
            if has_room {
                let (len, words) = (source.next_len(BODY), [source.state, 0, 0]);
                match source.produce(outbox.body(len)) {
                    Ok(()) => outbox.seal(kind::CHUNK, words, len),
                    Err(Fault) => outbox.seal(kind::FAULT, words, 0),
                }
            }
            has_room
        });
        ended
    }

    /// Takes a frame that is not a message. Returns nothing if it breaks the protocol.
    pub fn take(
        &mut self,
        peer: Rank,
        (kind, words, body): (u32, Header, &[u8]),
        completions: &mut dyn Completions,
    ) -> Option<()> {
        let [ticket, low, high] = words;
        match kind {
            kind::OFFER => {
                let [len, ticket, address, key] =
                    <[U64; 4]>::read_from_bytes(body).ok()?.map(U64::get);
                let token = [ticket, address, key, 0];
                completions.offered(peer, words, Offer { len, token });
            }
            kind::DONE => {
                let source = self.offers.try_remove(ticket as usize)?;
                completions.transferred(source.release(), Ok(READ));
            }
            kind::STAGE => {
                let len = u64::from(high) << 32 | u64::from(low);
                self.offers
                    .get(ticket as usize)
                    .filter(|it| len <= it.len())?;
                let source = self.offers.remove(ticket as usize);
                let why = source.remote().err().unwrap_or(Unregistered::ByChoice);
                let source = Transfer {
                    len,
                    ..source.release()
                };
                self.staged_sources.push(source, staged_path(why), ticket);
            }
            kind::CHUNK | kind::FAULT if self.requested > 0 => {
                let sink = self.staged_sinks.front().filter(|it| it.state == ticket)?;
                let chunk = match kind {
                    kind::FAULT => Err(Fault),
                    _ if body.len() == sink.next_len(BODY) => Ok(body),
                    _ => return None,
                };
                self.requested -= usize::from(self.staged_sinks.receive(chunk, completions));
            }
            _ => return None,
        }
        Some(())
    }

    /// Fails them all. The queue pair must have been destroyed.
    pub fn fail(mut self, completions: &mut dyn Completions) {
        let held = self.offers.into_iter().map(|(_, source)| source);
        let held = held.chain(self.reading.into_iter().map(|(sink, ..)| sink));
        let staged = self.staged_sinks.drain().chain(self.staged_sources.drain());
        let rest = (staged.map(Chunked::into_transfer)).chain(self.done.into_iter().map(|it| it.0));
        for transfer in held.map(Held::release).chain(rest) {
            completions.transferred(transfer, Err(TransferError::Lost));
        }
    }
}
