//! What there is to test: the ranks and their ports. Also the faults that need no traffic to show.

use super::schedule::{self, Step};
use super::topology::{Link, Topology};
use crate::nodes;
use crate::ports::{self, Port};
use itertools::Itertools;
use kernel_sim::transport::inventory::{Counter, Inventory};
use measure::record::sweep::{self, Culprit, Fault, Member, Sweep, Symptom};
use measure::record::{Rank, Settings};
use measure::units;
use measure::words::{count, list};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The most ports that one note names.
const MAX_LISTED: usize = 4;

/// One direction between two ranks, on one rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path {
    pub rail: usize,
    pub from: usize,
    pub to: usize,
}

impl Path {
    pub fn reversed(self) -> Self {
        let (rail, from, to) = (self.rail, self.to, self.from);
        Self { rail, from, to }
    }

    pub fn both(self) -> [Self; 2] {
        [self, self.reversed()]
    }

    /// The direction that stands for both.
    pub fn pair(self) -> Self {
        self.min(self.reversed())
    }
}

#[derive(Clone, Default)]
pub struct Fabric {
    /// The one between nodes.
    pub transport: String,
    /// A model's parameters and faults.
    pub settings: Settings,
    /// Where each rank of a job runs.
    pub placements: Vec<Rank>,
    /// What Slurm calls each rank's node.
    pub slurm_names: Vec<String>,
    /// Whether some ranks must take turns on a core.
    pub is_oversubscribed: bool,
    pub members: Vec<Member>,
    /// Each rank's usable port on each rail.
    pub rails: Vec<Vec<Option<Port>>>,
    /// The ports that cannot be used, each with the first rank of its node.
    pub unusable: Vec<(usize, Port)>,
    /// Whether it is the torus model, whose tests never vary.
    pub is_modelled: bool,
    pub topology: Option<Arc<Topology>>,
    pub faults: Vec<Fault>,
    pub notes: Vec<String>,
}

impl Fabric {
    pub fn new(transport: &str, members: Vec<Member>, inventories: &[Inventory]) -> Self {
        let firsts = nodes::firsts(&members);
        let route = transports::named(transport).ok().and_then(|row| row.route);
        let mut fabric = Self {
            transport: transport.into(),
            slurm_names: members.iter().map(|it| it.host().into()).collect(),
            topology: Topology::new(&members, inventories, route).map(Arc::new),
            members,
            ..Self::default()
        };
        let ports_of = |&rank: &usize| inventories[rank].ports.as_slice();
        for rank in &firsts {
            let unusable = ports_of(rank).iter().filter(|it| it.problem.is_some());
            fabric
                .unusable
                .extend(unusable.map(|it| (*rank, it.clone())));
        }
        let rails = ports::rails(&Vec::from_iter(firsts.iter().map(ports_of)));
        for rail in &rails {
            let port = |member: &Member| {
                let port = rail[firsts.binary_search(&(member.node as usize)).ok()?]?;
                port.problem.is_none().then(|| port.clone())
            };
            fabric.rails.push(fabric.members.iter().map(port).collect());
        }

        let why_none = |node: usize| match &inventories[firsts[node]].problem {
            Some(why) => Some(why.as_str()),
            None if rails.iter().any(|rail| rail[node].is_some()) => None,
            None => Some("other nodes have the same addresses"),
        };
        let problems = Vec::from_iter((0..firsts.len()).map(why_none));
        if let Some(why) = problems[0].filter(|_| !problems.contains(&None)) {
            let remedy = "choose another --transport, --card or --interface";
            let text = format!("cluster: no node can use {transport}: {why}; {remedy}");
            fabric.blame(Culprit::Cluster, 0, None, Symptom::Missing, text);
            return fabric;
        }
        for (node, &rank) in firsts.iter().enumerate() {
            if let Some(why) = problems[node] {
                let text = fabric.place(rank, None) + &format!(": cannot use {transport}: {why}");
                fabric.blame(Culprit::Node, rank, None, Symptom::Missing, text);
                continue;
            }
            for (index, rail) in rails.iter().enumerate() {
                fabric.inspect(rank, index, rail[node], rail, ports_of(&rank));
            }
        }
        (0..rails.len()).for_each(|rail| fabric.compare_ports(rail, &firsts));
        let unsupported = fabric.unusable.iter().filter(|(_, it)| it.is_unsupported);
        let reasons = unsupported
            .filter_map(|(_, it)| it.problem.as_ref())
            .unique();
        (fabric.notes).extend(
            reasons
                .take(MAX_LISTED)
                .map(|why| format!("not tested: {why}")),
        );
        // Shared memory and the model have no hardware that could count.
        if transports::named(transport).is_ok_and(|row| row.ports.is_some()) {
            let lacks_counters = |&(rail, rank): &(usize, usize)| {
                (fabric.rails[rail][rank].as_ref()).is_some_and(|port| !port.counts_errors())
            };
            let ports = (0..rails.len()).cartesian_product(firsts);
            let remark = "no counters of physical errors were found, so a dirty cable could pass";
            fabric.note_ports(remark, &ports.filter(lacks_counters).collect_vec());
        }
        fabric
    }

    /// Notes the `remark` about these `ports`, each a rail and a rank, if there are any.
    pub fn note_ports(&mut self, remark: &str, ports: &[(usize, usize)]) {
        if !ports.is_empty() {
            let places = ports
                .iter()
                .map(|&(rail, rank)| self.place(rank, Some(rail)));
            let note = format!("{remark}: {}", list(places, MAX_LISTED));
            self.notes.push(note);
        }
    }

    /// Blames the ports whose settings differ from the rest. Traffic need not show these: TCP
    /// adapts to a small MTU, and one stream may fit into a port that came up slow.
    fn compare_ports(&mut self, rail: usize, firsts: &[usize]) {
        let port = |&rank: &usize| Some((rank, self.rails[rail][rank].clone()?));
        let ports = Vec::from_iter(firsts.iter().filter_map(port));
        let mtus = Vec::from_iter(ports.iter().filter_map(|it| it.1.mtu));
        let usual_mtu = nodes::commonest(&mtus).copied();
        let real_rate = |port: &Port| port.attainable.and(port.rate);
        let rate = |port: &Port| real_rate(port).unwrap_or(0.0);
        let rates = ports.iter().map(|(_, it)| (it.chip(), rate(it)));
        let best_rates = rates.into_grouping_map().max_by(|_, a, b| a.total_cmp(b));
        for (rank, port) in &ports {
            let mtu = port.mtu.zip(usual_mtu).filter(|(own, usual)| own != usual);
            let mtu = mtu.map(|(own, usual)| format!("MTU {own}, where most ports have {usual}"));
            let best = best_rates[port.chip()];
            let rate = real_rate(port).filter(|&own| own < best).map(|own| {
                let [own, best] = [own, best].map(units::bit_rate);
                format!("link rate {own}, where others of its model have {best}")
            });
            for problem in mtu.into_iter().chain(rate) {
                let text = format!("{}: {problem}", self.place(*rank, Some(rail)));
                self.blame(Culprit::Port, *rank, Some(rail), Symptom::Mismatch, text);
            }
        }
    }

    /// Blames the baseline's hosts that are gone. If `all_ports` were asked for, it also blames the
    /// hosts that have fewer than they had.
    pub fn compare_with(&mut self, baseline: &Sweep, all_ports: bool) {
        let hosts = self.members.iter().map(|it| it.host().to_owned());
        let first_ranks = BTreeMap::from_iter(hosts.enumerate().map(|it| (it.1, it.0)).rev());
        let former = baseline.members.iter().map(Member::host).zip(0usize..);
        for (host, was) in former.unique_by(|it| it.0).sorted() {
            let ports = baseline.rails.iter().filter_map(|it| it.ports.get(was));
            let names = ports.flatten().map(|it| &*it.name).collect_vec();
            let host = host.replace(char::is_control, "?");
            let Some(&rank) = first_ranks.get(&host) else {
                let text =
                    format!("node {host}: missing: it is in the baseline, but not in the job");
                self.blame(Culprit::Node, usize::MAX, None, Symptom::Missing, text);
                continue;
            };
            let ports = self.rails.iter().filter(|it| it[rank].is_some()).count();
            let is_named =
                |it: &Fault| it.symptom == Symptom::Missing && it.ranks.contains(&(rank as u32));
            if all_ports && ports < names.len() && !self.faults.iter().any(is_named) {
                let (ports, names) = (count(ports, "port"), names.join(", "));
                let text = format!("node {host}: has {ports}, and in the baseline had {names}");
                let text = text.replace(char::is_control, "?");
                self.blame(Culprit::Node, rank, None, Symptom::Missing, text);
            }
        }
    }

    /// Notes what is amiss with a node's `port` on the rail of that `index`. The node has `all`.
    fn inspect(
        &mut self,
        rank: usize,
        index: usize,
        port: Option<&Port>,
        rail: &[Option<&Port>],
        all: &[Port],
    ) {
        let mut present = rail.iter().flatten();
        let usual = &present.next().expect("a rail has a port").name;
        let node = &self.members[rank].name;
        // A port that was given an address is meant to work, however many others are down.
        let is_meant = |it: &Port| it.name == *usual && !it.is_active && !it.addresses.is_empty();
        let text = match port.map(|port| (&port.name, &port.problem)) {
            None if ports::is_usual(rail) || all.iter().any(is_meant) => {
                format!("port {usual} of {node}: missing or down")
            }
            Some((name, Some(problem))) => format!("port {name} of {node}: {problem}"),
            Some((name, None)) if rail.len() > 1 && present.next().is_none() => {
                let problem = "has no counterpart on another node to test with";
                return self.notes.push(format!("port {name} of {node} {problem}"));
            }
            _ => return,
        };
        self.blame(Culprit::Port, rank, Some(index), Symptom::Missing, text);
    }

    /// Adds a fault of the node of `rank`, or of the cluster.
    pub fn blame(
        &mut self,
        culprit: Culprit,
        rank: usize,
        rail: Option<usize>,
        symptom: Symptom,
        text: String,
    ) {
        let ranks = self.ranks(|it| culprit == Culprit::Cluster || it.node as usize == rank);
        self.faults.push(Fault {
            culprit,
            ranks,
            rail,
            symptom,
            text,
            evidence: Default::default(),
        });
    }

    /// The hosts that `faults` are blamed on. No single host is to blame for a pair or a switch, nor
    /// for a mismatch that half of the nodes have: one node may just have a better cable.
    pub fn hosts_to_drain<'a>(&self, faults: impl Iterator<Item = &'a Fault>) -> Vec<String> {
        let local = faults.filter(|it| matches!(it.culprit, Culprit::Node | Culprit::Port));
        let (mismatches, others): (Vec<_>, Vec<_>) =
            local.partition(|it| it.symptom == Symptom::Mismatch);
        let ports = mismatches.iter().map(|it| (it.rail, &it.ranks)).unique();
        let (counts, nodes) = (
            ports.counts_by(|it| it.0),
            nodes::firsts(&self.members).len(),
        );
        let rare = mismatches.iter().filter(|it| 2 * counts[&it.rail] < nodes);
        let ranks = others.iter().chain(rare).flat_map(|it| &it.ranks);
        let names = ranks.map(|&rank| self.slurm_names[rank as usize].clone());
        names.sorted().dedup().collect()
    }

    pub fn ranks(&self, is_wanted: impl Fn(&Member) -> bool) -> Vec<u32> {
        let ranks = (0..).zip(&self.members).filter(|it| is_wanted(it.1));
        ranks.map(|(rank, _)| rank).collect()
    }

    /// The node of `rank`, or its port on `rail`, in words.
    pub fn place(&self, rank: usize, rail: Option<usize>) -> String {
        let node = &self.members[rank].name;
        match rail.and_then(|rail| self.rails[rail][rank].as_ref()) {
            Some(port) => format!("port {} of {node}", port.name),
            None => format!("node {node}"),
        }
    }

    /// Whether each link is tested alone, and no pair that is further apart.
    pub fn tests_only_neighbours(&self) -> bool {
        self.topology
            .as_ref()
            .is_some_and(|it| it.tests_only_neighbours())
    }

    pub fn rounds(&self) -> Vec<Step> {
        match self
            .topology
            .as_ref()
            .filter(|it| it.tests_only_neighbours())
        {
            Some(topology) => topology
                .neighbour_rounds()
                .into_iter()
                .map(Step::Pairs)
                .collect(),
            None => schedule::rounds(self.members.len()),
        }
    }

    /// The links from one node to another, as far as they are known.
    pub fn route(&self, nodes: [u32; 2]) -> &[Link] {
        self.topology.as_ref().map_or(&[], |it| it.route(nodes))
    }

    /// A link in words. Outside the model, they include its hosts.
    pub fn link_name(&self, link: Link) -> String {
        let name = self.topology.as_ref().expect("it has links").name(link);
        let [from, to] = link.map(|rank| self.members[rank as usize].host());
        match self.is_modelled {
            true => name,
            false => format!("{name}, from {from} to {to}"),
        }
    }

    /// The links whose counters of errors have risen by `now`, and by how much.
    pub fn link_alarms(&self, now: &[Inventory]) -> BTreeMap<Link, String> {
        let changes = self.topology.iter().flat_map(|it| it.changes(now));
        let alarms = changes.filter_map(|(link, wires)| {
            let mut risen = wires.into_iter().flat_map(|[before, after]| {
                before.counters.iter().filter_map(|(name, &(kind, count))| {
                    let alarm = alarm(kind, count, after.counters.get(name)?.1)?;
                    Some(format!("{name} {alarm}"))
                })
            });
            Some((link, risen.join(", "))).filter(|it| !it.1.is_empty())
        });
        alarms.collect()
    }

    pub fn rail_name(&self, rail: usize) -> &str {
        let port = self.rails[rail].iter().flatten().next();
        port.map_or("", |port| &port.name)
    }

    /// The first ranks of the sender's node and of the receiver's.
    pub fn nodes(&self, path: Path) -> [u32; 2] {
        [path.from, path.to].map(|rank| self.members[rank].node)
    }

    pub fn crosses_link(&self, path: Path) -> bool {
        let [from, to] = self.nodes(path);
        from != to
    }

    /// The ports at both ends of a path that was tested.
    pub fn ends(&self, path: Path) -> [&Port; 2] {
        [path.from, path.to].map(|rank| self.rails[path.rail][rank].as_ref().expect("it has one"))
    }

    /// A rank's port for the record, with its counters then and `now`. Errors that rose are a
    /// fault however good the results, since retries hide them.
    pub fn close(&mut self, rail: usize, rank: usize, now: &[Inventory]) -> Option<sweep::Port> {
        let port = self.rails[rail][rank].clone()?;
        let mut later = now.get(rank).into_iter().flat_map(|it| &it.ports);
        let later = later.find(|it| it.name == port.name);
        let mut counters = BTreeMap::new();
        for (name, (kind, before)) in port.counters {
            let Some(&(_, after)) = later.and_then(|it| it.counters.get(&name)) else {
                continue;
            };
            if let Some(change) = alarm(kind, before, after)
                && self.members[rank].node as usize == rank
            {
                let place = self.place(rank, Some(rail));
                let text = format!("{place}: {name} {change}: check its cable and card");
                self.blame(Culprit::Port, rank, Some(rail), Symptom::Errors, text);
            }
            counters.insert(name, [before, after]);
        }
        let mut settings = port.settings;
        settings.retain(|name, _| measure::reproduce::needs(name));
        settings.extend(
            port.addresses
                .first()
                .map(|it| ("address".into(), it.to_string())),
        );
        Some(sweep::Port {
            settings,
            name: port.name,
            rate: port.rate,
            counters,
            identity: port.identity,
        })
    }
}

/// What is wrong with a counter that went from `before` to `after`.
fn alarm(kind: Counter, before: u64, after: u64) -> Option<String> {
    match kind {
        Counter::Errors(_) if after > before => Some(format!("rose by {}", after - before)),
        Counter::Errors(bits) if after.trailing_ones() >= bits => Some(format!(
            "is full at {after}, and hides errors until perfquery -R resets it"
        )),
        _ => None,
    }
}
