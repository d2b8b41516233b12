//! The one judgement of the evidence. The faults, the map's marks and the retests all follow it.

use super::blame::{self, Blamed};
use super::evidence::{Evidence, Stage, Test};
use super::fabric::{Fabric, Path};
use super::flapping::{self, Suspect};
use super::limits::{Limits, Metric};
use super::pair::Reading;
use crate::units;
use kernel_sim::transport::Traffic;
use measure::record::sweep::{Culprit, Fault, Mark, PathCounts, Rail, Symptom};
use std::collections::{BTreeSet, HashMap};

/// The smallest share of packets whose loss is a fault, and the fewest packets.
const LOSS_SHARE: f64 = 0.001;
const LOST_PACKETS: u64 = 3;
/// Among lossy paths, those that lose this many times more have a fault of their own.
const WORSE_LOSS: f64 = 5.0;

/// Among fewer pairs than this, a flapping link can pass for congestion by chance.
const FEW_PAIRS: usize = 64;

/// A part, and what is wrong with its paths.
pub struct Finding {
    pub symptom: Symptom,
    pub blamed: Blamed,
}

pub struct Judgement<'a> {
    pub fabric: &'a Fabric,
    pub evidence: &'a Evidence,
    limits: &'a Limits<'a>,
    pub findings: Vec<Finding>,
    /// The pairs that lose packets in either direction.
    pub lossy: BTreeSet<Path>,
    /// The pairs that were bad in their round, and are part of no finding.
    pub recovered: BTreeSet<Path>,
    /// What has dips. Those that flap are also among the findings.
    pub suspects: Vec<Suspect>,
}

impl<'a> Judgement<'a> {
    pub fn new(fabric: &'a Fabric, evidence: &'a Evidence, limits: &'a Limits) -> Self {
        let mut this = Self {
            fabric,
            evidence,
            limits,
            findings: Vec::new(),
            lossy: BTreeSet::new(),
            recovered: BTreeSet::new(),
            suspects: Vec::new(),
        };
        for symptom in [Symptom::Unreachable, Symptom::Corrupt] {
            let failures = evidence.failures.iter().filter(|(_, it)| it.0 == symptom);
            this.explain(symptom, failures.map(|it| *it.0).collect(), |_| true);
        }
        this.judge_loss();
        this.judge_speed();
        this.judge_the_rest();
        this
    }

    /// Blames the `bad` paths, which are in order. The other paths that `count` clear their parts.
    fn explain(&mut self, symptom: Symptom, mut bad: Vec<Path>, counts: impl Fn(&Path) -> bool) {
        bad.retain(&counts);
        let passed = Metric::Bandwidth.values(&self.evidence.rails);
        let good = passed.map(|it| it.0).filter(counts);
        self.add(symptom, blame::explain(self.fabric, symptom, &bad, good));
    }

    /// Adds parts that were blamed together. A wide fault must not hide a narrower one, so each
    /// part's paths are then compared with each other.
    fn add(&mut self, symptom: Symptom, together: Vec<Blamed>) {
        let wide = Vec::from_iter(together.iter().filter(|it| !it.part.is_narrow()));
        let within = wide.iter().map(|blamed| {
            // A path that also crosses another faulty part has a reason to be worse.
            let others = wide.iter().map(|it| it.part);
            let others =
                others.filter(|it| *it != blamed.part && it.culprit >= blamed.part.culprit);
            let paths = blame::avoiding(self.fabric, symptom, &blamed.paths, others.collect());
            let worse = self.worse_among(symptom, &paths);
            blame::explain(self.fabric, symptom, &worse, paths.into_iter())
        });
        let within = Vec::from_iter(within);
        for blamed in together {
            let is_same = |it: &Finding| it.symptom == symptom && it.blamed.part == blamed.part;
            if blamed.part.is_narrow() || !self.findings.iter().any(is_same) {
                self.findings.push(Finding { symptom, blamed });
            }
        }
        within.into_iter().for_each(|it| self.add(symptom, it));
    }

    /// Those of the bad `paths` that are much worse than the rest.
    fn worse_among(&self, symptom: Symptom, paths: &[Path]) -> Vec<Path> {
        let quality = |&path: &Path| match Metric::of(symptom) {
            Some(metric) => self.limits.quality(metric, path, self.value(metric, path)),
            None => self.loss(path).share_lost().recip(),
        };
        let share = match Metric::of(symptom) {
            Some(metric) => self.limits.tolerated(metric),
            None if symptom == Symptom::Loss => WORSE_LOSS.recip(),
            None => return Vec::new(),
        };
        let mut qualities = Vec::from_iter(paths.iter().map(quality));
        let usual = Metric::Bandwidth.quantile(&mut qualities, 0.75);
        let mut worse = paths.to_vec();
        worse.retain(|path| usual.is_some_and(|usual| quality(path) < share * usual));
        worse
    }

    fn value(&self, metric: Metric, path: Path) -> f64 {
        self.evidence.best(path).expect("it was measured")[metric as usize].into()
    }

    /// What a path's probe counted. Only without one do its streams count: they may have overflowed
    /// a switch's buffers.
    fn loss(&self, path: Path) -> Traffic {
        let probe = self
            .evidence
            .tests(path)
            .find(|it| matches!(it.reading, Some(Reading::Loss { .. })));
        probe.map_or_else(|| self.evidence.counts(path), |it| it.counts)
    }

    fn judge_loss(&mut self) {
        let is_lossy = |&path: &Path| {
            let is_cleared = |it: &Test| it.reading == Some(Reading::Loss { is_steady: false });
            let counts = self.loss(path);
            self.fabric.crosses_link(path)
                && !self.evidence.tests(path).any(is_cleared)
                && counts.lost >= LOST_PACKETS
                && counts.share_lost() >= LOSS_SHARE
        };
        let bad = Vec::from_iter(self.evidence.histories.keys().copied().filter(is_lossy));
        self.lossy = bad.iter().map(|path| path.pair()).collect();
        self.explain(Symptom::Loss, bad, |_| true);
    }

    /// A lossy path's speed is no further fault, and nor is that of its way back alone. But loss
    /// across a switch or the cluster leaves room to find a slow node within it.
    fn judge_speed(&mut self) {
        let local = (self.findings.iter())
            .filter(|it| it.symptom == Symptom::Loss && it.blamed.part.culprit >= Culprit::Node);
        let local = BTreeSet::from_iter(local.flat_map(|it| it.blamed.paths.clone()));
        for metric in Metric::BOTH {
            let values = metric.values(&self.evidence.rails);
            let bad = values.filter(|it| self.limits.missed(metric, it.0, it.1).is_some());
            let bad = bad.map(|it| it.0).collect();
            self.explain(metric.symptom(), bad, |path| !local.contains(path));
        }
        self.findings.retain(|Finding { symptom, blamed }| {
            let is_slow_pair = Metric::of(*symptom).is_some() && blamed.part.is_narrow();
            !is_slow_pair || blamed.pairs().is_disjoint(&self.lossy)
        });
    }

    /// Sorts out the pairs that were bad in some tests and good in others.
    fn judge_the_rest(&mut self) {
        let (fabric, evidence) = (self.fabric, self.evidence);
        let mut pairs = BTreeSet::from_iter(evidence.histories.keys().map(|path| path.pair()));
        pairs.retain(|&pair| self.is_sound(pair));
        let unexplained = pairs.iter().copied().filter(|&pair| {
            !self.is_congested(pair) || self.was_bad(Stage::Alone, pair) || pairs.len() < FEW_PAIRS
        });
        self.suspects = flapping::suspects(fabric, evidence, self.limits, unexplained);
        for suspect in self.suspects.iter().filter(|it| it.is_flapping()) {
            let has_dip = |&path: &Path| {
                let mut tests = evidence.tests(path);
                tests.any(|test| flapping::is_dip(evidence, self.limits, path, test))
            };
            let paths = suspect.pairs.iter().flat_map(|pair| pair.both());
            let blamed = blame::assign(fabric, suspect.node, paths.filter(has_dip).collect());
            let symptom = Symptom::Flapping;
            self.findings.push(Finding { symptom, blamed });
        }
        let blamed = BTreeSet::from_iter(self.findings.iter().flat_map(|it| it.blamed.pairs()));
        pairs.retain(|&pair| !blamed.contains(&pair) && self.was_bad(Stage::Round, pair));
        self.recovered = pairs;
    }

    /// Whether a pair's tests say anything about flapping.
    pub fn is_sound(&self, pair: Path) -> bool {
        !self.lossy.contains(&pair) && !self.evidence.has_failed(pair)
    }

    /// Whether anything was amiss in one of a pair's tests in `stage`.
    fn was_bad(&self, stage: Stage, pair: Path) -> bool {
        let is_bad = |path, test: &Test| match test.reading {
            None => true,
            _ if test.counts.lost > 0 || self.limits.has_stalled(test.counts) => true,
            Some(Reading::Loss { .. }) => false,
            Some(Reading::Speed(values, _)) => (Metric::BOTH.into_iter().zip(values))
                .any(|(metric, value)| self.limits.missed(metric, path, value.into()).is_some()),
        };
        (pair.both().into_iter()).any(|path| {
            (self.evidence.tests(path)).any(|test| test.stage == stage && is_bad(path, test))
        })
    }

    /// Congestion comes back with the same company.
    fn is_congested(&self, pair: Path) -> bool {
        self.was_bad(Stage::Replay, pair) && self.was_bad(Stage::Round, pair)
    }

    /// The rails for the record: each path's best results, its mark and its counts.
    pub fn rails(&self) -> Vec<Rail> {
        let recovered = self.recovered.iter().flat_map(|pair| pair.both());
        let mut marks = HashMap::<_, _>::from_iter(recovered.map(|path| (path, Mark::Recovered)));
        for Finding { symptom, blamed } in &self.findings {
            for &path in &blamed.paths {
                let mark = marks.entry(path).or_insert(Mark::Good);
                *mark = Mark::from(*symptom).max(*mark);
            }
        }
        let mut rails = self.evidence.rails.clone();
        for (rail, values) in rails.iter_mut().enumerate() {
            let mark = |from, to| *marks.get(&Path { rail, from, to }).unwrap_or(&Mark::Good);
            values.set_marks(self.fabric.members.len(), mark);
        }
        for &path @ Path { rail, from, to } in self.evidence.histories.keys() {
            let counts = self.evidence.counts(path);
            let entry = PathCounts { from, to, counts };
            (rails[rail].troubled).extend(counts.has_trouble().then_some(entry));
        }
        rails
    }

    pub fn faults(&self) -> Vec<Fault> {
        let fault = |finding @ Finding { symptom, blamed }: &Finding| Fault {
            culprit: blamed.part.culprit,
            ranks: blamed.part.ranks(self.fabric),
            rail: blamed.part.rail,
            symptom: *symptom,
            text: format!("{}: {}", blamed.name(self.fabric), self.describe(finding)),
        };
        self.findings.iter().map(fault).collect()
    }

    fn describe(&self, Finding { symptom, blamed }: &Finding) -> String {
        let paths = &blamed.paths;
        let extent = match blamed.part.is_narrow() {
            true => String::new(),
            false => format!(" on {} of {} paths", paths.len(), paths.len() + blamed.good),
        };
        let doubt = |stage, what| {
            let is_unconfirmed = |path: &&Path| self.evidence.retests(stage, **path) == 0;
            match paths.iter().filter(is_unconfirmed).count() {
                0 => String::new(),
                count => format!("; {} not {what}", units::count(count, "path")),
            }
        };
        let stalls = |counts: Traffic| units::count(counts.stalls as usize, "stall");
        if let Some(metric) = Metric::of(*symptom) {
            let mut values = Vec::from_iter(paths.iter().map(|&it| (self.value(metric, it), it)));
            values.sort_by(|a, b| a.0.total_cmp(&b.0));
            let (median, path) = values[values.len() / 2];
            let limit = self.limits.missed(metric, path, median).expect("it is bad");
            let (name, median) = (metric.name(), metric.spell(median));
            let doubt = doubt(Stage::Alone, "retested alone");
            format!("{name} {median}{extent}, {limit}{doubt}")
        } else if *symptom == Symptom::Loss {
            let counts: Traffic = paths.iter().map(|&path| self.loss(path)).sum();
            let (lost, packets, percent) = (counts.lost, counts.packets, counts.share_lost() * 1e2);
            let (stalls, doubt) = (stalls(counts), doubt(Stage::Probe, "probed"));
            format!("loss {percent:.1}%{extent}: {lost} of {packets} packets, {stalls}{doubt}")
        } else if *symptom == Symptom::Flapping {
            let has_it = |it: &&Suspect| it.pairs.contains(&paths[0].pair());
            let suspect = self.suspects.iter().find(has_it).expect("it flaps");
            let (dips, tests) = (suspect.dips_alone, suspect.tests_alone);
            let stalls = stalls(paths.iter().map(|&it| self.evidence.counts(it)).sum());
            format!("flapping: bad in {dips} of {tests} tests alone, with {stalls}")
        } else {
            let what = format!("{symptom:?}").to_lowercase();
            format!("{what}{extent}: {}", self.evidence.failures[&paths[0]].1)
        }
    }

    /// What became of the pairs that were bad at first, and are no fault.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let (congested, others): (Vec<_>, Vec<_>) = self
            .recovered
            .iter()
            .partition(|&&it| self.is_congested(it));
        let pairs = |pairs: &[&Path]| units::count(pairs.len(), "pair");
        if !congested.is_empty() {
            notes.push(format!(
                "congestion, which is no fault: {} passed with fewer others sending, after a bad \
                 round and a bad repeat of it",
                pairs(&congested)
            ));
        }
        if !others.is_empty() {
            let pairs = pairs(&others);
            notes.push(format!("{pairs} passed after one bad round"));
        }
        for suspect in &self.suspects {
            let (dips, tests) = (suspect.dips_alone, suspect.tests_alone);
            if dips > 0 && !suspect.is_flapping() {
                let name = blame::assign(self.fabric, suspect.node, suspect.pairs.clone());
                notes.push(format!(
                    "{} was bad in {dips} of {tests} tests alone, too few to call it flapping",
                    name.name(self.fabric)
                ));
            }
        }
        if self.evidence.lacks_counts && self.fabric.shape.is_none() {
            notes.push("loss was not counted: a port has no counters that devmpi knows".into());
        }
        notes
    }
}
