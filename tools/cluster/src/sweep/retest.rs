//! Which tests would settle what the rounds left open.

use super::blame::Finding;
use super::evidence::Stage;
use super::fabric::Path;
use super::flapping::Suspect;
use super::judgement::Judgement;
use super::schedule::{self, Step};
use crate::nodes;
use itertools::Itertools;
use measure::record::sweep::Symptom;
use std::collections::{BTreeMap, BTreeSet};

/// Unless the fabric is congested, this many pairs that stay bad alone confirm a fault.
const SAMPLE: usize = 32;
/// A fabric is taken to be congested once this many pairs have recovered.
const CONGESTED_PAIRS: usize = 8;
/// The most times that rounds are repeated in parts.
const THINNINGS: usize = 2;
/// The tests alone of a slow pair. Beside a flapping link it gets more, as it may be part of that.
const TRIES: [usize; 2] = [4, 8];
/// The probes of a node, to tell its own loss from that of a few pairs.
const PROBES: usize = 8;
/// The tests alone of a pair and of a node that have dips. A dip among them doubles the number.
const WATCH_PAIR: usize = 8;
const WATCH_NODE: usize = 20;
/// The tests between two looks at whether a watch has shown enough.
const WATCH_SLICE: usize = 10;
/// The most tests of suspects that have had no dip alone. Congestion makes one of every node.
const UNLIKELY_TESTS: usize = 8 * WATCH_NODE;

/// Steps, each with its rail.
pub type Steps = Vec<(usize, Step)>;

#[derive(Default)]
pub struct Retests {
    /// The steps that may still be taken.
    pub budget: usize,
    /// Whether a test can turn out otherwise when it is repeated. In a model it cannot.
    can_vary: bool,
    thinnings: usize,
    unlikely_tests: usize,
    /// By rail and round.
    replayed: BTreeSet<(usize, usize)>,
}

impl Retests {
    pub fn new(budget: usize, can_vary: bool) -> Self {
        Self {
            budget,
            can_vary,
            ..Self::default()
        }
    }

    /// The next tests, rail by rail, or none if the judgement stands.
    pub fn next(&mut self, judgement: &Judgement) -> Option<(Stage, Steps)> {
        let plans = [Self::probe, Self::confirm, Self::replay, Self::watch];
        let mut due = plans.iter().map(|plan| plan(self, judgement));
        let (stage, mut steps) = due.find(|(_, steps)| !steps.is_empty())?;
        steps.truncate(self.budget);
        steps.sort_by_key(|it| it.0);
        self.budget -= steps.len();
        (!steps.is_empty()).then_some((stage, steps))
    }

    /// Probes each pair that lost a packet, and more pairs of the nodes that may be the cause.
    fn probe(&mut self, judgement: &Judgement) -> (Stage, Steps) {
        let (fabric, evidence) = (judgement.fabric, judgement.evidence);
        let is_probed = |pair: &Path| evidence.retests(Stage::Probe, *pair) > 0;
        let paths = evidence.histories.keys().copied();
        let paths = paths.filter(|&it| evidence.counts(it).lost > 0 && fabric.crosses_link(it));
        let mut pairs = BTreeSet::from_iter(paths.map(Path::pair).filter(|it| !is_probed(it)));
        let is_narrow_loss = |it: &&Finding| it.symptom == Symptom::Loss && it.part.is_narrow();
        if pairs.is_empty() {
            for finding in judgement.findings.iter().filter(is_narrow_loss) {
                let Path { rail, from, to } = finding.paths[0];
                for rank in [from, to] {
                    let (probed, mut others): (Vec<_>, _) =
                        pairs_of(judgement, rail, rank).partition(is_probed);
                    others.retain(|it| probed.len() < PROBES && !pairs.contains(it));
                    pairs.extend(others.first());
                }
            }
        }
        // Probes do not disturb each other, but ranks that share a port share its counters.
        let steps = match nodes::firsts(&fabric.members).len() == fabric.members.len() {
            true => in_rounds(fabric.members.len(), pairs, usize::MAX),
            false => alone(pairs),
        };
        (Stage::Probe, steps)
    }

    /// Tests the pairs of each finding without the company that may have slowed them.
    fn confirm(&mut self, judgement: &Judgement) -> (Stage, Steps) {
        let tests = |pair: &Path| judgement.evidence.retests(Stage::Alone, *pair);
        let is_congested = judgement.recovered.len() >= CONGESTED_PAIRS;
        let has_flapping = judgement.suspects.iter().any(|it| it.dips_alone > 0);
        // Every finding gets a turn before any has its second.
        let mut turns = BTreeMap::new();
        for finding in &judgement.findings {
            let tries = match (finding.symptom, finding.part.is_narrow()) {
                (Symptom::Bandwidth | Symptom::Latency, true) => TRIES[usize::from(has_flapping)],
                (Symptom::Unreachable, true) if has_flapping => TRIES[0],
                (Symptom::Bandwidth | Symptom::Latency, _) | (Symptom::Unreachable, true) => 1,
                _ => 0,
            };
            let (mut due, done): (Vec<_>, Vec<_>) =
                (finding.pairs().into_iter()).partition(|pair| tests(pair) < tries);
            // Scattered, so that the first few make a fair sample.
            due.sort_by_key(|pair| schedule::scatter(pair.from << 12 | pair.to));
            if !is_congested {
                due.truncate(SAMPLE.saturating_sub(done.len()));
            }
            for (turn, pair) in due.into_iter().enumerate() {
                turns.entry(pair).or_insert(turn);
            }
        }
        let pairs = Vec::from_iter(turns.keys().copied().sorted_by_key(|pair| turns[pair]));
        if is_congested && pairs.len() > self.budget / 2 && self.thinnings < THINNINGS {
            // There is no time to test them all alone, but a good result in any company counts.
            self.thinnings += 1;
            let together = pairs.len().div_ceil((self.budget / 3).max(1));
            let ranks = judgement.fabric.members.len();
            return (Stage::Thinned, in_rounds(ranks, pairs, together));
        }
        (Stage::Alone, alone(pairs))
    }

    /// Repeats the rounds in which a pair was bad that has recovered since.
    fn replay(&mut self, judgement: &Judgement) -> (Stage, Steps) {
        let ranks = judgement.fabric.members.len();
        // Neighbours share no link, so their company cannot have mattered.
        let rounds =
            (judgement.recovered.iter()).filter(|_| !judgement.fabric.tests_only_neighbours());
        let rounds = rounds.map(|it| (it.rail, schedule::round_of(it.from, it.to, ranks)));
        let steps = (rounds.filter(|&round| self.replayed.insert(round))).map(|(rail, round)| {
            let mut pairs = Step::Round(round).pairs(ranks);
            pairs.retain(|&[from, to]| !judgement.evidence.has_failed(Path { rail, from, to }));
            (rail, pairs)
        });
        let steps = steps.filter(|(_, pairs)| pairs.len() > 1);
        let steps = steps.map(|(rail, pairs)| (rail, Step::Pairs(pairs)));
        (Stage::Replay, steps.collect())
    }

    /// Tests the likeliest suspect of flapping alone for a while, with one partner after another.
    fn watch(&mut self, judgement: &Judgement) -> (Stage, Steps) {
        let tests = |pair: &Path| judgement.evidence.retests(Stage::Alone, *pair);
        // A pair that flaps may still turn out to be one of its nodes.
        let is_open = |it: &&Suspect| self.can_vary && !(it.is_flapping() && it.node.is_some());
        for suspect in judgement.suspects.iter().filter(is_open) {
            let is_likely = suspect.dips_alone > 0;
            let factor = 1 + usize::from(is_likely && !suspect.is_flapping());
            let pair @ Path { rail, from, to } = suspect.pairs[0];
            let (ranks, of_pair) = match suspect.node {
                Some(node) => (vec![node as usize], 0),
                None => (vec![from, to], factor * WATCH_PAIR),
            };
            let mut due = vec![pair; of_pair.saturating_sub(tests(&pair))];
            for rank in ranks {
                let mut pairs = Vec::from_iter(pairs_of(judgement, rail, rank));
                pairs.retain(|&pair| judgement.is_sound(pair));
                pairs.sort_by_key(|pair| (tests(pair), !suspect.pairs.contains(pair)));
                let planned = due.iter().filter(|it| pairs.contains(it)).count();
                let done = pairs.iter().map(tests).sum::<usize>() + planned;
                let wanted = (factor * WATCH_NODE).saturating_sub(done);
                due.extend(pairs.iter().cycle().take(wanted));
            }
            if !due.is_empty() && (is_likely || self.unlikely_tests < UNLIKELY_TESTS) {
                due.truncate(WATCH_SLICE);
                self.unlikely_tests += if is_likely { 0 } else { due.len() };
                return (Stage::Alone, alone(due));
            }
        }
        (Stage::Alone, Vec::new())
    }
}

/// The pairs that join the node of `rank` to other nodes, and have passed a test.
fn pairs_of(judgement: &Judgement, rail: usize, rank: usize) -> impl Iterator<Item = Path> {
    let (fabric, evidence) = (judgement.fabric, judgement.evidence);
    let ranks = fabric.ranks(|it| it.node == fabric.members[rank].node);
    let ranks = ranks.into_iter().map(|it| it as usize);
    let ends = ranks.cartesian_product(0..fabric.members.len());
    let paths = ends.map(move |(from, to)| Path { rail, from, to });
    let paths = paths.filter(|&path| fabric.crosses_link(path) && evidence.best(path).is_some());
    paths.map(Path::pair)
}

fn alone(pairs: impl IntoIterator<Item = Path>) -> Steps {
    let step = |pair: Path| (pair.rail, Step::Pairs(vec![[pair.from, pair.to]]));
    pairs.into_iter().map(step).collect()
}

/// Puts up to `together` pairs of one round in each step. Neighbours, which may share a switch, go
/// into different steps.
fn in_rounds(ranks: usize, pairs: impl IntoIterator<Item = Path>, together: usize) -> Steps {
    let mut rounds = BTreeMap::<_, BTreeSet<_>>::new();
    for Path { rail, from, to } in pairs {
        let round = schedule::round_of(from, to, ranks);
        rounds.entry((rail, round)).or_default().insert([from, to]);
    }
    let steps = rounds.iter().flat_map(|(&(rail, _), pairs)| {
        let parts = pairs.len().div_ceil(together);
        let part = move |first| pairs.iter().copied().skip(first).step_by(parts).collect();
        (0..parts).map(move |first| (rail, Step::Pairs(part(first))))
    });
    steps.collect()
}
