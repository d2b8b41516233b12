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

struct KnownRoute {
    hops: usize,
    /// Those of its links that join two of the job's nodes.
    links: Vec<Link>,
}

pub struct Topology {
    /// By their nodes' first ranks.
    routers: BTreeMap<u32, Router>,
    /// The links between the job's nodes.
    links: BTreeSet<Link>,
    /// The first ranks of the nodes that no link joins to another of the job.
    isolated: Vec<u32>,
    /// From each node to each other one, if all pairs are tested.
    routes: Option<HashMap<[u32; 2], KnownRoute>>,
}

impl Topology {
    /// None unless some of the nodes' routers have a link between them.
    pub fn new(
        members: &[Member],
        inventories: &[Inventory],
        route: Option<Route>,
    ) -> Option<Self> {
        let router = |rank: usize| Some((rank as u32, inventories[rank].router.clone()?));
        let firsts = nodes::firsts(members);
        let routers = BTreeMap::from_iter(firsts.iter().copied().filter_map(router));
        let places = routers.iter().map(|(&rank, it)| (&it.coordinates, rank));
        let rank_at: HashMap<_, _> = places.collect();
        let mut links = BTreeSet::new();
        for (&from, router) in &routers {
            let neighbours = router.links.iter().filter_map(|it| rank_at.get(&it.to));
            // A dimension of length 1 may be wired back to its own router.
            links.extend(neighbours.filter(|&&to| to != from).map(|&to| [from, to]));
        }
        let linked = BTreeSet::from_iter(links.iter().flatten());
        let firsts = firsts.iter().map(|&rank| rank as u32);
        let isolated = firsts.filter(|it| !linked.contains(it)).collect();
        let is_known =
            routers.len() <= MAX_FOR_ALL_PAIRS && routers.values().all(|it| !it.is_adaptive);
        let routes = route.filter(|_| is_known).map(|route| {
            let between = |((&from, first), (&to, last))| {
                let places = route(first, last);
                let entered = places.iter().map(|it| rank_at.get(it).copied());
                // A link to or from a node outside the job cannot be named.
                let hops = [Some(from)].into_iter().chain(entered).tuple_windows();
                let known = hops.filter_map(|(from, to)| Some([from?, to?]));
                let links = known.filter(|it| links.contains(it)).collect();
                let hops = places.len();
                ([from, to], KnownRoute { hops, links })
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
            isolated,
            routes,
        })
    }

    /// The links from one node to another, as far as they are known.
    pub fn route(&self, ends: [u32; 2]) -> &[Link] {
        match &self.routes {
            Some(routes) => routes.get(&ends).map_or(&[], |it| &it.links),
            None => self.links.get(&ends).map_or(&[], std::slice::from_ref),
        }
    }

    /// How far one node is from another, if that is known.
    pub fn hops(&self, ends: [u32; 2]) -> Option<usize> {
        match &self.routes {
            Some(routes) => routes.get(&ends).map(|it| it.hops),
            None => self.links.contains(&ends).then_some(1),
        }
    }

    pub fn tests_only_neighbours(&self) -> bool {
        self.routes.is_none()
    }

    /// Rounds of disjoint pairs, in which each node is paired with each of its neighbours once.
    /// A node that has none is paired with two others, so that its own faults show on both paths.
    pub fn neighbour_rounds(&self) -> Vec<Vec<[usize; 2]>> {
        let partners = self.isolated.iter().zip(self.links.iter().cycle());
        let others = partners.flat_map(|(&node, link)| link.map(|partner| [node, partner]));
        let pairs = self.links.iter().copied().chain(others);
        let pairs = pairs.map(|[from, to]| [from.min(to), from.max(to)]);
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

    /// How many links lie on none of the routes between these nodes, and how many there are.
    pub fn untested(&self, tested: impl Iterator<Item = [u32; 2]>) -> [usize; 2] {
        let used = BTreeSet::from_iter(tested.flat_map(|ends| self.route(ends)));
        [self.links.len() - used.len(), self.links.len()]
    }

    /// What its router says of a link. A dimension of length 2 may have two wires for it.
    fn wires(&self, [from, to]: Link) -> impl Iterator<Item = &topology::Link> {
        let place = &self.routers[&to].coordinates;
        let wires = self.routers[&from].links.iter();
        wires.filter(move |it| it.to == *place)
    }

    /// Such as `link 73-74, (1,1,1) x+`.
    pub fn name(&self, link @ [from, to]: Link) -> String {
        let place = self.routers[&from].coordinates.iter().format(",");
        let direction = self.wires(link).map(|it| &it.direction).format("/");
        format!("link {from}-{to}, ({place}) {direction}")
    }

    /// Each link, with its wires as they were before the sweep and as they are `now`.
    pub fn changes<'a>(
        &'a self,
        now: &'a [Inventory],
    ) -> impl Iterator<Item = (Link, Vec<[&'a topology::Link; 2]>)> {
        self.links.iter().filter_map(|&link @ [from, _]| {
            let later = &now.get(from as usize)?.router.as_ref()?.links;
            let change = |before: &'a topology::Link| {
                let after = later.iter().find(|it| it.direction == before.direction)?;
                Some([before, after])
            };
            Some((link, self.wires(link).filter_map(change).collect()))
        })
    }
}
