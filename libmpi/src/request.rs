//! Requests: the handles by which the program waits for work.

use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Elements;
use crate::error::{Error, Result};
use crate::ffi::{Handle, Out, Slice, Status};
use crate::library::{Library, Mpi};
use crate::point::Transfer;
use crate::table::{handle_of, index_of};
use crate::work::{Task, Work, empty_status, status_of, take};
use std::cell::{Cell, RefMut};
use std::rc::Rc;

/// The handle of every send that ended as it started. It needs no entry.
pub const SENT: Handle = 0x6c00_0001;

/// What a request is, besides its work.
pub enum Kind {
    /// There is no request. This is the index of the next free entry, or of the end.
    Free(u32),
    Plain,
    /// A non-blocking collective, which has no other work.
    Task(Rc<Task>),
    /// What it does each time that it is started, and whether it is.
    Persistent(Rc<(Transfer, Elements)>, bool),
}

struct Entry {
    kind: Kind,
    work: Work,
    /// A free entry keeps it, since the next request most likely has the same.
    comm: Rc<Comm>,
}

impl Entry {
    #[inline(always)]
    fn is_over(&self, mpi: &Library) -> bool {
        match &self.kind {
            Kind::Task(task) => task.result.get().is_some(),
            _ => mpi.is_over(&self.work),
        }
    }

    /// Puts a task's result in place of the work's, and says whose handler hears of an error.
    fn verdict(&self, result: Result) -> Result {
        let result = match &self.kind {
            Kind::Task(task) => task.result.get().cloned().unwrap_or(result),
            _ => result,
        };
        result.map_err(|error| self.comm.blame(error))
    }
}

/// The requests that have handles. Entries are reused in place: moving one costs as much as
/// sending a short message.
#[derive(Default)]
pub struct Requests {
    entries: Vec<Entry>,
    first_free: u32,
}

impl Requests {
    /// Takes a free entry's handle, if there is one. It names no request until it is filled.
    #[inline(always)]
    fn reserve(&mut self) -> Option<Handle> {
        let index = self.first_free as usize;
        let Kind::Free(next) = self.entries.get(index)?.kind else {
            unreachable!("the list holds free entries");
        };
        self.first_free = next;
        Some(handle_of(REQUEST_NULL, index))
    }

    /// Makes a request under a reserved handle.
    #[inline(always)]
    pub fn fill(
        &mut self,
        handle: Handle,
        kind: impl FnOnce() -> Kind,
        work: Work,
        comm: &Rc<Comm>,
    ) {
        let entry = &mut self.entries[index_of(REQUEST_NULL, handle)];
        if !Rc::ptr_eq(&entry.comm, comm) {
            entry.comm = comm.clone();
        }
        // Skip Drop: a free entry holds nothing, and its glue would cost a call.
        std::mem::forget(std::mem::replace(&mut entry.kind, kind()));
        entry.work = work;
    }

    /// Frees the entry of `request`, whose work has been taken, and gives its communicator.
    #[inline(always)]
    fn free(&mut self, request: &Cell<Handle>) -> &Comm {
        let index = index_of(REQUEST_NULL, request.replace(REQUEST_NULL));
        let entry = &mut self.entries[index];
        entry.kind = Kind::Free(std::mem::replace(&mut self.first_free, index as u32));
        &entry.comm
    }
}

/// Retires the ended sends in `requests` from `index` on, and returns the index after them.
#[inline(always)]
pub fn pass_sends(requests: &[Cell<Handle>], statuses: Slice<Status>, mut index: usize) -> usize {
    while let Some(request) = requests.get(index).filter(|it| it.get() == SENT) {
        request.set(REQUEST_NULL);
        statuses.at(index).report(empty_status);
        index += 1;
    }
    index
}

#[cold]
fn unknown(handle: Handle) -> Error {
    error!(ERR_REQUEST, "{handle:#x} is no request")
}

impl Library {
    #[inline(always)]
    fn entry(&self, handle: Handle) -> Option<RefMut<'_, Entry>> {
        let index = index_of(REQUEST_NULL, handle);
        let entry = RefMut::filter_map(self.requests.borrow_mut(), |it| it.entries.get_mut(index));
        entry.ok().filter(|it| !matches!(it.kind, Kind::Free(_)))
    }

    /// A handle that names no request until it is [filled](Requests::fill).
    #[inline(always)]
    pub fn reserve_request(&self) -> Handle {
        let reserved = self.requests.borrow_mut().reserve();
        reserved.unwrap_or_else(|| self.reserve_new_entry())
    }

    #[cold]
    fn reserve_new_entry(&self) -> Handle {
        let requests = &mut *self.requests.borrow_mut();
        let (kind, work) = (Kind::Free(requests.first_free + 1), Work::None);
        let comm = self.world();
        requests.entries.push(Entry { kind, work, comm });
        requests.reserve().expect("it was just added")
    }

    #[inline(always)]
    pub fn add_request(&self, kind: impl FnOnce() -> Kind, work: Work, comm: &Rc<Comm>) -> Handle {
        let handle = self.reserve_request();
        self.requests.borrow_mut().fill(handle, kind, work, comm);
        handle
    }

    /// Whether a request is neither null, nor persistent and not started.
    #[inline(always)]
    pub fn is_active(&self, handle: Handle) -> Result<bool> {
        match self.entry(handle) {
            Some(entry) => Ok(!matches!(entry.kind, Kind::Persistent(_, false))),
            None if matches!(handle, SENT | REQUEST_NULL) => Ok(handle == SENT),
            None => Err(unknown(handle)),
        }
    }

    #[inline(always)]
    pub fn is_busy(&self, handle: Handle) -> bool {
        (self.entry(handle)).is_some_and(|entry| !entry.is_over(self))
    }

    /// For a caller that is blocked until one of `requests` ends: ends one if no other rank will,
    /// and says whether it did.
    pub fn settle_one_of(&self, requests: &[Cell<Handle>]) -> bool {
        let entry = |handle| self.entry(handle).expect("it is busy");
        let is_stuck = |work: &Work| {
            work.request()
                .is_some_and(|it| self.endpoint().is_stuck(it))
        };
        let busy = requests
            .iter()
            .map(Cell::get)
            .filter(|&it| self.is_busy(it));
        let are_stuck = busy.clone().all(|it| is_stuck(&entry(it).work));
        // A send that is copied aside is no failure, so those go first.
        let first = busy.max_by_key(|&it| matches!(entry(it).work, Work::Send(_)));
        are_stuck && first.is_some_and(|it| self.settle_request(it))
    }

    fn settle_request(&self, handle: Handle) -> bool {
        (self.entry(handle)).is_some_and(|entry| self.settle(&entry.work, &entry.comm))
    }

    /// Fails the wildcard receives among `requests` that have no sender left, and says whether
    /// there were any.
    pub fn fail_deserted(&self, requests: &[Cell<Handle>]) -> bool {
        let entries = requests.iter().filter_map(|it| self.entry(it.get()));
        let failed = entries.filter(|entry| self.fail_if_deserted(&entry.work, &entry.comm));
        failed.count() > 0
    }

    /// Reports on a request that is not busy, and leaves it as it is.
    pub fn inspect(&self, handle: Handle, status: Out<Status>) -> Result {
        let Some(entry) = self.entry(handle) else {
            status.report(empty_status);
            return Ok(());
        };
        entry.verdict(self.report(&entry.work, &entry.comm, status))
    }

    /// Retires `requests` from `index` on while they are plain and have ended well, which is most
    /// of a long list. Returns the index after them.
    #[inline(never)]
    pub fn retire_ended(
        &self,
        requests: &[Cell<Handle>],
        statuses: Slice<Status>,
        mut index: usize,
    ) -> usize {
        let (mut all, mut endpoint) = (self.requests.borrow_mut(), self.endpoint());
        while let Some(request) = requests.get(index)
            && let Some(entry) = all.entries.get_mut(index_of(REQUEST_NULL, request.get()))
            && let (Kind::Plain, Work::Receive(receive)) = (&entry.kind, &entry.work)
            && (endpoint.outcome(receive)).is_some_and(|it| it.status == dev_mpi::Status::Ok)
            && let Work::Receive(receive) = std::mem::take(&mut entry.work)
        {
            let (outcome, comm) = (take(&mut endpoint, receive), all.free(request));
            (statuses.at(index)).report(move || status_of(comm, outcome.envelope, outcome.bytes));
            index = pass_sends(requests, statuses, index + 1);
        }
        index
    }

    /// Waits for a request, reports on it, and frees it or makes it inactive.
    pub fn retire(&self, request: &Cell<Handle>, status: Out<Status>) -> Result {
        let handle = request.get();
        self.wait_until(|| !self.is_busy(handle), || self.settle_request(handle));
        if let Some(mut entry) = self.entry(handle) {
            let result = self.conclude(std::mem::take(&mut entry.work), &entry.comm, status);
            let result = entry.verdict(result);
            if let Kind::Persistent(_, is_active) = &mut entry.kind {
                *is_active = false;
            } else {
                drop(entry);
                self.requests.borrow_mut().free(request);
            }
            return result;
        }
        match handle {
            REQUEST_NULL => status.report_error(SUCCESS),
            SENT => request.set(REQUEST_NULL),
            _ => return Err(unknown(handle)),
        }
        status.report(empty_status);
        Ok(())
    }

    /// Starts a persistent request.
    pub fn restart(self: Mpi, handle: Handle) -> Result {
        let entry = || self.entry(handle).ok_or_else(|| unknown(handle));
        let stopped = entry()?;
        let Kind::Persistent(plan, false) = &stopped.kind else {
            let error = error!(ERR_REQUEST, "the request is active, or not persistent");
            return Err(stopped.comm.blame(error));
        };
        let (plan, comm) = (plan.clone(), stopped.comm.clone());
        drop(stopped);
        let work = plan.0.start(self, &comm, plan.1.data());
        self.endpoint().release();
        let mut entry = entry()?;
        entry.work = work.map_err(|error| comm.blame(error))?;
        entry.kind = Kind::Persistent(plan, true);
        Ok(())
    }

    /// Cancels a send or receive that has not been matched. A collective goes on.
    pub fn cancel(&self, handle: Handle) -> Result {
        let is_active = self.is_active(handle)?;
        ensure!(is_active, ERR_REQUEST, "the request is not active");
        let entry = self.entry(handle);
        if let Some(request) = entry.as_ref().and_then(|entry| entry.work.request()) {
            self.endpoint().recall(request);
        }
        Ok(())
    }

    /// Frees a handle. Its work goes on.
    pub fn abandon(self: Mpi, request: &Cell<Handle>) -> Result {
        if request.get() == SENT {
            request.set(REQUEST_NULL);
        } else {
            let entry = self.entry(request.get());
            let mut entry = entry.ok_or_else(|| unknown(request.get()))?;
            if matches!(entry.work, Work::Receive(_)) {
                self.has_freed_a_receive.set(true);
            }
            if let Work::Send(it) | Work::Receive(it) = std::mem::take(&mut entry.work) {
                self.detach(it, None);
            }
            drop(entry);
            self.requests.borrow_mut().free(request);
        }
        self.endpoint().flush();
        Ok(())
    }
}
