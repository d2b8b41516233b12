//! `devmpi report`: one page that needs no other file and no network.
//!
//! Whatever comes from a file goes through `maud`, which escapes it, or through the plot, which does too.

mod charts;
mod counters;
mod evidence;
mod findings;
mod heat_map;
mod making;
mod over_time;
mod rates;
mod timeline;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use measure::history::{Conditions, Night};
use measure::metric::Metric;
use measure::output::complain;
use measure::record::Record;
use measure::record::sweep::Sweep;
use measure::store::{self, Format};

use crate::comparison::{Comparison, Criteria, Summary, nightly};
use crate::input::{self, Input};
use crate::nights::Nights;
use crate::read::{self, Purpose};
use findings::Finding;
use timeline::Timeline;

const MAX_INPUTS: usize = 64;
/// A longer table or list is cut short, and says so. A table of nights always fits.
const MAX_ROWS: usize = timeline::MAX_NIGHTS;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Files or directories, as for compare. Each is judged against the first of the same test, and a directory of sweeps is drawn over time
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The page to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,

    #[command(flatten)]
    criteria: Criteria,
}

/// The parts of a page. A directory gives one for its sweeps under each set of conditions, and one
/// for its other results.
#[derive(Default)]
struct Parts {
    /// A history's has its last night.
    inputs: Vec<Input>,
    timelines: Vec<Option<Timeline>>,
    /// The number of the argument that each came from.
    arguments: Vec<usize>,
}

pub fn main(options: &Options) -> Result<ExitCode, Box<dyn Error>> {
    if options.files.len() > MAX_INPUTS {
        let remedy = "put the runs of one test in a directory";
        return Err(format!("a page holds at most {MAX_INPUTS} files: {remedy}").into());
    }
    store::check(&options.output, Format::Html)?;
    let mut parts = Parts::default();
    for (argument, input) in read::inputs(&options.files, Purpose::Report)?
        .into_iter()
        .enumerate()
    {
        input.skipped.iter().for_each(complain);
        parts.add(argument, input, options.criteria)?;
    }
    input::digest(&mut parts.inputs);
    let page = parts.page(options.criteria).into_string();
    store::replace(&options.output, Format::Html, |out| {
        out.write_all(page.as_bytes())
    })?;
    Ok(ExitCode::SUCCESS)
}

fn last_record(input: &Input) -> Option<&Record> {
    input.runs.iter().rev().find(|it| it.sweep.is_some())
}

fn last_sweep(input: &Input) -> Option<&Sweep> {
    last_record(input)?.sweep.as_ref()
}

/// Each rank's name, with its group.
fn sweep_names(sweep: &Sweep) -> Vec<String> {
    Vec::from_iter(sweep.members.iter().map(|member| match &member.group {
        Some(group) => format!("{} ({group})", member.name),
        None => member.name.clone(),
    }))
}

/// Its label, marked if its values are not a real machine's.
fn name(input: &Input) -> String {
    let is_simulated = input.runs.iter().any(|it| it.simulated);
    input.label.clone() + if is_simulated { " (simulated)" } else { "" }
}

impl Parts {
    fn add(&mut self, argument: usize, mut input: Input, criteria: Criteria) -> Result<(), String> {
        let histories = input.directory.take().map_or(Vec::new(), |it| it.split());
        let (is_split, label) = (histories.len() > 1, input.label.clone());
        for (conditions, directory) in histories {
            let Some(timeline) = Timeline::read(directory, &conditions, criteria.share()) else {
                continue;
            };
            let last_night = Input {
                label: if is_split {
                    format!("{label}, {conditions}")
                } else {
                    label.clone()
                },
                runs: vec![timeline.nights.record.clone()],
                files: vec![timeline.nights.night.when.file.clone()],
                ..Input::default()
            };
            self.push(argument, last_night, Some(timeline));
        }
        if !input.runs.is_empty() {
            self.push(argument, input, None);
        }
        match self.arguments.last() == Some(&argument) {
            true => Ok(()),
            false => Err(format!("{label:?}: all of its sweeps are damaged")),
        }
    }

    fn push(&mut self, argument: usize, input: Input, timeline: Option<Timeline>) {
        self.inputs.push(input);
        self.timelines.push(timeline);
        self.arguments.push(argument);
    }

    /// Judges one part against an earlier one, if that has the same test.
    fn compare(&self, old: usize, new: usize, criteria: Criteria) -> Option<Summary> {
        let inputs @ [old_input, new_input] = [old, new].map(|at| &self.inputs[at]);
        let tests = BTreeSet::from_iter(new_input.metrics.keys().map(|it| &it.test));
        let is_alike = old_input.metrics.keys().any(|it| tests.contains(&it.test));
        if !is_alike || self.arguments[old] == self.arguments[new] {
            return None;
        }
        let Some(Timeline { directory, .. }) = &self.timelines[old] else {
            return Some(Comparison::of(inputs, criteria)?.summary(Metric::show_in_bits));
        };
        let at = new_input.runs.iter().rposition(|it| it.sweep.is_some())?;
        let (record, conditions) = (&new_input.runs[at], Conditions::of(&new_input.runs[at]));
        directory
            .sweeps
            .iter()
            .find(|it| conditions.admit(&it.conditions))?;
        let last = Some((Night::of(record, &new_input.files[at])?, record.clone()));
        let nights = Nights::read(
            directory.clone(),
            &conditions,
            criteria.share(),
            last,
            |_, _, _| {},
        );
        Some(nightly::summary(&nights?))
    }

    fn page(&self, criteria: Criteria) -> Markup {
        let inputs = &self.inputs;
        let parts = || inputs.iter().zip(self.timelines.iter().map(Option::as_ref));
        let (mut findings, mut comparisons) = (Vec::new(), Vec::new());
        for (new, (input, timeline)) in parts().enumerate() {
            findings.push(match timeline {
                Some(timeline) => Finding::of_history(input, timeline),
                None => Finding::of_input(input),
            });
            let compare = |old| Some((old, self.compare(old, new, criteria)?));
            if let Some((old, summary)) = (0..new).find_map(compare) {
                let title = format!("{} against {}", name(input), name(&inputs[old]));
                findings.push(Finding::of_comparison(&title, &summary));
                comparisons.push((title, summary));
            }
        }
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
        let sweeps = Vec::from_iter(parts().filter_map(|(input, timeline)| {
            let nights = timeline.map(|it| &it.nights);
            let night = nights.map(|it| format!(", {}", it.name(it.last())));
            Some((
                name(input) + &night.unwrap_or_default(),
                last_record(input)?,
                nights,
            ))
        }));
        let can_zoom = heat_map::can_zoom(inputs.iter().filter_map(last_sweep));
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    title { (rates::in_bits(&findings[0].headline)) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { "devmpi report" }
                    section #verdict { @for finding in &findings { (finding.markup()) } }
                    @for (name, record, nights) in &sweeps { (evidence::section(name, record, *nights)) }
                    @for (input, timeline) in parts() {
                        @if let Some(timeline) = timeline { (over_time::section(&name(input), timeline)) }
                    }
                    (charts::curves(inputs))
                    @for (title, summary) in &comparisons { (ratios(title, summary)) }
                    (charts::distributions(inputs))
                    @for (name, record, _) in &sweeps {
                        @if let Some(sweep) = &record.sweep { (heat_map::section(name, sweep, can_zoom)) }
                    }
                    (making::section(inputs))
                    script { (PreEscaped(include_str!("heat_map.js"))) }
                }
            }
        }
    }
}

fn ratios(title: &str, summary: &Summary) -> Markup {
    html! {
        @for ratios in &summary.tables {
            details {
                summary { (title) ": " (ratios.title) }
                (table(&ratios.headings, ratios.rows.iter().map(|(verdict, cells)| html! {
                    tr .(verdict.name()) { @for cell in cells { td { (cell) } } }
                })))
            }
        }
    }
}

fn table(headings: &[&str], mut rows: impl Iterator<Item = Markup>) -> Markup {
    html! {
        div .scrolls {
            table {
                thead { tr { @for heading in headings { th { (heading) } } } }
                @for row in rows.by_ref().take(MAX_ROWS) { (row) }
            }
        }
        (left_out(rows.count()))
    }
}

/// What a table says of the `rows` that it has no room for.
fn left_out(rows: usize) -> Markup {
    html! {
        @if rows > 0 { p .aside { (rows) @if rows == 1 { " more row is" } @else { " more rows are" } " not shown." } }
    }
}
