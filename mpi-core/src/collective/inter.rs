//! Collectives between the two groups of an inter-communicator. Rank 0 leads each group, and the
//! steps within a group are the trees that serve any communicator.

use super::tree::{Radix, Tree};
use super::{AnyBlock, Block, Team};
use crate::comm::Comm;
use crate::datatype::{Data, Items};
use crate::engine::Scratch;
use crate::error::Result;
use crate::op::Operands;
use std::rc::Rc;
use zerocopy::{FromBytes, IntoBytes, big_endian::U32};

/// A leader's way to the other group's: a team, and that leader's rank in it.
type Bridge<'a> = Result<(&'a Team, usize)>;

impl Team {
    /// The root that the root of an inter-communicator gives: `MPI_ROOT`.
    pub const THIS_RANK: usize = isize::MAX as usize;
    /// The root that the rest of its group give: `MPI_PROC_NULL`.
    pub const THIS_GROUP: usize = Self::THIS_RANK - 1;

    /// Whether this rank is the root, and so has a block for every rank.
    #[inline(always)]
    pub fn is_root(&self, root: usize) -> bool {
        root == if self.comm.is_inter() {
            Self::THIS_RANK
        } else {
            self.rank
        }
    }

    /// Whether this rank has a part of its own in a collective with that root.
    #[inline(always)]
    pub fn has_part(&self, root: usize) -> bool {
        root < self.size
    }

    /// A team on `comm` that does a step of this collective, under `tag`.
    pub(crate) fn step_on(&self, comm: &Rc<Comm>, tag: u32) -> Self {
        let mut team = Self::numbered(self.mpi, comm.clone(), tag, self.number);
        team.is_task = self.is_task;
        team.take_failure_of(self);
        self.has_sent.set(true);
        team
    }

    /// Does a step within this rank's group. The groups share no rank, so one tag serves both.
    async fn locally<T>(&self, step: impl AsyncFnOnce(&Self) -> T) -> T {
        let local = self
            .comm
            .local
            .as_ref()
            .expect("it is an inter-communicator");
        let team = self.step_on(local, self.tag);
        let result = step(&team).await;
        self.take_failure_of(&team);
        result
    }

    /// Passes what the leader has received on to its group.
    async fn spread(&self, data: Data<'_>) {
        self.finish().await;
        let down = async |local: &Self| {
            local
                .broadcast_knomial(Tree::new(local, 0, Radix::Narrow), data)
                .await
        };
        self.locally(down).await;
    }

    /// Combines this group's arrays, and sends the result to `rank` of the other. The leader
    /// receives what the other leader sends, if it is given somewhere to put that.
    async fn reduce_across(&self, of: Operands<'_>, rank: usize, incoming: Option<Items<'_>>) {
        let sum = (self.rank == 0).then(|| of.input.spare(self.mpi));
        let output = sum.as_ref().map_or(of.output, |it| it.items());
        let up = async |local: &Self| local.reduce_to_root(Operands { output, ..of }, 0).await;
        self.locally(up).await;
        if self.rank == 0 {
            self.send(rank, output.data());
            incoming.inspect(|it| self.receive(0, it.data()));
            self.finish().await;
        }
    }

    pub(super) async fn barrier_inter(&self) {
        let mut bytes = [0_u8; 2];
        let tokens = Data::of(&mut bytes);
        self.locally(Self::barrier_knomial).await;
        if self.rank == 0 {
            self.send(0, tokens.part(0..1));
            self.receive(0, tokens.part(1..2));
        }
        self.spread(tokens.part(1..2)).await;
    }

    pub(super) async fn broadcast_inter(&self, data: Data<'_>, root: usize) {
        if root == Self::THIS_RANK {
            self.send(0, data);
            self.finish().await;
        } else if root != Self::THIS_GROUP {
            if self.rank == 0 {
                self.receive(root, data);
            }
            self.spread(data).await;
        }
    }

    pub(super) async fn gather_inter<'a>(
        &self,
        mine: Option<Data<'_>>,
        all: Option<impl Block<'a>>,
        root: usize,
    ) {
        all.inspect(|all| (0..self.size).for_each(|rank| self.receive(rank, all(rank))));
        mine.inspect(|&mine| self.send(root, mine));
        self.finish().await;
    }

    pub(super) async fn scatter_inter<'a>(
        &self,
        all: Option<impl Block<'a>>,
        mine: Option<Data<'_>>,
        root: usize,
    ) {
        all.inspect(|all| (0..self.size).for_each(|rank| self.send(rank, all(rank))));
        mine.inspect(|&mine| self.receive(root, mine));
        self.finish().await;
    }

    /// Each leader gathers the other group's blocks side by side.
    pub(super) async fn allgather_inter(&self, mine: Data<'_>, all: AnyBlock<'_, '_>) {
        let mut edges = vec![0];
        (0..self.size).for_each(|rank| edges.push(edges[rank] + all(rank).len()));
        let mut scratch = Scratch::new(self.mpi, edges[self.size]);
        let blocks = Data::of(scratch.bytes());
        let packed = |rank: usize| blocks.part(edges[rank]..edges[rank + 1]);
        self.gather_inter(Some(mine), (self.rank == 0).then_some(packed), 0)
            .await;
        self.spread(blocks).await;
        (0..self.size).for_each(|rank| all(rank).copy_from(packed(rank)));
    }

    pub(crate) async fn alltoall_inter(
        &self,
        outgoing: AnyBlock<'_, '_>,
        incoming: AnyBlock<'_, '_>,
    ) {
        let ranks = (0..self.size).map(|distance| (self.rank + distance) % self.size);
        ranks.clone().for_each(|to| self.send(to, outgoing(to)));
        ranks.for_each(|from| self.receive(from, incoming(from)));
        self.finish().await;
    }

    pub(super) async fn reduce_inter(&self, of: Operands<'_>, root: usize) {
        if root == Self::THIS_RANK {
            self.receive(0, of.output.data());
            self.finish().await;
        } else if root != Self::THIS_GROUP {
            self.reduce_across(of, root, None).await;
        }
    }

    pub(super) async fn allreduce_inter(&self, of: Operands<'_>) {
        self.reduce_across(of, 0, Some(of.output)).await;
        self.spread(of.output.data()).await;
    }

    pub(super) async fn reduce_scatter_inter(&self, of: Operands<'_>, edges: &[usize]) {
        let spare = (self.rank == 0).then(|| of.input.spare(self.mpi));
        let sum = spare.as_ref().map(|it| it.items());
        self.reduce_across(of, 0, sum).await;
        let shares =
            sum.map(|sum| move |rank: usize| sum.part(edges[rank]..edges[rank + 1]).data());
        let down = async |local: &Self| {
            local
                .scatter_linear(shares, Some(of.output.data()), 0)
                .await
        };
        self.locally(down).await;
    }

    pub(super) async fn scan_inter(&self) {
        self.fail(error!(
            Comm,
            "a scan cannot be done on an inter-communicator"
        ));
    }

    /// Every rank's `value`: those of this rank's group, and those of the other if there is one.
    pub(crate) async fn share_with_all<T: Copy + FromBytes + IntoBytes>(
        &self,
        value: T,
    ) -> [Vec<T>; 2] {
        if !self.comm.is_inter() {
            return [self.share(value).await, Vec::new()];
        }
        let across = async |local: &Self| local.share_across(value, 0, Ok((self, 0))).await;
        self.locally(across).await
    }

    /// As [`share_with_all`](Self::share_with_all), for one of two teams whose leaders have a
    /// bridge. A leader that has none fails its group.
    pub(crate) async fn share_across<T: Copy + FromBytes + IntoBytes>(
        &self,
        value: T,
        leader: usize,
        bridge: Bridge<'_>,
    ) -> [Vec<T>; 2] {
        let mut ours = self.share(value).await;
        let swap = async |outgoing: &mut [u8], incoming: &mut [u8]| {
            let incoming = Data::of(incoming);
            match &bridge {
                _ if self.rank != leader => {}
                Err(error) => self.fail(error.clone()),
                Ok((bridge, other)) => {
                    bridge.take_failure_of(self);
                    bridge.send(*other, Data::of(outgoing));
                    bridge.receive(*other, incoming);
                    bridge.finish().await;
                    self.take_failure_of(bridge);
                }
            }
            self.broadcast_knomial(Tree::new(self, leader, Radix::Wide), incoming)
                .await;
        };
        self.has_sent.set(true);
        let mut count = U32::ZERO;
        swap(
            U32::new(self.size as u32).as_mut_bytes(),
            count.as_mut_bytes(),
        )
        .await;
        let mut theirs = vec![value; count.get() as usize];
        swap(ours.as_mut_bytes(), theirs.as_mut_bytes()).await;
        [ours, theirs]
    }
}
