//! A directory's sweeps, read through to the last night.

use std::cell::Cell;
use std::collections::BTreeMap;

use measure::history::{Conditions, Directory, Entry, History, Judgement};
use measure::history::{Night, PortName, State, Test, When};
use measure::record::Record;

/// The sweeps that had the same conditions.
pub struct Nights {
    pub history: History,
    /// Each night's time and file, by its number in the history.
    pub whens: Vec<When>,
    /// The last night, and its record.
    pub night: Night,
    pub record: Record,
    /// What was left out.
    pub notes: Vec<String>,
    /// Later sweeps that cannot be read. The last night that can may not pass in their place.
    pub lost: Vec<String>,
}

/// A port that was worse than its past on the last night, in one test or more.
pub struct Change<'a> {
    pub port: &'a PortName,
    /// The first bad night.
    pub since: usize,
    pub tests: Vec<(Test, &'a Judgement)>,
}

impl Nights {
    /// Reads the sweeps in `directory` that had these `conditions`, and shows `each` night's record
    /// once the history has judged it. It gives `None` if there is no such sweep.
    ///
    /// A `last` night ends the history. If it is in the directory, later nights are not read.
    pub fn read(
        mut directory: Directory,
        conditions: &Conditions,
        tolerance: f64,
        last: Option<(Night, Record)>,
        mut each: impl FnMut(&History, &Night, &Record),
    ) -> Option<Nights> {
        let (mut history, mut whens, mut newest) = (History::new(tolerance), Vec::new(), None);
        let mut add = |night: Night, record: Record| {
            history.add(&night);
            each(&history, &night, &record);
            whens.push(night.when.clone());
            newest = Some((night, record));
        };
        let has_ended = Cell::new(false);
        let is_wanted = |entry: &Entry| !has_ended.get() && conditions.admit(&entry.conditions);
        directory.read(is_wanted, |night, record| match &last {
            Some(last) if is_same(last, &night, &record) => has_ended.set(true),
            _ => add(night, record),
        });
        let is_given = last.is_some();
        if let Some((night, record)) = last {
            add(night, record);
        }
        let (night, record) = newest?;
        let (lost, skipped): (Vec<_>, _) = directory.skipped.into_iter().partition(|skipped| {
            !is_given && skipped.is_lost_sweep() && skipped.when.time > record.unix_time_seconds
        });
        directory.skipped = skipped;
        Some(Nights {
            history,
            whens,
            night,
            record,
            notes: directory.notes(conditions),
            lost: Vec::from_iter(lost.iter().map(|it| format!("a later night is lost: {it}"))),
        })
    }

    /// A night as people count them, with its time and its file.
    pub fn name(&self, night: usize) -> String {
        format!("night {}, {}", night + 1, self.whens[night])
    }

    pub fn last(&self) -> usize {
        self.whens.len() - 1
    }

    /// The ports that were degraded on the last night, the worst first.
    pub fn changes(&self) -> Vec<Change<'_>> {
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        for (port, test, judgement) in self.history.last_night() {
            if let State::Degraded { since } = judgement.state {
                let tests = ports.entry((port, since)).or_default();
                tests.push((test, judgement));
            }
        }
        let change = |((port, since), tests)| Change { port, since, tests };
        let mut changes = Vec::from_iter(ports.into_iter().map(change));
        changes.sort_by(|a, b| a.worst().total_cmp(&b.worst()));
        changes
    }

    /// A `change` in one sentence.
    pub fn describe(&self, change: &Change) -> String {
        let tests = change.tests.iter().map(|(test, judgement)| {
            let [usual, _] = judgement.usual_and_limit.expect("it is worse than those");
            against_usual(*test, judgement.reading.value, usual)
        });
        let (night, tests) = (self.name(change.since), Vec::from_iter(tests).join("; "));
        format!("{} degraded on {night}: {tests}", change.port)
    }
}

/// Whether `night` is the `last`, under whatever name.
fn is_same((last, its): &(Night, Record), night: &Night, record: &Record) -> bool {
    (last.when.time, &last.ports) == (night.when.time, &night.ports)
        && its.command_line == record.command_line
}

impl Change<'_> {
    fn worst(&self) -> f64 {
        let speeds = self.tests.iter().map(|(test, it)| speed(*test, it));
        speeds.fold(f64::INFINITY, f64::min)
    }
}

/// The share of its usual speed that a port had; 1 if it has no past.
pub fn speed(test: Test, judgement: &Judgement) -> f64 {
    let against = |[usual, _]: [f64; 2]| test.metric().speed(judgement.reading.value, usual);
    judgement.usual_and_limit.map_or(1.0, against)
}

/// Such as `latency 3.00 us, 200% of the usual 1.50 us`.
pub fn against_usual(test: Test, value: f64, usual: f64) -> String {
    let percent = value / usual * 100.0;
    let [value, usual] = [value, usual].map(|it| test.metric().show_in_bits(it));
    format!("{test} {value}, {percent:.0}% of the usual {usual}")
}
