//! The memory that a window allocates for its ranks.

use super::Placement;
use super::region::Region;
use crate::collective::Team;
use crate::comm::Comm;
use crate::engine::Mpi;
use crate::error::Result;
use std::rc::Rc;
use zerocopy::{FromBytes, IntoBytes};

/// The part of a shared window that a rank asks for.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct Part {
    /// 1, since all zeros stand for a failure.
    is_given: u64,
    node: u64,
    size: u64,
    padding: u64,
    is_contiguous: u64,
}

/// Every rank's `value`, or an error on every rank if one has no value.
pub fn gather<T: Copy + FromBytes + IntoBytes>(
    mpi: Mpi,
    comm: &Rc<Comm>,
    value: Result<T>,
) -> Result<Vec<T>> {
    let team = Team::new(mpi, comm.clone());
    let all = team.complete(team.share(value.as_ref().map_or(T::new_zeroed(), |it| *it)));
    let is_zeros = |mut it: T| it.as_mut_bytes().iter().all(|&byte| byte == 0);
    let all = value.and(all)?;
    match all.iter().copied().position(is_zeros) {
        Some(rank) => Err(error!(
            NoMem,
            "rank {rank} could not set up its part of the window"
        )),
        None => Ok(all),
    }
}

impl Placement {
    /// The bytes that a block needs beyond `size`, so that it has an aligned part of that size.
    fn padding(self, size: usize) -> usize {
        if size == 0 {
            0
        } else {
            self.alignment.get() - 1
        }
    }

    /// How far `offset` in a block is from the next aligned address.
    fn shift(self, block: &Region, offset: usize) -> usize {
        let address = block.start().number() as usize + offset;
        address.next_multiple_of(self.alignment.get()) - address
    }

    pub(super) fn allocate(self, size: usize) -> Result<Region> {
        let block = Region::allocate(size.saturating_add(self.padding(size)))?;
        Ok(block.part(self.shift(&block, 0), size))
    }
}

/// Every rank's part of one block of memory, which the first rank allocates.
pub fn allocate_shared(
    mpi: Mpi,
    comm: &Rc<Comm>,
    size: usize,
    placement: Placement,
) -> Result<Vec<Region>> {
    let own = Part {
        is_given: 1,
        node: mpi.node,
        size: size as u64,
        padding: placement.padding(size) as u64,
        is_contiguous: placement.is_contiguous.into(),
    };
    let all = gather(mpi, comm, Ok(own))?;
    ensure!(
        all.iter().all(|it| it.node == mpi.node),
        RmaShared,
        "the ranks are not all on one node"
    );
    let sizes = all.iter().map(|it| it.size as usize);
    let is_contiguous = all.iter().any(|it| it.is_contiguous != 0);
    let first = sizes.clone().position(|size| size > 0);
    let is_aligned = |rank: usize| all[rank].size > 0 && (!is_contiguous || Some(rank) == first);
    // Where each rank's room begins.
    let mut total = 0_usize;
    let starts = Vec::from_iter(all.iter().enumerate().map(|(rank, it)| {
        let padding = if is_aligned(rank) { it.padding } else { 0 };
        let room = it.size.saturating_add(padding).try_into();
        let end = total.saturating_add(room.unwrap_or(usize::MAX));
        std::mem::replace(&mut total, end)
    }));
    let own = Region::allocate(if comm.rank == 0 { total } else { 0 });
    let ways = own.clone().map(|own| {
        let token = own.share(&mut mpi.endpoint(), &Vec::from_iter(comm.others()));
        let ([a, b], [c, d, e, f]) = (token.unwrap_or_default(), own.path().unwrap_or_default());
        [1, a, b, c, d, e, f]
    });
    let [_, a, b, path @ ..] = gather(mpi, comm, ways)?[0];
    let block = match comm.rank == 0 || total == 0 {
        true => own.ok(),
        false => Region::map(&mut mpi.endpoint(), comm.group.ranks[0], [a, b], total)
            .or_else(|| Region::open(path, total)),
    };
    let block = block.ok_or_else(|| error!(RmaShared, "cannot map the first rank's memory"));
    // Each rank has the block at another address, so it aligns its own part.
    let shift = |block| is_aligned(comm.rank).then(|| placement.shift(&block, starts[comm.rank]));
    let shifts = block.clone().map(|it| [1, shift(it).unwrap_or(0) as u64]);
    let shifts = gather(mpi, comm, shifts)?;
    let (block, mut next) = (block?, 0);
    Ok(Vec::from_iter(sizes.enumerate().map(|(rank, size)| {
        if is_aligned(rank) {
            next = starts[rank] + shifts[rank][1] as usize;
        }
        next += size;
        block.part(next - size, size)
    })))
}
