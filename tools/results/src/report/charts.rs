//! Curves over message size, and the distributions of times.

use std::collections::BTreeMap;

use maud::{Markup, PreEscaped, html};
use measure::metric::Metric;
use measure::plot::{self, Curve, Dot, Panel};
use measure::times::Distribution;

use super::{name, table};
use crate::input::Input;
use crate::metrics::test_name;

/// The plot has this many colours.
const CURVES_A_PANEL: usize = 6;
/// An input with more sizes than this shows its distributions only when asked.
const SIZES_OPEN: usize = 4;

pub fn curves(inputs: &[Input]) -> Markup {
    let panels = Metric::BOTH.map(|metric| panels(metric, inputs)).concat();
    html! {
        @if !panels.is_empty() {
            h2 { "By message size" }
            p .aside {
                "A line is the geometric mean of the runs, and its band runs from the worst to the best. "
                "For one run the band is that of its own trials, or from its shortest time to its 99th percentile."
            }
            div .panels { @for panel in panels { (PreEscaped(plot::svg(&[panel]))) } }
        }
    }
}

fn panels(metric: Metric, inputs: &[Input]) -> Vec<Panel> {
    let mut curves = Vec::new();
    // A sweep has one size, and a heat map instead.
    for input in inputs.iter().filter(|it| super::last_sweep(it).is_none()) {
        let mut tests = BTreeMap::<_, Vec<_>>::new();
        for (key, series) in input.metrics.iter().filter(|(key, _)| key.metric == metric) {
            let sample = &series.sample;
            let range = (sample.values.len() > 1).then(|| sample.range());
            tests.entry(&key.test).or_default().push(Dot {
                size: key.size,
                value: sample.mean(),
                spread: range.or(series.own_range),
            });
        }
        curves.extend(tests.into_iter().map(|(test, dots)| Curve {
            label: format!("{}: {test}", name(input)),
            dots,
        }));
    }
    let panel = |curves: &[Curve]| Panel {
        // A curve by itself has no legend.
        title: match curves {
            [only] => only.label.clone(),
            _ => metric.name().into(),
        },
        metric,
        curves: curves.to_vec(),
    };
    curves.chunks(CURVES_A_PANEL).map(panel).collect()
}

pub fn distributions(inputs: &[Input]) -> Markup {
    let of_inputs = Vec::from_iter(inputs.iter().map(|input| {
        let points = input.runs.iter().flat_map(|it| &it.points);
        let times = points.filter_map(|it| Some((it, it.distribution.as_ref()?)));
        BTreeMap::from_iter(times.map(|(it, times)| ((test_name(it), it.size_bytes), times)))
    }));
    let all = of_inputs.iter().flat_map(BTreeMap::values);
    let ends = all.map(|it| (it.min_ns, it.max_ns));
    let Some(ends) = ends.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else {
        return html! {};
    };
    let headings = ["test", "bytes", "", "min", "median", "99%", "99.9%", "max"];
    html! {
        h2 { "Latency distributions" }
        p .aside {
            "Each size's last run, on one logarithmic scale from " (Metric::Latency.show(ends.0 as f64)) " to "
            (Metric::Latency.show(ends.1 as f64)) ". The line spans all times, the pale bar reaches the 99th percentile, "
            "the dark one holds the middle half, and the mark is the median. testring's times are of whole rounds."
        }
        @for (at, (input, sizes)) in inputs.iter().zip(&of_inputs).filter(|it| !it.1.is_empty()).enumerate() {
            details open[at == 0 || sizes.len() <= SIZES_OPEN] {
                summary { (name(input)) }
                (table(&headings, sizes.iter().map(|((test, size), times)| html! {
                    tr {
                        td .text { (test) }
                        td { (size) }
                        td .strip { (strip(times, ends)) }
                        @for ns in [Some(times.min_ns), times.percentile(50.0), times.percentile(99.0), times.percentile(99.9), Some(times.max_ns)] {
                            td { @if let Some(ns) = ns { (Metric::Latency.show(ns as f64)) } }
                        }
                    }
                })))
            }
        }
    }
}

/// A box plot of `times`, on a logarithmic scale between `ends`.
fn strip(times: &Distribution, ends: (u64, u64)) -> Markup {
    let logarithm = |ns: u64| (ns as f64).max(1.0).ln();
    let span = (logarithm(ends.1) - logarithm(ends.0)).max(f64::EPSILON);
    let percent = |ns| (logarithm(ns) - logarithm(ends.0)) / span * 100.0;
    let at = |percent| times.percentile(percent);
    let bars = [
        ("all", Some((times.min_ns, times.max_ns))),
        ("most", Some(times.min_ns).zip(at(99.0))),
        ("half", at(25.0).zip(at(75.0))),
        ("median", at(50.0).zip(at(50.0))),
    ];
    html! {
        @for (class, bar) in bars {
            @if let Some((from, to)) = bar {
                i .(class) style=(format!("left:{:.1}%;width:{:.1}%", percent(from), percent(to) - percent(from))) {}
            }
        }
    }
}
