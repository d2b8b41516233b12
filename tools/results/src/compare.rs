//! `devmpi compare`.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::comparison::{Comparison, Criteria, Row, Verdict};
use crate::input::Input;
use crate::metrics::Key;
use crate::read;
use itertools::Itertools;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Exit status: 0 same or faster, 1 slower, 2 an error, 3 inconclusive.")]
pub struct Options {
    /// A file, or a directory of them: --json records, or the output of perftest, OSU, IMB, NetPIPE, dtest, ucx_perftest or nccl-tests
    old: PathBuf,

    /// The same for the results to judge
    new: PathBuf,

    #[command(flatten)]
    criteria: Criteria,
}

pub fn main(options: &Options) -> Result<ExitCode, Box<dyn Error>> {
    let inputs = read::inputs(&[options.old.clone(), options.new.clone()])?;
    let both = [&inputs[0], &inputs[1]];
    let comparison = Comparison::of(both, options.criteria).ok_or_else(|| {
        let [old, new] = both.map(contents);
        format!("no metric is in both: OLD begins with {old}; NEW with {new}")
    })?;
    let verdict = comparison.verdict();
    let mut lines = Vec::new();
    for (title, rows) in comparison.tables() {
        lines.push(title);
        lines.extend(table(&rows));
        lines.push(String::new());
    }
    let marked = |mark| move |line| format!("{mark}: {line}");
    lines.extend(comparison.notes.iter().map(marked("note")));
    lines.extend(comparison.obstacles.iter().map(marked("cannot pass")));
    lines.push(format!("{}: {}", verdict.name(), comparison.reason()));
    print(&lines)?;
    Ok(ExitCode::from(match verdict {
        Verdict::Faster | Verdict::Same => 0,
        Verdict::Slower => 1,
        Verdict::Inconclusive => 3,
    }))
}

/// Not through `say!`, whose exit status for a failed write would mean "slower" here.
fn print(lines: &[String]) -> Result<(), String> {
    // Names from a file must not command the terminal.
    let plain = |line: &String| line.replace(char::is_control, " ") + "\n";
    match io::stdout().write_all(String::from_iter(lines.iter().map(plain)).as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}"))
        }
        _ => Ok(()),
    }
}

/// The headings and the rows, with all but the verdicts set to the right of their columns.
fn table(rows: &[&Row]) -> Vec<String> {
    let mut lines = vec![Row::HEADINGS.map(String::from)];
    lines.extend(rows.iter().map(|row| row.cells()));
    let widths = |column: usize| lines.iter().map(move |it| it[column].chars().count());
    let widths = Vec::from_iter((0..Row::HEADINGS.len() - 1).filter_map(|it| widths(it).max()));
    let line = |[cells @ .., verdict]: &[String; 7]| {
        let pad = |(cell, width): (_, &usize)| format!("  {cell:>width$}");
        format!("{}  {verdict}", cells.iter().zip(&widths).map(pad).join(""))
    };
    lines.iter().map(line).collect()
}

fn contents(input: &Input) -> String {
    let keys = input.metrics.keys().filter(|key| key.port.is_none());
    let name = |key: &Key| format!("{} {} {}", key.test, key.metric.name(), key.place());
    keys.map(name).next().unwrap_or("only zeros".into())
}
