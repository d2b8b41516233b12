//! Collectives. One function serves the blocking, non-blocking and persistent forms of each.
//!
//! Each makes its team before it checks its buffers. A rank whose arguments are refused then still
//! agrees with the others on the number of the next collective.

use super::prelude::*;
use crate::blocks::{BlockBuffer, operands};
pub use crate::blocks::{even, mixed, varied};
use mpi_core::{Block, Blocks, Data, Team};

/// How a collective runs.
pub trait Form {
    /// What to do if it does not block.
    fn later(self) -> Option<Later>;
}

pub struct Blocking;

pub enum Later {
    Now(Out<RequestHandle>),
    AtEachStart(Out<RequestHandle>),
}

impl Form for Blocking {
    #[inline(always)]
    fn later(self) -> Option<Later> {
        None
    }
}

impl Form for Later {
    #[inline(always)]
    fn later(self) -> Option<Later> {
        Some(self)
    }
}

impl Later {
    fn run(self, team: Team, algorithm: impl AsyncFn(&Team) + 'static) -> Result {
        match self {
            Self::Now(request) => request.set(team.spawn(algorithm)),
            Self::AtEachStart(request) => {
                let duplicate = team.comm.duplicate(team.mpi)?;
                request.set(Team::persistent(team.mpi, &team.comm, duplicate, algorithm))
            }
        }
    }
}

/// Runs an algorithm of `team` in a form. It is a macro because an async closure cannot ask to be
/// inlined, which a short blocking collective needs.
macro_rules! run {
    ($form:ident, $team:ident.$($algorithm:tt)*) => {
        match $form.later() {
            None => $team.complete($team.$($algorithm)*),
            Some(later) => later.run($team, async move |$team| $team.$($algorithm)*.await),
        }
    };
}

/// What `check` makes of an argument, if it is `used` on this rank.
#[inline(always)]
fn when<T>(used: bool, check: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    match used {
        true => check().map(Some),
        false => Ok(None),
    }
}

#[inline(always)]
fn root_of(team: &Team, root: Int) -> Result<usize> {
    team.root(match root {
        ROOT if team.comm.is_inter() => Team::THIS_RANK,
        PROC_NULL if team.comm.is_inter() => Team::THIS_GROUP,
        _ => root as usize,
    })
}

/// Whether an argument `is_in_place`, which it cannot be between two groups.
#[inline(always)]
fn stays(team: &Team, is_in_place: bool) -> Result<bool> {
    ensure!(
        !(is_in_place && team.comm.is_inter()),
        Buffer,
        "MPI_IN_PLACE is not allowed on an inter-communicator"
    );
    Ok(is_in_place)
}

/// This rank's own part, unless it has none, or is the root and leaves it in place.
#[inline(always)]
fn own(mpi: Mpi, team: &Team, buffer: Buffer, root: usize) -> Result<Option<Elements>> {
    let stays = team.is_root(root) && buffer.is_in_place();
    when(
        team.has_part(root) && !stays,
        #[inline(always)]
        || buffer.check(mpi),
    )
}

#[inline(always)]
fn blocks(all: &Option<Blocks>) -> Option<impl Block<'_>> {
    all.as_ref().map(Blocks::each)
}

#[inline(always)]
fn data(part: &Option<Elements>) -> Option<Data<'_>> {
    part.as_ref().map(Elements::data)
}

#[inline(always)]
pub fn barrier(mpi: Mpi, comm: &Rc<Comm>, form: impl Form) -> Result {
    let team = Team::new(mpi, comm.clone());
    run!(form, team.barrier())
}

/// What a rank gives for a buffer that means nothing there: in the root's group, beside the root.
#[inline(always)]
fn unless_idle(buffer: Buffer, root: usize) -> Buffer {
    match root {
        Team::THIS_GROUP => buffer.emptied(UNSIGNED_CHAR),
        _ => buffer,
    }
}

#[inline(always)]
pub fn bcast(mpi: Mpi, buffer: Buffer, root: Int, comm: &Rc<Comm>, form: impl Form) -> Result {
    let team = Team::new(mpi, comm.clone());
    let root = root_of(&team, root)?;
    let buffer = unless_idle(buffer, root).check(mpi)?;
    run!(form, team.broadcast(buffer.data(), root))
}

#[inline(always)]
pub fn gather(
    mpi: Mpi,
    input: Buffer,
    output: BlockBuffer,
    root: Int,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let team = Team::new(mpi, comm.clone());
    let (root, are_even) = (root_of(&team, root)?, output.is_even());
    let mine = own(mpi, &team, input, root)?;
    let all = when(
        team.is_root(root),
        #[inline(always)]
        || output.check(mpi),
    )?;
    run!(form, team.gather(data(&mine), blocks(&all), root, are_even))
}

#[inline(always)]
pub fn scatter(
    mpi: Mpi,
    input: BlockBuffer,
    output: Buffer,
    root: Int,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let team = Team::new(mpi, comm.clone());
    let (root, are_even) = (root_of(&team, root)?, input.is_even());
    let all = when(
        team.is_root(root),
        #[inline(always)]
        || input.check(mpi),
    )?;
    let mine = own(mpi, &team, output, root)?;
    run!(
        form,
        team.scatter(blocks(&all), data(&mine), root, are_even)
    )
}

#[inline(always)]
pub fn allgather(
    mpi: Mpi,
    input: Buffer,
    output: BlockBuffer,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let team = Team::new(mpi, comm.clone());
    let mine = when(
        !stays(&team, input.is_in_place())?,
        #[inline(always)]
        || input.check(mpi),
    )?;
    let (all, rank) = (output.check(mpi)?, team.rank);
    run!(
        form,
        team.allgather(data(&mine).unwrap_or_else(|| all.of(rank)), all.each())
    )
}

#[inline(always)]
pub fn alltoall(
    mpi: Mpi,
    input: BlockBuffer,
    output: BlockBuffer,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let team = Team::new(mpi, comm.clone());
    let outgoing = when(
        !stays(&team, input.is_in_place())?,
        #[inline(always)]
        || input.check(mpi),
    )?;
    ensure!(
        !input.aliases(&output),
        Buffer,
        "the two buffers are one: use MPI_IN_PLACE"
    );
    let (incoming, are_even) = (output.check(mpi)?, output.is_even());
    run!(
        form,
        team.alltoall(blocks(&outgoing), incoming.each(), are_even)
    )
}

pub fn sources(comm: &Comm) -> Result<usize> {
    Ok(comm.neighbours()?[0].degree)
}

pub fn destinations(comm: &Comm) -> Result<usize> {
    Ok(comm.neighbours()?[1].degree)
}

pub fn neighbor_allgather(
    mpi: Mpi,
    input: Buffer,
    output: BlockBuffer,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let team = Team::new(mpi, comm.clone());
    let (mine, incoming) = (input.check(mpi)?, output.check(mpi)?);
    run!(
        form,
        team.neighbour_alltoall_linear(|_| mine.data(), &incoming)
    )
}

pub fn neighbor_alltoall(
    mpi: Mpi,
    input: BlockBuffer,
    output: BlockBuffer,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let team = Team::new(mpi, comm.clone());
    let (outgoing, incoming) = (input.check(mpi)?, output.check(mpi)?);
    run!(
        form,
        team.neighbour_alltoall_linear(outgoing.each(), &incoming)
    )
}

#[inline(always)]
pub fn reduce(
    mpi: Mpi,
    input: Buffer,
    output: Buffer,
    op: Handle,
    root: Int,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let team = Team::new(mpi, comm.clone());
    let root = root_of(&team, root)?;
    let (input, op) = match root {
        Team::THIS_GROUP => (unless_idle(input, root), BOR),
        Team::THIS_RANK => (input.emptied(input.parts().2), op),
        _ => (input, op),
    };
    let of = operands(mpi, op, input, team.is_root(root).then_some(output))?;
    run!(form, team.reduce(of.operands(), root))
}

#[inline(always)]
pub fn allreduce(
    mpi: Mpi,
    input: Buffer,
    output: Buffer,
    op: Handle,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let team = Team::new(mpi, comm.clone());
    stays(&team, input.is_in_place())?;
    let of = operands(mpi, op, input, Some(output))?;
    run!(form, team.allreduce(of.operands()))
}

#[inline(always)]
pub fn scan(
    mpi: Mpi,
    is_inclusive: bool,
    input: Buffer,
    output: Buffer,
    op: Handle,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let team = Team::new(mpi, comm.clone());
    let output = match is_inclusive || team.rank > 0 {
        true => output,
        false => output.emptied(output.parts().2),
    };
    let of = operands(mpi, op, input, Some(output))?;
    run!(form, team.scan(of.operands(), is_inclusive))
}

/// How many ranks share the result of a reduce-scatter.
pub fn members(comm: &Comm) -> usize {
    comm.local_group().size()
}

pub fn sum(counts: Counts) -> Result<i64> {
    Ok(counts.iter()?.fold(0, i64::saturating_add))
}

pub fn share(counts: Counts, comm: &Comm) -> Result<i64> {
    Ok(counts.iter()?.nth(comm.rank).expect("each member has one"))
}

#[inline(always)]
pub fn times(count: impl Into<i64>, comm: &Comm) -> i64 {
    count.into().saturating_mul(members(comm) as i64)
}

#[inline(always)]
fn reduce_to_shares(
    mpi: Mpi,
    (input, output, op): (Buffer, Buffer, Handle),
    counts: impl Iterator<Item = i64>,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let team = Team::new(mpi, comm.clone());
    stays(&team, input.is_in_place())?;
    // Where each rank's share begins, and where the last ends.
    let mut edges = Vec::with_capacity(members(comm) + 1);
    edges.push(0_usize);
    for (rank, count) in counts.enumerate() {
        edges.push(edges[rank].saturating_add(natural(count)?));
    }
    let of = operands(mpi, op, input, Some(output))?;
    run!(form, team.reduce_scatter(of.operands(), &edges))
}

pub fn reduce_scatter(
    mpi: Mpi,
    input: Buffer,
    output: Buffer,
    counts: Counts,
    op: Handle,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    reduce_to_shares(mpi, (input, output, op), counts.iter()?, comm, form)
}

pub fn reduce_scatter_block(
    mpi: Mpi,
    input: Buffer,
    output: Buffer,
    op: Handle,
    comm: &Rc<Comm>,
    form: impl Form,
) -> Result {
    let counts = std::iter::repeat_n(output.parts().1, members(comm));
    reduce_to_shares(mpi, (input, output, op), counts, comm, form)
}
