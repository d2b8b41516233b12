//! `devmpi compare`.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use itertools::Itertools;
use measure::history::{Conditions, Directory, Night};
use measure::metric::Metric;
use measure::output::complain;
use measure::record::Record;
use serde::Serialize;

use crate::comparison::{Comparison, Criteria, Summary, Table, nightly};
use crate::input::{self, Input};
use crate::metrics::Key;
use crate::nights::Nights;
use crate::read::{self, Purpose};

#[derive(clap::Args)]
#[group(skip)]
#[command(
    after_help = "Exit status: 0 same or faster, 1 slower or faulty, 2 an error, 3 inconclusive."
)]
pub struct Options {
    /// A file, or a directory of them: result records, or the output of perftest, OSU, IMB, NetPIPE, dtest, ucx_perftest or nccl-tests
    old: PathBuf,

    /// The same for the results to judge [default: the newest sweep in the directory OLD]
    new: Option<PathBuf>,

    #[command(flatten)]
    criteria: Criteria,

    /// Print one line, which begins with pass, fail or unfinished
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,

    /// Print the verdict and every metric as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(options: &Options) -> Result<ExitCode, Box<dyn Error>> {
    let Some(new) = &options.new else {
        return options.judge_night(&options.newest_night()?);
    };
    let mut reader = read::Reader::new(Purpose::Compare);
    // The old side may be a year of sweeps, so the new one decides how to read it.
    let (new, old) = match options.old.is_dir() {
        true => (reader.input(new)?, None),
        false => {
            let old = reader.input(&options.old)?;
            (reader.input(new)?, Some(old))
        }
    };
    let old = match old {
        Some(old) => old,
        None => match options.night_after_history(&new)? {
            Some(nights) => return options.judge_night(&nights),
            None => reader.input(&options.old)?,
        },
    };
    let mut inputs = [old, new];
    input::digest(&mut inputs);
    let skipped = inputs.iter().flat_map(|input| &input.skipped);
    skipped.filter(|_| !options.quiet).for_each(complain);
    let comparison = Comparison::of(inputs.each_ref(), options.criteria).ok_or_else(|| {
        let [old, new] = inputs.each_ref().map(contents);
        format!("no metric is in both: OLD begins with {old}; NEW with {new}")
    })?;
    options.conclude(comparison.summary(Metric::show), &comparison.rows)
}

impl Options {
    fn nights(
        &self,
        old: Directory,
        of: &Conditions,
        new: Option<(Night, Record)>,
    ) -> Option<Nights> {
        Nights::read(old, of, self.criteria.share(), new, |_, _, _| {})
    }

    fn newest_night(&self) -> Result<Nights, String> {
        let path = &self.old;
        if path.is_file() || self.criteria.noise.is_some() {
            return Err("name both OLD and NEW, or without --noise a directory of sweeps".into());
        }
        let directory = open(path)?;
        let conditions = directory.conditions().into_iter().next();
        let nights = conditions.and_then(|it| self.nights(directory, &it, None));
        nights.ok_or(format!(
            "{path:?} holds no finished sweep: name both OLD and NEW"
        ))
    }

    /// If `new` is one sweep and OLD is a directory of sweeps, the history that ends with `new`.
    fn night_after_history(&self, new: &Input) -> Result<Option<Nights>, String> {
        let ([record], None) = (&new.runs[..], self.criteria.noise) else {
            return Ok(None);
        };
        let Some(night) = Night::of(record, &new.files[0]) else {
            return Ok(None);
        };
        let directory = Some(open(&self.old)?).filter(|it| !it.sweeps.is_empty());
        let (conditions, new) = (Conditions::of(record), Some((night, record.clone())));
        Ok(directory.and_then(|old| self.nights(old, &conditions, new)))
    }

    fn judge_night(&self, nights: &Nights) -> Result<ExitCode, Box<dyn Error>> {
        self.conclude(nightly::summary(nights), nightly::metrics(nights))
    }

    fn conclude(
        &self,
        mut summary: Summary,
        metrics: impl Serialize,
    ) -> Result<ExitCode, Box<dyn Error>> {
        // Scripts that run a plain `compare OLD NEW` expect 3 for a sweep's fault.
        if self.quiet || self.json || self.new.is_none() {
            summary.count_fault();
        }
        measure::Verdict::use_distinct_statuses();
        let outcome = summary.verdict.outcome();
        let last_line = format!("{}: {}", summary.verdict.name(), summary.reason);
        let lines = if self.quiet {
            vec![outcome.line(last_line)]
        } else if self.json {
            vec![serde_json::to_string(&Json {
                outcome,
                verdict: summary.verdict.name(),
                reason: &summary.reason,
                cannot_pass: &summary.obstacles,
                notes: &summary.notes,
                metrics,
            })?]
        } else {
            let marked = |mark| move |line| format!("{mark}: {line}");
            let mut lines = Vec::from_iter(summary.tables.iter().flat_map(table));
            lines.extend(summary.notes.iter().map(marked("note")));
            lines.extend(summary.obstacles.iter().map(marked("cannot pass")));
            lines.push(last_line);
            lines
        };
        print(&lines)?;
        Ok(outcome.status().into())
    }
}

/// What `--json` prints.
#[derive(Serialize)]
struct Json<'a, M> {
    outcome: measure::Verdict,
    verdict: &'a str,
    reason: &'a str,
    cannot_pass: &'a [String],
    notes: &'a [String],
    metrics: M,
}

fn open(path: &Path) -> Result<Directory, String> {
    Directory::open(path).map_err(|problem| format!("{path:?}: {problem}"))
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

/// The title, the headings and the rows, with all but the verdicts set to the right of their columns.
fn table(table: &Table) -> Vec<String> {
    let mut lines = vec![table.headings.map(String::from)];
    lines.extend(table.rows.iter().map(|(_, cells)| cells.clone()));
    let widths = |column: usize| lines.iter().map(move |it| it[column].chars().count());
    let widths = Vec::from_iter((0..table.headings.len() - 1).filter_map(|it| widths(it).max()));
    let line = |[cells @ .., verdict]: &[String; 7]| {
        let pad = |(cell, width): (_, &usize)| format!("  {cell:>width$}");
        format!("{}  {verdict}", cells.iter().zip(&widths).map(pad).join(""))
    };
    itertools::chain!(
        [table.title.clone()],
        lines.iter().map(line),
        [String::new()]
    )
    .collect()
}

fn contents(input: &Input) -> String {
    let keys = input.metrics.keys().filter(|key| key.port.is_none());
    let name = |key: &Key| format!("{} {} {}", key.test, key.metric.name(), key.place());
    keys.map(name).next().unwrap_or("only zeros".into())
}
