//! Partitioned sends and receives. The whole buffer goes as one message once every partition is ready.
//!
//! They match in the order in which they were made, whatever the order in which they start. So a
//! new send introduces itself, in a message that the receive made in the same turn gets, and names
//! a tag that only its own data will have.
#![allow(unsafe_code)]

use crate::comm::{Comm, PARTITIONED_CONTEXT};
use crate::datatype::{Data, Elements};
use crate::engine::{Engine, Mpi, Request, until};
use crate::error::Result;
use crate::point::{Checked, Mode, Transfer};
use crate::status::{MAX_TAG, Peer, Status, Tag};
use dev_mpi::Envelope;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

struct Partitions {
    is_send: bool,
    is_ready: RefCell<Vec<bool>>,
    /// How many of a send's are not ready.
    missing: Cell<usize>,
    data_tag: Cell<u32>,
}

impl Transfer {
    /// Gives a persistent request for a `buffer` that is cut into `count` partitions.
    pub fn partitioned(
        self,
        mpi: Mpi,
        comm: &Rc<Comm>,
        buffer: Elements,
        count: usize,
    ) -> Result<Request> {
        ensure!(
            self.peer != Peer::Any,
            Rank,
            "a partitioned transfer cannot have MPI_ANY_SOURCE"
        );
        ensure!(
            self.tag != Tag::Any,
            Tag,
            "a partitioned transfer cannot have MPI_ANY_TAG"
        );
        let Checked(mode, envelope) = self.check(comm)?;
        let envelope = envelope.map(|it| Envelope {
            comm: it.comm + PARTITIONED_CONTEXT,
            ..it
        });
        let number = mpi
            .partitioned
            .replace((mpi.partitioned.get() + 1) & MAX_TAG);
        let partitions = Rc::new(Partitions {
            is_send: mode != Mode::Receive,
            is_ready: RefCell::new(vec![false; count]),
            missing: Cell::new(0),
            data_tag: Cell::new(MAX_TAG + 1 + number),
        });
        let shared = (partitions.clone(), comm.clone());
        let introduction = mpi.spawn(async move {
            let (partitions, comm) = shared;
            let mut tag = partitions.data_tag.get().to_be_bytes();
            // SAFETY: the engine keeps a task, which holds the bytes, until it ends.
            let work = unsafe { Checked(mode, envelope).start(mpi, &comm, Data::of(&mut tag)) }?;
            let status = mpi.finish(work, &comm).await;
            partitions.data_tag.set(u32::from_be_bytes(tag));
            status
        });
        let shared = Rc::new((partitions.clone(), comm.clone(), introduction, buffer));
        Ok(mpi.repeat(comm, partitions, move || {
            let shared = shared.clone();
            async move {
                let (partitions, comm, introduction, buffer) = &*shared;
                partitions.is_ready.borrow_mut().fill(false);
                partitions
                    .missing
                    .set(if partitions.is_send { count } else { 0 });
                until(|| partitions.missing.get() == 0 && introduction.result.get().is_some())
                    .await;
                let Status { tag, .. } =
                    introduction.result.get().cloned().expect("it has ended")?;
                let envelope = envelope.map(|it| Envelope {
                    tag: partitions.data_tag.get(),
                    ..it
                });
                // SAFETY: the buffer lasts until its operations complete.
                let work = unsafe { Checked(mode, envelope).start(mpi, comm, buffer.data()) }?;
                Ok(Status {
                    tag,
                    ..mpi.finish(work, comm).await?
                })
            }
        }))
    }
}

impl Partitions {
    fn check(&self, is_send: bool, partition: usize) -> Result {
        let kind = if is_send { "send" } else { "receive" };
        ensure!(
            self.is_send == is_send,
            Request,
            "the request is not a partitioned {kind}"
        );
        let (given, count) = (partition.cast_signed(), self.is_ready.borrow().len());
        ensure!(
            partition < count,
            Arg,
            "there is no partition {given} among {count}"
        );
        Ok(())
    }

    fn mark_ready(&self, partition: usize) -> Result {
        self.check(true, partition)?;
        let was_ready = std::mem::replace(&mut self.is_ready.borrow_mut()[partition], true);
        ensure!(!was_ready, Arg, "partition {partition} is ready already");
        self.missing.update(|missing| missing - 1);
        Ok(())
    }
}

impl Engine {
    fn with_partitions(
        &self,
        request: Request,
        work: impl FnOnce(&Partitions) -> Result,
    ) -> Result {
        let (state, comm) = self.state_of(request)?;
        let refusal = || error!(Request, "the request is not partitioned");
        let partitions = state
            .as_ref()
            .and_then(|it| it.downcast_ref())
            .ok_or_else(refusal);
        partitions.and_then(work).map_err(|error| comm.blame(error))
    }

    /// Says that the `chosen` partitions of a started send may go.
    pub fn mark_ready(&self, request: Request, mut chosen: impl Iterator<Item = usize>) -> Result {
        self.with_partitions(request, |partitions| {
            ensure!(
                self.is_active(request)?,
                Request,
                "the request is not started"
            );
            chosen.try_for_each(|partition| partitions.mark_ready(partition))?;
            if partitions.missing.get() == 0 {
                self.progress();
            }
            Ok(())
        })
    }

    /// Makes progress once, and says whether a partition of a receive has arrived.
    pub fn has_arrived(&self, request: Request, partition: usize) -> Result<bool> {
        if request != Request::NULL {
            self.with_partitions(request, |partitions| partitions.check(false, partition))?;
        }
        Ok(self.test(request))
    }
}
