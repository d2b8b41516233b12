//! Waiting for requests and testing them, and their statuses.

use super::*;
use crate::error::Error;
use crate::request::pass_sends;
use crate::work::empty_status;
use std::cell::Cell;

/// Retires each of `requests`, with the statuses in the same order.
fn retire_each(mpi: Mpi, requests: &[Cell<Handle>], statuses: Slice<Status>) -> Result {
    let (mut index, mut failures) = (mpi.retire_deferred(requests, statuses), Vec::new());
    while index < requests.len() {
        index = mpi.retire_ended(requests, statuses, pass_sends(requests, statuses, index));
        let Some(request) = requests.get(index) else {
            break;
        };
        if let Err(error) = mpi.retire(request, statuses.at(index)) {
            failures.push((index, error));
        }
        index += 1;
    }
    mpi.endpoint().flush();
    match failures.is_empty() {
        true => Ok(()),
        false => Err(in_statuses(&failures, statuses, requests.len())),
    }
}

#[cold]
fn in_statuses(failures: &[(usize, Error)], statuses: Slice<Status>, count: usize) -> Error {
    (0..count).for_each(|index| statuses.at(index).report_error(SUCCESS));
    for (index, error) in failures {
        statuses.at(*index).report_error(error.code("a request"));
    }
    let mut first = failures[0].1.clone();
    if first.class != ERR_REQUEST {
        first.class = ERR_IN_STATUS;
    }
    first
}

/// The indices of the first `most` requests that are over, after a wait for one or a single poll.
/// There is no list if all are inactive.
fn find_over(
    mpi: Mpi,
    requests: &[Cell<Handle>],
    most: usize,
    wait: bool,
) -> Result<Option<Vec<Int>>> {
    let scan = || {
        let (mut over, mut any_busy) = (Vec::new(), false);
        for (index, request) in requests.iter().enumerate() {
            if mpi.is_busy(request.get()) {
                any_busy = true;
            } else if mpi.is_active(request.get())? {
                over.push(index as Int);
            }
            if over.len() == most {
                break;
            }
        }
        Ok((any_busy || !over.is_empty()).then_some(over))
    };
    let mut found = Ok(None);
    let is_over = || {
        found = scan();
        !matches!(&found, Ok(Some(over)) if over.is_empty())
    };
    if wait {
        let settle = || mpi.fail_deserted(requests) || mpi.settle_one_of(requests);
        mpi.wait_until(is_over, settle);
    } else {
        mpi.poll(requests, is_over);
    }
    found
}

/// Waits for one request, unless there is a `flag` to set.
fn any(
    mpi: Mpi,
    requests: &[Cell<Handle>],
    index: Out<Int>,
    flag: Option<Out<Int>>,
    status: Out<Status>,
) -> Result {
    status.check()?;
    let over = find_over(mpi, requests, 1, flag.is_none())?;
    let found = over.as_deref().unwrap_or(&[UNDEFINED]).first();
    index.set(*found.unwrap_or(&UNDEFINED))?;
    flag.map_or(Ok(()), |flag| flag.set(found.is_some().into()))?;
    mpi.endpoint().flush();
    match found {
        Some(&UNDEFINED) => status.report(empty_status),
        Some(&first) => mpi.retire(&requests[first as usize], status)?,
        None => {}
    }
    Ok(())
}

fn some(
    mpi: Mpi,
    requests: &[Cell<Handle>],
    (count, indices): (Out<Int>, Slice<Int>),
    statuses: Slice<Status>,
    wait: bool,
) -> Result {
    let Some(over) = find_over(mpi, requests, usize::MAX, wait)? else {
        return count.set(UNDEFINED);
    };
    statuses.at(0).check()?;
    count.set(over.len() as Int)?;
    indices.write(&over)?;
    let originals = over.iter().map(|&index| &requests[index as usize]);
    let chosen: Vec<_> = originals.clone().cloned().collect();
    let result = retire_each(mpi, &chosen, statuses);
    std::iter::zip(originals, chosen).for_each(|(original, left)| original.set(left.get()));
    result
}

/// Polls once, and sets `flag` to whether none of `requests` is busy. If none is, calls `then`.
#[inline]
fn test(mpi: Mpi, requests: &[Cell<Handle>], flag: Out<Int>, then: impl Fn() -> Result) -> Result {
    let is_over = mpi.poll(requests, || {
        !requests.iter().any(|request| mpi.is_busy(request.get()))
    });
    flag.set(is_over.into())?;
    if is_over { then() } else { Ok(()) }
}

fn elements(mpi: Mpi, status: Out<Status>, datatype: Handle) -> Result<Count> {
    let elements = mpi
        .datatypes
        .get(datatype)?
        .elements_in(status.get()?.bytes());
    Ok(elements.map_or(UNDEFINED.into(), |elements| elements as Count))
}

fn set_elements(mpi: Mpi, status: Out<Status>, datatype: Handle, elements: Count) -> Result {
    let (old, datatype) = (status.get()?, mpi.datatypes.get(datatype)?);
    let bytes = u64::try_from(elements)
        .ok()
        .and_then(|count| datatype.bytes_in(count));
    let bytes = bytes.ok_or_else(|| error!(ERR_COUNT, "{elements} elements cannot be counted"))?;
    status.report(|| Status::new(old.source, old.tag, bytes, old.is_cancelled()));
    Ok(())
}

deferring_calls! {
    fn Wait(mpi, request: Out<Handle>, status: Out<Status>) {
        let request = status.check().and(request.cell())?;
        mpi.endpoint().flush();
        match mpi.retire_deferred(std::slice::from_ref(request), status.into()) {
            0 => mpi.retire(request, status),
            _ => Ok(()),
        }
    }

    fn Waitall(mpi, count: Int, requests: Array<Handle>[count], statuses: Array<Status>[count]) {
        retire_each(mpi, requests.cells()?, statuses)
    }
}

calls! {
    fn Test(mpi, request: Out<Handle>, flag: Out<Int>, status: Out<Status>) {
        let request = status.check().and(request.cell())?;
        test(mpi, std::slice::from_ref(request), flag, || mpi.retire(request, status))
    }

    fn Request_get_status(mpi, request: Handle, flag: Out<Int>, status: Out<Status>) {
        status.check().and(mpi.is_active(request))?;
        test(mpi, &[Cell::new(request)], flag, || mpi.inspect(request, status))
    }

    fn Testall(mpi, count: Int, requests: Array<Handle>[count], flag: Out<Int>,
               statuses: Array<Status>[count]) {
        let requests = requests.cells()?;
        test(mpi, requests, flag, || retire_each(mpi, requests, statuses))
    }

    fn Waitany(mpi, count: Int, requests: Array<Handle>[count], index: Out<Int>,
               status: Out<Status>) {
        any(mpi, requests.cells()?, index, None, status)
    }

    fn Testany(mpi, count: Int, requests: Array<Handle>[count], index: Out<Int>, flag: Out<Int>,
               status: Out<Status>) {
        any(mpi, requests.cells()?, index, Some(flag), status)
    }

    fn Waitsome(mpi, count: Int, requests: Array<Handle>[count], ended: Out<Int>,
                indices: Array<Int>[count], statuses: Array<Status>[count]) {
        some(mpi, requests.cells()?, (ended, indices), statuses, true)
    }

    fn Testsome(mpi, count: Int, requests: Array<Handle>[count], ended: Out<Int>,
                indices: Array<Int>[count], statuses: Array<Status>[count]) {
        some(mpi, requests.cells()?, (ended, indices), statuses, false)
    }

    fn Start(mpi, request: Out<Handle>) {
        mpi.restart(request.get()?)
    }

    fn Startall(mpi, count: Int, requests: Array<Handle>[count]) {
        requests.cells()?.iter().try_for_each(|request| mpi.restart(request.get()))
    }

    fn Cancel(mpi, request: Out<Handle>) {
        mpi.cancel(request.get()?)
    }

    fn Request_free(mpi, request: Out<Handle>) {
        mpi.abandon(request.cell()?)
    }

    fn Test_cancelled(_mpi, status: Out<Status>, flag: Out<Int>) {
        flag.set(status.get()?.is_cancelled().into())
    }

    fn Status_set_cancelled(_mpi, status: Out<Status>, flag: Int) {
        let old = status.get()?;
        status.report(|| Status::new(old.source, old.tag, old.bytes(), flag != 0));
        Ok(())
    }

    fn Get_count(mpi, status: Out<Status>, datatype: Handle, count: Out<Int>) {
        let size = mpi.datatypes.get(datatype)?.form.size() as u64;
        let bytes = status.get()?.bytes();
        let whole = bytes.is_multiple_of(size).then(|| bytes / size.max(1));
        count.set(whole.map_or(UNDEFINED, narrow))
    }

    fn Get_elements(mpi, status: Out<Status>, datatype: Handle, count: Out<Int>) {
        count.set(narrow(elements(mpi, status, datatype)?))
    }

    fn Get_elements_x(mpi, status: Out<Status>, datatype: Handle, count: Out<Count>) {
        count.set(elements(mpi, status, datatype)?)
    }

    fn Status_set_elements(mpi, status: Out<Status>, datatype: Handle, count: Int) {
        set_elements(mpi, status, datatype, count.into())
    }

    fn Status_set_elements_x(mpi, status: Out<Status>, datatype: Handle, count: Count) {
        set_elements(mpi, status, datatype, count)
    }
}
