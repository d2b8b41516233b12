//! The collectives that only move data. A rank's own part is `None` when it is in place.

use super::tree::{Radix, Tree};
use super::{Blocks, FEW, Team, Variant};
use crate::datatype::Data;
use crate::error::Result;
use crate::ffi::Int;
use crate::grid::neighbour;
use crate::scratch::Scratch;
use std::ops::Range;
use zerocopy::{FromBytes, IntoBytes};

/// An all-to-all has transfers with this many ranks in flight at once.
const WINDOW: usize = 32;
/// See [`Team::prefers_tree`].
const MIN_BLOCK_BYTES: usize = 2 << 10;

impl Team {
    /// K-dissemination among a few ranks, and otherwise up and down a k-nomial tree. Its messages
    /// hold a byte, because an empty one tells of an error.
    #[inline(always)]
    pub fn barrier(&self) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let mut bytes = [0_u8; FEW];
            if self.size <= FEW {
                return self.barrier_k_dissemination(&mut bytes).await;
            }
            let tokens = Data::of(&mut bytes);
            let token = |index: usize| tokens.part(index..index + 1);
            let tree = Tree::new(self, 0, Radix::Wide);
            for (child, _) in tree.children() {
                self.receive(child, token(0));
                self.finish().await;
            }
            if let Some(parent) = tree.parent() {
                self.send(parent, token(1));
            }
            self.broadcast_knomial(tree, token(0)).await;
        }
    }

    /// A k-dissemination barrier of one round, with a byte for each rank. As no message overtakes
    /// another, all that any rank sent before the barrier has arrived after it.
    #[inline(always)]
    fn barrier_k_dissemination(&self, bytes: &mut [u8]) -> impl Future<Output = ()> {
        let tokens = Data::of(bytes);
        let token = |rank: usize| tokens.part(rank..rank + 1);
        for to in self.others() {
            self.send(to, token(self.rank));
        }
        for from in self.others() {
            self.receive(from, token(from));
        }
        self.finish()
    }

    /// The tree is the same at every length, so ranks that disagree on that fail and do not hang.
    #[inline(always)]
    pub fn broadcast(&self, data: Data<'_>, root: usize) -> impl Future<Output = ()> {
        self.broadcast_knomial(Tree::new(self, root, Radix::Narrow), data)
    }

    /// The largest subtrees are served first and alone, as they have the most still to do.
    #[inline(always)]
    pub(super) fn broadcast_knomial(
        &self,
        tree: Tree<'_>,
        data: Data<'_>,
    ) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            if let Some(parent) = tree.parent() {
                self.receive(parent, data);
                self.finish().await;
            }
            for level in tree.levels().rev() {
                for (child, _) in level {
                    self.send(child, data);
                }
                self.finish().await;
            }
        }
    }

    /// Only the root has `all`.
    pub async fn gather_linear(&self, mine: Option<Data<'_>>, all: Option<&Blocks>, root: usize) {
        if let Some(all) = all {
            self.others()
                .for_each(|rank| self.receive(rank, all.of(rank)));
            mine.inspect(|&mine| self.copy(all.of(root), mine));
        } else if let Some(mine) = mine {
            self.send(root, mine);
        }
        self.finish().await;
    }

    /// Only the root has `all`.
    pub async fn scatter_linear<'a>(
        &self,
        all: Option<impl Fn(usize) -> Data<'a>>,
        mine: Option<Data<'_>>,
        root: usize,
    ) {
        if let Some(all) = all {
            self.others().for_each(|rank| self.send(rank, all(rank)));
            mine.inspect(|&mine| self.copy(mine, all(root)));
        } else if let Some(mine) = mine {
            self.receive(root, mine);
        }
        self.finish().await;
    }

    #[inline(always)]
    pub fn allgather<'a>(
        &self,
        mine: Option<Data<'a>>,
        all: impl Fn(usize) -> Data<'a>,
    ) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let mine = mine.unwrap_or_else(|| all(self.rank));
            if self.prefers_tree(|rank| all(rank).len()) {
                self.variant.set(Variant::Tree);
                return Box::pin(self.allgather_gather_broadcast(mine, &all)).await;
            }
            self.alltoall_scattered(|_| mine, all).await;
        }
    }

    /// Gathers the blocks side by side up a tree, and sends them all down it.
    async fn allgather_gather_broadcast<'a>(
        &self,
        mine: Data<'_>,
        all: &dyn Fn(usize) -> Data<'a>,
    ) {
        let mut edges = vec![0];
        (0..self.size).for_each(|rank| edges.push(edges[rank] + all(rank).len()));
        let mut scratch = Scratch::new(self.mpi, edges[self.size]);
        let blocks = Data::of(scratch.bytes());
        let packed = |ranks: Range<usize>| blocks.part(edges[ranks.start]..edges[ranks.end]);
        let (tree, rank) = (Tree::new(self, 0, Radix::Wide), self.rank);
        self.copy(packed(rank..rank + 1), mine);
        for (child, size) in tree.children() {
            self.receive(child, packed(child..child + size));
        }
        self.finish().await;
        if let Some(parent) = tree.parent() {
            self.send(parent, packed(rank..rank + tree.size()));
            self.finish().await;
        }
        self.broadcast_knomial(tree, packed(0..self.size)).await;
        (0..self.size).for_each(|rank| all(rank).copy_from(packed(rank..rank + 1)));
    }

    /// Whether there are many ranks, and their blocks are too short to be worth a message each.
    #[inline(always)]
    pub(super) fn prefers_tree(&self, len: impl Fn(usize) -> usize) -> bool {
        self.size > FEW && (0..self.size).map(len).sum::<usize>() < MIN_BLOCK_BYTES * self.size
    }

    /// Every rank's `value`. Its bytes must be in a fixed order.
    pub async fn share<T: Copy + FromBytes + IntoBytes>(&self, value: T) -> Vec<T> {
        let mut values = vec![value; self.size];
        let (all, len) = (Data::of(values.as_mut_bytes()), size_of::<T>());
        let block = |rank: usize| all.part(rank * len..(rank + 1) * len);
        // No variant: calls of `MPI_Comm_create_group` on groups of any size may share a tag.
        match self.prefers_tree(|_| len) {
            true => {
                self.allgather_gather_broadcast(block(self.rank), &block)
                    .await
            }
            false => self.alltoall_scattered(|_| block(self.rank), block).await,
        }
        values
    }

    #[inline(always)]
    pub fn alltoall(
        &self,
        outgoing: Option<&Blocks>,
        incoming: &Blocks,
    ) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            if self.prefers_bruck(incoming) {
                self.variant.set(Variant::Tree);
                return Box::pin(self.alltoall_bruck(outgoing.unwrap_or(incoming), incoming)).await;
            }
            let Some(outgoing) = outgoing else {
                return Box::pin(self.alltoall_pairwise_replace(incoming)).await;
            };
            (self.alltoall_scattered(|to| outgoing.of(to), |from| incoming.of(from))).await;
        }
    }

    /// Every rank sends a block straight to every rank, each starting with its next one up.
    #[inline(always)]
    pub fn alltoall_scattered<'a>(
        &self,
        outgoing: impl Fn(usize) -> Data<'a>,
        incoming: impl Fn(usize) -> Data<'a>,
    ) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let mut first = 1;
            while first <= self.size {
                let distances = first..self.size.min(first + WINDOW);
                for to in distances.clone().map(|distance| self.above(distance)) {
                    self.send(to, outgoing(to));
                }
                if first == 1 {
                    self.copy(incoming(self.rank), outgoing(self.rank));
                }
                for from in distances.map(|distance| self.below(distance)) {
                    self.receive(from, incoming(from));
                }
                self.finish().await;
                first += WINDOW;
            }
        }
    }

    /// Pairs of ranks swap blocks, so only one block at a time is set aside.
    async fn alltoall_pairwise_replace(&self, blocks: &Blocks) {
        let partners = (0..self.size).map(|round| (round + self.size - self.rank) % self.size);
        for partner in partners.filter(|&partner| partner != self.rank) {
            let mut copy = blocks.of(partner).set_aside(self.mpi);
            self.send(partner, Data::of(copy.bytes()));
            self.receive(partner, blocks.of(partner));
            self.finish().await;
        }
    }

    /// How many neighbours there are: one below and one above along each axis of the topology.
    pub fn degree(&self) -> Result<usize> {
        Ok(2 * self.comm.grid()?.len())
    }

    /// What leaves by one side arrives by the opposite one, also where both lead to the same rank.
    pub async fn neighbour_alltoall_linear<'a>(
        &self,
        outgoing: impl Fn(usize) -> Data<'a>,
        incoming: &Blocks,
    ) {
        let (grid, rank) = (self.comm.grid.as_deref().unwrap_or(&[]), self.rank as Int);
        let beyond = |side: usize| neighbour(grid, rank, side / 2, [-1, 1][side % 2]);
        let sides = Vec::from_iter((0..2 * grid.len()).map(|side| Some((beyond(side)?, side))));
        for &(to, side) in sides.iter().flatten() {
            self.send(to as usize, outgoing(side));
        }
        for (from, side) in (0..sides.len()).filter_map(|side| sides[side ^ 1]) {
            self.receive(from as usize, incoming.of(side));
        }
        self.finish().await;
    }

    /// Moves this rank's own part.
    #[inline(always)]
    pub(super) fn copy(&self, to: Data, from: Data) {
        let (room, len) = (to.len(), from.len());
        if len > room {
            self.fail(error!(ERR_TRUNCATE, "{len} bytes do not fit in {room}"));
        }
        to.copy_from(from);
    }
}
