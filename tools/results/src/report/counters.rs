//! What a sweep counted on its paths and ports.

use maud::{Markup, html};
use measure::record::sweep::Rail;

use super::table;

/// Rows in a table of paths.
const MAX_LISTED: usize = 200;
/// A longer table of counters is shown when asked.
const ROWS_OPEN: usize = 16;

/// The paths that stalled or needed retransmissions, worst first.
pub fn retransmissions(names: &[String], rail: &Rail) -> Markup {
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
pub fn risen(names: &[String], rail: &Rail) -> Markup {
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
            details open[rows.len() <= ROWS_OPEN] {
                summary { "Counters that rose: " (rows.len()) }
                (table(&["rank", "port", "counter", "before", "after"], rows.into_iter()))
            }
        }
    }
}
