//! The fast path of a send or receive: a predefined datatype, and valid arguments. Each function
//! here either does all of its call or nothing, and the general code then takes over.
//!
//! The general code's checks, counts of references and errors cost twice what a short message does.

use crate::abi::{ANY_SOURCE, ANY_TAG};
use crate::comm::{Comm, MAX_TAG};
use crate::datatype::Data;
use crate::deferred::{Deferred, MAX_DEFERRED_BYTES};
use crate::ffi::{Choice, Handle, Int};
use crate::library::Library;
use crate::request::Kind;
use crate::work::Work;
use dev_mpi::{Endpoint, Envelope};
use kernel_sim::memory::CallerBytes;
use std::rc::Rc;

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
        exists.then(|| comm.to(self.rank as usize, self.tag as u32))
    }

    #[inline(always)]
    fn source(self, comm: &Comm) -> Option<Envelope> {
        let exists = ((self.rank as usize) < comm.group.ranks.as_slice().len()
            || self.rank == ANY_SOURCE)
            && (ANY_TAG..=MAX_TAG).contains(&self.tag);
        exists.then(|| comm.from(self.rank, self.tag as u32))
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

    /// Starts a short receive by [deferring](crate::deferred) it, and gives its request.
    #[inline(always)]
    pub fn start_receive(self, mpi: &Library) -> Option<Handle> {
        mpi.comms.lend(
            self.comm,
            #[inline(always)]
            |comm: &Rc<Comm>| {
                let (from, buffer) = (self.source(comm)?, self.bytes(mpi)?);
                // Another thread may be waiting in a call, which would not know of it.
                if buffer.source().len() > MAX_DEFERRED_BYTES || mpi.lock.is_needed() {
                    return None;
                }
                let handle = mpi.add_request(|| Kind::Plain, Work::None, comm);
                mpi.deferred.borrow_mut().push(Deferred {
                    handle,
                    from,
                    buffer,
                });
                Some(handle)
            },
        )
    }
}
