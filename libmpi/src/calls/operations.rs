//! Reduction operations.

use super::prelude::*;
use mpi_core::{Items, Reduction};

/// `MPI_User_function`, or its large form.
type UserFunction<Count> = extern "C" fn(Address, Address, &mut Count, &mut Handle);

pub fn op_create<Count: From<Int> + 'static>(
    mpi: Mpi,
    function: Option<UserFunction<Count>>,
    commutes: bool,
    op: Slot<Op>,
) -> Result {
    let function = function.ok_or_else(|| error!(Arg, "the function is null"))?;
    let function = Box::new(move |datatype: &Datatype, left: Items, right: Items| {
        // The program may have freed its handle since it started a non-blocking reduction.
        let handle = datatype.face().handle.get();
        let is_freed = !(mpi.datatypes.get(handle)).is_ok_and(|it| std::ptr::eq(&*it, datatype));
        let lent = is_freed.then(|| mpi.datatypes.add(datatype.twin()));
        let most = Int::MAX as usize;
        for first in (0..left.count()).step_by(most) {
            let part = first..left.count().min(first + most);
            let (mut count, mut handle) = (Count::from(part.len() as Int), lent.unwrap_or(handle));
            let [left, right] = [left, right].map(|it| it.part(part.clone()).address());
            mpi.call_back(|| function(left, right, &mut count, &mut handle));
        }
        drop(lent.map(|lent| mpi.datatypes.remove(lent)));
    });
    op.set(Op::User { function, commutes })
}

pub fn op_free(_: Mpi, op: Slot<Op>) -> Result {
    op.take().map(drop)
}

pub fn op_commutative(_: Mpi, op: &Op, commutes: Out<Int>) -> Result {
    commutes.set(op.commutes())
}

pub fn reduce_local(_: Mpi, left: Elements, right: Elements, op: &Rc<Op>) -> Result {
    let differ = left.items() != right.items() || left.items().address() == Address::NULL;
    ensure!(
        differ || left.count() == 0,
        Buffer,
        "the two buffers are one"
    );
    let reduction = Reduction::new(left.datatype().clone(), op.clone())?;
    reduction.combine([&left.items(), &right.items(), &right.items()]);
    Ok(())
}
