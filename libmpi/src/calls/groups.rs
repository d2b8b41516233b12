//! Groups.

use super::*;
use crate::group::{Group, Ranks};

fn publish(mpi: Mpi, ranks: Ranks, handle: Out<Handle>) -> Result {
    handle.fill(|| match ranks.is_empty() {
        true => Ok(GROUP_EMPTY),
        false => Ok(mpi.groups.add(Group { ranks })),
    })
}

/// The ranks in triples of first, last and stride.
fn expand(ranges: Slice<[Int; 3]>) -> Result<impl Iterator<Item = Int>> {
    let ranges = ranges.read()?.into_iter().map(|range| {
        let [first, last, stride] = range.map(i64::from);
        let arrives = stride != 0 && (last - first) * stride.signum() >= 0;
        ensure!(
            arrives,
            ERR_ARG,
            "steps of {stride} do not lead from {first} to {last}"
        );
        Ok((0..=(last - first) / stride).map(move |index| (first + index * stride) as Int))
    });
    Ok(ranges.collect::<Result<Vec<_>>>()?.into_iter().flatten())
}

calls! {
    fn Group_size(mpi, group: Handle, size: Out<Int>) {
        size.set(mpi.groups.get(group)?.size())
    }

    fn Group_rank(mpi, group: Handle, rank: Out<Int>) {
        rank.set(mpi.groups.get(group)?.rank_of(mpi.rank))
    }

    fn Group_translate_ranks(mpi, from: Handle, count: Int, ranks: Array<Int>[count], to: Handle,
                             translated: Array<Int>[count]) {
        let (from, to) = (mpi.groups.get(from)?, mpi.groups.get(to)?);
        let ranks = ranks.read()?.into_iter().map(|rank| match rank {
            PROC_NULL => Ok(PROC_NULL),
            _ => Ok(to.rank_of(from.member(rank)?)),
        });
        translated.write(&ranks.collect::<Result<Vec<_>>>()?)
    }

    fn Group_compare(mpi, a: Handle, b: Handle, result: Out<Int>) {
        result.set(mpi.groups.get(a)?.compare(&*mpi.groups.get(b)?))
    }

    fn Group_union(mpi, a: Handle, b: Handle, out: Out<Handle>) {
        publish(mpi, &mpi.groups.get(a)?.ranks | &mpi.groups.get(b)?.ranks, out)
    }

    fn Group_intersection(mpi, a: Handle, b: Handle, out: Out<Handle>) {
        publish(mpi, &mpi.groups.get(a)?.ranks & &mpi.groups.get(b)?.ranks, out)
    }

    fn Group_difference(mpi, a: Handle, b: Handle, out: Out<Handle>) {
        publish(mpi, &mpi.groups.get(a)?.ranks - &mpi.groups.get(b)?.ranks, out)
    }

    fn Group_incl(mpi, group: Handle, count: Int, ranks: Array<Int>[count], out: Out<Handle>) {
        publish(mpi, mpi.groups.get(group)?.select(ranks.read()?)?, out)
    }

    fn Group_excl(mpi, group: Handle, count: Int, ranks: Array<Int>[count], out: Out<Handle>) {
        let group = mpi.groups.get(group)?;
        publish(mpi, &group.ranks - &group.select(ranks.read()?)?, out)
    }

    fn Group_range_incl(mpi, group: Handle, count: Int, ranges: Array<[Int; 3]>[count],
                        out: Out<Handle>) {
        publish(mpi, mpi.groups.get(group)?.select(expand(ranges)?)?, out)
    }

    fn Group_range_excl(mpi, group: Handle, count: Int, ranges: Array<[Int; 3]>[count],
                        out: Out<Handle>) {
        let group = mpi.groups.get(group)?;
        publish(mpi, &group.ranks - &group.select(expand(ranges)?)?, out)
    }

    fn Group_free(mpi, group: Out<Handle>) {
        if group.get()? != GROUP_EMPTY {
            mpi.groups.remove(group.get()?)?;
        }
        group.set(GROUP_NULL)
    }
}
