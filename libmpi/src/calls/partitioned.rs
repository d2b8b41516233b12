//! Partitioned sends and receives.

use super::prelude::*;
use crate::fast_path::transfer;
use mpi_core::Mode;
pub use mpi_core::Mode::{Receive, Standard};

/// The elements of all the partitions.
pub fn whole(partitions: Int, count: i64) -> Result<i64> {
    ensure!(
        partitions >= 0,
        Arg,
        "there cannot be {partitions} partitions"
    );
    natural(count).map(|_| count.saturating_mul(partitions.into()))
}

pub fn prepare(
    mpi: Mpi,
    mode: Mode,
    buffer: Elements,
    partitions: Int,
    _count: i64,
    rank: Int,
    tag: Int,
    comm: &Rc<Comm>,
    _info: Handle,
    request: Out<RequestHandle>,
) -> Result {
    request.set(transfer(mode, rank, tag).partitioned(mpi, comm, buffer, natural(partitions)?)?)
}

pub fn pready(mpi: Mpi, partition: Int, request: Request) -> Result {
    pready_range(mpi, partition, partition, request)
}

pub fn pready_range(mpi: Mpi, low: Int, high: Int, request: Request) -> Result {
    mpi.mark_ready(request, (low..=high).map(|it| it as usize))
}

pub fn pready_list(mpi: Mpi, _: Int, partitions: Slice<Int>, request: Request) -> Result {
    mpi.mark_ready(
        request,
        partitions.cells()?.iter().map(|it| it.get() as usize),
    )
}

pub fn parrived(mpi: Mpi, request: Request, partition: Int, flag: Out<Int>) -> Result {
    flag.set(mpi.has_arrived(request, partition as usize)?)
}
