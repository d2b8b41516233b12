//! The buffer arguments of collectives. Each is checked only by a rank that uses it.
#![allow(unsafe_code)]

use crate::calls::prelude::*;
use mpi_core::{Arguments, Blocks, Reduction};

/// A buffer that has a block for each rank, or for each neighbour.
pub struct BlockBuffer(Choice, Spacing);

enum Spacing {
    /// The first block, and how many there are.
    Even(Buffer, usize),
    /// Counts, and displacements in elements.
    Varied(Counts, Counts, Handle),
    /// Counts, and displacements in bytes.
    Mixed(Counts, Counts, Slice<Handle>),
}

/// # Safety
/// The program gave these arguments together, and the standard promises `blocks` blocks.
#[inline(always)]
pub unsafe fn even(
    start: Choice,
    count: impl Into<i64>,
    datatype: Handle,
    blocks: usize,
) -> BlockBuffer {
    // SAFETY: passed on.
    let first = unsafe { Buffer::new(start, count, datatype) };
    BlockBuffer(start, Spacing::Even(first, blocks))
}

/// # Safety
/// The program gave these arguments together.
pub unsafe fn varied(start: Choice, counts: Counts, at: Counts, datatype: Handle) -> BlockBuffer {
    BlockBuffer(start, Spacing::Varied(counts, at, datatype))
}

/// # Safety
/// The program gave these arguments together.
pub unsafe fn mixed(
    start: Choice,
    counts: Counts,
    at: Counts,
    types: Slice<Handle>,
) -> BlockBuffer {
    BlockBuffer(start, Spacing::Mixed(counts, at, types))
}

impl BlockBuffer {
    #[inline(always)]
    pub fn is_in_place(&self) -> bool {
        self.0.is_in_place()
    }

    /// Whether the two are the same even blocks, and hold something.
    #[inline(always)]
    pub fn aliases(&self, other: &Self) -> bool {
        self.0 == other.0
            && self.0.address() != Address::NULL
            && matches!((&self.1, &other.1), (Spacing::Even(ours, _), Spacing::Even(theirs, _))
                if ours.parts() == theirs.parts() && ours.parts().1 > 0)
    }

    /// Whether the call gives all its blocks one length.
    #[inline(always)]
    pub fn is_even(&self) -> bool {
        matches!(self.1, Spacing::Even(..))
    }

    #[inline(always)]
    pub fn check(&self, mpi: Mpi) -> Result<Blocks> {
        match self.1 {
            // A rank with no neighbours on one side may give no buffer for it.
            Spacing::Even(_, 0) => Ok(Blocks::listed(Default::default())),
            // SAFETY: promised to `even`.
            Spacing::Even(first, blocks) => Ok(unsafe { Blocks::even(first.check(mpi)?, blocks) }),
            Spacing::Varied(counts, at, datatype) => listed(counts, at, |_, count, at| {
                // SAFETY: promised to `varied`.
                Ok(unsafe {
                    Buffer::new(self.0, count, datatype)
                        .check(mpi)?
                        .displaced(at)
                })
            }),
            Spacing::Mixed(counts, at, types) => listed(counts, at, |index, count, at| {
                // Programs give the null datatype for a rank that gets nothing.
                let datatype = if count == 0 {
                    BYTE
                } else {
                    types.cells()?[index].get()
                };
                ensure!(
                    !self.is_in_place() || count == 0,
                    Buffer,
                    "MPI_IN_PLACE is not allowed here"
                );
                let (datatype, start) = (mpi.datatypes.get(datatype)?, self.0.address().offset(at));
                // SAFETY: promised to `mixed`.
                unsafe { Elements::new(datatype, start, natural(count)?) }
            }),
        }
    }
}

#[inline(never)]
fn listed(
    counts: Counts,
    at: Counts,
    block: impl Fn(usize, i64, isize) -> Result<Elements>,
) -> Result<Blocks> {
    let places = std::iter::zip(counts.iter()?, at.iter()?).enumerate();
    let blocks = places.map(|(index, (count, at))| block(index, count, at as isize));
    blocks.collect::<Result<_>>().map(Blocks::listed)
}

/// Checks a reduction of `input`. There is an `output` if this rank gets results.
#[inline(always)]
pub fn operands(mpi: Mpi, op: Handle, input: Buffer, output: Option<Buffer>) -> Result<Arguments> {
    let (start, count, datatype) = input.parts();
    let reduction = Reduction::new(mpi.datatypes.get(datatype)?, mpi.ops.get(op)?)?;
    let output = match output.map(Buffer::parts) {
        Some((start, results, output_type)) => {
            assert!(output_type == datatype);
            ensure!(
                !start.is_in_place() || results == 0,
                Buffer,
                "MPI_IN_PLACE is not allowed here"
            );
            Some((start.address(), natural(results)?))
        }
        None => None,
    };
    let start = (!start.is_in_place()).then_some(start.address());
    // SAFETY: promised to `Buffer::new`. An input that is in place gives its count for the output.
    unsafe { Arguments::new(reduction, (start, natural(count)?), output) }
}
