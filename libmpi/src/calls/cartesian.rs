//! Cartesian topologies. Ranks keep their order.

use super::comms::publish;
use super::groups::or_undefined;
use super::prelude::*;
use mpi_core::Topology;
use mpi_core::grid::{Axis, balanced, coordinates, neighbour, rank_at};

/// Checks a grid's arguments, and gives this rank if the grid has a place for it.
fn read_grid(
    comm: &Comm,
    count: Int,
    lens: Slice<Int>,
    periods: Slice<Int>,
) -> Result<(Vec<Axis>, Option<usize>)> {
    ensure!(
        count >= 0,
        Dims,
        "the number of dimensions, {count}, is negative"
    );
    let (lens, size) = (lens.read()?, comm.check_intra()?.size());
    ensure!(
        lens.iter().all(|&len| len > 0),
        Dims,
        "a dimension is not positive"
    );
    let places = (lens.iter()).fold(1, |places: usize, &len| places.saturating_mul(len as usize));
    ensure!(
        places <= size,
        Arg,
        "a grid of {places} does not fit in {size} ranks"
    );
    let axes = std::iter::zip(lens, periods.read()?);
    let axes = axes.map(|(len, period)| Axis {
        len: len as usize,
        periodic: period != 0,
    });
    Ok((axes.collect(), (comm.rank < places).then_some(comm.rank)))
}

pub fn dims_create(_: Mpi, ranks: Int, count: Int, lens: Slice<Int>) -> Result {
    ensure!(
        count >= 0 && ranks > 0,
        Dims,
        "{ranks} ranks make no {count} dimensions"
    );
    let (free, fixed): (Vec<_>, Vec<_>) = lens.cells()?.iter().partition(|len| len.get() == 0);
    let left = fixed.iter().try_fold(ranks, |left, len| {
        (len.get() > 0 && left % len.get() == 0).then(|| left / len.get())
    });
    let factors = left.and_then(|left| balanced(left as usize, free.len()));
    let factors = factors.ok_or_else(|| error!(Dims, "no such grid has {ranks} ranks"))?;
    std::iter::zip(free, factors).for_each(|(len, factor)| len.set(factor as Int));
    Ok(())
}

pub fn cart_create(
    mpi: Mpi,
    comm: &Rc<Comm>,
    count: Int,
    lens: Slice<Int>,
    periods: Slice<Int>,
    _reorder: bool,
    out: Slot<Comm>,
) -> Result {
    publish(comm, &out, || {
        let (grid, place) = read_grid(comm, count, lens, periods)?;
        comm.split(mpi, place.map(|_| 0), 0, Some(Topology::Grid(grid)))
    })
}

pub fn cart_map(
    _: Mpi,
    comm: &Comm,
    count: Int,
    lens: Slice<Int>,
    periods: Slice<Int>,
    rank: Out<Int>,
) -> Result {
    rank.set(or_undefined(read_grid(comm, count, lens, periods)?.1))
}

pub fn cart_sub(mpi: Mpi, comm: &Rc<Comm>, keep: Slice<Int>, out: Slot<Comm>) -> Result {
    let keep = Vec::from_iter(keep.read()?.into_iter().map(|it| it != 0));
    publish(comm, &out, || comm.sub_grid(mpi, &keep))
}

pub fn cartdim_get(_: Mpi, comm: &Comm, count: Out<Int>) -> Result {
    count.set(comm.grid()?.len())
}

pub fn cart_get(
    _: Mpi,
    comm: &Comm,
    _room: Int,
    lens: Slice<Int>,
    periods: Slice<Int>,
    place: Slice<Int>,
) -> Result {
    let grid = comm.grid()?;
    lens.write(grid.iter().map(|axis| axis.len))?;
    periods.write(grid.iter().map(|axis| axis.periodic))?;
    place.write(coordinates(grid, comm.rank))
}

pub fn cart_coords(_: Mpi, comm: &Comm, rank: Int, _room: Int, place: Slice<Int>) -> Result {
    comm.group.member(rank as usize)?;
    place.write(coordinates(comm.grid()?, rank as usize))
}

pub fn cart_rank(_: Mpi, comm: &Comm, place: Slice<Int>, rank: Out<Int>) -> Result {
    let place = place.read()?;
    let found = rank_at(
        comm.grid()?,
        place.iter().map(|&coordinate| coordinate.into()),
    );
    rank.set(found.ok_or_else(|| error!(Arg, "{place:?} is outside the grid"))?)
}

pub fn cart_shift(
    _: Mpi,
    comm: &Comm,
    axis: Int,
    steps: Int,
    source: Out<Int>,
    destination: Out<Int>,
) -> Result {
    let grid = comm.grid()?;
    ensure!(
        (axis as usize) < grid.len(),
        Arg,
        "the grid has no dimension {axis}"
    );
    let rank =
        |steps| neighbour(grid, comm.rank, axis as usize, steps).map_or(PROC_NULL, |it| it as Int);
    source.set(rank(-i64::from(steps)))?;
    destination.set(rank(steps.into()))
}
