//! Handles and statuses between C and Fortran.

use super::prelude::*;

pub fn same(handle: Handle) -> Handle {
    handle
}

pub fn copy(status: Status, out: Out<Status>) -> Result {
    out.set(status)
}

pub fn to_integers(status: Status, integers: Slice<Int>) -> Result {
    integers.write(status.to_integers())
}

pub fn from_integers(integers: Slice<Int>, out: Out<Status>) -> Result {
    let integers = integers.cells()?;
    out.set(Status::from_integers(std::array::from_fn(|index| {
        integers[index].get()
    })))
}
