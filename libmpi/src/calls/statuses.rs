//! Reading and setting the parts of a status.

use super::prelude::*;

pub fn get_count(_: Mpi, status: Status, datatype: &Datatype, count: CountOut) -> Result {
    let (bytes, size) = (status.bytes(), datatype.size() as u64);
    count.set_or_undefined(bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
}

pub fn get_elements(_: Mpi, status: Status, datatype: &Datatype, count: CountOut) -> Result {
    count.set_or_undefined(datatype.elements_in(status.bytes()))
}

pub fn test_cancelled(_: Mpi, status: Status, flag: Out<Int>) -> Result {
    flag.set(status.is_cancelled())
}

pub fn status_get_source(_: Mpi, status: Status, source: Out<Int>) -> Result {
    source.set(status.source)
}

pub fn status_get_tag(_: Mpi, status: Status, tag: Out<Int>) -> Result {
    tag.set(status.tag)
}

pub fn status_get_error(_: Mpi, status: Status, error: Out<Int>) -> Result {
    error.set(status.error)
}

fn change(status: Out<Status>, edit: impl FnOnce(&mut Status)) -> Result {
    let mut changed = status.get();
    edit(&mut changed);
    status.set(changed)
}

fn set_hidden(status: Out<Status>, bytes: u64, is_cancelled: bool) -> Result {
    let Status {
        source, tag, error, ..
    } = status.get();
    status.set(Status::new(source, tag, bytes, is_cancelled))?;
    change(status, |it| it.error = error)
}

pub fn status_set_elements(_: Mpi, status: Out<Status>, datatype: &Datatype, count: i64) -> Result {
    let bytes = u64::try_from(count)
        .ok()
        .and_then(|it| datatype.bytes_in(it));
    let bytes = bytes.ok_or_else(|| error!(Count, "{count} elements cannot be counted"))?;
    set_hidden(status, bytes, status.get().is_cancelled())
}

pub fn status_set_cancelled(_: Mpi, status: Out<Status>, is_cancelled: bool) -> Result {
    set_hidden(status, status.get().bytes(), is_cancelled)
}

pub fn status_set_source(_: Mpi, status: Out<Status>, source: Int) -> Result {
    change(status, |it| it.source = source)
}

pub fn status_set_tag(_: Mpi, status: Out<Status>, tag: Int) -> Result {
    change(status, |it| it.tag = tag)
}

pub fn status_set_error(_: Mpi, status: Out<Status>, error: Int) -> Result {
    change(status, |it| it.error = error)
}
