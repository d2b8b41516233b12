//! Work in flight: waiting for it, and telling how it went.

use crate::abi::*;
use crate::comm::Comm;
use crate::error::{Error, Result};
use crate::ffi::{Int, Out, Status};
use crate::library::Library;
use dev_mpi::{Completion, Endpoint, Outcome, Request};
use std::cell::{OnceCell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// Runs `work` until it has to wait for a message. Nothing wakes it: it is simply stepped again.
#[inline(always)]
pub fn step<T>(work: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Option<T> {
    match work.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}

/// Work of several steps that goes on in the background, during the program's other calls.
pub struct Task {
    work: RefCell<Pin<Box<dyn Future<Output = Result>>>>,
    pub result: OnceCell<Result>,
}

impl Task {
    /// Returns whether it has ended.
    fn step(&self) -> bool {
        // It is borrowed if it is in a function of the program's, which has called us.
        if let (None, Ok(mut work)) = (self.result.get(), self.work.try_borrow_mut())
            && let Some(result) = step(work.as_mut())
        {
            self.result.get_or_init(|| result);
        }
        self.result.get().is_some()
    }
}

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

pub fn empty_status() -> Status {
    Status::new(ANY_SOURCE, ANY_TAG, 0, false)
}

pub fn status_from_nobody() -> Status {
    Status::new(PROC_NULL, ANY_TAG, 0, false)
}

#[inline(always)]
pub fn status_of(comm: &Comm, envelope: dev_mpi::Envelope, bytes: u64) -> Status {
    let source = comm.group.rank_of(envelope.peer);
    Status::new(source, envelope.tag as Int, bytes, false)
}

impl Library {
    /// Starts a task.
    pub fn spawn(&self, work: impl Future<Output = Result> + 'static) -> Rc<Task> {
        let task = Rc::new(Task {
            work: RefCell::new(Box::pin(work)),
            result: OnceCell::new(),
        });
        if !task.step() {
            self.tasks.borrow_mut().push(task.clone());
        }
        self.endpoint().flush();
        task
    }

    /// Steps every task. Returns whether one ended, or did work in shared memory.
    #[inline(never)]
    pub fn run_tasks(&self) -> bool {
        let task_at = |index: usize| self.tasks.borrow().get(index).cloned();
        let ended = (0..).map_while(task_at).filter(|task| task.step()).count() > 0;
        if ended {
            (self.tasks.borrow_mut()).retain(|task| task.result.get().is_none());
        }
        self.endpoint().flush();
        self.has_stepped.take() | ended
    }

    #[inline(always)]
    pub fn is_over(&self, work: &Work) -> bool {
        work.request().is_none_or(|it| self.endpoint().is_done(it))
    }

    /// For a caller that is blocked on `work`: ends it if no other rank will, and says whether it did.
    pub fn settle(&self, work: &Work, comm: &Comm) -> bool {
        self.fail_if_deserted(work, comm) || work.request().is_some_and(|it| self.settle_alone(it))
    }

    /// Lets the driver settle `request`, unless another thread could yet end it.
    pub fn settle_alone(&self, request: &Request) -> bool {
        !self.lock.is_needed() && self.endpoint().settle(request)
    }

    /// Fails a wildcard receive if all the other ranks of `comm` are gone, and says whether it did.
    pub fn fail_if_deserted(&self, work: &Work, comm: &Comm) -> bool {
        let fail = |request| self.endpoint().fail_if_deserted(request, comm.others());
        comm.size() > 1 && work.request().is_some_and(fail)
    }

    /// Tells how `work`, which is over, went.
    #[inline(always)]
    pub fn report(&self, work: &Work, comm: &Comm, status: Out<Status>) -> Result {
        let outcome = work.request().and_then(|it| self.endpoint().outcome(it));
        let outcome = outcome.unwrap_or_default();
        if outcome.status == dev_mpi::Status::Cancelled {
            status.report(|| Status::new(ANY_SOURCE, ANY_TAG, 0, true));
            return Ok(());
        }
        status.report(
            #[inline(always)]
            || match work {
                Work::Receive(_) => status_of(comm, outcome.envelope, outcome.bytes),
                Work::FromNobody => status_from_nobody(),
                Work::None | Work::Send(_) => empty_status(),
            },
        );
        self.verdict(outcome)
    }

    /// Reports on `work`, which is over, and forgets it.
    #[inline(always)]
    pub fn conclude(&self, work: Work, comm: &Comm, status: Out<Status>) -> Result {
        let result = self.report(&work, comm, status);
        if let Work::Send(request) | Work::Receive(request) = work {
            take(&mut self.endpoint(), request);
        }
        result
    }

    /// Waits for work that has no handle.
    #[inline(always)]
    pub fn complete(&self, work: Work, comm: &Comm, status: Out<Status>) -> Result {
        self.wait_until(
            #[inline(always)]
            || self.is_over(&work),
            || self.settle(&work, comm),
        );
        self.conclude(work, comm, status)
    }

    #[inline(always)]
    pub fn verdict(&self, outcome: Outcome) -> Result {
        match outcome.status {
            dev_mpi::Status::Ok => Ok(()),
            status => Err(self.failure(status, outcome.envelope.peer, outcome.bytes)),
        }
    }

    #[cold]
    pub fn failure(&self, status: dev_mpi::Status, peer: u32, bytes: u64) -> Error {
        if status == dev_mpi::Status::Invalid
            && let Some(deadlock) = self.endpoint().take_deadlock()
        {
            return error!(ERR_NO_MEM, "{deadlock}");
        }
        match (status, self.endpoint().why_lost(peer)) {
            (dev_mpi::Status::Truncated, _) => error!(
                ERR_TRUNCATE,
                "the message from rank {peer} is longer than the buffer's {bytes} bytes"
            ),
            (dev_mpi::Status::PeerLost, Some(why)) => {
                error!(ERR_PROC_ABORTED, "lost rank {peer}: {why}")
            }
            (dev_mpi::Status::PeerLost, None) => {
                error!(ERR_PROC_ABORTED, "no rank that could send is left")
            }
            (dev_mpi::Status::BadAddress, _) => error!(ERR_BUFFER, "{status}"),
            _ => error!(ERR_OTHER, "{status}"),
        }
    }
}
