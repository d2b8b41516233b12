//! `devmpi compare`: its verdicts, and the files that it reads.

mod results_support;

use std::fs::File;
use std::process::{Command, Stdio};

use measure::record::Record;
use results_support::{Desk, Said, compare_text, runs, sample, sweep};
use serde_json::Value;

const BANDWIDTHS: [&str; 10] = [
    "perftest-old",
    "perftest-new",
    "perftest-gbits",
    "osu-bw",
    "osu-mbw",
    "dtest",
    "dtest-stream",
    "netpipe-bits",
    "netpipe-bytes",
    "netpipe-printed",
];
const OTHERS: [&str; 9] = [
    "perftest-latency",
    "perftest-latency-old",
    "osu-latency",
    "osu-modes",
    "imb-suite",
    "nccl",
    "ucx-stream",
    "netpipe5-printed",
    "netpipe5-saved",
];

fn compare(old: &[Record], new: &[Record], options: &str) -> Said {
    let desk = Desk::new();
    desk.save("old", old);
    desk.save("new", new);
    desk.devmpi(&format!("compare old new{options}"))
}

#[test]
fn the_status_tells_same_faster_slower_and_inconclusive_apart() {
    let old = runs(&[1e9, 2e9], 0.005);
    let against = |bandwidths, step, options| compare(&old, &runs(bandwidths, step), options);
    against(&[1e9, 1.96e9], 0.005, "").expect(
        0,
        &[
            "2 2.000 GB/s 1.960 GB/s 0.980 0.969 to 0.991 5, 5 same",
            "\nsame: ",
        ],
    );
    against(&[2e9, 4e9], 0.005, "").expect(0, &["\nfaster: "]);
    against(&[2e9, 1.6e9], 0.005, "")
        .expect(1, &["\nslower: ", "bandwidth at 2 bytes is 20.0% worse"]);
    against(&[2e9, 1.6e9], 0.005, " --tolerance 25%").expect(0, &["no metric is over 25% worse"]);
    against(&[1e9, 2e9], 0.1, "").expect(3, &["\ninconclusive: too noisy"]);
    against(&[1e9, 2e9], 0.1, " --tolerance 100").expect(2, &["percentage"]);
}

#[test]
fn a_script_gets_one_line_or_json_and_can_tell_a_fault_from_doubt() {
    let old = runs(&[1e9], 0.005);
    for (old, new, status, start) in [
        (&old, runs(&[1e9], 0.005), 0, "pass: same: "),
        (&old, runs(&[5e8], 0.005), 1, "fail: slower: "),
        (&old, runs(&[1e9], 0.1), 3, "unfinished: inconclusive: "),
        (
            &vec![sweep(4, None)],
            vec![sweep(4, Some(1))],
            1,
            "fail: faulty: ",
        ),
    ] {
        let said = compare(old, &new, " --quiet");
        assert!(said.expect(status, &[]).out.starts_with(start), "{said:?}");
        assert_eq!((said.out.lines().count(), said.err.as_str()), (1, ""));
        let said = compare(old, &new, " --json");
        let json: Value = serde_json::from_str(&said.expect(status, &[]).out).unwrap();
        let [outcome, verdict] = ["outcome", "verdict"].map(|it| json[it].as_str().unwrap());
        assert_eq!(format!("{outcome}: {verdict}: "), start);
    }
    let said = compare(&old, &runs(&[5e8], 0.005), " --json");
    let metric = &serde_json::from_str::<Value>(&said.out).unwrap()["metrics"][0];
    assert!((metric["ratio"].as_f64().unwrap() - 0.5).abs() < 1e-9);
    assert_eq!(metric["unit"], "bytes_per_second");
    assert_eq!(metric["runs"], serde_json::json!([5, 5]));
}

#[test]
fn no_tip_names_an_option_that_the_command_lacks() {
    let desk = Desk::new();
    desk.save("a.json", &runs(&[1e9], 0.005)[..1]);
    desk.save("b.json", &runs(&[5e8], 0.005)[..1]);
    let listing = desk.devmpi("--help").out;
    let commands = listing
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next();
    let names = commands
        .unwrap()
        .lines()
        .filter_map(|it| it.split_whitespace().next());
    let mut tips = 0;
    // These hand their options to a compiler.
    for name in names.filter(|it| !["cc", "cxx", "fc", "help"].contains(it)) {
        let (help, said) = (
            desk.devmpi(&format!("{name} --help")),
            desk.devmpi(&format!("{name} --no-such --json a.json")),
        );
        let has_tip = said.err.contains("--json=a.json");
        assert_eq!(
            has_tip,
            help.out.contains("--json[=<FILE>]"),
            "{name}: {said:?}"
        );
        tips += usize::from(has_tip);
    }
    assert!(tips > 5);
    let help = desk.devmpi("compare --help").out;
    let said = desk.devmpi("compare --json a.json b.json");
    let words = said.expect(3, &["--noise"]).out.split([' ', '"']);
    for option in words.filter(|it| it.starts_with("--")) {
        assert!(help.contains(option), "{option}");
    }
}

#[test]
fn a_failed_write_is_an_error_and_a_closed_pipe_keeps_the_verdict() {
    let desk = Desk::new();
    desk.save("run", &runs(&[1e9], 0.005));
    let status = |output: Stdio| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_devmpi"));
        command.current_dir(&desk.0).args(["compare", "run", "run"]);
        command.stdout(output).output().unwrap().status.code()
    };
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(status(full.into()), Some(2));
    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(status(closed.into()), Some(0));
}

#[test]
fn too_few_digits_are_not_blamed_on_noise() {
    let short = sample("osu-latency").replace("62.50", "0.12");
    compare_text(&short, &short).expect(3, &["too few digits"]);
}

#[test]
fn a_longer_time_is_slower() {
    let quick = sample("osu-latency");
    let slow = quick.replace("62.50", "75.00");
    compare_text(&quick, &slow).expect(1, &["62.50 us 75.00 us 1.200", "20.0% worse"]);
    compare_text(&slow, &quick).expect(0, &["\nfaster: "]);
}

#[test]
fn one_run_is_judged_by_the_other_sides_spread_or_a_given_one() {
    let (old, new) = (runs(&[1e9], 0.005), runs(&[5e8], 0.005));
    compare(&old[2..3], &new[2..3], "").expect(3, &["0.500 unknown 1, 1", "--noise"]);
    compare(&old[2..3], &new[2..3], " --noise 2").expect(1, &[]);
    compare(&old, &new[2..3], "").expect(1, &["5, 1 slower"]);
    compare(&old, &old[2..3], "").expect(0, &[]);
}

#[test]
fn copies_and_a_soaks_intervals_are_not_runs() {
    let mut old = runs(&[1e9], 0.005);
    compare(&old, &vec![old[2].clone(); 3], "")
        .expect(0, &["5, 1 same", "left out 2 exact copies"]);
    let mut interval = runs(&[1e6], 0.0)[0].points[0].clone();
    interval.settings.insert("interval".into(), "0".into());
    old[2].points.extend(vec![interval; 9]);
    compare(&old[2..3], &old[2..3], "").expect(3, &["1.000 GB/s 1.000 GB/s 1.000 unknown 1, 1"]);
}

#[test]
fn a_missing_size_is_named_and_never_passes() {
    let (both, one) = (runs(&[1e9, 2e9], 0.005), runs(&[1e9], 0.005));
    compare(&both, &one, "").expect(3, &["missing from NEW: send_bw, bandwidth at 2 bytes"]);
    compare(&one, &both, "").expect(3, &["missing from OLD: send_bw, bandwidth at 2 bytes"]);
    compare(&both, &runs(&[1e9, 0.0], 0.005), "").expect(3, &["missing from NEW"]);
    compare(&both, &[&both[..4], &one[4..]].concat(), "")
        .expect(3, &["missing from some new runs"]);
    compare(&both, &runs(&[5e8], 0.005), "").expect(1, &["missing from NEW"]);
    compare_text(sample("osu-bw"), sample("osu-latency")).expect(2, &["no metric is in both"]);
}

#[test]
fn changed_conditions_are_named_and_never_pass() {
    let changed = |change: fn(&mut Record)| {
        let mut new = runs(&[2e9], 0.005);
        new.iter_mut().for_each(change);
        compare(&runs(&[1e9], 0.005), &new, "")
    };
    changed(|it| it.transport.name = "tcp\x1b".into())
        .expect(3, &["changed transport: old shm; new tcp \n"]);
    changed(|it| it.memory = "malloc".into()).expect(3, &["memory: old device; new malloc"]);
    changed(|it| it.simulated = true).expect(3, &["old measured; new simulated"]);
    changed(|it| it.settings.extend([("tx-depth".into(), "2".into())]))
        .expect(0, &["note: send_bw: changed tx-depth"]);
    changed(|it| {
        it.settings
            .extend([("bidirectional".into(), "true".into())])
    })
    .expect(3, &[]);
    let desk = Desk::new();
    for ranks in [2, 3] {
        let mut records = runs(&[1e9], 0.005);
        let rank = measure::record::Rank {
            rank: 0,
            host: records[0].host.clone(),
            pinning: measure::pinning::Pinning::Unpinned { cpus: Vec::new() },
        };
        (records.iter_mut()).for_each(|it| it.ranks = vec![rank.clone(); ranks]);
        desk.save(&ranks.to_string(), &records);
    }
    desk.devmpi("compare 2 3")
        .expect(3, &["changed number of ranks: old 2; new 3"]);
    let over_ib = sample("perftest-new");
    compare_text(
        &over_ib,
        over_ib.replace("Link type       : IB", "Link type : Ethernet"),
    )
    .expect(3, &["old IB; new Ethernet"]);
    let on = |memory| {
        sample("osu-bw").replace(
            "Datatype: MPI_CHAR.",
            &format!("Send Buffer on {memory} and Receive Buffer on {memory}"),
        )
    };
    compare_text(on("HOST (H)"), on("DEVICE (D)")).expect(3, &["old host to host; new gpu to gpu"]);
}

#[test]
fn every_tools_megabytes_come_to_the_same_bytes() {
    for name in BANDWIDTHS {
        let rows = [
            "65536 1.049 GB/s 1.049 GB/s 1.000",
            "131072 2.097 GB/s 2.097 GB/s 1.000",
        ];
        compare_text(sample("perftest-old"), sample(name)).expect(0, &rows);
    }
    for name in ["ucx-old", "dtest", "netpipe-bits"] {
        let said = compare_text(sample("osu-latency"), sample(name));
        assert!(
            said.out.contains("65536 62.50 us 62.50 us 1.000"),
            "{said:?}"
        );
    }
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    for name in BANDWIDTHS.into_iter().chain(OTHERS) {
        let text = sample(name);
        let expected = compare_text(&text, &text).expect(0, &[]).out.clone();
        let labelled =
            |label: &str| String::from_iter(text.lines().map(|line| format!("{label}{line}\n")));
        let chatter = "Job 4711 on 2 nodes\n{ module load mpi }\n2 64\n 999999 0.25 0.31 0.4 7 7 7 7 7\n# Size: big\n";
        let utf16 = [0xfeff]
            .into_iter()
            .chain(text.encode_utf16())
            .flat_map(u16::to_le_bytes);
        for variant in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
            text.replace('\n', " \n\n").into_bytes(),
            format!("{chatter}{text}{chatter}").into_bytes(),
            [b"caf\xe9\n", text.as_bytes()].concat(),
            labelled("\x1b[1m").into_bytes(),
            text.replace(' ', "\u{a0}").into_bytes(),
            labelled("0: ").into_bytes(),
            labelled("[1,0]<stdout>:").into_bytes(),
            labelled("[2030-01-02 03:04:05] node1: ").into_bytes(),
            labelled("Mon Mar  3 10:00:01 2025[1,0]<stdout>:").into_bytes(),
            labelled("2030-01-02T03:04:05.678Z ").into_bytes(),
            labelled("Jan 02 03:04:05 ").into_bytes(),
            utf16.collect(),
        ] {
            let said = compare_text(&text, &variant);
            assert_eq!(
                said.out,
                expected,
                "{}{}",
                said.err,
                String::from_utf8_lossy(&variant)
            );
        }
    }
    let json = runs(&[1e9], 0.0)[0].to_json();
    let reordered = json.replace(
        "\"version\":1,\"tool\":\"send_bw\"",
        "\"tool\":\"send_bw\",\"version\":1",
    );
    let indented = reordered.replace('{', "{\r\n  ");
    compare_text(
        &json,
        format!("\u{feff}started {{\r\n0: {indented}\r\ndone"),
    )
    .expect(0, &[]);
    compare_text(&json, &json[..json.len() - 9])
        .expect(2, &["\"new\": line 1: not a result record"]);
    compare_text(&json, json.replace("\"version\":1", "\"version\":7")).expect(2, &["version 7"]);
}

#[test]
fn ambiguous_units_and_damaged_tables_are_refused_with_their_line() {
    let (perftest, osu) = (sample("perftest-new"), sample("osu-bw"));
    for (text, line, cause) in [
        ("65536 1048.58\n".to_owned(), 1, "ambiguous"),
        (
            "\n 65536 5000 0.00 1000.00 0.016000\n".into(),
            2,
            "ambiguous",
        ),
        ("65536 8.388608 62.500000\n".into(), 1, "ambiguous"),
        (
            "{ \"results\": {\n\"BW_average\": 8.39 } }".into(),
            1,
            "no message size",
        ),
        (osu.replace("# OSU", "# Our"), 3, "MB is ambiguous"),
        (osu.replace("1048.58", "1,048"), 4, "comma"),
        (osu.replace("Pass", "Fail"), 4, "the run failed"),
        (perftest.replace("MiB/sec", "GB/sec"), 9, "ambiguous"),
        (
            perftest.replace("1000.00", "-nan"),
            11,
            "not a measured value",
        ),
        (
            perftest.replace("2000.00\t\t   0.016000", "20"),
            12,
            "4 values stand under 5",
        ),
        (
            sample("perftest-latency").replace("usec", "cycles"),
            5,
            "ambiguous",
        ),
        (
            sample("dtest").replace("PASSED", "FAILED"),
            5,
            "the run failed",
        ),
    ] {
        compare_text(&osu, text).expect(2, &[&format!("\"new\": line {line}: "), cause]);
    }
    compare_text(&osu, "").expect(2, &["no result"]);
    compare_text(&osu, sample("netpipe-bits").replace('\t', ";")).expect(2, &["spreadsheets"]);
}

#[test]
fn netpipes_sizes_three_bytes_apart_are_one_point() {
    let new = "65533 7999.633789 0.000062500\n131075 16000.366211 0.000062500\n";
    compare_text(sample("netpipe-bits"), new)
        .expect(0, &["65536 1.049 GB/s 1.049 GB/s", "131072 2.097"]);
    let shifted = new.replace("65533 7999.6", "65532 7999.5");
    compare_text(sample("netpipe-bits"), shifted).expect(3, &["missing"]);
}

#[test]
fn a_directory_and_a_log_of_several_runs_hold_runs() {
    for name in ["perftest-new", "osu-latency", "dtest", "netpipe-printed"] {
        let desk = Desk::new();
        let run = |digit| {
            sample(name)
                .replace("000.00", &format!("000.0{digit}"))
                .replace("62.50", &format!("62.5{digit}"))
                .replace("8.58", &format!("8.5{digit}"))
        };
        for digit in 1..4 {
            desk.write(&format!("old/{digit}.log"), run(digit));
        }
        desk.write("old/job.sh", "#!/bin/sh\n");
        desk.write("new", run(1) + &run(2));
        let said = desk.devmpi("compare old new");
        assert!(
            said.expect(0, &["3, 2 same"])
                .err
                .contains("skipped \"old/job.sh\"")
        );
    }
}

#[test]
fn our_tools_printed_tables_agree_with_their_records() {
    let desk = Desk::new();
    for tool in [
        "write_bw -s 4096 -n 50",
        "send_bw -s 2 -n 50 --report_gbits",
        "send_bw -s 4096 -n 50 -b --report-both",
        "read_lat -n 20 -H",
        "dtest -b 4096 -B 20",
        "netpipe -start 64 -end 200 -quick",
    ] {
        let said = desk.devmpi(&format!("{tool} --local --transport torus --json=record"));
        desk.write("table", &said.expect(0, &[]).out);
        let said = desk.devmpi("compare record table --noise 0 --tolerance 1");
        assert!(
            !said
                .expect(0, &["\nsame: "])
                .out
                .contains("different tests"),
            "{said:?}"
        );
    }
    desk.devmpi("compare table Netpipe.out --noise 0")
        .expect(3, &["1.000", "old simulated; new measured"]);
}

#[test]
fn a_tool_repeats_by_itself_and_under_a_launcher() {
    let desk = Desk::new();
    let tool = "send_lat -n 10 --repeat 3";
    desk.devmpi(&format!("{tool} --local --json=old"))
        .expect(0, &[]);
    std::os::unix::fs::symlink(
        env!("CARGO_BIN_EXE_devmpi"),
        desk.0.path().join("ib_send_lat"),
    )
    .unwrap();
    desk.devmpi(&format!("run -n 2 ./ib_{tool} --json=new"))
        .expect(0, &[]);
    assert_eq!(
        ["old", "new"].map(|name| desk.read(name).lines().count()),
        [3, 3]
    );
    assert!(desk.devmpi("compare old new").out.contains(" 3, 3 "));
}

#[test]
fn a_sweeps_slow_node_is_named_and_its_faults_never_pass() {
    let (healthy, faulty) = ([sweep(64, None)], [sweep(64, Some(37))]);
    compare(&healthy, &healthy, " --noise 1").expect(0, &["the worst 8 of 128"]);
    compare(&healthy, &faulty, " --noise 1").expect(1, &["bandwidth from node37 is 50.0% worse"]);
    compare(&faulty, &faulty, " --noise 1").expect(3, &["a sweep did not pass: 1 fault"]);
    compare(&healthy, &[sweep(63, None)], " --noise 1").expect(3, &["from node63, to node63"]);
}

#[test]
fn input_past_the_limits_is_refused() {
    let desk = Desk::new();
    desk.write("small", sample("osu-bw"));
    File::create(desk.0.path().join("huge"))
        .unwrap()
        .set_len((512 << 20) + 1)
        .unwrap();
    desk.devmpi("compare small huge")
        .expect(2, &["\"huge\"", "512 MiB"]);
    desk.write("many", sample("osu-bw").repeat(10_001));
    desk.devmpi("compare small many").expect(2, &["10000 runs"]);
    desk.devmpi("compare small absent")
        .expect(2, &["\"absent\": "]);
}
