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
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use measure::history::{Directory, Reason};
use measure::record::{MAX_FILE_BYTES, Record};

use crate::input::Input;

/// Limits on all the files of one command together. Two sweeps of 4,096 ranks fit.
const MAX_BYTES: u64 = 2 * MAX_FILE_BYTES;
const MAX_RUNS: usize = 10_000;
const MAX_POINTS: usize = 200_000;
/// Only the first few of a file's unread lines are named.
const MAX_UNREAD: usize = 8;

const NO_RESULT: &str = "no result of devmpi, perftest, dtest, OSU, NetPIPE, IMB, ucx_perftest or \
                         nccl-tests is in it; spreadsheets are not read";

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {0}: {1}")]
    Line(usize, String),
    #[error("line {0}: {STRAY}")]
    Stray(usize),
    #[error("past the limit of {} MiB a file, or {} MiB in all", MAX_FILE_BYTES >> 20, MAX_BYTES >> 20)]
    TooLarge,
    #[error("the files are past the limit of {MAX_RUNS} runs or {MAX_POINTS} points in all")]
    TooMany,
}

/// What the results are read for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Purpose {
    /// All runs are held at once.
    #[default]
    Compare,
    /// A directory's sweeps are only indexed.
    Report,
    /// The same, and a run keeps its pairs and intervals.
    Export,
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
    purpose: Purpose,
    used: Used,
    runs: Vec<Record>,
    /// The lines of the titles and headings that no row has followed, and their tests.
    titles: BTreeMap<usize, String>,
    /// Lines that keep it from passing, and why.
    unread: Vec<(usize, &'static str)>,
    /// The first line of numbers outside any table.
    first_stray: Option<usize>,
    stalls: Vec<String>,
}

impl Found {
    fn check_limits(&self) -> Result<(), Problem> {
        let runs = self.used.runs + self.runs.len().max(self.titles.len());
        let fits = runs <= MAX_RUNS && self.used.points <= MAX_POINTS;
        fits.then_some(()).ok_or(Problem::TooMany)
    }
}

/// Reads the file or directory at each of `paths`.
pub fn inputs(paths: &[PathBuf], purpose: Purpose) -> Result<Vec<Input>, String> {
    let mut reader = Reader::new(purpose);
    paths.iter().map(|path| reader.input(path)).collect()
}

/// Reads the files of one command.
pub struct Reader {
    purpose: Purpose,
    used: Used,
}

impl Reader {
    pub fn new(purpose: Purpose) -> Reader {
        let used = Used::default();
        Reader { purpose, used }
    }

    /// The files to read at `path`. It gives `input` the sweeps that are only to be indexed.
    fn files(&self, path: &Path, input: &mut Input) -> io::Result<Vec<PathBuf>> {
        if !path.is_dir() {
            return Ok(vec![path.to_owned()]);
        }
        if self.purpose != Purpose::Compare {
            let directory = Directory::open(path)?;
            if !directory.sweeps.is_empty() {
                let others = directory
                    .skipped
                    .iter()
                    .filter(|it| it.reason == Reason::NoSweep);
                let files = others.map(|it| it.when.file.clone()).collect();
                input.directory = Some(directory);
                return Ok(files);
            }
        }
        let (files, others) = Directory::list(path)?
            .into_iter()
            .partition(|it| it.is_file());
        let skip = |other| format!("skipped {other:?}: {}", Reason::NoFile);
        input.skipped.extend(Vec::into_iter(others).map(skip));
        Ok(files)
    }

    /// Reads the file or directory at `path`.
    pub fn input(&mut self, path: &Path) -> Result<Input, String> {
        let mut input = Input {
            label: path.display().to_string(),
            ..Input::default()
        };
        let (mut titles, mut copies) = (BTreeMap::new(), 0);
        let files = self.files(path, &mut input);
        // A history also gathers logs, pages and archives, and none of them should stop it.
        let is_history = input.directory.is_some();
        for file in files.map_err(|it| format!("{path:?}: {it}"))? {
            let found = match read_file(&file, self.purpose, self.used) {
                Ok(found) if is_history && found.runs.is_empty() => continue,
                Ok(found) => found,
                Err(Problem::Stray(_)) if is_history => continue,
                Err(problem) if is_history => {
                    input.skipped.push(format!("skipped {file:?}: {problem}"));
                    continue;
                }
                Err(problem) => return Err(format!("{file:?}: {problem}")),
            };
            self.used = found.used;
            // A directory of runs also holds scripts and plots.
            if found.runs.is_empty() && file != path {
                input.skipped.push(format!("skipped {file:?}: {NO_RESULT}"));
            }
            let unread = found.unread.iter().take(MAX_UNREAD);
            (input.unread)
                .extend(unread.map(|(line, why)| format!("{file:?}, line {line}: {why}")));
            for (line, tool) in found.titles {
                let problem = format!("{file:?}, line {line}: {tool} has no result");
                titles.entry(tool).or_insert(problem);
            }
            input.faults.extend(found.stalls);
            for run in found.runs {
                if !run.simulated && input.runs.iter().any(|it| is_copy(it, &run)) {
                    copies += 1;
                } else {
                    input.runs.push(run);
                    input.files.push(file.clone());
                }
            }
        }
        if input.runs.is_empty() && !is_history {
            return Err(format!("{path:?}: {NO_RESULT}"));
        }
        // A perftest server may print a title and no row, so the row may be in any file.
        let is_perftest = |run: &&Record| run.tool.ends_with("_bw") || run.tool.ends_with("_lat");
        for run in input.runs.iter().filter(is_perftest) {
            titles.remove(&run.tool);
        }
        input.unread.extend(titles.into_values());
        if copies > 0 {
            let (label, noun) = (&input.label, if copies == 1 { "copy" } else { "copies" });
            let note = format!("{label}: left out {copies} exact {noun} of another run");
            input.notes.push(note);
        }
        Ok(input)
    }
}

/// A server's table beside its client's would make the results look steadier than they are.
fn is_copy(a: &Record, b: &Record) -> bool {
    (&a.points, &a.tool, &a.settings, &a.sweep) == (&b.points, &b.tool, &b.settings, &b.sweep)
        && (&a.memory, &a.transport.name) == (&b.memory, &b.transport.name)
}

fn read_file(path: &Path, purpose: Purpose, mut used: Used) -> Result<Found, Problem> {
    let room = MAX_FILE_BYTES.min(MAX_BYTES - used.bytes);
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    // A pipe has no length to check beforehand.
    if file.metadata()?.len() > room || file.take(room + 1).read_to_end(&mut bytes)? as u64 > room {
        return Err(Problem::TooLarge);
    }
    used.bytes += bytes.len() as u64;
    let mut found = Found {
        purpose,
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
    found.used.runs += found.runs.len();
    match found.first_stray.filter(|_| found.runs.is_empty()) {
        Some(line) => Err(Problem::Stray(line)),
        None => Ok(found),
    }
}

const STRAY: &str =
    "the units of these numbers are ambiguous: keep the tool's printed table with its headings";
