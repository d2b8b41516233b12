//! Starting requests, waiting for them and testing them.

use super::prelude::*;
use crate::code;
use mpi_core::{Class, Error, Failures, RequestList};
use std::cell::Cell;

/// The program's array of requests.
#[derive(Clone, Copy)]
struct List<'a>(&'a [Cell<RequestHandle>]);

impl<'a> List<'a> {
    #[inline(always)]
    fn of_one(request: &'a Out<RequestHandle>) -> Self {
        Self(std::slice::from_ref(request.cell()))
    }
}

impl RequestList for List<'_> {
    #[inline(always)]
    fn count(self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn get(self, index: usize) -> Request {
        self.0[index].get().request()
    }

    #[inline(always)]
    fn clear(self, index: usize) {
        self.0[index].set(Request::NULL.into());
    }
}

/// What a call does about its requests.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Wait,
    Test,
    /// It tests them, and leaves them as they are.
    Look,
}

/// The result of a call that has filled `count` statuses. It sets their errors even if nothing
/// failed, as MPICH's programs expect.
#[inline(always)]
fn verdict(failures: Failures, statuses: Slice<Status>, count: usize) -> Result {
    if statuses.address().number() != STATUSES_IGNORE as isize {
        (0..count).for_each(|index| statuses.at(index).report_error(SUCCESS));
    }
    match failures.is_empty() {
        true => Ok(()),
        false => Err(in_statuses(failures, statuses)),
    }
}

#[cold]
fn in_statuses(mut failures: Failures, statuses: Slice<Status>) -> Error {
    for (index, error) in &failures {
        statuses
            .at(*index)
            .report_error(code::of(error, "a request"));
    }
    let (_, mut first) = failures.swap_remove(0);
    if first.class != Class::Request {
        first.class = Class::InStatus;
    }
    first
}

fn inspect_each(
    mpi: Mpi,
    requests: impl Iterator<Item = Request>,
    statuses: Slice<Status>,
) -> Failures {
    let failure = |(index, request)| Some((index, mpi.inspect(request, statuses.at(index)).err()?));
    requests.enumerate().filter_map(failure).collect()
}

#[inline(always)]
pub fn wait(mpi: Mpi, request: Out<RequestHandle>, status: StatusOut) -> Result {
    mpi.wait(List::of_one(&request), status)
}

#[inline(always)]
pub fn waitall(
    mpi: Mpi,
    _: Int,
    requests: Slice<RequestHandle>,
    statuses: Slice<Status>,
) -> Result {
    let requests = List(requests.cells()?);
    let failures = mpi.wait_all(
        requests,
        #[inline(always)]
        move |index| statuses.at(index),
    );
    verdict(failures, statuses, requests.count())
}

#[inline]
pub fn test(mpi: Mpi, request: Out<RequestHandle>, flag: Out<Int>, status: StatusOut) -> Result {
    let request = List::of_one(&request);
    let is_over = mpi.test(request);
    flag.set(is_over)?;
    if is_over {
        mpi.retire(request, 0, status)
    } else {
        Ok(())
    }
}

pub fn request_get_status(mpi: Mpi, request: Request, flag: Out<Int>, status: StatusOut) -> Result {
    let is_over = mpi.test(request);
    flag.set(is_over)?;
    if is_over {
        mpi.inspect(request, status)
    } else {
        Ok(())
    }
}

pub fn all(
    mpi: Mpi,
    way: Way,
    count: Int,
    requests: Slice<RequestHandle>,
    flag: Out<Int>,
    statuses: Slice<Status>,
) -> Result {
    let list = List(requests.cells()?);
    let are_over = mpi.test(list);
    flag.set(are_over)?;
    match (are_over, way) {
        (false, _) => Ok(()),
        (true, Way::Look) => verdict(
            inspect_each(mpi, list.each(), statuses),
            statuses,
            list.count(),
        ),
        (true, _) => waitall(mpi, count, requests, statuses),
    }
}

/// Finds one request that is over. Calls `tell` with whether there is one, or none is active.
fn any(
    mpi: Mpi,
    way: Way,
    requests: List,
    index: Out<Int>,
    status: StatusOut,
    tell: impl FnOnce(bool) -> Result,
) -> Result {
    let over = mpi.find_over(requests, 1, way == Way::Wait)?;
    let first = over.as_ref().and_then(|it| it.first().copied());
    index.set(first.map_or(UNDEFINED, |it| it as Int))?;
    tell(over.is_none() || first.is_some())?;
    match first {
        Some(first) if way == Way::Look => mpi.inspect(requests.get(first), status)?,
        Some(first) => mpi.retire(requests, first, status)?,
        None if over.is_none() => status.report_null(),
        None => {}
    }
    Ok(())
}

pub fn waitany(
    mpi: Mpi,
    _: Int,
    requests: Slice<RequestHandle>,
    index: Out<Int>,
    status: StatusOut,
) -> Result {
    any(
        mpi,
        Way::Wait,
        List(requests.cells()?),
        index,
        status,
        |_| Ok(()),
    )
}

pub fn testany(
    mpi: Mpi,
    way: Way,
    _: Int,
    requests: Slice<RequestHandle>,
    index: Out<Int>,
    flag: Out<Int>,
    status: StatusOut,
) -> Result {
    any(mpi, way, List(requests.cells()?), index, status, |it| {
        flag.set(it)
    })
}

pub fn some(
    mpi: Mpi,
    way: Way,
    _: Int,
    requests: Slice<RequestHandle>,
    count: Out<Int>,
    indices: Slice<Int>,
    statuses: Slice<Status>,
) -> Result {
    let requests = List(requests.cells()?);
    let Some(over) = mpi.find_over(requests, usize::MAX, way == Way::Wait)? else {
        return count.set(UNDEFINED);
    };
    ensure!(
        statuses.address() != Address::NULL,
        Arg,
        "a pointer argument is null"
    );
    count.set(over.len())?;
    indices.write(over.iter().copied())?;
    let failures = match way {
        Way::Look => inspect_each(mpi, over.iter().map(|&it| requests.get(it)), statuses),
        _ => mpi.retire_some(requests, &over, |index| statuses.at(index)),
    };
    verdict(failures, statuses, over.len())
}

pub fn start(mpi: Mpi, request: Out<RequestHandle>) -> Result {
    mpi.restart(request.get().request())
}

pub fn startall(mpi: Mpi, _: Int, requests: Slice<RequestHandle>) -> Result {
    List(requests.cells()?)
        .each()
        .try_for_each(|it| mpi.restart(it))
}

pub fn cancel(mpi: Mpi, request: Out<RequestHandle>) -> Result {
    mpi.cancel(request.get().request())
}

pub fn request_free(mpi: Mpi, request: Out<RequestHandle>) -> Result {
    mpi.abandon(List::of_one(&request))
}
