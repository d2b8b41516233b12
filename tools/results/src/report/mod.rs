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

use maud::{DOCTYPE, Markup, PreEscaped, html};
use measure::record::sweep::Sweep;
use measure::store::{self, Format, Outcome};

use crate::comparison::{Comparison, Criteria, Row, Verdict};
use crate::figures::{Figures, Metric, line_up};
use crate::input::Run;
use crate::{read, words};

const MAX_RUNS: usize = 64;
/// A longer table or list is cut short, and says so.
const MAX_ROWS: usize = 300;
/// A verdict shows this many faults before it is opened.
const FAULTS_SHOWN: usize = 8;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Files or folders, as for compare. Each is judged against the first of the same test
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The page to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,

    #[command(flatten)]
    criteria: Criteria,
}

/// What the page says first about a run.
struct Finding {
    /// A run that was only measured has none.
    verdict: Option<Verdict>,
    headline: String,
    lines: Vec<String>,
}

pub fn main(options: &Options) -> Result<ExitCode, Box<dyn Error>> {
    if options.files.len() > MAX_RUNS {
        return Err(format!(
            "a page holds at most {MAX_RUNS} runs: put the launches of one in a folder"
        )
        .into());
    }
    store::check(&options.output, Format::Html)?;
    let runs = read::runs(&options.files)?;
    heat_map::check_size(runs.iter().filter_map(last_sweep))?;
    let page = page(&runs, options.criteria).into_string();
    store::save(&options.output, Format::Html, Outcome::Complete, &page)?;
    Ok(ExitCode::SUCCESS)
}

fn last_sweep(run: &Run) -> Option<&Sweep> {
    run.launches.iter().rev().find_map(|it| it.sweep.as_ref())
}

/// Its label, marked if its figures are not a real machine's.
fn name(run: &Run) -> String {
    let is_simulated = run.launches.iter().any(|it| it.simulated);
    run.label.clone() + if is_simulated { " (simulated)" } else { "" }
}

fn page(runs: &[Run], criteria: Criteria) -> Markup {
    let figures = line_up(runs);
    let tests = |at: usize| BTreeSet::from_iter(figures[at].keys().map(|key| &key.test));
    let (mut findings, mut comparisons) = (Vec::new(), Vec::new());
    for (at, run) in runs.iter().enumerate() {
        findings.push(
            last_sweep(run).map_or_else(|| measured(run, &figures[at]), |sweep| swept(run, sweep)),
        );
        let compare =
            |old: usize| Comparison::of([&runs[old], run], [&figures[old], &figures[at]], criteria);
        let mut alike = (0..at).filter(|&old| !tests(old).is_disjoint(&tests(at)));
        if let Some((old, comparison)) = alike.find_map(|old| Some((old, compare(old)?))) {
            let title = format!("{} against {}", name(run), name(&runs[old]));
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
                (charts::curves(runs, &figures))
                @for (title, comparison) in &comparisons { (ratios(title, comparison)) }
                (charts::distributions(runs))
                @for run in runs {
                    @if let Some(sweep) = last_sweep(run) { (heat_map::section(&name(run), sweep)) }
                }
                (making::section(runs, &figures))
                script { (PreEscaped(include_str!("heat_map.js"))) }
            }
        }
    }
}

fn measured(run: &Run, figures: &Figures) -> Finding {
    let best = Metric::ALL.into_iter().filter_map(|metric| {
        let of_metric = figures.iter().filter(|(key, _)| key.metric == metric);
        let means = of_metric.map(|(key, figure)| (figure.sample.mean(), key.size));
        let (value, size) = match metric {
            Metric::Bandwidth => means.max_by(|a, b| a.0.total_cmp(&b.0)),
            Metric::Latency => means.min_by(|a, b| a.0.total_cmp(&b.0)),
        }?;
        Some(format!(
            "best {} {} at {size} bytes",
            metric.name(),
            metric.show(value)
        ))
    });
    Finding {
        verdict: (run.unread.iter().chain(&run.stalls).next()).map(|_| Verdict::Inconclusive),
        headline: format!("{}: {}", name(run), words::list(best)),
        lines: [&run.unread[..], &run.stalls].concat(),
    }
}

fn swept(run: &Run, sweep: &Sweep) -> Finding {
    let sweeps = run.launches.iter().filter_map(|it| it.sweep.as_ref());
    let (verdict, doubt) = match sweeps.filter(|it| !it.faults.is_empty()).count() {
        0 => (Verdict::Same, String::new()),
        _ if !sweep.faults.is_empty() => (Verdict::Slower, String::new()),
        count => {
            let earlier = words::count(count, "earlier launch", "earlier launches");
            (Verdict::Inconclusive, format!(", but {earlier} failed"))
        }
    };
    Finding {
        verdict: Some(verdict),
        headline: format!("{}: {}{doubt}", name(run), sweep.verdict),
        lines: sweep
            .faults
            .iter()
            .map(|fault| fault.text.clone())
            .collect(),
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
        @if more > 0 { p .aside { (words::count(more, "more row is", "more rows are")) " not shown." } }
    }
}
