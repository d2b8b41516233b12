//! Requests: the handles by which the program waits for work.

use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Elements;
use crate::error::{Error, Result};
use crate::ffi::{Handle, Statuses};
use crate::library::{Library, Mpi};
use crate::point::Transfer;
use crate::table::{handle_of, index_of};
use crate::work::{Task, Work, empty_status, status_of, take};
use dev_mpi::Status;
use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

/// The handle of every send that ended as it started. It needs no entry.
pub const SENT: Handle = 0x6c00_0001;

/// What a request is, besides its work.
enum Kind {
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
        let of_task = match &self.kind {
            Kind::Task(task) => task.result.get().cloned(),
            _ => None,
        };
        of_task
            .unwrap_or(result)
            .map_err(|error| error.on(&self.comm))
    }
}

/// The requests that have handles. Entries are reused in place: moving one costs as much as
/// sending a short message.
#[derive(Default)]
pub struct Requests {
    entries: RefCell<Vec<Entry>>,
    first_free: Cell<u32>,
}

/// How far a request has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// It is null, or persistent and not started.
    Inactive,
    Busy,
    Over,
}

impl Requests {
    #[inline(always)]
    fn entry(&self, handle: Handle) -> Option<RefMut<'_, Entry>> {
        let index = index_of(REQUEST_NULL, handle);
        let entry = RefMut::filter_map(self.entries.borrow_mut(), |all| all.get_mut(index));
        entry
            .ok()
            .filter(|entry| !matches!(entry.kind, Kind::Free(_)))
    }

    #[inline(always)]
    fn insert(&self, kind: impl FnOnce() -> Kind, work: Work, comm: &Rc<Comm>) -> Handle {
        let (mut entries, index) = (self.entries.borrow_mut(), self.first_free.get() as usize);
        let entry = match entries.get_mut(index) {
            Some(entry) if Rc::ptr_eq(&entry.comm, comm) => entry,
            _ => prepare(&mut entries, index, comm),
        };
        let Kind::Free(next) = entry.kind else {
            unreachable!("the list holds free entries");
        };
        self.first_free.set(next);
        // A free entry holds nothing, and dropping that would cost a call.
        std::mem::forget(std::mem::replace(&mut entry.kind, kind()));
        entry.work = work;
        handle_of(REQUEST_NULL, index)
    }

    #[inline(always)]
    pub fn retirer(&self) -> Retirer<'_> {
        Retirer {
            entries: RefMut::map(self.entries.borrow_mut(), Vec::as_mut_slice),
            first_free: &self.first_free,
        }
    }

    #[inline(always)]
    pub fn add(&self, work: Work, comm: &Rc<Comm>) -> Handle {
        match work {
            Work::None => SENT,
            _ => self.add_plain(work, comm),
        }
    }

    #[inline(always)]
    pub fn add_plain(&self, work: Work, comm: &Rc<Comm>) -> Handle {
        self.insert(|| Kind::Plain, work, comm)
    }

    #[inline(always)]
    pub fn set_work(&self, handle: Handle, work: Work) {
        self.entries.borrow_mut()[index_of(REQUEST_NULL, handle)].work = work;
    }

    pub fn add_task(&self, task: Rc<Task>, comm: Rc<Comm>) -> Handle {
        self.insert(|| Kind::Task(task), Work::None, &comm)
    }

    pub fn add_persistent(&self, transfer: Transfer, buffer: Elements, comm: &Rc<Comm>) -> Handle {
        self.insert(
            || Kind::Persistent(Rc::new((transfer, buffer)), false),
            Work::None,
            comm,
        )
    }
}

/// The requests, borrowed once for a long list of them.
pub struct Retirer<'a> {
    entries: RefMut<'a, [Entry]>,
    first_free: &'a Cell<u32>,
}

impl Retirer<'_> {
    /// Frees the entry of `request`, whose work has been taken, and gives its communicator.
    #[inline(always)]
    pub fn free(&mut self, request: &Cell<Handle>) -> &Comm {
        let index = index_of(REQUEST_NULL, request.replace(REQUEST_NULL));
        let entry = &mut self.entries[index];
        entry.kind = Kind::Free(self.first_free.replace(index as u32));
        &entry.comm
    }
}

/// Gives the free entry at `index`, which may be the end, another communicator.
#[inline(never)]
fn prepare<'a>(entries: &'a mut Vec<Entry>, index: usize, comm: &Rc<Comm>) -> &'a mut Entry {
    if index == entries.len() {
        let (kind, work, comm) = (Kind::Free(index as u32 + 1), Work::None, comm.clone());
        return entries.push_mut(Entry { kind, work, comm });
    }
    entries[index].comm = comm.clone();
    &mut entries[index]
}

#[cold]
fn unknown(handle: Handle) -> Error {
    error!(ERR_REQUEST, "{handle:#x} is no request")
}

impl Library {
    #[inline(always)]
    pub fn stage(&self, handle: Handle) -> Result<Stage> {
        match (handle, self.requests.entry(handle)) {
            (SENT, _) => Ok(Stage::Over),
            (REQUEST_NULL, _) => Ok(Stage::Inactive),
            (_, None) => Err(unknown(handle)),
            (_, Some(entry)) if matches!(entry.kind, Kind::Persistent(_, false)) => {
                Ok(Stage::Inactive)
            }
            (_, Some(entry)) if entry.is_over(self) => Ok(Stage::Over),
            _ => Ok(Stage::Busy),
        }
    }

    #[inline(always)]
    pub fn is_busy(&self, handle: Handle) -> bool {
        (self.requests.entry(handle)).is_some_and(|entry| !entry.is_over(self))
    }

    /// Whether only this rank's further calls could end a request.
    pub fn is_stuck(&self, handle: Handle) -> bool {
        let entry = self.requests.entry(handle);
        let request = entry.as_ref().and_then(|entry| entry.work.request());
        request.is_some_and(|request| self.endpoint().is_stuck(request))
    }

    pub fn is_send(&self, handle: Handle) -> bool {
        (self.requests.entry(handle)).is_some_and(|entry| matches!(entry.work, Work::Send(_)))
    }

    /// Ends a request that [is stuck](Self::is_stuck), and says whether it did.
    pub fn settle_request(&self, handle: Handle) -> bool {
        (self.requests.entry(handle)).is_some_and(|entry| self.settle(&entry.work, &entry.comm))
    }

    /// Fails the wildcard receives among `requests` that have no sender left, and says whether
    /// there were any.
    pub fn fail_deserted(&self, requests: &[Cell<Handle>]) -> bool {
        let entries = requests
            .iter()
            .filter_map(|it| self.requests.entry(it.get()));
        let failed = entries.filter(|entry| self.fail_if_deserted(&entry.work, &entry.comm));
        failed.count() > 0
    }

    pub fn wait_for(&self, handle: Handle) {
        self.wait_or_settle(|| !self.is_busy(handle), || self.settle_request(handle));
    }

    /// Reports on a request that is not busy, and leaves it as it is.
    pub fn inspect(&self, handle: Handle, status: Statuses) -> Result {
        let Some(entry) = self.requests.entry(handle) else {
            status.set(empty_status);
            return Ok(());
        };
        entry.verdict(self.report(&entry.work, &entry.comm, status))
    }

    /// Retires the plain requests at the front of `requests` that have ended well, which is most of
    /// a long list, and counts them.
    #[inline(never)]
    pub fn retire_ended(&self, requests: &[Cell<Handle>], statuses: Statuses) -> usize {
        let (mut retirer, mut endpoint) = (self.requests.retirer(), self.endpoint());
        for (index, request) in requests.iter().enumerate() {
            let Some(entry) = retirer
                .entries
                .get_mut(index_of(REQUEST_NULL, request.get()))
            else {
                if request.get() != SENT {
                    return index;
                }
                request.set(REQUEST_NULL);
                statuses.at(index).set(empty_status);
                continue;
            };
            let (Kind::Plain, Work::Receive(receive)) = (&entry.kind, &entry.work) else {
                return index;
            };
            if endpoint
                .outcome(receive)
                .is_none_or(|it| it.status != Status::Ok)
            {
                return index;
            }
            if let Work::Receive(receive) = std::mem::take(&mut entry.work) {
                let (outcome, comm) = (take(&mut endpoint, receive), retirer.free(request));
                (statuses.at(index)).set(move || status_of(comm, outcome.envelope, outcome.bytes));
            }
        }
        requests.len()
    }

    /// Waits for a request, reports on it, and frees it or makes it inactive.
    pub fn retire(&self, request: &Cell<Handle>, status: Statuses) -> Result {
        let handle = request.get();
        self.wait_for(handle);
        if let Some(mut entry) = self.requests.entry(handle) {
            let result = self.conclude(std::mem::take(&mut entry.work), &entry.comm, status);
            let result = entry.verdict(result);
            if let Kind::Persistent(_, is_active) = &mut entry.kind {
                *is_active = false;
            } else {
                drop(entry);
                self.requests.retirer().free(request);
            }
            return result;
        }
        match handle {
            REQUEST_NULL => status.set_error(SUCCESS),
            SENT => request.set(REQUEST_NULL),
            _ => return Err(unknown(handle)),
        }
        status.set(empty_status);
        Ok(())
    }

    /// Starts a persistent request.
    pub fn restart(self: Mpi, handle: Handle) -> Result {
        let entry = || self.requests.entry(handle).ok_or_else(|| unknown(handle));
        let (plan, comm) = match &*entry()? {
            Entry {
                kind: Kind::Persistent(plan, false),
                comm,
                ..
            } => (plan.clone(), comm.clone()),
            other => {
                return Err(
                    error!(ERR_REQUEST, "the request is active, or not persistent").on(&other.comm),
                );
            }
        };
        let work = plan.0.start(self, &comm, plan.1.data());
        self.endpoint().release();
        let mut entry = entry()?;
        entry.work = work.map_err(|error| error.on(&comm))?;
        entry.kind = Kind::Persistent(plan, true);
        Ok(())
    }

    /// Cancels a send or receive that has not been matched. A collective goes on.
    pub fn cancel(&self, handle: Handle) -> Result {
        let is_active = self.stage(handle)? != Stage::Inactive;
        ensure!(is_active, ERR_REQUEST, "the request is not active");
        let entry = self.requests.entry(handle);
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
            let entry = self.requests.entry(request.get());
            let mut entry = entry.ok_or_else(|| unknown(request.get()))?;
            if matches!(entry.work, Work::Receive(_)) {
                self.has_freed_a_receive.set(true);
            }
            if let Work::Send(it) | Work::Receive(it) = std::mem::take(&mut entry.work) {
                self.detach(it, None);
            }
            drop(entry);
            self.requests.retirer().free(request);
        }
        self.endpoint().flush();
        Ok(())
    }
}
