//! The one judgement of the evidence. The faults, the map's marks and the retests all follow it.

use super::blame::{Finding, Parts};
use super::evidence::{Evidence, Stage, Test};
use super::fabric::{Fabric, Path};
use super::flapping::{self, Suspect};
use super::limits::{self, Limits};
use super::pair::Reading;
use super::topology::Link;
use itertools::Itertools;
use kernel_sim::transport::Traffic;
use measure::metric::Metric;
use measure::record::sweep::{Culprit, Fault, Mark, PathCounts, Rail, Symptom};
use measure::units;
use measure::words::count;
use std::collections::{BTreeMap, BTreeSet};

/// The smallest share of packets whose loss is a fault, and the fewest packets.
const LOSS_SHARE: f64 = 0.001;
const LOST_PACKETS: u64 = 3;
/// Among lossy paths, those that lose this many times more have a fault of their own.
const WORSE_LOSS: f64 = 5.0;

/// Among fewer pairs than this, a flapping link can pass for congestion by chance.
const FEW_PAIRS: usize = 64;

pub struct Judgement<'a> {
    pub fabric: &'a Fabric,
    pub evidence: &'a Evidence<'a>,
    pub limits: &'a Limits<'a>,
    pub findings: Vec<Finding>,
    /// The pairs that lose packets in either direction.
    pub lossy: BTreeSet<Path>,
    /// The pairs that were bad in their round, and are part of no finding.
    pub recovered: BTreeSet<Path>,
    /// What has dips. Those that flap are also among the findings.
    pub suspects: Vec<Suspect>,
}

impl<'a> Judgement<'a> {
    pub fn new(evidence: &'a Evidence, limits: &'a Limits) -> Self {
        let mut this = Self {
            fabric: evidence.fabric,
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
        let good = self.evidence.values(Metric::Bandwidth).map(|it| it.0);
        let parts = Parts::new(self.fabric, symptom);
        self.add(&parts, parts.explain(&bad, good.filter(counts)));
    }

    /// Adds parts that were blamed together. A wide fault must not hide a narrower one, so each
    /// part's paths are then compared with each other.
    fn add(&mut self, parts: &Parts, together: Vec<Finding>) {
        let wide = Vec::from_iter(together.iter().filter(|it| !it.part.is_narrow()));
        let within = Vec::from_iter(wide.iter().map(|finding| {
            // A path that also crosses another faulty part has a reason to be worse.
            let others = wide.iter().map(|it| it.part);
            let others =
                others.filter(|it| *it != finding.part && it.culprit >= finding.part.culprit);
            let paths = parts.avoiding(&finding.paths, others.collect());
            parts.explain(&self.worse_among(finding, paths.clone()), paths.into_iter())
        }));
        for finding in together {
            let is_same = |it: &Finding| (it.symptom, it.part) == (finding.symptom, finding.part);
            if finding.part.is_narrow() || !self.findings.iter().any(is_same) {
                self.findings.push(finding);
            }
        }
        within.into_iter().for_each(|it| self.add(parts, it));
    }

    /// Those of a finding's `paths` that are much worse than the rest.
    fn worse_among(&self, finding: &Finding, mut paths: Vec<Path>) -> Vec<Path> {
        let quality = |&path: &Path| match finding.metric() {
            Some(metric) => self.limits.quality(metric, path, self.value(metric, path)),
            None => self.loss(path).share_lost().recip(),
        };
        let share = match finding.metric() {
            Some(metric) => self.limits.tolerated(metric),
            None if finding.symptom == Symptom::Loss => WORSE_LOSS.recip(),
            None => return Vec::new(),
        };
        let usual = Metric::Bandwidth.quantile(&mut paths.iter().map(quality).collect_vec(), 0.75);
        paths.retain(|path| usual.is_some_and(|usual| quality(path) < share * usual));
        paths
    }

    fn value(&self, metric: Metric, path: Path) -> f64 {
        self.evidence.best(path).expect("it was measured")[metric as usize].into()
    }

    /// What a path's probe counted. Only without one do its streams count: they may have overflowed
    /// a switch's buffers.
    fn loss(&self, path: Path) -> Traffic {
        let is_probe = |it: &&Test| matches!(it.reading, Some(Reading::Loss { .. }));
        let probe = self.evidence.tests(path).find(is_probe);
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
            .filter(|it| it.symptom == Symptom::Loss && it.part.culprit >= Culprit::Node);
        let local = BTreeSet::from_iter(local.flat_map(|it| it.paths.clone()));
        for metric in Metric::BOTH {
            let values = self.evidence.values(metric);
            let bad = values.filter(|it| self.limits.missed(metric, it.0, it.1).is_some());
            let bad = bad.map(|it| it.0).collect();
            self.explain(metric.symptom(), bad, |path| !local.contains(path));
        }
        let is_slow_pair = |it: &Finding| it.metric().is_some() && it.part.is_narrow();
        (self.findings).retain(|it| !is_slow_pair(it) || it.pairs().is_disjoint(&self.lossy));
    }

    /// Sorts out the pairs that were bad in some tests and good in others.
    fn judge_the_rest(&mut self) {
        let (fabric, evidence) = (self.fabric, self.evidence);
        let mut pairs = BTreeSet::from_iter(evidence.histories.keys().map(|path| path.pair()));
        pairs.retain(|&pair| self.is_sound(pair));
        let unexplained = pairs.iter().copied().filter(|&pair| {
            !self.is_congested(pair) || self.was_bad(Stage::Alone, pair) || pairs.len() < FEW_PAIRS
        });
        self.suspects = flapping::suspects(evidence, self.limits, unexplained.collect());
        let parts = Parts::new(fabric, Symptom::Flapping);
        for suspect in self.suspects.iter().filter(|it| it.is_flapping()) {
            let has_dip = |&path: &Path| {
                let mut tests = evidence.tests(path);
                tests.any(|test| flapping::is_dip(evidence, self.limits, path, test))
            };
            let paths = suspect.pairs.iter().flat_map(|pair| pair.both());
            (self.findings).push(parts.assign(suspect.node, paths.filter(has_dip).collect()));
        }
        let blamed = BTreeSet::from_iter(self.findings.iter().flat_map(|it| it.pairs()));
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
        let faulty = self.findings.iter();
        let faulty = faulty.flat_map(|it| it.paths.iter().map(|&path| (path, it.symptom.into())));
        let marks = recovered.map(|path| (path, Mark::Recovered)).chain(faulty);
        let marks = marks.into_grouping_map().max();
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

    /// The bad path that a fault's text and evidence speak of: the median one, if it has a metric.
    fn typical_path(&self, finding: &Finding) -> Path {
        let Some(metric) = finding.metric() else {
            return finding.paths[0];
        };
        let mut paths = finding.paths.clone();
        paths.sort_by(|&a, &b| self.value(metric, a).total_cmp(&self.value(metric, b)));
        paths[paths.len() / 2]
    }

    /// Each fault, with a path that shows it. The links' `alarms` tell which direction of a wire
    /// broke a round trip, and are faults of their own where no test failed.
    pub fn faults(&self, alarms: &BTreeMap<Link, String>) -> Vec<(Fault, Option<Path>)> {
        let (mut faults, mut unexplained) = (Vec::new(), alarms.clone());
        for finding in &self.findings {
            let culprits =
                finding.culprits(|it| it.link().is_some_and(|it| alarms.contains_key(&it)));
            let name = culprits.iter().map(|it| it.name(self.fabric)).join(" or ");
            let risen = culprits
                .iter()
                .filter_map(|it| unexplained.remove(&it.link()?));
            let fault = Fault {
                culprit: finding.part.culprit,
                ranks: culprits[0].ranks(self.fabric),
                rail: finding.part.rail,
                symptom: finding.symptom,
                text: format!(
                    "{name}: {}",
                    [self.describe(finding)].into_iter().chain(risen).join("; ")
                ),
                evidence: Default::default(),
            };
            faults.push((fault, Some(self.typical_path(finding))));
        }
        for (link, alarm) in unexplained {
            let fault = Fault {
                culprit: Culprit::Link,
                ranks: link.into(),
                rail: None,
                symptom: Symptom::Errors,
                text: format!("{}: {alarm}: check its cable", self.fabric.link_name(link)),
                evidence: Default::default(),
            };
            faults.push((fault, None));
        }
        faults
    }

    fn describe(&self, finding: &Finding) -> String {
        let Finding { symptom, paths, .. } = finding;
        let extent = match finding.part.is_narrow() || finding.tested == 1 {
            true => String::new(),
            false => format!(" on {} of {} paths", paths.len(), finding.tested),
        };
        let doubt = |stage, what| {
            let is_unconfirmed = |path: &&Path| self.evidence.retests(stage, **path) == 0;
            match paths.iter().filter(is_unconfirmed).count() {
                0 => String::new(),
                paths => format!("; {} not {what}", count(paths, "path")),
            }
        };
        let stalls = |counts: Traffic| count(counts.stalls as usize, "stall");
        if let Some(metric) = finding.metric() {
            let path = self.typical_path(finding);
            let median = self.value(metric, path);
            let limit = self.limits.missed(metric, path, median).expect("it is bad");
            let limit = limits::describe(metric, median, limit);
            let (name, median) = (metric.name(), units::show(metric, median));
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
        let is_congested = |pair: &&Path| self.is_congested(**pair);
        let congested = self.recovered.iter().filter(is_congested).count();
        if congested > 0 {
            notes.push(format!(
                "congestion, which is no fault: {} passed with fewer others sending, after a bad \
                 round and a bad repeat of it",
                count(congested, "pair")
            ));
        }
        if let others @ 1.. = self.recovered.len() - congested {
            notes.push(count(others, "pair") + " passed after one bad round");
        }
        let parts = Parts::new(self.fabric, Symptom::Flapping);
        for suspect in &self.suspects {
            let (dips, tests) = (suspect.dips_alone, suspect.tests_alone);
            if dips > 0 && !suspect.is_flapping() {
                let name = parts.assign(suspect.node, suspect.pairs.clone());
                notes.push(format!(
                    "{} was bad in {dips} of {tests} tests alone, too few to call it flapping",
                    name.part.name(self.fabric)
                ));
            }
        }
        if let Some(topology) = &self.fabric.topology {
            let failed = self.evidence.failures.keys().copied();
            let passed = self.evidence.values(Metric::Bandwidth).map(|it| it.0);
            let tested = passed.chain(failed).map(|path| self.fabric.nodes(path));
            if let [untested @ (1..), links] = topology.untested(tested) {
                notes.push(format!(
                    "not tested: {untested} of {}",
                    count(links, "link")
                ));
            }
        }
        if self.evidence.lacks_counts {
            notes.push("loss was not counted: a port has no counters that devmpi knows".into());
        }
        notes
    }
}
