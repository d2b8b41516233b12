//! A transfer from ordinary memory, pipelined through the channel's staging ring.
//!
//! If the sender has gone off to compute, the receiver falls back on cross-memory attach (CMA): it
//! reads the sender's memory through the kernel. That is several times slower, and may be denied.

use super::channel::Ring;
use super::pipe::{Inbound, Outbound, kind};
use kernel_sim::memory::{Fault, GRAIN, read_process};
use kernel_sim::transport::{Completions, Path, Transfer, TransferError};
use std::collections::VecDeque;
use std::sync::atomic::{Ordering, fence};

pub const MIN_CHUNK: u64 = 4 << 10;
const MAX_CHUNK: u64 = 64 << 10;
/// Short transfers are still cut this many times, so that the two copies overlap.
const MIN_CHUNKS: u64 = 4;
const CMA_BYTES: u64 = 256 << 10;
const STAGED: Path = "staged copy";
const CMA: Path = "process_vm_readv";

/// A transfer that moves from front to back.
pub struct Staged {
    pub transfer: Transfer,
    ticket: u32,
    moved: u64,
    /// The source's address in the sender, or 0. Only the receiver has it.
    address: u64,
    result: Result<(), Fault>,
}

impl Staged {
    pub fn new(transfer: Transfer, ticket: u32, address: u64) -> Self {
        Self {
            transfer,
            ticket,
            moved: 0,
            address,
            result: Ok(()),
        }
    }

    /// A sink that has faulted discards the rest, so that the sender still finishes.
    fn consume(&mut self, bytes: &[u8]) {
        let sink = &mut self.transfer.payload;
        self.result = self.result.and_then(|()| sink.consume(self.moved, bytes));
        self.moved += bytes.len() as u64;
    }

    fn is_whole(&self) -> bool {
        self.moved == self.transfer.len
    }
}

/// One side's view of the staged transfers in one direction. They are served oldest first.
#[derive(Default)]
pub struct Staging {
    pub active: VecDeque<Staged>,
    is_cma_denied: bool,
    /// Where a CMA read lands when the sink is not memory.
    bounce: Vec<u8>,
}

impl Staging {
    fn finish(&mut self, path: Path, completions: &mut dyn Completions) {
        let staged = self.active.pop_front().expect("the caller saw it");
        let result = staged.result.map_err(|Fault| TransferError::Fault);
        completions.transferred(staged.transfer, result.map(|()| path));
    }

    /// The oldest transfer, unless `ticket` names one that this side has already finished.
    fn oldest(&mut self, ticket: u32) -> Option<&mut Staged> {
        self.active.front_mut().filter(|it| it.ticket == ticket)
    }

    /// The sender stages one long chunk, or many short transfers.
    pub fn push(&mut self, out: &mut Outbound, completions: &mut dyn Completions) -> bool {
        let mut pushed = false;
        while let Some(staged) = self.active.front() {
            let is_short = staged.transfer.len < MIN_CHUNK;
            let had_room = self.push_chunk(out, completions);
            pushed |= had_room;
            if !(had_room && is_short) {
                break;
            }
        }
        pushed
    }

    /// After a transfer's last chunk its buffer is free.
    fn push_chunk(&mut self, out: &mut Outbound, completions: &mut dyn Completions) -> bool {
        let staged = &mut self.active[0];
        let (len, offset) = (staged.transfer.len, staged.moved);
        let chunk = (len / MIN_CHUNKS).next_multiple_of(GRAIN as u64);
        let chunk = chunk.clamp(MIN_CHUNK, MAX_CHUNK).min(len - offset);
        let header = [staged.ticket, offset as u32, (offset >> 32) as u32];
        let pushed = out.push(Ring::Staging, header, chunk as usize, |into| {
            staged.result = staged.transfer.payload.produce(offset, into);
            staged.moved += chunk;
            staged.result.map_or(kind::FAULTED, |()| kind::CHUNK)
        });
        if staged.is_whole() || staged.result.is_err() {
            // A CMA read that sees the buffer reused must also see the last chunk.
            fence(Ordering::Release);
            self.finish(STAGED, completions);
        }
        pushed
    }

    /// The sender hears that the receiver has read the source by itself.
    pub fn cma_done(&mut self, ticket: u32, completions: &mut dyn Completions) {
        if self.oldest(ticket).is_some() {
            self.finish(CMA, completions);
        }
    }

    /// The receiver takes a chunk, less any part that it has read by CMA.
    pub fn chunk(&mut self, header: [u32; 3], bytes: &[u8], completions: &mut dyn Completions) {
        let [ticket, low, high] = header;
        let Some(staged) = self.oldest(ticket) else {
            return;
        };
        let already_read = staged.moved - (u64::from(high) << 32 | u64::from(low));
        if already_read < bytes.len() as u64 {
            staged.consume(&bytes[already_read as usize..]);
        }
        if staged.is_whole() {
            self.finish(STAGED, completions);
        }
    }

    /// The receiver hears that the source faulted.
    pub fn faulted(&mut self, ticket: u32, completions: &mut dyn Completions) {
        if let Some(staged) = self.oldest(ticket) {
            staged.result = Err(Fault);
            self.finish(STAGED, completions);
        }
    }

    pub fn can_use_cma(&self) -> bool {
        !self.is_cma_denied && self.active.front().is_some_and(|it| it.address != 0)
    }

    /// The receiver reads the next part of the oldest transfer from the sender's memory.
    pub fn read_by_cma(
        &mut self,
        inbound: &Inbound,
        outbound: &mut Outbound,
        completions: &mut dyn Completions,
    ) -> bool {
        if !self.can_use_cma() || !outbound.producer.has_room() {
            return false;
        }
        let staged = &mut self.active[0];
        let len = CMA_BYTES.min(staged.transfer.len - staged.moved) as usize;
        let Ok(base) = usize::try_from(staged.address + staged.moved) else {
            self.is_cma_denied = true;
            return false;
        };
        let into = match staged.transfer.payload.sink() {
            Some(sink) => sink.part(staged.moved as usize, len),
            None => {
                self.bounce.resize(len, 0);
                self.bounce.as_mut_slice().into()
            }
        };
        let read = read_process(inbound.sender.process, base, into);

        // A sender reuses its buffer only after it has staged it all or closed its socket. If it
        // has done neither, what we read was the message; otherwise its chunks overwrite it.
        fence(Ordering::SeqCst);
        if !inbound.consumer.is_empty() || !inbound.sender.socket.is_open() {
            return false;
        }
        if read.ok() != Some(len) {
            self.is_cma_denied = true;
            return false;
        }
        match staged.transfer.payload.source() {
            Some(_) => staged.moved += len as u64,
            None => staged.consume(&self.bounce),
        }
        if staged.is_whole() {
            outbound.tell(kind::CMA_DONE, [staged.ticket, 0, 0], &[]);
            self.finish(CMA, completions);
        }
        true
    }
}
