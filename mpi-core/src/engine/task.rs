//! Work of several steps that goes on in the background, during the program's other calls.

use super::Engine;
use crate::error::Result;
use crate::status::Status;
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

/// Pauses a task until `is_over`.
pub fn until(mut is_over: impl FnMut() -> bool) -> impl Future<Output = ()> {
    std::future::poll_fn(move |_| match is_over() {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
}

/// A future that is stepped whenever the engine makes progress.
pub struct Task {
    work: RefCell<Pin<Box<dyn Future<Output = Result<Status>>>>>,
    /// It is set when the task has ended.
    pub result: OnceCell<Result<Status>>,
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

impl Engine {
    /// Starts a task.
    pub fn spawn(&self, work: impl Future<Output = Result<Status>> + 'static) -> Rc<Task> {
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
    pub(super) fn run_tasks(&self) -> bool {
        let task_at = |index: usize| self.tasks.borrow().get(index).cloned();
        let ended = (0..).map_while(task_at).filter(|task| task.step()).count() > 0;
        if ended {
            (self.tasks.borrow_mut()).retain(|task| task.result.get().is_none());
        }
        self.endpoint().flush();
        self.has_stepped.take() | ended
    }
}
