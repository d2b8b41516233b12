//! Requests: the numbers by which the program waits for work.

use super::Engine;
use super::generalized::{Callbacks, Generalized};
use super::task::Task;
use super::work::{Work, take};
use crate::comm::Comm;
use crate::error::{Error, Result};
use crate::status::{Report, Status};
use std::any::Any;
use std::cell::{Cell, RefMut};
use std::rc::Rc;

/// `MPI_Request`. Any number is safe to use: one that names no request is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(u32);

impl Request {
    /// `MPI_REQUEST_NULL`.
    pub const NULL: Self = Self(1 << 31);
    /// That of all work that ended well as it started, with an empty status. It needs no entry.
    pub const ENDED: Self = Self(Self::NULL.0 + 1);

    /// The inverse of [`number`](Self::number).
    #[inline(always)]
    pub const fn from_number(number: u32) -> Self {
        Self(number)
    }

    /// An index from 0, except for the two constants.
    #[inline(always)]
    pub const fn number(self) -> u32 {
        self.0
    }
}

/// The requests of one call, in the caller's own form.
pub trait RequestList: Copy {
    /// How many there are.
    fn count(self) -> usize;
    /// One of them.
    fn get(self, index: usize) -> Request;
    /// Makes one of them null.
    fn clear(self, index: usize);

    /// One of them, unless `index` is past the end.
    #[inline(always)]
    fn find(self, index: usize) -> Option<Request> {
        (index < self.count()).then(|| self.get(index))
    }

    /// All of them.
    #[inline(always)]
    fn each(self) -> impl Iterator<Item = Request> + Clone {
        (0..self.count()).map(move |index| self.get(index))
    }
}

impl RequestList for &[Cell<Request>] {
    fn count(self) -> usize {
        self.len()
    }

    fn get(self, index: usize) -> Request {
        self[index].get()
    }

    fn clear(self, index: usize) {
        self[index].set(Request::NULL);
    }
}

/// A list of one, for calls that retire nothing.
impl RequestList for Request {
    fn count(self) -> usize {
        1
    }

    fn get(self, _: usize) -> Request {
        self
    }

    fn clear(self, _: usize) {}
}

/// What a persistent request does each time that it is started.
pub type Plan = Rc<dyn Fn(&Rc<Comm>) -> Result<Work>>;

/// What the maker of a repeated request keeps with it.
type State = Rc<dyn Any>;

/// A persistent request whose work is a task.
pub struct Repeat {
    start: Box<dyn Fn() -> Rc<Task>>,
    state: Rc<dyn Any>,
}

/// What a request is, besides its work.
pub enum Kind {
    /// There is no request. This is the index of the next free entry, or of the end.
    Free(u32),
    Plain,
    /// It has no other work.
    Task(Rc<Task>),
    /// Its work is a receive, and this task waits for a send.
    Exchange(Rc<Task>),
    /// With whether it is started.
    Persistent(Plan, bool),
    /// With its task if it is started.
    Repeated(Rc<Repeat>, Option<Rc<Task>>),
    Generalized(Rc<Generalized>),
}

struct Entry {
    kind: Kind,
    work: Work,
    /// A free entry keeps it, since the next request most likely has the same.
    comm: Rc<Comm>,
}

impl Entry {
    #[inline(always)]
    fn is_over(&self, mpi: &Engine) -> bool {
        match &self.kind {
            Kind::Task(task) | Kind::Repeated(_, Some(task)) => task.result.get().is_some(),
            Kind::Exchange(send) if send.result.get().is_none() => false,
            Kind::Generalized(it) => it.is_complete.get(),
            _ => mpi.is_over(&self.work),
        }
    }

    /// Puts a task's result in place of the work's, and says whose handler hears of an error.
    fn verdict(&self, mut result: Result, status: impl Report) -> Result {
        if let Kind::Task(task) | Kind::Repeated(_, Some(task)) = &self.kind
            && let Some(ended) = task.result.get()
        {
            result = ended.clone().map(|it| status.report(|| it));
        } else if let Kind::Exchange(send) = &self.kind
            && let Some(Err(error)) = send.result.get()
        {
            result = Err(error.clone());
        }
        result.map_err(|error| self.comm.blame(error))
    }
}

/// Every request. Entries are reused in place: moving one costs as much as sending a short message.
#[derive(Default)]
pub struct Requests {
    entries: Vec<Entry>,
    first_free: u32,
}

impl Requests {
    /// Takes a free entry's number, which names no request until it is filled.
    #[inline(always)]
    pub fn reserve(&mut self, comm: &Rc<Comm>) -> Request {
        let index = self.first_free;
        self.first_free = match self.entries.get(index as usize).map(|it| &it.kind) {
            Some(Kind::Free(next)) => *next,
            Some(_) => unreachable!("the list holds free entries"),
            None => self.grow(comm),
        };
        Request(index)
    }

    #[cold]
    fn grow(&mut self, comm: &Rc<Comm>) -> u32 {
        let next = self.first_free + 1;
        let (kind, work, comm) = (Kind::Free(next), Work::None, comm.clone());
        self.entries.push(Entry { kind, work, comm });
        next
    }

    /// Makes a request under a reserved number.
    #[inline(always)]
    pub fn fill(
        &mut self,
        request: Request,
        kind: impl FnOnce() -> Kind,
        work: Work,
        comm: &Rc<Comm>,
    ) {
        let entry = &mut self.entries[request.0 as usize];
        if !Rc::ptr_eq(&entry.comm, comm) {
            entry.comm = comm.clone();
        }
        // Skip Drop: a free entry holds nothing, and its glue would cost a call.
        std::mem::forget(std::mem::replace(&mut entry.kind, kind()));
        entry.work = work;
    }

    /// Frees the entry of `request`, whose work has been taken, and gives its communicator.
    #[inline(always)]
    fn free(&mut self, request: Request) -> &Comm {
        let entry = &mut self.entries[request.0 as usize];
        entry.kind = Kind::Free(std::mem::replace(&mut self.first_free, request.0));
        &entry.comm
    }
}

/// Retires the ended sends in `requests` from `index` on, and returns the index after them.
#[inline(always)]
pub fn pass_sends<R: Report>(
    requests: impl RequestList,
    statuses: impl Fn(usize) -> R,
    mut index: usize,
) -> usize {
    while requests.find(index) == Some(Request::ENDED) {
        requests.clear(index);
        statuses(index).report(|| Status::EMPTY);
        index += 1;
    }
    index
}

#[cold]
fn unknown() -> Error {
    error!(Request, "there is no such request")
}

impl Engine {
    #[inline(always)]
    fn entry(&self, request: Request) -> Option<RefMut<'_, Entry>> {
        let entry =
            RefMut::filter_map(self.requests(), |it| it.entries.get_mut(request.0 as usize));
        entry.ok().filter(|it| !matches!(it.kind, Kind::Free(_)))
    }

    #[inline(always)]
    pub(crate) fn add_request(
        &self,
        kind: impl FnOnce() -> Kind,
        work: Work,
        comm: &Rc<Comm>,
    ) -> Request {
        let mut requests = self.requests();
        let request = requests.reserve(comm);
        requests.fill(request, kind, work, comm);
        request
    }

    /// Starts a task, and gives a request that ends with it. Its error is blamed on `comm`.
    pub fn spawn_request(
        &self,
        comm: &Rc<Comm>,
        work: impl Future<Output = Result<Status>> + 'static,
    ) -> Request {
        let task = self.spawn(work);
        self.add_request(|| Kind::Task(task), Work::None, comm)
    }

    /// Gives a persistent request that makes a task of `work` each time that it is started.
    pub(crate) fn repeat<F: Future<Output = Result<Status>> + 'static>(
        &'static self,
        comm: &Rc<Comm>,
        state: Rc<dyn Any>,
        work: impl Fn() -> F + 'static,
    ) -> Request {
        let start = Box::new(move || self.spawn(work()));
        let repeat = Rc::new(Repeat { start, state });
        self.add_request(|| Kind::Repeated(repeat, None), Work::None, comm)
    }

    /// The state of a request that [`repeat`](Self::repeat) made, and any request's communicator.
    pub(crate) fn state_of(&self, request: Request) -> Result<(Option<State>, Rc<Comm>)> {
        let entry = self.entry(request).ok_or_else(unknown)?;
        let state = match &entry.kind {
            Kind::Repeated(repeat, _) => Some(repeat.state.clone()),
            _ => None,
        };
        Ok((state, entry.comm.clone()))
    }

    /// Starts a generalized request. Its errors are blamed on `comm`.
    pub fn start_generalized(&self, comm: &Rc<Comm>, callbacks: Box<dyn Callbacks>) -> Request {
        let (is_complete, is_freed) = Default::default();
        let generalized = Rc::new(Generalized {
            callbacks,
            is_complete,
            is_freed,
        });
        self.add_request(|| Kind::Generalized(generalized), Work::None, comm)
    }

    /// Its callbacks run with no entry borrowed.
    fn generalized(&self, request: Request) -> Option<Rc<Generalized>> {
        match &self.entry(request)?.kind {
            Kind::Generalized(it) => Some(it.clone()),
            _ => None,
        }
    }

    /// Says that a generalized request's work has ended.
    pub fn complete_generalized(&self, request: Request) -> Result {
        let refusal = || error!(Request, "the request is not a generalized one");
        let generalized = self.generalized(request).ok_or_else(refusal)?;
        generalized.is_complete.set(true);
        match generalized.is_freed.get() {
            true => self.abandon(request),
            false => Ok(()),
        }
    }

    /// Whether a request is neither null, nor persistent and not started.
    #[inline(always)]
    pub fn is_active(&self, request: Request) -> Result<bool> {
        match (self.entry(request), request) {
            (Some(entry), _) => Ok(!matches!(
                entry.kind,
                Kind::Persistent(_, false) | Kind::Repeated(_, None)
            )),
            (None, Request::ENDED) => Ok(true),
            (None, Request::NULL) => Ok(false),
            (None, _) => Err(unknown()),
        }
    }

    #[inline(always)]
    pub(super) fn is_busy(&self, request: Request) -> bool {
        (self.entry(request)).is_some_and(|entry| !entry.is_over(self))
    }

    /// For a caller that is blocked until one of `requests` ends: ends one if no other rank will,
    /// and says whether it did.
    pub(super) fn settle_one_of(&self, requests: impl RequestList) -> bool {
        let entry = |request| self.entry(request).expect("it is busy");
        let is_stuck = |work: &Work| {
            work.request()
                .is_some_and(|it| self.endpoint().is_stuck(it))
        };
        let busy = requests.each().filter(|&it| self.is_busy(it));
        let are_stuck = busy.clone().all(|it| is_stuck(&entry(it).work));
        // A send that is copied aside is no failure, so those go first.
        let first = busy.max_by_key(|&it| matches!(entry(it).work, Work::Send(_)));
        are_stuck && first.is_some_and(|it| self.settle_request(it))
    }

    fn settle_request(&self, request: Request) -> bool {
        self.entry(request).is_some_and(|entry| {
            let awaits_send = matches!(entry.kind, Kind::Exchange(_)) && self.is_over(&entry.work);
            !awaits_send && self.settle(&entry.work, &entry.comm)
        })
    }

    /// Fails the wildcard receives among `requests` that have no sender left, and says whether
    /// there were any.
    pub(super) fn fail_deserted(&self, requests: impl RequestList) -> bool {
        let entries = requests.each().filter_map(|it| self.entry(it));
        let failed = entries.filter(|entry| self.fail_if_deserted(&entry.work, &entry.comm));
        failed.count() > 0
    }

    /// Reports on a request that is not busy, and leaves it as it is.
    pub fn inspect(&self, request: Request, status: impl Report) -> Result {
        if let Some(generalized) = self.generalized(request) {
            return generalized.report(status);
        }
        let Some(entry) = self.entry(request) else {
            return self
                .is_active(request)
                .map(|_| status.report(|| Status::EMPTY));
        };
        entry.verdict(self.report(&entry.work, &entry.comm, status), status)
    }

    /// Retires `requests` from `index` on while they are plain and have ended well, which is most
    /// of a long list. Returns the index after them.
    #[inline(never)]
    pub(super) fn retire_ended<R: Report>(
        &self,
        requests: impl RequestList,
        statuses: impl Fn(usize) -> R + Copy,
        mut index: usize,
    ) -> usize {
        let (mut all, mut endpoint) = (self.requests(), self.endpoint());
        while let Some(request) = requests.find(index)
            && let Some(entry) = all.entries.get_mut(request.0 as usize)
            && let (Kind::Plain, Work::Receive(receive)) = (&entry.kind, &entry.work)
            && (endpoint.outcome(receive)).is_some_and(|it| it.status == dev_mpi::Status::Ok)
            && let Work::Receive(receive) = std::mem::take(&mut entry.work)
        {
            requests.clear(index);
            let (outcome, comm) = (take(&mut endpoint, receive), all.free(request));
            statuses(index).report(move || comm.status_of(outcome.envelope, outcome.bytes));
            index = pass_sends(requests, statuses, index + 1);
        }
        index
    }

    /// Waits for one of `requests`, reports on it, and frees it or makes it inactive.
    pub fn retire(&self, requests: impl RequestList, index: usize, status: impl Report) -> Result {
        let request = requests.get(index);
        self.wait_until(|| !self.is_busy(request), || self.settle_request(request));
        if let Some(mut entry) = self.entry(request) {
            let result = self.conclude(std::mem::take(&mut entry.work), &entry.comm, status);
            let result = entry.verdict(result, status);
            match &mut entry.kind {
                Kind::Persistent(_, is_active) => *is_active = false,
                Kind::Repeated(_, task) => *task = None,
                Kind::Generalized(_) => {
                    drop(entry);
                    let result = self.inspect(request, status);
                    requests.clear(index);
                    return self.abandon(request).and(result);
                }
                _ => {
                    drop(entry);
                    self.requests().free(request);
                    requests.clear(index);
                }
            }
            return result;
        }
        match request {
            Request::NULL => status.report_null(),
            Request::ENDED => status.report(|| Status::EMPTY),
            _ => return Err(unknown()),
        }
        requests.clear(index);
        Ok(())
    }

    /// Starts a persistent request.
    pub fn restart(&self, request: Request) -> Result {
        let entry = || self.entry(request).ok_or_else(unknown);
        let stopped = entry()?;
        if let Kind::Repeated(repeat, None) = &stopped.kind {
            let repeat = repeat.clone();
            drop(stopped);
            let task = (repeat.start)();
            entry()?.kind = Kind::Repeated(repeat, Some(task));
            return Ok(());
        }
        let Kind::Persistent(plan, false) = &stopped.kind else {
            let error = error!(Request, "the request is active, or not persistent");
            return Err(stopped.comm.blame(error));
        };
        let (plan, comm) = (plan.clone(), stopped.comm.clone());
        drop(stopped);
        let work = plan(&comm);
        self.endpoint().release();
        let mut entry = entry()?;
        entry.work = work.map_err(|error| comm.blame(error))?;
        entry.kind = Kind::Persistent(plan, true);
        Ok(())
    }

    /// Cancels a send or receive that has not been matched. A collective goes on.
    pub fn cancel(&self, request: Request) -> Result {
        let is_active = self.is_active(request)?;
        ensure!(is_active, Request, "the request is not active");
        if let Some(it) = self.generalized(request) {
            return it.callbacks.cancel(it.is_complete.get());
        }
        let entry = self.entry(request);
        if let Some(request) = entry.as_ref().and_then(|entry| entry.work.request()) {
            self.endpoint().recall(request);
        }
        Ok(())
    }

    /// Frees a list of one request. Its work goes on.
    pub fn abandon(&self, list: impl RequestList) -> Result {
        let request = list.get(0);
        if let Some(generalized) = self.generalized(request) {
            generalized.is_freed.set(true);
            if generalized.is_complete.get() {
                self.requests().free(request);
                list.clear(0);
                return generalized.callbacks.free();
            }
        } else if request != Request::ENDED {
            let mut entry = self.entry(request).ok_or_else(unknown)?;
            if matches!(entry.work, Work::Receive(_)) || matches!(entry.kind, Kind::Task(_)) {
                self.has_freed_a_receive.set(true);
            }
            let work = std::mem::take(&mut entry.work);
            self.detach(&entry.comm, work, None);
            drop(entry);
            self.requests().free(request);
        }
        list.clear(0);
        self.endpoint().flush();
        Ok(())
    }
}
