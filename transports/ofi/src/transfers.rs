//! Large messages with one peer. If both buffers are memory the receiver reads the offer by RMA.
//! Otherwise it asks the sender for chunks, a frame at a time.

use crate::Result;
use crate::domain::Remote;
use crate::endpoint::{Endpoint, Read};
use crate::outbox::Outbox;
use crate::registry::Exposed;
use crate::wire::{WINDOW, kind};
use kernel_sim::Rank;
use kernel_sim::memory::{Fault, GRAIN};
use kernel_sim::transport::{
    ChunkQueue, Chunked, Completions, Header, Offer, Path, Transfer, TransferError,
};
use slab::Slab;
use std::collections::VecDeque;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

/// The most reads from one peer at once.
const READS: usize = 16;
/// A card has few regions, so no offer beyond this many waiting ones is registered.
const MOST_EXPOSED: usize = 1024;
const READ: Path = "RMA read";
const STAGED: Path = "staged sends";

#[derive(Default)]
pub struct Transfers {
    /// Whether every pull is staged.
    pub cannot_read: bool,
    /// By ticket.
    offers: Slab<Exposed>,
    /// Pulls whose next read has yet to start.
    unread: VecDeque<Read>,
    pub reads_in_flight: usize,
    /// Pulls that have been read, or have no bytes, with their tickets.
    done: VecDeque<(u32, Transfer)>,
    /// Staged sinks, with their tickets. The first `requested` have been asked for.
    sinks: ChunkQueue<u32>,
    requested: usize,
    sources: ChunkQueue,
}

impl Transfers {
    /// Whether the provider may be moving bytes with no completion to show for it.
    pub fn may_be_reading(&self) -> bool {
        self.reads_in_flight > 0 || !self.offers.is_empty()
    }

    /// Whether [`request`](Self::request) or [`advance`](Self::advance) has something to send.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        !(self.unread.is_empty() && self.done.is_empty() && self.sources.is_empty())
            || self.requested < self.sinks.len()
    }

    pub fn offer(
        &mut self,
        endpoint: &mut Endpoint,
        outbox: &mut Outbox,
        header: Header,
        source: Transfer,
    ) -> Result<()> {
        let len = source.len;
        let offer = match len > endpoint.body_bytes() as u64 && self.offers.len() < MOST_EXPOSED {
            true => endpoint.expose(source),
            false => Exposed {
                region: None,
                source,
            },
        };
        let remote = offer.region.as_ref().map(|it| it.1);
        let [is_exposed, address, key] = remote.map_or([0; 3], |it| [1, it.address, it.key]);
        let body = [
            len,
            self.offers.insert(offer) as u64,
            is_exposed,
            address,
            key,
        ]
        .map(U64::new);
        outbox.push(endpoint, header, size_of_val(&body), |into| {
            into.copy_from_slice(body.as_bytes());
            kind::OFFER
        })
    }

    pub fn pull(&mut self, endpoint: &mut Endpoint, offer: Offer, sink: Transfer) {
        let [ticket, is_exposed, address, key] = offer.token;
        let read = match sink.len {
            0 => return self.done.push_back((ticket as u32, sink)),
            _ if is_exposed == 0 || self.cannot_read => Err(sink),
            _ => endpoint.prepare_read(sink, Remote { address, key }, ticket as u32),
        };
        match read {
            Ok(read) => self.unread.push_back(read),
            Err(sink) => self.sinks.push(sink, STAGED, ticket as u32),
        }
    }

    /// Takes back a pull from the provider. After a failure the peer must be given up.
    pub fn read_ended(&mut self, read: Read) {
        self.reads_in_flight -= 1;
        match read.is_finished() {
            true => self.done.push_back((read.ticket, read.into_sink())),
            false => self.unread.push_front(read),
        }
    }

    /// Starts the reads and asks for the chunks that there is room for. Returns `false` if the
    /// provider refused a read.
    #[inline]
    pub fn request(&mut self, endpoint: &mut Endpoint, outbox: &mut Outbox) -> Result<bool> {
        while let Some(sink) = self.sinks.get(self.requested)
            && outbox.has_room(1)
        {
            let words = [sink.state, sink.left() as u32, (sink.left() >> 32) as u32];
            outbox.push(endpoint, words, 0, |_| kind::STAGE)?;
            self.requested += 1;
        }
        while !self.unread.is_empty() && self.reads_in_flight < READS && outbox.is_open {
            let mut next = self.unread.pop_front();
            let result = endpoint.read(outbox.peer, outbox.address, &mut next);
            if let Some(refused) = next {
                self.unread.push_front(refused);
                outbox.was_refused = true;
                return result;
            }
            (self.reads_in_flight, outbox.was_refused) = (self.reads_in_flight + 1, false);
        }
        Ok(true)
    }

    /// Sends what there is room for. A pull ends only once its `DONE` frame is in the outbox, so
    /// the sender hears even if we never poll again. Returns whether anything was sent.
    #[inline]
    pub fn advance(
        &mut self,
        endpoint: &mut Endpoint,
        outbox: &mut Outbox,
        completions: &mut dyn Completions,
    ) -> Result<bool> {
        let (mut busy, mut result) = (false, Ok(()));
        while let Some(&(ticket, _)) = self.done.front()
            && outbox.has_room(1)
        {
            outbox.push(endpoint, [ticket, 0, 0], 0, |_| kind::DONE)?;
            completions.transferred(self.done.pop_front().expect("it is there").1, Ok(READ));
            busy = true;
        }
        busy |= self.sources.run(completions, |source| {
            // Chunks leave room for messages, or a long transfer would hold them up.
            outbox.has_room(WINDOW / 2) && {
                let len = source.next_len(endpoint.body_bytes() / GRAIN * GRAIN);
                result = outbox.push(endpoint, [0; 3], len, |body| match source.produce(body) {
                    Ok(()) => kind::CHUNK,
                    Err(Fault) => {
                        // The frame may have held another peer's message.
                        body.fill(0);
                        kind::FAULT
                    }
                });
                result.is_ok()
            }
        });
        result.map(|()| busy)
    }

    /// Takes a frame that is not a message. Returns nothing if it breaks the protocol.
    pub fn take(
        &mut self,
        peer: Rank,
        (kind, words, body): (u16, Header, &[u8]),
        completions: &mut dyn Completions,
    ) -> Option<()> {
        let [ticket, low, high] = words;
        match kind {
            kind::OFFER => {
                let [len, token @ ..] = <[U64; 5]>::read_from_bytes(body).ok()?.map(U64::get);
                completions.offered(peer, words, Offer { len, token });
            }
            kind::DONE => {
                let source = self.offers.try_remove(ticket as usize)?.into_source();
                completions.transferred(source, Ok(READ));
            }
            kind::STAGE => {
                let len = u64::from(high) << 32 | u64::from(low);
                (self.offers.get(ticket as usize)).filter(|it| len <= it.source.len)?;
                let source = self.offers.remove(ticket as usize).into_source();
                self.sources.push(Transfer { len, ..source }, STAGED, ());
            }
            kind::CHUNK | kind::FAULT if self.requested > 0 => {
                let (len, left) = (body.len() as u64, self.sinks.front()?.left());
                let fits = len == left || len < left && body.len().is_multiple_of(GRAIN);
                let chunk = fits.then_some(body)?;
                let chunk = if kind == kind::CHUNK {
                    Ok(chunk)
                } else {
                    Err(Fault)
                };
                self.requested -= usize::from(self.sinks.receive(chunk, completions));
            }
            _ => return None,
        }
        Some(())
    }

    /// Lets no peer read the offers any more.
    pub fn withdraw(&mut self) {
        (self.offers.iter_mut()).for_each(|(_, offer)| offer.region = None);
    }

    /// Fails them all, with the sinks of the reads that were in flight.
    pub fn fail(mut self, abandoned: Vec<Transfer>, completions: &mut dyn Completions) {
        let offered = self.offers.into_iter().map(|it| it.1.into_source());
        let unread = self.unread.into_iter().map(|read| read.into_sink());
        let pulled = unread
            .chain(abandoned)
            .chain(self.done.into_iter().map(|it| it.1));
        let sinks = self.sinks.drain().map(Chunked::into_transfer);
        let sources = self.sources.drain().map(Chunked::into_transfer);
        for transfer in offered.chain(pulled).chain(sinks).chain(sources) {
            completions.transferred(transfer, Err(TransferError::Lost));
        }
    }
}
