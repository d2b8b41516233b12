//! Virtual topologies, which give each rank of a communicator its neighbours.

use crate::grid::{Axis, neighbour};

/// The three kinds that MPI has.
pub enum Topology {
    /// A Cartesian one.
    Grid(Vec<Axis>),
    /// Every rank's neighbours.
    Graph(Vec<Vec<usize>>),
    /// This rank's part of a distributed graph.
    Distributed {
        /// The edges that lead here.
        sources: Vec<Edge>,
        /// The edges that leave.
        destinations: Vec<Edge>,
        /// Whether the program gave weights.
        is_weighted: bool,
    },
}

/// An edge of a distributed graph, as one of its ends sees it.
#[derive(Clone, Copy)]
pub struct Edge {
    /// The other end, unless that is `MPI_PROC_NULL`.
    pub rank: Option<usize>,
    /// It is only given back.
    pub weight: u32,
}

/// The blocks of one buffer of a neighbourhood collective.
pub struct Neighbours {
    /// How many there are. Those for the edge of a grid or for `MPI_PROC_NULL` have no rank.
    pub degree: usize,
    /// Each neighbour and its block, in the order of their messages.
    pub(crate) blocks: Vec<(usize, usize)>,
}

impl Neighbours {
    fn listed(ranks: impl ExactSizeIterator<Item = Option<usize>>) -> Self {
        let degree = ranks.len();
        let blocks = ranks
            .zip(0..)
            .filter_map(|(rank, block)| Some((rank?, block)))
            .collect();
        Self { degree, blocks }
    }
}

impl Topology {
    /// The sources and the destinations of `rank`.
    pub(crate) fn neighbours(&self, rank: usize) -> [Neighbours; 2] {
        match self {
            // What leaves by one side arrives by the opposite one, also where both lead to one rank.
            Self::Grid(grid) => [1, 0].map(|opposite| {
                let degree = 2 * grid.len();
                let beyond = |side: usize| neighbour(grid, rank, side / 2, [-1, 1][side % 2]);
                let sides = (0..degree).map(|side| side ^ opposite);
                let blocks = sides
                    .filter_map(|side| Some((beyond(side)?, side)))
                    .collect();
                Neighbours { degree, blocks }
            }),
            Self::Graph(all) => {
                [(); 2].map(|()| Neighbours::listed(all[rank].iter().copied().map(Some)))
            }
            Self::Distributed {
                sources,
                destinations,
                ..
            } => [sources, destinations]
                .map(|edges| Neighbours::listed(edges.iter().map(|it| it.rank))),
        }
    }
}
