//! Groups.

use super::prelude::*;
use mpi_core::{Likeness, Ranks};

/// A rank as C has it.
pub fn or_undefined(rank: Option<usize>) -> Int {
    rank.map_or(UNDEFINED, |rank| rank as Int)
}

pub fn constant_of(likeness: Likeness) -> Int {
    match likeness {
        Likeness::Identical => IDENT,
        Likeness::Similar => SIMILAR,
        Likeness::Unequal => UNEQUAL,
    }
}

fn publish(parent: &Group, ranks: Ranks, out: Slot<Group>) -> Result {
    match ranks.is_empty() {
        true => out.set_handle(GROUP_EMPTY),
        false => out.set(parent.derive(ranks)),
    }
}

/// Refuses a negative length as a bad argument, and not as a bad count.
pub fn read<T: Copy>(len: Int, array: Slice<T>) -> Result<Vec<T>> {
    ensure!(len >= 0, Arg, "the length {len} is negative");
    array.read()
}

fn listed(len: Int, ranks: Slice<Int>) -> Result<impl Iterator<Item = usize>> {
    Ok(read(len, ranks)?.into_iter().map(|rank| rank as usize))
}

/// The ranks in triples of first, last and stride.
fn expand(len: Int, ranges: Slice<[Int; 3]>) -> Result<impl Iterator<Item = usize>> {
    let ranges = read(len, ranges)?.into_iter().map(|range| {
        let [first, last, stride] = range.map(i64::from);
        let arrives = stride != 0 && (last - first) * stride.signum() >= 0;
        ensure!(
            arrives,
            Arg,
            "steps of {stride} do not lead from {first} to {last}"
        );
        Ok((0..=(last - first) / stride).map(move |index| (first + index * stride) as usize))
    });
    Ok(ranges.collect::<Result<Vec<_>>>()?.into_iter().flatten())
}

pub fn group_size(_: Mpi, group: &Group, size: Out<Int>) -> Result {
    size.set(group.size())
}

pub fn group_rank(mpi: Mpi, group: &Group, rank: Out<Int>) -> Result {
    rank.set(or_undefined(group.rank_of(mpi.rank)))
}

pub fn group_translate_ranks(
    _: Mpi,
    from: &Group,
    len: Int,
    ranks: Slice<Int>,
    to: &Group,
    translated: Slice<Int>,
) -> Result {
    let ranks = read(len, ranks)?.into_iter().map(|rank| match rank {
        PROC_NULL => Ok(PROC_NULL),
        _ => Ok(or_undefined(to.rank_of(from.member(rank as usize)?))),
    });
    translated.write(ranks.collect::<Result<Vec<_>>>()?)
}

pub fn group_compare(_: Mpi, a: &Group, b: &Group, result: Out<Int>) -> Result {
    result.set(constant_of(a.compare(b)))
}

pub fn group_union(_: Mpi, a: &Group, b: &Group, out: Slot<Group>) -> Result {
    publish(a, &a.ranks | &b.ranks, out)
}

pub fn group_intersection(_: Mpi, a: &Group, b: &Group, out: Slot<Group>) -> Result {
    publish(a, &a.ranks & &b.ranks, out)
}

pub fn group_difference(_: Mpi, a: &Group, b: &Group, out: Slot<Group>) -> Result {
    publish(a, &a.ranks - &b.ranks, out)
}

pub fn group_incl(_: Mpi, group: &Group, len: Int, ranks: Slice<Int>, out: Slot<Group>) -> Result {
    publish(group, group.select(listed(len, ranks)?)?, out)
}

pub fn group_excl(_: Mpi, group: &Group, len: Int, ranks: Slice<Int>, out: Slot<Group>) -> Result {
    publish(
        group,
        &group.ranks - &group.select(listed(len, ranks)?)?,
        out,
    )
}

pub fn group_range_incl(
    _: Mpi,
    group: &Group,
    len: Int,
    ranges: Slice<[Int; 3]>,
    out: Slot<Group>,
) -> Result {
    publish(group, group.select(expand(len, ranges)?)?, out)
}

pub fn group_range_excl(
    _: Mpi,
    group: &Group,
    len: Int,
    ranges: Slice<[Int; 3]>,
    out: Slot<Group>,
) -> Result {
    publish(
        group,
        &group.ranks - &group.select(expand(len, ranges)?)?,
        out,
    )
}

pub fn group_free(_: Mpi, group: Slot<Group>) -> Result {
    match group.handle() {
        GROUP_EMPTY => group.set_handle(GROUP_NULL),
        _ => group.take().map(drop),
    }
}
