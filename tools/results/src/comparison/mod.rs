//! Two runs side by side: a ratio for each figure, what stands in the way, and the verdict.

mod conditions;
mod row;

use std::collections::{BTreeMap, BTreeSet};

use crate::figures::{Figure, Figures, Key, Metric};
use crate::input::Run;
use crate::words;

pub use row::{Criteria, Row, Verdict};

/// How many of a sweep's nodes are shown for each metric, the worst first.
const PARTS_SHOWN: usize = 8;

pub struct Comparison {
    /// In the order of their keys.
    rows: Vec<Row>,
    /// What keeps it from passing, whatever the figures.
    pub obstacles: Vec<String>,
    /// What else a reader should know.
    pub notes: Vec<String>,
    tolerance: f64,
}

impl Comparison {
    /// Compares the second run with the first; `None` if they have no figure in common.
    pub fn of(runs: [&Run; 2], figures: [&Figures; 2], criteria: Criteria) -> Option<Comparison> {
        let (mut notes, mut obstacles) = (Vec::new(), Vec::new());
        let [old, new] = comparable(figures, &mut notes, &mut obstacles);
        let shared = old
            .iter()
            .filter_map(|(key, old)| Some((key, [*old, *new.get(key)?])));
        let count = shared.clone().count();
        let (mut rows, mut as_means, mut unlike) = (Vec::new(), Vec::new(), Vec::new());
        for (key, both) in shared {
            let runs = both[0].sample.values.len() + both[1].sample.values.len();
            let mut samples = both.map(|it| &it.sample);
            if (1..runs).contains(&(both[0].medians + both[1].medians)) {
                match both[0].means.values.len() + both[1].means.values.len() == runs {
                    true => {
                        samples = both.map(|it| &it.means);
                        as_means.push(key);
                    }
                    false => unlike.push(key),
                }
            }
            rows.push(Row::judge(key.clone(), samples, count, criteria));
        }
        let what = "means are compared, since a run has no median";
        notes.extend(name_keys(what, as_means.into_iter()));

        let mut most_launches = BTreeMap::new();
        for (key, figure) in &new {
            let most = most_launches.entry(&key.test).or_insert(0);
            *most = figure.sample.values.len().max(*most);
        }
        let is_patchy = |key: &&Key| new[key].sample.values.len() < most_launches[&key.test];
        let obstacles = [
            obstacles,
            name_keys(
                "one run has only a mean, and another only a median",
                unlike.into_iter(),
            ),
            name_keys(
                "missing from the new run",
                old.keys().filter(|key| !new.contains_key(key)),
            ),
            name_keys(
                "missing from the old run",
                new.keys().filter(|key| !old.contains_key(key)),
            ),
            name_keys(
                "missing from some new launches",
                new.keys().filter(is_patchy),
            ),
        ];
        let mut comparison = Comparison {
            rows,
            obstacles: obstacles.concat(),
            notes,
            tolerance: criteria.tolerance,
        };
        comparison.compare_conditions(runs);
        (count > 0).then_some(comparison)
    }

    pub fn verdict(&self) -> Verdict {
        let obstacle = self.obstacles.first().map(|_| Verdict::Inconclusive);
        let verdicts = self.rows.iter().map(|row| row.verdict).chain(obstacle);
        verdicts.max().unwrap_or(Verdict::Inconclusive)
    }

    /// Why the verdict is what it is, in one line.
    pub fn reason(&self) -> String {
        let (tolerance, verdict) = (self.tolerance, self.verdict());
        let deciding = || self.rows.iter().filter(move |row| row.verdict == verdict);
        let share = format!(
            "{} of {}",
            deciding().count(),
            words::count(self.rows.len(), "figure", "figures")
        );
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
        let place = if key.part.is_empty() {
            format!("at {} bytes", key.size)
        } else {
            key.place()
        };
        let way = if loss > 0.0 { "worse" } else { "better" };
        let mut example = format!("{} {place} is {:.1}% {way}", key.metric.name(), loss.abs());
        if self.rows.iter().any(|row| row.key.test != key.test) {
            example = format!("{}, {example}", key.test);
        }
        if worst.verdict != verdict {
            example += ", though that one is noisy";
        }
        match verdict {
            Verdict::Faster => format!("every figure is over {tolerance}% better; {example}"),
            Verdict::Same => format!("no figure is over {tolerance}% worse; {example}"),
            Verdict::Slower => format!("over {tolerance}% worse in {share}; {example}"),
            Verdict::Inconclusive if worst.interval.is_none() => format!(
                "{example}, but one launch on each side cannot tell that from noise: \
                 use --repeat 5 or a folder of runs, or give --noise"
            ),
            Verdict::Inconclusive => format!(
                "too noisy to rule out {tolerance}% worse in {share}; {example}: use more launches"
            ),
        }
    }

    /// A titled table for each test and metric.
    pub fn tables(&self) -> impl Iterator<Item = (String, Vec<&Row>)> {
        let tables =
            (self.rows).chunk_by(|a, b| (&a.key.test, a.key.metric) == (&b.key.test, b.key.metric));
        tables.map(|rows| {
            let mut title = format!("{}, {}", rows[0].key.test, rows[0].key.metric.name());
            let (mut wholes, mut parts): (Vec<_>, Vec<_>) =
                rows.iter().partition(|row| row.key.part.is_empty());
            if parts.len() > PARTS_SHOWN {
                title += &format!(
                    ": the median, and the worst {PARTS_SHOWN} of {} node figures",
                    parts.len()
                );
            }
            parts.sort_by(|a, b| (b.verdict.cmp(&a.verdict)).then(b.loss().total_cmp(&a.loss())));
            wholes.extend(parts.into_iter().take(PARTS_SHOWN));
            (title, wholes)
        })
    }
}

/// The samples to compare, under keys that match where the two runs measured the same thing.
fn comparable<'a>(
    figures: [&'a Figures; 2],
    notes: &mut Vec<String>,
    obstacles: &mut Vec<String>,
) -> [BTreeMap<Key, &'a Figure>; 2] {
    let [old, new] =
        figures.map(|it| Vec::from_iter(BTreeSet::from_iter(it.keys().map(|key| &key.test))));
    // With one test on each side there is no doubt what is to be compared.
    let joint_name = match (&old[..], &new[..]) {
        ([old], [new]) if old != new => {
            // One tool's test may stand in for another tool's, but not for its own other tests.
            let is_mistake = suite(old).is_some() && suite(old) == suite(new);
            let remarks = if is_mistake { obstacles } else { notes };
            remarks.push(format!("these are different tests: {old} and {new}"));
            Some(format!("{old} and {new}"))
        }
        _ => None,
    };
    let name = |key: &Key| joint_name.as_ref().unwrap_or(&key.test).clone();
    [0, 1].map(|side| {
        let theirs = figures[1 - side]
            .keys()
            .filter(|key| key.metric == Metric::Bandwidth);
        let with_bandwidth = BTreeSet::from_iter(theirs.map(name));
        // One timing counts once: as a bandwidth, if the other run has those.
        let wanted = figures[side].iter().filter(|(key, figure)| {
            !figure.has_twin
                || with_bandwidth.contains(&name(key)) == (key.metric == Metric::Bandwidth)
        });
        wanted
            .map(|(key, figure)| {
                (
                    Key {
                        test: name(key),
                        ..key.clone()
                    },
                    figure,
                )
            })
            .collect()
    })
}

/// The family of programs that a test belongs to; `None` if its table had no title.
fn suite(test: &str) -> Option<&str> {
    match test.split_once(' ').map_or(test, |it| it.0) {
        tool if tool.ends_with("_bw") || tool.ends_with("_lat") => Some("perftest"),
        tool => Some(tool).filter(|_| tool != test),
    }
}

/// A line for each test and metric among `keys`.
fn name_keys<'a>(what: &str, keys: impl Iterator<Item = &'a Key>) -> Vec<String> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for key in keys {
        let unit = if key.part.is_empty() { " bytes" } else { "" };
        places
            .entry((&key.test, key.metric))
            .or_default()
            .push(key.place() + unit);
    }
    let line = |((test, metric), places): ((_, Metric), _)| {
        format!("{what}: {test}, {}: {}", metric.name(), words::list(places))
    };
    places.into_iter().map(line).collect()
}
