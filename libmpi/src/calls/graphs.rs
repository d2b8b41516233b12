//! Graph topologies, whole and distributed. Ranks keep their order.

use super::comms::publish;
use super::groups::{or_undefined, read};
use super::prelude::*;
use mpi_core::{Edge, Topology};
use std::iter::{repeat_n, zip};

/// How many edges a graph with this index has.
pub fn last(index: Slice<Int>) -> Result<Int> {
    Ok(index.cells()?.last().map_or(0, |it| it.get()))
}

/// How many edges nodes with these degrees have.
pub fn total(degrees: Slice<Int>) -> Result<i64> {
    let degrees = degrees.read()?;
    ensure!(
        degrees.iter().all(|&it| it >= 0),
        Arg,
        "a degree is negative"
    );
    Ok(degrees.into_iter().map(i64::from).sum())
}

fn check_ranks(comm: &Comm, ranks: Vec<Int>) -> Result<Vec<usize>> {
    let ranks = ranks.into_iter().map(|rank| rank as usize);
    ranks
        .map(|rank| comm.group.member(rank).map(|_| rank))
        .collect()
}

/// Checks a graph's arguments, and gives this rank if the graph has a place for it.
fn read_graph(
    comm: &Comm,
    index: Slice<Int>,
    edges: Slice<Int>,
) -> Result<(Vec<Vec<usize>>, Option<usize>)> {
    let index = [vec![0], index.read()?].concat();
    let (nodes, size) = (index.len() - 1, comm.check_intra()?.size());
    ensure!(
        nodes <= size,
        Arg,
        "a graph of {nodes} does not fit in {size} ranks"
    );
    ensure!(
        index.is_sorted(),
        Arg,
        "the index gives a node a negative degree"
    );
    let edges = check_ranks(comm, edges.read()?)?;
    ensure!(
        edges.iter().all(|&to| to < nodes),
        Rank,
        "an edge leaves the graph"
    );
    let graph = index
        .windows(2)
        .map(|ends| edges[ends[0] as usize..ends[1] as usize].to_vec());
    Ok((graph.collect(), (comm.rank < nodes).then_some(comm.rank)))
}

fn graph(comm: &Comm) -> Result<&[Vec<usize>]> {
    match comm.topology() {
        Some(Topology::Graph(graph)) => Ok(graph),
        _ => Err(error!(Topology, "the communicator has no graph topology")),
    }
}

fn neighbours(comm: &Comm, rank: Int) -> Result<&[usize]> {
    let graph = graph(comm)?;
    comm.group
        .member(rank as usize)
        .map(|_| &graph[rank as usize][..])
}

pub fn topo_test(_: Mpi, comm: &Comm, kind: Out<Int>) -> Result {
    kind.set(match comm.topology() {
        Some(Topology::Grid(_)) => CART,
        Some(Topology::Graph(_)) => GRAPH,
        Some(Topology::Distributed { .. }) => DIST_GRAPH,
        None => UNDEFINED,
    })
}

pub fn graph_create(
    mpi: Mpi,
    comm: &Rc<Comm>,
    _nodes: Int,
    index: Slice<Int>,
    edges: Slice<Int>,
    _reorder: bool,
    out: Slot<Comm>,
) -> Result {
    publish(comm, &out, || {
        let (graph, place) = read_graph(comm, index, edges)?;
        comm.split(mpi, place.map(|_| 0), 0, Some(Topology::Graph(graph)))
    })
}

pub fn graph_map(
    _: Mpi,
    comm: &Comm,
    _nodes: Int,
    index: Slice<Int>,
    edges: Slice<Int>,
    rank: Out<Int>,
) -> Result {
    rank.set(or_undefined(read_graph(comm, index, edges)?.1))
}

pub fn graphdims_get(_: Mpi, comm: &Comm, nodes: Out<Int>, edges: Out<Int>) -> Result {
    nodes.set(graph(comm)?.len())?;
    edges.set(graph(comm)?.iter().map(Vec::len).sum::<usize>())
}

pub fn graph_get(
    _: Mpi,
    comm: &Comm,
    _nodes: Int,
    _edges: Int,
    index: Slice<Int>,
    edges: Slice<Int>,
) -> Result {
    let (graph, mut end) = (graph(comm)?, 0);
    index.write(graph.iter().map(|neighbours| {
        end += neighbours.len();
        end
    }))?;
    edges.write(graph.concat())
}

pub fn graph_neighbors_count(_: Mpi, comm: &Comm, rank: Int, count: Out<Int>) -> Result {
    count.set(neighbours(comm, rank)?.len())
}

pub fn graph_neighbors(_: Mpi, comm: &Comm, rank: Int, _room: Int, out: Slice<Int>) -> Result {
    out.write(neighbours(comm, rank)?.iter().copied())
}

fn is_unweighted(weights: Slice<Int>) -> bool {
    weights.address() == Address::of(MPI_UNWEIGHTED)
}

/// Refuses `MPI_WEIGHTS_EMPTY` where `count` weights are needed.
fn check_weights(weights: Slice<Int>, count: usize) -> Result<Slice<Int>> {
    let is_empty = weights.address() == Address::of(MPI_WEIGHTS_EMPTY);
    ensure!(
        count == 0 || !is_empty,
        Arg,
        "MPI_WEIGHTS_EMPTY is given for {count} edges"
    );
    Ok(weights)
}

fn read_edges(comm: &Comm, ranks: Vec<Int>, weights: Slice<Int>) -> Result<Vec<Edge>> {
    let weights = match is_unweighted(weights) {
        true => vec![1; ranks.len()],
        false => check_weights(weights, ranks.len())?.read()?,
    };
    ensure!(
        weights.iter().all(|&it| it >= 0),
        Arg,
        "a weight is negative"
    );
    let edges = zip(ranks, weights).map(|(rank, weight)| {
        let rank = (rank != PROC_NULL).then_some(rank as usize);
        rank.map(|it| comm.group.member(it)).transpose()?;
        let weight = weight as u32;
        Ok(Edge { rank, weight })
    });
    edges.collect()
}

pub fn dist_graph_create_adjacent(
    mpi: Mpi,
    comm: &Rc<Comm>,
    in_degree: Int,
    sources: Slice<Int>,
    in_weights: Slice<Int>,
    out_degree: Int,
    destinations: Slice<Int>,
    out_weights: Slice<Int>,
    _info: Handle,
    _reorder: bool,
    out: Slot<Comm>,
) -> Result {
    let is_weighted = !is_unweighted(in_weights) && !is_unweighted(out_weights);
    let agrees = |degree, weights| is_weighted || degree == 0 || is_unweighted(weights);
    let agree = agrees(in_degree, in_weights) && agrees(out_degree, out_weights);
    ensure!(
        agree,
        Arg,
        "only one of the two arrays of weights is MPI_UNWEIGHTED"
    );
    let topology = Topology::Distributed {
        sources: read_edges(comm, read(in_degree, sources)?, in_weights)?,
        destinations: read_edges(comm, read(out_degree, destinations)?, out_weights)?,
        is_weighted,
    };
    publish(comm, &out, || comm.split(mpi, Some(0), 0, Some(topology)))
}

pub fn dist_graph_create(
    mpi: Mpi,
    comm: &Rc<Comm>,
    _count: Int,
    sources: Slice<Int>,
    degrees: Slice<Int>,
    destinations: Slice<Int>,
    weights: Slice<Int>,
    _info: Handle,
    _reorder: bool,
    out: Slot<Comm>,
) -> Result {
    let sources = zip(check_ranks(comm, sources.read()?)?, degrees.read()?);
    let sources = sources.flat_map(|(source, degree)| repeat_n(source, degree as usize));
    let edges = Vec::from_iter(zip(
        sources,
        read_edges(comm, destinations.read()?, weights)?,
    ));
    publish(comm, &out, || {
        comm.distribute_graph(mpi, &edges, !is_unweighted(weights))
    })
}

/// The edges that lead here, those that leave, and whether they have weights.
fn distributed(comm: &Comm) -> Result<(&[Edge], &[Edge], bool)> {
    match comm.topology() {
        Some(Topology::Distributed {
            sources,
            destinations,
            is_weighted,
        }) => Ok((sources, destinations, *is_weighted)),
        _ => Err(error!(
            Topology,
            "the communicator has no distributed graph topology"
        )),
    }
}

pub fn dist_graph_neighbors_count(
    _: Mpi,
    comm: &Comm,
    in_degree: Out<Int>,
    out_degree: Out<Int>,
    weighted: Out<Int>,
) -> Result {
    let (sources, destinations, is_weighted) = distributed(comm)?;
    in_degree.set(sources.len())?;
    out_degree.set(destinations.len())?;
    weighted.set(is_weighted)
}

pub fn dist_graph_neighbors(
    _: Mpi,
    comm: &Comm,
    in_room: Int,
    sources: Slice<Int>,
    in_weights: Slice<Int>,
    out_room: Int,
    destinations: Slice<Int>,
    out_weights: Slice<Int>,
) -> Result {
    let (arriving, leaving, is_weighted) = distributed(comm)?;
    let write = |edges: &[Edge], room: Int, ranks: Slice<Int>, weights| {
        let edges = edges.iter().take(room as usize);
        ranks.write(
            edges
                .clone()
                .map(|it| it.rank.map_or(PROC_NULL, |it| it as Int)),
        )?;
        match is_weighted && !is_unweighted(weights) {
            true => check_weights(weights, edges.len())?.write(edges.map(|it| it.weight)),
            false => Ok(()),
        }
    };
    write(arriving, in_room, sources, in_weights)?;
    write(leaving, out_room, destinations, out_weights)
}
