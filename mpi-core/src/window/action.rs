//! What a one-sided call does to each element of its target.
#![allow(unsafe_code)]

use crate::address::Address;
use crate::datatype::Named;
use crate::error::Result;
use crate::kernel::{Builtin, Kernel};
use kernel_sim::memory::{Sink, Source};

/// No predefined datatype has a larger extent.
pub const MAX_ELEMENT_BYTES: usize = 32;

/// A put replaces bytes, and a get fetches them with no operation.
#[derive(Clone, Copy)]
pub struct Action {
    /// None is a compare-and-swap, whose operand is the new value and then the expected one.
    pub op: Option<Builtin>,
    pub element: Named,
    /// Whether the old values go back to the origin.
    pub fetches: bool,
    kernel: Option<Kernel>,
}

impl Action {
    pub const PUT: Self = Self::on_bytes(Builtin::Replace, false);
    pub const GET: Self = Self::on_bytes(Builtin::NoOp, true);

    const fn on_bytes(op: Builtin, fetches: bool) -> Self {
        Self {
            op: Some(op),
            element: Named::BYTE,
            fetches,
            kernel: None,
        }
    }

    /// Checks that the operation is defined for the element.
    #[inline(always)]
    pub fn new(op: Option<Builtin>, element: Named, fetches: bool) -> Result<Self> {
        let kernel = match op {
            Some(Builtin::Replace | Builtin::NoOp) => None,
            Some(op) => {
                let undefined =
                    || error!(Op, "the operation is not defined for {}", element.name());
                Some(element.kernel(op).ok_or_else(undefined)?)
            }
            None => {
                let has = |op| element.kernel(op).is_some();
                let compares = has(Builtin::Band) || has(Builtin::Land);
                ensure!(
                    compares,
                    Type,
                    "{} is no integer, logical or byte",
                    element.name()
                );
                None
            }
        };
        Ok(Self {
            op,
            element,
            fetches,
            kernel,
        })
    }

    /// The bytes of operand for each byte of the target.
    #[inline(always)]
    pub fn operands(self) -> usize {
        match self.op {
            Some(Builtin::NoOp) => 0,
            Some(_) => 1,
            None => 2,
        }
    }

    /// If the element is a pair with padding: the length of its value, and the offset of its index.
    #[inline(always)]
    pub fn padded_pair(self) -> Option<(usize, usize)> {
        use Named::{DOUBLE_INT, LONG_DOUBLE_INT, LONG_INT, SHORT_INT};
        matches!(
            self.element,
            DOUBLE_INT | LONG_INT | SHORT_INT | LONG_DOUBLE_INT
        )
        .then(|| {
            let value = self.element.size() - size_of::<std::ffi::c_int>();
            (value, value.next_multiple_of(align_of::<std::ffi::c_int>()))
        })
    }

    /// Changes packed elements. Panics unless the operand has the length that they need.
    #[inline(always)]
    pub fn apply(self, target: Sink, operand: Source) {
        let len = target.source().len();
        assert!(operand.len() == len * self.operands());
        match (self.op, self.kernel) {
            (None, _) => swap_if_equal(target, operand),
            (Some(Builtin::NoOp), _) => {}
            (_, None) => target.copy_from(operand),
            (_, Some(kernel)) if let Some(pair) = self.padded_pair() => {
                self.combine_pairs(kernel, pair, target, operand);
            }
            (_, Some(kernel)) => {
                let target = Address::of(target.as_ptr());
                // SAFETY: both have `len` bytes, which are an array since there is no padding.
                unsafe { kernel(target, Address::of(operand.as_ptr()), target, len) }
            }
        }
    }

    #[inline(never)]
    fn combine_pairs(
        self,
        kernel: Kernel,
        (value, index): (usize, usize),
        target: Sink,
        operand: Source,
    ) {
        let size = self.element.size();
        for at in (0..operand.len()).step_by(size) {
            let [mut ours, theirs] = [target.source(), operand].map(|packed| {
                let mut pair = [0; MAX_ELEMENT_BYTES];
                packed.part(at, value).copy_to(&mut pair[..value]);
                (packed.part(at + value, size - value)).copy_to(&mut pair[index..][..size - value]);
                pair
            });
            let pair = Address::of(&raw mut ours);
            // SAFETY: both have that length. Any further pairs in them are zeros.
            unsafe {
                kernel(
                    pair,
                    Address::of(&raw const theirs),
                    pair,
                    MAX_ELEMENT_BYTES,
                )
            };
            target.part(at, value).copy_from(&ours[..value]);
            (target.part(at + value, size - value)).copy_from(&ours[index..][..size - value]);
        }
    }
}

#[inline]
fn swap_if_equal(target: Sink, operand: Source) {
    /// A load that is wider than the store before it would wait for that.
    #[inline(always)]
    fn are_equal<const ROOM: usize>(values: [Source; 2], len: usize) -> bool {
        let mut bytes = [[0; ROOM]; 2];
        values[0].copy_to(&mut bytes[0][..len]);
        values[1].copy_to(&mut bytes[1][..len]);
        bytes[0] == bytes[1]
    }
    let len = target.source().len();
    let values = [target.source(), operand.part(len, len)];
    let is_expected = match len {
        4 => are_equal::<4>(values, 4),
        8 => are_equal::<8>(values, 8),
        _ => are_equal::<MAX_ELEMENT_BYTES>(values, len),
    };
    if is_expected {
        target.copy_from(operand.part(0, len));
    }
}
