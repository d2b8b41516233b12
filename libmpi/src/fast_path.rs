//! The arguments of a send or receive, and their fast path: a predefined datatype, and valid
//! arguments. Each fast function either does all of its call or nothing.

use crate::calls::prelude::*;
use kernel_sim::memory::CallerBytes;
use mpi_core::{Mode, Transfer};

/// The arguments that all sends and receives have.
#[derive(Clone, Copy)]
pub struct Arguments {
    buffer: Buffer,
    rank: Int,
    tag: Int,
    comm: Handle,
}

#[inline(always)]
pub fn transfer(mode: Mode, rank: Int, number: Int) -> Transfer {
    let (peer, tag) = (peer(rank), tag(number));
    Transfer { mode, peer, tag }
}

impl Arguments {
    #[inline(always)]
    pub fn new(buffer: Buffer, rank: Int, tag: Int, comm: Handle) -> Self {
        Self {
            buffer,
            rank,
            tag,
            comm,
        }
    }

    /// Begins a call that is off the fast path.
    #[inline(always)]
    pub fn check(self, mpi: Mpi, mode: Mode) -> Result<(Transfer, Rc<Comm>, Elements)> {
        let (comm, buffer) = (mpi.comms.get(self.comm)?, self.buffer.check(mpi)?);
        Ok((transfer(mode, self.rank, self.tag), comm, buffer))
    }

    #[inline(always)]
    fn attempt<R>(
        self,
        mpi: Mpi,
        work: impl FnOnce(&Rc<Comm>, CallerBytes) -> Option<R>,
    ) -> Option<R> {
        let bytes = self.buffer.dense_bytes(mpi)?;
        mpi.comms.lend(
            self.comm,
            #[inline(always)]
            |comm| work(comm, bytes),
        )
    }

    /// Sends a message if it can go at once.
    #[inline(always)]
    pub fn send(self, mpi: Mpi, blocks: bool) -> Option<()> {
        // A wildcard or a null rank is out of range, and so takes the general path.
        let (to, tag) = (self.rank as usize, self.tag as u32);
        self.attempt(
            mpi,
            #[inline(always)]
            |comm, bytes| mpi.send_short(comm, to, tag, bytes, blocks).then_some(()),
        )
    }

    /// Receives a short message that is here or about to be.
    #[inline(always)]
    pub fn receive(self, mpi: Mpi, status: StatusOut) -> Option<()> {
        let (from, tag) = (peer(self.rank), tag(self.tag));
        self.attempt(
            mpi,
            #[inline(always)]
            |comm, bytes| {
                mpi.receive_short(comm, from, tag, bytes, status)
                    .then_some(())
            },
        )
    }

    /// Starts a short receive.
    #[inline(always)]
    pub fn defer(self, mpi: Mpi) -> Option<Request> {
        let (from, tag) = (peer(self.rank), tag(self.tag));
        self.attempt(
            mpi,
            #[inline(always)]
            |comm, bytes| mpi.defer_short(comm, from, tag, bytes),
        )
    }
}
