//! `netpipe`.

mod perftest_support;

use perftest_support::*;

/// Each printed point's index, bytes, repeats, rate and seconds.
fn points(ended: &Ended) -> Vec<Vec<f64>> {
    let lines = ended.output.lines().filter(|line| line.contains("-->"));
    let numbers = |line: &str| {
        line.split([' ', ':'])
            .filter_map(|it| it.parse().ok())
            .collect()
    };
    lines.map(numbers).collect()
}

/// With a delay of 50 µs. The model adds a header of 32 bytes to each message.
fn modelled(options: &str) -> Ended {
    run(&format!("netpipe {MODEL},hop-ns=50000 -quick {options}"))
}

#[test]
fn the_sizes_are_netpipes() {
    let ended = modelled("-end 47").passed();
    let sizes = [
        0, 1, 2, 3, 5, 7, 11, 12, 15, 18, 20, 23, 26, 28, 31, 34, 44, 47, 50,
    ];
    assert_eq!(column(&points(&ended), 1), sizes);
    assert_eq!(
        column(&rows(&ended.file("Netpipe.out")), 0),
        [0, 1, 2, 3, 5, 7, 11, 18, 26, 34, 50]
    );
    let later = modelled("-start 1000 -reps 4 -pert -out all").passed();
    assert_eq!(
        column(&rows(&later.file("all")), 0),
        [997, 1000, 1003, 1497]
    );
}

#[test]
fn the_lines_and_the_file_have_netpipes_form_and_units() {
    let ended = modelled("-start 3 -end 3").passed();
    ended.printed("\nLatency: 0.000050032\nSync Time: 0.0001");
    ended.printed("\nNow starting main loop\n  0:         3 bytes   49 times -->    0.46 Mbps in 0.000050035 sec, spread 0.0%\n");
    assert_eq!(ended.file("Netpipe.out"), "3\t0.457443\t0.000050035\n");
    let quiet = modelled("-start 3 -end 3 -mb -noprint").passed();
    assert_eq!(quiet.output, "");
    assert_eq!(quiet.file("Netpipe.out"), "3\t0.057180\t0.000050035\n");
}

#[test]
fn head_to_head_is_the_sum_and_a_stream_hides_the_delay() {
    let seconds = |mode| points(&modelled(&format!("-start 1003 -reps 1 {mode}")).passed())[0][4];
    assert_near(seconds(""), 51e-6);
    assert_near(seconds("-headtohead"), 25.5e-6);
    assert!((1e-6..4e-6).contains(&seconds("-stream")));
}

#[test]
fn the_sweep_stops_at_the_time_given() {
    let points = points(&modelled("-start 1000 -time 0.000053").passed());
    let seconds = |from_end: usize| points[points.len() - from_end][4];
    assert!(seconds(1) >= 53e-6 && seconds(4) < 53e-6, "{points:?}");
}

#[test]
fn every_mode_passes_its_check() {
    for options in [
        "-stream",
        "-headtohead -buffers malloc -align 0",
        "-nocache -onebuffer 1M",
    ] {
        for transport in ["shm", "tcp"] {
            let line = format!("netpipe -local -quick -check -transport {transport} {options}");
            let ended = run(&format!("{line} -start 14K -reps 5 -json=record")).passed();
            ended.printed(&format!("Transport: {transport}"));
            assert_eq!(ended.record("record").points.len(), 5);
        }
    }
}

#[test]
fn damage_fails_the_sweep_and_keeps_the_sizes_before_it() {
    let ended = modelled("-start 1000 -check -fault corrupt-byte@100000000");
    ended.failed(1, &["damaged data", "--seed"]);
    assert!(!rows(&ended.file("Netpipe.out")).is_empty());
}

#[test]
fn a_sweep_cut_short_or_a_wrong_rank_count_fails() {
    let cut = modelled("-onebuffer 10");
    cut.failed(1, &["-onebuffer", "11 bytes"]);
    assert_eq!(
        column(&rows(&cut.file("Netpipe.out")), 0),
        [0, 1, 2, 3, 5, 7]
    );
    for ranks in [1, 3] {
        let ended = run(&format!("run -n {ranks} DEVMPI netpipe"));
        assert!(ended.status != 0 && ended.errors.contains("needs 2 ranks"));
    }
    modelled("-start 9 -end 8").failed(2, &["-start"]);
}

#[test]
fn it_runs_as_two_ranks_and_as_server_and_client() {
    let ranks = run("run -n 2 DEVMPI netpipe -quick -end 2").passed();
    assert_eq!(points(&ranks).len(), 3);
    let [client, server] =
        pair("netpipe", "netpipe -quick -end 2 -transport tcp").map(Ended::passed);
    assert_eq!(points(&client), points(&server));
    assert!(!server.directory.path().join("Netpipe.out").exists());
}
