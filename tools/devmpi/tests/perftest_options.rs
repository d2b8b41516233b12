//! The atomic tests, and the options that vendors' guides use.

mod perftest_support;

use perftest_support::*;

#[test]
fn both_atomics_run_on_every_transport() {
    for transport in ["shm", "tcp", "torus"] {
        for operation in ["FETCH_AND_ADD", "CMP_AND_SWAP"] {
            let options = format!("--local --transport {transport} -A {operation} -n 300");
            let stream = run(&format!("atomic_bw {options} -b -q 2 -l 4")).passed();
            stream.printed(&format!("Atomic {operation} Bidirectional"));
            assert_eq!(stream.rows()[0][..2], [8.0, 600.0]);
            let latency = run(&format!("atomic_lat {options}")).passed();
            assert_eq!(latency.rows()[0][..2], [8.0, 300.0]);
        }
    }
}

#[test]
fn an_atomic_tests_record_compares_with_the_report_of_its_operation_only() {
    let measure =
        |options| run(&format!("atomic_bw --local -n 50 --json=record {options}")).passed();
    let (add, swap) = (measure(""), measure("-A CMP_AND_SWAP"));
    let report = add.directory.path().join("report");
    std::fs::write(&report, &add.output).unwrap();
    for (ended, differs) in [(&add, false), (&swap, true)] {
        let record = ended.directory.path().join("record");
        let compared = run(&format!(
            "compare {} {}",
            report.display(),
            record.display()
        ));
        compared.printed("atomic_fetch_and_add_bw");
        assert_eq!(compared.output.contains("different tests"), differs);
    }
}

#[test]
fn an_atomic_takes_a_whole_round_trip() {
    let ended = run(&format!("atomic_lat {MODEL} -n 20")).passed();
    assert_near(ended.rows()[0][5], 10.0);
}

#[test]
fn a_rate_limit_is_kept_in_each_unit() {
    // Each is 1,000 messages a second.
    for limit in ["0.032768", "3.90625 --rate_units M", "1000 --rate_units p"] {
        for shape in [
            "-n 1000",
            "-n 500 -q 2 --burst_size 10",
            "-n 1000 -l 8 -c UC",
        ] {
            let line = format!("write_bw {MODEL} -s 4096 {shape} --rate_limit {limit}");
            assert_near(run(&line).passed().rows()[0][4], 0.001);
        }
    }
    let real = run("send_bw --local -s 64 -n 100 --rate_limit 2000 --rate_units p -e").passed();
    assert!(real.rows()[0][4] <= 0.002);
}

#[test]
fn a_timed_run_keeps_a_limit_at_which_a_full_queue_would_outlast_it() {
    let limit = "--rate_limit 100 --rate_units p";
    let ended = run(&format!("write_bw {MODEL} -s 4096 -D 1 {limit}")).passed();
    assert_near(ended.rows()[0][4], 0.0001);
    assert_eq!(ended.errors, "");
}

#[test]
fn the_minimum_bandwidth_is_that_of_the_slowest_window() {
    // A message takes 10 µs, and the first window also holds two round trips of as much.
    for (window, gigabits) in [(1, 8.0 / 3.0), (8, 8.0 * 0.8), (1000, 8.0 / 1.02)] {
        let options = format!("-s 10000 -n 100 --report_gbits --report-min-bw {window} --out_json");
        let ended = run(&format!("write_bw {MODEL} {options}")).passed();
        ended.printed("MsgRate[Mpps]       BW min[Gb/sec]\n");
        assert_near(ended.rows()[0][5], gigabits);
        assert!(ended.file("perftest_out.json").contains("\"BW_min\""));
    }
}

#[test]
fn a_timed_run_can_report_how_busy_the_processors_were() {
    for (test, columns) in [("send_bw", 6), ("send_lat", 10)] {
        let ended = run(&format!("{test} --local -D 0.2 --cpu_util")).passed();
        let row = &ended.printed("    CPU_Util[%]\n").rows()[0];
        assert_eq!(row.len(), columns);
        assert!((0.0..=100.0).contains(&row[columns - 1]));
    }
}

#[test]
fn the_heading_names_the_peer_and_has_an_address_for_each_queue_pair() {
    let ended = run("send_bw --local -n 5 -q 2").passed();
    ended.printed(" Peer            : devmpi\n");
    ended.printed(" local address: LID 0000 QPN 0x0001 PSN 000000\n remote address: LID");
}

#[test]
fn a_cards_features_are_refused_without_a_card() {
    for (option, words) in [
        ("--use-srq", "shared receive queue"),
        ("--odp", "on-demand paging"),
        ("--ipv6", "IPv6 GID"),
        ("-O", "--dualport"),
    ] {
        run(&format!("send_bw --local {option}")).failed(1, &[words, "needs a card"]);
    }
}

#[test]
fn perftests_other_options_and_tests_are_refused_by_name() {
    for (line, name) in [
        ("write_bw --use_cuda=0", "--use_cuda"),
        ("write_bw -a --use_cuda 0 host", "--use_cuda"),
        ("read_lat --use_roc 1", "--use_roc"),
        ("send_bw -FM 1", "-M"),
        ("send_bw -c DC", "--connection DC"),
        ("atomic_bw --connection=XRC", "--connection XRC"),
        ("write_bw --rate_limit_type HW", "--rate_limit_type HW"),
    ] {
        let words = format!(": {name} is a perftest option that devmpi lacks\n");
        run(line).failed(2, &[&words]);
    }
    run("raw_ethernet_bw").failed(2, &["raw_ethernet_bw is a perftest test that devmpi lacks"]);
    assert!(!run("send_bw --nonsense").errors.contains("perftest option"));
}
