//! Combining an array of this rank's with one that arrives.
#![allow(unsafe_code)]

use super::Reduction;
use super::kernel::Kernel;
use crate::datatype::Items;
use crate::ffi::Address;
use dev_mpi::{Chunks, Fault, Payload};
use kernel_sim::memory::Source;

/// This rank's array, the result's, and on which side of the operation the arriving one goes.
#[derive(Clone, Copy)]
pub struct Fold<A> {
    pub mine: A,
    pub out: A,
    theirs_is_left: bool,
}

impl<A> Fold<A> {
    /// With the arriving array on the right.
    #[inline(always)]
    pub fn append(mine: A, out: A) -> Self {
        let theirs_is_left = false;
        Self {
            mine,
            out,
            theirs_is_left,
        }
    }

    #[inline(always)]
    pub fn prepend(mine: A, out: A) -> Self {
        Self {
            theirs_is_left: true,
            ..Self::append(mine, out)
        }
    }

    /// The left, right and resulting arrays.
    #[inline(always)]
    pub fn with(self, theirs: A) -> [A; 3] {
        match self.theirs_is_left {
            true => [theirs, self.mine, self.out],
            false => [self.mine, theirs, self.out],
        }
    }

    fn map<B>(self, change: impl Fn(A) -> B) -> Fold<B> {
        Fold {
            mine: change(self.mine),
            out: change(self.out),
            theirs_is_left: self.theirs_is_left,
        }
    }
}

impl Reduction {
    /// A sink that does `fold` as the chunks arrive. Panics without a [kernel](Self::chunk_kernel).
    pub fn folding(&self, fold: Fold<&Items>) -> Payload {
        self.check_arrays([fold.mine, fold.out]);
        let folding = Folding {
            fold: fold.map(|array| array.address()),
            len: fold.out.data().len(),
            kernel: self.chunk_kernel().expect("the caller asked"),
        };
        Box::new(folding).into()
    }
}

struct Folding {
    fold: Fold<Address>,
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
        let fold = self.fold.map(|array| array.offset(offset as isize));
        let [left, right, out] = fold.with(Address::of(from.as_ptr()));
        // SAFETY: all three have those bytes, and ours outlive the request: see `Data::payload`.
        unsafe { (self.kernel)(left, right, out, from.len()) };
        Ok(())
    }
}
