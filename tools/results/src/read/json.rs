//! Our own records and perftest's `--out_json`, among whatever else a job printed.

use std::sync::LazyLock;

use itertools::Itertools;
use measure::metric::Metric;
use measure::record::{Point, ReadError, Record, Unit};
use regex_lite::Regex;
use serde::de::IgnoredAny;

use super::line::regex;
use super::text::Reader;
use super::{Found, Problem, Purpose};

/// What tells our records from other JSON.
const RECORD_KEY: &str = "\"tool_version\"";

/// Before 2024 perftest quoted no key, and few values.
static PERFTEST_START: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"^\{\s*"?(test_info"?\s*:|results"?\s*:[\s\[{]*"(BW_|MsgSize))"#));
static PERFTEST_FIELD: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"([\w.]+)"?\s*:\s*"?([^\s",{}\[]+)"#));

/// Reads the results in `text`, and gives the rest of it with each line in its place.
pub fn extract(text: &str, found: &mut Found) -> Result<String, Problem> {
    let (mut rest, mut copied, mut line, mut at) = (String::new(), 0, 1, 0);
    while let Some(brace) = text[at..].find('{') {
        let (start, from) = (at + brace, &text[at + brace..]);
        at = start + 1;
        let mut values = serde_json::Deserializer::from_str(from).into_iter::<IgnoredAny>();
        let is_perftest = PERFTEST_START.is_match(from);
        let length = match values.next() {
            _ if is_perftest => closing_brace(from).ok_or("perftest's JSON is cut short".into()),
            Some(Ok(_)) if from[..values.byte_offset()].contains(RECORD_KEY) => {
                Ok(values.byte_offset())
            }
            Some(Ok(_)) => {
                at = start + values.byte_offset();
                continue;
            }
            // It begins as we begin a record.
            Some(Err(error)) if from[1..].trim_start().starts_with("\"version\"") => {
                Err(ReadError::from(error).to_string())
            }
            _ => continue,
        };
        line += text[copied..start].matches('\n').count();
        let json = &from[..length.map_err(|problem| Problem::Line(line, problem))?];
        match is_perftest {
            true => perftest(json, line, found)?,
            false => record(json, line, found)?,
        }
        let newlines = json.matches('\n').count();
        rest.extend([&text[copied..start], &"\n".repeat(newlines)]);
        (line, at) = (line + newlines, start + json.len());
        copied = at;
    }
    Ok(rest + &text[copied..])
}

/// The length of the object that `text` begins with.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    let mut braces = text.match_indices(['{', '}']);
    braces.find_map(|(at, brace)| {
        depth += if brace == "{" { 1 } else { -1 };
        (depth == 0).then_some(at + 1)
    })
}

/// Lays the fields out as perftest's printed table, and reads that.
fn perftest(json: &str, line: usize, found: &mut Found) -> Result<(), Problem> {
    let (mut description, mut tables) = (Vec::new(), Vec::new());
    for object in json.split('}') {
        let fields = PERFTEST_FIELD.captures_iter(object);
        let mut fields = Vec::from_iter(fields.map(|it| it.extract::<2>().1.into()));
        fields.sort_by_key(|&(key, _): &(&str, &str)| key != "MsgSize" && key != "test");
        match fields.first() {
            Some(("MsgSize", _)) => {
                let (keys, values): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
                // A key without its unit would be taken as the start of a longer heading.
                let headings = keys.join(" ").replace("MsgRate", "MsgRate[Mpps]");
                if tables.first() != Some(&headings) {
                    tables.push(headings);
                }
                // Our own leaves out final zeros, which would pass for rounding.
                let pad = |it: &&str| match it.split_once('.') {
                    Some((_, decimals)) if decimals.len() == 1 => format!("{it}00"),
                    _ => it.to_string(),
                };
                tables.push(values.iter().map(pad).join(" "));
            }
            Some(("test", title)) => {
                description.push(title.replace('_', " "));
                let field =
                    |(key, value): &(&str, &str)| format!("{} : {value}", key.replace('_', " "));
                description.extend(fields.iter().map(field));
            }
            _ => {}
        }
    }
    if json.contains("Cycles_a_usec") || tables.is_empty() {
        let problem = "this JSON has no message size, or its times are in cycles";
        return Err(Problem::Line(line, problem.into()));
    }
    let mut reader = Reader::new(found);
    let mut lines = description.into_iter().chain(tables);
    lines.try_for_each(|text| reader.read(line, &(text + "\n")))
}

fn record(json: &str, line: usize, found: &mut Found) -> Result<(), Problem> {
    let record = Record::from_json(json.as_bytes());
    let mut record = record.map_err(|error| Problem::Line(line, error.to_string()))?;
    if found.purpose != Purpose::Export {
        keep_totals(&mut record, found);
    }
    found.used.points += record.points.len();
    // An endless run prints a record for each interval.
    let is_same_run = |it: &Record| {
        it.unix_time_seconds == record.unix_time_seconds
            && (&it.command_line, &it.host) == (&record.command_line, &record.host)
    };
    let is_endless = record.settings.contains_key("run_infinitely");
    match found.runs.last_mut() {
        Some(last) if is_endless && is_same_run(last) => last.points.extend(record.points),
        _ => found.runs.push(record),
    }
    found.check_limits()
}

/// A soak's intervals and a job's pairs are parts of one run. The worst of each becomes a note.
fn keep_totals(record: &mut Record, found: &mut Found) {
    let kind_of_part = |point: &Point| match point.settings.contains_key("interval") {
        true => Some("interval"),
        false => point.pair.as_ref().map(|_| "pair"),
    };
    if record.points.iter().all(|it| kind_of_part(it).is_some()) {
        return;
    }
    for kind in ["interval", "pair"] {
        let parts = (record.points.iter()).filter(|point| kind_of_part(point) == Some(kind));
        let rates = parts.filter_map(|it| Some((it.value("bandwidth", Unit::BytesPerSecond)?, it)));
        if let Some((rate, point)) = rates.min_by(|a, b| a.0.total_cmp(&b.0)) {
            let ends = point.pair.as_ref().map(|pair| pair.hosts.join(" to "));
            let ends = ends.map_or(String::new(), |ends| format!(", {ends}"));
            let note = format!(
                "the worst {kind}: {}{ends}",
                Metric::Bandwidth.show_in_bits(rate)
            );
            (found.stalls).extend((rate == 0.0).then(|| format!("no data moved in {note}")));
            record.notes.push(note);
        }
    }
    record.points.retain(|point| kind_of_part(point).is_none());
    record.points.shrink_to_fit();
}
