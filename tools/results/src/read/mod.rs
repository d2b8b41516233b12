//! Reads saved results, ours and other tools', as result records: one for each launch.

mod dtest;
mod netpipe;
mod osu;
mod perftest;
mod records;
mod text;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use measure::output::complain;
use measure::record::Record;

use crate::words;

pub use netpipe::NETPIPE;
pub use text::ROUNDING;

/// Limits on all the files of one command together.
const MAX_BYTES: u64 = 256 << 20;
const MAX_LAUNCHES: usize = 10_000;
const MAX_POINTS: usize = 200_000;

/// What one argument names: a file or a folder.
pub struct Run {
    pub label: String,
    /// At least one.
    pub launches: Vec<Record>,
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {0}: {1}")]
    Line(usize, String),
    #[error(
        "no result of devmpi, perftest, dtest, OSU or NetPIPE is in it; spreadsheets are not read"
    )]
    NoResult,
    #[error("the files are past the limit of {} MiB in all", MAX_BYTES >> 20)]
    TooLarge,
    #[error(
        "the files are past the limit of {MAX_LAUNCHES} launches or {MAX_POINTS} points in all"
    )]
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
#[derive(Default)]
struct Used {
    bytes: u64,
    launches: usize,
    points: usize,
}

impl Used {
    fn add(&mut self, launches: usize, points: usize) -> Result<(), Problem> {
        self.launches += launches;
        self.points += points;
        let fits = self.launches <= MAX_LAUNCHES && self.points <= MAX_POINTS;
        fits.then_some(()).ok_or(Problem::TooMany)
    }
}

/// Reads a run from each of `paths`.
pub fn runs(paths: &[PathBuf]) -> Result<Vec<Run>, Error> {
    let files = paths
        .iter()
        .map(|path| files_of(path).map_err(naming(path)));
    let files = files.collect::<Result<Vec<_>, _>>()?;
    let mut bytes = 0;
    for file in files.iter().flatten() {
        bytes += fs::metadata(file).map_err(naming(file))?.len();
        if bytes > MAX_BYTES {
            return Err(naming(file)(Problem::TooLarge));
        }
    }
    let mut used = Used::default();
    let runs = paths.iter().zip(files);
    runs.map(|(path, files)| run(path, &files, &mut used))
        .collect()
}

fn files_of(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name().into_encoded_bytes();
        if entry.path().is_file() && !name.starts_with(b".") && !name.ends_with(b"~") {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn run(path: &Path, files: &[PathBuf], used: &mut Used) -> Result<Run, Error> {
    let (mut launches, mut copies) = (Vec::<Record>::new(), 0);
    for file in files {
        let found = match read_file(file, used) {
            // A folder of runs also holds scripts and plots.
            Err(Problem::NoResult) if file != path => {
                complain(format_args!("skipped {file:?}: {}", Problem::NoResult));
                continue;
            }
            found => found.map_err(naming(file))?,
        };
        for launch in found {
            // A server's table beside its client's would make the figures look steadier than they are.
            let is_copy = |other: &Record| {
                other.points == launch.points
                    && other.tool == launch.tool
                    && other.sweep == launch.sweep
            };
            match !launch.simulated && launches.iter().any(is_copy) {
                true => copies += 1,
                false => launches.push(launch),
            }
        }
    }
    if launches.is_empty() {
        return Err(naming(path)(Problem::NoResult));
    }
    let label = path.display().to_string();
    let note = (copies > 0).then(|| {
        let copies = words::count(copies, "exact copy", "exact copies");
        format!("{label}: left out {copies} of another launch")
    });
    Ok(Run {
        label,
        launches,
        notes: note.into_iter().collect(),
    })
}

fn read_file(path: &Path, used: &mut Used) -> Result<Vec<Record>, Problem> {
    let mut bytes = Vec::new();
    // A pipe has no length to check beforehand.
    let mut file = File::open(path)?.take(MAX_BYTES - used.bytes + 1);
    used.bytes += file.read_to_end(&mut bytes)? as u64;
    if used.bytes > MAX_BYTES {
        return Err(Problem::TooLarge);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    match text.contains(records::RECORD_KEY) {
        true => records::find(&text, used),
        false => text::tables(&text, used),
    }
}
