//! Sends and receives in flight: waiting for them, and telling how they went.

use super::Engine;
use super::task::until;
use crate::comm::Comm;
use crate::error::{Error, Result};
use crate::status::{Report, Status};
use dev_mpi::{Completion, Endpoint, Outcome, Request};
use std::cell::Cell;

/// A send or receive that has started.
#[derive(Default)]
pub enum Work {
    /// A send that has ended.
    #[default]
    None,
    /// A receive from `MPI_PROC_NULL`.
    FromNobody,
    Send(Request),
    Receive(Request),
}

impl Work {
    #[inline(always)]
    pub fn request(&self) -> Option<&Request> {
        match self {
            Self::None | Self::FromNobody => None,
            Self::Send(request) | Self::Receive(request) => Some(request),
        }
    }
}

/// Finishes a request of the driver's that has ended.
#[inline(always)]
pub fn take(endpoint: &mut Endpoint, request: Request) -> Outcome {
    let Ok(Completion { outcome, payload }) = endpoint.finish(request) else {
        unreachable!("it has ended");
    };
    // This drops a caller's bytes with no call.
    payload.into_buffer();
    outcome
}

impl Engine {
    #[inline(always)]
    pub(crate) fn is_over(&self, work: &Work) -> bool {
        work.request().is_none_or(|it| self.endpoint().is_done(it))
    }

    /// For a caller that is blocked on `work`: ends it if no other rank will, and says whether it did.
    pub(crate) fn settle(&self, work: &Work, comm: &Comm) -> bool {
        self.fail_if_deserted(work, comm) || work.request().is_some_and(|it| self.settle_alone(it))
    }

    /// Lets the driver settle `request`, unless another thread could yet end it.
    pub(crate) fn settle_alone(&self, request: &Request) -> bool {
        !self.lock.is_needed() && self.endpoint().settle(request)
    }

    /// Fails a wildcard receive if all the other ranks of `comm` are gone, and says whether it did.
    pub(crate) fn fail_if_deserted(&self, work: &Work, comm: &Comm) -> bool {
        let fail = |request| self.endpoint().fail_if_deserted(request, comm.others());
        !comm.is_alone() && work.request().is_some_and(fail)
    }

    /// Tells how `work`, which is over, went.
    #[inline(always)]
    pub(crate) fn report(&self, work: &Work, comm: &Comm, status: impl Report) -> Result {
        let outcome = work.request().and_then(|it| self.endpoint().outcome(it));
        let outcome = outcome.unwrap_or_default();
        if outcome.status == dev_mpi::Status::Cancelled {
            status.report(|| Status {
                is_cancelled: true,
                ..Status::EMPTY
            });
            return Ok(());
        }
        status.report(
            #[inline(always)]
            || match work {
                Work::Receive(_) => comm.status_of(outcome.envelope, outcome.bytes),
                Work::FromNobody => Status::FROM_NOBODY,
                Work::None | Work::Send(_) => Status::EMPTY,
            },
        );
        self.verdict(outcome)
    }

    /// Reports on `work`, which is over, and forgets it.
    #[inline(always)]
    pub(crate) fn conclude(&self, work: Work, comm: &Comm, status: impl Report) -> Result {
        let result = self.report(&work, comm, status);
        if let Work::Send(request) | Work::Receive(request) = work {
            take(&mut self.endpoint(), request);
        }
        result
    }

    /// Waits for work that has no request of ours.
    #[inline(always)]
    pub(crate) fn complete(&self, work: Work, comm: &Comm, status: impl Report) -> Result {
        self.wait_until(
            #[inline(always)]
            || self.is_over(&work),
            || self.settle(&work, comm),
        );
        self.conclude(work, comm, status)
    }

    /// The same in a task.
    pub(crate) async fn finish(&self, work: Work, comm: &Comm) -> Result<Status> {
        until(|| self.is_over(&work) || self.fail_if_deserted(&work, comm)).await;
        let status = Cell::new(Status::EMPTY);
        self.conclude(work, comm, &status).map(|()| status.get())
    }

    #[inline(always)]
    pub(crate) fn verdict(&self, outcome: Outcome) -> Result {
        match outcome.status {
            dev_mpi::Status::Ok => Ok(()),
            status => Err(self.failure(status, outcome.envelope.peer, outcome.bytes)),
        }
    }

    #[cold]
    pub(crate) fn failure(&self, status: dev_mpi::Status, peer: u32, bytes: u64) -> Error {
        if status == dev_mpi::Status::Invalid
            && let Some(deadlock) = self.endpoint().take_deadlock()
        {
            return error!(NoMem, "{deadlock}");
        }
        match (status, self.endpoint().why_lost(peer)) {
            (dev_mpi::Status::Truncated, _) => error!(
                Truncate,
                "the message from rank {peer} is longer than the buffer's {bytes} bytes"
            ),
            (dev_mpi::Status::PeerLost, Some(why)) => {
                error!(ProcAborted, "lost rank {peer}: {why}")
            }
            (dev_mpi::Status::PeerLost, None) => {
                error!(ProcAborted, "no rank that could send is left")
            }
            (dev_mpi::Status::BadAddress, _) => error!(Buffer, "{status}"),
            _ => error!(Other, "{status}"),
        }
    }
}
