//! Synchronization: fences, post and start, locks and flushes.

use super::control::LockType;
use super::queue::{Goal, Mark};
use super::wire::{Kind, Label, flag};
use super::{Flavor, Member, Window, broken};
use crate::error::Result;
use crate::group::Group;
use std::cell::{Cell, RefCell};
use std::sync::atomic::{Ordering::SeqCst, fence};

/// The access epoch to one target.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Access {
    #[default]
    None,
    Started,
    /// There is no lock with `MPI_MODE_NOCHECK`.
    Locked(Option<LockType>),
}

#[derive(Default)]
pub struct Epochs {
    is_freed: Cell<bool>,
    /// Whether the last fence may have begun an epoch, and whether an operation has shown it to.
    is_fenced: Cell<bool>,
    is_in_fence: Cell<bool>,
    /// How many targets are locked, and whether that is by `MPI_Win_lock_all`.
    locks: Cell<usize>,
    are_all_locked: Cell<bool>,
    /// The target of the last `MPI_Win_lock`.
    last_locked: Cell<usize>,
    /// The targets of `MPI_Win_start`.
    started: RefCell<Option<Vec<usize>>>,
    /// The origins of `MPI_Win_post` that have not completed.
    posted: RefCell<Option<Vec<usize>>>,
}

impl Epochs {
    /// Whether an operation on `target` is inside an epoch.
    #[inline(always)]
    pub fn admits(&self, target: &Member) -> bool {
        if target.access.get() != Access::None {
            return true;
        }
        let is_open =
            self.is_fenced.get() && self.locks.get() == 0 && self.started.borrow().is_none();
        self.is_in_fence.update(|was| was | is_open);
        is_open
    }

    #[inline(always)]
    fn check_not_active(&self) -> Result {
        ensure!(
            !self.is_in_fence.get(),
            RmaSync,
            "operations are waiting for MPI_Win_fence"
        );
        self.check_not_started()
    }

    #[inline(always)]
    fn check_not_started(&self) -> Result {
        ensure!(!self.is_freed(), Win, "the window has been freed");
        ensure!(
            self.started.borrow().is_none(),
            RmaSync,
            "MPI_Win_complete has not been called"
        );
        Ok(())
    }

    fn check_not_locked(&self) -> Result {
        ensure!(
            self.locks.get() == 0,
            RmaSync,
            "this rank holds a lock on the window"
        );
        Ok(())
    }

    fn check_not_posted(&self) -> Result {
        ensure!(
            self.posted.borrow().is_none(),
            RmaSync,
            "MPI_Win_wait has not been called"
        );
        Ok(())
    }

    pub fn is_freed(&self) -> bool {
        self.is_freed.get()
    }

    /// Lets no more epochs begin, since the memory goes back to its owners.
    pub fn free(&self) {
        self.is_freed.set(true);
        self.is_fenced.set(false);
    }
}

impl Window {
    /// Checks that no epoch is open.
    pub fn check_idle(&self) -> Result {
        let epochs = &self.epochs;
        match epochs.is_freed() {
            true => Ok(()),
            false => (epochs.check_not_active())
                .and(epochs.check_not_locked())
                .and(epochs.check_not_posted()),
        }
    }

    /// Sends the open batch to `rank`, if operations on it go in batches.
    #[inline(always)]
    fn dispatch(&self, rank: usize) -> Option<Mark> {
        self.members[rank].queue.get()?;
        Some(self.seal(rank, 0))
    }

    #[inline(always)]
    fn settle_one(&self, rank: usize, goal: Goal) -> Result {
        let Some(mark) = self.dispatch(rank) else {
            return Ok(());
        };
        self.wait(|| self.has_reached(rank, mark, goal));
        self.take_failure(rank)
    }

    /// Waits until all operations so far have reached the goal.
    #[inline(always)]
    fn settle_all(&self, goal: Goal) -> Result {
        let ranks = match self.queued.borrow()[..] {
            [] => return Ok(()),
            [only] => Some(only),
            _ => None,
        };
        ranks.map_or_else(
            || self.settle_many(goal),
            |only| self.settle_one(only, goal),
        )
    }

    fn settle_many(&self, goal: Goal) -> Result {
        let ranks = self.queued.borrow().clone();
        let mut left = Vec::from_iter(ranks.iter().map(|&rank| (rank, self.seal(rank, 0))));
        self.wait(|| {
            left.retain(|&(rank, mark)| !self.has_reached(rank, mark, goal));
            left.is_empty()
        });
        (ranks.iter().map(|&rank| self.take_failure(rank))).fold(Ok(()), Result::and)
    }

    /// `MPI_Win_fence`. The assertions say whether operations may precede it and follow it.
    pub fn fence(&self, may_end: bool, may_begin: bool) -> Result {
        let epochs = &self.epochs;
        (epochs.check_not_started())
            .and(epochs.check_not_locked())
            .and(epochs.check_not_posted())?;
        let is_true = may_end || !epochs.is_in_fence.get();
        ensure!(
            is_true,
            RmaSync,
            "operations precede a fence with MPI_MODE_NOPRECEDE"
        );
        epochs.is_in_fence.set(false);
        epochs.is_fenced.set(may_begin);
        self.settle_all(Goal::Remote).and(self.barrier())
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let ranks = group
            .ranks
            .iter()
            .map(|&peer| self.comm.group.rank_of(peer));
        Option::from_iter(ranks)
            .ok_or_else(|| error!(Group, "the group is not within the window's"))
    }

    /// Tells each of `ranks` of a post or a complete.
    fn notify(&self, ranks: &[usize], kind: Kind) {
        for &rank in ranks {
            let (member, number) = (
                &self.members[rank],
                self.dispatch(rank).map_or(0, Mark::number),
            );
            let label = Label::new(kind, member.window, number);
            match rank == self.comm.rank {
                true => member.notify(label),
                false => self.outbox.push(member.peer, label, Vec::new()),
            }
        }
        self.outbox.send(&mut self.mpi.endpoint());
    }

    /// Checks that `rank` may yet post or complete.
    fn check_expected(&self, rank: usize) -> Result {
        if rank == self.comm.rank {
            ensure!(
                self.mpi.lock.is_needed(),
                RmaSync,
                "this rank is waiting for itself"
            );
            return Ok(());
        }
        self.mpi.endpoint().active_limit(self.members[rank].peer);
        self.check_alive(rank)
    }

    /// `MPI_Win_post`.
    pub fn post(&self, group: &Group) -> Result {
        ensure!(
            !self.epochs.is_in_fence.get(),
            RmaSync,
            "operations are waiting for MPI_Win_fence"
        );
        self.epochs.check_not_posted()?;
        let origins = self.ranks_of(group)?;
        self.notify(&origins, Kind::Post);
        self.epochs.posted.replace(Some(origins));
        Ok(())
    }

    /// `MPI_Win_start`. It waits for the posts. If a target is lost, the epoch is open to the others.
    pub fn start(&self, group: &Group) -> Result {
        self.epochs
            .check_not_active()
            .and(self.epochs.check_not_locked())?;
        let (mut targets, mut result) = (self.ranks_of(group)?, Ok(()));
        targets.retain(|&rank| {
            let (member, mut lost) = (&self.members[rank], Ok(()));
            self.wait(|| {
                member.has_posted.take() || {
                    lost = self.check_expected(rank);
                    lost.is_err()
                }
            });
            let has_posted = lost.map_err(|error| result = Err(error)).is_ok();
            member.access.set(if has_posted {
                Access::Started
            } else {
                Access::None
            });
            has_posted
        });
        self.epochs.started.replace(Some(targets));
        result
    }

    /// `MPI_Win_complete`.
    pub fn complete(&self) -> Result {
        let targets = self.epochs.started.take();
        let targets =
            targets.ok_or_else(|| error!(RmaSync, "MPI_Win_start has not been called"))?;
        targets
            .iter()
            .for_each(|&rank| self.members[rank].access.set(Access::None));
        self.notify(&targets, Kind::Complete);
        // Only the target can find fault with an address in a dynamic window.
        let result = self.settle_all(if self.flavor == Flavor::Dynamic {
            Goal::Remote
        } else {
            Goal::Local
        });
        self.wait(|| self.outbox.is_empty());
        result
    }

    /// Ends the exposure epoch, if every origin has completed or is lost.
    fn try_to_end_exposure(&self, waits: bool) -> Option<Result> {
        let mut posted = self.epochs.posted.borrow_mut();
        let Some(origins) = &*posted else {
            return Some(Err(error!(RmaSync, "MPI_Win_post has not been called")));
        };
        let mut result = Ok(());
        for &rank in origins {
            let end = self.members[rank].completed.get();
            if end.is_some_and(|end| self.control().turn(rank).wrapping_sub(end) as i32 >= 0) {
                continue;
            } else if end.is_some() {
                // The origin may be carrying out its batches by itself.
                self.mpi.endpoint().wake_soon();
            }
            result = Err(self
                .check_expected(rank)
                .err()
                .filter(|_| waits || rank != self.comm.rank)?);
        }
        (posted.take().into_iter().flatten())
            .for_each(|rank| self.members[rank].completed.set(None));
        Some(result)
    }

    /// `MPI_Win_wait` if it `waits`, and otherwise `MPI_Win_test`. Says whether the epoch has ended.
    pub fn end_exposure(&self, waits: bool) -> Result<bool> {
        let mut result = None;
        let is_over = || {
            result = self.try_to_end_exposure(waits);
            result.is_some()
        };
        match waits {
            true => self.wait(is_over),
            false => {
                _ = self
                    .mpi
                    .poll(&[] as &[Cell<crate::engine::Request>], is_over)
            }
        }
        result.transpose().map(|ended| ended.is_some())
    }

    /// `MPI_Win_lock`, which takes no lock with `MPI_MODE_NOCHECK`.
    #[inline]
    pub fn lock(&self, rank: usize, kind: Option<LockType>) -> Result {
        let member = self.member(rank)?;
        self.epochs.check_not_active()?;
        ensure!(
            member.access.get() == Access::None,
            RmaSync,
            "rank {rank} is locked already"
        );
        if rank == self.comm.rank {
            // Origins that are waiting for the lock come first.
            self.keep_up();
        }
        let last = self.epochs.last_locked.replace(rank);
        if self.epochs.locks.get() > 0 {
            // Ranks that lock in one order must not deadlock, whatever order they use their targets in.
            self.await_lock(last)?;
        }
        self.acquire(rank, kind)
    }

    /// Waits until a lock that goes with a batch has been granted.
    fn await_lock(&self, rank: usize) -> Result {
        let member = &self.members[rank];
        if member.control.is_some() || !matches!(member.access.get(), Access::Locked(Some(_))) {
            return Ok(());
        }
        self.seal(rank, member.lock_flags.get());
        self.settle_one(rank, Goal::Remote)
    }

    #[inline]
    fn acquire(&self, rank: usize, kind: Option<LockType>) -> Result {
        let member = &self.members[rank];
        match (kind, &member.control) {
            (None, _) => {}
            (Some(kind), Some(control)) => {
                let attempt = || {
                    let _guard = match self.has_cards {
                        true => Some(control.try_guard(self.comm.rank)?),
                        false => None,
                    };
                    Some(control.try_lock(kind)).filter(|&it| it != Some(false))
                };
                (attempt().unwrap_or_else(|| self.watch(attempt))).ok_or_else(|| broken(rank))?;
            }
            (Some(kind), None) => {
                let flags = if kind == LockType::Shared {
                    flag::SHARED
                } else {
                    flag::EXCLUSIVE
                };
                member.lock_flags.set(flags);
                // The program may load and store there at once.
                if self.flavor == Flavor::Shared {
                    self.seal(rank, flags);
                    self.settle_one(rank, Goal::Remote)
                        .inspect_err(|_| _ = self.seal(rank, flag::UNLOCK))?;
                }
            }
        }
        member.access.set(Access::Locked(kind));
        self.epochs.locks.update(|locks| locks + 1);
        Ok(())
    }

    /// Ends the epoch to a locked target, and has `settle` wait for its operations. A lock on
    /// another node goes with the last of them.
    #[inline(always)]
    fn release(&self, ranks: std::ops::Range<usize>, settle: impl FnOnce() -> Result) -> Result {
        for (member, rank) in self.members[ranks.clone()].iter().zip(ranks.clone()) {
            if let (None, Access::Locked(Some(_))) = (&member.control, member.access.get()) {
                match member.lock_flags.get() == 0 || self.has_open_batch(rank) {
                    true => _ = self.seal(rank, flag::UNLOCK),
                    false => member.lock_flags.set(0),
                }
            }
        }
        let result = settle();
        for member in &self.members[ranks] {
            let Access::Locked(kind) = member.access.take() else {
                continue;
            };
            match kind.zip(member.control.as_ref()) {
                Some((kind, control)) => {
                    let _guard = self.has_cards.then(|| self.guard(control));
                    control.unlock(kind);
                }
                None => fence(SeqCst),
            }
            self.epochs.locks.update(|locks| locks - 1);
        }
        self.keep_up();
        result
    }

    #[inline(always)]
    fn check_locked(&self, rank: usize) -> Result {
        let is_locked = matches!(self.member(rank)?.access.get(), Access::Locked(_));
        ensure!(is_locked, RmaSync, "rank {rank} is not locked");
        Ok(())
    }

    /// `MPI_Win_unlock`.
    #[inline]
    pub fn unlock(&self, rank: usize) -> Result {
        self.check_locked(rank)?;
        ensure!(
            !self.epochs.are_all_locked.get(),
            RmaSync,
            "the lock is from MPI_Win_lock_all"
        );
        self.release(rank..rank + 1, || self.settle_one(rank, Goal::Remote))
    }

    /// `MPI_Win_lock_all`, which takes no locks unless it `checks`.
    pub fn lock_all(&self, checks: bool) -> Result {
        self.epochs
            .check_not_active()
            .and(self.epochs.check_not_locked())?;
        self.keep_up();
        for rank in 0..self.members.len() {
            let result = self.acquire(rank, checks.then_some(LockType::Shared));
            result.inspect_err(|_| _ = self.release(0..rank, || self.settle_all(Goal::Remote)))?;
        }
        self.epochs.are_all_locked.set(true);
        Ok(())
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result {
        ensure!(
            self.epochs.are_all_locked.take(),
            RmaSync,
            "MPI_Win_lock_all has not been called"
        );
        self.release(0..self.members.len(), || self.settle_all(Goal::Remote))
    }

    /// `MPI_Win_flush` for one rank or for all, or `MPI_Win_flush_local` if it `is_local`.
    #[inline(always)]
    pub fn flush(&self, rank: Option<usize>, is_local: bool) -> Result {
        let goal = if is_local { Goal::Local } else { Goal::Remote };
        let result = match rank {
            Some(rank) => {
                self.check_locked(rank)?;
                match !is_local && self.members[rank].lock_flags.get() == flag::EXCLUSIVE {
                    true => self.await_lock(rank),
                    false => self.settle_one(rank, goal),
                }
            }
            None if self.epochs.locks.get() == 0 => Err(error!(RmaSync, "no rank is locked")),
            None => self.settle_all(goal),
        };
        if is_local {
            self.keep_up()
        } else {
            self.sync()
        }
        result
    }

    /// `MPI_Win_sync`. It is allowed in any epoch, since programs use it as a memory barrier.
    #[inline(always)]
    pub fn sync(&self) {
        fence(SeqCst);
        self.keep_up();
    }
}
