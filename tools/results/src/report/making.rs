//! How each run was made, and its metrics.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use maud::{Markup, html};
use measure::record::{Record, Settings};

use super::{name, table};
use crate::input::Input;
use crate::words;

/// Later times have no four-digit year.
const YEAR_10000: u64 = 253_402_300_800;

/// What a run says under one heading. Empty text is not known.
type Fact = fn(&Record) -> Vec<String>;

const FACTS: [(&str, Fact); 11] = [
    ("tool", |it| {
        vec![format!("{} {}", it.tool, it.tool_version)]
    }),
    ("command", |it| {
        let words = it.command_line.iter().map(String::as_str);
        Vec::from_iter(shlex::try_join(words))
    }),
    ("made", |it| {
        let seconds = Some(it.unix_time_seconds).filter(|it| (1..YEAR_10000).contains(it));
        let time = seconds.map(|seconds| UNIX_EPOCH + Duration::from_secs(seconds));
        Vec::from_iter(time.map(|time| humantime::format_rfc3339_seconds(time).to_string()))
    }),
    ("transport", |it| vec![it.transport.name.clone()]),
    ("its settings", |it| settings(&it.transport.settings)),
    ("memory", |it| vec![it.memory.clone()]),
    ("settings", |it| settings(&it.settings)),
    ("hosts", |it| {
        hosts(it).map(|host| host.name.clone()).collect()
    }),
    ("machines", |it| {
        hosts(it)
            .filter(|it| !it.cpu.is_empty())
            .map(|it| format!("{} with Linux {}", it.cpu, it.kernel))
            .collect()
    }),
    ("pinning", |it| {
        it.ranks
            .iter()
            .map(|rank| rank.pinning.to_string())
            .collect()
    }),
    ("notes", |it| it.notes.clone()),
];

fn hosts(record: &Record) -> impl Iterator<Item = &measure::host::Host> {
    record
        .ranks
        .iter()
        .map(|rank| &rank.host)
        .chain([&record.host])
}

fn settings(settings: &Settings) -> Vec<String> {
    settings
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect()
}

pub fn section(inputs: &[Input]) -> Markup {
    html! {
        h2 { "How each run was made" }
        @for input in inputs {
            h3 { (name(input)) }
            dl {
                dt { "runs" } dd { (input.runs.len()) }
                @for (heading, fact) in FACTS {
                    @let said = BTreeSet::from_iter(input.runs.iter().flat_map(fact).filter(|it| !it.is_empty()));
                    @if !said.is_empty() { dt { (heading) } dd { (words::list(said)) } }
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
                @for value in [sample.mean(), min, max] { td { (key.metric.show(value)) } }
                td { (sample.values.len()) }
                td { @if let Some(peak) = series.peak { (words::bandwidth(peak)) } }
            }
        }
    });
    table(
        &["test", "bytes", "mean", "min", "max", "runs", "peak"],
        rows,
    )
}
