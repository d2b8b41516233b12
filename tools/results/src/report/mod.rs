//! `devmpi report`: one page that needs no other file and no network.
//!
//! Whatever comes from a file goes through `maud`, which escapes it, or through the plot, which does too.

mod charts;
mod heat_map;
mod making;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use measure::metric::Metric;
use measure::record::sweep::Sweep;
use measure::store::{self, Format, Outcome};

use crate::comparison::{Comparison, Criteria, Row, Verdict};
use crate::input::Input;
use crate::read;

const MAX_INPUTS: usize = 64;
/// A longer table or list is cut short, and says so.
const MAX_ROWS: usize = 300;
/// A verdict shows this many faults before it is opened.
const FAULTS_SHOWN: usize = 8;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Files or directories, as for compare. Each is judged against the first of the same test
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The page to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,

    #[command(flatten)]
    criteria: Criteria,
}

/// What the page says first about an input.
struct Finding {
    /// An input that was only measured has none.
    verdict: Option<Verdict>,
    headline: String,
    lines: Vec<String>,
}

pub fn main(options: &Options) -> Result<ExitCode, Box<dyn Error>> {
    if options.files.len() > MAX_INPUTS {
        let remedy = "put the runs of one test in a directory";
        return Err(format!("a page holds at most {MAX_INPUTS} files: {remedy}").into());
    }
    store::check(&options.output, Format::Html)?;
    let inputs = read::inputs(&options.files)?;
    heat_map::check_size(inputs.iter().filter_map(last_sweep))?;
    let page = page(&inputs, options.criteria).into_string();
    store::save(&options.output, Format::Html, Outcome::Complete, &page)?;
    Ok(ExitCode::SUCCESS)
}

fn last_sweep(input: &Input) -> Option<&Sweep> {
    input.runs.iter().rev().find_map(|it| it.sweep.as_ref())
}

/// Its label, marked if its values are not a real machine's.
fn name(input: &Input) -> String {
    let is_simulated = input.runs.iter().any(|it| it.simulated);
    input.label.clone() + if is_simulated { " (simulated)" } else { "" }
}

fn page(inputs: &[Input], criteria: Criteria) -> Markup {
    let (mut findings, mut comparisons) = (Vec::new(), Vec::new());
    for (at, new) in inputs.iter().enumerate() {
        findings.push(summary(new));
        let tests = BTreeSet::from_iter(new.metrics.keys().map(|it| &it.test));
        let is_alike = |old: &&Input| old.metrics.keys().any(|it| tests.contains(&it.test));
        let compare = |old| Some((name(old), Comparison::of([old, new], criteria)?));
        if let Some((old, comparison)) = inputs[..at].iter().filter(is_alike).find_map(compare) {
            let title = format!("{} against {old}", name(new));
            findings.push(compared(&title, &comparison));
            comparisons.push((title, comparison));
        }
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (findings[0].headline) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "devmpi report" }
                section #verdict { @for finding in &findings { (finding.markup()) } }
                (charts::curves(inputs))
                @for (title, comparison) in &comparisons { (ratios(title, comparison)) }
                (charts::distributions(inputs))
                @for input in inputs {
                    @if let Some(sweep) = last_sweep(input) { (heat_map::section(&name(input), sweep)) }
                }
                (making::section(inputs))
                script { (PreEscaped(include_str!("heat_map.js"))) }
            }
        }
    }
}

/// What one input shows by itself: a sweep's verdict, or else the best values.
fn summary(input: &Input) -> Finding {
    let mut best = Metric::BOTH.into_iter().filter_map(|metric| {
        let of_metric = input.metrics.iter().filter(|it| it.0.metric == metric);
        let means = of_metric.map(|(key, series)| (series.sample.mean(), key));
        let (value, key) = match metric {
            Metric::Bandwidth => means.max_by(|a, b| a.0.total_cmp(&b.0)),
            Metric::Latency => means.min_by(|a, b| a.0.total_cmp(&b.0)),
        }?;
        let (name, value) = (metric.name(), metric.show(value));
        Some(format!("best {name} {value} {}", key.place()))
    });
    let mut lines = Vec::from_iter(input.unread.iter().chain(&input.faults).cloned());
    let doubted = lines.first().map(|_| Verdict::Inconclusive);
    let (verdict, headline) = match last_sweep(input) {
        None => (doubted, best.join(", ")),
        Some(sweep) if !sweep.faults.is_empty() => {
            lines = sweep.faults.iter().map(|it| it.text.clone()).collect();
            (Some(Verdict::Slower), sweep.verdict.clone())
        }
        Some(Sweep { verdict, .. }) if doubted.is_some() => {
            (doubted, format!("{verdict}, but an earlier run failed"))
        }
        Some(sweep) => (Some(Verdict::Same), sweep.verdict.clone()),
    };
    Finding {
        verdict,
        headline: format!("{}: {headline}", name(input)),
        lines,
    }
}

fn compared(title: &str, comparison: &Comparison) -> Finding {
    let (verdict, reason) = (comparison.verdict(), comparison.reason());
    let remarks = comparison.obstacles.iter().chain(&comparison.notes);
    let remarks = Vec::from_iter(remarks.filter(|it| **it != reason).cloned());
    Finding {
        verdict: Some(verdict),
        headline: format!("{}: {title}", verdict.name()),
        lines: [vec![reason], remarks].concat(),
    }
}

impl Finding {
    fn markup(&self) -> Markup {
        let (first, rest) = self.lines.split_at(self.lines.len().min(FAULTS_SHOWN));
        html! {
            div .finding.(self.verdict.map_or("measured", Verdict::name)) {
                strong { (self.headline) }
                @for line in first { p { (line) } }
                @if !rest.is_empty() {
                    details {
                        summary { (rest.len()) " more" }
                        (table(&[], rest.iter().map(|line| html! { tr { td .text { (line) } } })))
                    }
                }
            }
        }
    }
}

fn ratios(title: &str, comparison: &Comparison) -> Markup {
    let row = |row: &Row| html! { tr .(row.verdict.name()) { @for cell in row.cells() { td { (cell) } } } };
    html! {
        @for (test, rows) in comparison.tables() {
            details {
                summary { (title) ": " (test) }
                (table(&Row::HEADINGS, rows.into_iter().map(row)))
            }
        }
    }
}

fn table(headings: &[&str], mut rows: impl Iterator<Item = Markup>) -> Markup {
    html! {
        div .scrolls {
            table {
                tr { @for heading in headings { th { (heading) } } }
                @for row in rows.by_ref().take(MAX_ROWS) { (row) }
            }
        }
        @let more = rows.count();
        @if more > 0 { p .aside { (more) @if more == 1 { " more row is" } @else { " more rows are" } " not shown." } }
    }
}
