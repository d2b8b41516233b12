//! What one argument of a command holds, and which of its measurements are of the same test.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use itertools::Itertools;
use measure::conditions::{FLAGS, OUR_FLAGS, WORKLOAD};
use measure::history::Directory;
use measure::metric::Metric;
use measure::record::sweep::Sweep;
use measure::record::{Point, Record};

use crate::metrics::{Metrics, line_up, test_name};
use crate::perturbations;

/// The value of a flag that is not set.
pub const OFF: &str = "off";
/// Settings that may differ without any change in what is measured.
const INCIDENTAL: [&str; 3] = ["seed", "busiest", "test"];
/// Conditions that an export shows elsewhere.
const TOLD: [&str; 3] = ["transport", "source of the times", "bidirectional"];

/// A file, or a directory of files.
#[derive(Default)]
pub struct Input {
    pub label: String,
    /// At least one, unless there is a `directory`.
    pub runs: Vec<Record>,
    /// The file of each run.
    pub files: Vec<PathBuf>,
    /// Sweeps that are to be read one at a time, and are not among the runs.
    pub directory: Option<Directory>,
    /// A message for each file of a directory that gave no result.
    pub skipped: Vec<String>,
    pub metrics: Metrics,
    /// For each tool, the values that each setting takes.
    pub settings: BTreeMap<String, BTreeMap<Setting, BTreeSet<String>>>,
    pub notes: Vec<String>,
    /// Results that are there, or were announced, and could not be read.
    pub unread: Vec<String>,
    /// What the runs themselves show to have gone wrong.
    pub faults: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    /// It changes the work done.
    Condition(String),
    Tuning(String),
}

/// All that is known of how a point was measured.
fn settings(run: &Record, point: &Point) -> BTreeMap<Setting, String> {
    let is_ours = !run.tool_version.is_empty();
    let source = ["measured", "simulated"][usize::from(run.simulated)];
    let mut settings = BTreeMap::new();
    let mut add = |name: &str, is_condition: bool, value: &str| {
        let kind = [Setting::Tuning, Setting::Condition][usize::from(is_condition)];
        if !value.is_empty() && !INCIDENTAL.contains(&name) {
            settings.insert(kind(name.into()), value.to_owned());
        }
    };
    add("transport", true, &run.transport.name);
    add("kind of memory", true, &run.memory);
    add("source of the times", true, source);
    if !run.ranks.is_empty() {
        add("number of ranks", true, &run.ranks.len().to_string());
    }
    for (name, value) in &run.transport.settings {
        add(name, name == "link", value);
    }
    let flags = FLAGS.iter().chain(OUR_FLAGS.iter().filter(|_| is_ours));
    for (name, value) in run.settings.iter().chain(&point.settings) {
        // Of another tool's run, only conditions are read.
        let is_workload = WORKLOAD.iter().chain(flags.clone()).any(|it| it == name);
        add(name, is_workload || !is_ours, value);
    }
    for &flag in flags {
        if (run.settings.get(flag)).is_none_or(|it| it == "false" || it == "1") {
            add(flag, true, OFF);
        }
    }
    settings
}

/// Names each point's test, and lines up the metrics. Where a condition varies within one input,
/// its value is part of the name, so that those tables are not taken for repeats.
pub fn digest(inputs: &mut [Input]) {
    perturbations::merge(inputs.iter_mut().flat_map(|input| &mut input.runs));
    let mut varying = BTreeSet::new();
    for input in inputs.iter_mut() {
        for run in &input.runs {
            let of_tool = input.settings.entry(run.tool.clone()).or_default();
            for (setting, value) in run.points.iter().flat_map(|it| settings(run, it)) {
                let values = of_tool.entry(setting.clone()).or_default();
                if values.insert(value) && values.len() > 1 {
                    varying.insert((run.tool.clone(), setting));
                }
            }
        }
    }
    for input in inputs {
        for run in &mut input.runs {
            for at in 0..run.points.len() {
                let name = name_test(run, &run.points[at], &varying);
                let point = &mut run.points[at];
                point.settings.insert("test".into(), name);
                if Metric::BOTH.iter().any(|it| it.of(point) == Some(0.0)) {
                    (input.faults)
                        .insert(format!("no data moved in a row of {}", test_name(point)));
                }
            }
            let failed = run.sweep.iter().filter(|it| !it.faults.is_empty());
            (input.faults).extend(failed.map(|it| format!("a sweep did not pass: {}", it.verdict)));
        }
        input.metrics = line_up(&input.runs);
    }
}

fn name_test(run: &Record, point: &Point, varying: &BTreeSet<(String, Setting)>) -> String {
    let mut words = vec![run.tool.clone()];
    words.extend(point.settings.get("test").cloned());
    // dtest has writes both streamed and in a ping-pong.
    if run.tool == "dtest" && Metric::Latency.of(point).is_some() {
        words.push("ping-pong".into());
    }
    for (setting, value) in settings(run, point) {
        let Setting::Condition(name) = &setting else {
            continue;
        };
        if name == "bidirectional" {
            words.extend((value != OFF).then(|| name.clone()));
        } else if varying.contains(&(run.tool.clone(), setting.clone())) {
            words.push(format!("[{name}: {value}]"));
        }
    }
    words.join(" ")
}

/// A point's test, and the conditions that its name and its record's transport do not tell.
pub fn identify(run: &Record, point: &Point) -> (String, String) {
    let mut conditions = settings(run, point).into_iter().filter_map(|it| match it {
        (Setting::Condition(name), value) if value != OFF && !TOLD.contains(&name.as_str()) => {
            Some(format!("{name}: {value}"))
        }
        _ => None,
    });
    (
        name_test(run, point, &BTreeSet::new()),
        conditions.join(", "),
    )
}

/// What a `sweep` found, if it finished and did not pass.
pub fn sweep_fault(sweep: &Sweep) -> Option<String> {
    let first = sweep.faults.first().filter(|_| sweep.is_finished())?;
    let faults = measure::words::count(sweep.faults.len(), "fault");
    Some(format!("the sweep found {faults}; {}", first.text))
}
