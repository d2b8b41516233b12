//! Reduction operations.
#![allow(unsafe_code)]

pub mod float;
mod fold;
pub mod kernel;

pub use fold::Side;

use crate::abi::{ERR_OP, MAX, NO_OP, OP_NULL};
use crate::datatype::{Datatype, Items};
use crate::error::Result;
use crate::ffi::{Address, Choice, Handle, Int};
use crate::library::Mpi;
use crate::table::Table;
use kernel::Kernel;
use kernel_sim::memory::Sink;
use std::rc::Rc;

/// `MPI_User_function`. It sets its second array to the first combined with it.
pub type UserFunction = unsafe extern "C" fn(Address, Address, &mut Int, &mut Handle);

pub struct Op {
    /// None if it is predefined.
    pub function: Option<UserFunction>,
    pub commutes: bool,
}

pub fn predefined() -> Table<Op> {
    let (function, commutes) = (None, true);
    let table = Table::new(OP_NULL, ERR_OP, "operation");
    (MAX..=NO_OP).fold(table, |table, op| table.with(op, Op { function, commutes }))
}

#[derive(Clone, Copy)]
enum Method {
    Kernel(Kernel),
    /// With the handle by which the program knows the datatype.
    User(UserFunction, Handle),
}

/// An operation on arrays of one datatype.
pub struct Reduction {
    datatype: Rc<Datatype>,
    pub commutes: bool,
    method: Method,
}

impl Reduction {
    #[inline(always)]
    pub fn new(mpi: Mpi, handle: Handle, op: Handle) -> Result<Self> {
        let datatype = mpi.datatypes.get(handle)?;
        let Op { function, commutes } = *mpi.ops.get(op)?;
        let undefined = || error!(ERR_OP, "the operation is not defined for the datatype");
        let method = match function {
            Some(function) => Method::User(function, handle),
            None => Method::Kernel((datatype.kernels)(op).ok_or_else(undefined)?),
        };
        Ok(Self {
            datatype,
            commutes,
            method,
        })
    }

    /// The kernel, if it can work on the chunks of a packed stream.
    #[inline]
    pub fn chunk_kernel(&self) -> Option<Kernel> {
        let size = self.datatype.form.size();
        let whole_elements = size.is_power_of_two() && size <= kernel_sim::memory::GRAIN;
        match self.method {
            Method::Kernel(kernel) if self.datatype.is_dense && whole_elements => Some(kernel),
            _ => None,
        }
    }

    /// The bytes of an element when packed.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.datatype.form.size()
    }

    /// Their length in elements. Panics unless they agree on that, and have this datatype.
    #[inline(always)]
    fn check_arrays<const N: usize>(&self, arrays: [&Items; N]) -> usize {
        let count = arrays[0].count();
        for array in arrays {
            assert!(array.is_array_of(&self.datatype, count));
        }
        count
    }

    /// Sets `out` to `left` combined with `right`. It may be either of them; if it is `left`,
    /// `right` is spoiled.
    #[inline(always)]
    pub fn combine(&self, mpi: Mpi, arrays @ [left, right, out]: [&Items; 3]) {
        let len = self.check_arrays(arrays) * self.datatype.form.extent() as usize;
        match self.method {
            // SAFETY: the kernel is the datatype's, and each array has that length.
            Method::Kernel(kernel) => unsafe {
                kernel(left.address(), right.address(), out.address(), len)
            },
            Method::User(function, datatype) => {
                self.call(mpi, function, datatype, [*left, *right, *out])
            }
        }
    }

    fn call(&self, mpi: Mpi, function: UserFunction, datatype: Handle, arrays: [Items; 3]) {
        let [left, right, out] = arrays;
        // The function leaves its result in its right array.
        let result = if out == left { right } else { out };
        result.data().copy_from(right.data());
        if out.count() > 0 {
            // The program may have freed its handle since it started a non-blocking reduction.
            let is_same = |known| Rc::ptr_eq(&known, &self.datatype);
            let is_freed = !mpi.datatypes.get(datatype).is_ok_and(is_same);
            let lent = is_freed.then(|| mpi.datatypes.add(self.datatype.clone()));
            let (mut count, mut datatype) = (out.count() as Int, lent.unwrap_or(datatype));
            // SAFETY: both arrays have that many elements of the datatype.
            mpi.lock.released(|| unsafe {
                function(left.address(), result.address(), &mut count, &mut datatype)
            });
            drop(lent.map(|lent| mpi.datatypes.remove(lent)));
        }
        out.data().copy_from(result.data());
    }
}

/// A collective reduction's checked arguments.
pub struct Arguments {
    reduction: Reduction,
    input: (Address, usize),
    output: (Address, usize),
}

impl Arguments {
    /// Checks a reduction of `count` elements. `results` is how many this rank gets, if it gets any.
    #[inline(always)]
    pub fn new(
        mpi: Mpi,
        datatype: Handle,
        op: Handle,
        (mut input, output): (Choice, Choice),
        (count, results): (Int, Option<Int>),
    ) -> Result<Self> {
        let reduction = Reduction::new(mpi, datatype, op)?;
        if let Some(results) = results {
            let differ = input != output || input.address() == Address::NULL;
            reduction.datatype.check(output, results)?;
            ensure!(
                differ || results == 0,
                ERR_BUFFER,
                "the two buffers are one: use MPI_IN_PLACE"
            );
            if input.is_in_place() {
                input = output;
            }
        }
        let count = reduction.datatype.check(input, count)?.count();
        Ok(Self {
            reduction,
            input: (input.address(), count),
            output: (output.address(), results.unwrap_or(0) as usize),
        })
    }

    #[inline(always)]
    pub fn operands(&self) -> Operands<'_> {
        let reduction = &self.reduction;
        // SAFETY: `new` checked the array, or it is empty.
        let items = |(address, count)| unsafe { Items::new(&reduction.datatype, address, count) };
        let (input, output) = (items(self.input), items(self.output));
        Operands {
            reduction,
            input,
            output,
        }
    }
}

/// What one rank gives to a reduction, and where its result goes.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub reduction: &'a Reduction,
    /// It is the output if that is in place.
    pub input: Items<'a>,
    pub output: Items<'a>,
}

impl<'a> Operands<'a> {
    /// The input and output, if it [has a kernel](Self::has_kernel).
    #[inline(always)]
    pub fn packed(self) -> [Sink<'a>; 2] {
        let dense = |items: Items<'a>| items.data().sink().expect("it has no holes");
        [dense(self.input), dense(self.output)]
    }

    /// The input's length when packed.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.input.count() * self.reduction.width()
    }

    /// Whether the operation can work on packed bytes.
    #[inline(always)]
    pub fn has_kernel(self) -> bool {
        self.reduction.chunk_kernel().is_some()
    }
}
