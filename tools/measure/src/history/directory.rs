//! The one reader of a directory of sweeps.
//!
//! Names say nothing about order, so a first pass notes each record's time and place. The second
//! reads the records in order of time, and holds one at once.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Deserialize;

use super::night::{Night, When};
use crate::metric::Metric;
use crate::record::sweep::UNFINISHED;
use crate::record::{self, Point, ReadError, Record, Transport};
use crate::store::is_same_file;
use crate::words::{count, list};

/// This much of a file shows whether it begins with a JSON object.
const HEAD_BYTES: u64 = 4096;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// The most files that one note names.
const MAX_LISTED: usize = 3;

/// What two sweeps must share for one to be a baseline for the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conditions {
    /// The transport's name.
    pub transport: String,
    /// `--size`. A record does not tell it if every test failed.
    pub size: Option<u64>,
    /// Whether the values come from a model or an emulated card.
    pub simulated: bool,
}

impl Conditions {
    /// Those of a sweep's `record`.
    pub fn of(record: &Record) -> Conditions {
        Conditions::new(&record.transport, &record.points, record.simulated)
    }

    fn new(transport: &Transport, points: &[Point], simulated: bool) -> Conditions {
        let point = points.iter().find(|it| Metric::Bandwidth.of(it).is_some());
        Conditions {
            transport: transport.name.clone(),
            size: point.map(|point| point.size_bytes),
            simulated,
        }
    }

    /// Whether nothing is known to differ in `other`.
    pub fn admit(&self, other: &Conditions) -> bool {
        (&self.transport, self.simulated) == (&other.transport, other.simulated)
            && self.size.zip(other.size).is_none_or(|(a, b)| a == b)
    }
}

impl Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let source = if self.simulated { "simulated " } else { "" };
        write!(f, "{source}{}", self.transport)?;
        self.size.map_or(Ok(()), |it| write!(f, " at {it} bytes"))
    }
}

/// A finished sweep that has not been read yet.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its time and its file.
    pub when: When,
    /// How it measured.
    pub conditions: Conditions,
    /// Its place in the file, which may hold several.
    bytes: Range<usize>,
}

/// Why a file, or a record in it, is not part of the history.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Reason {
    /// It is another tool's result, or no result.
    #[display("it is no sweep's record")]
    NoSweep,
    /// A subdirectory, a pipe or a broken link.
    #[display("it is not a file")]
    NoFile,
    /// It is the partial record of a sweep that was cut short, or still runs.
    #[display("the sweep did not finish")]
    Unfinished,
    /// It is half written, damaged or unreadable.
    Damaged(String),
}

/// What was left out.
#[derive(Clone, Debug)]
pub struct Skipped {
    /// Its file and its time. That is the file's own, if the record does not tell.
    pub when: When,
    /// Why.
    pub reason: Reason,
}

impl Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "skipped {:?}: {}", self.when.file, self.reason)
    }
}

/// The index of a directory.
#[derive(Clone, Debug, Default)]
pub struct Directory {
    /// Oldest first.
    pub sweeps: Vec<Entry>,
    /// In the order of their names. Reading may add more.
    pub skipped: Vec<Skipped>,
    /// How many copies of other records have been passed over.
    pub copies: usize,
}

/// The part of a record that the index needs.
#[derive(Deserialize)]
struct Head {
    version: u32,
    unix_time_seconds: u64,
    transport: Transport,
    simulated: bool,
    points: Vec<Point>,
    sweep: Option<SweepHead>,
}

#[derive(Deserialize)]
struct SweepHead {
    faults: Vec<FaultHead>,
}

#[derive(Deserialize)]
struct FaultHead {
    text: String,
}

impl Directory {
    /// What the directory at `path` holds, by name. Hidden files, backups (`*~`) and the file that
    /// this process's output goes to are left out.
    pub fn list(path: &Path) -> io::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let name = entry.file_name().into_encoded_bytes();
            let is_output = is_same_file(&entry.path(), Path::new("/dev/stdout"));
            if !name.starts_with(b".") && !name.ends_with(b"~") && !is_output {
                files.push(entry.path());
            }
        }
        files.sort();
        Ok(files)
    }

    /// Finds the sweeps in the directory at `path`. No one file can make this fail.
    pub fn open(path: &Path) -> io::Result<Directory> {
        let mut directory = Directory::default();
        for file in Directory::list(path)? {
            if let Err(error) = directory.index(&file) {
                directory.skip(&file, None, Reason::Damaged(error.to_string()));
            }
        }
        // Within a second, night9 comes before night10, and a file before a link to it.
        directory.sweeps.sort_by_cached_key(|entry| {
            let When { time, file } = &entry.when;
            (*time, file.is_symlink(), file.as_os_str().len())
        });
        Ok(directory)
    }

    /// Each set of conditions among the sweeps, beginning with the newest sweep's.
    pub fn conditions(&self) -> Vec<Conditions> {
        let mut sets = Vec::<Conditions>::new();
        for Entry { conditions, .. } in self.sweeps.iter().rev() {
            match sets.iter_mut().find(|set| set.admit(conditions)) {
                Some(set) => set.size = set.size.or(conditions.size),
                None => sets.push(conditions.clone()),
            }
        }
        sets
    }

    /// An index for each of its [`conditions`](Self::conditions). The first has what was skipped.
    pub fn split(mut self) -> Vec<(Conditions, Directory)> {
        let parts = self.conditions().into_iter().map(|conditions| {
            let is_part = |entry: &mut Entry| conditions.admit(&entry.conditions);
            let part = Directory {
                sweeps: self.sweeps.extract_if(.., is_part).collect(),
                skipped: std::mem::take(&mut self.skipped),
                copies: 0,
            };
            (conditions, part)
        });
        parts.collect()
    }

    fn skip(&mut self, file: &Path, time: Option<u64>, reason: Reason) {
        let modified = || fs::metadata(file).ok()?.mtime().try_into().ok();
        let when = When {
            time: time.or_else(modified).unwrap_or(0),
            file: file.into(),
        };
        self.skipped.push(Skipped { when, reason });
    }

    fn index(&mut self, file: &Path) -> Result<(), ReadError> {
        if !file.is_file() {
            self.skip(file, None, Reason::NoFile);
            return Ok(());
        }
        let mut head = Vec::new();
        File::open(file)?.take(HEAD_BYTES).read_to_end(&mut head)?;
        let is_named_json = file.extension().is_some_and(|it| it == "json");
        match first_byte(&head) {
            // A crash can leave a file empty, or full of zeros.
            None | Some(0) if is_named_json => {
                self.skip(file, None, Reason::Damaged("it is empty".into()));
            }
            first if is_named_json || first == Some(b'{') => {
                self.scan(file, &record::read_file(file)?);
            }
            _ => self.skip(file, None, Reason::NoSweep),
        }
        Ok(())
    }

    /// Notes each record in `text`, which is all of `file`. It may have a launcher's lines too, and
    /// those come on just the nights that fail.
    fn scan(&mut self, file: &Path, text: &[u8]) {
        let (mut end, mut has_sweep, sweeps_before) = (0, false, self.sweeps.len());
        while let Some(distance) = text[end..].iter().position(|&byte| byte == b'{') {
            let (start, rest) = (end + distance, &text[end + distance..]);
            let mut heads = serde_json::Deserializer::from_slice(rest).into_iter::<Head>();
            let head = match heads.next() {
                Some(Ok(head)) if head.version == record::VERSION && head.sweep.is_some() => head,
                // With another tool's record, the whole file is left to those who read other results.
                Some(Ok(_)) if !begins_a_sweep(rest) => {
                    self.sweeps.truncate(sweeps_before);
                    return self.skip(file, None, Reason::NoSweep);
                }
                _ => {
                    if begins_a_sweep(rest) {
                        let error = Record::from_json(rest).err().map(|it| it.to_string());
                        let reason = Reason::Damaged(error.unwrap_or_default());
                        self.skip(file, time_in(rest), reason);
                        has_sweep = true;
                    }
                    // Later nights may have been appended.
                    let line = rest.iter().position(|&byte| byte == b'\n');
                    end = start + line.unwrap_or(rest.len());
                    continue;
                }
            };
            (end, has_sweep) = (start + heads.byte_offset(), true);
            let mut faults = head.sweep.iter().flat_map(|sweep| &sweep.faults);
            let (time, file) = (head.unix_time_seconds, file.to_owned());
            match faults.any(|fault| fault.text == UNFINISHED) {
                true => self.skip(&file, Some(time), Reason::Unfinished),
                false => self.sweeps.push(Entry {
                    when: When { time, file },
                    conditions: Conditions::new(&head.transport, &head.points, head.simulated),
                    bytes: start..end,
                }),
            }
        }
        match first_byte(text) {
            _ if has_sweep => {}
            Some(b'{' | b'[') => self.skip(file, None, Reason::NoSweep),
            // Such as what the launcher said when the sweep did not start.
            _ => self.skip(file, None, Reason::Damaged("it holds no record".into())),
        }
    }

    /// Gives `each` sweep that `is_wanted`, oldest first, and once however often it was copied.
    pub fn read(
        &mut self,
        is_wanted: impl Fn(&Entry) -> bool,
        mut each: impl FnMut(Night, Record),
    ) {
        // A copy has its original's time, so only one second's sweeps need remembering.
        let (mut second, mut seen) = (0, HashSet::new());
        for entry in self.sweeps.iter().filter(|entry| is_wanted(entry)) {
            if std::mem::replace(&mut second, entry.when.time) != entry.when.time {
                seen.clear();
            }
            match entry.load() {
                Ok((night, record)) if seen.insert(fingerprint(&night, &record)) => {
                    each(night, record);
                }
                Ok(_) => self.copies += 1,
                Err(error) => self.skipped.push(Skipped {
                    when: entry.when.clone(),
                    reason: Reason::Damaged(error.to_string()),
                }),
            }
        }
    }

    /// What a history of these `conditions` leaves out, apart from files that are no sweeps.
    pub fn notes(&self, conditions: &Conditions) -> Vec<String> {
        let lost = self.skipped.iter().filter(|it| it.is_lost_sweep());
        let others = self.sweeps.iter().map(|entry| &entry.conditions);
        let others = Vec::from_iter(others.filter(|other| !conditions.admit(other)));
        let notes = [
            list(lost, MAX_LISTED),
            match others.len() {
                0 => String::new(),
                sweeps => format!(
                    "left out {} with other settings: {}",
                    count(sweeps, "sweep"),
                    list(others.iter().unique(), MAX_LISTED)
                ),
            },
            match self.copies {
                0 => String::new(),
                copies => format!("left out {}", count(copies, "duplicate record")),
            },
        ];
        notes.into_iter().filter(|it| !it.is_empty()).collect()
    }
}

impl Skipped {
    /// Whether it may have been a night, and not just another file.
    pub fn is_lost_sweep(&self) -> bool {
        matches!(self.reason, Reason::Unfinished | Reason::Damaged(_))
    }
}

impl Entry {
    /// Reads it.
    pub fn load(&self) -> Result<(Night, Record), ReadError> {
        let mut json = vec![0; self.bytes.len()];
        File::open(&self.when.file)?.read_exact_at(&mut json, self.bytes.start as u64)?;
        let record = Record::from_json(&json)?;
        let replaced = || io::Error::other("it was replaced while it was read");
        let night = Night::of(&record, &self.when.file).ok_or_else(replaced)?;
        Ok((night, record))
    }
}

fn first_byte(text: &[u8]) -> Option<u8> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    text.trim_ascii_start().first().copied()
}

/// Whether `json` begins with a sweep's record of any version, which may be cut short anywhere, or
/// have been changed by another program.
fn begins_a_sweep(json: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Named {
        tool: String,
    }
    if let Ok(Named { tool }) = Named::deserialize(&mut serde_json::Deserializer::from_slice(json))
    {
        return tool == "sweep";
    }
    let is_kept = |byte: &&u8| !byte.is_ascii_whitespace() && !byte.is_ascii_digit();
    let mut pairs = json
        .iter()
        .filter(is_kept)
        .zip(br#"{"version":,"tool":"sweep""#);
    pairs.all(|(found, expected)| found == expected)
}

/// The time in a record that cannot be parsed.
fn time_in(json: &[u8]) -> Option<u64> {
    let head = String::from_utf8_lossy(&json[..json.len().min(HEAD_BYTES as usize)]);
    let (_, rest) = head.split_once("\"unix_time_seconds\":")?;
    rest.split_once(',')?.0.trim().parse().ok()
}

/// The same for two copies of a record, however they are named or indented.
fn fingerprint(night: &Night, record: &Record) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&record.command_line, &record.host.name).hash(&mut hasher);
    Conditions::of(record).hash(&mut hasher);
    for (port, readings) in &night.ports {
        let values = readings.map(|it| it.map(|reading| reading.value.to_bits()));
        (port, values).hash(&mut hasher);
    }
    hasher.finish()
}
