//! Puts, gets and accumulates. Each first tries the window's fast path.

use super::prelude::*;
use kernel_sim::memory::CallerBytes;
use mpi_core::{Builtin, Named, Target};

/// Gives `access` the target, unless its rank is null.
#[inline(always)]
fn with_target(
    mpi: Mpi,
    (rank, displacement, count, datatype): (Int, i64, i64, Handle),
    access: impl FnOnce(Target) -> Result,
) -> Result {
    let (count, datatype) = (natural(count)?, &*mpi.datatypes.get(datatype)?);
    match rank {
        PROC_NULL => Ok(()),
        _ => access(Target {
            rank: rank as usize,
            displacement: displacement as isize,
            count,
            datatype,
        }),
    }
}

#[inline(always)]
fn builtin(op: &Op) -> Result<Builtin> {
    match op {
        Op::Builtin(op) => Ok(*op),
        Op::User { .. } => Err(error!(Op, "a one-sided call needs a predefined operation")),
    }
}

/// The bytes of a buffer that has the target's count and its predefined datatype, with no holes.
#[inline(always)]
fn bytes_like(mpi: Mpi, buffer: Buffer, count: i64, datatype: Handle) -> Option<CallerBytes> {
    let (_, own_count, own_type) = buffer.parts();
    (own_count == count && own_type == datatype).then_some(())?;
    buffer.dense_bytes(mpi)
}

#[inline(always)]
fn element(mpi: Mpi, datatype: Handle) -> Option<Named> {
    mpi.datatypes.predefined(datatype)?.element()
}

/// Defines a call from its fast path and its general one, and its form that also gives a request.
macro_rules! with_and_without_request {
    ($($name:ident, $requesting:ident, fetches: $fetches:literal,
       ($mpi:ident, $($buffer:ident),+; $window:ident $(, $op:ident)?)
       |$place:ident, $datatype:ident| $fast:block |$target:ident| $general:block)*) => {$(
        #[inline(always)]
        pub fn $name($mpi: Mpi, $($buffer: Buffer,)+ rank: Int, at: i64, count: i64, $datatype: Handle,
                     $($op: &Op,)? $window: &Win) -> Result {
            #[inline(never)]
            fn general($mpi: Mpi, $($buffer: Buffer,)+ target: (Int, i64, i64, Handle), $($op: &Op,)?
                       $window: &Win) -> Result {
                with_target($mpi, target, #[inline(always)] |$target| $general)
            }
            #[inline(always)]
            fn fast($mpi: Mpi, $($buffer: Buffer,)+ ($place, count, $datatype): ((usize, isize), i64, Handle),
                    $($op: &Op,)? $window: &Win) -> Option<()> {
                $(let $buffer = bytes_like($mpi, $buffer, count, $datatype)?;)+
                $fast
            }
            match fast($mpi, $($buffer,)+ ((rank as usize, at as isize), count, $datatype), $($op,)? $window) {
                Some(()) => Ok(()),
                None => general($mpi, $($buffer,)+ (rank, at, count, $datatype), $($op,)? $window),
            }
        }

        pub fn $requesting(mpi: Mpi, $($buffer: Buffer,)+ rank: Int, at: i64, count: i64, datatype: Handle,
                           $($op: &Op,)? window: &Rc<Win>, request: Out<RequestHandle>) -> Result {
            let operation = || $name(mpi, $($buffer,)+ rank, at, count, datatype, $($op,)? window);
            request.set(match rank {
                PROC_NULL => operation().map(|()| Request::ENDED)?,
                _ => window.request(rank as usize, $fetches, operation)?,
            })
        }
    )*};
}

with_and_without_request! {
    put, rput, fetches: false, (mpi, origin; window)
    |place, datatype| { window.try_put(origin.source(), place) }
    |target| { window.put(&origin.check(mpi)?, target) }

    get, rget, fetches: true, (mpi, origin; window)
    |place, datatype| { window.try_get(origin.sink(), place) }
    |target| { window.get(&origin.check(mpi)?, target) }

    accumulate, raccumulate, fetches: false, (mpi, origin; window, op)
    |place, datatype| {
        let op = builtin(op).ok().filter(|&it| it != Builtin::NoOp)?;
        window.try_update((op, element(mpi, datatype)?), origin.source(), None, place)
    }
    |target| {
        let op = builtin(op)?;
        ensure!(op != Builtin::NoOp, Op, "MPI_NO_OP is only for calls that fetch");
        window.accumulate(Some(&origin.check(mpi)?), None, target, op)
    }

    get_accumulate, rget_accumulate, fetches: true, (mpi, origin, result; window, op)
    |place, datatype| {
        let op = builtin(op).ok()?;
        let operand = if op == Builtin::NoOp { (&[]).into() } else { origin.source() };
        window.try_update((op, element(mpi, datatype)?), operand, Some(result.sink()), place)
    }
    |target| {
        let op = builtin(op)?;
        let origin = (op != Builtin::NoOp).then(#[inline(always)] || origin.check(mpi)).transpose()?;
        window.accumulate(origin.as_ref(), Some(&result.check(mpi)?), target, op)
    }
}

#[inline(always)]
pub fn fetch_and_op(
    mpi: Mpi,
    origin: Buffer,
    result: Buffer,
    rank: Int,
    at: i64,
    op: &Op,
    window: &Win,
) -> Result {
    get_accumulate(
        mpi,
        origin,
        result,
        rank,
        at,
        1,
        result.parts().2,
        op,
        window,
    )
}

#[inline(always)]
pub fn compare_and_swap(
    mpi: Mpi,
    new: Buffer,
    expected: Buffer,
    result: Buffer,
    rank: Int,
    at: i64,
    window: &Win,
) -> Result {
    let datatype = result.parts().2;
    if let (Some(new), Some(expected), Some(result)) = (
        new.dense_bytes(mpi),
        expected.dense_bytes(mpi),
        result.dense_bytes(mpi),
    ) && let Some(element) = element(mpi, datatype)
        && let Some(()) = window.try_swap(
            element,
            [new.source(), expected.source()],
            result.sink(),
            (rank as usize, at as isize),
        )
    {
        return Ok(());
    }
    with_target(mpi, (rank, at, 1, datatype), |target| {
        window.compare_and_swap(
            [&new.check(mpi)?, &expected.check(mpi)?, &result.check(mpi)?],
            target,
        )
    })
}
