//! Collectives and reduction operations.

use super::*;
use crate::collective::{Block, Blocks, Team};
use crate::datatype::{Data, Elements};
use crate::op::{Arguments, Op, Reduction, UserFunction};

/// Defines a collective's blocking and non-blocking calls. Their last arguments, the communicator
/// and the request, are added here. The first block checks the others, and the second is awaited.
macro_rules! collectives {
    ($(fn $blocking:ident, $immediate:ident
       ($team:ident $(, $argument:ident: $type:ty $([$len:expr])?)*)
       { $($check:tt)* } then $algorithm:block)*) => {$(calls! {
        fn $blocking(mpi $(, $argument: $type)*, comm: Handle) on comm {
            let $team = &Team::new(mpi, mpi.comms.get(comm)?);
            $($(bind_length!($argument[$len]);)?)*
            $($check)*
            $team.complete($algorithm)
        }

        fn $immediate(mpi $(, $argument: $type)*, comm: Handle, request: Out<Handle>) on comm {
            let team = Team::new(mpi, mpi.comms.get(comm)?);
            #[allow(unused_variables, reason = "a barrier checks nothing")]
            let $team = &team;
            $($(bind_length!($argument[$len]);)?)*
            $($check)*
            request.fill(|| Ok(team.spawn(async move |$team| $algorithm.await)))
        }
    })*};
}

/// What `check` makes of an argument, if it is `used` on this rank.
#[inline(always)]
fn when<T>(used: bool, check: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    used.then(check).transpose()
}

/// This rank's own part, unless it `may_stay` in place and does.
#[inline(always)]
fn own(
    team: &Team,
    (buffer, count, datatype): (Choice, Int, Handle),
    may_stay: bool,
) -> Result<Option<Elements>> {
    when(!(may_stay && buffer.is_in_place()), || {
        team.mpi.elements(buffer, count, datatype)
    })
}

#[inline(always)]
fn blocks(all: &Option<Blocks>) -> Option<impl Block<'_>> {
    all.as_ref().map(Blocks::each)
}

#[inline(always)]
fn data(part: &Option<Elements>) -> Option<Data<'_>> {
    part.as_ref().map(Elements::data)
}

/// Checks a reduce-scatter. Also gives where each rank's share begins, and where the last ends.
fn shares(
    team: &Team,
    buffers: (Choice, Choice),
    count: impl Fn(usize) -> Int,
    datatype: Handle,
    op: Handle,
) -> Result<(Arguments, Vec<usize>)> {
    let mut edges = Vec::with_capacity(team.size + 1);
    edges.push(0_usize);
    for rank in 0..team.size {
        edges.push(edges[rank].saturating_add(natural(count(rank))?));
    }
    let total = Int::try_from(edges[team.size]);
    let total =
        total.map_err(|_| error!(ERR_COUNT, "the counts add up to more than an int holds"))?;
    let counts = (total, Some(count(team.rank)));
    Arguments::new(team.mpi, datatype, op, buffers, counts).map(|of| (of, edges))
}

collectives! {
    fn Barrier, Ibarrier(team) {} then { team.barrier() }

    fn Bcast, Ibcast(team, buffer: Choice, count: Int, datatype: Handle, root: Int) {
        let (buffer, root) = (team.mpi.elements(buffer, count, datatype)?, team.root(root)?);
    } then { team.broadcast(buffer.data(), root) }

    fn Gather, Igather(team, input: Choice, in_count: Int, in_type: Handle,
                       output: Choice, out_count: Int, out_type: Handle, root: Int) {
        let root = team.root(root)?;
        let mine = own(team, (input, in_count, in_type), team.rank == root)?;
        let all = || Blocks::even(team.mpi, team.size, (output, out_count, out_type));
        let all = when(team.rank == root, all)?;
    } then { team.gather(data(&mine), blocks(&all), root, true) }

    fn Gatherv, Igatherv(team, input: Choice, in_count: Int, in_type: Handle, output: Choice,
                         counts: Array<Int>[team.size], at: Array<Int>[team.size], out_type: Handle,
                         root: Int) {
        let root = team.root(root)?;
        let mine = own(team, (input, in_count, in_type), team.rank == root)?;
        let all = || Blocks::varied(team.mpi, (output, counts, at, out_type));
        let all = when(team.rank == root, all)?;
    } then { team.gather(data(&mine), blocks(&all), root, false) }

    fn Scatter, Iscatter(team, input: Choice, in_count: Int, in_type: Handle,
                         output: Choice, out_count: Int, out_type: Handle, root: Int) {
        let root = team.root(root)?;
        let all = || Blocks::even(team.mpi, team.size, (input, in_count, in_type));
        let all = when(team.rank == root, all)?;
        let mine = own(team, (output, out_count, out_type), team.rank == root)?;
    } then { team.scatter(blocks(&all), data(&mine), root, true) }

    fn Scatterv, Iscatterv(team, input: Choice, counts: Array<Int>[team.size],
                           at: Array<Int>[team.size], in_type: Handle, output: Choice,
                           out_count: Int, out_type: Handle, root: Int) {
        let root = team.root(root)?;
        let all = || Blocks::varied(team.mpi, (input, counts, at, in_type));
        let all = when(team.rank == root, all)?;
        let mine = own(team, (output, out_count, out_type), team.rank == root)?;
    } then { team.scatter(blocks(&all), data(&mine), root, false) }

    fn Allgather, Iallgather(team, input: Choice, in_count: Int, in_type: Handle,
                             output: Choice, out_count: Int, out_type: Handle) {
        let mine = own(team, (input, in_count, in_type), true)?;
        let all = Blocks::even(team.mpi, team.size, (output, out_count, out_type))?;
    } then { team.allgather(data(&mine).unwrap_or(all.of(team.rank)), all.each()) }

    fn Allgatherv, Iallgatherv(team, input: Choice, in_count: Int, in_type: Handle, output: Choice,
                               counts: Array<Int>[team.size], at: Array<Int>[team.size],
                               out_type: Handle) {
        let mine = own(team, (input, in_count, in_type), true)?;
        let all = Blocks::varied(team.mpi, (output, counts, at, out_type))?;
    } then { team.allgather(data(&mine).unwrap_or(all.of(team.rank)), all.each()) }

    fn Alltoall, Ialltoall(team, input: Choice, in_count: Int, in_type: Handle,
                           output: Choice, out_count: Int, out_type: Handle) {
        let outgoing = || Blocks::even(team.mpi, team.size, (input, in_count, in_type));
        let outgoing = when(!input.is_in_place(), outgoing)?;
        let incoming = Blocks::even(team.mpi, team.size, (output, out_count, out_type))?;
    } then { team.alltoall(blocks(&outgoing), incoming.each(), true) }

    fn Alltoallv, Ialltoallv(team, input: Choice, in_counts: Array<Int>[team.size],
                             in_at: Array<Int>[team.size], in_type: Handle, output: Choice,
                             out_counts: Array<Int>[team.size], out_at: Array<Int>[team.size],
                             out_type: Handle) {
        let outgoing = || Blocks::varied(team.mpi, (input, in_counts, in_at, in_type));
        let outgoing = when(!input.is_in_place(), outgoing)?;
        let incoming = Blocks::varied(team.mpi, (output, out_counts, out_at, out_type))?;
    } then { team.alltoall(blocks(&outgoing), incoming.each(), false) }

    fn Alltoallw, Ialltoallw(team, input: Choice, in_counts: Array<Int>[team.size],
                             in_at: Array<Int>[team.size], in_types: Array<Handle>[team.size],
                             output: Choice, out_counts: Array<Int>[team.size],
                             out_at: Array<Int>[team.size], out_types: Array<Handle>[team.size]) {
        let outgoing = || Blocks::mixed(team.mpi, (input, in_counts, in_at, in_types));
        let outgoing = when(!input.is_in_place(), outgoing)?;
        let incoming = Blocks::mixed(team.mpi, (output, out_counts, out_at, out_types))?;
    } then { team.alltoall(blocks(&outgoing), incoming.each(), false) }

    fn Neighbor_allgather, Ineighbor_allgather(team, input: Choice, in_count: Int, in_type: Handle,
                                               output: Choice, out_count: Int, out_type: Handle) {
        let (degree, mine) = (team.degree()?, team.mpi.elements(input, in_count, in_type)?);
        let incoming = Blocks::even(team.mpi, degree, (output, out_count, out_type))?;
    } then { team.neighbour_alltoall_linear(|_| mine.data(), &incoming) }

    fn Neighbor_allgatherv, Ineighbor_allgatherv(team, input: Choice, in_count: Int,
                                                 in_type: Handle, output: Choice,
                                                 counts: Array<Int>[team.degree()?],
                                                 at: Array<Int>[team.degree()?], out_type: Handle) {
        let mine = team.mpi.elements(input, in_count, in_type)?;
        let incoming = Blocks::varied(team.mpi, (output, counts, at, out_type))?;
    } then { team.neighbour_alltoall_linear(|_| mine.data(), &incoming) }

    fn Neighbor_alltoall, Ineighbor_alltoall(team, input: Choice, in_count: Int, in_type: Handle,
                                             output: Choice, out_count: Int, out_type: Handle) {
        let outgoing = Blocks::even(team.mpi, team.degree()?, (input, in_count, in_type))?;
        let incoming = Blocks::even(team.mpi, team.degree()?, (output, out_count, out_type))?;
    } then { team.neighbour_alltoall_linear(|side| outgoing.of(side), &incoming) }

    fn Neighbor_alltoallv, Ineighbor_alltoallv(team, input: Choice,
                                               in_counts: Array<Int>[team.degree()?],
                                               in_at: Array<Int>[team.degree()?], in_type: Handle,
                                               output: Choice, counts: Array<Int>[team.degree()?],
                                               at: Array<Int>[team.degree()?], out_type: Handle) {
        let outgoing = Blocks::varied(team.mpi, (input, in_counts, in_at, in_type))?;
        let incoming = Blocks::varied(team.mpi, (output, counts, at, out_type))?;
    } then { team.neighbour_alltoall_linear(|side| outgoing.of(side), &incoming) }

    fn Neighbor_alltoallw, Ineighbor_alltoallw(team, input: Choice,
                                               in_counts: Array<Int>[team.degree()?],
                                               in_at: Array<Aint>[team.degree()?],
                                               in_types: Array<Handle>[team.degree()?],
                                               output: Choice, counts: Array<Int>[team.degree()?],
                                               at: Array<Aint>[team.degree()?],
                                               out_types: Array<Handle>[team.degree()?]) {
        let outgoing = Blocks::mixed(team.mpi, (input, in_counts, in_at, in_types))?;
        let incoming = Blocks::mixed(team.mpi, (output, counts, at, out_types))?;
    } then { team.neighbour_alltoall_linear(|side| outgoing.of(side), &incoming) }

    fn Reduce, Ireduce(team, input: Choice, output: Choice, count: Int, datatype: Handle,
                       op: Handle, root: Int) {
        let root = team.root(root)?;
        let results = (team.rank == root).then_some(count);
        let of = Arguments::new(team.mpi, datatype, op, (input, output), (count, results))?;
    } then { team.reduce(of.operands(), root) }

    fn Allreduce, Iallreduce(team, input: Choice, output: Choice, count: Int, datatype: Handle,
                             op: Handle) {
        let of = Arguments::new(team.mpi, datatype, op, (input, output), (count, Some(count)))?;
    } then { team.allreduce(of.operands()) }

    fn Reduce_scatter, Ireduce_scatter(team, input: Choice, output: Choice,
                                       counts: Array<Int>[team.size], datatype: Handle,
                                       op: Handle) {
        let counts = counts.cells()?;
        let (of, edges) = shares(team, (input, output), |rank| counts[rank].get(), datatype, op)?;
    } then { team.reduce_scatter(of.operands(), &edges) }

    fn Reduce_scatter_block, Ireduce_scatter_block(team, input: Choice, output: Choice,
                                                   count: Int, datatype: Handle, op: Handle) {
        let (of, edges) = shares(team, (input, output), |_| count, datatype, op)?;
    } then { team.reduce_scatter(of.operands(), &edges) }

    fn Scan, Iscan(team, input: Choice, output: Choice, count: Int, datatype: Handle,
                   op: Handle) {
        let of = Arguments::new(team.mpi, datatype, op, (input, output), (count, Some(count)))?;
    } then { team.scan(of.operands(), true) }

    fn Exscan, Iexscan(team, input: Choice, output: Choice, count: Int, datatype: Handle,
                       op: Handle) {
        let results = if team.rank == 0 { 0 } else { count };
        let of = Arguments::new(team.mpi, datatype, op, (input, output), (count, Some(results)))?;
    } then { team.scan(of.operands(), false) }
}

calls! {
    fn Op_create(mpi, function: Option<UserFunction>, commutes: Int, op: Out<Handle>) {
        ensure!(function.is_some(), ERR_ARG, "the function is null");
        op.set(mpi.ops.add(Op { function, commutes: commutes != 0 }))
    }

    fn Op_free(mpi, op: Out<Handle>) {
        mpi.ops.remove(op.get()?)?;
        op.set(OP_NULL)
    }

    fn Op_commutative(mpi, op: Handle, commutes: Out<Int>) {
        commutes.set(mpi.ops.get(op)?.commutes.into())
    }

    fn Reduce_local(mpi, left: Choice, right: Choice, count: Int, datatype: Handle, op: Handle) {
        let (reduction, of) = (Reduction::new(mpi, datatype, op)?, mpi.datatypes.get(datatype)?);
        let (left, right) = (of.check(left, count)?, of.check(right, count)?);
        reduction.combine(mpi, [&left, &right, &right]);
        Ok(())
    }
}
