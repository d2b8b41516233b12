//! `dtest`.

mod perftest_support;

use perftest_support::*;

/// The size in each ping-pong line.
fn sizes(ended: &Ended) -> Vec<u64> {
    let size = |line: &str| line.split_once(" x ")?.1.split_once(')')?.0.parse().ok();
    ended.output.lines().filter_map(size).collect()
}

#[test]
fn with_no_mode_it_writes_reads_and_plays_ping_pong() {
    for transport in ["shm", "tcp", "torus"] {
        let ended = run(&format!(
            "dtest --local -P {transport} -b 70000 -B 20 --check"
        ))
        .passed();
        ended
            .printed(&format!(" Running as client - {transport}\n"))
            .printed(": RDMA write (bi-direction): Total=")
            .printed(": RDMA read (bi-direction): Total=")
            .printed(": Message PingPong: (20 x 70000) Total ")
            .printed(": DAPL Test Complete. PASSED\n");
    }
    let writes = run("dtest --local -w -u -B 3 -S 2 -c -t -v").passed();
    writes
        .printed("(uni-direction)")
        .printed(" 3 x 4194304, ")
        .printed(": connect: ");
    assert!(!writes.output.contains("read") && writes.errors.contains("events: true"));
}

#[test]
fn the_ping_pong_line_follows_dtests_formulas() {
    let ended = run(&format!("dtest {MODEL} -D -b 1000 -B 100")).passed();
    let line = ended
        .output
        .lines()
        .find(|it| it.contains("RDMA write PingPong: (100 x 1000)"));
    let values: Vec<f64> = line
        .unwrap()
        .split(' ')
        .filter_map(|it| it.parse().ok())
        .collect();
    assert_eq!(values.len(), 3);
    for (found, expected) in values.into_iter().zip([1200.0, 6.0, 1000.0 / 6.0]) {
        assert_near(found, expected);
    }
}

#[test]
fn plain_w_sends_one_byte_and_says_so() {
    let ended = run("dtest --local -W -B 5 -b 4096").passed();
    assert_eq!(sizes(&ended), [1]);
    assert!(ended.errors.contains("1 byte"));
    assert_eq!(run("dtest --local -W -B 5").passed().errors, "");
}

#[test]
fn all_sizes_include_their_neighbours() {
    let powers = run("dtest --local -D -a -b 32 -B 6").passed();
    assert_eq!(sizes(&powers), [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32]);
    let steps = run("dtest --local -W -i 10 -b 30 -B 6").passed();
    assert_eq!(sizes(&steps), [9, 10, 11, 19, 20, 21, 29, 30]);
    run("dtest --local -a").failed(2, &["-W or -D"]);
}

#[test]
fn damage_either_way_fails_the_run_and_its_seed_repeats_it() {
    // Each message takes 9 µs: the client's third leaves at 36 µs, and the server's at 45.
    for (time, direction) in [(30_000, "client to server"), (40_000, "server to client")] {
        let line = format!("dtest {MODEL} -D -b 4000 -B 9 --fault corrupt-byte@{time}");
        let first = run(&line);
        let facts = [
            "size 4000, iteration 2, offset ",
            "expected ",
            "received ",
            "flipped",
        ];
        first.failed(1, &[&facts[..], &[direction]].concat());
        first.printed("DAPL Test Complete. FAILED");
        let (_, seed) = first.errors.trim().split_once("--seed ").unwrap();
        assert_eq!(run(&format!("{line} --seed {seed}")).errors, first.errors);
    }
}

#[test]
fn a_server_may_delay_and_both_ends_report() {
    let started = std::time::Instant::now();
    for end in pair("dtest -s -d 1 -p", "dtest -P tcp -D -b 100 -B 7 -h") {
        end.passed().printed("(7 x 100)").printed("PASSED");
    }
    assert!(started.elapsed().as_secs() >= 1);
    run("dtest -U").passed().printed("Usage:");
}
