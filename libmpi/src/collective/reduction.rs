//! The collectives that combine data.
//!
//! The order of combining depends only on the arguments, never on timing, and each element of a
//! result is computed by one rank or by the same steps on two. So floating-point results have the
//! same bits on every rank and in every run.

use super::tree::{Radix, Tree};
use super::{FEW, Team, Variant};
use crate::datatype::{Data, Items, Spare};
use crate::op::Operands;
use crate::op::Side::{self, Left, Right};
use std::cell::OnceCell;
use std::ops::Range;

/// From this length an arriving array is combined where the transport has it, and not copied.
const MIN_FOLDED_BYTES: usize = 2 << 10;
/// Up to this length, two ranks both do all the work of an allreduce.
const MAX_DIRECT_BYTES_FOR_TWO: usize = 64 << 10;
/// The same for a few more.
const MAX_DIRECT_BYTES_FOR_FEW: usize = 4 << 10;
/// Up to this length a message costs its sender less than a further level would cost everyone.
const MAX_WIDE_TREE_BYTES: usize = 8 << 10;
/// Up to so many ranks, a scan is linear, which is the least work.
const MAX_LINEAR_SCAN_RANKS: usize = 8;
/// From this length for each rank, more ranks share the work.
const MIN_RABENSEIFNER_BYTES: usize = 8 << 10;

impl Team {
    /// Combines `mine` with the array that `rank` sends, into `out`.
    #[inline(always)]
    fn fold(
        &self,
        of: &Operands,
        (rank, side): (usize, Side),
        [mine, out]: [&Items<'_>; 2],
    ) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let (reduction, len, mut spare) = (of.reduction(), out.data().len(), None);
            let theirs = match reduction.chunk_kernel() {
                Some(_) if len >= MIN_FOLDED_BYTES => {
                    self.receive_into(rank, reduction.folding(side, [mine, out]), len);
                    return self.arrivals().await;
                }
                Some(_) if out != mine => *out,
                _ => spare.insert(out.spare(self.mpi)).items(),
            };
            self.receive(rank, theirs.data());
            self.arrivals().await;
            reduction.combine(self.mpi, side.arrange(&theirs, [mine, out]));
        }
    }

    /// Combines up a tree, in the order of the ranks counted from its root. `sum` is where the result
    /// goes on the root, and what other ranks may use for their subtrees'.
    async fn reduce_knomial(&self, of: &Operands, sum: Option<Items<'_>>, tree: Tree<'_>) {
        let (mut partial, spare) = (of.input(), OnceCell::new());
        for (child, _) in tree.children() {
            let out =
                sum.unwrap_or_else(|| spare.get_or_init(|| of.input().spare(self.mpi)).items());
            self.fold(of, (child, Right), [&partial, &out]).await;
            partial = out;
        }
        match (tree.parent(), sum) {
            (Some(parent), _) => self.send(parent, partial.data()),
            (None, Some(sum)) if sum != partial => sum.data().copy_from(partial.data()),
            _ => {}
        }
        self.finish().await;
    }

    /// Gives the result to rank 0, whose tree alone has the ranks in order.
    async fn reduce_in_order<'a>(&self, of: &'a Operands) -> Option<Spare<'a>> {
        let sum = (self.rank == 0).then(|| of.input().spare(self.mpi));
        let tree = Tree::new(self, 0, Radix::Narrow);
        self.reduce_knomial(of, sum.as_ref().map(Spare::items), tree)
            .await;
        sum
    }

    /// The tree is the same at every length, as a leaf would not stay to notice a disagreement.
    pub async fn reduce(&self, of: &Operands, root: usize) {
        let output = (self.rank == root).then_some(of.output());
        if of.reduction().commutes || root == 0 {
            let tree = Tree::new(self, root, Radix::Narrow);
            return self.reduce_knomial(of, output, tree).await;
        }
        let sum = self.reduce_in_order(of).await;
        if let Some(sum) = &sum {
            self.send(root, sum.items().data());
        } else if let Some(output) = output {
            self.receive(0, output.data());
        }
        self.finish().await;
    }

    #[inline(always)]
    pub fn allreduce(&self, of: &Operands) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let len = of.input().data().len();
            if self.size == 2 && len <= MAX_DIRECT_BYTES_FOR_TWO {
                self.allreduce_recursive_multiplying(of, 2).await;
            } else {
                Box::pin(self.allreduce_auto(of, len)).await;
            }
        }
    }

    /// Recursive multiplying in one round: every rank gets every array, and combines them from the
    /// last one down. `size` is the team's, given apart so that a constant can remove the loops.
    #[inline(always)]
    fn allreduce_recursive_multiplying(
        &self,
        of: &Operands,
        size: usize,
    ) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let (mut mine, mut spare) = (of.input(), None);
            if of.input() == of.output() {
                mine = spare.insert(of.input().spare(self.mpi)).items();
                mine.data().copy_from(of.input().data());
            }
            for distance in 1..size {
                self.send(self.above(distance), mine.data());
            }
            let (reduction, out, last) = (of.reduction(), of.output(), size - 1);
            let (partner, first) = if self.rank == last {
                ((last - 1, Left), &mine)
            } else if self.rank >= last - 1 {
                ((last, Right), &mine)
            } else {
                self.receive(last, out.data());
                self.arrivals().await;
                ((last - 1, Left), &out)
            };
            self.fold(of, partner, [first, &out]).await;
            for rank in (0..last - 1).rev() {
                if rank == self.rank {
                    reduction.combine(self.mpi, [&mine, &out, &out]);
                } else {
                    self.fold(of, (rank, Left), [&out, &out]).await;
                }
            }
            self.finish().await;
        }
    }

    /// Chooses the algorithm for all but the shortest case, which `allreduce` keeps inline.
    async fn allreduce_auto(&self, of: &Operands, len: usize) {
        if (3..=FEW).contains(&self.size) && len <= MAX_DIRECT_BYTES_FOR_FEW {
            self.allreduce_recursive_multiplying(of, self.size).await;
        } else if len >= MIN_RABENSEIFNER_BYTES * self.size && of.reduction().commutes {
            self.allreduce_rabenseifner(of).await;
        } else {
            let tree = Tree::new(self, 0, self.choose_radix(len).await);
            self.reduce_knomial(of, Some(of.output()), tree).await;
            self.broadcast_knomial(tree, of.output().data()).await;
        }
    }

    /// A reduce-scatter, in which each rank combines one share, and an allgather of the shares.
    async fn allreduce_rabenseifner(&self, of: &Operands) {
        self.variant.set(Variant::Rabenseifner);
        let edge =
            |rank: usize| (of.input().count() as u64 * rank as u64 / self.size as u64) as usize;
        let share = |rank: usize| edge(rank)..edge(rank + 1);
        let mine = of.output().part(share(self.rank));
        self.reduce_scatter_pairwise(of, share, mine).await;
        let result = |rank| of.output().part(share(rank)).data();
        self.alltoall_scattered(|_| result(self.rank), result).await;
    }

    /// The quicker tree for arrays of `len` bytes. Up to 5 ranks, both have the same shape.
    async fn choose_radix(&self, len: usize) -> Radix {
        if len <= MAX_WIDE_TREE_BYTES || self.size <= 5 {
            self.variant.set(Variant::Tree);
            return Radix::Wide;
        }
        // Two trees can be stuck with no message between them, so this one starts with one.
        self.variant.set(Variant::NarrowTree);
        self.send(self.above(1), Data::of(&mut []));
        self.receive(self.below(1), Data::of(&mut []));
        self.finish().await;
        Radix::Narrow
    }

    /// Combines this rank's share of every rank's input into `out`. The operation must commute.
    async fn reduce_scatter_pairwise(
        &self,
        of: &Operands,
        share: impl Fn(usize) -> Range<usize>,
        out: Items<'_>,
    ) {
        let mut partial = of.input().part(share(self.rank));
        (self.others()).for_each(|to| self.send(to, of.input().part(share(to)).data()));
        for from in (1..self.size).map(|distance| self.below(distance)) {
            self.fold(of, (from, Right), [&partial, &out]).await;
            partial = out;
        }
        self.finish().await;
        if partial != out {
            out.data().copy_from(partial.data());
        }
    }

    /// Rank `r` gets the elements from `edges[r]` to `edges[r + 1]` of the result.
    pub async fn reduce_scatter(&self, of: &Operands, edges: &[usize]) {
        let share = |rank: usize| edges[rank]..edges[rank + 1];
        let output = of.output().data();
        if !of.reduction().commutes
            || self.prefers_tree(|rank| of.input().part(share(rank)).data().len())
        {
            self.variant.set(Variant::Tree);
            let sum = self.reduce_in_order(of).await;
            let shares = sum
                .as_ref()
                .map(|sum| |rank| sum.items().part(share(rank)).data());
            self.scatter_linear(shares, Some(output), 0).await;
        } else if of.input() == of.output() {
            let sum = of.output().spare(self.mpi);
            self.reduce_scatter_pairwise(of, share, sum.items()).await;
            output.copy_from(sum.items().data());
        } else {
            self.reduce_scatter_pairwise(of, share, of.output()).await;
        }
    }

    /// Recursive doubling: each round doubles the stretch of lower ranks that a rank has combined.
    /// A linear scan is one round, in which each rank sends after it has received.
    pub async fn scan_recursive_doubling(&self, of: &Operands, inclusive: bool) {
        let is_linear = self.size <= MAX_LINEAR_SCAN_RANKS;
        let spare = of.input().spare(self.mpi);
        let scratch = (!inclusive).then(|| of.input().spare(self.mpi));
        let with_mine = scratch.as_ref().map_or(of.output(), Spare::items);
        let (mut partial, mut distance) = (of.input(), 1);
        let pass_on = |partial: Items, to| (to < self.size).then(|| self.send(to, partial.data()));
        while distance < self.size {
            if !is_linear {
                pass_on(partial, self.rank + distance);
            }
            if let Some(from) = self.rank.checked_sub(distance) {
                let is_free = !inclusive && distance == 1 && of.input() != of.output();
                let theirs = if is_free { of.output() } else { spare.items() };
                let prepend = |to, out| of.reduction().combine(self.mpi, [&theirs, &to, &out]);
                self.receive(from, theirs.data());
                self.finish().await;
                if inclusive || self.rank + distance < self.size {
                    prepend(partial, with_mine);
                    partial = with_mine;
                }
                match (inclusive, distance) {
                    (true, _) => {}
                    (false, 1) => of.output().data().copy_from(theirs.data()),
                    (false, _) => prepend(of.output(), of.output()),
                }
            }
            if is_linear {
                pass_on(partial, self.rank + 1);
                break;
            }
            distance *= 2;
        }
        if inclusive {
            of.output().data().copy_from(partial.data());
        }
        self.finish().await;
    }
}
