//! Combining an array of this rank's with one that arrives.
#![allow(unsafe_code)]

use super::Reduction;
use super::kernel::Kernel;
use crate::datatype::Items;
use crate::ffi::Address;
use dev_mpi::{Chunks, Fault, Payload};
use kernel_sim::memory::Source;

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
    pub fn folding(&self, side: Side, arrays: [&Items; 2]) -> Payload {
        let folding = Folding {
            side,
            len: self.check_arrays(arrays) * self.datatype.form.size(),
            arrays: arrays.map(|array| array.address()),
            kernel: self.chunk_kernel().expect("the caller asked"),
        };
        Box::new(folding).into()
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
        // SAFETY: all three have those bytes, and ours outlive the request: see `Data::payload`.
        unsafe { (self.kernel)(left, right, out, from.len()) };
        Ok(())
    }
}
