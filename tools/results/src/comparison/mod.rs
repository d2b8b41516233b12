//! Two inputs side by side: a ratio for each metric, what stands in the way, and the verdict.

pub mod nightly;
mod row;
mod summary;

use std::collections::{BTreeMap, BTreeSet};

use crate::MAX_LISTED;
use crate::input::{Input, OFF, Setting, sweep_fault};
use crate::metrics::{Key, Series};
use itertools::Itertools;
use measure::metric::Metric;
use measure::words::{count, list};

pub use row::{Criteria, Verdict, percent};
use row::{Row, Show};
pub use summary::{Summary, Table};

/// How many of a sweep's ports are shown for each metric, the worst first.
const PORTS_SHOWN: usize = 8;

#[derive(Default)]
pub struct Comparison {
    /// In the order of their keys.
    pub rows: Vec<Row>,
    obstacles: Vec<String>,
    notes: Vec<String>,
    fault: Option<String>,
    tolerance: f64,
}

impl Comparison {
    /// Compares the second input with the first; `None` if they have no metric in common.
    pub fn of(inputs: [&Input; 2], criteria: Criteria) -> Option<Comparison> {
        let mut comparison = Comparison {
            tolerance: criteria.tolerance,
            ..Comparison::default()
        };
        let pairs = comparison.pair_up(inputs);
        comparison.judge(&pairs, criteria);
        comparison.compare_settings(inputs);
        let [old, new] = inputs;
        let obstacles = old.unread.iter().chain(&new.unread).chain(&new.faults);
        comparison.obstacles.extend(obstacles.cloned());
        (comparison.notes).extend(old.notes.iter().chain(&new.notes).cloned());
        let times = |input: &Input| input.runs.iter().map(|it| it.unix_time_seconds).max();
        let is_history = new.runs.len() > 1 && new.runs.iter().all(|it| it.sweep.is_some());
        if is_history && old.runs.len() == 1 && times(old) >= times(new) {
            let note = "OLD is the newest sweep: to judge it against the others, name it last";
            comparison.notes.push(note.into());
        }
        let mut sweeps = new.runs.iter().filter_map(|run| run.sweep.as_ref());
        comparison.fault = sweeps.find_map(sweep_fault);
        (!comparison.rows.is_empty()).then_some(comparison)
    }

    /// The old and the new series, under one key where they measured the same thing.
    fn pair_up<'a>(&mut self, inputs: [&'a Input; 2]) -> BTreeMap<Key, [Option<&'a Series>; 2]> {
        let tests = inputs.map(|it| it.metrics.keys().map(|key| &key.test).all_equal_value());
        let mut joint_name = None;
        // With one test on each side there is no doubt what is to be compared.
        if let [Ok(old), Ok(new)] = tests
            && old != new
        {
            let remark = format!("these are different tests: {old} and {new}");
            // One tool's test may stand in for another tool's, but not for its own other tests.
            match suite(old).is_some() && suite(old) == suite(new) {
                true => self.obstacles.push(remark),
                false => self.notes.push(remark),
            }
            joint_name = Some(format!("{old} and {new}"));
        }
        let name = |key: &Key| joint_name.as_ref().unwrap_or(&key.test).clone();
        let mut pairs = BTreeMap::<Key, [_; 2]>::new();
        for side in 0..2 {
            let is_bandwidth = |key: &&Key| key.metric == Metric::Bandwidth;
            let theirs = inputs[1 - side].metrics.keys().filter(is_bandwidth);
            let with_bandwidth = BTreeSet::from_iter(theirs.map(name));
            for (key, series) in &inputs[side].metrics {
                let mut key = key.clone();
                key.test = name(&key);
                // One timing counts once: as a bandwidth, if the other side has those.
                if !series.has_twin || with_bandwidth.contains(&key.test) == is_bandwidth(&&key) {
                    pairs.entry(key).or_default()[side] = Some(series);
                }
            }
        }
        pairs
    }

    fn judge(&mut self, pairs: &BTreeMap<Key, [Option<&Series>; 2]>, criteria: Criteria) {
        const AS_MEANS: &str = "means are compared, since a run has no median";
        let runs = |series: Option<&Series>| series.map_or(0, |it| it.sample.values.len());
        let new_runs = pairs.iter().map(|(key, [_, new])| (&key.test, runs(*new)));
        let most_runs = new_runs.into_grouping_map().max();
        let is_common = |pair: &&[_; 2]| matches!(pair, [Some(_), Some(_)]);
        let count = pairs.values().filter(is_common).count();
        let mut remarks = BTreeMap::<_, Vec<_>>::new();
        for (key, &pair) in pairs {
            let mut remark = |what| {
                let places = remarks.entry((what, &key.test, key.metric));
                places.or_default().push(key.place());
            };
            let [Some(old), Some(new)] = pair else {
                remark(["missing from NEW", "missing from OLD"][usize::from(pair[0].is_none())]);
                continue;
            };
            if runs(pair[1]) < most_runs[&key.test] {
                remark("missing from some new runs");
            }
            let (mut samples, all) = ([&old.sample, &new.sample], runs(pair[0]) + runs(pair[1]));
            if (1..all).contains(&(old.medians + new.medians)) {
                if old.means.values.len() + new.means.values.len() == all {
                    samples = [&old.means, &new.means];
                    remark(AS_MEANS);
                } else {
                    remark("one run has only a mean, and another only a median");
                }
            }
            (self.rows).push(Row::judge(key.clone(), samples, count, criteria));
        }
        for ((what, test, metric), places) in remarks {
            let places = list(places, MAX_LISTED);
            let line = format!("{what}: {test}, {} {places}", metric.name());
            match what {
                AS_MEANS => self.notes.push(line),
                _ => self.obstacles.push(line),
            }
        }
    }

    /// Adds an obstacle for each changed condition, and a note for each other change.
    fn compare_settings(&mut self, inputs: [&Input; 2]) {
        let [old, new] = inputs.map(|it| &it.settings);
        let only_new = new.values().exactly_one().ok().filter(|_| old.len() == 1);
        // Another tool's printed table names few settings, so silence there is no change.
        let are_ours = inputs.iter().all(|it| !it.runs[0].tool_version.is_empty());
        for (tool, old) in old {
            let Some(new) = new.get(tool).or(only_new) else {
                continue;
            };
            for setting in BTreeSet::from_iter(old.keys().chain(new.keys())) {
                let (Setting::Condition(name) | Setting::Tuning(name)) = setting;
                let values = [old, new].map(|it| it.get(setting));
                let lists = values.map(|it| it.map(|values| list(values, MAX_LISTED)));
                let [old, new] = lists.map(|it| it.unwrap_or("none".into()));
                let change = format!("{tool}: changed {name}: old {old}; new {new}");
                match (setting, values) {
                    (_, [old, new]) if old == new && old.is_some_and(|it| it.len() == 1) => {}
                    (Setting::Tuning(_), [Some(_), Some(_)]) => self.notes.push(change),
                    (Setting::Tuning(_), _) => self.notes.extend(are_ours.then_some(change)),
                    (_, [Some(old), Some(new)]) => {
                        self.obstacles.extend((old != new).then_some(change))
                    }
                    _ if old == OFF || new == OFF => {}
                    _ => (self.notes).push(format!("{tool}: only one side states its {name}")),
                }
            }
        }
    }

    /// What it concluded, with values as `show` writes them.
    pub fn summary(&self, show: Show) -> Summary {
        Summary {
            verdict: self.verdict(),
            reason: self.reason(),
            obstacles: self.obstacles.clone(),
            notes: self.notes.clone(),
            fault: self.fault.clone(),
            tables: self.tables(show).collect(),
        }
    }

    fn verdict(&self) -> Verdict {
        let obstacle = self.obstacles.first().map(|_| Verdict::Inconclusive);
        let verdicts = self.rows.iter().map(|row| row.verdict).chain(obstacle);
        verdicts.max().unwrap_or(Verdict::Inconclusive)
    }

    /// Why the verdict is what it is, in one line.
    fn reason(&self) -> String {
        let (tolerance, verdict) = (self.tolerance, self.verdict());
        let deciding = self.rows.iter().filter(|it| it.verdict == verdict).count();
        let share = format!("{deciding} of {}", count(self.rows.len(), "metric"));
        // Beside a certain regression, a larger one that is not yet certain is still the worst.
        let candidates = self.rows.iter().filter(|row| {
            row.verdict == verdict
                || (row.verdict, verdict) == (Verdict::Inconclusive, Verdict::Slower)
        });
        let worst = candidates.max_by(|a, b| a.slowdown().total_cmp(&b.slowdown()));
        let Some(worst) = worst.filter(|_| self.obstacles.is_empty() || verdict == Verdict::Slower)
        else {
            return self.obstacles[0].clone();
        };
        let (key, loss) = (&worst.key, worst.loss() * 100.0);
        let way = if loss > 0.0 { "worse" } else { "better" };
        let (metric, place) = (key.metric.name(), key.place());
        let mut example = format!("{metric} {place} is {:.1}% {way}", loss.abs());
        if self.rows.iter().any(|row| row.key.test != key.test) {
            example = format!("{}, {example}", key.test);
        }
        if worst.verdict != verdict {
            example += ", though that one is noisy";
        }
        match verdict {
            Verdict::Faster => format!("every metric is over {tolerance}% better; {example}"),
            Verdict::Same => format!("no metric is over {tolerance}% worse; {example}"),
            Verdict::Slower | Verdict::Faulty => {
                format!("over {tolerance}% worse in {share}; {example}")
            }
            Verdict::Inconclusive if worst.interval.is_none() => format!(
                "{example}, but one run on each side cannot tell that from noise: \
                 measure five times on each side, or give --noise"
            ),
            Verdict::Inconclusive if worst.rounding * 100.0 > tolerance => {
                format!("{example}, but it is printed with too few digits to rule out {tolerance}%")
            }
            Verdict::Inconclusive => format!(
                "too noisy to rule out {tolerance}% worse in {share}; {example}: use more runs"
            ),
        }
    }

    /// A titled table for each test and metric.
    fn tables(&self, show: Show) -> impl Iterator<Item = Table> {
        let tables =
            (self.rows).chunk_by(|a, b| (&a.key.test, a.key.metric) == (&b.key.test, b.key.metric));
        tables.map(move |rows| {
            let mut title = format!("{}, {}", rows[0].key.test, rows[0].key.metric.name());
            let (mut wholes, mut ports): (Vec<_>, Vec<_>) =
                rows.iter().partition(|row| row.key.port.is_none());
            if ports.len() > PORTS_SHOWN {
                title += &format!(
                    ": the median, and the worst {PORTS_SHOWN} of {} ports' medians",
                    ports.len()
                );
            }
            ports.sort_by(|a, b| (b.verdict.cmp(&a.verdict)).then(b.loss().total_cmp(&a.loss())));
            wholes.extend(ports.into_iter().take(PORTS_SHOWN));
            let rows = wholes.iter().map(|row| (row.verdict, row.cells(show)));
            Table {
                title,
                headings: Row::HEADINGS,
                rows: rows.collect(),
            }
        })
    }
}

/// The family of programs that a test belongs to; `None` if its table had no title.
fn suite(test: &str) -> Option<&str> {
    match test.split_once(' ').map_or(test, |it| it.0) {
        tool if tool.ends_with("_bw") || tool.ends_with("_lat") => Some("perftest"),
        tool => Some(tool).filter(|_| tool != test),
    }
}
