//! What the page says first.

use itertools::Itertools;
use maud::{Markup, html};
use measure::metric::Metric;
use measure::record::sweep::Sweep;
use measure::words::count;

use super::rates::in_bits;
use super::timeline::Timeline;
use super::{last_sweep, name, table};
use crate::comparison::{Summary, Verdict, nightly};
use crate::input::Input;

/// A finding shows this many lines before it is opened.
const LINES_SHOWN: usize = 8;

pub struct Finding {
    /// An input that was only measured has none.
    pub verdict: Option<Verdict>,
    pub headline: String,
    lines: Vec<String>,
}

impl Finding {
    /// What one input shows by itself: a sweep's verdict, or else the best values.
    pub fn of_input(input: &Input) -> Finding {
        let mut best = Metric::BOTH.into_iter().filter_map(|metric| {
            let of_metric = input.metrics.iter().filter(|it| it.0.metric == metric);
            let means = of_metric.map(|(key, series)| (series.sample.mean(), key));
            let (value, key) =
                means.max_by(|a, b| metric.merit(a.0).total_cmp(&metric.merit(b.0)))?;
            let (name, value) = (metric.name(), metric.show_in_bits(value));
            Some(format!("best {name} {value} {}", key.place()))
        });
        let mut lines = Vec::from_iter(input.unread.iter().chain(&input.faults).cloned());
        let doubted = lines.first().map(|_| Verdict::Inconclusive);
        let (verdict, headline) = match last_sweep(input) {
            None => (doubted, best.join(", ")),
            Some(sweep) if !sweep.faults.is_empty() => {
                lines = sweep.faults.iter().map(|it| it.text.clone()).collect();
                let verdict =
                    [Verdict::Inconclusive, Verdict::Faulty][usize::from(sweep.is_finished())];
                (Some(verdict), sweep.verdict.clone())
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

    /// The last night of a history, which is also the `input`: its changes, and its sweep's faults.
    pub fn of_history(input: &Input, timeline: &Timeline) -> Finding {
        let nights = &timeline.nights;
        let mut summary = nightly::summary(nights);
        summary.count_fault();
        let changes = nights.changes();
        let mut lines = Vec::from_iter(changes.iter().skip(1).map(|it| nights.describe(it)));
        let faults = last_sweep(input)
            .into_iter()
            .flat_map(|sweep| &sweep.faults);
        lines.extend(faults.map(|it| format!("Fault on night {}: {}", nights.last() + 1, it.text)));
        lines.extend(
            nights
                .lost
                .iter()
                .filter(|it| **it != summary.reason)
                .cloned(),
        );
        let spells = timeline.spells().filter(|it| !it.2.is_better);
        let ended = spells.filter(|it| *it.2.nights.end() < nights.last());
        if let ports @ 1.. = ended.map(|it| it.0).unique().count() {
            lines.push(format!(
                "The history below shows {} degraded earlier.",
                count(ports, "port")
            ));
        }
        lines.extend(summary.notes);
        Finding {
            verdict: Some(summary.verdict),
            headline: format!("{}: {}", name(input), summary.reason),
            lines,
        }
    }

    pub fn of_comparison(title: &str, summary: &Summary) -> Finding {
        let remarks = summary.obstacles.iter().chain(&summary.notes);
        let remarks = remarks.filter(|it| **it != summary.reason);
        Finding {
            verdict: Some(summary.verdict),
            headline: format!("{}: {title}", summary.verdict.name()),
            lines: std::iter::once(&summary.reason)
                .chain(remarks)
                .cloned()
                .collect(),
        }
    }

    pub fn markup(&self) -> Markup {
        let (first, rest) = self.lines.split_at(self.lines.len().min(LINES_SHOWN));
        html! {
            div .finding.(self.verdict.map_or("measured", Verdict::name)) {
                strong { (in_bits(&self.headline)) }
                @for line in first { p { (in_bits(line)) } }
                @if !rest.is_empty() {
                    details {
                        summary { (rest.len()) " more" }
                        (table(&[], rest.iter().map(|line| html! { tr { td .words { (in_bits(line)) } } })))
                    }
                }
            }
        }
    }
}
