//! Reduction operations.
#![allow(unsafe_code)]

mod fold;

pub use fold::Side;

use crate::address::Address;
use crate::datatype::{Datatype, Items};
use crate::error::Result;
use crate::kernel::{Builtin, Kernel};
use kernel_sim::memory::Sink;
use std::rc::Rc;

pub type UserFunction = Box<dyn Fn(&Datatype, Items, Items)>;

/// `MPI_Op`.
pub enum Op {
    /// A predefined one.
    Builtin(Builtin),
    /// The program's own.
    User {
        /// It sets its second array to the first combined with it.
        function: UserFunction,
        /// Whether its operands may be swapped.
        commutes: bool,
    },
}

impl Op {
    /// Whether its operands may be swapped.
    pub fn commutes(&self) -> bool {
        !matches!(
            self,
            Self::User {
                commutes: false,
                ..
            }
        )
    }

    /// Checks that it is defined for the datatype. The program's own has no kernel.
    #[inline(always)]
    fn kernel(&self, datatype: &Datatype) -> Result<Option<Kernel>> {
        let Self::Builtin(op) = *self else {
            return Ok(None);
        };
        let kernel = datatype.operand().and_then(|it| it.kernel(op));
        ensure!(
            kernel.is_some(),
            Op,
            "the operation is not defined for the datatype"
        );
        Ok(kernel)
    }
}

/// An operation on arrays of one datatype.
pub struct Reduction {
    datatype: Rc<Datatype>,
    op: Rc<Op>,
    kernel: Option<Kernel>,
}

impl Reduction {
    /// Checks that the operation is defined for the datatype.
    #[inline(always)]
    pub fn new(datatype: Rc<Datatype>, op: Rc<Op>) -> Result<Self> {
        let kernel = op.kernel(&datatype)?;
        Ok(Self {
            datatype,
            op,
            kernel,
        })
    }

    pub(crate) fn commutes(&self) -> bool {
        self.op.commutes()
    }

    /// The kernel, if it can work on the chunks of a packed stream.
    #[inline]
    pub(crate) fn chunk_kernel(&self) -> Option<Kernel> {
        let size = self.datatype.size();
        let whole_elements = size.is_power_of_two() && size <= kernel_sim::memory::GRAIN;
        self.kernel
            .filter(|_| self.datatype.is_dense() && whole_elements)
    }

    /// The bytes of an element when packed.
    #[inline(always)]
    pub(crate) fn width(&self) -> usize {
        self.datatype.size()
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
    pub fn combine(&self, arrays @ [left, right, out]: [&Items; 3]) {
        let len = self.check_arrays(arrays) * self.datatype.extent() as usize;
        match (self.kernel, &*self.op) {
            // SAFETY: the kernel is the datatype's, and each array has that length.
            (Some(kernel), _) => unsafe {
                kernel(left.address(), right.address(), out.address(), len)
            },
            (None, Op::Builtin(_)) => unreachable!("`new` found its kernel"),
            (None, Op::User { function, .. }) => {
                call(function, &self.datatype, [*left, *right, *out])
            }
        }
    }
}

fn call(function: &UserFunction, datatype: &Datatype, [left, right, out]: [Items; 3]) {
    // The function leaves its result in its right array.
    let result = if out == left { right } else { out };
    result.data().copy_from(right.data());
    if out.count() > 0 {
        function(datatype, left, result);
    }
    out.data().copy_from(result.data());
}

/// A collective reduction's checked arguments.
pub struct Arguments {
    reduction: Reduction,
    input: (Address, usize),
    output: (Address, usize),
}

impl Arguments {
    /// Checks a reduction's buffers, each an address and a count. An input with no address is in
    /// place, and there is an `output` if this rank gets results.
    ///
    /// # Safety
    /// As for [`Elements::new`](crate::Elements::new), for each buffer. In place, the output has the
    /// input's count too.
    #[inline(always)]
    pub unsafe fn new(
        reduction: Reduction,
        (input, count): (Option<Address>, usize),
        output: Option<(Address, usize)>,
    ) -> Result<Self> {
        if let Some((output, results)) = output {
            let differ = input != Some(output) || output == Address::NULL;
            reduction.datatype.check(output, results)?;
            ensure!(
                differ || results == 0 || count == 0,
                Buffer,
                "the two buffers are one: use MPI_IN_PLACE"
            );
        }
        let input = input.or(output.map(|it| it.0));
        ensure!(
            input.is_some() || count == 0,
            Buffer,
            "MPI_IN_PLACE is not allowed here"
        );
        let input = input.unwrap_or(Address::NULL);
        reduction.datatype.check(input, count)?;
        Ok(Self {
            reduction,
            input: (input, count),
            output: output.unwrap_or((Address::NULL, 0)),
        })
    }

    /// The form that a [`Team`](crate::Team) takes.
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
    pub(crate) reduction: &'a Reduction,
    /// It is the output if that is in place.
    pub(crate) input: Items<'a>,
    pub(crate) output: Items<'a>,
}

impl<'a> Operands<'a> {
    /// The input and output, if it [has a kernel](Self::has_kernel).
    #[inline(always)]
    pub(crate) fn packed(self) -> [Sink<'a>; 2] {
        let both = self.input.data().sink().zip(self.output.data().sink());
        both.expect("they have no holes").into()
    }

    /// The input's length when packed.
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.input.count() * self.reduction.width()
    }

    /// Whether the operation can work on packed bytes.
    #[inline(always)]
    pub(crate) fn has_kernel(self) -> bool {
        self.reduction.chunk_kernel().is_some()
    }
}
