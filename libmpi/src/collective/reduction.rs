//! The collectives that combine data.
//!
//! The order of combining depends only on the arguments, never on timing, and each element of a
//! result is computed by one rank or by the same steps on two. So floating-point results have the
//! same bits on every rank and in every run.

use super::tree::{Radix, Tree};
use super::{FEW, Team, Variant};
use crate::datatype::Data;
use crate::ffi::Address;
use crate::op::Reduction;
use crate::op::kernel::Kernel;
use crate::scratch::Scratch;
use dev_mpi::{Chunks, Fault};
use std::ops::Range;

/// From this length an arriving array is combined where the transport has it, and not copied.
const MIN_FOLDED_BYTES: usize = 2 << 10;
/// Up to this length, two ranks both do all the work of an allreduce.
const MAX_SWAPPED_BYTES: usize = 64 << 10;
/// The same for a few more.
const MAX_SWAPPED_BY_FEW: usize = 4 << 10;
/// Up to this length a message costs its sender less than a further level would cost everyone.
const MAX_WIDE_TREE_BYTES: usize = 8 << 10;
/// Up to so many ranks, a scan goes along a chain, which is the least work.
const MAX_CHAIN: usize = 8;
/// From this length for each rank, more ranks share the work.
const MIN_SHARE_BYTES: usize = 8 << 10;

/// A reduction's checked arguments.
pub struct Operands {
    pub reduction: Reduction,
    /// This rank's array. It is `output` if that is in place.
    pub input: Address,
    pub output: Address,
    pub count: usize,
}

impl Operands {
    #[inline(always)]
    fn data(&self, array: Address) -> Data<'_> {
        self.reduction.data(array, self.count)
    }

    fn scratch(&self, team: &Team) -> (Scratch, Address) {
        self.reduction.datatype.scratch(team.mpi, self.count)
    }

    /// Where `part` of an array begins.
    fn start(&self, array: Address, part: &Range<usize>) -> Address {
        self.reduction.datatype.element(array, part.start as isize)
    }

    fn part(&self, array: Address, part: Range<usize>) -> Data<'_> {
        self.reduction.data(self.start(array, &part), part.len())
    }
}

/// How to combine an array of this rank's with one that arrives.
#[derive(Clone, Copy)]
struct Fold {
    mine: Address,
    out: Address,
    theirs_is_left: bool,
}

impl Fold {
    /// With the arriving array on the right.
    #[inline(always)]
    fn append(mine: Address, out: Address) -> Self {
        let theirs_is_left = false;
        Self {
            mine,
            out,
            theirs_is_left,
        }
    }

    #[inline(always)]
    fn prepend(mine: Address, out: Address) -> Self {
        Self {
            theirs_is_left: true,
            ..Self::append(mine, out)
        }
    }

    /// The left, right and resulting arrays, when `theirs` begins at byte `offset`.
    #[inline(always)]
    fn arrays(self, theirs: Address, offset: isize) -> [Address; 3] {
        let (mine, out) = (self.mine.offset(offset), self.out.offset(offset));
        match self.theirs_is_left {
            true => [theirs, mine, out],
            false => [mine, theirs, out],
        }
    }
}

/// A fold that is done as the chunks arrive.
struct Folding(Fold, Kernel);

impl Chunks for Folding {
    fn produce(&mut self, _: u64, _: &mut [u8]) -> Result<(), Fault> {
        Err(Fault)
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        let [left, right, out] = self.0.arrays(Address::of_source(from), offset as isize);
        self.1(left, right, out, from.len());
        Ok(())
    }
}

impl Team {
    /// Folds in the `count` elements that `rank` sends.
    #[inline(always)]
    fn fold(
        &self,
        reduction: &Reduction,
        rank: usize,
        fold: Fold,
        count: usize,
    ) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let len = reduction.datatype.form.size() * count;
            let (mut theirs, mut scratch) = (fold.out, None);
            match reduction.chunk_kernel() {
                Some(kernel) if len >= MIN_FOLDED_BYTES => {
                    self.receive_into(rank, Box::new(Folding(fold, kernel)).into(), len);
                    return self.arrivals().await;
                }
                Some(_) if fold.out != fold.mine => {}
                _ => {
                    theirs = scratch
                        .insert(reduction.datatype.scratch(self.mpi, count))
                        .1
                }
            }
            self.receive(rank, reduction.data(theirs, count));
            self.arrivals().await;
            reduction.combine(self.mpi, fold.arrays(theirs, 0), count);
        }
    }

    /// Combines up a tree, in the order of the ranks counted from its root. `sum` is where the result
    /// goes on the root, and what other ranks may use for their subtrees'.
    async fn reduce_up(&self, of: &Operands, sum: Option<Address>, tree: Tree<'_>) {
        let (mut partial, mut scratch) = (of.input, None);
        for (child, _) in tree.children() {
            let out = sum.unwrap_or_else(|| scratch.get_or_insert_with(|| of.scratch(self)).1);
            self.fold(&of.reduction, child, Fold::append(partial, out), of.count)
                .await;
            partial = out;
        }
        match (tree.parent(), sum) {
            (Some(parent), _) => self.send(parent, of.data(partial)),
            (None, Some(sum)) if sum != partial => of.data(sum).copy_from(of.data(partial)),
            _ => {}
        }
        self.finish().await;
    }

    /// Gives the result to rank 0, whose tree alone has the ranks in order.
    async fn reduce_in_order(&self, of: &Operands) -> Option<(Scratch, Address)> {
        let sum = (self.rank == 0).then(|| of.scratch(self));
        let tree = Tree::new(self, 0, Radix::Narrow);
        self.reduce_up(of, sum.as_ref().map(|it| it.1), tree).await;
        sum
    }

    /// The tree is the same at every length, as a leaf would not stay to notice a disagreement.
    pub async fn reduce(&self, of: &Operands, root: usize) {
        let output = (self.rank == root).then_some(of.output);
        if of.reduction.commutes || root == 0 {
            let tree = Tree::new(self, root, Radix::Narrow);
            return self.reduce_up(of, output, tree).await;
        }
        let sum = self.reduce_in_order(of).await;
        if let Some((_, sum)) = sum {
            self.send(root, of.data(sum));
        } else if let Some(output) = output {
            self.receive(0, of.data(output));
        }
        self.finish().await;
    }

    #[inline(always)]
    pub fn allreduce(&self, of: &Operands) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let len = of.data(of.input).len;
            if self.size == 2 && len <= MAX_SWAPPED_BYTES {
                self.swap_and_combine(of, 2).await;
            } else {
                Box::pin(self.allreduce_in_general(of, len)).await;
            }
        }
    }

    /// Every rank gets every array, and combines them from the last one down. `size` is the
    /// team's, given apart so that a constant can remove the loops.
    #[inline(always)]
    fn swap_and_combine(&self, of: &Operands, size: usize) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let (mut mine, mut scratch) = (of.input, None);
            if of.input == of.output {
                mine = scratch.insert(of.scratch(self)).1;
                of.data(mine).copy_from(of.data(of.input));
            }
            for distance in 1..size {
                self.send(self.above(distance), of.data(mine));
            }
            let (reduction, out, last) = (&of.reduction, of.output, size - 1);
            let (partner, fold) = if self.rank == last {
                (last - 1, Fold::prepend(mine, out))
            } else if self.rank >= last - 1 {
                (last, Fold::append(mine, out))
            } else {
                self.receive(last, of.data(out));
                self.arrivals().await;
                (last - 1, Fold::prepend(out, out))
            };
            self.fold(reduction, partner, fold, of.count).await;
            for rank in (0..last - 1).rev() {
                if rank == self.rank {
                    reduction.combine(self.mpi, [mine, out, out], of.count);
                } else {
                    (self.fold(reduction, rank, Fold::prepend(out, out), of.count)).await;
                }
            }
            self.finish().await;
        }
    }

    async fn allreduce_in_general(&self, of: &Operands, len: usize) {
        if (3..=FEW).contains(&self.size) && len <= MAX_SWAPPED_BY_FEW {
            return self.swap_and_combine(of, self.size).await;
        }
        if len < MIN_SHARE_BYTES * self.size || !of.reduction.commutes {
            let tree = Tree::new(self, 0, self.choose_radix(len).await);
            self.reduce_up(of, Some(of.output), tree).await;
            return self.pass_down(tree, of.data(of.output)).await;
        }
        self.variant.set(Variant::Rabenseifner);
        let edge = |rank: usize| (of.count as u64 * rank as u64 / self.size as u64) as usize;
        let share = |rank: usize| edge(rank)..edge(rank + 1);
        let mine = of.start(of.output, &share(self.rank));
        self.combine_shares(of, share, mine).await;
        let result = |rank| of.part(of.output, share(rank));
        self.exchange(|_| result(self.rank), result).await;
    }

    /// The quicker tree for arrays of `len` bytes. Up to 5 ranks, both have the same shape.
    async fn choose_radix(&self, len: usize) -> Radix {
        if len <= MAX_WIDE_TREE_BYTES || self.size <= 5 {
            self.variant.set(Variant::Tree);
            return Radix::Wide;
        }
        // Two trees can be stuck with no message between them, so this one starts with one.
        self.variant.set(Variant::NarrowTree);
        self.send(self.above(1), Data::bytes(Address::NULL, 0));
        self.receive(self.below(1), Data::bytes(Address::NULL, 0));
        self.finish().await;
        Radix::Narrow
    }

    /// Combines this rank's share of every rank's input into `out`. The operation must commute.
    async fn combine_shares(
        &self,
        of: &Operands,
        share: impl Fn(usize) -> Range<usize>,
        out: Address,
    ) {
        let mine = share(self.rank);
        let mut partial = of.start(of.input, &mine);
        (self.others()).for_each(|to| self.send(to, of.part(of.input, share(to))));
        for from in (1..self.size).map(|distance| self.below(distance)) {
            (self.fold(&of.reduction, from, Fold::append(partial, out), mine.len())).await;
            partial = out;
        }
        self.finish().await;
        if partial != out {
            (of.reduction.data(out, mine.len())).copy_from(of.part(of.input, mine));
        }
    }

    /// Rank `r` gets the elements from `edges[r]` to `edges[r + 1]` of the result.
    pub async fn reduce_scatter(&self, of: &Operands, edges: &[usize]) {
        let share = |rank: usize| edges[rank]..edges[rank + 1];
        let count = share(self.rank).len();
        let output = of.reduction.data(of.output, count);
        if !of.reduction.commutes || self.prefers_tree(|rank| of.part(of.input, share(rank)).len) {
            self.variant.set(Variant::Tree);
            let sum = self.reduce_in_order(of).await;
            let shares = sum.as_ref().map(|sum| |rank| of.part(sum.1, share(rank)));
            self.scatter(shares, Some(output), 0).await;
        } else if of.input == of.output {
            let (_scratch, sum) = of.reduction.datatype.scratch(self.mpi, count);
            self.combine_shares(of, share, sum).await;
            output.copy_from(of.reduction.data(sum, count));
        } else {
            self.combine_shares(of, share, of.output).await;
        }
    }

    /// Each round doubles the stretch of lower ranks that a rank has combined. A chain is one
    /// round, in which each rank sends after it has received.
    pub async fn scan(&self, of: &Operands, inclusive: bool) {
        let is_chain = self.size <= MAX_CHAIN;
        let (_scratch, spare) = of.scratch(self);
        let scratch = (!inclusive).then(|| of.scratch(self));
        let with_mine = scratch.as_ref().map_or(of.output, |scratch| scratch.1);
        let (mut partial, mut distance) = (of.input, 1);
        let pass_on = |partial, to| (to < self.size).then(|| self.send(to, of.data(partial)));
        while distance < self.size {
            if !is_chain {
                pass_on(partial, self.rank + distance);
            }
            if let Some(from) = self.rank.checked_sub(distance) {
                let is_free = !inclusive && distance == 1 && of.input != of.output;
                let theirs = if is_free { of.output } else { spare };
                let prepend = |to, out| of.reduction.combine(self.mpi, [theirs, to, out], of.count);
                self.receive(from, of.data(theirs));
                self.finish().await;
                if inclusive || self.rank + distance < self.size {
                    prepend(partial, with_mine);
                    partial = with_mine;
                }
                match (inclusive, distance) {
                    (true, _) => {}
                    (false, 1) => of.data(of.output).copy_from(of.data(theirs)),
                    (false, _) => prepend(of.output, of.output),
                }
            }
            if is_chain {
                pass_on(partial, self.rank + 1);
                break;
            }
            distance *= 2;
        }
        if inclusive {
            of.data(of.output).copy_from(of.data(partial));
        }
        self.finish().await;
    }
}
