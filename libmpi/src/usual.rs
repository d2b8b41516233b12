//! The usual send and receive: a predefined datatype, and arguments that are right. Each function
//! here either does all of its call or nothing, and the general code then takes over.
//!
//! The general code's checks, counts of references and errors cost twice what a short message does.

use crate::abi::{ANY_SOURCE, ANY_TAG};
use crate::comm::{Comm, MAX_TAG};
use crate::deferred::{Deferred, MAX_DEFERRED_BYTES};
use crate::ffi::{Address, Handle, Int};
use crate::library::Library;
use crate::work::Work;
use dev_mpi::{Endpoint, Envelope};
use std::mem::ManuallyDrop;
use std::rc::Rc;

/// The arguments that all sends and receives have.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub buffer: Address,
    pub count: Int,
    pub datatype: Handle,
    pub rank: Int,
    pub tag: Int,
    pub comm: Handle,
}

impl Arguments {
    #[inline(always)]
    fn len(self, mpi: &Library) -> Option<usize> {
        let datatype = mpi.datatypes.predefined(self.datatype)?;
        let len =
            u64::from(datatype.form.size() as u8) * u64::from(u32::try_from(self.count).ok()?);
        // The two special addresses are -1 and 0.
        let is_special = (self.buffer.number() as usize).wrapping_add(1) < 2 && len > 0;
        (datatype.is_dense && !is_special && len <= isize::MAX as u64).then_some(len as usize)
    }

    #[inline(always)]
    fn destination(self, comm: &Comm) -> Option<Envelope> {
        let exists = (self.rank as usize) < comm.size() && (0..=MAX_TAG).contains(&self.tag);
        exists.then(|| comm.to(self.rank as usize, self.tag as u32))
    }

    #[inline(always)]
    fn source(self, comm: &Comm) -> Option<Envelope> {
        let exists = ((self.rank as usize) < comm.group.ranks.len() || self.rank == ANY_SOURCE)
            && (ANY_TAG..=MAX_TAG).contains(&self.tag);
        exists.then(|| comm.from(self.rank, self.tag as u32))
    }

    /// Sends a message that can go at once, and `then` sees it off.
    #[inline(always)]
    pub fn send(self, mpi: &Library, then: impl FnOnce(&mut Endpoint)) -> bool {
        let Some(len) = self.len(mpi) else {
            return false;
        };
        let to = mpi.comms.lend(
            self.comm,
            #[inline(always)]
            |comm| self.destination(comm),
        );
        // It owns nothing, and a drop would take it through memory.
        let bytes = ManuallyDrop::new(self.buffer.buffer(len));
        to.is_some_and(
            #[inline(always)]
            |to| {
                let mut endpoint = mpi.endpoint();
                let is_sent = endpoint.try_send(to, &bytes);
                if is_sent {
                    then(&mut endpoint);
                }
                is_sent
            },
        )
    }

    /// Starts a short receive by [deferring](crate::deferred) it, and gives its request.
    #[inline(always)]
    pub fn start_receive(self, mpi: &Library) -> Option<Handle> {
        mpi.comms.lend(
            self.comm,
            #[inline(always)]
            |comm: &Rc<Comm>| {
                let (from, len) = (self.source(comm)?, self.len(mpi)?);
                // Another thread may be waiting in a call, which would not know of it.
                if len > MAX_DEFERRED_BYTES || mpi.lock.is_needed() {
                    return None;
                }
                let (handle, buffer) = (mpi.requests.add_plain(Work::None, comm), self.buffer);
                mpi.deferred.borrow_mut().push(Deferred {
                    handle,
                    from,
                    buffer,
                    len,
                });
                Some(handle)
            },
        )
    }
}
