//! What the tests have measured so far.

use super::fabric::{Fabric, Path};
use super::pair::{Outcome, Reading};
use kernel_sim::transport::Traffic;
use measure::metric::Metric;
use measure::record::sweep::{Matrix, Rail, Symptom};
use std::collections::{BTreeMap, HashMap};

/// The circumstances of a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// The pair's first test, in its round.
    Round,
    /// Beside a part of its round.
    Thinned,
    /// In its whole round again.
    Replay,
    /// While all other ranks wait.
    Alone,
    /// A search for loss, too gentle to cause any.
    Probe,
}

/// One test of one path.
#[derive(Clone, Copy)]
pub struct Test {
    pub stage: Stage,
    /// None if it failed.
    pub reading: Option<Reading>,
    pub counts: Traffic,
}

pub struct Evidence<'a> {
    pub fabric: &'a Fabric,
    /// Each path's best results.
    pub rails: Vec<Rail>,
    /// Every test of each path that was tested twice, failed, stalled or needed a retransmission.
    pub histories: BTreeMap<Path, Vec<Test>>,
    /// The paths that damaged data or have passed no test, and why.
    pub failures: BTreeMap<Path, (Symptom, String)>,
    /// Whether some path between nodes has no counters of loss.
    pub lacks_counts: bool,
    /// Tests failed and passed, by rail and rank.
    pub scores: HashMap<(usize, usize), [usize; 2]>,
    /// How often each pair was due for a test in each stage after the rounds.
    pub retests: HashMap<(Stage, Path), usize>,
}

impl<'a> Evidence<'a> {
    pub fn new(fabric: &'a Fabric) -> Self {
        let matrix = match fabric.tests_only_neighbours() {
            true => Matrix::sparse,
            false => Matrix::new,
        };
        let rail = |_| Rail {
            bandwidth: matrix(fabric.members.len()),
            latency: matrix(fabric.members.len()),
            ..Rail::default()
        };
        Self {
            fabric,
            rails: fabric.rails.iter().map(rail).collect(),
            histories: BTreeMap::new(),
            failures: BTreeMap::new(),
            lacks_counts: false,
            scores: HashMap::new(),
            retests: HashMap::new(),
        }
    }

    pub fn add(&mut self, stage: Stage, rail: usize, Outcome(from, to, result): Outcome) {
        let path = Path { rail, from, to };
        if self.fabric.crosses_link(path) {
            self.scores.entry((rail, to)).or_default()[usize::from(result.is_ok())] += 1;
            self.lacks_counts |= matches!(result, Ok((_, Traffic { packets: 0, .. })));
        }
        let (reading, counts) = result.as_ref().ok().copied().unzip();
        let test = Test {
            stage,
            reading,
            counts: counts.unwrap_or_default(),
        };
        let best = self.best(path);
        if stage != Stage::Round || reading.is_none() || test.counts.has_trouble() {
            let first = best.map(|values| Test {
                stage: Stage::Round,
                reading: Some(Reading::Speed(values, values[0])),
                counts: Traffic::default(),
            });
            let history = self.histories.entry(path);
            history.or_insert_with(|| Vec::from_iter(first)).push(test);
        }

        let rail = &mut self.rails[rail];
        match result {
            Ok((Reading::Speed([rate, time], _), _)) => {
                let [best_rate, best_time] = best.unwrap_or([rate, time]);
                (rail.bandwidth).set(from, to, Some(rate.max(best_rate).into()));
                (rail.latency).set(from, to, Some(time.min(best_time).into()));
                if matches!(self.failures.get(&path), Some((Symptom::Unreachable, _))) {
                    self.failures.remove(&path);
                }
            }
            Ok((Reading::Loss { .. }, _)) => {}
            Err(failure @ (Symptom::Corrupt, _)) => _ = self.failures.insert(path, failure),
            Err(failure) if best.is_none() => _ = self.failures.entry(path).or_insert(failure),
            Err(_) => {}
        }
        if rail.bandwidth.get(from, to).is_none() {
            rail.bandwidth.set(from, to, Some(0.0));
        }
        self.excuse_sender(path);
        self.excuse_sender(path.reversed());
    }

    /// The sender of damaged data knows only that its test was broken off.
    fn excuse_sender(&mut self, path: Path) {
        let symptom = |path| self.failures.get(&path).map(|it| it.0);
        if symptom(path) == Some(Symptom::Unreachable)
            && symptom(path.reversed()) == Some(Symptom::Corrupt)
        {
            self.failures.remove(&path);
            let bandwidth = &mut self.rails[path.rail].bandwidth;
            bandwidth.set(path.from, path.to, None);
        }
    }

    /// The best bandwidth and latency of a path that has passed a test.
    pub fn best(&self, Path { rail, from, to }: Path) -> Option<[f32; 2]> {
        let value = |matrix: &Matrix| Some(matrix.get(from, to)? as f32);
        let rail = &self.rails[rail];
        Some([value(&rail.bandwidth)?, value(&rail.latency)?])
    }

    /// The best value of every path that has passed a test.
    pub fn values(&self, metric: Metric) -> impl Iterator<Item = (Path, f64)> {
        self.rails.iter().enumerate().flat_map(move |(rail, all)| {
            let values = metric.matrix(all).values().filter(|it| it.2 > 0.0);
            values.map(move |(from, to, value)| (Path { rail, from, to }, value))
        })
    }

    pub fn tests(&self, path: Path) -> impl Iterator<Item = &Test> {
        self.histories.get(&path).into_iter().flatten()
    }

    /// The sums over all of a path's tests.
    pub fn counts(&self, path: Path) -> Traffic {
        self.tests(path).map(|test| test.counts).sum()
    }

    /// How often the pair of `path` was due for a test in `stage`.
    pub fn retests(&self, stage: Stage, path: Path) -> usize {
        *self.retests.get(&(stage, path.pair())).unwrap_or(&0)
    }

    /// Whether either direction of a pair has failed for good.
    pub fn has_failed(&self, pair: Path) -> bool {
        pair.both().iter().any(|it| self.failures.contains_key(it))
    }
}
