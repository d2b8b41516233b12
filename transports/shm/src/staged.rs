//! A transfer from ordinary memory, pipelined through the channel's staging ring.
//!
//! The sender stages a lone offer's *head* at once, so that bytes move during the round trip. A
//! receiver that has not pulled the offer when it comes to the head drops it, and asks for it again.
//!
//! If the sender has gone off to compute, the receiver falls back on cross-memory attach (CMA): it
//! reads the sender's memory through the kernel. That is several times slower, and may be denied.

use super::channel::Ring;
use super::pipe::{Inbound, Outbound, kind};
use kernel_sim::memory::{Fault, GRAIN, read_process};
use kernel_sim::transport::{ChunkQueue, Chunked, Completions, Path, Transfer};
use std::sync::atomic::{Ordering, fence};

pub const MIN_CHUNK: u64 = 4 << 10;
const MAX_CHUNK: u64 = 64 << 10;
/// Short transfers are still cut this many times, so that the two copies overlap.
const MIN_CHUNKS: u64 = 4;
/// It takes about as long to copy as a round trip between distant cores.
pub const HEAD_BYTES: usize = 16 << 10;
const CMA_BYTES: usize = 256 << 10;
const STAGED: Path = "staged copy";
const CMA: Path = "process_vm_readv";

/// What the receiver does with the head of the last offer.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Head {
    #[default]
    Drop,
    /// It has not been read. This is the offer's number.
    Undecided(u32),
    /// It is the front of the transfer with this ticket.
    Keep(u32),
}

pub struct Staged {
    ticket: u32,
    /// The source's address in the sender, or 0. Only the receiver has it.
    address: u64,
}

/// One side's view of the staged transfers in one direction.
#[derive(Default)]
pub struct Staging {
    pub active: ChunkQueue<Staged>,
    is_cma_denied: bool,
    /// Where a CMA read lands when the sink is not memory.
    bounce: Vec<u8>,
}

impl Staging {
    pub fn start(&mut self, transfer: Transfer, ticket: u32, address: u64) {
        (self.active).push(transfer, STAGED, Staged { ticket, address });
    }

    /// The oldest transfer, unless `ticket` names one that this side has already finished.
    fn oldest(&mut self, ticket: u32) -> Option<&mut Chunked<Staged>> {
        self.active.oldest().filter(|it| it.state.ticket == ticket)
    }

    /// The sender stages one long chunk, or many short transfers.
    pub fn push(&mut self, out: &mut Outbound, completions: &mut dyn Completions) -> bool {
        let mut are_short = true;
        self.active.run(completions, |source| {
            let (offset, len) = (source.moved(), source.moved() + source.left());
            let most = (len / MIN_CHUNKS).next_multiple_of(GRAIN as u64);
            let chunk = source.next_len(most.clamp(MIN_CHUNK, MAX_CHUNK) as usize);
            let header = [source.state.ticket, offset as u32, (offset >> 32) as u32];
            let fill = |into: &mut _| source.produce(into).map_or(kind::FAULTED, |()| kind::CHUNK);
            let pushed = are_short && out.push(Ring::Staging, header, chunk, fill);
            are_short = len < MIN_CHUNK;
            // After its last chunk the buffer is free. A CMA read that sees it reused must also
            // see that chunk.
            fence(Ordering::Release);
            pushed
        })
    }

    /// The sender hears that the receiver has read the source by itself.
    pub fn cma_done(&mut self, ticket: u32, completions: &mut dyn Completions) {
        if let Some(source) = self.oldest(ticket) {
            source.path = CMA;
            source.advance(source.left() as usize);
            self.active.retire(completions);
        }
    }

    /// The receiver takes a chunk, less any part that it has read by CMA.
    pub fn chunk(&mut self, header: [u32; 3], bytes: &[u8], completions: &mut dyn Completions) {
        let [ticket, low, high] = header;
        if let Some(sink) = self.oldest(ticket)
            && let already_read = sink.moved() - (u64::from(high) << 32 | u64::from(low))
            && already_read < bytes.len() as u64
        {
            (self.active).receive(Ok(&bytes[already_read as usize..]), completions);
        }
    }

    /// The receiver hears that the source faulted.
    pub fn faulted(&mut self, ticket: u32, completions: &mut dyn Completions) {
        if self.oldest(ticket).is_some() {
            self.active.receive(Err(Fault), completions);
        }
    }

    pub fn can_use_cma(&self) -> bool {
        !self.is_cma_denied && self.active.front().is_some_and(|it| it.state.address != 0)
    }

    /// The receiver reads the next part of the oldest transfer from the sender's memory.
    pub fn read_by_cma(
        &mut self,
        inbound: &Inbound,
        outbound: &mut Outbound,
        completions: &mut dyn Completions,
    ) -> bool {
        if !self.can_use_cma() || !outbound.has_room() {
            return false;
        }
        let sink = self.active.oldest().expect("just checked");
        let len = sink.next_len(CMA_BYTES);
        let Ok(address) = usize::try_from(sink.state.address + sink.moved()) else {
            self.is_cma_denied = true;
            return false;
        };
        let into = sink.in_place(len).unwrap_or_else(|| {
            self.bounce.resize(len, 0);
            self.bounce.as_mut_slice().into()
        });
        let read = read_process(inbound.sender.process, address, into);

        // A sender reuses its buffer only after it has staged it all or closed its socket. If it
        // has done neither, what we read was the message; otherwise its chunks overwrite it.
        fence(Ordering::SeqCst);
        if !inbound.is_empty() || !outbound.socket.is_open() {
            return false;
        }
        if read.ok() != Some(len) {
            self.is_cma_denied = true;
            return false;
        }
        match sink.in_place(len) {
            Some(_) => sink.advance(len),
            None => sink.consume(&self.bounce),
        }
        if sink.left() == 0 {
            sink.path = CMA;
            outbound.tell(kind::CMA_DONE, [sink.state.ticket, 0, 0], &[]);
            self.active.retire(completions);
        }
        true
    }
}
