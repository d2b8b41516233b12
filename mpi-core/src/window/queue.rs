//! The origin's side of batches, for a target whose memory it cannot map.
//!
//! Operations gather in a batch until it is full or flushed. A target that is in an MPI call answers
//! sooner than a system call returns. If one does not, the origin *takes over*: it
//! carries out the same batches by CMA or by a card, until the target's late reply shows that it is back.

use super::action::Action;
use super::batch::{Copier, Ranges};
use super::control::Control;
use super::outgoing::{Batch, Operation};
use super::wire::{Entry, Kind, Label, MAX_BYTES, Verdict, flag};
use super::{Flavor, Window};
use crate::datatype::Stride;
use crate::error::{Error, Result};
use kernel_sim::clock;
use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::time::Duration;

/// On one node, the target works on one batch while the origin fills the next.
const NEAR_BYTES: usize = 16 << 10;
const NEAR_BATCHES: usize = 16;
const FAR_BATCHES: usize = 64;
/// An origin takes over when no reply has come for so many polls, and then for this long.
const QUICK_POLLS: u32 = 16;
const PATIENCE: Duration = Duration::from_micros(20);
const FAR_PATIENCE: Duration = Duration::from_micros(100);
const MAX_BACKOFF: u32 = 7;

/// How many batches had been sealed at some moment.
#[derive(Clone, Copy)]
pub struct Mark(u64);

impl Mark {
    /// The number of the next batch.
    pub fn number(self) -> u32 {
        (self.0 as u32).wrapping_mul(2)
    }
}

/// How far batches must have got.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// They have left, and what they fetch has come.
    Local,
    /// They have taken effect.
    Remote,
}

#[derive(Default)]
pub struct Queue {
    open: Batch,
    /// From the oldest that is not done, which is the `first`. Those below `sent` have left.
    sealed: VecDeque<Batch>,
    first: u64,
    sent: u64,
    /// The longest batch or reply.
    capacity: usize,
    /// Whether the target has yet to answer a batch that was taken over.
    is_away: bool,
    idle_polls: u32,
    idle_since: u64,
    /// How often the patience has doubled, since a card was last of use.
    backoff: u32,
    /// The first error that no flush has reported.
    failure: Option<Error>,
    /// How many errors there have been, and the last. Requests report these, and hide none from a flush.
    failures: Option<(u64, Error)>,
}

impl Queue {
    fn end(&self) -> u64 {
        self.first + self.sealed.len() as u64
    }

    /// How many sealed batches come before the one with this number.
    fn index_of(&self, number: u32) -> usize {
        number.wrapping_sub(Mark(self.first).number()) as usize / 2
    }

    /// How many of the target's bytes one more entry of the open batch can have.
    #[inline(always)]
    fn room_for(&self, action: Action) -> usize {
        let Some(room) = self.capacity.checked_sub(self.open.len() + Entry::BYTES) else {
            return 0;
        };
        let fetched = if action.fetches {
            self.open.reply_len
        } else {
            0
        };
        (self.capacity - fetched).min(match action.operands() {
            0 => self.capacity,
            1 => room,
            _ => room / 2,
        })
    }

    fn is_out_of_patience(&mut self, patience: Duration) -> bool {
        self.idle_polls = self.idle_polls.saturating_add(1);
        if self.idle_polls == QUICK_POLLS {
            self.idle_since = clock::now();
        }
        self.is_away
            || self.idle_polls > QUICK_POLLS
                && clock::since(self.idle_since) > patience * (1 << self.backoff)
    }

    fn fail(&mut self, error: Error) {
        self.failures = Some((self.failure_count() + 1, error.clone()));
        self.failure.get_or_insert(error);
    }

    pub fn failure_count(&self) -> u64 {
        self.failures.as_ref().map_or(0, |it| it.0)
    }
}

#[cold]
fn refusal(rank: usize, verdict: Verdict) -> Error {
    match verdict {
        Verdict::Broken => super::broken(rank),
        _ => error!(RmaRange, "rank {rank} has no such memory in the window"),
    }
}

impl Window {
    #[inline]
    fn queue(&self, rank: usize) -> RefMut<'_, Queue> {
        let member = &self.members[rank];
        let queue = member.queue.get_or_init(|| {
            self.queued.borrow_mut().push(rank);
            let most = if member.control.is_some() {
                NEAR_BYTES
            } else {
                MAX_BYTES
            };
            let limit = self.mpi.endpoint().active_limit(member.peer);
            let capacity = limit.map_or(most, |limit| limit.min(most));
            Box::new(RefCell::new(Queue {
                capacity,
                ..Queue::default()
            }))
        });
        queue.borrow_mut()
    }

    /// Adds the next runs of an operation.
    #[inline(always)]
    pub(super) fn enqueue(&self, rank: usize, operation: &mut Operation, mut runs: Stride) {
        // So many bytes of the first run are in batches.
        let (action, mut inside) = (operation.action, 0);
        while runs.count > 0 {
            let mut queue = self.queue(rank);
            let (room, left) = (queue.room_for(action) as u64, runs.len - inside);
            let first = |len| Stride::run(runs.offset.wrapping_add_unsigned(inside), len);
            let taken = match left <= room {
                true if inside == 0 && runs.count > 1 => Stride {
                    count: runs.count.min(room / left).min(Entry::MAX_RUNS as u64),
                    ..runs
                },
                true => first(left),
                false => first(room - room % action.element.size() as u64),
            };
            if taken.len == 0 {
                drop(queue);
                self.make_room(rank);
                continue;
            }
            if queue.open.bytes.capacity() == 0 {
                queue.open.bytes = self.outbox.buffer();
            }
            queue.open.add(
                Entry {
                    action,
                    runs: taken,
                },
                operation,
            );
            inside += taken.len;
            if inside == runs.len {
                runs.offset = runs
                    .offset
                    .wrapping_add_unsigned(runs.step.wrapping_mul(taken.count));
                (runs.count, inside) = (runs.count - taken.count, 0);
            }
        }
    }

    /// Sends the open batch, and waits while too many are on their way.
    fn make_room(&self, rank: usize) {
        self.seal(rank, 0);
        self.mpi.progress();
        self.wait_for_room(rank);
    }

    pub(super) fn wait_for_room(&self, rank: usize) {
        let most = if self.members[rank].control.is_some() {
            NEAR_BATCHES
        } else {
            FAR_BATCHES
        };
        self.wait(|| self.advance(rank).sealed.len() < most);
    }

    pub(super) fn has_open_batch(&self, rank: usize) -> bool {
        (self.members[rank].queue.get()).is_some_and(|queue| !queue.borrow().open.bytes.is_empty())
    }

    /// Ends the open batch and starts to send it, if it has entries or there are `flags` to send.
    pub(super) fn seal(&self, rank: usize, flags: u8) -> Mark {
        let (member, mut queue) = (&self.members[rank], self.queue(rank));
        if !queue.open.bytes.is_empty() || flags != 0 {
            let mut batch = std::mem::take(&mut queue.open);
            batch.flags |= flags | member.lock_flags.take();
            batch.flags |= u8::from(member.may_take_over()) * flag::MAY_TAKE_OVER;
            queue.sealed.push_back(batch);
            self.send(rank, &mut queue);
        }
        Mark(queue.end())
    }

    #[inline]
    fn send(&self, rank: usize, queue: &mut Queue) {
        let (member, mut endpoint) = (&self.members[rank], self.mpi.endpoint());
        while !queue.is_away
            && let Some(batch) = queue.sealed.get_mut((queue.sent - queue.first) as usize)
        {
            let mut label = Label::new(Kind::Batch, member.window, Mark(queue.sent).number());
            (label.flags, label.reply_len) = (batch.flags, batch.reply_len);
            let (peer, header, len) = (member.peer, label.header(), batch.len());
            let is_sent = match batch.has_lent() {
                false => endpoint.send_active(peer, header, &batch.bytes),
                true => endpoint.send_active_with(peer, header, len, &mut |room| batch.fill(room)),
            };
            if !is_sent {
                break;
            }
            if !label.has(flag::MAY_TAKE_OVER) {
                self.outbox.recycle(std::mem::take(&mut batch.bytes));
            }
            queue.sent += 1;
        }
        endpoint.flush();
    }

    /// Does what can be done for the sealed batches, without waiting.
    fn advance(&self, rank: usize) -> RefMut<'_, Queue> {
        let mut queue = self.queue(rank);
        if queue.sealed.is_empty() {
            return queue;
        }
        if let Err(error) = self.check_alive(rank) {
            queue.fail(error);
            queue.sealed.iter_mut().for_each(Batch::give_up);
        } else if self.members[rank].may_take_over() {
            self.mpi.endpoint().wake_soon();
            let is_near = self.members[rank].control.is_some();
            if queue.is_out_of_patience(if is_near { PATIENCE } else { FAR_PATIENCE }) {
                self.take_over(rank, &mut queue);
            }
        }
        self.retire(&mut queue);
        if queue.sent < queue.end() {
            self.send(rank, &mut queue);
        }
        queue
    }

    #[inline]
    fn retire(&self, queue: &mut Queue) {
        while let Some(batch) = queue.sealed.pop_front_if(|batch| batch.is_done) {
            self.outbox.recycle(batch.bytes);
            (queue.first, queue.idle_polls) = (queue.first + 1, 0);
        }
        queue.sent = queue.sent.max(queue.first);
    }

    /// Moves the batches before `mark` on, and says whether they have reached the goal.
    pub(super) fn has_reached(&self, rank: usize, mark: Mark, goal: Goal) -> bool {
        if goal == Goal::Local {
            self.give_back(rank);
        }
        let queue = self.advance(rank);
        let mut left = queue
            .sealed
            .iter()
            .take(mark.0.saturating_sub(queue.first) as usize);
        match goal {
            Goal::Local => queue.sent >= mark.0 && !left.any(Batch::awaits_data),
            Goal::Remote => left.len() == 0,
        }
    }

    /// Lets the program change the operands of the sealed batches.
    pub(super) fn give_back(&self, rank: usize) {
        self.queue(rank)
            .sealed
            .iter_mut()
            .for_each(Batch::give_back);
    }

    /// The first error of the batches since this was last asked.
    pub(super) fn take_failure(&self, rank: usize) -> Result {
        self.queue(rank).failure.take().map_or(Ok(()), Err)
    }

    /// The last error of the batches, if there have been more than `count`.
    pub(super) fn failure_after(&self, rank: usize, count: u64) -> Result {
        let failures = self.queue(rank).failures.clone();
        (failures.filter(|it| it.0 > count)).map_or(Ok(()), |it| Err(it.1))
    }

    pub(super) fn replied(&self, rank: usize, label: Label, bytes: &[u8]) {
        let Some(queue) = self.members[rank].queue.get() else {
            return;
        };
        let queue = &mut *queue.borrow_mut();
        queue.is_away = false;
        let index = queue.index_of(label.number);
        if let Some(batch) = queue.sealed.get_mut(index) {
            match label.verdict() {
                Verdict::Done if bytes.len() == batch.reply_len => batch.finish(bytes),
                verdict => {
                    batch.give_up();
                    queue.fail(refusal(rank, verdict));
                }
            }
            self.retire(queue);
        }
    }

    /// Carries out the sealed batches, if the target's guard is free.
    #[allow(unsafe_code)]
    #[inline(never)]
    fn take_over(&self, rank: usize, queue: &mut Queue) {
        let (member, first) = (&self.members[rank], queue.first);
        match (&member.control, &member.card) {
            (Some(control), _) if member.process.is_reached(control) => {
                let Some(guard) = control.try_guard(self.comm.rank) else {
                    return;
                };
                let ranges = match self.flavor {
                    Flavor::Dynamic => member.process.ranges(control.table(&guard)),
                    _ => Ok(member.ranges()),
                };
                // SAFETY: it is reached, and is given only runs within these ranges.
                let copy: Copier =
                    &|runs, ours, writes| unsafe { member.process.copy(runs, ours, writes) };
                // Without its ranges, each batch is refused.
                let ranges = ranges.map_err(|why| queue.fail(super::unreached(rank, why)));
                self.carry_out(rank, queue, control, &ranges.unwrap_or_default(), copy);
            }
            (_, Some(card)) => {
                let copy: Copier = &|runs, ours, writes| card.copy(runs, ours, writes);
                let is_lost = |rank| rank < self.members.len() && self.check_alive(rank).is_err();
                let work = |control: &Control| {
                    // The target's node notes a loss only during an MPI call.
                    if self.control().is_broken() {
                        control.set_broken();
                    }
                    self.carry_out(rank, queue, control, &member.ranges(), copy)
                };
                // A failure loses the peer, which fails what is left.
                if card.with_guard(self.comm.rank, is_lost, work).is_err()
                    && let Err(error) = self.check_alive(rank)
                {
                    queue.fail(error);
                }
                queue.backoff = if queue.first == first {
                    MAX_BACKOFF.min(queue.backoff + 1)
                } else {
                    0
                };
                if queue.backoff > 0 {
                    // Whoever is in the way needs the guard to get out of it.
                    (queue.is_away, queue.idle_polls) = (false, 0);
                }
            }
            _ => queue.is_away = false,
        }
    }

    /// Goes on until the target has begun a batch, or one must wait for the lock.
    #[allow(unsafe_code)]
    fn carry_out(
        &self,
        rank: usize,
        queue: &mut Queue,
        control: &Control,
        ranges: &Ranges,
        copy: Copier,
    ) {
        let (us, mut reply) = (self.comm.rank, Vec::new());
        if self.flavor != Flavor::Dynamic && !control.is_broken() {
            // These cannot have failed, and their replies may have found no room.
            let done = queue.index_of(control.turn(us));
            let done = queue.sealed.iter_mut().take(done);
            done.for_each(|batch| batch.is_done |= batch.reply_len == 0);
            self.retire(queue);
        }
        while let Some(batch) = queue.sealed.front_mut()
            && let (number, flags) = (Mark(queue.first).number(), batch.flags)
            && control.turn(us) == number
            && let Some(entered) = control.enter(us, flags)
        {
            let mut result = Ok(());
            let is_ours = control.take_turn(us, number, flags, || {
                batch.give_back();
                reply.resize(batch.reply_len, 0);
                result = match entered.and_then(|()| ranges.check(&batch.bytes, reply.len())) {
                    // SAFETY: these are the ranges of the process that `copy` reaches.
                    Ok(checked) => unsafe { checked.run(Some(copy), &mut reply) }
                        .map_err(|why| super::unreached(rank, why)),
                    Err(verdict) => Err(refusal(rank, verdict)),
                };
            });
            match result {
                _ if !is_ours => return,
                Ok(()) => batch.finish(&reply),
                Err(error) => {
                    batch.give_up();
                    queue.fail(error);
                }
            }
            queue.is_away |= queue.sent > queue.first;
            self.retire(queue);
        }
    }
}
