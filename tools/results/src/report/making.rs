//! How each run was made, and its figures.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use maud::{Markup, html};
use measure::record::{Record, Settings, Unit};

use super::{name, table};
use crate::figures::{Figures, Key, Metric};
use crate::input::Run;
use crate::words;

/// Later times have no four-digit year.
const YEAR_10000: u64 = 253_402_300_800;

/// What a launch says under one heading. Empty text is not known.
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

pub fn section(runs: &[Run], figures: &[Figures]) -> Markup {
    html! {
        h2 { "How each run was made" }
        @for (run, figures) in runs.iter().zip(figures) {
            h3 { (name(run)) }
            dl {
                dt { "launches" } dd { (run.launches.len()) }
                @for (heading, fact) in FACTS {
                    @let said = BTreeSet::from_iter(run.launches.iter().flat_map(fact).filter(|it| !it.is_empty()));
                    @if !said.is_empty() { dt { (heading) } dd { (words::list(said)) } }
                }
            }
            @for note in &run.notes { p { (note) } }
            details { summary { "Figures" } (numbers(run, figures)) }
        }
    }
}

fn numbers(run: &Run, figures: &Figures) -> Markup {
    let mut peaks = std::collections::BTreeMap::new();
    for record in &run.launches {
        for point in &record.points {
            if let Some(peak) = point.value("bandwidth_peak", Unit::BytesPerSecond) {
                let key = Key::of(point, Metric::Bandwidth);
                let highest = peaks.entry(key).or_insert(peak);
                *highest = peak.max(*highest);
            }
        }
    }
    let rows = figures
        .iter()
        .filter(|(key, _)| key.part.is_empty())
        .map(|(key, figure)| {
            let (sample, [least, most]) = (&figure.sample, figure.sample.range());
            html! {
                tr {
                    td .text { (key.test) ", " (key.metric.name()) }
                    td { (key.size) }
                    @for value in [sample.mean(), least, most] { td { (key.metric.show(value)) } }
                    td { (sample.values.len()) }
                    td { @if let Some(&peak) = peaks.get(key) { (words::bandwidth(peak)) } }
                }
            }
        });
    table(
        &["test", "bytes", "mean", "least", "most", "launches", "peak"],
        rows,
    )
}
