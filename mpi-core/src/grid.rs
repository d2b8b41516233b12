//! Places in a Cartesian topology. The last coordinate varies fastest.

use std::cmp::Reverse;

/// One dimension.
#[derive(Clone, Copy)]
pub struct Axis {
    /// How many places it has: at least 1.
    pub len: usize,
    /// Whether its ends are joined.
    pub periodic: bool,
}

/// The place of `rank`.
pub fn coordinates(grid: &[Axis], mut rank: usize) -> Vec<usize> {
    let mut place = vec![0; grid.len()];
    for (coordinate, axis) in place.iter_mut().zip(grid).rev() {
        (*coordinate, rank) = (rank % axis.len, rank / axis.len);
    }
    place
}

/// The rank at `place`, unless that is off an edge that does not wrap.
pub fn rank_at(grid: &[Axis], place: impl Iterator<Item = i64>) -> Option<usize> {
    grid.iter()
        .zip(place)
        .try_fold(0, |rank, (axis, coordinate)| {
            let wrapped = coordinate.rem_euclid(axis.len as i64);
            (axis.periodic || wrapped == coordinate).then(|| rank * axis.len + wrapped as usize)
        })
}

/// The rank that lies `steps` along `axis` from `rank`, if one does.
pub fn neighbour(grid: &[Axis], rank: usize, axis: usize, steps: i64) -> Option<usize> {
    let place = coordinates(grid, rank).into_iter().enumerate();
    rank_at(
        grid,
        place.map(|(index, at)| at as i64 + steps * i64::from(index == axis)),
    )
}

/// `count` factors of `product` in falling order, with the first and last as close as they can be,
/// and then with the smallest ones as large as they can be.
pub fn balanced(product: usize, count: usize) -> Option<Vec<usize>> {
    let low = (1..=product.isqrt()).filter(|divisor| product.is_multiple_of(*divisor));
    let mut divisors = Vec::from_iter(low.flat_map(|divisor| [divisor, product / divisor]));
    divisors.sort_unstable();
    divisors.dedup();
    let mut best = None;
    search(&divisors, product, count, &[], &mut best);
    best
}

/// Tries each way to extend `chosen` by `count` of `options` that make `product`.
fn search(
    options: &[usize],
    product: usize,
    count: usize,
    chosen: &[usize],
    best: &mut Option<Vec<usize>>,
) {
    let spread = |factors: &[usize]| Some(factors.first()? - factors.last()?);
    if product == 1 {
        let factors = [chosen, &vec![1; count]].concat();
        let cost = |it: &Vec<usize>| {
            (
                spread(it),
                Reverse(Vec::from_iter(it.iter().rev().copied())),
            )
        };
        *best = best.take().into_iter().chain([factors]).min_by_key(cost);
    } else if best.as_ref().is_none_or(|it| spread(chosen) <= spread(it)) {
        for (index, &next) in options.iter().enumerate() {
            if product.is_multiple_of(next) && next.saturating_pow(count as u32) >= product {
                let chosen = [chosen, &[next]].concat();
                search(&options[..=index], product / next, count - 1, &chosen, best);
            }
        }
    }
}
