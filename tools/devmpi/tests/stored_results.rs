//! No command replaces a stored result with something else or something less.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Output, Stdio};

use tempfile::{TempDir, tempdir};

const DEVMPI: &str = env!("CARGO_BIN_EXE_devmpi");
const WRITE_BW: &str = "write_bw --local --transport torus -n 5 -s 64";

fn command(directory: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(DEVMPI);
    command.current_dir(directory).args(arguments.split(' '));
    command
}

#[track_caller]
fn run(directory: &TempDir, status: i32, arguments: &str) -> Output {
    let output = command(directory, arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    output
}

#[track_caller]
fn read(directory: &TempDir, name: &str) -> String {
    fs::read_to_string(directory.path().join(name)).unwrap()
}

fn count_files(directory: &TempDir) -> usize {
    fs::read_dir(directory).unwrap().count()
}

#[test]
fn no_output_option_replaces_another_kind_of_file() {
    let here = &tempdir().unwrap();
    run(here, 0, &format!("{WRITE_BW} --json=run.json --out_json"));
    fs::write(here.path().join("osu.log"), "# OSU MPI Latency Test\n").unwrap();
    let names = ["run.json", "perftest_out.json", "osu.log"];
    let before = names.map(|name| read(here, name));
    for arguments in [
        "report run.json -o perftest_out.json",
        "report . -o run.json",
        "sweep --torus 2 --json=osu.log",
        "netpipe --local -end 8 -out run.json",
        &format!("{WRITE_BW} --plot run.json"),
        &format!("{WRITE_BW} --json=perftest_out.json"),
        &format!("{WRITE_BW} --json=osu.log --repeat 2"),
        &format!("{WRITE_BW} --out_json --out_json_file=run.json"),
    ] {
        let output = command(here, arguments).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(errors.contains("holds something other"), "{errors}");
        assert!(!output.status.success() && output.stdout.is_empty());
        assert_eq!(names.map(|name| read(here, name)), before);
    }
}

#[test]
fn a_result_is_copied_first_unless_the_new_one_measures_it_all_again() {
    let here = &tempdir().unwrap();
    let lesser = [
        "write_bw --local --transport torus -n 5 -s 64",
        "write_bw --local --transport torus -n 5 -s 64 -b",
        "write_bw --local --transport torus -n 5 -s 64 -b -q 2",
        "write_bw --local --transport torus -n 5 -s 32",
        "send_bw --local --transport torus -n 5 -s 32",
        "sweep --torus 2x2",
        "sweep --torus 2",
    ];
    for _ in 0..2 {
        run(here, 0, &format!("{WRITE_BW} --repeat 2 --json=run"));
        assert_eq!(count_files(here), 1);
    }
    for (arguments, number) in lesser.iter().zip(1..) {
        let before = read(here, "run");
        run(here, 0, &format!("{arguments} --json=run"));
        assert_eq!(read(here, &format!("run.~{number}~")), before);
        assert_ne!(read(here, "run"), before);
    }
}

#[test]
fn a_sweep_of_other_hosts_or_ports_and_perftest_json_of_other_conditions_are_copied() {
    let here = &tempdir().unwrap();
    let sweep = "sweep --torus 2 --json=run";
    run(here, 0, sweep);
    let stored = read(here, "run");
    let edits = [
        (r#""name":"1""#, r#""name":"node1""#),
        (r#""ports":"torus""#, r#""ports":"torus eth1""#),
    ];
    for ((from, to), number) in edits.into_iter().zip(1..) {
        let other = stored.replace(from, to);
        fs::write(here.path().join("run"), &other).unwrap();
        run(here, 0, sweep);
        assert_eq!(read(here, &format!("run.~{number}~")), other);
    }

    run(here, 0, &format!("{WRITE_BW} --out_json -q 2"));
    let stored = read(here, "perftest_out.json");
    run(here, 0, &format!("{WRITE_BW} --out_json"));
    assert_eq!(read(here, "perftest_out.json.~1~"), stored);
}

#[test]
fn a_sweep_with_a_fault_never_becomes_its_own_baseline() {
    let here = &tempdir().unwrap();
    run(here, 0, "sweep --torus 2x2 --json=base.json");
    let baseline = read(here, "base.json");
    let slow = "sweep --torus 2x2 --fault slow-link=0-1:5 --baseline base.json --json=./base.json";
    for (repeat, runs) in [("", 1), (" --repeat 2", 2)] {
        run(here, 1, &format!("{slow}{repeat}"));
        assert_eq!(read(here, "base.json"), baseline);
        assert_eq!(read(here, "base.failed.json").lines().count(), runs);
    }
}

#[test]
fn a_sweep_removes_only_its_own_partial_record() {
    let here = &tempdir().unwrap();
    run(here, 0, "sweep --torus 2 --json=run.json");
    assert_eq!(count_files(here), 1);
    fs::write(here.path().join("run.partial.json"), "notes").unwrap();
    run(here, 0, "sweep --torus 2 --json=run.json");
    assert_eq!(read(here, "run.partial.json"), "notes");
}

#[test]
fn an_interrupted_repeat_is_saved_beside_the_stored_runs() {
    let here = &tempdir().unwrap();
    run(here, 0, &format!("{WRITE_BW} --repeat 5 --json=run.json"));
    let stored = read(here, "run.json");
    let mut command = command(here, &format!("{WRITE_BW} --repeat 1000 --json=run.json"));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut headings = lines.filter(|line| line.as_ref().unwrap().contains("#bytes"));
    assert!(headings.nth(1).is_some());
    let interrupt = Command::new("kill").arg(child.id().to_string()).status();
    assert!(interrupt.unwrap().success());
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert_eq!(read(here, "run.json"), stored);
    assert_ne!(read(here, "run.partial.json"), "");
}

#[test]
fn a_run_that_fails_halfway_is_saved_beside_the_stored_one() {
    let here = &tempdir().unwrap();
    let netpipe = "netpipe --local --transport torus -quick -end 4K --json=run.json";
    run(here, 0, netpipe);
    let names = ["run.json", "Netpipe.out"];
    let stored = names.map(|name| read(here, name));
    run(here, 1, &format!("{netpipe} -onebuffer 100"));
    assert_eq!(names.map(|name| read(here, name)), stored);
    assert_ne!(read(here, "run.partial.json"), "");
    assert_ne!(read(here, "Netpipe.partial.out"), "");
}

#[test]
fn a_server_and_a_client_that_name_one_file_lose_nothing() {
    let here = &tempdir().unwrap();
    let server = "send_lat --transport tcp -n 5 --bind 127.0.0.1 --json=run";
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = { port }.local_addr().unwrap().port();
    let mut server = command(here, &format!("{server} -p {port}"));
    let mut server = server.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("Waiting")));
    let client = format!("send_lat --transport tcp -n 5 --json=run -p {port} 127.0.0.1");
    run(here, 0, &client);
    assert!(server.wait().unwrap().success());
    let both = read(here, "run") + &read(here, "run.~1~");
    assert_eq!(both.matches("\"--bind\"").count(), 1);
    assert_eq!(both.lines().count(), 2);
}

#[test]
fn a_failed_write_leaves_the_old_file_and_a_good_one_keeps_its_link_and_mode() {
    let here = &tempdir().unwrap();
    let file = here.path().join("file");
    symlink("file", here.path().join("link")).unwrap();
    run(here, 0, &format!("{WRITE_BW} --json=link"));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let stored = read(here, "file");

    // A limit on the size of files fails a write as a full disk does.
    let limited = "trap '' XFSZ; ulimit -f 1; exec \"$0\" sweep --torus 4x4 --json=link";
    let mut shell = Command::new("sh");
    let output = shell.current_dir(here).args(["-c", limited, DEVMPI]);
    let output = output.output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && errors.contains("cannot write \"link\""));
    assert_eq!(read(here, "file"), stored);

    run(here, 0, &format!("{WRITE_BW} --json=link -t 2"));
    assert_ne!(read(here, "file"), stored);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(count_files(here), 2);
}

#[test]
fn a_hopeless_name_is_refused_before_the_run() {
    let here = &tempdir().unwrap();
    for name in [".", "missing/file", "missing/"] {
        let output = run(here, 2, &format!("sweep --torus 2 --json={name}"));
        assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write"));
    }
}

#[test]
fn netpipes_columns_are_kept_since_they_do_not_name_their_test() {
    let here = &tempdir().unwrap();
    let netpipe = "netpipe --local --transport torus -quick -end 4K";
    run(here, 0, netpipe);
    let ping_pong = read(here, "Netpipe.out");
    run(here, 0, &format!("{netpipe} -stream"));
    assert_ne!(read(here, "Netpipe.out"), ping_pong);
    assert_eq!(read(here, "Netpipe.out.~1~"), ping_pong);
}
