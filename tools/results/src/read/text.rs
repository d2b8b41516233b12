//! Finds the tools' tables among whatever else a job printed.
//!
//! A table is open from its headings to the next title or headings. In it, a line is a row, a
//! comment or a message in words. Anything else that a row may be hiding in is refused.

use std::collections::BTreeMap;

use measure::record::{Point, Record};

use super::dialect::{DIALECTS, Dialect, FAILURES, RESULT_MARKS, Role};
use super::line::{Line, has_decimals, is_numeric};
use super::table::Table;
use super::{Found, Problem};
use crate::perturbations::PERTURBATION;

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
    /// For each writer, the line of the title or headings that its next row answers, and whether
    /// headings have come.
    announced: BTreeMap<String, (usize, bool)>,
    /// Whether this line was a row.
    was_row: bool,
    number: usize,
    /// Our own tools say so above their tables.
    is_simulated: bool,
    /// The last line's shape and number.
    last: (Shape, usize),
}

/// What a line outside the known tables looked like.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Words,
    Heading,
    /// Numbers, and how many words in all.
    Numbers(usize),
    /// Part of a table that has been reported as not understood.
    Reported,
    /// A row of NetPIPE's. Its table has no headings, so a damaged row is known by its neighbours.
    Netpipe,
}

/// No saved row of NetPIPE's has more words, even with one too many.
const NETPIPE_WIDTH: usize = 6;

impl Shape {
    fn of(text: &str, words: &[&str]) -> Shape {
        let numbers = words.iter().filter(|word| is_numeric(word)).count();
        if is_numeric(words[0]) && numbers * 2 > words.len() && has_decimals(words) {
            Shape::Numbers(words.len())
        } else if ["(us)", "[usec]", "B/s"].iter().any(|it| text.contains(it)) {
            Shape::Heading
        } else {
            Shape::Words
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(found: &'a mut Found) -> Self {
        Reader {
            found,
            streams: BTreeMap::new(),
            latest: String::new(),
            announced: BTreeMap::new(),
            was_row: false,
            number: 0,
            is_simulated: false,
            last: (Shape::Words, 0),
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
        match (titled, headed) {
            (Some(dialect), _) => stream.begin(dialect, &line.text),
            (_, Some(dialect)) => stream.open(dialect, &line.text).map_err(|it| self.at(it))?,
            _ => self.other(&mut stream, &line)?,
        }
        if let Some((dialect, Record { tool, .. })) = &stream.described {
            // A named title, like headings, promises rows. osu_hello measures nothing.
            let is_named = titled.is_some() && tool != dialect.suite && !tool.contains("hello");
            if is_named || headed.is_some() {
                self.announce(&writer, tool, headed.is_some());
            } else if std::mem::take(&mut self.was_row)
                && let Some((line, _)) = self.announced.remove(&writer)
                && self.found.titles.get(&line) == Some(tool)
            {
                self.found.titles.remove(&line);
            }
        }
        stream.note_conditions(&line.text);
        self.streams.insert(writer, stream);
        self.found.check_limits()
    }

    /// Notes that rows are due. A title and the headings below it are one promise.
    fn announce(&mut self, writer: &str, tool: &str, is_heading: bool) {
        let line = match self.announced.get(writer) {
            Some(&(title, false)) if is_heading => title,
            _ => self.number,
        };
        self.found.titles.entry(line).or_insert_with(|| tool.into());
        self.announced.insert(writer.into(), (line, is_heading));
    }

    fn at(&self, problem: impl Into<String>) -> Problem {
        Problem::Line(self.number, problem.into())
    }

    fn other(&mut self, stream: &mut Stream, line: &Line) -> Result<(), Problem> {
        let (text, words) = (line.text.as_str(), line.words());
        if has_failed(text, &words, stream.table.is_some()) {
            return Err(self.at("the run failed"));
        }
        let (last, last_number) = std::mem::replace(&mut self.last, (Shape::Words, self.number));
        if stream.takes_as_comment(text) {
            self.last.0 = Shape::Heading;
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
        if self.sentence(stream, line)? {
            if stream.is_of("netpipe") {
                self.last.0 = Shape::Netpipe;
            }
            return match (last, self.last.0) {
                (Shape::Numbers(..=NETPIPE_WIDTH), Shape::Netpipe) => {
                    Err(Problem::Line(last_number, NOT_A_ROW.into()))
                }
                _ => Ok(()),
            };
        }
        if let Some(problem) = problem.filter(|_| is_final || stream.hides_a_row(&words)) {
            return Err(self.at(problem));
        }
        if RESULT_MARKS.iter().any(|mark| text.contains(mark)) {
            return Err(self.at("this result is damaged or cut short"));
        }
        if words[0].parse::<u64>().is_ok() || has_decimals(&words[words.len() - 1..]) {
            stream.stray.get_or_insert(self.number);
        }
        self.last.0 = match (last, Shape::of(text, &words)) {
            (Shape::Netpipe, Shape::Numbers(..=NETPIPE_WIDTH)) => return Err(self.at(NOT_A_ROW)),
            (Shape::Reported, Shape::Numbers(_)) => Shape::Reported,
            (_, this @ Shape::Numbers(_)) => {
                self.found.first_stray.get_or_insert(self.number);
                let is_table = last == Shape::Heading || last == this;
                let unread = (self.number, "a table is not understood");
                self.found.unread.extend(is_table.then_some(unread));
                if is_table { Shape::Reported } else { this }
            }
            (_, this) => this,
        };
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
        self.was_row = true;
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
        self.add(stream, points);
        Ok(())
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
        self.add(stream, points);
        Ok(true)
    }

    fn add(&mut self, stream: &mut Stream, points: Vec<Point>) {
        (stream.has_rows, self.was_row) = (true, true);
        if let (None, Some((_, described))) = (stream.run, &stream.described) {
            stream.run = Some(self.found.runs.len());
            self.found.runs.push(Record {
                simulated: std::mem::take(&mut self.is_simulated),
                ..described.clone()
            });
        }
        let run = stream.run.expect("a row's tool has been described");
        self.found.used.points += points.len();
        self.found.runs[run].points.extend(points);
    }
}

impl Stream {
    fn is_of(&self, suite: &str) -> bool {
        self.described.iter().any(|it| it.0.suite == suite)
    }

    /// Begins a description at its `title`.
    fn begin(&mut self, dialect: &'static Dialect, title: &str) {
        let groups = dialect.title.as_ref().and_then(|it| it.captures(title));
        let name = groups.and_then(|it| Some(it.get(1)?.as_str()));
        // Several lines without a name can begin one description.
        if name.is_some() || self.has_rows {
            self.described = None;
        }
        self.turn_to(dialect);
        if let Some((name, (_, record))) = name.zip(self.described.as_mut()) {
            record.tool = dialect.tool(name);
            let letters = name.replace('-', "").to_lowercase();
            for (word, flag) in [("bidirectional", "bidirectional"), ("multicast", "mcg")] {
                if letters.contains(word) {
                    record.settings.insert(flag.into(), "true".into());
                }
            }
        }
    }

    /// Begins an empty description, if the last title was another tool's.
    fn turn_to(&mut self, dialect: &'static Dialect) {
        if !self.is_of(dialect.suite) {
            *self = Stream::default();
            let (_, record) = self.described.insert((dialect, Record::default()));
            record.tool = dialect.suite.into();
        }
    }

    fn open(&mut self, dialect: &'static Dialect, text: &str) -> Result<(), String> {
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
        Ok(())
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
