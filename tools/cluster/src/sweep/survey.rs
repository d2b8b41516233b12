//! The course of a sweep: the rounds, the retests, and the verdict.

use super::dossier;
use super::evidence::{Evidence, Stage};
use super::fabric::{Fabric, Path};
use super::judgement::Judgement;
use super::limits::{Limits, Scope};
use super::pair::{Outcome, Plan};
use super::retest::{Retests, Steps};
use super::schedule::Batch;
use crate::{Result, nodes};
use itertools::Itertools;
use kernel_sim::transport::inventory::Inventory;
use measure::progress::Progress;
use measure::record::sweep::{Culprit, Fault, Rail, Sweep, Symptom, UNFINISHED};
use measure::reproduce::Original;
use measure::words::count;
use std::time::{Duration, Instant};

/// Steps between reports to rank 0. A port that fails so many tests and passes none is given up,
/// or its deadline would be waited out in every round.
const BATCH: usize = 16;
/// Long steps are reported sooner, as a sweep that is cut short loses those that were not.
const BATCH_TIME: Duration = Duration::from_secs(5);
/// The results so far are summed up again only after this many times as long as that last took.
const KEEPING_PAUSE: u32 = 20;
const MAX_FAULTS: usize = 200;

/// What carries out the tests: a job's ranks, or a model.
pub trait Tester {
    /// Returns each tested direction's outcome, and calls `stepped` after each step.
    fn run(&mut self, batch: &Batch, stepped: &mut dyn FnMut()) -> Result<Vec<Outcome>>;

    /// Each rank's ports as they are now.
    fn inventories(&mut self) -> Result<Vec<Inventory>>;
}

struct Survey<'a> {
    scope: &'a Scope,
    tester: &'a mut dyn Tester,
    keep: &'a dyn Fn(Fabric, Sweep),
    keep_at: Instant,
    evidence: Evidence<'a>,
}

/// Runs the sweep, and now and then gives `keep` what it would be if it ended there. Returns the
/// fabric with the sweep's notes added.
pub fn run(
    fabric: &Fabric,
    scope: &Scope,
    tester: &mut dyn Tester,
    keep: &dyn Fn(Fabric, Sweep),
) -> Result<(Fabric, Sweep)> {
    let mut survey = Survey {
        scope,
        tester,
        keep,
        keep_at: Instant::now(),
        evidence: Evidence::new(fabric),
    };
    let rounds = fabric.rounds().into_iter();
    let steps = (0..fabric.rails.len()).cartesian_product(rounds.take(scope.rounds));
    survey.perform(Stage::Round, steps.collect())?;

    let limits = Limits::new(scope, &survey.evidence);
    let mut retests = Retests::new(scope.retests, scope.plan.duration.is_some());
    loop {
        let judgement = Judgement::new(&survey.evidence, &limits);
        if let Some((stage, steps)) = retests.next(&judgement) {
            survey.perform(stage, steps)?;
            continue;
        }
        let mut fabric = fabric.clone();
        let done = count(scope.retests - retests.budget, "retest");
        match retests.budget {
            left if left == scope.retests => {}
            0 => (fabric.notes).push(format!("{done}, all that --retests allows")),
            _ => fabric.notes.push(done),
        }
        return Ok(conclude(
            fabric,
            scope,
            &judgement,
            &survey.tester.inventories()?,
        ));
    }
}

impl Survey<'_> {
    /// Has the tester carry out `steps`, which come rail by rail.
    fn perform(&mut self, stage: Stage, steps: Steps) -> Result<()> {
        let Fabric { members, rails, .. } = self.evidence.fabric;
        for &(rail, ref step) in steps.iter().filter(|_| stage != Stage::Round) {
            for [from, to] in step.pairs(members.len()) {
                let pair = Path { rail, from, to };
                *self.evidence.retests.entry((stage, pair)).or_default() += 1;
            }
        }
        let label = ["retesting", "sweeping"][usize::from(stage == Stage::Round)];
        let progress = match self.scope.shows_progress {
            true => Progress::start(label, steps.len() as u64),
            false => Progress::hidden(),
        };
        let mut done = 0;
        let fitting = BATCH_TIME.div_duration_f64(self.scope.plan.working_time());
        for steps in steps
            .chunk_by(|a, b| a.0 == b.0)
            .flat_map(|it| it.chunks((fitting as usize).clamp(1, BATCH)))
        {
            let rail = steps[0].0;
            let seat = |rank: usize| {
                let port = rails[rail][rank].as_ref()?;
                let score = self.evidence.scores.get(&(rail, rank));
                let is_given_up = matches!(score, Some([(BATCH..), 0]));
                (!is_given_up).then(|| (members[rank].node, port.name.clone()))
            };
            let batch = Batch {
                plan: Plan {
                    is_probe: stage == Stage::Probe,
                    ..self.scope.plan
                },
                steps: steps.iter().map(|it| it.1.clone()).collect(),
                seats: (0..members.len()).map(seat).collect(),
                // Among several nodes such pairs cross no link, and are the same on every rail.
                within_nodes: rail == 0 || nodes::firsts(members).len() == 1,
            };
            let outcomes = self.tester.run(&batch, &mut || {
                done += 1;
                progress.set(done);
            })?;
            for outcome in outcomes {
                self.evidence.add(stage, rail, outcome);
            }
            self.keep_results();
        }
        Ok(())
    }

    fn keep_results(&mut self) {
        let began = Instant::now();
        if began < self.keep_at {
            return;
        }
        let limits = Limits::new(self.scope, &self.evidence);
        let mut fabric = self.evidence.fabric.clone();
        let text = UNFINISHED.into();
        fabric.blame(Culprit::Cluster, 0, None, Symptom::Unreachable, text);
        let (fabric, sweep) = conclude(
            fabric,
            self.scope,
            &Judgement::new(&self.evidence, &limits),
            &[],
        );
        (self.keep)(fabric, sweep);
        self.keep_at = Instant::now() + began.elapsed() * KEEPING_PAUSE;
    }
}

/// Adds the ports, with their counters as they are `now`, and the verdict.
fn conclude(
    mut fabric: Fabric,
    scope: &Scope,
    judgement: &Judgement,
    now: &[Inventory],
) -> (Fabric, Sweep) {
    let (mut rails, ranks) = (judgement.rails(), fabric.members.len());
    for (index, rail) in rails.iter_mut().enumerate() {
        rail.ports = (0..ranks).map(|it| fabric.close(index, it, now)).collect();
    }
    judgement.limits.bottlenecks.blame(&mut fabric);
    fabric.notes.extend(judgement.notes());
    let has_value = |rails: &[Rail], a, b| rails.iter().any(|it| it.bandwidth.get(a, b).is_some());
    // Each pair counts once: for its first rail, and there for the direction that rises if it can.
    let pairs_of = |(index, rail): (usize, &Rail)| {
        let is_first = |&(a, b, _): &_| {
            !has_value(&rails[..index], a, b)
                && !has_value(&rails[..index], b, a)
                && (a < b || rail.bandwidth.get(b, a).is_none())
        };
        rail.bandwidth.values().filter(is_first).count()
    };
    let tested: usize = rails.iter().enumerate().map(pairs_of).sum();
    if tested == 0 && fabric.faults.is_empty() && judgement.findings.is_empty() {
        let text = "cluster: no two nodes have matching ports, so nothing was tested".into();
        fabric.blame(Culprit::Cluster, 0, None, Symptom::Missing, text);
    }
    let without_paths = std::mem::take(&mut fabric.faults)
        .into_iter()
        .map(|it| (it, None));
    let mut faults =
        Vec::from_iter(without_paths.chain(judgement.faults(&fabric.link_alarms(now))));
    faults.sort_by_key(|(fault, _)| (fault.culprit, fault.symptom));
    // Until the sweep has finished, a suspect may not have been retested.
    let drain = match faults.iter().any(|(fault, _)| fault.text == UNFINISHED) {
        true => Vec::new(),
        false => fabric.hosts_to_drain(faults.iter().map(|(fault, _)| fault)),
    };
    let verdict = match faults.len() {
        0 => format!("pass: no fault in {}", count(tested, "pair")),
        faults => format!("fail: {}", count(faults, "fault")),
    };
    if faults.len() > MAX_FAULTS {
        faults.truncate(MAX_FAULTS);
        (fabric.notes).push(format!("only the {MAX_FAULTS} broadest faults are listed"));
    }
    let mut sweep = Sweep {
        verdict,
        faults: Vec::new(),
        drain,
        coverage: tested as f64 / (ranks * (ranks - 1) / 2) as f64,
        members: fabric.members.clone(),
        rails,
    };
    let original = Original {
        sweep: &sweep,
        transport: &fabric.transport,
        size: scope.plan.size as u64,
    };
    let with_evidence = |(fault, path)| Fault {
        evidence: dossier::evidence(&fabric, &original, &fault, path),
        ..fault
    };
    sweep.faults = faults.into_iter().map(with_evidence).collect();
    (fabric, sweep)
}

#[cfg(test)]
mod tests;
