//! Algorithms that combine data with messages.
//!
//! The order of combining depends only on the arguments, never on timing, and each element of a
//! result is computed by one rank or by the same steps on two. So floating-point results have the
//! same bits on every rank and in every run.

use super::tree::{Radix, Tree};
use super::{Team, Variant};
use crate::datatype::{Data, Items};
use crate::op::Operands;
use crate::op::Side::{self, Left, Right};
use std::cell::OnceCell;
use std::ops::Range;

impl Team {
    /// Combines `mine` with the array that `rank` sends, into `out`.
    async fn fold(
        &self,
        of: Operands<'_>,
        (rank, side): (usize, Side),
        [mine, out]: [&Items<'_>; 2],
    ) {
        let (reduction, len, mut spare) = (of.reduction, out.data().len(), None);
        let theirs = match reduction.chunk_kernel() {
            Some(_) if Self::folds_on_arrival(len) => {
                self.receive_folding(rank, reduction, side, [mine, out]);
                return self.arrivals().await;
            }
            Some(_) if out != mine => *out,
            _ => spare.insert(out.spare(self.mpi)).items(),
        };
        self.receive(rank, theirs.data());
        self.arrivals().await;
        reduction.combine(side.arrange(&theirs, [mine, out]));
    }

    /// Combines `mine` with an array from each other rank, into `out`. It goes from the first rank
    /// up if `in_order`, and otherwise from this one down, so that no rank serves all at once.
    async fn fold_all(&self, of: Operands<'_>, [mine, out]: [Items<'_>; 2], in_order: bool) {
        let (mut mine, mut spare) = (mine, None);
        let rank_at = |at: usize| if in_order { at } else { self.below(at) };
        if self.size == 1 {
            return out.data().copy_from(mine.data());
        } else if rank_at(0) == self.rank {
            self.fold(of, (rank_at(1), Right), [&mine, &out]).await;
        } else if self.rank == 1 {
            self.fold(of, (0, Left), [&mine, &out]).await;
        } else {
            // Its turn comes after `out` has changed, and a user's function would spoil it.
            if mine == out || !of.has_kernel() {
                let copy = spare.insert(mine.spare(self.mpi)).items();
                copy.data().copy_from(mine.data());
                mine = copy;
            }
            self.receive(0, out.data());
            self.arrivals().await;
            self.fold(of, (1, Right), [&out, &out]).await;
        }
        for rank in (2..self.size).map(rank_at) {
            match rank == self.rank {
                true => of.reduction.combine([&out, &mine, &out]),
                false => self.fold(of, (rank, Right), [&out, &out]).await,
            }
        }
    }

    /// Combines up a tree, in the order of the ranks counted from its root. `sum` is where the result
    /// goes on the root, and what other ranks may use for their subtrees'.
    async fn reduce_knomial(&self, of: Operands<'_>, sum: Option<Items<'_>>, tree: Tree<'_>) {
        let (mut partial, spare) = (of.input, OnceCell::new());
        for (child, _) in tree.children() {
            let out = sum.unwrap_or_else(|| spare.get_or_init(|| of.input.spare(self.mpi)).items());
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

    /// The operation must commute, unless the root is rank 0.
    pub(super) async fn reduce_to_root(&self, of: Operands<'_>, root: usize) {
        let output = (self.rank == root).then_some(of.output);
        self.reduce_knomial(of, output, Tree::new(self, root, Radix::Narrow))
            .await;
    }

    /// By way of rank 0, whose tree alone has the ranks in order.
    pub(super) async fn reduce_in_order(&self, of: Operands<'_>, root: usize, radix: Radix) {
        let spare = (self.rank == 0 && root != 0).then(|| of.input.spare(self.mpi));
        let sum = spare.as_ref().map_or(of.output, |it| it.items());
        let tree = Tree::new(self, 0, radix);
        self.reduce_knomial(of, (self.rank == 0).then_some(sum), tree)
            .await;
        if spare.is_some() {
            self.send(root, sum.data());
        } else if self.rank == root && root != 0 {
            self.receive(0, sum.data());
        }
        self.finish().await;
    }

    /// Recursive multiplying in one round: every rank gets every array.
    pub(super) async fn allreduce_recursive_multiplying(&self, of: Operands<'_>) {
        let (mut mine, mut spare) = (of.input, None);
        if of.input == of.output {
            mine = spare.insert(of.input.spare(self.mpi)).items();
            mine.data().copy_from(of.input.data());
        }
        self.others().for_each(|to| self.send(to, mine.data()));
        self.fold_all(of, [mine, of.output], true).await;
        self.finish().await;
    }

    pub(super) async fn allreduce_knomial(&self, of: Operands<'_>, radix: Radix) {
        let tree = Tree::new(self, 0, radix);
        self.reduce_knomial(of, Some(of.output), tree).await;
        self.broadcast_knomial(tree, of.output.data()).await;
    }

    /// Two trees can be stuck with no message between them, so this one starts with one.
    pub(super) async fn allreduce_narrow_knomial(&self, of: Operands<'_>) {
        self.variant.set(Variant::NarrowTree);
        self.send(self.above(1), Data::of(&mut []));
        self.receive(self.below(1), Data::of(&mut []));
        self.finish().await;
        self.allreduce_knomial(of, Radix::Narrow).await;
    }

    /// A reduce-scatter, in which each rank combines one share, and an allgather of the shares.
    pub(super) async fn allreduce_rabenseifner(&self, of: Operands<'_>, in_order: bool) {
        self.variant.set(Variant::Rabenseifner);
        let edge =
            |rank: usize| (of.input.count() as u64 * rank as u64 / self.size as u64) as usize;
        let share = |rank: usize| edge(rank)..edge(rank + 1);
        self.combine_share(of, share, of.output.part(share(self.rank)), in_order)
            .await;
        let result = |rank| of.output.part(share(rank)).data();
        self.alltoall_scattered(|_| result(self.rank), result).await;
    }

    /// Combines this rank's share of every rank's input into `out`.
    async fn combine_share(
        &self,
        of: Operands<'_>,
        share: impl Fn(usize) -> Range<usize>,
        out: Items<'_>,
        in_order: bool,
    ) {
        (self.others()).for_each(|to| self.send(to, of.input.part(share(to)).data()));
        self.fold_all(of, [of.input.part(share(self.rank)), out], in_order)
            .await;
        self.finish().await;
    }

    /// The operation must commute, unless it is `in_order`.
    pub(super) async fn reduce_scatter_pairwise(
        &self,
        of: Operands<'_>,
        edges: &[usize],
        in_order: bool,
    ) {
        let spare = (of.input == of.output).then(|| of.output.spare(self.mpi));
        let sum = spare.as_ref().map_or(of.output, |it| it.items());
        self.combine_share(of, |rank| edges[rank]..edges[rank + 1], sum, in_order)
            .await;
        of.output.data().copy_from(sum.data());
    }

    pub(super) async fn reduce_and_scatter(&self, of: Operands<'_>, edges: &[usize], radix: Radix) {
        let spare = (self.rank == 0).then(|| of.input.spare(self.mpi));
        let sum = spare.as_ref().map(|it| it.items());
        self.reduce_knomial(of, sum, Tree::new(self, 0, radix))
            .await;
        let shares =
            sum.map(|sum| move |rank: usize| sum.part(edges[rank]..edges[rank + 1]).data());
        self.scatter_linear(shares, Some(of.output.data()), 0).await;
    }

    /// Each rank sends after it has received.
    pub(super) async fn scan_linear(&self, of: Operands<'_>, inclusive: bool) {
        let (Operands { input, output, .. }, mut spare) = (of, None);
        let has_next = self.rank + 1 < self.size;
        let sum = match self.rank.checked_sub(1) {
            None => input,
            Some(below) if inclusive => {
                self.fold(of, (below, Left), [&input, &output]).await;
                output
            }
            Some(below) => {
                let sum = spare.insert(input.spare(self.mpi)).items();
                sum.data().copy_from(input.data());
                self.receive(below, output.data());
                self.arrivals().await;
                of.reduction.combine([&output, &sum, &sum]);
                sum
            }
        };
        if has_next {
            self.send(self.rank + 1, sum.data());
        }
        if inclusive {
            output.data().copy_from(sum.data());
        }
        self.finish().await;
    }

    /// Recursive doubling: each round doubles the stretch of lower ranks that a rank has combined.
    pub(super) async fn scan_recursive_doubling(&self, of: Operands<'_>, inclusive: bool) {
        let spare = of.input.spare(self.mpi);
        let scratch = (!inclusive).then(|| of.input.spare(self.mpi));
        let with_mine = scratch.as_ref().map_or(of.output, |it| it.items());
        let (mut partial, mut distance) = (of.input, 1);
        while distance < self.size {
            if self.rank + distance < self.size {
                self.send(self.rank + distance, partial.data());
            }
            if let Some(from) = self.rank.checked_sub(distance) {
                let is_free = !inclusive && distance == 1 && of.input != of.output;
                let theirs = if is_free { of.output } else { spare.items() };
                let prepend = |to, out| of.reduction.combine([&theirs, &to, &out]);
                self.receive(from, theirs.data());
                self.finish().await;
                if inclusive || self.rank + distance < self.size {
                    prepend(partial, with_mine);
                    partial = with_mine;
                }
                match (inclusive, distance) {
                    (true, _) => {}
                    (false, 1) => of.output.data().copy_from(theirs.data()),
                    (false, _) => prepend(of.output, of.output),
                }
            }
            distance *= 2;
        }
        if inclusive {
            of.output.data().copy_from(partial.data());
        }
        self.finish().await;
    }
}
