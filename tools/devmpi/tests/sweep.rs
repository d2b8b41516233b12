//! `devmpi sweep` on the torus model, and among real ranks on this node.

use measure::record::Record;
use measure::record::sweep::{Mark, Sweep};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const DEVMPI: &str = env!("CARGO_BIN_EXE_devmpi");

fn command(directory: &Path, ranks: u32, options: &str) -> Command {
    let mut command = Command::new(DEVMPI);
    if ranks > 1 {
        command.args(["run", "-n", &ranks.to_string(), DEVMPI]);
    }
    command.arg("sweep").args(options.split_whitespace());
    command.current_dir(directory);
    command
}

/// The exit status, the output and the errors.
fn run(directory: &Path, ranks: u32, options: &str) -> (i32, String, String) {
    let output = command(directory, ranks, options).output().unwrap();
    let [results, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), results, errors)
}

/// The record, after a check that the exit status agrees with it.
fn record(ranks: u32, options: &str) -> (Record, Sweep) {
    let (status, json, errors) = run(Path::new("/"), ranks, &format!("{options} --json"));
    let mut record = Record::from_json(json.as_bytes()).expect(&errors);
    let sweep = record.sweep.take().unwrap();
    assert_eq!(status, i32::from(!sweep.faults.is_empty()), "{errors}");
    (record, sweep)
}

fn faults(options: &str) -> Vec<String> {
    let (_, sweep) = record(1, options);
    sweep.faults.into_iter().map(|fault| fault.text).collect()
}

fn assert_one_fault(options: &str, start: &str) {
    let faults = faults(options);
    assert!(
        faults.len() == 1 && faults[0].starts_with(start),
        "{options}: {faults:?}"
    );
}

#[test]
fn a_healthy_torus_passes_although_its_rounds_share_links() {
    for shape in ["2", "7", "4x4", "2x2x3 --model bgq"] {
        let (record, sweep) = record(1, &format!("--torus {shape}"));
        assert_eq!((sweep.faults, sweep.coverage), (vec![], 1.0), "{shape}");
        assert!(
            sweep.rails[0]
                .marks
                .concat()
                .chars()
                .all(|it| " .o".contains(it))
        );
        assert!(record.simulated && record.points.len() == 2);
    }
    assert!(!faults("--torus 7 --retests 0").is_empty());
}

#[test]
fn a_slow_link_of_the_torus_is_named_wherever_it_is() {
    for seed in 0..6 {
        let (record, sweep) = record(1, &format!("--torus 4x3 --fault slow-link:2 --seed {seed}"));
        let [fault] = &sweep.faults[..] else {
            panic!("seed {seed}: {:?}", sweep.faults)
        };
        let (from, to) = (fault.ranks[0], fault.ranks[1]);
        let injected = &record.transport.settings["faults"];
        assert_eq!(
            *injected,
            format!("slow-link={from}-{to}:2@0"),
            "{}",
            fault.text
        );
    }
}

#[test]
fn a_dead_or_lossy_link_is_named_by_its_coordinates_and_direction() {
    // All pairs are tested on the first, and only neighbours on the others.
    for torus in ["4x4", "4x4 --model adaptive=1", "4x33"] {
        for (fault, start) in [
            ("dead-link=5-6", "link 5-6, (1,1) x+: unreachable on "),
            ("dead-link=5-1", "link 5-1, (1,1) y-: unreachable on "),
            ("lossy-link=6-5:50", "link 6-5, (2,1) x-: loss 2."),
        ] {
            assert_one_fault(&format!("--torus {torus} --size 4K --fault {fault}"), start);
        }
    }
}

#[test]
fn two_dead_links_on_one_route_are_each_named_in_the_right_direction() {
    let options = "--torus 7 --size 4K --fault dead-link=2-1 --fault dead-link=4-3";
    let (_, sweep) = record(1, options);
    let links = Vec::from_iter(sweep.faults.iter().map(|it| &it.ranks[..]));
    assert_eq!(links, [[2, 1], [4, 3]]);
    let why = ": lost the peer: a link on the route is dead; dropped_packets rose by ";
    assert!(sweep.faults.iter().all(|it| it.text.contains(why)));
}

#[test]
fn a_long_route_that_the_baseline_left_out_is_not_held_to_its_median_latency() {
    let directory = tempfile::tempdir().unwrap();
    let ring = "--torus 9 --size 4K --model hop-ns=1000,window=64";
    let run = |options| run(directory.path(), 1, &format!("{ring} {options}"));
    assert_eq!(
        run("--port-rate 1MB/s --tolerance 99 --sample 2 --json=old").0,
        0
    );
    let (status, report, _) = run("--port-rate 1MB/s --tolerance 99 --baseline old");
    assert_eq!(status, 0, "{report}");
}

#[test]
fn a_large_torus_has_each_link_tested_and_stored_once() {
    let options = "--torus 8x8x8 --size 4K --fault dead-link=73-74 --fault dead-node=300";
    let (_, sweep) = record(1, options);
    let faults = Vec::from_iter(
        sweep
            .faults
            .iter()
            .map(|it| it.text.split(": ").next().unwrap()),
    );
    assert_eq!(faults, ["node 300", "link 73-74, (1,1,1) x+"]);
    assert!(sweep.faults[1].text.contains("; dropped_packets rose by "));
    let rail = &sweep.rails[0];
    assert_eq!(rail.bandwidth.values().count(), 6 * 512);
    // Its neighbours are 9, 65, 72, 74, 81 and 137.
    assert_eq!(rail.marks[73], "...X..");
    assert_eq!(
        [72, 74, 75].map(|to| rail.mark(73, to)),
        [Some(Mark::Good), Some(Mark::Failed), None]
    );
}

#[test]
fn a_dead_node_a_late_node_and_a_wrong_byte_are_named() {
    assert_one_fault(
        "--torus 3x3 --fault dead-node=4",
        "node 4: unreachable on 16 of 16 paths",
    );
    assert_one_fault(
        "--torus 3x3 --fault delay=4:20000 --size 256K",
        "node 4: latency",
    );
    assert_one_fault(
        "--torus 2 --fault corrupt-byte=1",
        "direction 0 -> 1: corrupt: damaged data",
    );
}

#[test]
fn limits_and_a_baseline_fail_an_even_torus() {
    assert_one_fault("--torus 2x2 --min-bw 4Gb/s", "cluster: bandwidth 39");
    assert_one_fault("--torus 2x2 --max-lat 1us", "cluster: latency 1.");
    assert_one_fault("--torus 2x2 --port-rate 500MB/s", "cluster: bandwidth");
    let directory = tempfile::tempdir().unwrap();
    let run = |options| run(directory.path(), 1, options);
    assert_eq!(run("--torus 2x2 --json=old --repeat 2").0, 0);
    assert_eq!(run("--torus 2x2 --baseline old").0, 0);
    let (status, report, _) = run("--torus 2x2 --baseline old --model link-rate=300000000");
    assert!(
        status == 1 && report.contains("under 80% of the baseline's"),
        "{report}"
    );
    let (status, _, errors) = run("--torus 2x2 --baseline old --size 4K");
    assert!(status == 2 && errors.contains("--size 65536"), "{errors}");
    let (status, report, _) = run("--torus 3 --baseline old");
    assert!(
        status == 1 && report.contains("node 3: missing"),
        "{report}"
    );

    let old = fs::read(directory.path().join("old")).unwrap();
    for (options, status) in [
        ("--model link-rate=300000000", 1),
        ("--sample 1", 2),
        ("--sample 1 --repeat 2", 2),
    ] {
        let options = format!("--torus 2x2 --baseline old --json=old {options}");
        assert_eq!(
            self::run(directory.path(), 1, &options).0,
            status,
            "{options}"
        );
        assert_eq!(
            fs::read(directory.path().join("old")).unwrap(),
            old,
            "{options}"
        );
    }
}

#[test]
fn a_directory_holds_each_port_to_its_healthy_nights() {
    let directory = tempfile::tempdir().unwrap();
    let night = |number: u32, options: &str| {
        let options = format!("--baseline . --json=night{number} {options}");
        let (status, report, errors) = run(directory.path(), 1, &options);
        assert_eq!(errors, "");
        (status, report)
    };
    let (status, report) = night(1, "--torus 4x3");
    assert!(
        status == 0 && report.contains("the baseline has no sweep over"),
        "{report}"
    );
    // Hosts may be absent, and other files may lie about.
    fs::write(directory.path().join("notes"), "junk").unwrap();
    let (status, report) = night(2, "--torus 3x3");
    assert!(
        status == 0 && report.contains("a past in 1 sweep"),
        "{report}"
    );
    // All ports agree with each other and with their rate, and bad nights never become the standard.
    for number in 3..8 {
        let (status, report) = night(number, "--torus 2x2 --model link-rate=200000000");
        assert!(
            status == 1 && report.contains("under 80% of earlier sweeps' 39"),
            "{report}"
        );
    }
    assert_eq!(night(8, "--torus 4x3").0, 0);
}

#[test]
fn scripts_get_one_line_or_the_hosts_to_drain() {
    let directory = tempfile::tempdir().unwrap();
    let dead = "--torus 3x3 --fault dead-node=4 --fault dead-node=5";
    for (options, status, start) in [
        ("--quiet --torus 2x2", 0, "pass: no fault in 6 pairs\n"),
        (
            &format!("--quiet {dead}"),
            1,
            "fail: 2 faults: node 4: unreachable",
        ),
        (
            "--quiet --torus 2 --json=/dev/full",
            3,
            "unfinished: cannot write",
        ),
        (&format!("--drain-list {dead}"), 1, "[4-5]\n"),
        ("--drain-list --torus 2x2", 0, ""),
        // No one host is to blame for a link.
        ("--drain-list --torus 3x2 --fault slow-link=1-2", 1, ""),
        ("--drain-list --torus 2 --json=/dev/full", 3, ""),
    ] {
        let (found, output, _) = run(directory.path(), 1, options);
        let lines = usize::from(!start.is_empty());
        assert_eq!(
            (found, output.lines().count()),
            (status, lines),
            "{options}"
        );
        assert!(output.starts_with(start), "{options}: {output}");
    }
    assert_eq!(run(directory.path(), 1, "--torus 2 --json=/dev/full").0, 1);
}

#[test]
fn the_report_has_the_coverage_the_map_and_the_switch() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(
        directory.path().join("groups"),
        "[0-1] a\n[2-3] b\n[4-5] c\n",
    )
    .unwrap();
    let options = "--torus 6 --groups groups --fault dead-node=2 --fault dead-node=3";
    let (_, report, errors) = run(directory.path(), 1, options);
    assert_eq!(errors, "");
    for part in [
        "15 of 15 pairs (100%)",
        " 1 .   X X o .\n",
        "switch b: unreachable",
    ] {
        assert!(report.contains(part), "{report}");
    }
    let (_, report, _) = run(directory.path(), 1, "--torus 6 --sample 2");
    assert!(report.contains("6 of 15 pairs (40%)"), "{report}");
}

#[test]
fn real_ranks_measure_every_direction_on_the_transport_asked_for() {
    for (options, transport) in [("", "shm"), ("--transport tcp", "tcp")] {
        let (record, sweep) = record(3, &format!("--duration 0.01 {options}"));
        assert_eq!(
            (record.transport.name.as_str(), record.ranks.len()),
            (transport, 3)
        );
        assert_eq!(sweep.verdict, "pass: no fault in 3 pairs");
        for matrix in [&sweep.rails[0].bandwidth, &sweep.rails[0].latency] {
            assert_eq!(matrix.values().filter(|it| it.2 > 0.0).count(), 6);
        }
        assert!(record.notes[0].contains("one node"));
        assert!(["shm", "lo"].contains(&record.settings["ports"].as_str()));
    }
}

#[test]
fn every_rank_makes_every_run_although_a_fault_was_found() {
    let directory = tempfile::tempdir().unwrap();
    let options = "--duration 0.01 --min-bw 1000TB/s --repeat 2 --json=records";
    let (status, _, errors) = run(directory.path(), 2, options);
    let records = fs::read_to_string(directory.path().join("records")).unwrap();
    assert_eq!((status, records.lines().count()), (1, 2), "{errors}");
    assert_eq!(
        fs::read_dir(&directory).unwrap().count(),
        1,
        "no partial one"
    );
}

/// Signals a rank of a sweep once its first round is saved, and returns the report.
fn cut_short(rank: u32, signal: Signal, options: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    fs::write(path("run.json"), "{ an earlier sweep }").unwrap();
    let mut job = Command::new(DEVMPI);
    let script = r#"echo $$ >$PMI_RANK; exec "$0" sweep --duration 0.85 --json=run.json $1"#;
    job.args(["run", "-n", "5", "sh", "-c", script, DEVMPI, options]);
    let job = job
        .current_dir(&directory)
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let (job, began) = (job.spawn().unwrap(), Instant::now());
    while !path("run.partial.json").exists() {
        assert!(began.elapsed().as_secs() < 120, "nothing was saved");
        std::thread::sleep(Duration::from_millis(10));
    }
    let process = fs::read_to_string(path(&rank.to_string())).unwrap();
    kill(Pid::from_raw(process.trim().parse().unwrap()), signal).unwrap();
    let output = job.wait_with_output().unwrap();
    assert!(!output.status.success());

    let sweep = Record::load(&path("run.partial.json"))
        .unwrap()
        .sweep
        .unwrap();
    assert!((0.1..1.0).contains(&sweep.coverage));
    assert_eq!(sweep.faults[0].text, "cluster: the sweep did not finish");
    assert_eq!(fs::read(path("run.json")).unwrap(), b"{ an earlier sweep }");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_sweep_that_is_interrupted_or_loses_a_rank_keeps_what_it_measured() {
    for (rank, signal) in [(0, Signal::SIGINT), (2, Signal::SIGKILL)] {
        let report = cut_short(rank, signal, "");
        for part in ["bandwidth: worst", "cluster: the sweep did not finish"] {
            assert!(report.contains(part), "{signal}: {report}");
        }
    }
    let line = cut_short(2, Signal::SIGKILL, "--quiet");
    assert!(
        line.starts_with("unfinished: ") && line.lines().count() == 1,
        "{line}"
    );
}

#[test]
fn a_transport_that_no_node_has_is_a_fault_and_is_not_replaced() {
    let (_, sweep) = record(2, "--card no_such_card");
    assert!(
        sweep.faults[0]
            .text
            .starts_with("cluster: no node can use verbs")
    );
    assert_eq!(sweep.coverage, 0.0);
}

#[test]
fn bad_input_is_refused_in_one_line_before_any_test() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("junk"), "{").unwrap();
    for (ranks, options, cause) in [
        (1, "", "two ranks"),
        (1, "--min-bw 100", "unit"),
        (1, "--max-lat 2", "unit"),
        (1, "--torus 2 --size 0", "--size"),
        (1, "--torus 2 --quiet --json", "--json=FILE"),
        (1, "--torus 2 --quiet --drain-list", "cannot be used with"),
        (1, "--torus 64x64x64", "at most 131072 nodes"),
        (1, "--torus 2 --transport tcp", "do not apply"),
        (1, "--torus 2 --json=absent/record", "cannot write"),
        (1, "--torus 2 --baseline junk", "not a result record"),
        (2, "--groups junk", "no line has the host"),
    ] {
        let (status, results, errors) = run(directory.path(), ranks, options);
        assert_eq!((status, results.as_str()), (2, ""), "{options}: {errors}");
        assert!(errors.lines().next().unwrap().contains(cause), "{errors}");
    }
}

#[test]
fn a_closed_pipe_still_leaves_the_record() {
    let directory = tempfile::tempdir().unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = command(directory.path(), 1, "--torus 2 --json=record");
    let output = command
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
    assert!(
        Record::load(&directory.path().join("record"))
            .unwrap()
            .sweep
            .is_some()
    );
}
