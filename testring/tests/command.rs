//! `testring` as its users run it, alone and as the ranks of a job.

use kernel_sim::job;
use measure::record::{Record, Unit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_testring"));
    command.args(arguments.split_whitespace());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

fn success(output: Output) -> String {
    assert!(output.status.success(), "{}", text(&output.stderr));
    assert_eq!(text(&output.stderr), "");
    text(&output.stdout).to_owned()
}

fn report(arguments: &str) -> String {
    success(command(arguments).output().unwrap())
}

fn record(arguments: &str) -> Record {
    Record::from_json(report(&format!("--json {arguments}")).as_bytes()).unwrap()
}

/// Each rank's output, in a job of one rank for each command line.
fn launch(ranks: &[&str]) -> Vec<Output> {
    let size = ranks.len() as u32;
    let spawn = |(line, rank)| job::spawn(command(line), rank, size).unwrap();
    let (children, sockets): (Vec<_>, Vec<_>) = ranks.iter().copied().zip(0..).map(spawn).unzip();
    job::serve(sockets, |_| {}).unwrap();
    let outputs = children.into_iter().map(Child::wait_with_output);
    outputs.map(Result::unwrap).collect()
}

/// A run that is under way.
struct Running {
    ring: Child,
    feed: Pid,
    output: BufReader<ChildStdout>,
}

impl Running {
    /// Returns once the run has printed a line that starts with `awaited`.
    fn start(arguments: &str, awaited: &str) -> Self {
        let mut ring = command(arguments).spawn().unwrap();
        let mut output = BufReader::new(ring.stdout.take().unwrap());
        let mut lines = (&mut output).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.starts_with(awaited)));
        let is_child = |pid: &i32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status.contains(&format!("PPid:\t{}\n", ring.id()))
        };
        let names = fs::read_dir("/proc").unwrap().flatten();
        let mut pids = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let feed = Pid::from_raw(pids.find(is_child).unwrap());
        Self { ring, feed, output }
    }

    fn ring_pid(&self) -> Pid {
        Pid::from_raw(self.ring.id() as i32)
    }

    /// The ring's status, and the rest of the output. It ends only when both processes have.
    fn finish(mut self) -> (Option<i32>, String, String) {
        let mut rest = String::new();
        self.output.read_to_string(&mut rest).unwrap();
        let output = self.ring.wait_with_output().unwrap();
        (output.status.code(), rest, text(&output.stderr).into())
    }
}

const ENDLESS: &str = "4 1000000000";

#[test]
fn prints_the_originals_lines_with_true_totals() {
    // The original's total overflows from 2,048 messages.
    let report = report("0x4 01000");
    let lines: Vec<Vec<_>> = report.lines().map(|it| it.split(' ').collect()).collect();
    assert_eq!(lines[0], ["Proceeding"]);
    assert!(matches!(lines[1][..], ["Command", "r", ring, "4"] if ring.starts_with("0x")));
    let ["Start", start, "end", end, "Total", "nsecs", total] = lines[2][..] else {
        panic!("{report}");
    };
    let [start, end, total] = [start, end, total].map(|it| u64::from_str_radix(it, 16).unwrap());
    assert_eq!(end - start, total);
    let age = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - start / 1_000_000_000;
    assert!(age < 600, "{report}");
    assert_eq!(lines[3].join(" "), "total bytes transferred: 2048MB");
    let last = format!("nring 4 niter 512 2147483648 bytes in {total} nanoseconds");
    assert_eq!(lines[4].join(" "), last);
    for line in [
        "transport:  shm",
        "memory:     device",
        "copy path:  split copy x 2048",
        "no link was crossed",
    ] {
        assert!(report.contains(line), "{report}");
    }
}

#[test]
fn every_mode_moves_the_bytes_that_it_counts() {
    for mode in ["", "--check", "--fresh", "--send", "--send --fresh"] {
        for kind in ["device", "malloc"] {
            for (nring, size) in [(1, 1), (300, 13), (5, 16_385), (2, 1_200_007)] {
                let record = record(&format!("{mode} --buffers {kind} --size {size} {nring} 7"));
                let value = |name, unit| record.points[0].value(name, unit).unwrap();
                let bytes = value("transferred", Unit::Bytes);
                assert_eq!(bytes, f64::from(nring * size * 7));
                let rate = bytes * 1e9 / value("elapsed", Unit::Nanoseconds);
                assert_eq!(value("bandwidth", Unit::BytesPerSecond), rate);
                assert_eq!(record.points[0].distribution.as_ref().unwrap().count, 7);
                assert_eq!((&*record.memory, record.ranks.len()), (kind, 2));
            }
        }
    }
}

#[test]
fn impossible_arguments_get_one_line_and_status_2() {
    for (arguments, cause) in [
        ("0", "at least 1"),
        ("4 0", "at least 1"),
        ("4x", "whole number"),
        ("4 08", "whole number"),
        ("4 128 9", "unexpected"),
        ("99999999999999999999", "too large"),
        ("2000000", "limit is 1048576"),
        ("4 0xffffffffffffff", "2^63"),
        ("--size 0", "from 1 byte"),
        ("--size 4294967297", "multiple of 1K"),
        ("1000000 1 --size 1G", "is available"),
        ("--buffers gpu", "device, malloc"),
        ("--transport pigeon", "pigeon"),
        ("4 5 --duration 1", "--duration"),
        ("--duration 1000 --interval 0.0001", "--interval"),
        (
            "--json=/no/such/directory/run.json",
            "directory does not exist",
        ),
        ("--min-bw 100", "with its unit"),
        ("--quiet --json", "--json=FILE"),
        ("--json run.json", "write --json=run.json"),
    ] {
        let output = command(arguments).output().unwrap();
        let error = text(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{arguments}: {error}");
        assert_eq!((error.lines().count(), output.stdout.len()), (1, 0));
        assert!(error.contains(cause), "{arguments}: {error}");
    }
}

/// The memory of a sender's buffers, once it has any.
fn device_memory(sender: Pid) -> Option<fs::File> {
    let files = fs::read_dir(format!("/proc/{sender}/fd")).unwrap();
    let is_memory = |file: &fs::DirEntry| {
        fs::read_link(file.path()).is_ok_and(|to| to.to_string_lossy().contains("devmpi-memory"))
    };
    // The lowest descriptor is the sender's own memory; the receiver's passes through later.
    let memory = files.flatten().find(is_memory)?.path();
    fs::File::options().read(true).write(true).open(memory).ok()
}

/// Flips a bit in each of the sender's buffers.
fn damage(memory: &fs::File, receiver: Pid) {
    kill(receiver, Signal::SIGSTOP).unwrap();
    for body in 0..5 {
        let (mut byte, at) = ([0], (body << 20) + 777_777);
        memory.read_exact_at(&mut byte, at).unwrap();
        memory.write_all_at(&[byte[0] ^ 4], at).unwrap();
    }
    kill(receiver, Signal::SIGCONT).unwrap();
}

#[test]
fn a_byte_damaged_in_the_feed_is_reported_with_its_round_slot_and_offset() {
    // Without `--check` the body is compared in the last round, which the interrupt brings on.
    for arguments in [
        "--check --duration 60",
        "--duration 60",
        "--send --check --duration 60",
    ] {
        let run = Running::start(arguments, "Proceeding");
        let (sender, receiver) = match arguments.contains("--send") {
            true => (run.ring_pid(), run.feed),
            false => (run.feed, run.ring_pid()),
        };
        damage(&device_memory(sender).unwrap(), receiver);
        let mut run = run;
        if !arguments.contains("--check") {
            (&mut run.output).lines().nth(1).unwrap().unwrap();
            kill(run.ring_pid(), Signal::SIGINT).unwrap();
        }
        let (status, rest, error) = run.finish();
        assert_eq!(status, Some(1), "{error}");
        assert!(!rest.contains("bandwidth"), "{rest}");
        for part in ["corrupt data in ", "round ", ", slot ", ", offset 777777: "] {
            assert!(error.contains(part), "{error}");
        }
        assert_eq!(error.lines().count(), 1, "{error}");
    }
}

/// The exit status and standard output.
fn ending(output: &Output) -> (i32, &str) {
    (output.status.code().unwrap_or(-1), text(&output.stdout))
}

#[test]
fn quiet_prints_one_line_and_a_slow_pair_fails() {
    let passed = report("--quiet --min-bw 1kB/s --size 4K");
    assert!(
        passed.starts_with("pass: ") && passed.lines().count() == 1,
        "{passed}"
    );
    assert!(passed.contains("over shm; no link was crossed"), "{passed}");

    let outputs = launch(&["--quiet --min-bw 1000TB/s --size 4K"; 4]);
    let (status, line) = ending(&outputs[0]);
    assert!(
        status == 1 && line.starts_with("fail: ") && line.lines().count() == 1,
        "{line}"
    );
    assert!(
        line.contains("the slowest of 2 pairs, under --min-bw 1000 TB/s"),
        "{line}"
    );
    assert!(outputs[1..].iter().all(|it| ending(it) == (0, "")));

    let output = command("--min-bw 1000TB/s --size 4K --json")
        .output()
        .unwrap();
    assert!(Record::from_json(&output.stdout).is_ok() && ending(&output).0 == 1);
    assert!(text(&output.stderr).contains("under --min-bw"));
}

#[test]
fn quiet_tells_corrupt_data_from_a_run_that_could_not_finish() {
    for (fault, status, start) in [
        ("corrupt-byte=1", 1, "fail: "),
        ("dead-node=1", 3, "unfinished: "),
    ] {
        let arguments = format!("--torus 2 --size 4K --check --fault {fault}");
        let quiet = command(&format!("--quiet {arguments}")).output().unwrap();
        let (found, line) = ending(&quiet);
        assert!(
            found == status && line.starts_with(start) && line.lines().count() == 1,
            "{line}"
        );
        assert_eq!(ending(&command(&arguments).output().unwrap()).0, 1);
    }
}

/// A launcher gives the highest exit status, so the sender must not end as unfinished.
#[test]
fn with_quiet_only_rank_0_fails_for_corrupt_data() {
    let spawn = |rank| job::spawn(command("--quiet --check --duration 600"), rank, 2).unwrap();
    let (children, sockets): (Vec<_>, Vec<_>) = (0..2).map(spawn).unzip();
    job::serve(sockets, |_| {}).unwrap();
    let [sender, receiver] = [0, 1].map(|rank| Pid::from_raw(children[rank].id() as i32));
    // The sender maps the receiver's memory once it has filled its own buffers and sends them.
    let maps = format!("/proc/{sender}/maps");
    let is_sending = || {
        let maps = fs::read_to_string(&maps).unwrap();
        let memories = maps.lines().filter(|line| line.contains("devmpi-memory"));
        let inodes = memories.map(|line| line.split_whitespace().nth(4));
        std::collections::BTreeSet::from_iter(inodes).len() > 1
    };
    while !is_sending() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    damage(&device_memory(sender).unwrap(), receiver);
    let outputs = Vec::from_iter(
        children
            .into_iter()
            .map(|it| it.wait_with_output().unwrap()),
    );
    let (status, line) = ending(&outputs[0]);
    assert!(
        status == 1 && line.starts_with("fail: rank 1 on "),
        "{line}"
    );
    assert!(
        line.contains(", offset 777777: ") && line.lines().count() == 1,
        "{line}"
    );
    assert_eq!(ending(&outputs[1]), (0, ""));
}

#[test]
fn the_ring_reports_a_killed_feed() {
    let run = Running::start(ENDLESS, "Proceeding");
    kill(run.feed, Signal::SIGKILL).unwrap();
    let (status, rest, error) = run.finish();
    assert_eq!((status, &*rest), (Some(1), ""));
    assert!(
        error.contains("lost") && error.lines().count() == 1,
        "{error}"
    );
}

#[test]
fn the_feed_reports_a_killed_ring_and_exits() {
    let run = Running::start(ENDLESS, "Proceeding");
    kill(run.ring_pid(), Signal::SIGKILL).unwrap();
    let (_, _, error) = run.finish();
    assert!(
        error.contains("lost") && error.lines().count() == 1,
        "{error}"
    );
}

#[test]
fn an_interrupted_soak_keeps_its_results() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("soak.json");
    let arguments = format!("--duration 60 --interval 0.05 --json={}", file.display());
    let run = Running::start(&arguments, "interval ");
    // A terminal signals both.
    for process in [run.ring_pid(), run.feed] {
        kill(process, Signal::SIGINT).unwrap();
    }
    let (status, rest, error) = run.finish();
    assert_eq!((status, &*error), (Some(130), ""));
    assert!(
        rest.contains("worst:      interval ") && rest.contains("interrupted"),
        "{rest}"
    );
    let points = Record::load(&file).unwrap().points;
    assert_eq!(points[1].settings["interval"], "0");
}

#[test]
fn a_sending_soak_stops_when_only_its_first_process_is_signalled() {
    let run = Running::start("--send --duration 60 --interval 0.05", "interval ");
    kill(run.ring_pid(), Signal::SIGTERM).unwrap();
    let (status, rest, error) = run.finish();
    assert_eq!((status, &*error), (Some(143), ""));
    assert!(rest.contains("bandwidth"), "{rest}");
}

#[test]
fn rank_0_prints_each_pair_and_the_total() {
    let mut reports = launch(&["2 3"; 4]).into_iter().map(success);
    let report = reports.next().unwrap();
    assert!(reports.all(|other| other.is_empty()));
    let host = measure::host::Host::this().name;
    for line in [
        &format!("rank 0 on {host} "),
        &format!("-> rank 3 on {host} "),
        "total bytes transferred: 12MB",
        "in total, over 2 pairs",
        "no link was crossed: 2 of 2 pairs",
    ] {
        assert!(report.contains(line), "{report}");
    }
}

#[test]
fn one_rank_or_local_ranks_use_a_feed_each() {
    let outputs = launch(&["2 3"])
        .into_iter()
        .chain(launch(&["--local 2 3"; 3]));
    for report in outputs.map(success) {
        assert!(report.contains("total bytes transferred: 6MB"), "{report}");
    }
}

#[test]
fn local_ranks_save_a_record_each() {
    let directory = tempfile::tempdir().unwrap();
    let line = format!("--local 2 3 --json={}/run.json", directory.path().display());
    launch(&[line.as_str(); 2])
        .into_iter()
        .for_each(|it| _ = success(it));
    for name in ["run.0.json", "run.1.json"] {
        Record::load(&directory.path().join(name)).unwrap();
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
}

#[test]
fn jobs_that_cannot_pair_up_are_refused() {
    for output in launch(&["2 3"; 3]) {
        assert_eq!(output.status.code(), Some(2));
        assert!(text(&output.stderr).contains("3 ranks cannot pair up"));
    }
    let outputs = launch(&["2 3", "2 4"]);
    assert!(outputs.iter().all(|output| !output.status.success()));
    assert!(text(&outputs[0].stderr).contains("different options"));
}

#[test]
fn a_launcher_that_we_cannot_talk_to_is_refused_with_the_remedy() {
    let under_open_mpi = |arguments| {
        let variables = [("OMPI_COMM_WORLD_SIZE", "2"), ("OMPI_COMM_WORLD_RANK", "0")];
        command(arguments).envs(variables).output().unwrap()
    };
    let refused = under_open_mpi("2 3");
    assert_eq!(refused.status.code(), Some(2));
    assert!(text(&refused.stderr).contains("--mpi=pmi2"));
    assert!(success(under_open_mpi("--local 2 3")).contains("bandwidth"));
}
