//! `testring` on the torus model. Its times are virtual, so they can be asserted.

use measure::record::{Record, Unit};
use std::process::{Command, Output};

const BLUE_GENE_P_LINK: f64 = 425e6 * 240.0 / 256.0;

fn testring(arguments: &str) -> Output {
    let emulator = std::env::var("DEVMPI_EMULATOR").ok();
    let program = emulator
        .as_deref()
        .into_iter()
        .chain([env!("CARGO_BIN_EXE_testring")]);
    let mut words = program.chain(arguments.split(' '));
    Command::new(words.next().unwrap())
        .args(words)
        .output()
        .unwrap()
}

fn text(arguments: &str) -> String {
    let output = testring(arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn record(arguments: &str) -> Record {
    Record::from_json(text(&format!("--json {arguments}")).as_bytes()).unwrap()
}

/// The total and then each pair's rate, in Blue Gene/P's links, to one decimal.
fn links(record: &Record) -> Vec<f64> {
    let rates =
        (record.points.iter()).map(|it| it.value("bandwidth", Unit::BytesPerSecond).unwrap());
    rates
        .map(|rate| (rate / BLUE_GENE_P_LINK * 10.0).round() / 10.0)
        .collect()
}

#[track_caller]
fn assert_fails(arguments: &str, status: i32, words: &str) {
    let output = testring(arguments);
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert_eq!(
        output.status.code(),
        Some(status),
        "{arguments}: {complaint}"
    );
    assert!(
        complaint.contains(words) && complaint.lines().count() == 1,
        "{arguments}: {complaint}"
    );
}

#[test]
fn the_report_has_every_pair_and_says_that_it_is_simulated() {
    let report = text("--transport torus --size 2K 2 2");
    assert_eq!(report.matches("\npair: ").count(), 256);
    for words in [
        "\nsimulated: ",
        "shape=8x8x8",
        "\nbusiest:    link 0-1,",
        " 2097152 bytes in ",
    ] {
        assert!(report.contains(words), "{words}: {report}");
    }
}

#[test]
fn neighbours_each_get_a_whole_link() {
    for way in ["--check", "--send", "--fresh", "--buffers=device"] {
        let record = record(&format!("--torus 3x2 --size 256K {way} 4 3"));
        assert!(record.simulated && record.transport.name == "torus");
        assert_eq!(links(&record), [3.0, 1.0, 1.0, 1.0], "{way}");
    }
}

#[test]
fn a_shift_by_half_the_nodes_gets_the_bisection() {
    let record = record("--torus 2x8 --pairing shift --size 256K 4 4");
    assert_eq!(
        links(&record),
        [4.0, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5]
    );
}

/// Cutting a ring cuts two links each way, however unevenly the pairs get through them.
#[test]
fn no_total_exceeds_the_bisection() {
    for run in ["64K 4 1", "8K 1 1", "2K 4 2"] {
        let record = record(&format!("--torus 64 --pairing shift --size {run}"));
        let total = record.points[0].value("bandwidth", Unit::BytesPerSecond);
        assert!(total.unwrap() <= 2.0 * BLUE_GENE_P_LINK, "{run}: {total:?}");
    }
}

#[test]
fn the_report_names_a_fault_that_came_too_late() {
    let report = text("--torus 4 --size 4K --fault delay --fault dead-node=1@9000000000 4 2");
    let line = "\nunharmed:   the run ended before dead-node=1@9000000000\n";
    assert!(report.contains(line), "{report}");
}

#[test]
fn a_slow_link_shows_in_its_pair_and_as_the_busiest() {
    let record = record("--torus 4x2 --fault slow-link=2-3:5 --size 128K 4 2");
    assert_eq!(links(&record)[1..], [1.0, 0.2, 1.0, 1.0]);
    assert!(record.settings["busiest"].starts_with("link 2-3,"));
}

/// Pairs that share no link are simulated in turn, and each must meet the fault at its time.
#[test]
fn a_later_fault_harms_the_last_pair_as_much_as_the_first() {
    let faults = "--fault slow-link=0-1:5@2000000 --fault slow-link=6-7:5@2000000";
    let rates = links(&record(&format!("--torus 8 {faults} --size 128K 4 2")));
    assert_eq!(rates[1..], [0.3, 1.0, 1.0, 0.3]);
}

#[test]
fn adaptive_routes_reorder_bursts_and_change_no_byte() {
    let options = "--torus 4x4x2 --model adaptive=1 --pairing random --check --size 64K 2 2";
    let reordered = record(options).settings["reordered"].clone();
    assert!(!reordered.starts_with("0 "), "{reordered}");
}

#[test]
fn a_seed_repeats_its_run() {
    let run = |seed| {
        let options = "--torus 4x4x2 --model bgq --pairing random --fault delay --size 9000";
        record(&format!("{options} --seed {seed} 3 3")).points
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn a_dead_node_a_dead_link_and_a_corrupt_byte_fail_the_run() {
    let small = "--torus 4 --size 64K --check";
    assert_fails(
        &format!("{small} --fault dead-link=3-2@900000"),
        1,
        "a link on the route is dead",
    );
    assert_fails(
        &format!("{small} --fault dead-node=2@900000"),
        1,
        "node is dead",
    );
    assert_fails(
        &format!("{small} --fault corrupt-byte@900000"),
        1,
        "corrupt data in round 0, slot",
    );
}

#[test]
fn impossible_runs_are_refused() {
    for (arguments, words) in [
        ("--torus 3x3", "cannot pair up"),
        ("--torus 2x0", "whole number from 1"),
        ("--torus 2x2x2x2x2x2", "at most 5 dimensions"),
        ("--torus 4096x4096", "2 to 1048576 nodes"),
        (
            "--torus 64x64x64 --pairing shift --size 1G 1024",
            "MiB is available",
        ),
        ("--torus 8 --pairing shift=3", "must divide 4"),
        ("--torus 8 --fault slow-link=0-2", "not neighbours"),
        ("--model bgq,hops=1", "no parameter is named \"hops\""),
        ("--model hop-ns=0", "hop-ns must be a whole number from 1"),
        ("--torus 8 --transport tcp", "do not apply to tcp"),
        ("--torus 8 --duration 1", "not --duration"),
    ] {
        assert_fails(arguments, 2, words);
    }
}
