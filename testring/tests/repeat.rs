//! `--repeat`, through the real program.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use measure::record::Record;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

fn testring(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_testring"));
    command.current_dir(directory).args(arguments.split(' '));
    command
}

fn records(lines: &[u8]) -> Vec<Record> {
    let lines = lines.split_inclusive(|&byte| byte == b'\n');
    lines.map(|it| Record::from_json(it).unwrap()).collect()
}

#[test]
fn each_launch_prints_its_report_and_adds_a_line_to_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let run = |arguments| testring(directory.path(), arguments).output().unwrap();
    let output = run("--repeat 3 --json=out --size 4K 2 4");
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(text.matches("Proceeding").count(), 3);
    let saved = std::fs::read(directory.path().join("out")).unwrap();
    assert_eq!(records(&saved).len(), 3);
    assert_eq!(
        records(&run("--repeat 2 --json --size 4K 2 4").stdout).len(),
        2
    );
}

#[test]
fn a_refused_launch_is_heard_once_and_leaves_the_old_file() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("out");
    std::fs::write(&file, "{}").unwrap();
    for arguments in [
        "--repeat 3 --json=out --size 1024G",
        "--repeat 0 --json=out",
        "--repeat 1001 --json=out",
        "--repeat 3 --json=missing/out",
    ] {
        let output = testring(directory.path(), arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
        assert_eq!(std::fs::read(&file).unwrap(), b"{}");
    }
}

#[test]
fn an_interrupt_reaches_the_launch_and_its_results_are_kept() {
    let directory = tempfile::tempdir().unwrap();
    let arguments = "--repeat 3 --json=out --size 4K --duration 600 --interval 0.6";
    let mut command = testring(directory.path(), arguments);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("interval")));
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(143));
    let saved = std::fs::read(directory.path().join("out")).unwrap();
    assert_eq!(records(&saved).len(), 1);
}
