//! A table with a row for each value, whose text stays text in a spreadsheet.

use std::io::{self, Write};

use measure::store::CSV_HEADINGS;
use measure::words;

use super::values::{Run, Value};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

pub struct Table<'a>(csv::Writer<&'a mut dyn Write>);

impl<'a> Table<'a> {
    pub fn new(out: &'a mut dyn Write) -> io::Result<Self> {
        writeln!(out, "{CSV_HEADINGS}")?;
        Ok(Table(csv::Writer::from_writer(out)))
    }

    pub fn add(&mut self, run: &Run, value: &Value) -> io::Result<()> {
        let (record, place) = (run.record, &value.place);
        let rank = |end: usize| place.ranks.map(|ranks| ranks[end].to_string());
        let interval = place.interval.parse::<u64>().ok();
        let row = [
            text(&run.file),
            run.number.to_string(),
            words::time(record.unix_time_seconds).unwrap_or_default(),
            text(place.test),
            text(&record.transport.name),
            record.simulated.to_string(),
            text(place.conditions),
            text(place.host),
            text(place.port),
            text(place.peer),
            place.direction.into(),
            rank(0).unwrap_or_default(),
            rank(1).unwrap_or_default(),
            interval.map(|it| it.to_string()).unwrap_or_default(),
            place.size.map(|it| it.to_string()).unwrap_or_default(),
            text(value.name),
            value.number.to_string(),
            value.unit.to_string(),
        ];
        // The library's own conversion would hide a closed pipe.
        (self.0.write_record(row)).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => unreachable!("rows are all alike: {other:?}"),
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Puts an apostrophe before what a spreadsheet could take for a formula, a number, a date or a
/// truth value. Quotes would not stop it. Text that begins with an apostrophe gets another.
fn text(text: &str) -> String {
    let lower = text.to_lowercase();
    let word = lower.split(|it: char| !it.is_alphabetic()).next();
    let is_plain = match word.unwrap_or_default() {
        "" => text.is_empty() || ["/", "./", "../"].iter().any(|it| text.starts_with(it)),
        "true" | "false" | "inf" | "nan" => false,
        // Such as `mar01` and `sept-2`.
        word => word.len() < 3 || !MONTHS.iter().any(|month| month.starts_with(word)),
    };
    let text = text.replace(char::is_control, "\u{fffd}");
    if is_plain { text } else { format!("'{text}") }
}

#[test]
fn only_what_a_spreadsheet_would_change_is_marked() {
    for name in [
        "node1", "", "mlx5_0:1", "marvin1", "m1", "/var/a", "./a", "é",
    ] {
        assert_eq!(text(name), name);
    }
    for name in [
        "=1+1", "+1", "-a", "@a", " =1", "007", "1e5", "1-2", "10.0.0.1", ".5", "(1)", "$1",
        "#N/A", "mar01", "SEPT-2", "dec 1", "TRUE", "'a",
    ] {
        assert_eq!(text(name), format!("'{name}"));
    }
    assert_eq!(text("\t=1\n"), "'\u{fffd}=1\u{fffd}");
}
