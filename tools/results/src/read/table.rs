//! Turns a row into points, by what its headings say.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use measure::metric::Metric;
use measure::record::{Point, Unit};
use measure::times::{Distribution, Percentile};
use regex_lite::Regex;

use super::dialect::{Dialect, Role};
use super::line::regex;
use super::number::Number;

/// A name, after any words that never end one, and then perhaps a unit.
static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    let opening = r"Avg|Min|Max|Pure|Coll\.|P\d+ Tail|Transmit|Million|BW|MsgRate|tps|[\d.]+%";
    regex(&format!(
        r"((?:(?:{opening}) )*[^ (\[]+)(?: ?[(\[]([^)\]]*)[)\]])?"
    ))
});

/// From this size on NetPIPE's count of bits overflows, and its rate means nothing.
const NETPIPE_OVERFLOW: u64 = 256 << 20;

struct Column {
    role: Role,
    /// What its unit may be, in bytes, nanoseconds or a number a second.
    scales: &'static [f64],
    /// Where a row holds several tests, the one that this column belongs to.
    test: Option<String>,
}

pub struct Table {
    pub dialect: &'static Dialect,
    columns: Vec<Column>,
}

impl Table {
    pub fn new(dialect: &'static Dialect, headings: &str) -> Result<Table, String> {
        let column = |heading: regex_lite::Captures| {
            let name = heading[1].to_lowercase();
            let unit = heading.get(2).map_or("", |it| it.as_str());
            let role = dialect.roles.iter().find(|it| it.1.contains(&&*name));
            let (role, test) = match role.map_or(Role::Other, |it| it.0) {
                Role::MeanOf(test) => (Role::Mean, Some(test.into())),
                _ if name.parse::<u32>().is_ok() => {
                    (Role::Bandwidth, Some(format!("window {name}")))
                }
                role => (role, None),
            };
            let scales = match role {
                Role::MessageRate if name == "msgrate" => Some(&[1e6][..]),
                _ => dialect.scales(role, unit),
            };
            let problem = || format!("the unit of {:?} is ambiguous", &heading[0]);
            let scales = scales.ok_or_else(problem)?;
            Ok::<_, String>(Column { role, scales, test })
        };
        let headings = HEADING.captures_iter(headings).take(MAX_COLUMNS);
        let columns = headings.map(column).collect::<Result<_, _>>()?;
        Ok(Table { dialect, columns })
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn has(&self, is_wanted: impl Fn(Role) -> bool) -> bool {
        self.columns.iter().any(|column| is_wanted(column.role))
    }

    /// A point for each test in the row, and at least one.
    pub fn points(&self, cells: &[&str]) -> Result<Vec<Point>, String> {
        let mut cells = cells.to_vec();
        self.dialect.fill_blanks(&mut cells, self.width());
        if cells.len() != self.width() {
            let (found, wanted) = (cells.len(), self.width());
            return Err(format!("{found} values stand under {wanted} headings"));
        }
        for (column, cell) in self.columns.iter().zip(&cells) {
            column.check(cell)?;
        }
        let tests = self.columns.iter().filter_map(|it| it.test.as_ref());
        let mut tests = BTreeSet::from_iter(tests.map(Some));
        if tests.is_empty() {
            tests.insert(None);
        }
        let point = |test: Option<&String>| {
            let cells = self.columns.iter().zip(cells.iter().copied());
            let row = Row(cells
                .filter(|(it, _)| it.test.is_none() || it.test.as_ref() == test)
                .collect());
            let mut point = row.point(self.dialect.is_ping_pong)?;
            (point.settings).extend(test.map(|test| ("test".into(), test.clone())));
            for (column, cell) in row.0 {
                if let Role::Condition(name) = column.role {
                    point.settings.insert(name.into(), cell.to_lowercase());
                }
            }
            Ok(point)
        };
        tests.into_iter().map(point).collect()
    }
}

/// No tool prints half as many. The rows of a wider table do not fit, and are refused.
const MAX_COLUMNS: usize = 64;

impl Column {
    fn check(&self, cell: &str) -> Result<(), String> {
        match (self.role, cell.parse::<f64>()) {
            (Role::Condition(_), _) | (Role::Check, Ok(0.0)) => Ok(()),
            (Role::Check, Ok(_)) => Err("the run's data check failed".into()),
            (Role::Iterations, _) if cell.parse::<u64>().is_err() => {
                Err(format!("{cell:?} is not a count"))
            }
            (Role::Check | Role::Other, _) if ["Pass", "passed", "N/A"].contains(&cell) => Ok(()),
            // A value that is not compared may be `nan`.
            (_, Ok(_)) => Ok(()),
            _ => Number::parse(cell).map(drop),
        }
    }
}

/// The cells of one test.
struct Row<'a>(Vec<(&'a Column, &'a str)>);

impl Row<'_> {
    /// The value in each of the units that its column may have.
    fn readings(&self, role: Role) -> Result<Vec<Number>, String> {
        let Some((column, cell)) = self.0.iter().find(|it| it.0.role == role) else {
            return Ok(Vec::new());
        };
        let number = Number::parse(cell)?;
        Ok(column.scales.iter().map(|&it| number.times(it)).collect())
    }

    fn number(&self, role: Role) -> Result<Option<Number>, String> {
        Ok(self.readings(role)?.first().copied())
    }

    fn size(&self) -> Result<u64, String> {
        let rates = (self.number(Role::Bandwidth)).and_then(|bandwidth| {
            Ok(bandwidth.zip(self.number(Role::MessageRate)?.filter(|it| it.value > 0.0)))
        });
        match (self.number(Role::Size)?, rates) {
            (Some(size), _)
                if size.error < 0.5 && (size.value - size.value.round()).abs() > 1e-3 =>
            {
                Err(format!("{} is not a size", size.value))
            }
            (Some(size), _) => Ok(size.roundest()),
            (None, Ok(Some((bandwidth, rate)))) => {
                let mut size = rate.dividing(bandwidth.value);
                size.error += size.value * bandwidth.rounding();
                Ok(size.roundest())
            }
            (None, rates) => rates.map(|_| 0),
        }
    }

    fn point(&self, is_ping_pong: bool) -> Result<Point, String> {
        let size = self.size()?;
        let time = self.number(Role::Median)?.or(self.number(Role::Mean)?);
        let rate = self.number(Role::MessageRate)?;
        match (time, rate) {
            (Some(time), _) if is_ping_pong => {
                let derived = time.dividing(size as f64 * 1e9);
                let is_sound = (1..NETPIPE_OVERFLOW).contains(&size) && time.value > 0.0;
                let printed = is_sound.then(|| self.printed_bandwidth(Some(derived)));
                Ok(match printed.transpose()?.flatten() {
                    Some(bandwidth) => bandwidth.ping_pong(size, Metric::Bandwidth),
                    None => time.ping_pong(size, Metric::Latency),
                })
            }
            (Some(time), _) => Ok(Point {
                distribution: self.distribution(),
                ..time.point(size, Metric::Latency)
            }),
            // Empty messages have no bandwidth, but each takes a time.
            (None, Some(rate)) if size == 0 && rate.value > 0.0 => {
                Ok(rate.dividing(1e9).point(size, Metric::Latency))
            }
            (None, _) => {
                let derived = rate.map(|rate| rate.times(size as f64));
                let bandwidth = self.printed_bandwidth(derived)?.or(derived);
                let bandwidth = bandwidth.ok_or("the table has no bandwidth or latency")?;
                let point = bandwidth.point(size, Metric::Bandwidth);
                // perftest prints a peak that it did not look for as 0.00.
                Ok(match self.readings(Role::Peak).as_deref() {
                    Ok([peak]) if peak.value > 0.0 => {
                        point.with("bandwidth_peak", peak.value, Unit::BytesPerSecond)
                    }
                    _ => point,
                })
            }
        }
    }

    /// The bandwidth column, unless the one `derived` from other columns says the same in more digits.
    fn printed_bandwidth(&self, derived: Option<Number>) -> Result<Option<Number>, String> {
        let mut readings = self.readings(Role::Bandwidth)?;
        let agrees = |it: &Number| derived.is_some_and(|derived| it.agrees_with(derived));
        if readings.len() > 1 {
            readings.retain(agrees);
            if readings.is_empty() {
                let problem = "the rate's unit is ambiguous: no other column agrees with it";
                return Err(problem.into());
            }
        }
        Ok(match (&readings[..], derived) {
            ([printed], Some(derived)) if agrees(printed) && derived.error < printed.error => None,
            (&[printed], _) => Some(printed),
            _ => None,
        })
    }

    fn distribution(&self) -> Option<Distribution> {
        let value = |role| Some(self.number(role).ok()??.value);
        let ns = |role| value(role).map(|it| it.round() as u64);
        let percentiles = [(50.0, Role::Median), (99.0, Role::P99), (99.9, Role::P999)];
        let percentile = |(percent, role)| ns(role).map(|ns| Percentile { percent, ns });
        Some(Distribution {
            count: ns(Role::Iterations).unwrap_or(0),
            min_ns: ns(Role::Min)?,
            max_ns: ns(Role::Max)?,
            mean_ns: value(Role::Mean).unwrap_or(0.0),
            stdev_ns: value(Role::Stdev).unwrap_or(0.0),
            percentiles: percentiles.into_iter().filter_map(percentile).collect(),
        })
    }
}
