//! The heat map in text. Its marks need no colour, as a launcher's output is seldom a terminal.

use itertools::Itertools;
use measure::record::sweep::{Mark, Member, Rail};
use std::collections::BTreeSet;
use std::io::IsTerminal;

/// The most rows and columns. With the names, that fits 80 columns.
const MAX_CELLS: usize = 32;
const NAME_WIDTH: usize = 12;
const RED: u8 = 31;
const GREEN: u8 = 32;

pub fn print(members: &[Member], rail: &Rail) {
    let allows_colour = std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let in_colour = allows_colour && std::io::stdout().is_terminal();
    for line in draw(members, rail, in_colour) {
        measure::say!("{}", line.trim_end());
    }
}

/// A cell shows the worst path among its ranks.
fn draw(members: &[Member], rail: &Rail, in_colour: bool) -> Vec<String> {
    let ranks_per_cell = members.len().div_ceil(MAX_CELLS);
    let cells = members.len().div_ceil(ranks_per_cell);
    let mut worst = vec![vec![None; cells]; cells];
    for (from, to, _) in rail.bandwidth.values() {
        let cell = &mut worst[from / ranks_per_cell][to / ranks_per_cell];
        *cell = rail.mark(from, to).max(*cell);
    }
    let shown = BTreeSet::from_iter(worst.iter().flatten().flatten().copied());

    let mark = |mark: Option<Mark>| match mark {
        Some(mark) if in_colour => {
            let colour = if mark.is_fault() { RED } else { GREEN };
            format!("\x1b[7;{colour}m{} \x1b[0m", mark.letter())
        }
        Some(mark) => format!("{} ", mark.letter()),
        None => "  ".into(),
    };
    let starts = (0..members.len()).step_by(ranks_per_cell);
    let ruler = starts.clone().step_by(4).format("");
    let mut lines = vec![format!("{:>NAME_WIDTH$} {ruler:<8}", "to rank")];
    for (row, first) in worst.into_iter().zip(starts) {
        // Host names differ at the end of their first label.
        let name = Vec::from_iter(members[first].name.chars().take_while(|&it| it != '.'));
        let name = String::from_iter(&name[name.len().saturating_sub(NAME_WIDTH)..]);
        let marks = row.into_iter().map(mark).format("");
        lines.push(format!("{name:>NAME_WIDTH$} {marks}"));
    }
    let mut key = shown.iter().map(|&it| mark(Some(it)) + &it.to_string());
    lines.push(key.join("  "));
    if ranks_per_cell > 1 {
        lines.push(format!(
            "a cell is the worst path among {ranks_per_cell} senders and receivers"
        ));
    }
    lines
}

#[test]
fn one_bad_path_among_a_million_shows_in_a_map_that_fits_a_terminal() {
    let member = |node| Member {
        name: format!("a-rather-long-name-{node}.example.org"),
        node,
        group: None,
    };
    let members = Vec::from_iter((0..1024).map(member));
    let mut rail = Rail {
        bandwidth: measure::record::sweep::Matrix::new(1024),
        ..Rail::default()
    };
    (0..1 << 20).for_each(|cell| rail.bandwidth.set(cell >> 10, cell & 1023, Some(1e9)));
    rail.set_marks(1024, |from, to| match (from, to) {
        (70, 1000) => Mark::Slow,
        _ => Mark::Good,
    });
    let lines = draw(&members, &rail, false);
    assert!(lines.len() <= 35 && lines.iter().all(|line| line.len() <= 80));
    assert_eq!(lines[3], format!("long-name-64 {}# ", ". ".repeat(31)));
    assert_eq!(lines[1..33].concat().matches('#').count(), 1);
    assert!(draw(&members, &rail, true)[3].ends_with("\x1b[7;31m# \x1b[0m"));
}
