//! What differs in how two runs were made.

use std::collections::{BTreeMap, BTreeSet};

use super::Comparison;
use crate::figures::Metric;
use crate::input::{OFF, Run, test_name};
use crate::words;

/// Settings whose values may differ without any change in what is measured.
const INCIDENTAL: [&str; 3] = ["seed", "busiest", "test"];

impl Comparison {
    /// Adds an obstacle for each change that makes figures unlike, and a note for each other.
    pub(super) fn compare_conditions(&mut self, runs: [&Run; 2]) {
        let [old, new] = runs.map(|run| &run.conditions);
        let is_single = old.len() == 1 && new.len() == 1;
        let mut compared = BTreeSet::new();
        for (tool, old) in old {
            let new = new.get(tool).or(new.values().next().filter(|_| is_single));
            let Some(new) = new else { continue };
            let place = if is_single {
                String::new()
            } else {
                format!("{tool}: ")
            };
            for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
                compared.insert(name.as_str());
                match (old.get(name), new.get(name)) {
                    (Some(old), Some(new)) if old == new => {}
                    (Some(old), Some(new)) => (self.obstacles)
                        .push(place.clone() + &change(name, [old.clone(), new.clone()])),
                    (old, new) if old.or(new).is_some_and(|it| it.iter().eq([OFF])) => {}
                    _ => (self.notes).push(format!("{place}only one side tells its {name}")),
                }
            }
        }
        self.obstacles
            .extend(runs.iter().flat_map(|run| run.unread.clone()));
        let zeros = runs[1].launches.iter().flat_map(|run| &run.points);
        let zeros = zeros.filter(|point| Metric::ALL.iter().any(|it| it.of(point) == Some(0.0)));
        let zeros = zeros.map(|it| format!("{} at {} bytes", test_name(it), it.size_bytes));
        let stalls = BTreeSet::from_iter(zeros.chain(runs[1].stalls.clone()));
        if !stalls.is_empty() {
            (self.obstacles).push(format!(
                "no data moved in the new run: {}",
                words::list(stalls)
            ));
        }
        let settings = runs.map(|run| {
            let mut values = BTreeMap::<&str, BTreeSet<&str>>::new();
            for record in &run.launches {
                let of_points = record.points.iter().flat_map(|point| &point.settings);
                for (name, value) in of_points
                    .chain(&record.settings)
                    .chain(&record.transport.settings)
                {
                    values.entry(name).or_default().insert(value);
                }
            }
            values
        });
        // Another tool's printed table names few settings, so silence there is no change.
        let are_ours = runs
            .iter()
            .all(|run| !run.launches[0].tool_version.is_empty());
        for name in BTreeSet::from_iter(settings.iter().flat_map(BTreeMap::keys)) {
            let [old, new] = settings
                .each_ref()
                .map(|it| it.get(name).cloned().unwrap_or_default());
            if (old.union(&new).count() > 1 || are_ours && old != new)
                && !INCIDENTAL.contains(name)
                && !compared.contains(name)
            {
                self.notes
                    .push(change(&format!("setting {name}"), [old, new]));
            }
        }
        let sweeps = runs[1].launches.iter().filter_map(|it| it.sweep.as_ref());
        let failed = sweeps.filter(|sweep| !sweep.faults.is_empty());
        let verdicts = BTreeSet::from_iter(
            failed.map(|it| format!("the new sweep did not pass: {}", it.verdict)),
        );
        self.obstacles.extend(verdicts);
        self.notes
            .extend(runs.iter().flat_map(|run| run.notes.clone()));
    }
}

fn change(name: &str, values: [BTreeSet<impl ToString>; 2]) -> String {
    let [old, new] = values.map(|it| {
        if it.is_empty() {
            "none".into()
        } else {
            words::list(it)
        }
    });
    format!("changed {name}: old {old}; new {new}")
}
