//! How a communicator's ranks lie on nodes.

use super::Comm;
use crate::board::{Board, MAX_RANKS};
use indexmap::IndexMap;
use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;

/// Sub-communicators have three bits of a tag to tell them apart.
const MAX_SUB_COMM: u32 = 6;

pub enum Shape {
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
    pub started: Cell<u64>,
    /// 0 for a communicator of the program's.
    pub sub_comm: u32,
    /// Each rank's node, from when they are known until the first collective.
    pub nodes: Cell<Option<Vec<u64>>>,
    pub shape: OnceCell<Shape>,
    pub board: OnceCell<Option<Board>>,
    /// Collectives take turns, in the order in which they started, unless the ranks are apart.
    pub tickets: Cell<u64>,
    pub turn: Cell<u64>,
}

impl Placement {
    pub fn set_nodes(&self, nodes: Vec<u64>) {
        self.nodes.set(Some(nodes));
    }
}

pub fn shape(comm: &Comm, nodes: &[u64], maps_memory: bool) -> Shape {
    let mut by_node = IndexMap::<u64, Vec<usize>>::new();
    for (rank, &node) in nodes.iter().enumerate() {
        by_node.entry(node).or_default().push(rank);
    }
    // Only one of two sub-communicators is ever cut up again, so each level takes two numbers.
    let first_sub_comm = comm.placement.sub_comm.next_multiple_of(2) + 1;
    let spans_nodes = by_node.len() > 1;
    if by_node.len() == nodes.len() || !maps_memory {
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
        let mut part = comm.within(Rc::new(comm.group.derive(ranks)), 0);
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
