//! How each run was made, and its metrics.

use std::collections::BTreeSet;

use itertools::Itertools;
use maud::{Markup, html};
use measure::metric::Metric;
use measure::record::{Record, Settings};
use measure::words;

use super::{name, table};
use crate::MAX_LISTED;
use crate::input::Input;

/// What a run says under each heading. Empty text is not known.
fn facts(run: &Record) -> [(&'static str, Vec<String>); 11] {
    let command = shlex::try_join(run.command_line.iter().map(String::as_str));
    let time = words::time(run.unix_time_seconds);
    let settings = |all: &Settings| all.iter().map(|it| format!("{}={}", it.0, it.1)).collect();
    let hosts = run.ranks.iter().map(|it| &it.host).chain([&run.host]);
    let machines = hosts.clone().filter(|it| !it.cpu.is_empty());
    let machines = machines.map(|it| format!("{} with Linux {}", it.cpu, it.kernel));
    let pinnings = run.ranks.iter().map(|it| it.pinning.to_string());
    [
        ("tool", vec![format!("{} {}", run.tool, run.tool_version)]),
        ("command", Vec::from_iter(command)),
        ("made", Vec::from_iter(time)),
        ("transport", vec![run.transport.name.clone()]),
        ("its settings", settings(&run.transport.settings)),
        ("memory", vec![run.memory.clone()]),
        ("settings", settings(&run.settings)),
        ("hosts", hosts.map(|it| it.name.clone()).collect()),
        ("machines", machines.collect()),
        ("pinning", pinnings.collect()),
        ("notes", run.notes.clone()),
    ]
}

pub fn section(inputs: &[Input]) -> Markup {
    html! {
        h2 { "How each run was made" }
        @for input in inputs {
            h3 { (name(input)) }
            dl {
                dt { "runs" } dd { (input.runs.len()) }
                @let runs = input.runs.iter().map(facts).collect_vec();
                @for (at, (heading, _)) in runs[0].iter().enumerate() {
                    @let said = BTreeSet::from_iter(runs.iter().flat_map(|it| &it[at].1).filter(|it| !it.is_empty()));
                    @if !said.is_empty() { dt { (heading) } dd { (words::list(said, MAX_LISTED)) } }
                }
            }
            @for note in &input.notes { p { (note) } }
            details { summary { "Metrics" } (numbers(input)) }
        }
    }
}

fn numbers(input: &Input) -> Markup {
    let wholes = input.metrics.iter().filter(|(key, _)| key.port.is_none());
    let rows = wholes.map(|(key, series)| {
        let (sample, [min, max]) = (&series.sample, series.sample.range());
        html! {
            tr {
                td .text { (key.test) ", " (key.metric.name()) }
                td { (key.size) }
                @for value in [sample.mean(), min, max] { td { (key.metric.show_in_bits(value)) } }
                td { (sample.values.len()) }
                td { @if let Some(peak) = series.peak { (Metric::Bandwidth.show_in_bits(peak)) } }
            }
        }
    });
    let headings = ["test", "bytes", "mean", "min", "max", "runs", "peak"];
    table(&headings, rows)
}
