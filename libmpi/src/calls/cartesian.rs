//! Cartesian topologies. Ranks keep their order.

use super::comms::split;
use super::*;
use crate::comm::Comm;
use crate::grid::{Axis, coordinates, neighbour, rank_at};

fn dimensions(mpi: Mpi, comm: Handle) -> Result<Int> {
    Ok(mpi.comms.get(comm)?.grid()?.len() as Int)
}

/// Checks a grid's arguments, and says whether it has a place for this rank.
fn read_grid(
    comm: &Comm,
    count: Int,
    lens: Slice<Int>,
    periods: Slice<Int>,
) -> Result<(Vec<Axis>, bool)> {
    ensure!(
        count >= 0,
        ERR_DIMS,
        "the number of dimensions, {count}, is negative"
    );
    let (lens, size) = (lens.read()?, comm.group.size());
    ensure!(
        lens.iter().all(|&len| len > 0),
        ERR_DIMS,
        "a dimension is not positive"
    );
    let places = lens
        .iter()
        .fold(1, |places: Int, &len| places.saturating_mul(len));
    ensure!(
        places <= size,
        ERR_ARG,
        "a grid of {places} does not fit in {size} ranks"
    );
    let axes = std::iter::zip(lens, periods.read()?);
    let axes = axes.map(|(len, period)| Axis {
        len,
        periodic: period != 0,
    });
    Ok((axes.collect(), comm.rank < places as usize))
}

/// `count` factors of `product` in falling order, with the first and last as close as they can be,
/// and then with the smallest ones as large as they can be.
fn balanced(product: Int, count: usize) -> Option<Vec<Int>> {
    let low = (1..=product.isqrt()).filter(|divisor| product % divisor == 0);
    let mut divisors = Vec::from_iter(low.flat_map(|divisor| [divisor, product / divisor]));
    divisors.sort_unstable();
    divisors.dedup();
    let mut best = None;
    search(&divisors, product, count, &[], &mut best);
    best
}

/// Tries each way to extend `chosen` by `count` of `options` that make `product`.
fn search(
    options: &[Int],
    product: Int,
    count: usize,
    chosen: &[Int],
    best: &mut Option<Vec<Int>>,
) {
    let spread = |factors: &[Int]| Some(factors.first()? - factors.last()?);
    if product == 1 {
        let factors = [chosen, &vec![1; count]].concat();
        let cost = |it: &Vec<Int>| (spread(it), Vec::from_iter(it.iter().rev().map(|it| -it)));
        *best = best.take().into_iter().chain([factors]).min_by_key(cost);
    } else if best.as_ref().is_none_or(|it| spread(chosen) <= spread(it)) {
        for (index, &next) in options.iter().enumerate() {
            if product % next == 0 && next.saturating_pow(count as u32) >= product {
                let chosen = [chosen, &[next]].concat();
                search(&options[..=index], product / next, count - 1, &chosen, best);
            }
        }
    }
}

calls! {
    fn Dims_create(_mpi, ranks: Int, count: Int, lens: Array<Int>[count]) {
        ensure!(count >= 0 && ranks > 0, ERR_DIMS, "{ranks} ranks make no {count} dimensions");
        let lens = lens.cells()?;
        let (free, fixed): (Vec<_>, Vec<_>) = lens.iter().partition(|len| len.get() == 0);
        let left = fixed.iter().try_fold(ranks, |left, len| {
            (len.get() > 0 && left % len.get() == 0).then(|| left / len.get())
        });
        let factors = left.and_then(|left| balanced(left, free.len()));
        let factors = factors.ok_or_else(|| error!(ERR_DIMS, "no such grid has {ranks} ranks"))?;
        free.iter().zip(factors).for_each(|(len, factor)| len.set(factor));
        Ok(())
    }

    fn Cart_create(mpi, comm: Handle, count: Int, lens: Array<Int>[count],
                   periods: Array<Int>[count], _reorder: Int, out: Out<Handle>) on comm {
        let comm = mpi.comms.get(comm)?;
        let (grid, has_place) = read_grid(&comm, count, lens, periods)?;
        out.fill(|| split(mpi, &comm, has_place.then_some(0), 0, Some(grid)))
    }

    fn Cart_map(mpi, comm: Handle, count: Int, lens: Array<Int>[count], periods: Array<Int>[count],
                rank: Out<Int>) on comm {
        let comm = mpi.comms.get(comm)?;
        let (_, has_place) = read_grid(&comm, count, lens, periods)?;
        rank.set(if has_place { comm.rank as Int } else { UNDEFINED })
    }

    fn Cart_sub(mpi, comm: Handle, keep: Array<Int>[dimensions(mpi, comm)?],
                out: Out<Handle>) on comm {
        let comm = mpi.comms.get(comm)?;
        let grid = comm.grid()?;
        let (mut kept, mut colour) = (Vec::new(), 0);
        let place = coordinates(grid, comm.rank as Int);
        for ((axis, coordinate), keep) in grid.iter().zip(place).zip(keep.read()?) {
            match keep {
                0 => colour = colour * axis.len + coordinate,
                _ => kept.push(*axis),
            }
        }
        // As in MPICH, a grid of no dimensions has one place, which goes to rank 0.
        let colour = (!kept.is_empty() || comm.rank == 0).then_some(colour as u64);
        out.fill(|| split(mpi, &comm, colour, 0, Some(kept)))
    }

    fn Topo_test(mpi, comm: Handle, kind: Out<Int>) on comm {
        kind.set(if mpi.comms.get(comm)?.grid.is_some() { CART } else { UNDEFINED })
    }

    fn Cartdim_get(mpi, comm: Handle, count: Out<Int>) on comm {
        count.set(dimensions(mpi, comm)?)
    }

    fn Cart_get(mpi, comm: Handle, room: Int, lens: Array<Int>[room], periods: Array<Int>[room],
                place: Array<Int>[room]) on comm {
        let comm = mpi.comms.get(comm)?;
        let grid = comm.grid()?;
        lens.write(&Vec::from_iter(grid.iter().map(|axis| axis.len)))?;
        periods.write(&Vec::from_iter(grid.iter().map(|axis| axis.periodic.into())))?;
        place.write(&coordinates(grid, comm.rank as Int))
    }

    fn Cart_coords(mpi, comm: Handle, rank: Int, room: Int, place: Array<Int>[room]) on comm {
        let comm = mpi.comms.get(comm)?;
        comm.group.member(rank)?;
        place.write(&coordinates(comm.grid()?, rank))
    }

    fn Cart_rank(mpi, comm: Handle, place: Array<Int>[dimensions(mpi, comm)?],
                 rank: Out<Int>) on comm {
        let comm = mpi.comms.get(comm)?;
        let place = place.read()?;
        let found = rank_at(comm.grid()?, place.iter().map(|&coordinate| coordinate.into()));
        rank.set(found.ok_or_else(|| error!(ERR_ARG, "{place:?} is outside the grid"))?)
    }

    fn Cart_shift(mpi, comm: Handle, axis: Int, steps: Int, source: Out<Int>,
                  destination: Out<Int>) on comm {
        let comm = mpi.comms.get(comm)?;
        let grid = comm.grid()?;
        ensure!((axis as usize) < grid.len(), ERR_ARG, "the grid has no dimension {axis}");
        let neighbour = |steps| neighbour(grid, comm.rank as Int, axis as usize, steps);
        source.set(neighbour(-i64::from(steps)).unwrap_or(PROC_NULL))?;
        destination.set(neighbour(steps.into()).unwrap_or(PROC_NULL))
    }
}
