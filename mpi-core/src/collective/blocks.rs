//! A buffer that has a block for each rank, or for each neighbour.
#![allow(unsafe_code)]

use super::Block;
use crate::datatype::{Data, Elements};

/// The blocks of a buffer.
pub struct Blocks(Spacing);

enum Spacing {
    /// The first block, and how many there are.
    Even(Elements, usize),
    Listed(Vec<Elements>),
}

impl Blocks {
    /// `count` equal blocks side by side.
    ///
    /// # Safety
    /// What was promised of the first holds for them all.
    #[inline(always)]
    pub unsafe fn even(first: Elements, count: usize) -> Self {
        Self(Spacing::Even(first, count))
    }

    /// Blocks of any length and datatype.
    pub fn listed(blocks: Vec<Elements>) -> Self {
        Self(Spacing::Listed(blocks))
    }

    /// The form that a [`Team`](super::Team) takes.
    #[inline(always)]
    pub fn each(&self) -> impl Block<'_> {
        #[inline(always)]
        |index| self.of(index)
    }

    /// One block. Panics past the last.
    #[inline(always)]
    pub fn of(&self, index: usize) -> Data<'_> {
        match &self.0 {
            Spacing::Even(first, len) => {
                assert!(index < *len);
                // SAFETY: just checked.
                unsafe { first.block(index) }
            }
            Spacing::Listed(blocks) => blocks[index].data(),
        }
    }
}
