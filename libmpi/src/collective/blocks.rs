//! A buffer that has a block for each rank, or for each neighbour.
#![allow(unsafe_code)]

use super::Block;
use crate::abi::BYTE;
use crate::datatype::{Data, Elements};
use crate::error::Result;
use crate::ffi::{Choice, Handle, Int, Slice};
use crate::library::Mpi;

pub enum Blocks {
    /// The first block, and how many there are.
    Even(Elements, Len),
    Listed(Vec<Elements>),
}

/// Only this file can make one.
pub struct Len(usize);

impl Blocks {
    #[inline(always)]
    pub fn even(
        mpi: Mpi,
        len: usize,
        (array, count, datatype): (Choice, Int, Handle),
    ) -> Result<Self> {
        Ok(Self::Even(mpi.elements(array, count, datatype)?, Len(len)))
    }

    /// Blocks whose displacements count elements.
    pub fn varied(
        mpi: Mpi,
        (array, counts, at, datatype): (Choice, Slice<Int>, Slice<Int>, Handle),
    ) -> Result<Self> {
        let (counts, at) = (counts.cells()?, at.cells()?);
        let blocks = std::iter::zip(counts, at).map(|(count, at)| {
            let block = mpi.elements(array, count.get(), datatype)?;
            // SAFETY: the program gave it.
            Ok(unsafe { block.displaced(at.get() as isize) })
        });
        blocks.collect::<Result<_>>().map(Self::Listed)
    }

    /// Blocks with a datatype each, whose displacements count bytes.
    pub fn mixed<D: Copy + TryInto<isize>>(
        mpi: Mpi,
        (array, counts, at, datatypes): (Choice, Slice<Int>, Slice<D>, Slice<Handle>),
    ) -> Result<Self> {
        let (counts, at, datatypes) = (counts.cells()?, at.cells()?, datatypes.cells()?);
        let bytes = |index: usize| at[index].get().try_into().ok().expect("an int fits");
        // SAFETY: the program gave it.
        let start = |index| unsafe { array.displaced(bytes(index)) };
        let blocks = (0..counts.len()).map(|index| match counts[index].get() {
            // Programs give the null datatype for a rank that gets nothing.
            0 => mpi.elements(array, 0, BYTE),
            count => mpi.elements(start(index), count, datatypes[index].get()),
        });
        blocks.collect::<Result<_>>().map(Self::Listed)
    }

    #[inline(always)]
    pub fn each(&self) -> impl Block<'_> {
        #[inline(always)]
        |index| self.of(index)
    }

    #[inline(always)]
    pub fn of(&self, index: usize) -> Data<'_> {
        match self {
            Self::Even(first, Len(len)) => {
                assert!(index < *len);
                // SAFETY: just checked.
                unsafe { first.block(index) }
            }
            Self::Listed(blocks) => blocks[index].data(),
        }
    }
}
