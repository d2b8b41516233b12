//! From bad paths to the few parts that explain them.
//!
//! Each part that paths share is a suspect. The one that explains the most is blamed, then the
//! next, and what no shared part explains is put down to its own pair.

use super::fabric::{Fabric, Path};
use super::topology::Link;
use itertools::Itertools;
use measure::metric::Metric;
use measure::record::sweep::{Culprit, Symptom};
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

/// A good path through a part outweighs this many bad ones, so over three quarters must be bad.
const ALIBI: i64 = 3;
/// The symptoms that tell one direction from the other.
const DIRECTED: [Symptom; 3] = [Symptom::Bandwidth, Symptom::Loss, Symptom::Corrupt];

/// Which of a part's paths are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Way {
    All,
    /// Those that leave or enter a switch.
    Uplink,
    Sending,
    Receiving,
    /// Those between ranks of one node.
    Within,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Part {
    pub culprit: Culprit,
    /// First ranks: of its node or switch twice, or of its two nodes.
    at: [u32; 2],
    /// None for all rails, or the only one.
    pub rail: Option<usize>,
    way: Way,
}

/// A part, what is wrong with it, and the bad paths that it explains.
pub struct Finding {
    pub symptom: Symptom,
    pub part: Part,
    /// Others of its kind that would explain them just as well.
    rivals: Vec<Part>,
    pub paths: Vec<Path>,
    /// How many paths through it were bad or good.
    pub tested: usize,
}

#[derive(Default)]
struct Suspect {
    bad: Vec<u32>,
    unexplained: i64,
    good: i64,
}

/// The parts that may be to blame for one symptom.
pub struct Parts<'a> {
    fabric: &'a Fabric,
    symptom: Symptom,
    /// The first rank of each rank's switch.
    switches: Vec<Option<u32>>,
}

impl<'a> Parts<'a> {
    pub fn new(fabric: &'a Fabric, symptom: Symptom) -> Self {
        let mut firsts = HashMap::new();
        let switches = fabric.members.iter().zip(0..);
        let switches =
            switches.map(|(it, rank)| Some(*firsts.entry(it.group.as_ref()?).or_insert(rank)));
        Self {
            fabric,
            symptom,
            switches: switches.collect(),
        }
    }

    fn rail(&self, path: Path) -> Option<usize> {
        (self.fabric.rails.len() > 1).then_some(path.rail)
    }

    /// Visits each part that `path` may share with other pairs' paths.
    fn of(&self, path: Path, mut visit: impl FnMut(Part)) {
        let [from, to] = self.fabric.nodes(path);
        if from == to {
            return;
        }
        let is_directed = DIRECTED.contains(&self.symptom);
        for rail in [None].into_iter().chain(self.rail(path).map(Some)) {
            let mut part = |culprit, at, way| {
                if is_directed || !matches!(way, Way::Sending | Way::Receiving) {
                    visit(Part {
                        culprit,
                        at,
                        rail,
                        way,
                    });
                }
            };
            part(Culprit::Cluster, [0; 2], Way::All);
            let switches = [path.from, path.to].map(|rank| self.switches[rank]);
            for (end, node, way) in [(0, from, Way::Sending), (1, to, Way::Receiving)] {
                let culprit = rail.map_or(Culprit::Node, |_| Culprit::Port);
                part(culprit, [node; 2], Way::All);
                part(culprit, [node; 2], way);
                let ways: &[_] = match switches[0] == switches[1] {
                    true => &[Way::All][end..],
                    false => &[Way::All, Way::Uplink, way],
                };
                if let Some(switch) = switches[end] {
                    (ways.iter()).for_each(|&way| part(Culprit::Switch, [switch; 2], way));
                }
            }
            // A round trip takes the way back as well.
            let back = self
                .fabric
                .route([to, from])
                .iter()
                .filter(|_| !is_directed);
            for &link in self.fabric.route([from, to]).iter().chain(back) {
                part(Culprit::Link, link, Way::All);
            }
        }
    }

    fn pair_of(&self, path: Path) -> (Option<usize>, [u32; 2]) {
        let mut nodes = self.fabric.nodes(path);
        nodes.sort_unstable();
        (self.rail(path), nodes)
    }

    /// Blames paths that all join the same two nodes.
    fn own_pair(&self, paths: Vec<Path>) -> Finding {
        let (rail, pair) = self.pair_of(paths[0]);
        let first = self.fabric.nodes(paths[0]);
        let is_one_way = paths.iter().all(|&path| self.fabric.nodes(path) == first);
        let (culprit, at, way) = match pair {
            [one, other] if one == other => (Culprit::Node, pair, Way::Within),
            _ if is_one_way && DIRECTED.contains(&self.symptom) => {
                (Culprit::Direction, first, Way::All)
            }
            _ => (Culprit::Pair, pair, Way::All),
        };
        Finding {
            symptom: self.symptom,
            part: Part {
                culprit,
                at,
                rail,
                way,
            },
            rivals: Vec::new(),
            tested: paths.len(),
            paths,
        }
    }

    /// Blames the `node`, or else the one pair of all these `paths`, without weighing anything.
    pub fn assign(&self, node: Option<u32>, paths: Vec<Path>) -> Finding {
        let mut blamed = self.own_pair(paths);
        if let Some(node) = node {
            blamed.part.culprit = blamed.part.rail.map_or(Culprit::Node, |_| Culprit::Port);
            blamed.part.at = [node; 2];
        }
        blamed
    }

    /// Those of the `paths` that go through none of the `avoided` parts.
    pub fn avoiding(&self, paths: &[Path], avoided: BTreeSet<Part>) -> Vec<Path> {
        let is_clear = |&path: &Path| {
            let mut is_clear = true;
            self.of(path, |part| is_clear &= !avoided.contains(&part));
            is_clear
        };
        paths.iter().copied().filter(is_clear).collect()
    }

    /// Explains every one of the `bad` paths, once. They are in order, and the rest of the `tested`
    /// ones are good.
    pub fn explain(&self, bad: &[Path], tested: impl Iterator<Item = Path>) -> Vec<Finding> {
        if bad.is_empty() {
            return Vec::new();
        }
        let mut suspects = HashMap::<Part, Suspect>::new();
        for (&path, index) in bad.iter().zip(0..) {
            self.of(path, |part| {
                let suspect = suspects.entry(part).or_default();
                suspect.bad.push(index);
                suspect.unexplained += 1;
            });
        }
        for path in tested.filter(|path| bad.binary_search(path).is_err()) {
            self.of(path, |part| {
                _ = suspects.entry(part).and_modify(|it| it.good += 1)
            });
        }

        let score = |it: &Suspect| it.unexplained - ALIBI * it.good;
        let (mut blamed, mut is_explained) = (Vec::new(), vec![false; bad.len()]);
        loop {
            suspects.retain(|_, it| score(it) > 0);
            // Of parts that explain as much, the smallest is blamed.
            let rank = |(part, it): &(&Part, &Suspect)| {
                (
                    score(it),
                    part.culprit,
                    Reverse(it.bad.len()),
                    matches!(part.way, Way::Sending | Way::Receiving),
                    Reverse(**part),
                )
            };
            let Some((&part, _)) = suspects.iter().max_by_key(rank) else {
                break;
            };
            let mut best = suspects.remove(&part).expect("it was just found");
            best.bad.retain(|&index| !is_explained[index as usize]);
            let paths = Vec::from_iter(best.bad.iter().map(|&index| bad[index as usize]));
            // One pair can show a bad link, but damaged data may come from either of its nodes.
            let needs_pairs = part.culprit != Culprit::Link || self.symptom == Symptom::Corrupt;
            if needs_pairs && paths.iter().map(|&it| self.pair_of(it).1).all_equal() {
                continue;
            }
            let is_rival = |(other, it): &(&Part, &Suspect)| {
                let is_alike = other.culprit == part.culprit && other.at != part.at;
                let left = it.bad.iter().filter(|&&it| !is_explained[it as usize]);
                is_alike && it.good == best.good && left.eq(&best.bad)
            };
            let rivals = suspects.iter().filter(is_rival).map(|it| *it.0);
            let rivals = rivals.sorted().dedup_by(|a, b| a.at == b.at).collect();
            for (&index, &path) in best.bad.iter().zip(&paths) {
                is_explained[index as usize] = true;
                self.of(path, |it| {
                    _ = suspects.entry(it).and_modify(|it| it.unexplained -= 1)
                });
            }
            blamed.push(Finding {
                symptom: self.symptom,
                part,
                rivals,
                tested: paths.len() + best.good as usize,
                paths,
            });
        }

        let rest = bad.iter().zip(is_explained).filter(|it| !it.1);
        let pairs = rest
            .map(|it| *it.0)
            .into_group_map_by(|&it| self.pair_of(it));
        blamed.extend(pairs.into_iter().sorted().map(|it| self.own_pair(it.1)));
        blamed
    }
}

impl Part {
    /// Whether it is only one pair's, so that little evidence stands behind it.
    pub fn is_narrow(&self) -> bool {
        self.culprit >= Culprit::Pair
    }

    pub fn ranks(&self, fabric: &Fabric) -> Vec<u32> {
        let first = &fabric.members[self.at[0] as usize];
        match self.culprit {
            Culprit::Cluster => fabric.ranks(|_| true),
            Culprit::Switch => fabric.ranks(|it| it.group == first.group),
            Culprit::Node | Culprit::Port => fabric.ranks(|it| it.node == first.node),
            _ => self.at.into(),
        }
    }

    pub fn link(&self) -> Option<Link> {
        (self.culprit == Culprit::Link).then_some(self.at)
    }

    pub fn name(&self, fabric: &Fabric) -> String {
        let at = self.at.map(|rank| rank as usize);
        let [one, other] = at.map(|rank| &fabric.members[rank].name);
        let group = fabric.members[at[0]].group.as_deref().unwrap_or_default();
        let name = match self.culprit {
            Culprit::Cluster => "cluster".into(),
            Culprit::Switch => format!("switch {group}"),
            Culprit::Node => fabric.place(at[0], None),
            Culprit::Port => fabric.place(at[0], self.rail),
            Culprit::Link => fabric.link_name(self.at),
            Culprit::Pair => format!("pair {one} <-> {other}"),
            Culprit::Direction => format!("direction {one} -> {other}"),
        };
        let rail = self.rail.filter(|_| self.culprit != Culprit::Port);
        let rail = rail.map_or(String::new(), |it| format!(" on {}", fabric.rail_name(it)));
        let way = match self.way {
            Way::All => "",
            Way::Uplink => " (uplink)",
            Way::Sending => " (sending)",
            Way::Receiving => " (receiving)",
            Way::Within => " (between its ranks)",
        };
        format!("{name}{rail}{way}")
    }
}

impl Finding {
    /// The metric that is bad, if that is the symptom.
    pub fn metric(&self) -> Option<Metric> {
        (Metric::BOTH.into_iter()).find(|it| it.symptom() == self.symptom)
    }

    pub fn pairs(&self) -> BTreeSet<Path> {
        self.paths.iter().map(|path| path.pair()).collect()
    }

    /// The part and its rivals; or only those of them that have a second `witness`, if any has.
    pub fn culprits(&self, witness: impl Fn(&Part) -> bool) -> Vec<Part> {
        let parts = [self.part].into_iter().chain(self.rivals.iter().copied());
        let (witnessed, others): (Vec<_>, _) = parts.partition(witness);
        if witnessed.is_empty() {
            others
        } else {
            witnessed
        }
    }
}
