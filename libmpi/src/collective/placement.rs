//! How a communicator's ranks lie on nodes, and so which kind of algorithm serves them.

use super::shared::{Board, MAX_RANKS};
use super::{Team, boxed};
use crate::comm::Comm;
use crate::group::Group;
use crate::library::Mpi;
use indexmap::IndexMap;
use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::ops::Range;
use std::rc::Rc;
use std::task::Poll;

/// So few ranks each ask the launcher where the others are, and so need not wait for them. For more,
/// the square of their number is too many questions.
const MAX_ASKING_RANKS: usize = 32;
/// Sub-communicators have three bits of a tag to tell them apart.
const MAX_SUB_COMM: u32 = 6;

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
}

enum Shape {
    Group,
    Levels(Levels),
    Apart,
}

/// Ranks in groups, each with its first rank as its leader.
pub struct Levels {
    /// This rank's group, its number, and the leaders if this rank is one.
    pub group: Rc<Comm>,
    pub own: usize,
    pub leaders: Option<Rc<Comm>>,
    /// The ranks, group after group, and where each group begins and the last ends.
    pub order: Vec<usize>,
    pub edges: Vec<usize>,
    /// For each rank, its group and its rank there.
    pub seats: Vec<(usize, usize)>,
    pub is_in_rank_order: bool,
    pub spans_nodes: bool,
    pub largest: usize,
}

impl Levels {
    /// Where a group's ranks are in `order`.
    pub fn span(&self, group: usize) -> Range<usize> {
        self.edges[group]..self.edges[group + 1]
    }

    pub fn groups(&self) -> Range<usize> {
        0..self.edges.len() - 1
    }
}

/// What a communicator keeps for its collectives.
#[derive(Default)]
pub struct Placement {
    /// How many collectives have started.
    pub(super) started: Cell<u64>,
    /// 0 for a communicator of the program's.
    pub(super) sub_comm: u32,
    /// Each rank's node, from when they are known until the first collective.
    nodes: Cell<Option<Vec<u64>>>,
    shape: OnceCell<Shape>,
    board: OnceCell<Option<Board>>,
    /// Collectives take turns, in the order in which they started, unless the ranks are apart.
    tickets: Cell<u64>,
    turn: Cell<u64>,
}

impl Placement {
    pub fn set_nodes(&self, nodes: Vec<u64>) {
        self.nodes.set(Some(nodes));
    }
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
            placement
                .shape
                .get_or_init(|| shape(self.mpi, &self.comm, &nodes));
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

fn shape(mpi: Mpi, comm: &Comm, nodes: &[u64]) -> Shape {
    let mut by_node = IndexMap::<u64, Vec<usize>>::new();
    for (rank, &node) in nodes.iter().enumerate() {
        by_node.entry(node).or_default().push(rank);
    }
    // Only one of two sub-communicators is ever cut up again, so each level takes two numbers.
    let first_sub_comm = comm.placement.sub_comm.next_multiple_of(2) + 1;
    let spans_nodes = by_node.len() > 1;
    if by_node.len() == nodes.len() || !mpi.endpoint().port().maps_memory() {
        return Shape::Apart;
    } else if !spans_nodes && nodes.len() <= MAX_RANKS {
        return Shape::Group;
    } else if first_sub_comm > MAX_SUB_COMM {
        return Shape::Apart;
    }
    let groups: Vec<&[usize]> = match spans_nodes {
        true => by_node.values().map(Vec::as_slice).collect(),
        false => by_node[0].chunks(MAX_RANKS).collect(),
    };
    let (mut seats, mut edges) = (vec![(0, 0); nodes.len()], vec![0]);
    for (group, members) in groups.iter().enumerate() {
        (members.iter().zip(0..)).for_each(|(&rank, seat)| seats[rank] = (group, seat));
        edges.push(edges[group] + members.len());
    }
    let cut_down = |members: &[usize], sub_comm: u32| {
        let ranks = members.iter().map(|&rank| comm.group.ranks[rank]).collect();
        let mut part = comm.within(mpi, Rc::new(Group { ranks }), 0);
        part.placement.sub_comm = sub_comm;
        (part.placement).set_nodes(members.iter().map(|&rank| nodes[rank]).collect());
        Rc::new(part)
    };
    let ((own, seat), order) = (seats[comm.rank], groups.concat());
    let leaders = Vec::from_iter(groups.iter().map(|members| members[0]));
    Shape::Levels(Levels {
        group: cut_down(groups[own], first_sub_comm),
        leaders: (seat == 0).then(|| cut_down(&leaders, first_sub_comm + 1)),
        is_in_rank_order: order.is_sorted(),
        largest: groups.iter().map(|it| it.len()).max().unwrap_or(0),
        own,
        order,
        edges,
        seats,
        spans_nodes,
    })
}
