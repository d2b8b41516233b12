//! Algorithms that move data with messages. A rank's own part is `None` when it is in place.

use super::blocks::Blocks;
use super::table::FEW;
use super::tree::{Radix, Tree};
use super::{AnyBlock, Block, Team};
use crate::datatype::Data;
use crate::engine::Scratch;
use std::ops::Range;
use zerocopy::{FromBytes, IntoBytes, big_endian::U64};

/// An all-to-all has transfers with this many ranks in flight at once.
const WINDOW: usize = 32;

impl Team {
    /// Up and down a tree. A barrier's messages hold a byte, because an empty one tells of an error.
    pub(super) async fn barrier_knomial(&self) {
        let mut bytes = [0_u8; 2];
        let tokens = Data::of(&mut bytes);
        let tree = Tree::new(self, 0, Radix::Wide);
        for (child, _) in tree.children() {
            self.receive(child, tokens.part(0..1));
            self.finish().await;
        }
        if let Some(parent) = tree.parent() {
            self.send(parent, tokens.part(1..2));
        }
        self.broadcast_knomial(tree, tokens.part(0..1)).await;
    }

    /// One round among a few ranks.
    pub(super) async fn barrier_k_dissemination(&self) {
        let mut bytes = [0_u8; FEW];
        let tokens = Data::of(&mut bytes);
        let token = |rank: usize| tokens.part(rank..rank + 1);
        self.others().for_each(|to| self.send(to, token(self.rank)));
        self.others()
            .for_each(|from| self.receive(from, token(from)));
        self.finish().await;
    }

    /// The largest subtrees are served first and alone, as they have the most still to do.
    pub(super) async fn broadcast_knomial(&self, tree: Tree<'_>, data: Data<'_>) {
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

    /// Only the root has `all`.
    pub(super) async fn gather_linear<'a>(
        &self,
        mine: Option<Data<'_>>,
        all: Option<impl Block<'a>>,
        root: usize,
    ) {
        if let Some(all) = all {
            self.others().for_each(|rank| self.receive(rank, all(rank)));
            mine.inspect(|&mine| self.copy(all(root), mine));
        } else if let Some(mine) = mine {
            self.send(root, mine);
        }
        self.finish().await;
    }

    /// Only the root has `all`.
    pub(super) async fn scatter_linear<'a>(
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

    /// Gathers the blocks side by side up a tree, and sends them all down it.
    pub(super) async fn allgather_gather_broadcast<'a>(
        &self,
        mine: Data<'_>,
        all: AnyBlock<'_, 'a>,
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

    /// Every rank sends a block straight to every rank, each starting with its next one up.
    pub async fn alltoall_scattered<'a>(
        &self,
        outgoing: impl Fn(usize) -> Data<'a>,
        incoming: impl Fn(usize) -> Data<'a>,
    ) {
        for first in (1..=self.size).step_by(WINDOW) {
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
        }
    }

    /// Pairs of ranks swap blocks, so only one block at a time is set aside.
    pub(super) async fn alltoall_pairwise_replace(&self, blocks: AnyBlock<'_, '_>) {
        let partners = (0..self.size).map(|round| (round + self.size - self.rank) % self.size);
        for partner in partners.filter(|&partner| partner != self.rank) {
            let mut copy = blocks(partner).set_aside(self.mpi);
            self.send(partner, Data::of(copy.bytes()));
            self.receive(partner, blocks(partner));
            self.finish().await;
        }
    }

    /// Gives each rank its list, and returns the one that each had for this rank.
    pub(crate) async fn deliver<T: Copy + FromBytes + IntoBytes>(
        &self,
        mut lists: Vec<Vec<T>>,
    ) -> Vec<Vec<T>> {
        let swap = async |outgoing: Vec<Data<'_>>, incoming: Vec<Data<'_>>| {
            self.alltoall_scattered(|to| outgoing[to], |from| incoming[from])
                .await
        };
        fn bytes<T: FromBytes + IntoBytes + ?Sized>(value: &mut T) -> Data<'_> {
            Data::of(value.as_mut_bytes())
        }
        let mut ours = Vec::from_iter(lists.iter().map(|it| U64::new(it.len() as u64)));
        let mut lens = vec![U64::ZERO; self.size];
        swap(
            ours.iter_mut().map(bytes).collect(),
            lens.iter_mut().map(bytes).collect(),
        )
        .await;
        let mut theirs = Vec::from_iter(
            lens.iter()
                .map(|len| vec![T::new_zeroed(); len.get() as usize]),
        );
        let [outgoing, incoming] = [&mut lists, &mut theirs]
            .map(|it| it.iter_mut().map(|list| bytes(&mut list[..])).collect());
        swap(outgoing, incoming).await;
        theirs
    }

    /// Exchanges blocks with the neighbours in the topology. Fails if there is none.
    pub async fn neighbour_alltoall_linear<'a>(
        &self,
        outgoing: impl Fn(usize) -> Data<'a>,
        incoming: &Blocks,
    ) {
        let [sources, destinations] = match self.comm.neighbours() {
            Ok(neighbours) => neighbours,
            Err(error) => return self.fail(error),
        };
        for &(to, block) in &destinations.blocks {
            self.send(to, outgoing(block));
        }
        for &(from, block) in &sources.blocks {
            self.receive(from, incoming.of(block));
        }
        self.finish().await;
    }

    /// Moves this rank's own part.
    #[inline(always)]
    pub(super) fn copy(&self, to: Data, from: Data) {
        let (room, len) = (to.len(), from.len());
        if len > room {
            self.fail(error!(Truncate, "{len} bytes do not fit in {room}"));
        }
        to.copy_from(from);
    }
}
