//! What one argument of a command holds, and which of its measurements are of the same test.

use std::collections::{BTreeMap, BTreeSet};

use measure::record::{Point, Record};

/// Our tools' settings that change the work done. Results that differ in one are not comparable.
/// The other settings only tune how that work is done, and their effect is what users compare.
const WORKLOAD: [&str; 3] = ["qp", "connection", "nring"];
/// More of those, which a record leaves out when they are off.
const OUR_FLAGS: [&str; 7] = [
    "headtohead",
    "stream",
    "nocache",
    "onebuffer",
    "send",
    "fresh",
    "u",
];
/// The same, but printed tables tell these too.
const FLAGS: [&str; 5] = ["bidirectional", "mcg", "post_list", "mode", "second port"];

/// The values that each condition takes.
pub type Conditions = BTreeMap<String, BTreeSet<String>>;

/// A file, or a directory of files.
#[derive(Default)]
pub struct Run {
    pub label: String,
    /// At least one.
    pub launches: Vec<Record>,
    /// Those of each tool.
    pub conditions: BTreeMap<String, Conditions>,
    pub notes: Vec<String>,
    /// Results that are there, or were announced, and could not be read.
    pub unread: Vec<String>,
    /// Intervals and pairs in which no data moved.
    pub stalls: Vec<String>,
}

/// All that is known of the work that a point measured.
fn conditions<'a>(run: &'a Record, point: &'a Point) -> BTreeMap<&'a str, String> {
    let link = run.transport.settings.get("link");
    let ranks = Some(run.ranks.len()).filter(|&it| it > 0);
    let source = ["measured", "simulated"][usize::from(run.simulated)];
    let mut conditions = BTreeMap::from([
        ("transport", run.transport.name.clone()),
        ("link type", link.cloned().unwrap_or_default()),
        ("kind of memory", run.memory.clone()),
        ("source of the times", source.into()),
        (
            "number of ranks",
            ranks.map_or(String::new(), |it| it.to_string()),
        ),
    ]);
    // Of another tool's run, only conditions are read.
    let is_ours = !run.tool_version.is_empty();
    for (name, value) in run.settings.iter().chain(&point.settings) {
        if name != "test" && (!is_ours || WORKLOAD.contains(&name.as_str())) {
            conditions.insert(name, value.clone());
        }
    }
    for flag in FLAGS.iter().chain(OUR_FLAGS.iter().filter(|_| is_ours)) {
        let value = run
            .settings
            .get(*flag)
            .filter(|it| !["false", "1"].contains(&it.as_str()));
        conditions.insert(flag, value.map_or(OFF, |it| it).into());
    }
    conditions.retain(|_, value| !value.is_empty());
    conditions
}

/// The value of a flag that is not set.
pub const OFF: &str = "off";

/// Gives each point the [name](test_name) of its test. Where a condition varies within one input,
/// its value is part of the name, so that those tables are not taken for repeats.
pub fn name_tests(inputs: &mut [Run]) {
    let mut varying = BTreeSet::new();
    for input in inputs.iter_mut() {
        for run in &input.launches {
            let of_tool = input.conditions.entry(run.tool.clone()).or_default();
            for (name, value) in run.points.iter().flat_map(|it| conditions(run, it)) {
                let values = of_tool.entry(name.into()).or_default();
                if values.insert(value) && values.len() > 1 {
                    varying.insert((run.tool.clone(), name.to_owned()));
                }
            }
        }
    }
    for run in inputs.iter_mut().flat_map(|input| &mut input.launches) {
        for at in 0..run.points.len() {
            let point = &run.points[at];
            let mut words = vec![run.tool.clone()];
            words.extend(point.settings.get("test").cloned());
            // dtest has writes both streamed and in a ping-pong.
            if run.tool == "dtest" && point.metrics.iter().any(|it| it.name == "latency") {
                words.push("ping-pong".into());
            }
            for (name, value) in conditions(run, point) {
                if name == "bidirectional" && value != OFF {
                    words.push(name.into());
                } else if name != "bidirectional"
                    && varying.contains(&(run.tool.clone(), name.into()))
                {
                    words.push(format!("[{name}: {value}]"));
                }
            }
            (run.points[at].settings).insert("test".into(), words.join(" "));
        }
    }
}

pub fn test_name(point: &Point) -> &str {
    &point.settings["test"]
}
