//! What the tests of `compare`, `report` and `export` share.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fs;
use std::process::Command;

use measure::record::sweep::{Culprit, Fault, Matrix, Member, Port, Rail, Sweep, Symptom};
use measure::record::{Point, Record, Unit};
use tempfile::TempDir;

/// A directory to run `devmpi` in.
pub struct Desk(pub TempDir);

#[derive(Debug)]
pub struct Said {
    pub status: i32,
    /// With single spaces.
    pub out: String,
    pub err: String,
}

impl Said {
    #[track_caller]
    pub fn expect(&self, status: i32, phrases: &[&str]) -> &Self {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        if status == 2 {
            assert_eq!(
                (self.out.as_str(), self.err.lines().count()),
                ("", 1),
                "{self:?}"
            );
        }
        let text = if status == 2 { &self.err } else { &self.out };
        for phrase in phrases {
            assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
        }
        self
    }
}

impl Desk {
    pub fn new() -> Desk {
        Desk(tempfile::tempdir().unwrap())
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn save(&self, name: &str, records: &[Record]) {
        self.write(
            name,
            String::from_iter(records.iter().map(|it| it.to_json() + "\n")),
        );
    }

    pub fn devmpi(&self, arguments: &str) -> Said {
        let mut command = Command::new(env!("CARGO_BIN_EXE_devmpi"));
        let output = command
            .current_dir(&self.0)
            .args(arguments.split(' '))
            .output()
            .unwrap();
        let out = String::from_utf8(output.stdout).unwrap();
        Said {
            status: output.status.code().unwrap(),
            out: Vec::from_iter(out.split(' ').filter(|it| !it.is_empty())).join(" "),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

pub fn compare_text(old: impl AsRef<[u8]>, new: impl AsRef<[u8]>) -> Said {
    let desk = Desk::new();
    desk.write("old", old);
    desk.write("new", new);
    desk.devmpi("compare old new --noise 0.1")
}

/// The samples are made up. Most say 1,000 MiB/s or 62.5 µs at 64 KiB, and 2,000 MiB/s or the
/// same time at 128 KiB.
pub fn sample(name: &str) -> String {
    fs::read_to_string(format!(
        "{}/tests/samples/{name}.txt",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// Five runs that differ by up to `2 * step`, with these bandwidths at sizes 1, 2 and so on.
pub fn runs(bandwidths: &[f64], step: f64) -> Vec<Record> {
    let run = |steps: f64| {
        let mut record = Record::new("send_bw", "shm", "device");
        let point = |(bandwidth, size)| {
            Point::new(size).with(
                "bandwidth",
                bandwidth * (1.0 + steps * step),
                Unit::BytesPerSecond,
            )
        };
        record.points = bandwidths.iter().copied().zip(1..).map(point).collect();
        record
    };
    [-2.0, -1.0, 0.0, 1.0, 2.0].map(run).into()
}

/// A sweep at 10 GB/s, in which one rank may send at half of that.
pub fn sweep(ranks: usize, slow: Option<usize>) -> Record {
    let mut rail = Rail {
        ports: vec![None; ranks],
        bandwidth: Matrix::new(ranks),
        latency: Matrix::new(ranks),
        ..Rail::default()
    };
    for (from, to) in (0..ranks * ranks)
        .map(|at| (at / ranks, at % ranks))
        .filter(|it| it.0 != it.1)
    {
        let bandwidth = if slow == Some(from) { 5e9 } else { 1e10 };
        rail.bandwidth.set(from, to, Some(bandwidth));
        rail.latency.set(from, to, Some(1500.0));
    }
    let member = |rank| Member {
        name: format!("node{rank}"),
        node: rank as u32,
        group: None,
    };
    let fault = |rank| Fault {
        evidence: Default::default(),
        culprit: Culprit::Node,
        ranks: vec![rank as u32],
        rail: None,
        symptom: Symptom::Bandwidth,
        text: format!("node{rank} sends slowly"),
    };
    let mut record = Record::new("sweep", "verbs", "device");
    record.points = vec![
        Point::new(1 << 20).with("bandwidth", 1e10, Unit::BytesPerSecond),
        Point::new(8).with("latency", 1500.0, Unit::Nanoseconds),
    ];
    record.sweep = Some(Sweep {
        verdict: slow.map_or("no fault", |_| "1 fault").into(),
        faults: slow.map(fault).into_iter().collect(),
        drain: Vec::new(),
        coverage: 1.0,
        members: (0..ranks).map(member).collect(),
        rails: vec![rail],
    });
    record
}

/// The sweep of 8 nodes on night `number`, from 1, with a little noise and no fault. If `share` is
/// under 1, node3 sends at that share of its rate.
pub fn night(number: u64, share: f64) -> Record {
    let mut record = sweep(8, None);
    // 2027-01-01 02:00 UTC is the first.
    record.unix_time_seconds = 1_798_768_800 + (number - 1) * 86_400;
    let rail = &mut record.sweep.as_mut().unwrap().rails[0];
    let port = Port {
        name: "mlx5_0:1".into(),
        ..Port::default()
    };
    rail.ports = vec![Some(port); 8];
    for (from, to, rate) in Vec::from_iter(rail.bandwidth.values()) {
        let noise = 1.0 - 0.001 * ((number + from as u64) % 3) as f64;
        let share = if from == 3 { share } else { 1.0 };
        rail.bandwidth.set(from, to, Some(rate * noise * share));
    }
    record
}

/// A desk whose directory `nights` has ten. From the seventh on, node3 sends at 26% of its rate.
pub fn ten_nights() -> Desk {
    let desk = Desk::new();
    for number in 1..=10 {
        let record = night(number, if number < 7 { 1.0 } else { 0.26 });
        desk.save(&format!("nights/{number}.json"), &[record]);
    }
    desk
}
