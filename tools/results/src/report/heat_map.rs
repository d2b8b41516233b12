//! A sweep's pairs as pixels. A million elements would stall a browser, so the page holds two
//! letters a pair, and `heat_map.js` paints them on a canvas.

use itertools::Itertools;
use maud::{Markup, html};
use measure::metric::Metric;
use measure::record::sweep::{Mark, Rail, Sweep};
use std::collections::BTreeMap;

use super::table;
use crate::metrics::median;

/// Directed pairs on one page: eight rails of 1,024 ranks.
const MAX_PAIRS: usize = 8 << 20;
/// Rows in a table of paths.
const MAX_LISTED: usize = 200;

/// A pair's code is its speed in thousandths of the median's, in base 36, or one of these.
const UNTESTED: &[u8; 2] = b"..";
const FAILED: &[u8; 2] = b"!!";
const DIGITS: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";

pub fn check_size<'a>(sweeps: impl Iterator<Item = &'a Sweep>) -> Result<(), String> {
    let pairs = sweeps.map(|it| (it.members.len() as u128).pow(2) * it.rails.len() as u128);
    match pairs.sum::<u128>() {
        pairs if pairs <= MAX_PAIRS as u128 => Ok(()),
        pairs => Err(format!(
            "the sweeps have {pairs} pairs, and a page holds at most {MAX_PAIRS}"
        )),
    }
}

pub fn section(name: &str, sweep: &Sweep) -> Markup {
    let names = Vec::from_iter(sweep.members.iter().map(|member| match &member.group {
        Some(group) => format!("{} ({group})", member.name),
        None => member.name.clone(),
    }));
    let faults = Mark::ALL.into_iter().filter(|mark| mark.is_fault());
    let faults = BTreeMap::from_iter(faults.map(|mark| (mark.letter(), mark.to_string())));
    html! {
        section .sweep data-names=(serde_json::json!(names)) data-faults=(serde_json::json!(faults)) {
            h2 { "Sweep: " (name) }
            p .aside {
                (names.len()) " ranks, " (format!("{:.1}", sweep.coverage * 100.0)) "% of pairs tested. "
                "A row is a sender and a column a receiver. Point at a pair to read it. "
                span .zooms { "Click to zoom in, and again to zoom out." }
            }
            p .key {
                "Passed, with its speed against the median: " span .ramp { span { "50%" } span { "100%" } }
                i .faulty {} "part of a fault" i .failed {} "failed" i .untested {} "not tested"
            }
            noscript { p { "The heat map needs JavaScript." } }
            @for (number, rail) in sweep.rails.iter().enumerate() {
                @if sweep.rails.len() > 1 { h3 { "Rail " (number) } }
                div .panels data-marks=(marks(sweep, rail)) {
                    @for metric in Metric::BOTH { (map(sweep, rail, metric)) }
                }
                (retransmissions(&names, rail))
                (counters(&names, rail))
            }
        }
    }
}

/// Each sender and receiver, row by row.
fn pairs(sweep: &Sweep) -> impl Iterator<Item = (usize, usize)> {
    (0..sweep.members.len()).cartesian_product(0..sweep.members.len())
}

/// The sweep's own judgement of each pair, up to the last that is faulty. The page makes none.
fn marks(sweep: &Sweep, rail: &Rail) -> String {
    let faults = pairs(sweep).map(|(from, to)| rail.mark(from, to).filter(|it| it.is_fault()));
    let letters = String::from_iter(faults.map(|it| it.map_or('.', Mark::letter)));
    letters.trim_end_matches('.').into()
}

fn map(sweep: &Sweep, rail: &Rail, metric: Metric) -> Markup {
    let median = median(metric.passed(sweep, rail));
    let code = |(from, to)| match (metric.matrix(rail).get(from, to), median) {
        (None, _) => *UNTESTED,
        (Some(value), Some(median)) if value > 0.0 => {
            let speed = [value / median, median / value][metric as usize];
            let thousandths = ((speed * 1000.0).round() as usize).min(DIGITS.len().pow(2) - 1);
            [thousandths / DIGITS.len(), thousandths % DIGITS.len()].map(|digit| DIGITS[digit])
        }
        _ => *FAILED,
    };
    let codes = String::from_iter(pairs(sweep).flat_map(code).map(char::from));
    html! {
        figure {
            figcaption {
                strong { (metric.name()) }
                @if let Some(median) = median { ", median " (metric.show(median)) }
            }
            canvas data-pairs=(codes) role="img" aria-label={ "heat map of " (metric.name()) } {}
            output {}
        }
    }
}

/// The paths that stalled or needed retransmissions, worst first.
fn retransmissions(names: &[String], rail: &Rail) -> Markup {
    let mut paths = Vec::from_iter(&rail.troubled);
    paths.sort_by(|a, b| b.counts.share_lost().total_cmp(&a.counts.share_lost()));
    let name = |rank: usize| names.get(rank).map_or("?", String::as_str);
    let rows = paths.iter().take(MAX_LISTED).map(|path| {
        html! {
            @let it = path.counts;
            tr {
                td .text { (name(path.from)) } td .text { (name(path.to)) }
                td { (it.packets) } td { (it.lost) } td { (it.retransmissions) } td { (it.stalls) }
            }
        }
    });
    html! {
        @if !paths.is_empty() {
            details {
                summary {
                    "Paths with retransmissions or stalls: " (paths.len())
                    @if paths.len() > MAX_LISTED { ", of which the worst " (MAX_LISTED) }
                }
                (table(&["from", "to", "packets", "lost", "retransmissions", "stalls"], rows))
            }
        }
    }
}

/// The error counters that rose during the sweep.
fn counters(names: &[String], rail: &Rail) -> Markup {
    let ports = names.iter().zip(&rail.ports);
    let ports = ports.filter_map(|(name, port)| Some((name, port.as_ref()?)));
    let rows = Vec::from_iter(ports.flat_map(|(name, port)| {
        let risen = port.counters.iter().filter(|(_, [before, after])| after > before);
        risen.map(move |(counter, [before, after])| html! {
            tr { td .text { (name) } td .text { (port.name) } td .text { (counter) } td { (before) } td { (after) } }
        })
    }));
    html! {
        @if !rows.is_empty() {
            details {
                summary { "Counters that rose: " (rows.len()) }
                (table(&["rank", "port", "counter", "before", "after"], rows.into_iter()))
            }
        }
    }
}
