//! The rule that says when a port changed, and the reader of a directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use measure::history::*;
use measure::metric::Metric;
use measure::record::sweep::{Matrix, Member, Rail, Sweep};
use measure::record::{Point, Record, Unit};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

fn port(host: impl ToString) -> PortName {
    let (host, port) = (host.to_string(), "0".into());
    PortName { host, port }
}

/// A night on which each port has one of `values` in `test`. The sweep blamed the negative ones.
fn night(test: Test, values: impl IntoIterator<Item = f64>, floor: f64) -> Night {
    let readings = |value: f64| {
        let reading = Reading {
            value: value.abs(),
            is_faulty: value < 0.0,
            floor,
        };
        Test::ALL.map(|it| (it == test).then_some(reading))
    };
    let ports = (0..).map(port).zip(values.into_iter().map(readings));
    let (time, file) = (0, "".into());
    Night {
        when: When { time, file },
        ports: BTreeMap::from_iter(ports),
    }
}

/// A letter for each night of one port: new, usual (`.`), improved, or when it degraded.
fn states(test: Test, values: &[f64], floor: f64) -> String {
    let mut history = History::new(TOLERANCE);
    let state = |&value: &f64| {
        history.add(&night(test, [value], floor));
        let last = history.pasts().find_map(|it| it.2.last());
        match last.unwrap().state {
            State::New => 'n',
            State::Usual => '.',
            State::Improved => 'i',
            State::Degraded { since } => char::from_digit(since as u32 % 10, 10).unwrap(),
        }
    };
    values.iter().map(state).collect()
}

#[test]
fn a_change_is_dated_and_a_bad_night_never_becomes_the_baseline() {
    let cases: [(&[f64], &str); 7] = [
        (&[99., 100., 98., 26., 26., 27., 26., 26.], "n..33333"),
        (&[99., 100., 98., 26., 100., 0., 99.], "n..3.5."),
        // The sweep's own faults are no baseline, and need no allowance for noise.
        (&[-26., -26., 100., -75., 100.], "nnn3."),
        // A bad first night that nobody noticed.
        (&[26., 100., 100., 26.], "n.i3"),
        // An upgrade raises the standard, and a lucky night does not.
        (&[50., 50., 50., 99., 99., 99., 50.], "n....i6"),
        (&[50., 50., 50., 99., 50., 99., 99., 50.], "n......."),
        // Just inside the limit is not yet a recovery.
        (&[100., 100., 100., 85., 87., 85., 95.], "n..333."),
    ];
    for (values, expected) in cases {
        assert_eq!(states(Test::Sending, values, 0.0), expected, "{values:?}");
    }
    let latencies = [2e3, 2.1e3, 2e3, 9e3, 2e3, 2e5];
    assert_eq!(states(Test::Latency, &latencies, 0.0), "n..3.5");
    assert_eq!(states(Test::Latency, &latencies, WAKING_NS), "n....5");
}

#[test]
fn a_slow_decline_does_not_drag_the_baseline_along() {
    let values = Vec::from_iter((0..200).map(|night| 0.998f64.powi(night)));
    let states = states(Test::Sending, &values, 0.0);
    let first = states.find(char::is_numeric).unwrap();
    assert!(values[first] > 0.88, "{states}");
    assert!(states[first..].chars().all(char::is_numeric), "{states}");
}

#[test]
fn noise_raises_few_false_alarms_and_hides_no_large_change() {
    const PORTS: usize = 200;
    let mut random = SmallRng::seed_from_u64(1);
    for (noise, change) in [(0.005f64, 0.88), (0.03, 0.65), (0.08, 0.35)] {
        let mut history = History::new(TOLERANCE);
        let mut degraded_at = |level: f64| {
            let mut normal = || (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0;
            let values = (0..PORTS).map(|_| level * (noise * normal()).exp());
            history.add(&night(Test::Sending, values, 0.0));
            let states = history.pasts().filter_map(|it| Some(it.2.last()?.state));
            (states.filter(|it| matches!(it, State::Degraded { .. }))).count()
        };
        let false_alarms: usize = (0..30).map(|_| degraded_at(1.0)).sum();
        assert!(false_alarms <= usize::from(noise > 0.05), "{noise}");
        assert_eq!(degraded_at(change), PORTS, "{noise}");
    }
}

/// A sweep on that `day` of the `hosts`, which each send at their own rate.
fn sweep(day: u64, hosts: &[(&str, f64)]) -> Value {
    let mut bandwidth = Matrix::new(hosts.len());
    for (from, &(_, rate)) in hosts.iter().enumerate() {
        (0..hosts.len()).for_each(|to| bandwidth.set(from, to, (from != to).then_some(rate)));
    }
    let member = |(&(name, _), node): (&(&str, f64), u32)| Member {
        name: name.into(),
        node,
        ..Member::default()
    };
    let mut record = Record::new("sweep", "tcp", "device");
    record.unix_time_seconds = 1_800_000_000 + day * 86_400;
    record.points = vec![Point::new(64).with("bandwidth", 1.0, Unit::BytesPerSecond)];
    record.sweep = Some(Sweep {
        members: hosts.iter().zip(0..).map(member).collect(),
        rails: vec![Rail {
            bandwidth,
            ..Rail::default()
        }],
        ..Sweep::default()
    });
    json!(record)
}

/// As a tool saves it, with the version first.
fn saved(record: &Value) -> String {
    let record: Record = serde_json::from_value(record.clone()).unwrap();
    record.to_json() + "\n"
}

fn conditions() -> Conditions {
    Conditions {
        transport: "tcp".into(),
        size: Some(64),
        simulated: false,
    }
}

#[test]
fn each_night_is_read_once_and_in_order_whatever_else_is_there() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
    let day = |day| sweep(day, &[("a", 100.0), ("b", 100.0)]);
    write("z.json", &saved(&day(0)));
    write("z copy.json", &format!("\u{feff}{:#}", day(0)));
    let cut = saved(&day(3));
    write(
        "runs",
        &(saved(&day(1)) + &cut[..cut.len() / 2] + "\n" + &saved(&day(2))),
    );
    write("a.json", &saved(&day(4)));
    std::os::unix::fs::symlink("a.json", directory.path().join("last")).unwrap();
    let mut other = day(5);
    other["transport"]["name"] = json!("verbs");
    write("verbs.json", &saved(&other));
    let mut partial = day(6);
    partial["sweep"]["faults"] = json!([{
        "culprit": "cluster", "ranks": [], "rail": null, "symptom": "unreachable",
        "text": "cluster: the sweep did not finish",
    }]);
    write("b.partial.json", &saved(&partial));
    write("ring.json", &Record::new("testring", "shm", "").to_json());
    for name in ["empty.json", ".hidden", "a.json.~1~"] {
        write(name, "");
    }
    write(
        "noisy.json",
        &format!("srun: {{queued}}\n0: {cut}srun: error\n"),
    );
    write("refused.json", "srun: error\n");
    write("report.html", "<html>");
    write("doctor.json", "{\"checks\": []}");
    fs::create_dir(directory.path().join("old")).unwrap();

    let mut index = Directory::open(directory.path()).unwrap();
    let mut nights = Vec::new();
    let is_wanted = |entry: &Entry| entry.conditions == conditions();
    index.read(is_wanted, |night, _| nights.push(night.when.to_string()));
    let expected = [
        "2027-01-15 08:00 UTC (z.json)",
        "2027-01-16 08:00 UTC (runs)",
        "2027-01-17 08:00 UTC (runs)",
        "2027-01-18 08:00 UTC (noisy.json)",
        "2027-01-19 08:00 UTC (a.json)",
    ];
    assert_eq!(nights, expected);
    let notes = index.notes(&conditions()).join("\n");
    for part in [
        "b.partial.json\": the sweep did not finish",
        "empty.json\": it is empty",
        "refused.json\": it holds no record and 1 more",
        "left out 1 sweep with other settings: verbs at 64 bytes",
        "left out 2 duplicate records",
    ] {
        assert!(notes.contains(part), "no {part} in {notes}");
    }
    let cut = index
        .skipped
        .iter()
        .find(|it| it.when.file.ends_with("runs"));
    assert_eq!(cut.unwrap().when.time, day(3)["unix_time_seconds"]);
    assert_eq!(index.skipped.len(), 8);
    assert_eq!(
        index.skipped.iter().filter(|it| it.is_lost_sweep()).count(),
        4
    );
}

#[test]
fn ports_are_followed_by_name_as_nodes_come_and_go() {
    let directory = tempfile::tempdir().unwrap();
    let empty = History::read(directory.path(), &conditions()).unwrap();
    assert_eq!((empty.nights(), empty.notes.len()), (0, 0));
    let nights = [
        sweep(0, &[("a", 100.0), ("b", 100.0), ("old", 50.0)]),
        sweep(1, &[("old", 50.0), ("c", 100.0), ("b", 26.0), ("a", 100.0)]),
        sweep(2, &[("b", 26.0), ("c", 100.0), ("a", 100.0)]),
    ];
    let text = String::from_iter(nights.iter().map(saved));
    fs::write(directory.path().join("all"), text).unwrap();
    let history = History::read(directory.path(), &conditions()).unwrap();
    let usual = |from, to| history.usual(Metric::Bandwidth, &port(from), &port(to));
    assert_eq!(usual("b", "a"), Some(100.0));
    assert_eq!(usual("old", "a"), Some(50.0));
    assert_eq!(usual("a", "new"), None);
}

#[test]
fn a_released_record_is_a_night_and_the_node_that_it_blames_is_not_healthy() {
    let file = Path::new("../devmpi/tests/released/1/sweep-fault.json");
    let mut record = Record::load(file).unwrap();
    let fault = &mut record.sweep.as_mut().unwrap().faults[0];
    (fault.culprit, fault.ranks) = (measure::record::sweep::Culprit::Node, vec![2]);
    let night = Night::of(&record, file).unwrap();
    let faulty = night.ports.values().map(|it| it[0].unwrap().is_faulty);
    assert_eq!(Vec::from_iter(faulty), [false, false, true, false]);
}
