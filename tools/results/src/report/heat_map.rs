//! A sweep's pairs as tables of shaded cells, which need no script and print as they are shown.
//!
//! A million cells would stall a browser. So a large sweep gets a map of blocks and one of its
//! worst hosts. Where there is room, the page also holds a short code for each pair, from which
//! `heat_map.js` zooms. All else takes time and memory that follow the values, and not the pairs.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use itertools::Itertools;
use maud::{Markup, html};
use measure::metric::Metric;
use measure::record::sweep::{Culprit, Mark, Rail, Sweep, Symptom};
use measure::words::count;

use super::{counters, sweep_names, table};
use crate::metrics::median;

/// The directed pairs whose codes fit on one page: eight rails of 1,024 ranks.
const MAX_CODES: u128 = 8 << 20;
/// Up to so many ranks, every pair's number fits across a sheet of paper.
const MAX_NUMBERED: usize = 20;
/// Up to so many, every rank's name does. More are drawn in at most [`BLOCKS`] blocks.
const MAX_UNBLOCKED: usize = 64;
const BLOCKS: usize = 32;
/// A map without numbers comes with one of the worst hosts, and a few good ones for contrast.
const WORST_HOSTS: usize = 8;
const BEST_HOSTS: usize = 4;
/// Where most pairs were not tested, that map would be nearly empty. The worst paths are listed instead.
const WORST_PATHS: usize = 12;
/// The least speed of each shade but the darkest, as a share of the median's.
const SHADES: [f64; 4] = [0.95, 0.85, 0.7, 0.5];
const SHADE_CLASSES: [&str; 5] = ["s0", "s1", "s2", "s3", "s4"];

/// Whether a page with all of these `sweeps` has room for the codes of their pairs.
pub fn can_zoom<'a>(sweeps: impl Iterator<Item = &'a Sweep>) -> bool {
    let pairs = sweeps.map(|it| (it.members.len() as u128).pow(2) * it.rails.len() as u128);
    pairs.sum::<u128>() <= MAX_CODES
}

pub fn section(name: &str, sweep: &Sweep, can_zoom: bool) -> Markup {
    let names = sweep_names(sweep);
    let zooms = can_zoom && names.len() > MAX_UNBLOCKED;
    let pairs = names.len() * names.len().saturating_sub(1) / 2;
    let faults = sweep.faults.iter();
    let of_nodes = faults.filter(|it| matches!(it.culprit, Culprit::Node | Culprit::Port));
    let of_nodes = Vec::from_iter(of_nodes);
    html! {
        section .sweep data-names=[zooms.then(|| serde_json::json!(names))] {
            h2 { "Sweep: " (name) }
            p .aside {
                (names.len()) " ranks, " ((sweep.coverage * pairs as f64).round()) " of " (count(pairs, "pair")) " tested. "
                "A row is a sender and a column a receiver."
            }
            (key(sweep))
            @for (number, rail) in sweep.rails.iter().enumerate() {
                @let port = rail.ports.iter().flatten().next();
                @if sweep.rails.len() > 1 { h3 { "Rail " (number) @if let Some(port) = port { ": " (port.name) } } }
                @let on_rail = of_nodes.iter().filter(|it| it.rail.is_none_or(|it| it == number));
                @let blamed = HashSet::from_iter(on_rail.flat_map(|it| &it.ranks).map(|&it| it as usize));
                div .maps {
                    @for metric in Metric::BOTH { (Map::new(sweep, rail, metric, &names, &blamed).figures(zooms)) }
                }
                (counters::retransmissions(&names, rail))
                (counters::risen(&names, rail))
            }
        }
    }
}

fn key(sweep: &Sweep) -> Markup {
    let rows = || sweep.rails.iter().flat_map(|rail| &rail.marks);
    let marks = Mark::ALL
        .into_iter()
        .filter(|it| it.is_fault() && *it != Mark::Failed);
    let marks = marks.filter(|mark| rows().any(|row| row.contains(mark.letter())));
    html! {
        p .key {
            "Speed against the median:"
            @for (class, least) in SHADE_CLASSES.iter().zip(SHADES) { span { i .(class) {} "from " (least * 100.0) "%" } }
            span { i .s4 {} "less" }
            @for mark in marks { span { i .fault { (mark.letter()) } "fault: " (mark) } }
            span { i .failed { (Mark::Failed.letter()) } "failed" }
            span { i {} "not tested" }
        }
    }
}

/// One metric on one rail.
struct Map<'a> {
    rail: &'a Rail,
    metric: Metric,
    names: &'a [String],
    /// The ranks whose node or port is at fault.
    blamed: &'a HashSet<usize>,
    /// The ranks that a fault of latency names.
    late: HashSet<usize>,
    median: Option<f64>,
    /// The unit of its numbers, and how many of the record's make one.
    unit: (&'static str, f64),
}

/// One directed pair that was tested.
#[derive(Clone, Copy)]
struct Cell {
    ranks: [usize; 2],
    value: f64,
    speed: f64,
    /// Only the sweep's own judgement makes a cell red. The page makes none.
    fault: Option<Mark>,
}

impl Cell {
    /// The worse comes first.
    fn order(&self, other: &Cell) -> Ordering {
        (other.fault.cmp(&self.fault)).then(self.speed.total_cmp(&other.speed))
    }

    fn class(&self) -> &'static str {
        match self.fault {
            Some(Mark::Failed) => "failed",
            Some(_) => "fault",
            None => SHADE_CLASSES[SHADES.iter().filter(|&&least| self.speed < least).count()],
        }
    }
}

impl<'a> Map<'a> {
    fn new(
        sweep: &Sweep,
        rail: &'a Rail,
        metric: Metric,
        names: &'a [String],
        blamed: &'a HashSet<usize>,
    ) -> Self {
        let median = median(metric.passed(sweep, rail));
        let units = match metric {
            Metric::Bandwidth => [("Mb/s", 1e6 / 8.0), ("Gb/s", 1e9 / 8.0)],
            Metric::Latency => [("us", 1e3), ("ms", 1e6)],
        };
        let late = sweep
            .faults
            .iter()
            .filter(|it| it.symptom == Symptom::Latency);
        Map {
            rail,
            metric,
            names,
            blamed,
            late: HashSet::from_iter(late.flat_map(|it| &it.ranks).map(|&it| it as usize)),
            median,
            unit: units[usize::from(median >= Some(units[1].1))],
        }
    }

    fn cell(&self, from: usize, to: usize) -> Option<Cell> {
        let value = self.metric.matrix(self.rail).get(from, to);
        let mark = self.rail.mark(from, to).filter(|mark| mark.is_fault());
        let has_failed = self.rail.bandwidth.get(from, to) == Some(0.0);
        // A path has one mark for both metrics, and a slow path may have a sound latency.
        let fault = match (self.metric, mark) {
            _ if has_failed || mark == Some(Mark::Failed) => Some(Mark::Failed),
            (Metric::Bandwidth, mark) => mark.filter(|&mark| mark != Mark::Late),
            (Metric::Latency, Some(mark)) => {
                let is_named = [from, to].iter().any(|rank| self.late.contains(rank));
                (mark == Mark::Late || is_named).then_some(Mark::Late)
            }
            (Metric::Latency, None) => None,
        };
        let value = value.or((fault == Some(Mark::Failed)).then_some(0.0))?;
        let median = self.median.filter(|_| value > 0.0);
        Some(Cell {
            ranks: [from, to],
            value,
            speed: median.map_or(0.0, |median| self.metric.speed(value, median)),
            fault,
        })
    }

    /// Every pair that was tested.
    fn cells(&self) -> impl Iterator<Item = Cell> {
        // A failed test has a bandwidth, and no latency.
        let matrix = self.metric.matrix(self.rail);
        let failed = self.rail.bandwidth.values();
        let failed = failed.filter(|&(from, to, _)| matrix.get(from, to).is_none());
        (matrix.values().chain(failed))
            .filter(|&(from, to, _)| from.max(to) < self.names.len())
            .filter_map(|(from, to, _)| self.cell(from, to))
    }

    /// Its value in the map's unit, to three digits at most.
    fn rounded(&self, cell: &Cell) -> (i64, usize) {
        let value = cell.value / self.unit.1;
        let decimals = [99.95, 9.995].iter().filter(|&&it| value < it).count();
        (
            (value * 10f64.powi(decimals as i32)).round() as i64,
            decimals,
        )
    }

    fn number(&self, cell: &Cell) -> String {
        match (cell.fault, self.rounded(cell)) {
            (Some(Mark::Failed), _) => Mark::Failed.letter().into(),
            (_, (digits, decimals)) => {
                format!("{:.decimals$}", digits as f64 / 10f64.powi(decimals as i32))
            }
        }
    }

    fn describe(&self, cell: &Cell) -> String {
        let [from, to] = cell.ranks.map(|rank| &self.names[rank]);
        let value = self.metric.show_in_bits(cell.value);
        match cell.fault {
            Some(Mark::Failed) => format!("{from} → {to}: failed"),
            Some(mark) => format!("{from} → {to}: {value}, {mark}"),
            None => format!("{from} → {to}: {value}"),
        }
    }

    fn figures(&self, zooms: bool) -> Markup {
        let ranks = self.names.len();
        let step = if ranks > MAX_UNBLOCKED {
            ranks.div_ceil(BLOCKS)
        } else {
            1
        };
        let blocks = Vec::from_iter((0..ranks).step_by(step).map(|it| it..ranks.min(it + step)));
        // The worst pair stands for its block, so that no fault is averaged away.
        let (mut cells, mut tested) = (vec![None::<Cell>; blocks.len().pow(2)], 0);
        for cell in self.cells() {
            let [row, column] = cell.ranks.map(|rank| rank / step);
            let worst = &mut cells[row * blocks.len() + column];
            if worst.is_none_or(|worst| cell.order(&worst).is_lt()) {
                *worst = Some(cell);
            }
            tested += 1;
        }
        let worst = cells.iter().flatten().min_by(|a, b| a.order(b));
        let title = html! { strong { (self.metric.name()) } " in " (self.unit.0) };
        let zoom = zooms.then(|| self.codes());
        html! {
            figure data-step=[zooms.then_some(step)] data-cells=[zoom.as_ref().map(|it| &it.0)] data-pairs=[zoom.as_ref().map(|it| &it.1)] {
                figcaption {
                    (title) @if let Some(median) = self.median { ", median " (self.metric.show_in_bits(median)) }
                    @if step > 1 { ". A cell is the worst pair of " (step) " × " (step) "." }
                    @if zooms { span .zooms hidden { " Click one to see them all." } }
                }
                (self.table(&blocks, &cells, ranks <= MAX_NUMBERED))
                @if let Some(worst) = worst { p .aside { "worst: " (self.describe(worst)) } }
            }
            @if ranks > MAX_NUMBERED {
                figure {
                    @if 2 * tested < ranks * ranks {
                        figcaption { (title) " on the worst paths" }
                        (self.worst_paths())
                    } @else {
                        figcaption { (title) " among the " (WORST_HOSTS) " worst hosts and the " (BEST_HOSTS) " best" }
                        (self.extremes())
                    }
                }
            }
            @if zooms { figure .zoom hidden { figcaption { (title) " in the chosen block" } div .scrolls {} } }
        }
    }

    fn worst_paths(&self) -> Markup {
        let order = |a: &Cell, b: &Cell| a.order(b).then(a.ranks.cmp(&b.ranks));
        let rows = self.cells().k_smallest_by(WORST_PATHS, order).map(|cell| {
            html! {
                tr {
                    @for rank in cell.ranks { td { (self.names[rank]) } }
                    td .(cell.class()) title=(self.describe(&cell)) { (self.number(&cell)) }
                }
            }
        });
        table(&["from", "to", self.unit.0], rows)
    }

    /// A map of the worst hosts, from the worst on, and then the best.
    fn extremes(&self) -> Markup {
        // Each tested rank's faults, and the sum of what its paths lack.
        let mut scores = vec![None; self.names.len()];
        for cell in self.cells() {
            for rank in cell.ranks {
                let (faults, loss) = scores[rank].get_or_insert((0, 0.0));
                *faults += usize::from(cell.fault.is_some());
                *loss += 1.0 - cell.speed.min(1.0);
            }
        }
        let scores = scores.into_iter().enumerate();
        let mut order = Vec::from_iter(scores.filter_map(|(rank, score)| Some((rank, score?))));
        order.sort_by(|(_, a), (_, b)| b.0.cmp(&a.0).then(f64::total_cmp(&b.1, &a.1)));
        let best = order.len().saturating_sub(BEST_HOSTS);
        order.drain(WORST_HOSTS.min(best)..best);
        let ranks = order.iter().map(|it| it.0);
        let blocks = Vec::from_iter(ranks.clone().map(|rank| rank..rank + 1));
        let pairs = ranks.clone().cartesian_product(ranks);
        let cells = Vec::from_iter(pairs.map(|(from, to)| self.cell(from, to)));
        self.table(&blocks, &cells, true)
    }

    /// It has a row and a column for each of the `blocks`, and `cells` row by row.
    fn table(&self, blocks: &[Range<usize>], cells: &[Option<Cell>], has_numbers: bool) -> Markup {
        let is_blamed = |block: &Range<usize>| block.clone().any(|it| self.blamed.contains(&it));
        html! {
            div .scrolls { table .map.numbers[has_numbers].dense[blocks.len() > BLOCKS] {
                tr { th {} @for block in blocks { th .bad[block.len() == 1 && is_blamed(block)] { div { (self.names[block.start]) } } } }
                @for (senders, row) in blocks.iter().zip(cells.chunks(blocks.len().max(1))) {
                    tr {
                        th .bad[is_blamed(senders)] {
                            div { (self.names[senders.start]) @if senders.len() > 1 { " – " (self.names[senders.end - 1]) } }
                        }
                        @for cell in row {
                            @match cell {
                                Some(cell) => td .(cell.class()) title=(self.describe(cell)) {
                                    @if has_numbers { (self.number(cell)) } @else if let Some(mark) = cell.fault { (mark.letter()) }
                                },
                                None => td {},
                            }
                        }
                    }
                }
            } }
        }
    }

    /// The distinct cells, each as its class and its number; and for each pair, row by row, its
    /// place among those in base 36. All places have as many digits as the last.
    fn codes(&self) -> (serde_json::Value, String) {
        let (mut cells, mut places) = (vec![("", String::new())], HashMap::new());
        let ranks = self.names.len();
        let pairs = (0..ranks).cartesian_product(0..ranks).map(|(from, to)| {
            self.cell(from, to).map_or(0, |cell| {
                *places
                    .entry((cell.class(), self.rounded(&cell)))
                    .or_insert_with(|| {
                        cells.push((cell.class(), self.number(&cell)));
                        cells.len() as u32 - 1
                    })
            })
        });
        let pairs = Vec::from_iter(pairs);
        let width = (cells.len() as u32 - 1).max(1).ilog(36) + 1;
        let digits = |place: u32| (0..width).rev().map(move |it| place / 36u32.pow(it) % 36);
        let digits = pairs.into_iter().flat_map(digits);
        let codes = digits.filter_map(|digit| char::from_digit(digit, 36));
        (serde_json::json!(cells), codes.collect())
    }
}
