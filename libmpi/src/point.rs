//! Starting sends and receives.

use crate::abi::{ANY_SOURCE, ANY_TAG, BSEND_OVERHEAD, PROC_NULL};
use crate::comm::{Comm, check_tag};
use crate::datatype::Data;
use crate::error::Result;
use crate::ffi::{Address, Int};
use crate::library::{Library, Mpi};
use crate::work::Work;
use dev_mpi::{Endpoint, Envelope, Message, Outcome, Request};
use std::cell::Cell;
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Also a ready send.
    Standard,
    Synchronous,
    Buffered,
    Receive,
}

/// A send or receive, apart from its buffer and communicator.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub mode: Mode,
    pub rank: Int,
    pub tag: Int,
}

// So a receive's tag needs no translation.
const _: () = assert!(ANY_TAG as u32 == dev_mpi::ANY);

/// `MPI_Message`.
pub struct Matched {
    pub message: Cell<Option<Message>>,
    pub comm: Rc<Comm>,
}

/// The program's buffer for buffered sends. It only sets their limit: the copies are kept in
/// scratch, which is quicker to send from.
#[derive(Default)]
pub struct Attached {
    pub buffer: Cell<Option<(Address, Int)>>,
    pub used: Cell<usize>,
}

impl Transfer {
    #[inline(always)]
    pub fn check(self, comm: &Comm) -> Result {
        let Self { mode, rank, tag } = self;
        let receives = mode == Mode::Receive;
        if !(receives && tag == ANY_TAG) {
            check_tag(tag)?;
        }
        if rank as usize >= comm.size() && rank != PROC_NULL && !(receives && rank == ANY_SOURCE) {
            comm.group.member(rank)?;
        }
        Ok(())
    }

    /// Starts it, once it is checked.
    #[inline(always)]
    pub fn start(self, mpi: Mpi, comm: &Comm, data: Data) -> Result<Work> {
        let (len, tag) = (data.len() as u64, self.tag as u32);
        let (from, to) = (
            || comm.from(self.rank, tag),
            || comm.to(self.rank as usize, tag),
        );
        Ok(match (self.mode, self.rank) {
            (Mode::Receive, PROC_NULL) => Work::FromNobody,
            (_, PROC_NULL) => Work::None,
            (Mode::Receive, _) => {
                let (mut endpoint, from) = (mpi.endpoint(), from());
                Work::Receive(endpoint.receive(from, data.payload(), len))
            }
            (Mode::Standard, _) => mpi.send(to(), data).map_or(Work::None, Work::Send),
            (Mode::Synchronous, _) => {
                Work::Send(mpi.endpoint().send_synchronous(to(), data.payload(), len))
            }
            (Mode::Buffered, _) => mpi.send_buffered(to(), data).map(|()| Work::None)?,
        })
    }
}

impl Library {
    /// Starts a send. One that ends at once needs no request.
    #[inline(always)]
    pub fn send(&self, to: Envelope, data: Data) -> Option<Request> {
        let mut endpoint = self.endpoint();
        if data.try_send(&mut endpoint, to) {
            return None;
        }
        let request = endpoint.send(to, data.payload(), data.len() as u64);
        if !endpoint.is_done(&request) {
            get_under_way(&mut endpoint);
        }
        Some(request)
    }

    /// Receives a short message that is here or about to be, with no request. It spins for a
    /// moment, so it is for callers that have nothing else to do.
    #[inline(always)]
    pub fn try_receive(&self, from: Envelope, data: Data) -> Option<Outcome> {
        data.try_receive(&mut self.endpoint(), from)
    }

    fn send_buffered(self: Mpi, to: Envelope, data: Data) -> Result {
        let Attached { buffer, used } = &self.attached;
        let cost = data.len() + BSEND_OVERHEAD as usize;
        let free = || buffer.get().map_or(0, |it| it.1 as usize) - used.get();
        while cost > free() && self.progress() {}
        let free = free();
        ensure!(
            cost <= free,
            ERR_BUFFER,
            "the send needs {cost} bytes of attached buffer, and {free} are free"
        );
        let mut scratch = data.set_aside(self);
        if let Some(request) = self.send(to, Data::of(scratch.bytes())) {
            used.set(used.get() + cost);
            self.detach(request, Some((scratch, cost)));
        }
        Ok(())
    }
}

/// The program may go off to compute after it has started a long send.
#[inline(never)]
fn get_under_way(endpoint: &mut Endpoint) {
    endpoint.progress();
}
