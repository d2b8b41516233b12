//! Taking turns, and finding which kind of algorithm serves a communicator's ranks.

use super::{Team, boxed};
use crate::board::Board;
use crate::comm::placement::{Levels, Shape, shape};
use std::future::poll_fn;
use std::task::Poll;

/// So few ranks each ask the launcher where the others are, and so need not wait for them. For more,
/// the square of their number is too many questions.
const MAX_ASKING_RANKS: usize = 32;

/// What serves a collective.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// A few ranks of one node, with shared memory.
    Board(&'a Board),
    /// The same without. Their reductions keep the order that a board's have.
    Group,
    /// Several nodes, or more ranks of one node than a board has.
    Levels(&'a Levels),
    /// No two ranks can share memory.
    Apart,
    /// The two groups of an inter-communicator.
    Inter,
}

impl Team {
    /// Waits for this collective's turn, and makes a board that is missing if `makes_board`.
    #[inline(always)]
    pub(super) fn enter(&self, makes_board: bool) -> impl Future<Output = Place<'_>> {
        #[inline(always)]
        async move {
            let placement = &self.comm.placement;
            match placement.board.get() {
                Some(Some(board)) if placement.tickets == placement.turn => {
                    placement.tickets.update(|ticket| ticket + 1);
                    self.has_turn.set(true);
                    self.enter_board(board);
                    Place::Board(board)
                }
                _ if matches!(placement.shape.get(), Some(Shape::Apart)) => Place::Apart,
                _ => boxed(self.wait_and_enter(makes_board)).await,
            }
        }
    }

    /// It does not check for agreement: this rank has yet to choose its algorithm.
    fn wait_for_turn(&self, ticket: u64) -> Poll<()> {
        let is_ours = || self.comm.placement.turn.get() == ticket;
        if !is_ours() {
            if self.is_task {
                return Poll::Pending;
            }
            self.mpi.wait_until(is_ours, || false);
        }
        Poll::Ready(())
    }

    async fn wait_and_enter(&self, makes_board: bool) -> Place<'_> {
        if self.comm.is_inter() {
            return Place::Inter;
        }
        let placement = &self.comm.placement;
        let ticket = placement.tickets.replace(placement.tickets.get() + 1);
        poll_fn(|_| self.wait_for_turn(ticket)).await;
        self.has_turn.set(true);
        if placement.sub_comm == 0 {
            self.makes_boards.set(makes_board);
        }
        if placement.shape.get().is_none() {
            let nodes = match placement.nodes.take() {
                Some(nodes) => nodes,
                None => self.find_nodes().await,
            };
            let maps_memory = self.mpi.endpoint().port().maps_memory();
            (placement.shape).get_or_init(|| shape(&self.comm, &nodes, maps_memory));
        }
        match placement.shape.get().expect("it was just found") {
            Shape::Apart => return Place::Apart,
            Shape::Levels(levels) => return Place::Levels(levels),
            Shape::Group => {}
        }
        if placement.board.get().is_none() && self.makes_boards.get() {
            let board = self.aside().make_board(self.number).await;
            placement.board.get_or_init(|| board);
        }
        let Some(Some(board)) = placement.board.get() else {
            return Place::Group;
        };
        self.enter_board(board);
        Place::Board(board)
    }

    /// Gives the turn to the next collective.
    #[inline(always)]
    pub(super) fn leave(&self) {
        let placement = &self.comm.placement;
        if let Some(Some(board)) = placement.board.get() {
            self.leave_board(board);
        }
        placement.turn.update(|turn| turn + 1);
    }

    /// If a rank is lost, the launcher has the answer. The others must not come to different ones.
    async fn find_nodes(&self) -> Vec<u64> {
        if !self.mpi.endpoint().port().maps_memory() {
            return Vec::from_iter(0..self.size as u64);
        }
        if self.size > MAX_ASKING_RANKS {
            let aside = self.aside();
            let nodes = aside.share(self.mpi.node.to_be_bytes()).await;
            if aside.failure().is_none() {
                return nodes.into_iter().map(u64::from_be_bytes).collect();
            }
        }
        Vec::from_iter((0..self.size).map(|it| self.mpi.node_of(self.peer(it))))
    }
}
