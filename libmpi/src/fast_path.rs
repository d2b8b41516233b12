//! The fast path of a send or receive: a predefined datatype, and valid arguments. Each function
//! here either does all of its call or nothing, and the general code then takes over.
//!
//! The general code's checks, counts of references and errors cost twice what a short message does.

use crate::abi::{ANY_SOURCE, ANY_TAG};
use crate::comm::{Comm, MAX_TAG};
use crate::datatype::Data;
use crate::deferred::{MAX_DEFERRED_BYTES, Receive};
use crate::ffi::{Choice, Handle, Int, Out, Status};
use crate::library::Library;
use dev_mpi::{Endpoint, Envelope};
use kernel_sim::memory::CallerBytes;

/// The arguments that all sends and receives have.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub buffer: Choice,
    pub count: Int,
    pub datatype: Handle,
    pub rank: Int,
    pub tag: Int,
    pub comm: Handle,
}

impl Arguments {
    #[inline(always)]
    fn bytes(self, mpi: &Library) -> Option<CallerBytes> {
        (mpi.datatypes.predefined(self.datatype)?).check_dense(self.buffer, self.count)
    }

    #[inline(always)]
    fn destination(self, comm: &Comm) -> Option<Envelope> {
        let exists = (self.rank as usize) < comm.size() && (0..=MAX_TAG).contains(&self.tag);
        match exists {
            true => Some(comm.to(self.rank as usize, self.tag as u32)),
            false => None,
        }
    }

    #[inline(always)]
    fn source(self, comm: &Comm) -> Option<Envelope> {
        let exists = ((self.rank as usize) < comm.group.ranks.as_slice().len()
            || self.rank == ANY_SOURCE)
            && (ANY_TAG..=MAX_TAG).contains(&self.tag);
        exists.then_some(comm.from(self.rank, self.tag as u32))
    }

    /// Sends a message if it can go at once, and then calls `then`, which flushes it or releases it.
    #[inline(always)]
    pub fn send(self, mpi: &Library, then: impl FnOnce(&mut Endpoint)) -> bool {
        let Some(bytes) = self.bytes(mpi) else {
            return false;
        };
        let to = mpi.comms.lend(
            self.comm,
            #[inline(always)]
            |comm| self.destination(comm),
        );
        let Some(to) = to else { return false };
        let mut endpoint = mpi.endpoint();
        let is_sent = Data::from(bytes).try_send(&mut endpoint, to);
        if is_sent {
            then(&mut endpoint);
        }
        is_sent
    }

    /// The envelope and buffer of a short receive.
    #[inline(always)]
    fn short_receive(self, mpi: &Library) -> Option<Receive> {
        let (buffer, comm) = (self.bytes(mpi)?, self.comm);
        let from = mpi.comms.lend(
            comm,
            #[inline(always)]
            |comm| self.source(comm),
        )?;
        (buffer.source().len() <= MAX_DEFERRED_BYTES).then_some(Receive { from, buffer, comm })
    }

    /// Receives a short message that is here or about to be.
    #[inline(always)]
    pub fn receive(self, mpi: &Library, status: Out<Status>) -> Option<()> {
        let receive = self.short_receive(mpi)?;
        let outcome = mpi.try_receive(receive.from, receive.buffer.into())?;
        status.report(
            #[inline(always)]
            || mpi.status_of(receive.comm, outcome.envelope, outcome.bytes),
        );
        Some(())
    }

    /// Starts a short receive by [deferring](crate::deferred) it, and gives its request.
    #[inline(always)]
    pub fn start_receive(self, mpi: &Library) -> Option<Handle> {
        // Another thread may be waiting in a call, which would not know of it.
        let receive = self.short_receive(mpi).filter(|_| !mpi.lock.is_needed())?;
        Some(mpi.defer(receive))
    }
}
