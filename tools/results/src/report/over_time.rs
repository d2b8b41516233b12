//! Each port and test over the nights of a history, with its changes marked.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;

use itertools::Itertools;
use maud::{Markup, html};
use measure::history::{PortName, Test};
use measure::metric::Metric;
use measure::words::{self, count};

use super::rates::in_bits;
use super::timeline::{Spell, Timeline, Track};
use super::{left_out, table};
use crate::nights::against_usual;

/// So many changes get a chart of their own.
const MAX_CHARTS: usize = 6;
/// A longer table of ports or nights is shown when asked.
const ROWS_OPEN: usize = 32;
/// No table has more ports: eight rails of 1,024 nodes. A model may have far more.
const MAX_PORTS: usize = 8192;
/// The top of a small chart of bandwidth and of latency, as a multiple of the usual value.
const TOPS: [f64; 2] = [1.25, 2.5];
/// The steps in the height of a small chart and of a large one. A steady port is then one line.
const SMALL_STEPS: f64 = 25.0;
const LARGE_STEPS: f64 = 250.0;
/// A large chart's plot: its left edge, its top, its width and its height.
const PLOT: [f64; 4] = [78.0, 22.0, 410.0, 130.0];

pub fn section(name: &str, timeline: &Timeline) -> Markup {
    let (nights, first) = (&timeline.nights, timeline.first());
    // What has not ended comes first, and then the worst.
    let mut spells = Vec::from_iter(timeline.spells());
    spells.sort_by_key(|(_, test, spell)| {
        let thousandths = (test.metric().speed(spell.value, spell.usual) * 1e3) as u32;
        (Reverse(*spell.nights.end()), thousandths)
    });
    let charted = spells.iter().unique_by(|it| (it.0, it.1)).take(MAX_CHARTS);
    html! {
        section .history {
            h2 { "History: " (name) }
            p .aside {
                (count(timeline.rows.len(), "night")) ", from " (nights.name(first)) " to " (nights.name(nights.last())) ". "
                @if first > 0 { "The " (count(first, "earlier night")) " count in each port's past, and are not drawn. " }
                "A port's value is its median over its partners. The dashed line is its usual value."
            }
            p .key { i .band {} "degraded, or part of a fault" }
            div .panels { @for (port, test, spell) in charted { (chart(timeline, port, *test, spell)) } }
            @if !spells.is_empty() { h3 { "Changes" } (changes(timeline, &spells)) }
            h3 { "Each port" }
            (ports(timeline))
            h3 { "Each night" }
            details open[timeline.rows.len() <= ROWS_OPEN] {
                summary { (count(timeline.rows.len(), "night")) }
                (each_night(timeline))
            }
        }
    }
}

/// The plot of a `track` over all nights, to be stretched to any shape. It is `steps` high.
fn plot(timeline: &Timeline, track: &Track, usual: Option<f64>, top: f64, steps: f64) -> Markup {
    let depth = |value: f64| (steps * (1.0 - value / top)).max(0.0).round();
    let (mut line, mut bands, mut night, mut is_joined) = (String::new(), String::new(), 0, false);
    // Writing to a string cannot fail.
    for (length, depth) in track
        .dots
        .iter()
        .map(|it| it.value().map(depth))
        .dedup_with_count()
    {
        let _ = match depth {
            Some(depth) if is_joined => write!(line, "V{depth}h{length}"),
            Some(depth) => write!(line, "M{night} {depth}h{length}"),
            None => Ok(()),
        };
        (night, is_joined) = (night + length, depth.is_some());
    }
    night = 0;
    for (length, is_bad) in track.dots.iter().map(|it| it.is_bad()).dedup_with_count() {
        if is_bad {
            let _ = write!(bands, "M{night} 0h{length}V{steps}H{night}");
        }
        night += length;
    }
    let width = timeline.rows.len();
    html! {
        svg viewBox={ "0 0 " (width) " " (steps) } preserveAspectRatio="none" {
            @if !bands.is_empty() { path .band d=(bands) {} }
            @if let Some(usual) = usual { path .usual d={ "M0 " (depth(usual)) "h" (width) } {} }
            @for spell in &track.spells {
                @if let Some(start) = spell.nights.start().checked_sub(timeline.first()) {
                    path .change.better[spell.is_better] d={ "M" (start) " 0V" (steps) } {}
                }
            }
            path d=(line) {}
        }
    }
}

fn highest(track: &Track) -> f64 {
    let values = track.dots.iter().filter_map(|dot| dot.value());
    values.fold(0.0, f64::max)
}

/// One port and test with axes, and the night of its `spell` named.
fn chart(timeline: &Timeline, port: &PortName, test: Test, spell: &Spell) -> Markup {
    let (track, first) = (&timeline.tracks[port][test as usize], timeline.first());
    let (top, last) = (
        highest(track).max(spell.usual) * 1.15,
        timeline.nights.last(),
    );
    let [left, upper, width, height] = PLOT;
    let y = |value: f64| (upper + height * (1.0 - value / top)).round();
    let x =
        |night: f64| (left + width * (night - first as f64) / timeline.rows.len() as f64).round();
    // A label is left out where it would touch another.
    let mut levels = vec![spell.usual];
    for value in [spell.value, 0.0] {
        levels.extend(
            levels
                .iter()
                .all(|&it| (y(it) - y(value)).abs() > 12.0)
                .then_some(value),
        );
    }
    let every = [1, 2, 5, 10, 20, 50]
        .into_iter()
        .find(|it| timeline.rows.len() <= 14 * it);
    let numbered = (first..=last).filter(|night| (night + 1) % every.unwrap_or(1) == 0);
    let date =
        |night: usize| words::time(timeline.nights.whens[night].time).map(|it| it[..10].to_owned());
    let start = *spell.nights.start();
    let mark = x(start.max(first) as f64);
    let anchor = ["start", "middle", "end"][((mark - left) / width * 2.99) as usize];
    html! {
        figure {
            figcaption { strong { (port) } ", " (test) }
            svg .chart viewBox="0 0 500 188" role="img" aria-label={ (test) " of " (port) " by night" } {
                rect .frame x=(left) y=(upper) width=(width) height=(height) {}
                svg x=(left) y=(upper) width=(width) height=(height) {
                    (plot(timeline, track, Some(spell.usual), top, LARGE_STEPS))
                }
                @for value in levels {
                    text x=(left - 6.0) y=(y(value) + 4.0) text-anchor="end" {
                        @if value > 0.0 { (test.metric().show_in_bits(value)) } @else { "0" }
                    }
                }
                text .marker.better[spell.is_better] x=(mark) y=(upper - 6.0)
                    text-anchor=(anchor) {
                    (what(spell)) " on night " (start + 1) @if let Some(date) = date(start) { ", " (date) }
                }
                @for night in numbered {
                    text x=(x(night as f64 + 0.5)) y=(upper + height + 15.0) text-anchor="middle" { (night + 1) }
                }
                @for (at, anchor, text) in [(0.0, "start", date(first)), (0.5, "middle", Some("night".into())), (1.0, "end", date(last))] {
                    text x=(left + at * width) y=(upper + height + 31.0) text-anchor=(anchor) { (text.unwrap_or_default()) }
                }
            }
        }
    }
}

fn what(spell: &Spell) -> &'static str {
    if spell.is_better {
        "improved"
    } else {
        "degraded"
    }
}

fn changes(timeline: &Timeline, spells: &[(&PortName, Test, &Spell)]) -> Markup {
    let (nights, first) = (&timeline.nights, timeline.first());
    let rows = spells.iter().map(|&(port, test, spell)| {
        let (start, end) = (*spell.nights.start(), *spell.nights.end());
        let dots = timeline.tracks[port][test as usize]
            .dots
            .iter()
            .zip(first..);
        let next = dots.skip(end + 1 - first).find(|it| it.0.value().is_some());
        html! {
            tr .slower[end == nights.last() && !spell.is_better] {
                td .text { (port) }
                td .words { (what(spell)) " on " (nights.name(start)) }
                td .words { (against_usual(test, spell.value, spell.usual)) }
                td .text {
                    @match next {
                        _ if spell.is_better => "it is the usual value now",
                        Some((_, night)) => { "recovered on night " (night + 1) },
                        None if end == nights.last() => "not recovered",
                        None => { "not tested since night " (end + 1) },
                    }
                }
            }
        }
    });
    table(&["port", "change", "last value", "since then"], rows)
}

/// A row of small charts for every port. Among many, those with a bad night or a change come first.
fn ports(timeline: &Timeline) -> Markup {
    let pasts = timeline.nights.history.pasts();
    let pasts = HashMap::<_, _>::from_iter(pasts.map(|(port, test, past)| ((port, test), past)));
    let cells = |port, test: Test, track: &Track| {
        let (past, metric) = (pasts[&(port, test)], test.metric());
        let top = past.usual().unwrap_or_else(|| highest(track)) * TOPS[metric as usize];
        let last = past.last().filter(|it| it.night == timeline.nights.last());
        let is_bad = last.is_some() && track.dots.back().is_some_and(|it| it.is_bad());
        html! {
            td .spark { (plot(timeline, track, past.usual(), top, SMALL_STEPS)) }
            td .bad[is_bad] { @if let Some(last) = last { (metric.show_in_bits(last.reading.value)) } }
        }
    };
    let table = |ports: &[(_, &[Track; 3])]| {
        html! {
            div .scrolls { table .ports {
                thead { tr { th {} @for test in Test::ALL { th .text { (test) } th { "last night" } } } }
                @for &(port, tracks) in ports.iter().take(MAX_PORTS) {
                    tr {
                        th .text { (PortName::to_string(port).trim_start_matches("port ")) }
                        @for (test, track) in Test::ALL.into_iter().zip(tracks) { (cells(port, test, track)) }
                    }
                }
            } }
            (left_out(ports.len().saturating_sub(MAX_PORTS)))
        }
    };
    let is_eventful = |it: &Track| !it.spells.is_empty() || it.dots.iter().any(|it| it.is_bad());
    let (shown, steady): (Vec<_>, Vec<_>) = (timeline.tracks.iter())
        .partition(|it| timeline.tracks.len() <= ROWS_OPEN || it.1.iter().any(is_eventful));
    html! {
        @if !shown.is_empty() { (table(&shown)) }
        @if !steady.is_empty() {
            details { summary { (count(steady.len(), "port")) " with no change" } (table(&steady)) }
        }
    }
}

fn each_night(timeline: &Timeline) -> Markup {
    let headings = [
        "night",
        "made",
        "ports",
        "degraded",
        "median bandwidth",
        "median latency",
        "the sweep blamed",
    ];
    let rows = timeline
        .rows
        .iter()
        .zip(timeline.first()..)
        .map(|(row, night)| {
            html! {
                tr {
                    td { (night + 1) }
                    td .text { (timeline.nights.whens[night]) }
                    td { (row.ports) }
                    td .bad[row.degraded > 0] { (row.degraded) }
                    @for (metric, median) in Metric::BOTH.into_iter().zip(row.medians) {
                        td { @if let Some(median) = median { (metric.show_in_bits(median)) } }
                    }
                    td .words title=(in_bits(&row.first_fault)) {
                        // The culprit, without the figures.
                        (row.first_fault.split(": ").next().unwrap_or_default())
                        @if row.faults > 1 { "; and " (row.faults - 1) " more" }
                    }
                }
            }
        });
    table(&headings, rows)
}
