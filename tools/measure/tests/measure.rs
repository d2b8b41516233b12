//! Parsers, distributions and records.

use std::time::Duration;

use measure::cli;
use measure::host::{self, Host};
use measure::pinning::Pinning;
use measure::record::{self, Pair, Point, Rank, ReadError, Record, Unit};
use measure::store::Outcome;
use measure::times::Times;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn numbers_read_as_in_c_but_strictly() {
    for (text, value) in [
        ("0", 0),
        ("128", 128),
        ("010", 8),
        ("0x1F", 31),
        ("0X10", 16),
    ] {
        assert_eq!(cli::number(text), Ok(value));
    }
    for junk in [
        "", "-1", "+1", " 1", "4x", "08", "0x", "0x+1", "1.5", "1K", "é",
    ] {
        let problem = cli::number::<u64>(junk).unwrap_err();
        assert!(problem.starts_with("expected a whole number"), "{junk}");
    }
    assert_eq!(cli::number::<u32>("4294967296"), Err("too large"));
    assert_eq!(cli::number::<u64>(&"9".repeat(20)), Err("too large"));
    assert_eq!(cli::count::<u32>("0x0"), Err("must be at least 1"));
}

#[test]
fn sizes_take_binary_suffixes() {
    for (text, value) in [
        ("0", 0),
        ("4k", 4096),
        ("1MiB", 1 << 20),
        ("5G", 5u64 << 30),
    ] {
        assert_eq!(cli::size(text), Ok(value));
    }
    for junk in ["K", "1KK", "1.5M", "-1K", "1iB", "1MB"] {
        let problem = cli::size::<u64>(junk).unwrap_err();
        assert!(problem.starts_with("expected a number of bytes"), "{junk}");
    }
    assert_eq!(cli::size::<u64>("17179869184G"), Err("too large"));
}

#[test]
fn seconds_are_positive_and_finite() {
    assert_eq!(cli::seconds("0.25"), Ok(Duration::from_millis(250)));
    for junk in ["0", "-1", "nan", "inf", "1e30", "1s", ""] {
        let problem = cli::seconds(junk).unwrap_err();
        assert!(
            problem.starts_with("expected a number of seconds"),
            "{junk}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_distribution_agrees_with_the_sorted_samples(
        mut samples in prop::collection::vec(prop_oneof![0..3000u64, 0..1u64 << 40], 1..300),
    ) {
        let mut times = Times::new(None);
        samples.iter().for_each(|&ns| times.record(ns));
        samples.sort();
        let (summary, count) = (times.distribution().unwrap(), samples.len());
        prop_assert_eq!((summary.min_ns, summary.max_ns), (samples[0], samples[count - 1]));
        prop_assert_eq!(summary.mean_ns, samples.iter().sum::<u64>() as f64 / count as f64);
        for point in summary.percentiles {
            let exact = samples[(point.percent / 100.0 * count as f64).ceil() as usize - 1];
            let slack = if exact < 2000 { 0 } else { exact / 1000 };
            prop_assert!((exact..=exact + slack).contains(&point.ns), "{point:?} for {exact}");
        }
    }
}

#[test]
fn no_times_give_no_distribution_and_huge_ones_are_kept() {
    let mut times = Times::new(None);
    assert_eq!(times.distribution(), None);
    times.record(u64::MAX);
    assert_eq!(times.distribution().unwrap().max_ns, u64::MAX);
}

#[test]
fn a_saved_record_reads_back_the_same() {
    let mut times = Times::new(None);
    times.record(1500);
    let mut record = Record::new("testring", "verbs", "device");
    record.transport.settings.insert("gid".into(), "3".into());
    record.ranks.push(Rank {
        rank: 0,
        host: Host::this(),
        pinning: Pinning::Pinned { cpu: 2 },
    });
    record.points.push(Point {
        pair: Some(Pair {
            ranks: [0, 1],
            hosts: ["a\"\n".into(), "b".into()],
        }),
        distribution: times.distribution(),
        ..Point::new(5 << 30)
            .with("bandwidth", 1.5e9, Unit::BytesPerSecond)
            .with("latency", f64::INFINITY, Unit::Nanoseconds)
    });
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.json");
    record.save(&path, Outcome::Complete).unwrap();
    assert_eq!(Record::load(&path).unwrap(), record);
    assert_eq!(record.points[0].notes, ["latency could not be measured"]);
    assert_eq!(record.points[0].value("bandwidth", Unit::Bytes), None);
}

#[test]
fn the_documented_example_is_a_record() {
    let page = include_str!("../../../docs/results.md");
    let (_, example) = page.split_once("```json").unwrap();
    let (example, _) = example.split_once("```").unwrap();
    let written = Record::from_json(example.as_bytes()).unwrap().to_json();
    let parse = |json| serde_json::from_str::<serde_json::Value>(json).unwrap();
    assert_eq!(parse(&written), parse(example));
}

#[test]
fn other_versions_junk_and_huge_files_are_refused_by_name() {
    let read = |json: &str| Record::from_json(json.as_bytes()).unwrap_err();
    let good = Record::new("tool", "shm", "device").to_json();
    let newer = good.replace("\"version\":1", "\"version\":2");
    assert!(matches!(read(&newer), ReadError::Version(2)));
    assert!(matches!(read("{\"version\":3}"), ReadError::Version(3)));
    for junk in ["", "{\"version\":1}", &good[..good.len() - 1]] {
        assert!(matches!(read(junk), ReadError::Malformed(_)), "{junk}");
    }
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(record::MAX_FILE_BYTES + 1).unwrap();
    assert!(matches!(
        Record::load(huge.path()),
        Err(ReadError::TooLarge)
    ));
}

#[test]
fn available_memory_is_within_the_machines() {
    let machine = nix::sys::sysinfo::sysinfo().unwrap().ram_total();
    assert!((1..=machine).contains(&host::available_memory()));
}
