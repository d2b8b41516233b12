//! Reads saved results, ours and other tools', as result records: one for each run.
//!
//! `json` takes out the records, and `text` finds the tables in what is left. `table` reads their
//! rows, with what `dialect` knows of each tool's headings.

mod dialect;
mod json;
mod line;
mod number;
mod table;
mod text;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use measure::output::complain;
use measure::record::{Point, Record};

use crate::input::{self, Run};
use crate::words;

/// Limits on all the files of one command together.
const MAX_BYTES: u64 = 256 << 20;
const MAX_RUNS: usize = 10_000;
const MAX_POINTS: usize = 200_000;
/// Only the first few of a file's unread lines are named.
const MAX_UNREAD: usize = 8;

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {0}: {1}")]
    Line(usize, String),
    #[error(
        "no result of devmpi, perftest, dtest, OSU, NetPIPE, IMB, ucx_perftest or nccl-tests is \
         in it; spreadsheets are not read"
    )]
    NoResult,
    #[error("the files are past the limit of {} MiB in all", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the files are past the limit of {MAX_RUNS} runs or {MAX_POINTS} points in all")]
    TooMany,
}

#[derive(Debug, thiserror::Error)]
#[error("{path:?}: {problem}")]
pub struct Error {
    path: PathBuf,
    problem: Problem,
}

fn naming<P: Into<Problem>>(path: &Path) -> impl FnOnce(P) -> Error {
    |problem| Error {
        path: path.to_owned(),
        problem: problem.into(),
    }
}

/// What has been read so far, against the limits.
#[derive(Clone, Copy, Default)]
struct Used {
    bytes: u64,
    runs: usize,
    points: usize,
}

/// What one file holds.
#[derive(Default)]
struct Found {
    used: Used,
    runs: Vec<Record>,
    /// Each test that a title announces, and the title's line.
    titles: BTreeMap<String, usize>,
    /// Lines that keep it from passing, and why.
    unread: Vec<(usize, &'static str)>,
    /// The first line of numbers outside any table.
    first_stray: Option<usize>,
    stalls: Vec<String>,
}

impl Found {
    fn add_run(&mut self, run: Record) -> Result<(), Problem> {
        self.used.runs += 1;
        self.runs.push(run);
        self.check_limits()
    }

    fn add_points(&mut self, run: usize, points: Vec<Point>) -> Result<(), Problem> {
        self.used.points += points.len();
        self.runs[run].points.extend(points);
        self.check_limits()
    }

    fn announce(&mut self, tool: &str, line: usize) -> Result<(), Problem> {
        self.titles.entry(tool.into()).or_insert(line);
        self.check_limits()
    }

    fn check_limits(&self) -> Result<(), Problem> {
        let runs = self.used.runs.max(self.titles.len());
        let fits = runs <= MAX_RUNS && self.used.points <= MAX_POINTS;
        fits.then_some(()).ok_or(Problem::TooMany)
    }
}

/// Reads the file or directory at each of `paths`.
pub fn runs(paths: &[PathBuf]) -> Result<Vec<Run>, Error> {
    let mut used = Used::default();
    let runs = paths.iter().map(|path| run(path, &mut used));
    let mut runs = runs.collect::<Result<Vec<_>, _>>()?;
    input::name_tests(&mut runs);
    Ok(runs)
}

fn files_of(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name().into_encoded_bytes();
        if name.starts_with(b".") || name.ends_with(b"~") {
            continue;
        }
        match entry.path() {
            file if file.is_file() => files.push(file),
            other => complain(format_args!("skipped {other:?}: it is not a file")),
        }
    }
    files.sort();
    Ok(files)
}

fn run(path: &Path, used: &mut Used) -> Result<Run, Error> {
    let mut input = Run {
        label: path.display().to_string(),
        ..Run::default()
    };
    let (mut titles, mut copies) = (BTreeMap::new(), 0);
    for file in files_of(path).map_err(naming(path))? {
        let found = read_file(&file, *used).map_err(naming(&file))?;
        *used = found.used;
        // A directory of runs also holds scripts and plots.
        if found.runs.is_empty() && file != path {
            complain(format_args!("skipped {file:?}: {}", Problem::NoResult));
        }
        let unread = found.unread.iter().take(MAX_UNREAD);
        (input.unread).extend(unread.map(|(line, why)| format!("{file:?}, line {line}: {why}")));
        for (tool, line) in found.titles {
            let problem = format!("{file:?}, line {line}: {tool} has no result");
            titles.entry(tool).or_insert(problem);
        }
        input.stalls.extend(found.stalls);
        for run in found.runs {
            match !run.simulated && input.launches.iter().any(|it| is_copy(it, &run)) {
                true => copies += 1,
                false => input.launches.push(run),
            }
        }
    }
    if input.launches.is_empty() {
        return Err(naming(path)(Problem::NoResult));
    }
    // A perftest server may print a title and no row, so the row may be in any file.
    for run in &input.launches {
        titles.remove(&run.tool);
    }
    input.unread.extend(titles.into_values());
    if copies > 0 {
        let copies = words::count(copies, "exact copy", "exact copies");
        (input.notes).push(format!("{}: left out {copies} of another run", input.label));
    }
    Ok(input)
}

/// A server's table beside its client's would make the results look steadier than they are.
fn is_copy(a: &Record, b: &Record) -> bool {
    (&a.points, &a.tool, &a.settings, &a.sweep) == (&b.points, &b.tool, &b.settings, &b.sweep)
        && (&a.memory, &a.transport.name) == (&b.memory, &b.transport.name)
}

fn read_file(path: &Path, mut used: Used) -> Result<Found, Problem> {
    let (file, room, mut bytes) = (File::open(path)?, MAX_BYTES - used.bytes, Vec::new());
    // A pipe has no length to check beforehand.
    if file.metadata()?.len() > room || file.take(room + 1).read_to_end(&mut bytes)? as u64 > room {
        return Err(Problem::TooLarge);
    }
    used.bytes += bytes.len() as u64;
    let mut found = Found {
        used,
        ..Found::default()
    };
    let text = json::extract(&encoding_rs::UTF_8.decode(&bytes).0, &mut found)?;
    let records = found.runs.len();
    let mut reader = text::Reader::new(&mut found);
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        (line.split_inclusive('\r')).try_for_each(|line| reader.read(number, line))?;
    }
    // With `--json=/dev/stdout` a run of ours is there twice, as a record and as a table.
    let mut tables = found.runs.split_off(records);
    let test = |it: &Record| (it.tool.clone(), it.transport.name.clone(), it.points.len());
    if found.runs.iter().map(test).eq(tables.iter().map(test)) {
        tables.clear();
    }
    found.runs.extend(tables);
    match found.first_stray.filter(|_| found.runs.is_empty()) {
        Some(line) => Err(Problem::Line(line, STRAY.into())),
        None => Ok(found),
    }
}

const STRAY: &str =
    "the units of these numbers are ambiguous: keep the tool's printed table with its headings";
