//! The perftest family's options and reports.

mod perftest_support;

use measure::record::{Record, Unit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use perftest_support::*;
use std::io::{BufRead, BufReader};
use std::time::Duration;

#[test]
fn every_test_passes_its_check_on_every_transport_and_connection() {
    for transport in ["shm", "tcp", "torus"] {
        for (test, size) in [
            ("send_bw -b -q 2", 20_000),
            ("send_bw -c UC --reversed", 20_000),
            ("send_bw -c UD -e", 1000),
            ("send_bw -g -q 3", 1000),
            ("send_lat -e", 200_000),
            ("send_lat -c UD", 1000),
            ("write_bw -b -l 4", 200_000),
            ("write_bw -c UC -b -r 5", 1000),
            ("write_lat -c UC --reversed", 1000),
            ("read_bw -b -o 2", 200_000),
            ("read_lat -e", 1000),
        ] {
            let line = format!("{test} -s {size} -n 12 --local --transport {transport} --check");
            let ended = run(&line).passed();
            ended.printed(&format!("Transport type : {transport}\n"));
            let iterations = if test.contains("-q 2") { 24 } else { 12 };
            assert_eq!(
                ended.rows()[0][..2],
                [size, iterations].map(f64::from),
                "{line}"
            );
        }
    }
}

#[test]
fn writes_and_reads_work_unannounced_at_every_size() {
    for test in [
        "write_bw",
        "write_lat",
        "read_lat --transport tcp",
        "write_bw -c UC",
    ] {
        let sizes = column(&run(&format!("{test} --local -a -n 3")).passed().rows(), 0);
        assert!(sizes.into_iter().eq((1..=23).map(|power| 1 << power)));
    }
}

#[test]
fn the_defaults_and_columns_are_perftests() {
    let bandwidth =
        "\n #bytes     #iterations    BW peak[MiB/sec]    BW average[MiB/sec]   MsgRate[Mpps]\n";
    let latency = "\n #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    \
                   t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] \n";
    for (test, columns, start) in [
        ("send_bw", bandwidth, " 65536      1000             "),
        ("write_bw", bandwidth, " 65536      5000             "),
        ("read_lat", latency, " 2       1000          "),
    ] {
        let ended = run(&format!("{test} --local")).passed();
        ended.printed(&format!("{}{columns}{start}", "-".repeat(87)));
        ended.printed("Transport type : shm\n").printed("one node");
        assert!(ended.output.ends_with(&format!("\n{}\n", "-".repeat(87))));
    }
}

#[test]
fn bandwidth_is_in_the_unit_asked_for() {
    let row = |options: &str| {
        let ended = run(&format!("write_bw {MODEL} -n 200 -s 16K {options}")).passed();
        ended.rows().remove(0)
    };
    let mebibytes = row("");
    assert_near(mebibytes[2], 953.67);
    assert_near(mebibytes[3], 953.67);
    assert_near(mebibytes[4], 1e3 / 16384.0);
    assert_near(row("--report_gbit")[3], 8.0);
    assert_near(row("--report_gbits --output=bandwidth")[0], 8.0);
    assert_near(row("--output message_rate")[0], 1e3 / 16384.0);
    assert_eq!(row("-N")[2], 0.0);
}

#[test]
fn both_directions_are_summed_and_can_be_shown() {
    let ended = run(&format!("send_bw {MODEL} -n 300 -s 64K -b --report-both")).passed();
    ended
        .printed(" Local results: \n")
        .printed(" Remote results: \n")
        .printed("simulated");
    for (row, expected) in ended.rows().iter().zip([2.0, 1.0, 1.0]) {
        assert_near(row[3], expected * 953.67);
    }
}

#[test]
fn latency_lists_every_sample() {
    let ended = run("send_lat --local -n 50 -U -H").passed();
    let samples = ended
        .output
        .lines()
        .filter_map(|line| line.split_once(", ")?.1.parse().ok());
    let mut samples: Vec<f64> = samples.collect();
    let (unsorted, sorted) = samples.split_at_mut(50);
    unsorted.sort_by(f64::total_cmp);
    assert_eq!(unsorted, sorted);
    let row = ended.rows().remove(0);
    for (column, sample) in [(2, 0), (3, 49), (4, 24), (8, 49)] {
        assert!(
            (row[column] - sorted[sample]).abs() < 0.011,
            "{}",
            ended.output
        );
    }
}

#[test]
fn a_duration_has_perftests_columns_and_then_percentiles() {
    let ended = run(&format!("write_lat {MODEL} -D 0.02")).passed();
    ended.printed(" #bytes        #iterations       t_avg[usec]    tps average    t_min[usec]");
    let expected = [2.0, 1000.0, 5.0, 100_000.0, 5.0, 5.0, 5.0, 5.0, 5.0];
    let row = ended.rows().remove(0);
    assert_eq!(row.len(), expected.len());
    row.into_iter()
        .zip(expected)
        .for_each(|(found, it)| assert_near(found, it));
    assert_near(
        run(&format!("read_lat {MODEL} --output=latency"))
            .passed()
            .rows()[0][0],
        10.0,
    );
}

#[test]
fn a_size_measures_the_same_alone_and_in_a_sweep() {
    let sweep = run(&format!("send_bw {MODEL} -c UD -n 300 -a"))
        .passed()
        .rows();
    assert_eq!(column(&sweep, 0).last(), Some(&4096));
    let alone = run(&format!("send_bw {MODEL} -c UD -n 300 -s 64"))
        .passed()
        .rows();
    assert_eq!(alone[0], sweep[5]);
}

#[test]
fn ud_sizes_are_cut_to_the_mtu() {
    let default = run("send_bw --local -c UD -n 5 -m 512").passed();
    assert_eq!((default.rows()[0][0], &*default.errors), (512.0, ""));
    let asked = run("send_lat --local -c UD -n 5 -s 5000").passed();
    assert_eq!(asked.rows()[0][0], 4096.0);
    assert!(asked.errors.contains("at most one MTU"));
}

#[test]
fn an_unreliable_peak_is_of_messages_that_arrived() {
    for test in [
        "send_bw -c UC",
        "send_bw -c UD",
        "send_bw -g -q 2",
        "write_bw -c UC",
    ] {
        let ended = run(&format!("{test} {MODEL} -s 4K -n 2000")).passed();
        assert_near(ended.rows()[0][2], 953.67);
    }
}

#[test]
fn the_peak_is_never_below_the_average() {
    for transport in ["torus", "shm", "tcp"] {
        for test in ["write_bw", "read_bw -b", "send_bw -c UD", "send_bw -g -q 2"] {
            let line = format!("{test} --local --transport {transport} -D 0.05");
            let row = run(&line).passed().rows().remove(0);
            assert!(row[2] >= row[3] && row[3] > 0.0, "{line}: {row:?}");
        }
    }
}

#[test]
fn a_stall_shows_as_the_worst_interval_and_leaves_the_columns_alone() {
    let mut running = start("write_bw --local -D 3 -f 0 --out_json --json=record.json");
    let child = running.child.as_mut().unwrap();
    let pid = Pid::from_raw(child.id() as i32);
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    lines.find(|line| line.as_ref().unwrap().contains("#bytes"));
    for signal in [Signal::SIGSTOP, Signal::SIGCONT] {
        std::thread::sleep(Duration::from_secs(1));
        kill(pid, signal).unwrap();
    }
    let ended = running.finish().passed();
    assert_eq!(ended.rows()[0].len(), 5);
    let (_, said) = ended.errors.split_once("worst interval was ").unwrap();
    assert!(said[..4].parse::<f64>().unwrap() >= 0.99, "{said}");
    assert!(ended.file("perftest_out.json").contains("BW_worst"));
    let point = ended.record("record.json").points.remove(0);
    let rate = |name| point.value(name, Unit::BytesPerSecond).unwrap();
    assert!(rate("bandwidth_worst") < rate("bandwidth") / 2.0);
}

#[test]
fn every_size_reaches_every_file() {
    let files = "--out_json --json=record.json --plot plot.svg";
    let ended = run(&format!("send_lat {MODEL} -c UD -a -n 5 {files}")).passed();
    let report = ended.file("perftest_out.json");
    assert!(report.contains(r#""Connection_type": "UD""#) && report.contains(r#""results": ["#));
    assert_eq!(report.matches(r#""percentile_99.9": "#).count(), 12);
    let record = ended.record("record.json");
    assert!(record.simulated && record.points.len() == 12);
    assert_near(
        record.points[0]
            .value("latency", Unit::Nanoseconds)
            .unwrap(),
        5000.0,
    );
    let plot = ended.file("plot.svg");
    assert!(
        ["<svg", "send_lat on torus", "4 KiB", "<polyline"]
            .iter()
            .all(|it| plot.contains(it))
    );

    let one = run("read_bw --local -n 5 --json --out_json --out_json_file=one.json").passed();
    assert_eq!(
        Record::from_json(one.output.as_bytes()).unwrap().tool,
        "read_bw"
    );
    let report = one.file("one.json");
    assert!(report.contains(r#""results": {"#));
    let keys = [
        "MsgSize",
        "n_iterations",
        "BW_peak",
        "BW_average",
        "MsgRate",
    ];
    assert!(
        keys.iter()
            .all(|key| report.contains(&format!("{key:?}: ")))
    );
}

#[test]
fn every_tool_can_be_run_repeatedly() {
    for tool in ["send_lat -n 5", "dtest -W -B 5", "netpipe -quick -end 0"] {
        let ended = run(&format!("{tool} --local --repeat 2 --json=records")).passed();
        assert_eq!(ended.file("records").lines().count(), 2);
    }
}

#[test]
fn a_run_fails_unless_some_size_reaches_each_limit() {
    let sweep = |limit: &str| run(&format!("send_bw {MODEL} -c UD -a -n 100 {limit}"));
    // Only the long sizes have this bandwidth, and only the short ones this rate.
    sweep("--report_gbits -w 1 -y 0.3").passed();
    let slow = sweep("--report_gbits -w 8.1");
    slow.failed(1, &["no size reached --limit_bw 8.1"]);
    assert_eq!(slow.rows().len(), 12);
    sweep("-w 1 -y 1000").failed(1, &["--limit_msgrate"]);
}

#[test]
fn perftests_other_options_are_accepted_in_any_order() {
    let options = "-F -t 16 -r 8 -Q 4 -I 0 -u 20 -S 3 --tclass=106 -T 106 --pkey_index 0 -x 1 -i 1 \
                   -p 19000 --perform_warm_up -n 9 -n 7 --local -c rc";
    let ended = run(&format!("send_bw {options}")).passed();
    ended
        .printed("TX depth        : 16\n")
        .printed("CQ Moderation   : 4\n");
    assert_eq!(ended.rows()[0][1], 7.0);
    run("send_bw -V").passed().printed("Version: ");
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    for (line, words) in [
        ("read_bw -c UC", "UC has no reads"),
        ("write_lat -c UD", "UD has no writes"),
        ("write_bw -g", "--mcg"),
        ("atomic_bw -c UC", "UC has no atomics"),
        ("atomic_lat -s 16", "8 bytes"),
        ("send_bw -A CMP_AND_SWAP", "--atomic_type"),
        ("write_bw --use-srq", "--use-srq"),
        ("send_lat -O", "--dualport"),
        ("send_bw --burst_size 4", "--rate_limit"),
        ("send_lat -b", "--bidirectional"),
        ("send_lat -H -D 1", "-H"),
        ("send_lat --output bandwidth", "--output"),
        ("send_bw -s 0", "at least 1"),
        ("send_bw -s 1X", "--size"),
        ("send_bw -D 2 -f 1", "--margin"),
        ("send_bw -m 1000", "--mtu"),
        ("send_bw --plot missing/plot.svg", "missing/plot.svg"),
        ("send_bw --model bgq", "--transport torus"),
        ("send_bw --key-file key", "--key-file"),
        ("send_bw localhost", "--local"),
    ] {
        run(&format!("{line} --local")).failed(2, &[words]);
    }
    run("send_bw --local -t 4 -l 5").failed(1, &["--post_list"]);
    run("send_bw --local --pkey_index 1").failed(1, &["shm", "partition"]);
    run("send_lat --local -n 99999999999999").failed(1, &["the test needs"]);
}

#[test]
fn an_endless_run_reports_until_its_reader_leaves() {
    let mut running = start("write_bw --local --run_infinitely -D 0.02 --output=bandwidth");
    let output = running.child.as_mut().unwrap().stdout.take().unwrap();
    for line in BufReader::new(output).lines().take(3) {
        assert!(line.unwrap().parse::<f64>().unwrap() > 0.0);
    }
    running.finish().passed();
}

#[test]
fn links_answer_to_the_originals_names() {
    let directory = tempfile::tempdir().unwrap();
    for (name, options, words) in [
        ("ib_read_lat", "--local -n 5", "RDMA_Read Latency Test"),
        ("dtest", "--local -W -B 5", "PASSED"),
        ("netpipe", "-local -quick -end 1", "Now starting main loop"),
    ] {
        let link = directory.path().join(name);
        std::os::unix::fs::symlink(DEVMPI, &link).unwrap();
        start_as(link, options).finish().passed().printed(words);
    }
}
