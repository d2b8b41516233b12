//! Finds the tools' tables among whatever else a job printed.
//!
//! A table is open from its headings to the next title or headings. In it, a line is a row, a
//! comment or a message in words. Anything else that a row may be hiding in is refused.

use std::collections::BTreeMap;

use measure::host::Host;
use measure::record::{Point, Record};

use super::dialect::{DIALECTS, Dialect, FAILURES, Role};
use super::line::{Line, is_numeric};
use super::table::Table;
use super::{Found, Problem};
use crate::figures::PERTURBATION;

const NOT_A_ROW: &str = "this line is inside a table, but is not one of its rows";

/// What one process has printed so far. `pdsh` mixes the lines of several.
#[derive(Default)]
struct Stream {
    /// The tool, and what its title and the lines below that have said.
    described: Option<(&'static Dialect, Record)>,
    /// Whether a row has come since the title.
    has_rows: bool,
    table: Option<Table>,
    /// The run that the next row may continue, as an index of `Found::runs`.
    run: Option<usize>,
    /// The last row's size, unless headings have come since.
    last_size: Option<u64>,
    last_row: String,
    last_labels: Vec<String>,
    /// How many of the next rows only say again what earlier ones said.
    restated: usize,
    /// Whether the rows are ucx_perftest's progress, apart from one marked `Final:`.
    awaits_final: bool,
    /// Whether each row sums up the run so far, as an older ucx_perftest's do.
    is_cumulative: bool,
    /// A line of numbers that is no row. It is refused if the table goes on after it.
    stray: Option<usize>,
}

pub struct Reader<'a> {
    found: &'a mut Found,
    streams: BTreeMap<String, Stream>,
    /// The writer of the last title or headings. A line with an unknown label is taken as its.
    latest: String,
    number: usize,
    /// Our own tools say so above their tables.
    is_simulated: bool,
    /// The last line, if it may head or belong to a table that no dialect knows.
    unknown: Option<Unknown>,
    /// The last line's number, if it was a row of NetPIPE's or only looked like one. Its table has
    /// no headings, so a damaged row is known by its neighbours.
    last_netpipe: Option<Result<usize, usize>>,
}

#[derive(PartialEq)]
enum Unknown {
    Heading,
    Row { width: usize },
    Reported,
}

impl<'a> Reader<'a> {
    pub fn new(found: &'a mut Found) -> Self {
        Reader {
            found,
            streams: BTreeMap::new(),
            latest: String::new(),
            number: 0,
            is_simulated: false,
            unknown: None,
            last_netpipe: None,
        }
    }

    /// Reads `text`, which is the line of that `number`.
    pub fn read(&mut self, number: usize, text: &str) -> Result<(), Problem> {
        self.number = number;
        self.is_simulated |= text.contains(": simulated: ") || text.contains(": emulated: ");
        let line = Line::new(text);
        if line.text.is_empty() {
            return Ok(());
        }
        let matches = |it: &Option<regex_lite::Regex>| it.iter().any(|it| it.is_match(&line.text));
        let titled = DIALECTS.iter().find(|it| matches(&it.title));
        let headed = DIALECTS.iter().find(|it| matches(&it.heading));
        let label = line.labels.first().cloned().unwrap_or_default();
        if titled.or(headed).is_some() {
            self.latest.clone_from(&label);
        }
        let is_known = self.streams.contains_key(&label);
        let writer = if is_known { label } else { self.latest.clone() };
        let mut stream = self.streams.remove(&writer).unwrap_or_default();
        let read = match (titled, headed) {
            (Some(dialect), _) => self.title(&mut stream, dialect, &line.text),
            (_, Some(dialect)) => match stream.open(dialect, &line.text) {
                Ok(tool) => self.found.announce(tool, number),
                Err(problem) => Err(self.at(problem)),
            },
            _ => self.other(&mut stream, &line),
        };
        stream.note_conditions(&line.text);
        self.streams.insert(writer, stream);
        read
    }

    fn at(&self, problem: impl Into<String>) -> Problem {
        Problem::Line(self.number, problem.into())
    }

    fn title(
        &mut self,
        stream: &mut Stream,
        dialect: &'static Dialect,
        text: &str,
    ) -> Result<(), Problem> {
        let mut record = blank_record(dialect.suite);
        if let Some(name) = dialect
            .title
            .as_ref()
            .and_then(|it| it.captures(text)?.get(1))
        {
            let name = name.as_str();
            record.tool = dialect.tool(name);
            for (word, flag) in [("Bidirectional", "bidirectional"), ("Multicast", "mcg")] {
                if name
                    .replace("i-D", "id")
                    .replace("i-d", "id")
                    .contains(word)
                {
                    record.settings.insert(flag.into(), "true".into());
                }
            }
            // osu_hello measures nothing.
            if !name.contains("Hello") {
                self.found.announce(&record.tool, self.number)?;
            }
        } else if !stream.has_rows && stream.is_of(dialect.suite) {
            // Several lines can begin one description.
            return Ok(());
        }
        *stream = Stream {
            described: Some((dialect, record)),
            ..Stream::default()
        };
        Ok(())
    }

    fn other(&mut self, stream: &mut Stream, line: &Line) -> Result<(), Problem> {
        let (text, words) = (line.text.as_str(), line.words());
        if has_failed(text, &words, stream.table.is_some()) {
            return Err(self.at("the run failed"));
        }
        let (last_unknown, last_netpipe) = (self.unknown.take(), self.last_netpipe.take());
        if stream.takes_as_comment(text) {
            self.unknown = Some(Unknown::Heading);
            return Ok(());
        }
        if let [_, "time-out.;" | "out-of-mem.;" | "int-overflow;", ..] = words[..] {
            (self.found.unread).push((self.number, "IMB could not measure a size"));
            return Ok(());
        }
        let is_final = line.labels.iter().any(|it| it == "Final:");
        let row = stream.table.as_ref().map(|table| table.points(&words));
        let problem = match row {
            Some(Ok(_)) if stream.awaits_final && !is_final => return Ok(()),
            Some(Ok(points)) if stream.may_follow(&points[0]) => {
                return self.add_row(stream, points, line);
            }
            Some(Ok(_)) => Some("this row is out of order, or its headings are lost".into()),
            Some(Err(problem)) => Some(problem),
            None => None,
        };
        let begins_with_size = words[0].parse::<u64>().is_ok();
        let is_decimal = |word: &&str| is_numeric(word) && word.contains(['.', ',']);
        let is_sentence = self.sentence(stream, line)?;
        self.last_netpipe = match is_sentence {
            true => stream.is_of("netpipe").then_some(Ok(self.number)),
            false => (begins_with_size && words.iter().any(is_decimal) && words.len() < 7)
                .then_some(Err(self.number)),
        };
        if let (Some(Ok(_)), Some(Err(number))) | (Some(Err(number)), Some(Ok(_))) =
            (last_netpipe, self.last_netpipe)
        {
            return Err(Problem::Line(number, NOT_A_ROW.into()));
        }
        if is_sentence {
            return Ok(());
        }
        if let Some(problem) = problem.filter(|_| is_final || stream.hides_a_row(&words)) {
            return Err(self.at(problem));
        }
        if [
            "PingPong:",
            "-direction):",
            "times -->",
            "\"tool_version\"",
            "BW_average",
        ]
        .iter()
        .any(|mark| text.contains(mark))
        {
            return Err(self.at("this result is damaged or cut short"));
        }
        if begins_with_size || words.last().is_some_and(is_decimal) {
            stream.stray.get_or_insert(self.number);
        }
        let numbers = words.iter().filter(|word| is_numeric(word)).count();
        if is_numeric(words[0]) && numbers * 2 > words.len() && words.iter().any(is_decimal) {
            let this = Unknown::Row { width: words.len() };
            self.found.first_stray.get_or_insert(self.number);
            self.unknown = Some(match last_unknown {
                Some(Unknown::Reported) => Unknown::Reported,
                Some(last) if last == Unknown::Heading || last == this => {
                    self.found
                        .unread
                        .push((self.number, "a table is not understood"));
                    Unknown::Reported
                }
                _ => this,
            });
        } else if text.contains("(us)") || text.contains("[usec]") || text.contains("B/s") {
            self.unknown = Some(Unknown::Heading);
        }
        Ok(())
    }

    fn add_row(
        &mut self,
        stream: &mut Stream,
        points: Vec<Point>,
        line: &Line,
    ) -> Result<(), Problem> {
        if let Some(number) = stream.stray {
            return Err(Problem::Line(number, NOT_A_ROW.into()));
        }
        let decimals = |row: &str| Some(row.rsplit(' ').next()?.split_once('.')?.1.len());
        let is_shorter = decimals(&line.text) < decimals(&stream.last_row);
        if !line.is_whole && stream.last_size.is_some() && is_shorter {
            return Err(self.at("this row is cut short"));
        }
        stream.last_row.clone_from(&line.text);
        let size = points[0].size_bytes;
        let follows_headings = stream.last_size.replace(size).is_none();
        if stream.restated > 0 {
            stream.restated -= 1;
            return Ok(());
        }
        if let Some(earlier) = stream.run.map(|run| &mut self.found.runs[run].points) {
            // perftest prints its headings again for each size's histogram.
            let last = earlier.last().map_or(0, |it| it.size_bytes);
            if follows_headings && size <= last {
                stream.run = None;
            } else if stream.is_cumulative && !follows_headings {
                earlier.pop();
            }
        }
        self.add(stream, points)
    }

    /// Reads a line of a tool that prints no headings, and tells whether it was one.
    fn sentence(&mut self, stream: &mut Stream, line: &Line) -> Result<bool, Problem> {
        let mut sentences = DIALECTS.iter().flat_map(|dialect| {
            let sentences = dialect.sentences.iter();
            sentences.filter_map(move |it| Some((dialect, it, it.0.captures(&line.text)?)))
        });
        let Some((dialect, (pattern, template), groups)) = sentences.next() else {
            return Ok(false);
        };
        // Named groups hold units, and the others values.
        let mut headings = String::new();
        groups.expand(template, &mut headings);
        let values = pattern.capture_names().zip(groups.iter()).skip(1);
        let cells = values.filter_map(|(name, it)| Some(it.filter(|_| name.is_none())?.as_str()));
        let points =
            Table::new(dialect, &headings).and_then(|it| it.points(&Vec::from_iter(cells)));
        let points = points.map_err(|problem| self.at(problem))?;

        stream.turn_to(dialect);
        let size = points[0].size_bytes;
        let continues = match (dialect.suite, stream.last_size.replace(size)) {
            // Each of its lines begins with its process id.
            ("dtest", _) => line.labels == stream.last_labels,
            // Sizes rise, apart from perturbations, which overlap or are printed alike in MB.
            ("netpipe", Some(last)) if size == last => line.text.contains(" MB "),
            ("netpipe", Some(last)) => size.saturating_add(2 * PERTURBATION) >= last,
            _ => false,
        };
        stream.last_labels.clone_from(&line.labels);
        (stream.table, stream.run) = (None, stream.run.filter(|_| continues));
        self.add(stream, points).map(|()| true)
    }

    fn add(&mut self, stream: &mut Stream, points: Vec<Point>) -> Result<(), Problem> {
        stream.has_rows = true;
        if let (None, Some((_, described))) = (stream.run, &stream.described) {
            stream.run = Some(self.found.runs.len());
            self.found.add_run(Record {
                simulated: std::mem::take(&mut self.is_simulated),
                ..described.clone()
            })?;
        }
        let run = stream.run.expect("a row's tool has been described");
        self.found.add_points(run, points)
    }
}

impl Stream {
    fn is_of(&self, suite: &str) -> bool {
        self.described.iter().any(|it| it.0.suite == suite)
    }

    /// Begins an empty description, if the last title was another tool's.
    fn turn_to(&mut self, dialect: &'static Dialect) {
        if !self.is_of(dialect.suite) {
            *self = Stream {
                described: Some((dialect, blank_record(dialect.suite))),
                ..Stream::default()
            };
        }
    }

    /// Opens the table with these headings, and gives the name of its test.
    fn open(&mut self, dialect: &'static Dialect, text: &str) -> Result<&str, String> {
        let table = Table::new(dialect, &dialect.headings(text))?;
        if dialect.suite == "osu"
            && !self.is_of(dialect.suite)
            && table.has(|it| it == Role::Bandwidth)
        {
            return Err(
                "MB is ambiguous: keep the \"# OSU\" title, which makes it 10^6 bytes".into(),
            );
        }
        self.turn_to(dialect);
        (self.table, self.last_size, self.stray) = (Some(table), None, None);
        (self.awaits_final, self.is_cumulative) = (false, dialect.suite == "ucx");
        Ok(self.described.as_ref().map_or("", |it| &it.1.tool))
    }

    /// Takes what a line below a title says of how the run was made.
    fn note_conditions(&mut self, text: &str) {
        let Some((dialect, record)) = &mut self.described else {
            return;
        };
        for (name, pattern) in &dialect.conditions {
            for groups in pattern.captures_iter(text).take(MAX_CONDITIONS) {
                let groups = groups.iter().skip(1).flatten().map(|it| it.as_str());
                let (name, value) = match (*name, &Vec::from_iter(groups)[..]) {
                    ("", [name, value]) => (name.to_lowercase(), value.to_string()),
                    (name, values) => (name.into(), values.join(" to ")),
                };
                set_condition(record, name, value);
                // OSU 7 goes on to the next datatype under the same headings.
                (self.run, self.last_size, self.stray, self.restated) = (None, None, None, 0);
            }
        }
    }

    /// Whether the line is a comment, a rule, or something else that a tool prints between rows.
    fn takes_as_comment(&mut self, text: &str) -> bool {
        let is_perftest = self.is_of("perftest");
        match text {
            _ if is_perftest && text.starts_with("-----") && self.last_size.is_some() => {
                self.table = None;
            }
            "Local results:" | "Remote results:" => self.restated = 1,
            "# Message Rate Profile" => self.restated = usize::MAX,
            _ if text.starts_with("| Stage |") || text.starts_with("| Test |") => {
                (self.awaits_final, self.is_cumulative) = (text.contains("Stage"), false);
            }
            _ => {}
        }
        // perftest's `-H` and `-U` print each sample as `17, 1.25`.
        let sample = text
            .split_once(", ")
            .filter(|it| is_numeric(it.0) && is_numeric(it.1));
        let is_debug = text.split(' ').nth(1) == Some("NCCL");
        text.starts_with(['#', '|', '+']) || is_perftest && sample.is_some() || is_debug
    }

    /// OSU's rows can be as short as two numbers, so only their rising sizes tell them from others.
    /// A table with no sizes has one row.
    fn may_follow(&self, point: &Point) -> bool {
        let must_rise = |it: &Table| {
            (it.dialect.suite == "osu"
                || it.dialect.suite == "imb" && !it.has(|it| it == Role::Size))
                && !it.has(|role| matches!(role, Role::Condition(_)))
        };
        !self.table.iter().any(must_rise) || self.last_size.is_none_or(|it| point.size_bytes > it)
    }

    /// Whether a line that is no row of the open table may be a damaged one.
    fn hides_a_row(&self, words: &[&str]) -> bool {
        let Some(table) = &self.table else {
            return false;
        };
        let is_next = |size: u64| match self.last_size {
            Some(last) => (last.max(1)..=last.max(1).saturating_mul(4)).contains(&size),
            None => true,
        };
        let is_sized = table.has(|role| role == Role::Size);
        let has_decimals = |cells: &[&str]| cells.iter().any(|cell| cell.contains(['.', ',']));
        let is_row = |cells: &[&str]| {
            let is_fitting = |points: Vec<Point>| match is_sized {
                true => is_next(points[0].size_bytes),
                false => self.last_size.is_none(),
            };
            has_decimals(cells) && table.points(cells).is_ok_and(is_fitting)
        };
        let has_its_shape = words.len() == table.width()
            && words[0].contains(|it: char| it.is_ascii_digit())
            && has_decimals(words)
            && words[1..].iter().all(|word| is_numeric(word));
        words[0]
            .parse()
            .is_ok_and(|size| is_next(size) && (is_sized || self.last_size.is_none()))
            || has_its_shape
            || words.windows(table.width().max(1)).any(is_row)
    }
}

/// No tool states half as many.
const MAX_CONDITIONS: usize = 32;

fn set_condition(record: &mut Record, name: String, value: String) {
    match name.as_str() {
        "transport" if ["IB", "IW"].contains(&&*value) => record.transport.name = "verbs".into(),
        "transport" => record.transport.name = value,
        // OSU's `DEVICE` is a GPU, which our device memory is not.
        "memory" => record.memory = value.replace("DEVICE", "gpu").to_lowercase(),
        "link" | "card" | "mtu" => drop(record.transport.settings.insert(name, value)),
        _ if record.settings.len() < MAX_CONDITIONS => drop(record.settings.insert(name, value)),
        _ => {}
    }
}

fn has_failed(text: &str, words: &[&str], is_in_table: bool) -> bool {
    let is_failure = |word: &&str| ["Fail", "failed", "FAILED"].contains(word);
    let is_result = is_numeric(words[0]) || text.starts_with("# Out of bounds");
    FAILURES.iter().any(|it| text.contains(it))
        || is_in_table && is_result && words.iter().any(is_failure)
        || text.contains(" times ") && matches!(words, [.., count, "failures"] if *count != "0")
}

/// A record of another tool's run, with all that is not known left empty.
fn blank_record(tool: &str) -> Record {
    static BLANK: std::sync::LazyLock<Record> = std::sync::LazyLock::new(|| Record {
        tool_version: String::new(),
        command_line: Vec::new(),
        unix_time_seconds: 0,
        host: Host::default(),
        ..Record::new("", "", "")
    });
    Record {
        tool: tool.into(),
        ..BLANK.clone()
    }
}
