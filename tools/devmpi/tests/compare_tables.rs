//! `devmpi compare` reads every row of each tool's tables, or says why not.

mod results_support;

use results_support::{Desk, Said, compare_text, runs, sample};

fn compare(old: &str, new: &str) -> Said {
    compare_text(sample(old), sample(new))
}

/// Compares a sample with a copy in which `from` has become `to`.
fn edited(name: &str, from: &str, to: &str) -> Said {
    let text = sample(name);
    assert!(text.contains(from), "{from}");
    compare_text(&text, text.replace(from, to))
}

#[test]
fn each_tools_rows_have_their_printed_values() {
    let expected: [(&str, &[&str]); 15] = [
        ("barrier-alone", &["0 3.000 us"]),
        ("timestamp-tag-output", &["4 10.00 us", "8 11.00 us"]),
        ("netpipe5-saved", &["1024 512.0 MB/s", "2048 819.3 MB/s"]),
        (
            "netpipe5-printed",
            &["8 16.00 MB/s", "65536 1.049 GB/s", "1048576 1.049 GB/s"],
        ),
        ("imb-pingpong", &["1024 2.000 us", "2048 2.500 us"]),
        (
            "imb-suite",
            &[
                "1024 12.00 us",
                "ranks: 4], latency",
                "1024 14.00 us",
                "1024 1.024 GB/s",
                "0 500.0 ns",
                "0 15.00 us",
            ],
        ),
        ("out-json-latency", &["send_lat, latency", "64 1.500 us"]),
        (
            "out-json-bandwidth",
            &["write_bw, bandwidth", "65536 1.049 GB/s"],
        ),
        (
            "nccl",
            &[
                "1024 20.00 us",
                "1024 21.00 us",
                "2048 22.00 us",
                "2048 23.00 us",
            ],
        ),
        ("nccl-old", &["1024 20.00 us", "1024 21.00 us"]),
        ("ucx-stream", &["65536 1.049 GB/s"]),
        ("ucx-old", &["65536 62.50 us"]),
        (
            "osu-varied-window",
            &[
                "window 4, bandwidth",
                "64 128.0 MB/s 128.0 MB/s 1.000",
                "128 64.00 MB/s",
            ],
        ),
        (
            "osu-modes",
            &[
                "4 21.00 us",
                "4 10.50 us",
                "0 22.00 us",
                "0 11.50 us",
                "4 23.00 us",
                "4 24.00 us",
            ],
        ),
        (
            "osu-modes",
            &[
                "4 25.00 MB/s",
                "4 26.00 us",
                "0 27.00 us",
                "0 28.00 us",
                "4 29.00 MB/s",
                "0 300.0 ms",
            ],
        ),
    ];
    for (name, rows) in expected {
        let said = compare(name, name);
        let tables = said.expect(0, rows).out.lines();
        let mut rows = tables.filter(|line| line.ends_with(" same"));
        assert!(rows.all(|row| row.ends_with(" 1, 1 same")), "{said:?}");
    }
    let csv = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n\
               32000,60.000,41.667,62.500,1500.00,1000.00,24000,16000\n";
    compare_text(sample("ucx-stream"), csv).expect(0, &["65536 1.049 GB/s 1.049 GB/s"]);
    edited("out-json-bandwidth", "8.39", "1000.00").expect(0, &["1.049 GB/s 1.049 GB/s"]);
}

#[test]
fn a_regression_is_found_in_any_row_of_any_table() {
    compare("label-inside-row-old", "label-inside-row-new")
        .expect(1, &["8 11.00 us 110.0 us", "16 12.00 us 120.0 us"]);
    compare("suite-old", "suite-new")
        .expect(1, &["barrier latency, latency at 0 bytes is 9900.0%"]);
    edited("barrier-alone", "3.00", "30.00").expect(1, &[]);
    edited("nccl", "23.00", "46.00").expect(1, &["in-place, latency at 2048 bytes is 100.0%"]);
    edited("osu-modes", "24.00", "48.00").expect(1, &["[datatype: MPI_FLOAT], latency at 4"]);
    edited("osu-modes", "28.00\n\n", "56.00\n\n").expect(1, &["shmem_int_swap"]);
    let srun = |time| format!("0: # Size Latency (us)\n0: 8    0:    {time}0: \n");
    compare_text(srun("1.00 "), srun("2.00 ")).expect(1, &[]);
}

#[test]
fn a_table_beside_a_record_is_read_too() {
    let log = |name| runs(&[1e9], 0.0)[0].to_json() + "\n" + &sample(name);
    compare_text(log("suite-old"), log("suite-new")).expect(1, &["send_bw, bandwidth"]);
}

#[test]
fn the_tables_of_hosts_that_print_at_once_stay_apart() {
    let mixed = |second: &str| {
        let (first, mut log) = (sample("osu-latency"), String::new());
        for (a, b) in first.lines().zip(first.replace("62.50", second).lines()) {
            log += &format!("node1: {a}\nnode2: {b}\n");
        }
        log
    };
    compare_text(mixed("62.51"), mixed("250.00")).expect(1, &["62.50 us 125.0 us 2.000", " 2, 2 "]);
}

#[test]
fn a_mean_is_never_compared_with_a_median() {
    compare("duration-mean-only", "duration-mean-and-median").expect(1, &["2 20.00 us 40.00 us"]);
    compare("osu-latency", "perftest-latency")
        .expect(0, &["62.50 us 65.00 us", "means are compared"]);
    compare("perftest-latency-old", "perftest-latency").expect(0, &["131072 62.50 us 62.50 us"]);
    compare("osu-latency", "perftest-latency-old").expect(3, &["another only a median"]);
}

#[test]
fn an_interval_in_which_nothing_moved_counts_and_never_passes() {
    compare("infinite-old", "infinite-link-dies").expect(1, &["is 75.0% worse", "no data moved"]);
    let old = sample("infinite-old");
    let row = old.lines().last().unwrap().to_owned() + "\n";
    let stalled = old.clone() + &row.repeat(99) + " 65536 0 0.00 0.00 0.000000\n";
    compare_text(&old, stalled).expect(3, &["no data moved"]);

    let mut soak = runs(&[1e9], 0.0).remove(0);
    let mut interval = runs(&[0.0], 0.0).remove(0).points.remove(0);
    interval.settings.insert("interval".into(), "7".into());
    let healthy = soak.to_json();
    soak.points.push(interval);
    compare_text(healthy, soak.to_json()).expect(3, &["no data moved"]);
}

#[test]
fn tables_that_differ_in_a_condition_are_different_tests() {
    compare("pairs-1", "pairs-16").expect(3, &["rate: changed pairs: old 1; new 16"]);
    for (name, from, to) in [
        ("pairs-1", "size: 64", "size: 2"),
        ("osu-bw", "MPI_CHAR", "MPI_INT"),
        ("osu-bw", "MPI Bandwidth", "MPI Bi-Directional Bandwidth"),
        ("osu-latency", "MPI Latency", "MPI Broadcast Latency"),
        ("osu-modes", "threads: 2", "threads: 4"),
        ("imb-pingpong", "= 2", "= 8"),
        ("nccl", "float", "half"),
        ("nccl", "Rank  1", "Rank  7"),
        ("nccl", "all_reduce", "all_gather"),
        ("perftest-new", "qps   : 1", "qps   : 4"),
        ("perftest-new", "RDMA_Write", "RDMA_Read"),
        (
            "netpipe-printed",
            "Now",
            "Passing data in both directions simultaneously.\nNow",
        ),
    ] {
        edited(name, from, to).expect(3, &["cannot pass"]);
    }
    let both = sample("pairs-1") + &sample("pairs-16");
    let slower = both.replace("240.00       30000000.00", "120.00       15000000.00");
    compare_text(&both, slower).expect(1, &["[pairs: 16], bandwidth at 8 bytes is 50.0% worse"]);
}

#[test]
fn a_damaged_line_inside_a_table_is_refused() {
    for (name, from, to, line, cause) in [
        ("suite-old", "8   ", "oops8 ", 4, ""),
        ("suite-old", "8   ", "<0> 8 ", 4, "3 values stand under 2"),
        ("suite-old", "11.00", "11.00 oops", 4, "3 values"),
        ("suite-old", "11.00", "", 4, "1 values"),
        (
            "suite-old",
            "11.00",
            "11.00Warning",
            4,
            "not a measured value",
        ),
        ("suite-old", "8   ", "2   ", 4, "out of order"),
        (
            "suite-old",
            "8   ",
            "took 1.5\n8   ",
            4,
            "not one of its rows",
        ),
        ("suite-old", "3.00\n", "3.00\n300.00\n", 9, "out of order"),
        (
            "osu-latency",
            "131072                 62.50\n",
            "131072 6",
            4,
            "cut short",
        ),
        ("osu-modes", "Pass", "Fail", 6, "the run failed"),
        (
            "imb-suite",
            "170.67         0.00",
            "170.67 3.00",
            8,
            "check failed",
        ),
        ("nccl", "0.09      0", "0.09     12", 13, "check failed"),
        ("nccl", "0 OK", "1 FAILED", 14, "the run failed"),
        ("ucx-stream", "16000", "", 7, "7 values"),
        (
            "netpipe5-printed",
            "62.500 usecs",
            "62.500 usecs   3 failures",
            5,
            "the run failed",
        ),
        (
            "netpipe-printed",
            "8000.00 Mbps in      62.50 usec",
            "",
            3,
            "cut short",
        ),
        ("netpipe-bits", "8000.000000", "", 1, "not one of its rows"),
        (
            "netpipe5-saved",
            "6.400",
            "about 6.400",
            2,
            "not one of its rows",
        ),
        ("out-json-bandwidth", "8.39", "500.00", 1, "ambiguous"),
        ("out-json-latency", "},\n}", "", 1, "cut short"),
    ] {
        edited(name, from, to).expect(2, &[&format!("\"new\": line {line}: "), cause]);
    }
}

#[test]
fn a_table_that_is_not_understood_never_passes() {
    for (more, problem) in [
        (
            "# OSU MPI Novel Test v9\n# Length Jitter\n8 1.25\n",
            "line 15: a table is not understood",
        ),
        (
            "bytes seconds\n8 1.25\n16 1.50\n",
            "line 15: a table is not understood",
        ),
        (
            "# OSU MPI Gather Latency Test v7.4\n",
            "line 13: osu mpi gather latency has no result",
        ),
    ] {
        let log = sample("perftest-gbits") + more;
        compare_text(&log, &log).expect(3, &[problem]);
    }
    let log = sample("imb-pingpong") + "4096 time-out.; Time limit is over\n";
    compare_text(&log, &log).expect(3, &["line 6: IMB could not measure a size"]);
    let log = sample("osu-bw") + &sample("ucx-stream").replace("Final:", "[thread 0]");
    compare_text(&log, &log).expect(3, &["ucx has no result"]);
}

#[test]
fn a_run_that_dies_before_its_first_row_is_not_hidden_by_the_others() {
    for (name, first_row) in [
        ("osu-bw", "65536"),
        ("imb-pingpong", "  1024"),
        ("nccl", "  1024"),
        ("ucx-stream", "[thread"),
    ] {
        let whole = sample(name);
        let dead = whole.split_once(first_row).unwrap().0.to_owned() + "\n";
        for log in [format!("{whole}{dead}"), format!("{dead}{whole}")] {
            compare_text(&whole, log).expect(3, &["has no result"]);
        }
    }
}

#[test]
fn the_last_line_names_the_worst_regression() {
    let old = sample("osu-bw") + &sample("osu-latency");
    let new = old.replace("1048.58", "104.86").replace("62.50", "125.00");
    let said = compare_text(old, new);
    let last = said.expect(1, &[]).out.lines().last().unwrap();
    assert!(
        last.ends_with("bandwidth at 65536 bytes is 90.0% worse"),
        "{last}"
    );
}

#[test]
fn our_own_out_json_agrees_with_the_record() {
    let desk = Desk::new();
    for tool in [
        "write_bw -a",
        "send_bw --report_gbits -b -l 2 -q 2",
        "read_lat -a",
    ] {
        let options = "-n 6 --local --transport torus --json=record --out_json";
        desk.devmpi(&format!("{tool} {options}")).expect(0, &[]);
        // perftest's JSON has no field that says so.
        let record = desk
            .read("record")
            .replace("\"simulated\":true", "\"simulated\":false");
        desk.write("measured", record);
        desk.devmpi("compare measured perftest_out.json --noise 0 --tolerance 1")
            .expect(0, &["\nsame: "]);
    }
}
