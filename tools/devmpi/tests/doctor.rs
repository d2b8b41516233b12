//! `devmpi doctor` on this machine, whatever it has.

use std::process::Command;

const DEVMPI: &str = env!("CARGO_BIN_EXE_devmpi");

/// Runs a shell script in which `$0` is devmpi. The status must agree with the report.
fn report(script: &str) -> String {
    let output = Command::new("sh")
        .args(["-c", script, DEVMPI])
        .output()
        .unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    let has_failure = report.lines().any(|line| line.starts_with("fail"));
    assert_eq!(output.status.code(), Some(has_failure.into()), "{report}");
    report
}

/// The line on `topic`.
fn line<'a>(report: &'a str, topic: &str) -> &'a str {
    let is_on_topic = |line: &&str| line.get(6..).is_some_and(|it| it.starts_with(topic));
    report.lines().find(is_on_topic).expect(report)
}

#[test]
fn every_topic_has_a_line_and_the_limit_is_the_one_in_force() {
    let report = report("ulimit -l 16; $0 doctor");
    for topic in [
        "cards",
        "port",
        "FUSE",
        "cross-memory",
        "cores",
        "clock",
        "launcher",
    ] {
        line(&report, topic);
    }
    let locked = line(&report, "locked memory");
    assert!(
        locked.contains("16 KiB") || locked.contains("CAP_IPC_LOCK"),
        "{locked}"
    );
}

#[test]
fn a_card_or_an_interface_that_is_asked_for_and_missing_is_a_failure() {
    let report = report("$0 doctor --card no_such_card --interface no_such_link");
    assert!(line(&report, "cards").starts_with("fail"));
    assert!(report.contains("no_such_link is missing"), "{report}");
}

#[test]
fn a_launcher_that_cannot_be_used_is_a_failure_with_its_remedy() {
    let refused = report("OMPI_COMM_WORLD_SIZE=2 $0 doctor");
    let launcher = line(&refused, "launcher");
    assert!(launcher.starts_with("fail") && launcher.contains("--mpi=pmi2"));
    let alone = report("OMPI_COMM_WORLD_SIZE=2 $0 doctor --local");
    assert!(!line(&alone, "launcher").starts_with("fail"));
}

#[test]
fn a_job_gives_one_report() {
    let report = report("$0 run -n 3 $0 doctor");
    assert!(line(&report, "launcher").contains("3 ranks"));
    assert_eq!(report.matches("verdict:").count(), 1);
}

/// The exit status and the output of `devmpi doctor`.
fn doctor(options: &str) -> (i32, String) {
    let mut command = Command::new(DEVMPI);
    let output = command
        .arg("doctor")
        .args(options.split(' '))
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[test]
fn interfaces_meet_expectations_only_if_tcp_is_named() {
    let mtu = std::fs::read_to_string("/sys/class/net/lo/mtu").unwrap();
    let expecting = |options: &str| {
        let report = report(&format!("$0 doctor --interface lo {options}"));
        line(&report, "expected").to_owned()
    };
    let met = expecting(&format!(
        "--transport tcp --expect-ports 1 --expect-mtu {mtu}"
    ));
    assert!(met.starts_with("ok"), "{met}");
    for (options, end) in [
        (
            "--transport tcp --expect-ports 2",
            "2 tcp ports, and found 1",
        ),
        (
            "--transport tcp --expect-mtu 7",
            &format!("lo has MTU {}", mtu.trim()),
        ),
        ("--transport tcp --expect-rate 1Gb/s", "lo has rate unknown"),
        (
            "--card no_such_card --expect-ports 1",
            "1 verbs port, and found 0",
        ),
    ] {
        let missed = expecting(options);
        assert!(
            missed.starts_with("fail") && missed.ends_with(end),
            "{missed}"
        );
    }
}

#[test]
fn one_line_and_json_have_the_verdict_of_the_exit_status() {
    let (status, line) = doctor("--quiet --card no_such_card");
    assert!(status == 1 && line.lines().count() == 1, "{line}");
    assert!(
        line.starts_with("fail: ") && line.contains(": cards: "),
        "{line}"
    );

    let (status, json) = doctor("--json --card no_such_card --interface lo");
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!((status, json["verdict"].as_str()), (1, Some("fail")));
    let (finding, node) = (&json["findings"][0], &json["nodes"][0]);
    assert_eq!([&finding["level"], &finding["topic"]], ["fail", "cards"]);
    assert_eq!(finding["nodes"][0], node["name"]);
    assert_eq!(
        [&node["ports"][0]["transport"], &node["ports"][0]["name"]],
        ["tcp", "lo"]
    );

    for options in ["--quiet --json", "--expect-rate 100", "--expect-ports 0"] {
        assert_eq!(doctor(options), (2, String::new()), "{options}");
    }
    let full = std::fs::File::options()
        .write(true)
        .open("/dev/full")
        .unwrap();
    let output = Command::new(DEVMPI).arg("doctor").stdout(full).output();
    assert_eq!(output.unwrap().status.code(), Some(3));
}
