//! The routers, links and routes of a network that describes them.

use crate::nodes;
use itertools::Itertools;
use kernel_sim::transport::inventory::Inventory;
use kernel_sim::transport::topology::{self, Route, Router};
use measure::record::sweep::Member;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Among more nodes than this, only neighbours are tested.
pub const MAX_FOR_ALL_PAIRS: usize = 128;

/// The first ranks of the node that a link leaves, and of the one that it enters.
pub type Link = [u32; 2];

pub struct Topology {
    /// By their nodes' first ranks.
    routers: BTreeMap<u32, Router>,
    /// Each link between the job's nodes, and its place among its router's.
    links: BTreeMap<Link, usize>,
    /// The links from each node to each other one, if all pairs are tested.
    routes: Option<HashMap<[u32; 2], Vec<Link>>>,
}

impl Topology {
    /// None unless some of the nodes' routers have a link between them.
    pub fn new(
        members: &[Member],
        inventories: &[Inventory],
        route: Option<Route>,
    ) -> Option<Self> {
        let router = |rank: usize| Some((rank as u32, inventories[rank].router.clone()?));
        let routers = BTreeMap::from_iter(nodes::firsts(members).into_iter().filter_map(router));
        let places = routers.iter().map(|(&rank, it)| (&it.coordinates, rank));
        let rank_at: HashMap<_, _> = places.collect();
        let mut links = BTreeMap::new();
        for (&from, router) in &routers {
            for (index, link) in router.links.iter().enumerate() {
                links.extend(rank_at.get(&link.to).map(|&to| ([from, to], index)));
            }
        }
        let is_known =
            routers.len() <= MAX_FOR_ALL_PAIRS && routers.values().all(|it| !it.is_adaptive);
        let routes = route.filter(|_| is_known).map(|route| {
            let between = |((&from, first), (&to, last))| {
                let entered = route(first, last)
                    .into_iter()
                    .map(|it| rank_at.get(&it).copied());
                // A link to or from a node outside the job cannot be named.
                let hops = [Some(from)].into_iter().chain(entered).tuple_windows();
                let known = hops.filter_map(|(from, to)| Some([from?, to?]));
                (
                    [from, to],
                    known.filter(|it| links.contains_key(it)).collect(),
                )
            };
            routers
                .iter()
                .cartesian_product(&routers)
                .map(between)
                .collect()
        });
        (!links.is_empty()).then_some(Self {
            routers,
            links,
            routes,
        })
    }

    /// The links from one node to another, as far as they are known.
    pub fn route(&self, ends: [u32; 2]) -> &[Link] {
        match &self.routes {
            Some(routes) => routes.get(&ends).map_or(&[], Vec::as_slice),
            None => (self.links.get_key_value(&ends)).map_or(&[], |it| std::slice::from_ref(it.0)),
        }
    }

    pub fn tests_only_neighbours(&self) -> bool {
        self.routes.is_none()
    }

    /// Rounds of disjoint pairs, in which each node is paired with each of its neighbours once.
    pub fn neighbour_rounds(&self) -> Vec<Vec<[usize; 2]>> {
        let pairs = self
            .links
            .keys()
            .map(|&[from, to]| [from.min(to), from.max(to)]);
        let (mut rounds, mut taken) = (Vec::<Vec<_>>::new(), BTreeSet::new());
        for pair in BTreeSet::from_iter(pairs) {
            let is_free = |&round: &usize| pair.iter().all(|&rank| !taken.contains(&(round, rank)));
            let round = (0..rounds.len()).find(is_free).unwrap_or(rounds.len());
            rounds.resize_with(rounds.len().max(round + 1), Vec::new);
            rounds[round].push(pair.map(|rank| rank as usize));
            taken.extend(pair.map(|rank| (round, rank)));
        }
        rounds
    }

    /// Such as `link 73-74, (1,1,1) x+`.
    pub fn name(&self, link @ [from, to]: Link) -> String {
        let router = &self.routers[&from];
        let (place, direction) = (
            router.coordinates.iter().format(","),
            &router.links[self.links[&link]].direction,
        );
        format!("link {from}-{to}, ({place}) {direction}")
    }

    /// Each link as it was before the sweep, and as it is `now`.
    pub fn changes<'a>(
        &'a self,
        now: &'a [Inventory],
    ) -> impl Iterator<Item = (Link, [&'a topology::Link; 2])> {
        self.links.iter().filter_map(|(&link @ [from, _], &index)| {
            let before = &self.routers[&from].links[index];
            let later = &now.get(from as usize)?.router.as_ref()?.links;
            Some((
                link,
                [
                    before,
                    later.iter().find(|it| it.direction == before.direction)?,
                ],
            ))
        })
    }
}
