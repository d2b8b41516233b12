//! The verdict on the last night of a history.

use std::collections::{BTreeMap, BTreeSet};

use measure::history::{Judgement, PortName, State, Test};
use measure::words::{count, list};
use serde::Serialize;
use serde_json::json;

use super::{PORTS_SHOWN, Summary, Table, Verdict};
use crate::MAX_LISTED;
use crate::input::sweep_fault;
use crate::nights::{Nights, speed};

const HEADINGS: [&str; 7] = [
    "port",
    "usual",
    "new",
    "new/usual",
    "limit",
    "healthy nights",
    "verdict",
];

/// One port in one test, on the last night. It has a past.
struct Row<'a> {
    port: &'a PortName,
    test: Test,
    judgement: &'a Judgement,
    usual: f64,
    limit: f64,
}

impl Row<'_> {
    fn verdict(&self) -> Verdict {
        match self.judgement.state {
            State::Degraded { .. } => Verdict::Slower,
            State::Improved => Verdict::Faster,
            State::New | State::Usual => Verdict::Same,
        }
    }

    fn cells(&self) -> [String; 7] {
        let show = |value| self.test.metric().show_in_bits(value);
        let value = self.judgement.reading.value;
        [
            format!("{} of {}", self.port.port, self.port.host),
            show(self.usual),
            show(value),
            format!("{:.3}", value / self.usual),
            show(self.limit),
            self.judgement.healthy_nights.to_string(),
            self.verdict().name().into(),
        ]
    }
}

fn rows(nights: &Nights) -> impl Iterator<Item = Row<'_>> {
    let judgements = nights.history.last_night();
    judgements.filter_map(|(port, test, judgement)| {
        let [usual, limit] = judgement.usual_and_limit?;
        Some(Row {
            port,
            test,
            judgement,
            usual,
            limit,
        })
    })
}

pub fn summary(nights: &Nights) -> Summary {
    let (last, changes) = (nights.last(), nights.changes());
    let judged = BTreeSet::from_iter(rows(nights).map(|row| row.port));
    let sweep = nights.record.sweep.as_ref().expect("a night is a sweep");
    let mut obstacles = nights.lost.clone();
    if !sweep.faults.is_empty() {
        obstacles.push(format!("the sweep did not pass: {}", sweep.verdict));
    }
    if judged.is_empty() {
        let night = nights.name(last);
        obstacles.push(format!("no port has a healthy night before {night}"));
    }
    let (verdict, reason) = match (&changes[..], obstacles.first()) {
        ([], Some(obstacle)) => (Verdict::Inconclusive, obstacle.clone()),
        ([], None) => {
            let (ports, night) = (count(judged.len(), "port"), nights.name(last));
            let reason = format!("none of {ports} is worse than its past on {night}");
            let verdict = rows(nights).map(|row| row.verdict()).max();
            (verdict.unwrap_or(Verdict::Same), reason)
        }
        ([worst, ..], _) => {
            let ports = BTreeSet::from_iter(changes.iter().map(|change| change.port));
            let mut reason = nights.describe(worst);
            if ports.len() > 1 {
                reason += &format!("; and {}", count(ports.len() - 1, "more port"));
            }
            (Verdict::Slower, reason)
        }
    };
    Summary {
        verdict,
        reason,
        obstacles,
        notes: [nights.notes.clone(), unjudged(nights, &judged)].concat(),
        fault: sweep_fault(sweep),
        tables: Vec::from_iter(Test::ALL.into_iter().filter_map(|it| table(nights, it))),
    }
}

/// Nodes come and go between nights, which is no fault. It is worth a note.
fn unjudged(nights: &Nights, judged: &BTreeSet<&PortName>) -> Vec<String> {
    let (mut new, mut absent, mut degraded) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    for (port, _, past) in nights.history.pasts().filter(|it| !judged.contains(it.0)) {
        match past.last().map(|it| (it.night, it.state)) {
            Some((night, _)) if night == nights.last() => _ = new.insert(port),
            // Its node has probably been drained.
            Some((_, State::Degraded { since })) => _ = degraded.entry(port).or_insert(since),
            Some((night, _)) if night + 1 == nights.last() => _ = absent.insert(port),
            _ => {}
        }
    }
    absent.retain(|port| !degraded.contains_key(port));
    let dated = |(port, since)| format!("{port} since {}", nights.name(since));
    let kinds = [
        (
            "degraded when last tested",
            list(degraded.into_iter().map(dated), MAX_LISTED),
        ),
        ("no healthy past yet", list(new, MAX_LISTED)),
        ("not tested this time", list(absent, MAX_LISTED)),
    ];
    let kinds = kinds.iter().filter(|it| !it.1.is_empty());
    let notes = kinds.map(|(what, ports)| format!("{what}: {ports}"));
    notes.filter(|_| !judged.is_empty()).collect()
}

fn table(nights: &Nights, test: Test) -> Option<Table> {
    let mut rows = Vec::from_iter(rows(nights).filter(|row| row.test == test));
    let speed = |row: &Row| speed(test, row.judgement);
    rows.sort_by(|a, b| (b.verdict().cmp(&a.verdict())).then(speed(a).total_cmp(&speed(b))));
    let mut title = format!("sweep, {test}");
    if rows.len() > PORTS_SHOWN {
        title += &format!(": the worst {PORTS_SHOWN} of {} ports", rows.len());
    }
    let shown = rows.iter().take(PORTS_SHOWN);
    (!rows.is_empty()).then(|| Table {
        title,
        headings: HEADINGS,
        rows: shown.map(|row| (row.verdict(), row.cells())).collect(),
    })
}

/// Every port and test that has a past, for `--json`.
pub fn metrics(nights: &Nights) -> impl Serialize {
    let metric = |row: Row| {
        let since = match row.judgement.state {
            State::Degraded { since } => Some(json!({
                "night": since + 1,
                "unix_time_seconds": nights.whens[since].time,
                "file": nights.whens[since].file.to_string_lossy(),
            })),
            _ => None,
        };
        let (metric, value) = (row.test.metric(), row.judgement.reading.value);
        json!({
            "test": "sweep",
            "metric": metric.name(),
            "unit": metric.unit(),
            "host": row.port.host,
            "port": row.port.port,
            "direction": row.test.direction(),
            "old": row.usual,
            "new": value,
            "ratio": value / row.usual,
            "limit": row.limit,
            "runs": [row.judgement.healthy_nights, 1],
            "verdict": row.verdict().name(),
            "since": since,
        })
    };
    Vec::from_iter(rows(nights).map(metric))
}
