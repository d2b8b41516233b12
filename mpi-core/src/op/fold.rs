//! Combining packed bytes: those that arrive, and those in shared memory.
#![allow(unsafe_code)]

use super::Reduction;
use crate::address::Address;
use crate::datatype::Items;
use crate::kernel::Kernel;
use dev_mpi::{Chunks, Fault, Payload};
use kernel_sim::memory::{Sink, Source};

/// On which side of the operation the arriving array goes.
#[derive(Clone, Copy)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    /// The left, right and resulting arrays.
    #[inline(always)]
    pub fn arrange<A>(self, theirs: A, [mine, out]: [A; 2]) -> [A; 3] {
        match self {
            Self::Left => [theirs, mine, out],
            Self::Right => [mine, theirs, out],
        }
    }
}

impl Reduction {
    /// A sink that combines arriving chunks with the first of `arrays`, into the second. Panics
    /// without a [kernel](Self::chunk_kernel).
    ///
    /// # Safety
    /// As for `Data::payload`.
    pub(crate) unsafe fn folding(&self, side: Side, arrays: [&Items; 2]) -> Payload {
        let folding = Folding {
            side,
            len: self.check_arrays(arrays) * self.width(),
            arrays: arrays.map(|array| array.address()),
            kernel: self.chunk_kernel().expect("the caller asked"),
        };
        Box::new(folding).into()
    }

    /// Sets the last bytes to the first combined with the second. Panics for a user's operation,
    /// or if their lengths differ. The datatype has no holes.
    #[inline(always)]
    pub(crate) fn combine_packed(&self, [left, right, out]: [Sink; 3]) {
        let (Some(kernel), len) = (self.kernel, out.source().len()) else {
            panic!("the caller asked for a kernel");
        };
        assert!(left.source().len() == len && right.source().len() == len);
        let distance = |bytes: Sink| bytes.as_ptr().addr().abs_diff(out.as_ptr().addr());
        debug_assert!(
            [left, right]
                .iter()
                .all(|&it| !(1..len).contains(&distance(it))),
            "the result overlaps an operand in part"
        );
        let at = |bytes: Sink| Address::of(bytes.as_ptr());
        // SAFETY: all three have those bytes.
        unsafe { kernel(at(left), at(right), at(out), len) };
    }

    /// Combines two or more `operands` from the first on, into `out`. What it has so far goes in
    /// `partial`.
    pub(crate) fn fold<'a>(
        &self,
        mut operands: impl ExactSizeIterator<Item = Sink<'a>>,
        partial: Sink<'a>,
        out: Sink<'a>,
    ) {
        let mut left = operands.next().expect("there are two");
        while let Some(right) = operands.next() {
            let sum = if operands.len() == 0 { out } else { partial };
            self.combine_packed([left, right, sum]);
            left = sum;
        }
    }
}

struct Folding {
    side: Side,
    arrays: [Address; 2],
    len: usize,
    kernel: Kernel,
}

impl Chunks for Folding {
    fn produce(&mut self, _: u64, _: &mut [u8]) -> Result<(), Fault> {
        Err(Fault)
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.consume_from(offset, from.into())
    }

    fn consume_from(&mut self, offset: u64, from: Source) -> Result<(), Fault> {
        assert!(offset.saturating_add(from.len() as u64) <= self.len as u64);
        let arrays = self.arrays.map(|array| array.offset(offset as isize));
        let [left, right, out] = self.side.arrange(Address::of(from.as_ptr()), arrays);
        // SAFETY: all three have those bytes, and ours outlive the request: see `folding`.
        unsafe { (self.kernel)(left, right, out, from.len()) };
        Ok(())
    }
}
