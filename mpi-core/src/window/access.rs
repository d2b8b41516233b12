//! Puts, gets and accumulates.

use super::action::{Action, MAX_ELEMENT_BYTES};
use super::control::Control;
use super::outgoing::Operation;
use super::queue::Goal;
use super::{Flavor, Member, Window};
use crate::datatype::{Data, Datatype, Elements, Items, Named, Stride};
use crate::engine::{Request, until};
use crate::error::{Error, Result};
use crate::kernel::Builtin;
use crate::status::Status;
use kernel_sim::memory::Sink;
use std::ops::ControlFlow;
use std::rc::Rc;

/// Arrays with holes are combined in packed pieces of this length, which stay in the nearest cache.
const PIECE_BYTES: usize = 4 << 10;

/// An array in some rank's part of a window.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The rank in the window.
    pub rank: usize,
    /// In that rank's units. It is an address if the window is dynamic.
    pub displacement: isize,
    /// How many elements there are.
    pub count: usize,
    /// Their datatype.
    pub datatype: &'a Datatype,
}

impl Target<'_> {
    #[inline(always)]
    fn len(self) -> usize {
        self.datatype.size().saturating_mul(self.count)
    }

    /// Its offset in a window that is not dynamic, if it is inside.
    #[inline(always)]
    fn offset_in(self, member: &Member) -> Option<isize> {
        let offset = self.displacement.checked_mul(member.unit as isize)?;
        let last = (self.datatype.extent()).checked_mul(isize::try_from(self.count - 1).ok()?)?;
        let bounds = self.datatype.true_bounds();
        let lower = offset.checked_add(bounds.lower)?.checked_add(last.min(0))?;
        let upper = offset.checked_add(bounds.upper)?.checked_add(last.max(0))?;
        (lower >= 0 && upper as usize <= member.size).then_some(offset)
    }
}

/// How to get at a checked target.
enum Reach<'a> {
    /// It has no bytes.
    Nothing,
    Mapped(Data<'a>, &'a Control),
    /// By batches, at this address in its process.
    Queued(usize),
}

#[inline(always)]
fn check_fit(len: usize, room: usize, what: &'static str) -> Result {
    ensure!(
        len <= room,
        Truncate,
        "{len} bytes do not fit in the {room} of the {what}"
    );
    Ok(())
}

/// Runs a slow path on its own copies of values, so that the fast path keeps them in registers.
#[inline(never)]
fn outlined<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[cold]
fn outside(target: Target, size: usize) -> Error {
    let (len, rank, displacement) = (target.len(), target.rank, target.displacement);
    match displacement {
        ..0 => error!(Disp, "the displacement {displacement} is negative"),
        _ => error!(
            RmaRange,
            "{len} bytes at displacement {displacement} are outside the {size} bytes of rank {rank}"
        ),
    }
}

impl Window {
    #[allow(unsafe_code)]
    #[inline(always)]
    fn reach<'a>(&'a self, target: Target<'a>) -> Result<Reach<'a>> {
        let Target {
            rank,
            displacement,
            count,
            datatype,
        } = target;
        let member = self.member(rank)?;
        ensure!(
            datatype.is_committed(),
            Type,
            "the target's datatype is not committed"
        );
        ensure!(
            self.epochs.admits(member),
            RmaSync,
            "no access epoch to rank {rank} is open"
        );
        if target.len() == 0 {
            return Ok(Reach::Nothing);
        }
        ensure!(
            target.len() <= isize::MAX as usize,
            Count,
            "the target has too many elements"
        );
        let offset = match self.flavor {
            Flavor::Dynamic => {
                outlined(move || self.check_attached(target)).map(|()| displacement)?
            }
            _ => match target.offset_in(member) {
                Some(offset) => offset,
                None => return Err(outlined(move || outside(target, member.size))),
            },
        };
        Ok(match (&member.memory, &member.control) {
            (Some(memory), Some(control)) => {
                // SAFETY: the elements were just found to be in the window, which is mapped here.
                let items = unsafe { Items::new(datatype, memory.start().offset(offset), count) };
                Reach::Mapped(items.data(), control)
            }
            _ => Reach::Queued(member.base.wrapping_add_signed(offset)),
        })
    }

    /// Checks an address of this rank's own. Other ranks check theirs.
    fn check_attached(&self, target: Target) -> Result {
        let (ranges, mut is_attached) = (self.ranges.borrow(), true);
        if target.rank == self.comm.rank {
            target.datatype.each_run(0..target.len(), |offset, len| {
                let start = target.displacement.wrapping_add(offset) as usize;
                is_attached &= start
                    .checked_add(len)
                    .is_some_and(|end| ranges.cover(start..end));
            });
        }
        ensure!(
            is_attached,
            RmaRange,
            "this rank has not attached the target's memory"
        );
        Ok(())
    }

    /// Queues an operation on the first `len` bytes of a target at `address`.
    #[inline(always)]
    fn queue_all(&self, target: Target, address: usize, len: usize, mut operation: Operation) {
        let (datatype, action) = (target.datatype, operation.action);
        // Only a transport of this node takes a message in parts with no further copy.
        operation
            .lender
            .take_if(|_| self.members[target.rank].control.is_none());
        let mut add = |runs: Stride| {
            let offset = address.wrapping_add_signed(runs.offset as isize) as i64;
            self.enqueue(target.rank, &mut operation, Stride { offset, ..runs });
            ControlFlow::Continue(())
        };
        if action.padded_pair().is_none() {
            return datatype.each_stride(0..len, add);
        }
        let size = action.element.size();
        for first in (0..len).step_by(size) {
            datatype.each_stride(first..first + 1, |it| {
                add(Stride::run(it.offset, size as u64))
            });
        }
    }

    /// `MPI_Put`.
    #[inline(always)]
    pub fn put(&self, origin: &Elements, target: Target) -> Result {
        let (operand, reach) = (origin.data(), self.reach(target)?);
        check_fit(operand.len(), target.len(), "target")?;
        match reach {
            Reach::Nothing => {}
            Reach::Mapped(theirs, _) => theirs.copy_from(operand),
            Reach::Queued(address) => {
                let operation = Operation {
                    action: Action::PUT,
                    is_atomic: false,
                    operand,
                    lender: Some(origin),
                    result: None,
                    done: 0,
                };
                outlined(move || self.queue_all(target, address, operand.len(), operation));
            }
        }
        Ok(())
    }

    /// `MPI_Get`.
    #[inline(always)]
    pub fn get(&self, origin: &Elements, target: Target) -> Result {
        let reach = self.reach(target)?;
        check_fit(target.len(), origin.data().len(), "origin's buffer")?;
        match reach {
            Reach::Nothing => {}
            Reach::Mapped(theirs, _) => origin.data().copy_from(theirs),
            Reach::Queued(address) => {
                let (operand, result) = (Data::of(&mut []), Some(origin));
                let operation = Operation {
                    action: Action::GET,
                    is_atomic: false,
                    operand,
                    lender: None,
                    result,
                    done: 0,
                };
                outlined(move || self.queue_all(target, address, target.len(), operation));
            }
        }
        Ok(())
    }

    /// `MPI_Accumulate`, or `MPI_Get_accumulate` if there is a `result`. [`Builtin::NoOp`] needs no
    /// `origin`.
    #[inline(always)]
    pub fn accumulate(
        &self,
        origin: Option<&Elements>,
        result: Option<&Elements>,
        target: Target,
        op: Builtin,
    ) -> Result {
        let element = match (target.datatype.element(), op) {
            (Some(element), _) => Ok(element),
            (None, Builtin::Replace | Builtin::NoOp) => Ok(Named::BYTE),
            (None, _) => Err(error!(
                Type,
                "the target is made of several predefined datatypes"
            )),
        };
        let action = match element.and_then(
            #[inline(always)]
            |it| Action::new(Some(op), it, result.is_some()),
        ) {
            // mpi4py tests for the call with a sum of no bytes.
            Err(_) if target.len() == 0 => return self.reach(target).map(drop),
            action => action?,
        };
        let origin = origin.filter(|_| op != Builtin::NoOp);
        for ours in [origin, result].into_iter().flatten() {
            let [one, other] = [ours.datatype(), target.datatype].map(Datatype::element);
            let matches = one == other
                || one.map(Named::size) == other.map(Named::size)
                || ours.data().len() == 0;
            ensure!(
                matches,
                Type,
                "the origin and the target are made of different predefined datatypes"
            );
        }
        let operand = origin.map_or(Data::of(&mut []), Elements::data);
        check_fit(operand.len(), target.len(), "target")?;
        if result.is_some() && op != Builtin::NoOp && operand.len() < target.len() {
            return outlined(move || self.accumulate_part(action, operand, result, target));
        }
        let len = if result.is_some() {
            target.len()
        } else {
            operand.len()
        };
        self.update(action, (operand, origin), result, target, len)
    }

    /// For an origin that is shorter than the target, all of which is fetched.
    #[cold]
    fn accumulate_part(
        &self,
        action: Action,
        operand: Data,
        result: Option<&Elements>,
        target: Target,
    ) -> Result {
        let fetch = Action::new(Some(Builtin::NoOp), action.element, true)?;
        self.update(
            fetch,
            (Data::of(&mut []), None),
            result,
            target,
            target.len(),
        )?;
        self.update(action, (operand, None), result, target, operand.len())
    }

    /// `MPI_Compare_and_swap`, on one element of the result's datatype.
    #[inline(always)]
    pub fn compare_and_swap(
        &self,
        [new, expected, result]: [&Elements; 3],
        target: Target,
    ) -> Result {
        let element = target
            .datatype
            .name()
            .ok_or_else(|| error!(Type, "the datatype is not predefined"))?;
        let (action, len) = (Action::new(None, element, true)?, element.size());
        let mut operand = [0; 2 * MAX_ELEMENT_BYTES];
        Data::of(&mut operand[..len]).copy_from(new.data());
        Data::of(&mut operand[len..][..len]).copy_from(expected.data());
        self.update(
            action,
            (Data::of(&mut operand[..2 * len]), None),
            Some(result),
            Target { count: 1, ..target },
            len,
        )
    }

    /// Applies an action atomically to the first `len` bytes of the target.
    #[inline(always)]
    fn update(
        &self,
        action: Action,
        (operand, lender): (Data, Option<&Elements>),
        result: Option<&Elements>,
        target: Target,
        len: usize,
    ) -> Result {
        let old = result.map(Elements::data);
        check_fit(len, old.map_or(len, Data::len), "result")?;
        match self.reach(target)? {
            Reach::Nothing => {}
            Reach::Mapped(theirs, control) => {
                let _guard = self.guard(control);
                if let (Some(theirs), Some(operand)) = (theirs.sink(), operand.sink()) {
                    let theirs = theirs.part(0, len);
                    if let Some(old) = old {
                        old.unpack(0, theirs.source());
                    }
                    action.apply(theirs, operand.source());
                } else {
                    update_in_pieces(action, theirs, operand, old, len);
                }
            }
            Reach::Queued(address) => {
                let operation = Operation {
                    action,
                    is_atomic: true,
                    operand,
                    lender,
                    result,
                    done: 0,
                };
                outlined(move || self.queue_all(target, address, len, operation));
            }
        }
        Ok(())
    }

    /// Starts an `operation` on `rank`. The request ends once that has given its buffers back.
    pub fn request(
        self: &Rc<Self>,
        rank: usize,
        fetches: bool,
        operation: impl FnOnce() -> Result,
    ) -> Result<Request> {
        let queue = &self.member(rank)?.queue;
        let failures = queue.get().map_or(0, |it| it.borrow().failure_count());
        operation()?;
        self.keep_up();
        if queue.get().is_none() {
            return Ok(Request::ENDED);
        }
        let (window, mark) = (self.clone(), self.seal(rank, 0));
        self.wait_for_room(rank);
        if !fetches {
            self.give_back(rank);
            return Ok(Request::ENDED);
        }
        Ok(self.mpi.spawn_request(&self.comm, async move {
            until(|| window.has_reached(rank, mark, Goal::Local)).await;
            window.failure_after(rank, failures).map(|()| Status::EMPTY)
        }))
    }
}

#[inline(never)]
fn update_in_pieces(action: Action, theirs: Data, operand: Data, old: Option<Data>, len: usize) {
    let mut rooms = [[0; PIECE_BYTES]; 2];
    let [their_room, our_room] = rooms.each_mut().map(|room| Sink::from(&mut room[..]));
    let step = PIECE_BYTES - PIECE_BYTES % action.element.size();
    for done in (0..len).step_by(step) {
        let len = step.min(len - done);
        let target = packed(theirs, done, their_room.part(0, len));
        old.inspect(|old| old.unpack(done, target.source()));
        if action.operands() > 0 {
            action.apply(
                target,
                packed(operand, done, our_room.part(0, len)).source(),
            );
            if theirs.sink().is_none() {
                theirs.unpack(done, target.source());
            }
        }
    }
}

/// As many packed bytes after `skip` as `room` has: in place if they lie side by side.
fn packed<'a>(data: Data<'a>, skip: usize, room: Sink<'a>) -> Sink<'a> {
    let in_place = data.sink().map(|all| all.part(skip, room.source().len()));
    in_place.unwrap_or_else(|| {
        data.pack(skip, room);
        room
    })
}
