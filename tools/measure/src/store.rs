//! Saves results, so that no command replaces one with something else or something less.
//!
//! | The file holds | What happens |
//! |---|---|
//! | Another [`Format`] | The write is refused |
//! | Anything, and the new run did not [complete](Outcome) | The new result goes beside it |
//! | Tests, sizes, runs, hosts or ports that the new result lacks | The old one is first copied to `FILE.~N~` |
//! | What another process saved during our run | The same |
//!
//! A file is written beside its destination and renamed over it, so a full disk does no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use kernel_sim::job;
use tempfile::NamedTempFile;

use crate::conditions::{FLAGS, OUR_FLAGS, WORKLOAD};
use crate::output::complain;
use crate::record::{Point, Record};

/// This much of a file shows its format.
const HEAD_BYTES: u64 = 4096;

/// The first line of [`Format::Csv`].
pub const CSV_HEADINGS: &str = "file,run,time,test,transport,simulated,conditions,host,port,peer,\
                                direction,rank,peer_rank,interval,size_bytes,metric,value,unit";

/// What this process last saw at each path that it has checked or written.
static SEEN: Mutex<BTreeMap<PathBuf, Seen>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    Checked(Option<Version>),
    Written(Version),
}

/// An inode and its time of modification.
type Version = (u64, i64, i64);

fn version(file: &Metadata) -> Version {
    (file.ino(), file.mtime(), file.mtime_nsec())
}

/// The kinds of file that the tools write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Format {
    /// Result records.
    #[display("result records")]
    Record,
    /// perftest's `--out_json`.
    #[display("perftest's JSON")]
    PerftestJson,
    /// NetPIPE's columns of numbers.
    #[display("NetPIPE's columns")]
    Netpipe,
    /// A plot.
    #[display("an SVG plot")]
    Svg,
    /// A report page.
    #[display("a web page")]
    Html,
    /// An export for a spreadsheet.
    #[display("an exported table")]
    Csv,
    /// An export for the textfile collector.
    #[display("devmpi's metrics")]
    Prometheus,
}

/// How the run that made a result ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It measured all that was asked.
    Complete,
    /// It was cut short or is still going. Beside `run.json` it is saved as `run.partial.json`.
    Partial,
    /// It failed against the very file that it would replace. It is saved as `run.failed.json`.
    Failed,
}

/// A result file that could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {path:?}: {cause}")]
pub struct WriteError {
    path: PathBuf,
    cause: io::Error,
}

/// Tells before a long run whether [`save`] can work after it. It changes no file.
pub fn check(path: &Path, format: Format) -> Result<(), WriteError> {
    let check = || {
        if let Some((_, target)) = draft_for(path)? {
            let old = open_old(&target, format)?.map(|old| old.metadata());
            let seen = Seen::Checked(old.transpose()?.as_ref().map(version));
            SEEN.lock().unwrap().entry(target).or_insert(seen);
        }
        Ok(())
    };
    check().map_err(naming(path))
}

/// Saves `text` by the rules above. A pipe or device is written in place.
pub fn save(path: &Path, format: Format, outcome: Outcome, text: &str) -> Result<(), WriteError> {
    let mut seen = SEEN.lock().unwrap();
    save_to(path, format, outcome, text, &mut seen).map_err(naming(path))
}

/// Replaces a file that can be made again, such as an export, with what `write` gives. It never
/// replaces another `format`, and a reader sees the old file or the new one, whole.
pub fn replace(
    path: &Path,
    format: Format,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), WriteError> {
    let write_to = |file: &File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush())
    };
    let replace = || {
        let Some((draft, target)) = draft_for(path)? else {
            return write_to(&File::options().append(true).open(path)?);
        };
        // The collector runs as another user, whatever our umask is.
        if open_old(&target, format)?.is_none() && format == Format::Prometheus {
            (draft.as_file()).set_permissions(Permissions::from_mode(0o644))?;
        }
        write_to(draft.as_file())?;
        draft.as_file().sync_all()?;
        draft.persist(&target)?;
        Ok(())
    };
    replace().map_err(naming(path))
}

fn save_to(
    path: &Path,
    format: Format,
    outcome: Outcome,
    text: &str,
    seen: &mut BTreeMap<PathBuf, Seen>,
) -> io::Result<()> {
    let Some((mut draft, target)) = draft_for(path)? else {
        let mut stream = File::options().append(true).open(path)?;
        return stream.write_all(text.as_bytes());
    };
    fill(&draft, text.as_bytes())?;
    let written = Seen::Written(version(&draft.as_file().metadata()?));
    // Another turn means that another process saved there first.
    loop {
        let Some(old) = open_old(&target, format)? else {
            match draft.persist_noclobber(&target) {
                Ok(_) => break,
                Err(lost) if lost.error.kind() == ErrorKind::AlreadyExists => draft = lost.file,
                Err(failed) => return Err(failed.error),
            }
            continue;
        };
        // Some cluster file systems have no locks. Saving without one beats losing the run.
        let _ = old.lock();
        let found = old.metadata()?;
        if version(&found) != version(&fs::metadata(&target)?) {
            continue;
        }
        let last = seen.get(&target).copied();
        if found.len() > 0 && last != Some(Seen::Written(version(&found))) {
            if outcome != Outcome::Complete {
                drop((old, draft));
                let mark = ["partial", "failed"][usize::from(outcome == Outcome::Failed)];
                let beside = sibling(path, mark).ok_or(ErrorKind::InvalidFilename)?;
                let files_seen = seen.len();
                save_to(&beside, format, Outcome::Complete, text, seen)?;
                // An endless run saves many times, and says so once.
                if seen.len() > files_seen {
                    complain(format_args!(
                        "{path:?} stays; the new result is in {beside:?}"
                    ));
                }
                return Ok(());
            }
            let is_newer = last.is_some_and(|it| it != Seen::Checked(Some(version(&found))));
            back_up(&target, format, text, is_newer)?;
        }
        draft.persist(&target)?;
        break;
    }
    seen.insert(target, written);
    Ok(())
}

/// Copies the result in `target` to a free name, unless `new` supersedes it.
fn back_up(target: &Path, format: Format, new: &str, is_newer: bool) -> io::Result<()> {
    if format == Format::Svg {
        return Ok(());
    }
    let old = fs::read(target)?;
    let contents = format.contents(&String::from_utf8_lossy(&old));
    let is_superseded = (contents.zip(format.contents(new))).is_some_and(|(a, b)| a.is_subset(&b));
    if old == new.as_bytes() || is_superseded && !is_newer {
        return Ok(());
    }
    let (mut copy, _) = draft_for(target)?.ok_or(ErrorKind::InvalidInput)?;
    fill(&copy, &old)?;
    for number in 1.. {
        let name = target.with_added_extension(format!("~{number}~"));
        match copy.persist_noclobber(&name) {
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => copy = taken.file,
            saved => {
                saved?;
                complain(format_args!("the earlier result is kept in {name:?}"));
                break;
            }
        }
    }
    Ok(())
}

fn fill(draft: &NamedTempFile, bytes: &[u8]) -> io::Result<()> {
    draft.as_file().write_all(bytes)?;
    draft.as_file().sync_all()
}

/// The file at `target`, if there is one. It must be empty or of this `format`.
fn open_old(target: &Path, format: Format) -> io::Result<Option<File>> {
    // On NFS, only a file that is open for writing can be locked.
    let old = match File::options().read(true).write(true).open(target) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        old => old?,
    };
    let mut head = Vec::new();
    (&old).take(HEAD_BYTES).read_to_end(&mut head)?;
    match head.is_empty() || Format::of(&String::from_utf8_lossy(&head)) == Some(format) {
        true => Ok(Some(old)),
        false => Err(io::Error::other(format!(
            "it holds something other than {format}: remove it, or choose another name"
        ))),
    }
}

impl Format {
    fn of(head: &str) -> Option<Format> {
        let head = head.trim_start().to_lowercase();
        let mut words = head.lines().next()?.split_whitespace();
        match head.chars().next()? {
            '{' if head.contains("test_info") || head.contains("msgsize") => {
                Some(Format::PerftestJson)
            }
            '{' => Some(Format::Record),
            '<' if head.contains("<html") => Some(Format::Html),
            '<' if head.contains("<svg") => Some(Format::Svg),
            _ if head.starts_with(CSV_HEADINGS) => Some(Format::Csv),
            _ if head.starts_with("# help devmpi_") => Some(Format::Prometheus),
            _ if words.all(|word| word.parse::<f64>().is_ok()) => Some(Format::Netpipe),
            _ => None,
        }
    }

    /// A name for each measurement in `text`; `None` if it does not tell.
    fn contents(self, text: &str) -> Option<BTreeSet<String>> {
        match self {
            Format::Record => {
                let runs = serde_json::Deserializer::from_str(text).into_iter::<Record>();
                let runs = runs.collect::<Result<Vec<_>, _>>().ok()?;
                Some(runs.iter().zip(0..).flat_map(measurements).collect())
            }
            Format::PerftestJson => {
                let keys = ["_Test", "MsgSize", "Number_of_qps", "_type"];
                let names_a_test = |line: &&str| keys.iter().any(|key| line.contains(key));
                let lines = text.lines().filter(names_a_test);
                Some(lines.map(|it| it.trim().into()).collect())
            }
            // NetPIPE's columns do not say which transport or mode they measured.
            Format::Netpipe => None,
            Format::Svg | Format::Html | Format::Csv | Format::Prometheus => None,
        }
    }
}

/// A name for each measurement in `run`, which has this `number` among the runs of its file.
fn measurements((run, number): (&Record, u32)) -> Vec<String> {
    let conditions = WORKLOAD.iter().chain(&OUR_FLAGS).chain(&FLAGS);
    let conditions = Vec::from_iter(conditions.map(|&name| run.settings.get(name)));
    let test = (
        (number, run.version, &run.tool, run.ranks.len(), conditions),
        (&run.transport.name, &run.memory, run.simulated),
        run.sweep.as_ref().map(|it| (it.coverage, it.members.len())),
    );
    let point = |point: &Point| {
        let part = ["test", "interval"].map(|name| point.settings.get(name));
        format!("{test:?}{}{part:?}", point.size_bytes)
    };
    let mut contents = Vec::from_iter(run.points.iter().map(point));
    if let Some(sweep) = &run.sweep {
        let hosts = sweep.members.iter().map(|it| format!("{:?}", it.name));
        let ports = run.settings.get("ports").into_iter();
        let ports = ports.flat_map(|names| names.split(' ').map(String::from));
        // A sweep that passed may be somebody's baseline.
        let passed = sweep.faults.is_empty().then(|| "passed".into());
        let parts = hosts.chain(ports).chain(passed);
        contents.extend(parts.map(|part| format!("{number} {part}")));
    }
    contents
}

impl Record {
    /// Saves the record in `path`, by the rules of [`store`](self).
    pub fn save(&self, path: &Path, outcome: Outcome) -> Result<(), WriteError> {
        save(path, Format::Record, outcome, &(self.to_json() + "\n"))
    }
}

/// Removes the file at `path`, if it still holds what this process saved there.
pub fn discard(path: &Path) -> io::Result<()> {
    let found = Seen::Written(version(&fs::metadata(path)?));
    match SEEN.lock().unwrap().get(&path.canonicalize()?) == Some(&found) {
        true => fs::remove_file(path),
        false => Ok(()),
    }
}

/// Whether both paths lead to one existing file.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
    identity(a).is_some() && identity(a) == identity(b)
}

/// The name beside `path` that has `mark` before its extension: `run.3.json` for `run.json`. A pipe,
/// device or directory has none.
pub fn sibling(path: &Path, mark: impl Display) -> Option<PathBuf> {
    let is_other = names_a_descriptor(path) || fs::metadata(path).is_ok_and(|it| !it.is_file());
    path.file_stem().filter(|_| !is_other)?;
    let marked = path.with_extension(mark.to_string());
    Some(marked.with_added_extension(path.extension().unwrap_or_default()))
}

/// Where each of a launcher's tasks reports by itself, makes `path` this task's [`sibling`], so that
/// none replaces another's results.
pub fn make_own(path: &mut PathBuf) {
    if let Some(own) = job::task_among_several().and_then(|task| sibling(path, task)) {
        *path = own;
    }
}

/// These may lead to a regular file that holds our other output.
fn names_a_descriptor(path: &Path) -> bool {
    let prefixes = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    prefixes.iter().any(|prefix| path.starts_with(prefix))
}

/// An empty file beside the one that `path` leads to, and that one's name; `None` for a stream.
fn draft_for(path: &Path) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    let (target, old) = match fs::metadata(path) {
        Ok(old) if old.is_dir() => return Err(ErrorKind::IsADirectory.into()),
        Ok(old) if !old.is_file() || names_a_descriptor(path) => return Ok(None),
        Ok(old) if old.permissions().readonly() => return Err(ErrorKind::PermissionDenied.into()),
        Ok(old) => (path.canonicalize()?, Some(old)),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        Err(error) if path.to_string_lossy().ends_with('/') => return Err(error),
        Err(_) if path.is_symlink() => {
            return draft_for(&path.with_file_name(fs::read_link(path)?));
        }
        Err(_) => (std::path::absolute(path)?, None),
    };
    let directory = target.parent().ok_or(ErrorKind::IsADirectory)?;
    let draft = tempfile::Builder::new()
        .permissions(
            old.as_ref()
                .map_or(Permissions::from_mode(0o666), Metadata::permissions),
        )
        .tempfile_in(directory)
        // The draft's random name would only confuse the message.
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => io::Error::new(error.kind(), "its directory does not exist"),
            kind => kind.into(),
        })?;
    if let Some(old) = old {
        // Whoever could read the old file should read the new one, whatever our umask and group.
        // Only root may give a file away, and some file systems have no owners or modes.
        let file = draft.as_file();
        let _ = fchown(file, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(file, None, Some(old.gid())));
        let _ = file.set_permissions(old.permissions());
    }
    // One spelling, whether or not the file exists yet.
    let name = target.file_name().ok_or(ErrorKind::IsADirectory)?;
    Ok(Some((draft, directory.canonicalize()?.join(name))))
}

fn naming(path: &Path) -> impl FnOnce(io::Error) -> WriteError {
    let path = path.to_owned();
    |cause| WriteError { path, cause }
}
