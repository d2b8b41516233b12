//! The large messages between this rank and one peer, and the choice of how each is copied.

use super::channel::Frame;
use super::pipe::{Inbound, Outbound, Place, Sender, kind};
use super::split::{Side, Split, Splits};
use super::staged::{HEAD_BYTES, Head, MIN_CHUNK, Staging};
use kernel_sim::memory::SharedBytes;
use kernel_sim::transport::{ChunkQueue, Chunked, Completions, Header, Offer, Path, Transfer};
use kernel_sim::{Rank, clock};
use slab::Slab;
use std::collections::VecDeque;
use std::time::Duration;
use zerocopy::{FromBytes, IntoBytes};

/// Below this, asking the sender for help takes longer than the copy.
pub const MIN_SPLIT_BYTES: u64 = 32 << 10;
/// The most that the receiver copies alone in one poll.
const SINGLE_BYTES: usize = 4 << 20;
/// After this much silence the peer is taken to be computing, and we do its share.
const PATIENCE: Duration = Duration::from_micros(30);
/// Further pulls wait, which leaves the channel room for the control frames that end these.
const MAX_STARTED: usize = 64;
const SINGLE: Path = "single copy";
const SIDES: [Side; 2] = [Side::Sender, Side::Receiver];

/// A pull that the receiver does alone, from a source that it has mapped.
struct Single {
    /// None when there is nothing to copy.
    source: Option<SharedBytes>,
    offer: u32,
}

#[derive(Default)]
pub struct Transfers {
    /// Sources that the peer has not asked for yet.
    offers: Slab<Transfer>,
    /// Pulls that wait for room to tell the peer.
    unstarted: VecDeque<(Offer, Transfer)>,
    singles: ChunkQueue<Single>,
    /// By our [`Side`] in them.
    splits: [Splits; 2],
    staging_out: Staging,
    staging_in: Staging,
    /// Whether there was room for our last head.
    has_sent_head: bool,
    head: Head,
    next_ticket: u32,
    next_piece: u32,
    /// When we began to wait for the peer to do its share.
    waiting_since: Option<u64>,
    /// False only if nothing has been pulled and is unfinished.
    pub active: bool,
}

impl Transfers {
    pub fn offer(
        &mut self,
        outbound: &mut Outbound,
        header: Header,
        source: Transfer,
    ) -> Result<(), Transfer> {
        if !outbound.has_room() {
            return Err(source);
        }
        let len = source.len;
        let bytes = source.payload.source().map(|all| all.part(0, len as usize));
        let place = bytes.and_then(|bytes| outbound.export(bytes));
        let [segment, offset, _] = place.unwrap_or_default();
        // The token has every way to reach the source. Its segment and address may be 0, for none.
        let address = bytes.map_or(0, |bytes| bytes.as_ptr().expose_provenance() as u64);
        let words = [
            len,
            segment,
            offset,
            address,
            self.offers.vacant_key() as u64,
        ];
        // A head that is dropped must not hold blocks of the pool, which all peers share.
        let is_alone = self.offers.is_empty()
            && self.staging_out.active.is_empty()
            && outbound.channel.is_some();
        match bytes.filter(|it| it.len() > HEAD_BYTES && place.is_none() && is_alone) {
            Some(bytes) => {
                outbound.tell(kind::OFFER_WITH_HEAD, header, words.as_bytes());
                self.has_sent_head = outbound.send(kind::HEAD, [0; 3], bytes.part(0, HEAD_BYTES));
            }
            None => outbound.tell(kind::OFFER, header, words.as_bytes()),
        }
        self.offers.insert(source);
        Ok(())
    }

    pub fn pull(&mut self, offer: Offer, sink: Transfer) {
        self.unstarted.push_back((offer, sink));
        self.active = true;
    }

    /// Starts the waiting pulls, so that the peer can work on them before we do.
    pub fn start_pulls(&mut self, sender: &mut Sender, outbound: &mut Outbound) -> bool {
        let mut started = false;
        while !self.unstarted.is_empty()
            && self.started_pulls() < MAX_STARTED
            && outbound.has_room()
        {
            let (offer, sink) = self.unstarted.pop_front().expect("not empty");
            self.start_pull(offer, sink, sender, outbound);
            started = true;
        }
        started
    }

    fn started_pulls(&self) -> usize {
        self.splits[Side::Receiver as usize].active.len() + self.staging_in.active.len()
    }

    fn start_pull(&mut self, from: Offer, sink: Transfer, sender: &mut Sender, out: &mut Outbound) {
        let [segment, offset, address, number] = from.token;
        let (offer, source) = (number as u32, sender.bytes([segment, offset, from.len]));
        if source.is_none() && sink.len > 0 {
            let ticket = self.next_ticket;
            self.next_ticket = ticket.wrapping_add(1);
            let keeps_head = self.head == Head::Undecided(offer)
                && sink.len > HEAD_BYTES as u64
                && self.staging_in.active.is_empty();
            if keeps_head {
                self.head = Head::Keep(ticket);
            }
            out.tell(
                kind::STAGE,
                [offer, ticket, keeps_head.into()],
                sink.len.as_bytes(),
            );
            return self.staging_in.start(sink, ticket, address);
        }
        let worth_splitting = sink
            .payload
            .source()
            .filter(|_| sink.len >= MIN_SPLIT_BYTES);
        if let Some(place) =
            worth_splitting.and_then(|to| out.export(to.part(0, sink.len as usize)))
        {
            out.tell(kind::SPLIT, [offer, self.next_piece, 0], place.as_bytes());
            let split = Split::new(sink, source, self.next_piece);
            self.next_piece = split.end();
            return self.splits[Side::Receiver as usize].active.push_back(split);
        }
        self.singles.push(sink, SINGLE, Single { source, offer });
    }

    /// Acts on any frame but a message. Returns whether more are welcome in this poll.
    pub fn handle(
        &mut self,
        peer: Rank,
        frame: Frame,
        sender: &mut Sender,
        completions: &mut dyn Completions,
    ) -> bool {
        let [first, second, third] = frame.header;
        let [sending, receiving] = &mut self.splits;
        let mut source = |len| Transfer {
            len,
            ..self.offers.remove(first as usize)
        };
        match frame.kind {
            kind::OFFER | kind::OFFER_WITH_HEAD => {
                let [len, token @ ..]: [u64; 5] = decode(frame.bytes);
                completions.offered(peer, frame.header, Offer { len, token });
                self.head = match frame.kind {
                    kind::OFFER => Head::Drop,
                    _ => Head::Undecided(token[3] as u32),
                };
                // The pull comes after this poll.
                return self.head == Head::Drop;
            }
            kind::HEAD => match self.head {
                Head::Keep(ticket) => {
                    (self.staging_in).chunk([ticket, 0, 0], frame.bytes, completions);
                }
                _ => self.head = Head::Drop,
            },
            kind::TAKEN => completions.transferred(source(decode(frame.bytes)), Ok(SINGLE)),
            kind::STAGE => {
                (self.staging_out).start(source(decode(frame.bytes)), second, 0);
                if third != 0 && self.has_sent_head {
                    let source = self.staging_out.active.oldest().expect("it was alone");
                    source.advance(HEAD_BYTES);
                }
            }
            kind::SPLIT => {
                let sink @ [.., len]: Place = decode(frame.bytes);
                let split = Split::new(source(len), sender.bytes(sink), second);
                sending.active.push_back(split);
            }
            kind::CHUNK => self
                .staging_in
                .chunk(frame.header, frame.bytes, completions),
            kind::FAULTED => self.staging_in.faulted(first, completions),
            kind::CMA_DONE => self.staging_out.cma_done(first, completions),
            kind::PUSHED => receiving.copied(first, completions),
            kind::PULLED => sending.copied(first, completions),
            other => unreachable!("frame kind {other} from a peer of our own version"),
        }
        (self.active, self.waiting_since) = (true, None);
        // The sender is waiting for a long chunk's room, and we may have chunks to send too.
        frame.kind != kind::CHUNK || frame.bytes.len() < MIN_CHUNK as usize
    }

    /// Does a bounded amount of copying. Returns whether there was any to do.
    pub fn work(
        &mut self,
        inbound: &mut Inbound,
        outbound: &mut Outbound,
        completions: &mut dyn Completions,
    ) -> bool {
        let mut busy = self.start_pulls(&mut inbound.sender, outbound);
        busy |= self.staging_out.push(outbound, completions);
        busy |= self.copy_single(outbound, completions);
        let slot = &inbound.sender.slot;
        for (splits, side) in self.splits.iter_mut().zip(SIDES) {
            busy |= splits.copy_piece(side, false, slot, outbound, completions);
        }
        if !self.could_take_over() {
            self.waiting_since = None;
            self.active = !(self.unstarted.is_empty()
                && self.singles.is_empty()
                && self.staging_out.active.is_empty());
        } else if !busy && self.peer_is_away() {
            for (splits, side) in self.splits.iter_mut().zip(SIDES) {
                busy |= splits.copy_piece(side, true, slot, outbound, completions);
            }
            busy |= self.staging_in.read_by_cma(inbound, outbound, completions);
        }
        busy
    }

    fn copy_single(&mut self, outbound: &mut Outbound, completions: &mut dyn Completions) -> bool {
        let Some(sink) = (self.singles.oldest()).filter(|_| outbound.has_room()) else {
            return false;
        };
        if let Some(source) = sink.state.source.take() {
            let (at, len) = (sink.moved() as usize, sink.next_len(SINGLE_BYTES));
            sink.consume_from(source.source().part(at, len));
            sink.state.source = Some(source);
        }
        if sink.left() == 0 {
            let header = [sink.state.offer, 0, 0];
            outbound.tell(kind::TAKEN, header, sink.moved().as_bytes());
            self.singles.retire(completions);
        }
        true
    }

    /// Whether we wait for the peer to do something that we could do ourselves.
    pub fn could_take_over(&self) -> bool {
        self.splits.iter().any(|splits| !splits.active.is_empty()) || self.staging_in.can_use_cma()
    }

    fn peer_is_away(&mut self) -> bool {
        clock::since(*self.waiting_since.get_or_insert_with(clock::now)) > PATIENCE
    }

    /// Gives up every transfer.
    pub fn take_all(&mut self) -> impl Iterator<Item = Transfer> {
        let mut all = std::mem::take(self);
        let splits = all.splits.into_iter().flat_map(|splits| splits.active);
        let staged = (all.staging_out.active.drain()).chain(all.staging_in.active.drain());
        (all.offers.into_iter().map(|(_, source)| source))
            .chain(all.unstarted.into_iter().map(|(_, sink)| sink))
            .chain(all.singles.drain().map(Chunked::into_transfer))
            .chain(splits.map(|split| split.transfer))
            .chain(staged.map(Chunked::into_transfer))
    }
}

fn decode<T: FromBytes>(bytes: &[u8]) -> T {
    T::read_from_bytes(bytes).expect("a frame from a peer of our own version")
}
