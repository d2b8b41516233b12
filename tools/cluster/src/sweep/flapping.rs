//! Links that are bad only some of the time.
//!
//! Congestion needs company, so it never shows in a pair that is tested alone. A flapping link
//! shows whoever else is sending. Its bad tests also gather on one node or one pair.

use super::evidence::{Evidence, Stage, Test};
use super::fabric::Path;
use super::limits::Limits;
use super::pair::Reading;
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// So many dips alone are no accident, if they are also one in `TESTS_PER_DIP` or more.
const FLAPPING_DIPS: usize = 3;
const TESTS_PER_DIP: usize = 20;

/// A node or a pair that has dips.
pub struct Suspect {
    /// The node's first rank, unless only one pair has dips.
    pub node: Option<u32>,
    /// Its pairs that have dips, all on one rail.
    pub pairs: Vec<Path>,
    /// Its tests that congestion cannot have touched, and the dips among them.
    pub tests_alone: usize,
    pub dips_alone: usize,
}

impl Suspect {
    pub fn is_flapping(&self) -> bool {
        self.dips_alone >= FLAPPING_DIPS.max(self.tests_alone / TESTS_PER_DIP)
    }
}

/// Whether a test failed, stalled or was far slower than its path can be, even allowing for a busy host.
pub fn is_dip(evidence: &Evidence, limits: &Limits, path: Path, test: &Test) -> bool {
    match test.reading {
        None => true,
        _ if limits.has_stalled(test.counts) => true,
        Some(Reading::Loss { .. }) => false,
        Some(Reading::Speed(_, rate)) => evidence
            .best(path)
            .is_some_and(|[best, _]| limits.is_dip(path, rate, best)),
    }
}

/// Puts the dips of `pairs` down to as few nodes as it can, the likeliest first.
pub fn suspects(evidence: &Evidence, limits: &Limits, pairs: Vec<Path>) -> Vec<Suspect> {
    let fabric = evidence.fabric;
    let ends = |pair: Path| fabric.nodes(pair).map(|node| (pair.rail, node));
    let mut tests_at = BTreeMap::<_, usize>::new();
    let mut pairs_at = BTreeMap::<_, BTreeSet<Path>>::new();
    // The tests alone of each pair that has dips, and the dips among them.
    let mut dipping = BTreeMap::new();
    for pair in pairs.into_iter().filter(|&pair| fabric.crosses_link(pair)) {
        let dips = |path: Path, only_alone: bool| {
            let is_alone = |test: &Test| matches!(test.stage, Stage::Alone | Stage::Probe);
            let tests = evidence.tests(path);
            let tests = tests.filter(move |test| !only_alone || is_alone(test));
            tests.map(move |test| is_dip(evidence, limits, path, test))
        };
        let alone = dips(pair, true).zip(dips(pair.reversed(), true));
        let alone = Vec::from_iter(alone.map(|(there, back)| there || back));
        let has_dip = (pair.both().iter()).any(|&path| dips(path, false).any(|it| it));
        for end in ends(pair) {
            *tests_at.entry(end).or_default() += alone.len();
            (pairs_at.entry(end).or_default()).extend(has_dip.then_some(pair));
        }
        if has_dip {
            dipping.insert(pair, [alone.len(), alone.iter().filter(|&&it| it).count()]);
        }
    }

    let mut suspects = Vec::new();
    let dips_alone = |pairs: &BTreeSet<Path>| pairs.iter().map(|it| dipping[it][1]).sum::<usize>();
    let likelihood = |(_, pairs): &(_, BTreeSet<_>)| Reverse((dips_alone(pairs), pairs.len()));
    let mut left = BTreeSet::from_iter(dipping.keys().copied());
    for (end, pairs) in pairs_at.into_iter().sorted_by_cached_key(likelihood) {
        let pairs = &pairs & &left;
        // A dip in company may be congestion, so it cannot widen the blame for one pair's dips alone.
        let is_one_pair = pairs.iter().filter(|it| dipping[it][1] > 0).count() == 1;
        if pairs.len() > 1 && !is_one_pair {
            pairs.iter().for_each(|pair| _ = left.remove(pair));
            suspects.push(Suspect {
                node: Some(end.1),
                tests_alone: tests_at[&end],
                dips_alone: dips_alone(&pairs),
                pairs: pairs.into_iter().collect(),
            });
        }
    }
    suspects.extend(left.into_iter().map(|pair| Suspect {
        node: None,
        pairs: vec![pair],
        tests_alone: dipping[&pair][0],
        dips_alone: dipping[&pair][1],
    }));
    suspects.sort_by_key(|it| Reverse((it.dips_alone, it.pairs.len())));
    suspects
}
