//! `devmpi run --join`: the nodes are processes on loopback, and the ranks are shell scripts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use kernel_sim::wait;
use measure::Side;
use measure::connect::socket;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const DEVMPI: &str = env!("CARGO_BIN_EXE_devmpi");
const KEY: &str = "a key of sixteen bytes or more";

/// Lets a script make a PMI request, and leaves the answer in `$answer`.
const PMI: &str = r#"pmi() { echo "$1" >&$PMI_FD; read -r answer <&$PMI_FD; }"#;
/// Says when every rank runs, and then waits to be killed.
const IDLE: &str = "pmi cmd=barrier_in; echo $$; exec sleep 1000";

struct Job {
    nodes: u32,
    address: SocketAddr,
}

impl Job {
    /// Each job has a loopback address of its own, so no other can take its port.
    fn of(nodes: u32) -> Self {
        static JOBS: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, JOBS.fetch_add(1, Relaxed), high, low);
        let address = (ip, 18_516).into();
        Self { nodes, address }
    }

    fn command(&self, name: &str, options: &str, script: &str) -> Command {
        let mut command = Command::new(DEVMPI);
        command.args(["run", "--bind=none", "--node-name", name]);
        command.arg(format!("--nodes={}", self.nodes));
        command.arg(format!("--join={}", self.address));
        command.args(options.split(' ')).env("DEVMPI_KEY", KEY);
        command.args(["bash", "-c", &format!("{PMI}\n{script}"), DEVMPI]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn start(&self, name: &str, options: &str, script: &str) -> Child {
        self.command(name, options, script).spawn().unwrap()
    }

    /// Returns once this node serves the job. It has then turned one stranger away.
    fn start_host(&self, name: &str, options: &str, script: &str) -> Child {
        let host = self.start(name, options, script);
        self.connect();
        host
    }

    fn connect(&self) -> TcpStream {
        let attempt = || socket::connect_once(self.address).ok();
        wait::retry(Duration::from_secs(60), attempt).unwrap()
    }

    /// A connection that has proved the key.
    fn connect_with_key(&self) -> TcpStream {
        let attempt = || {
            let stream = self.connect();
            let greeted = socket::greet(&stream, Side::Client, KEY.as_bytes());
            greeted.ok().map(|()| stream)
        };
        let stream = wait::retry(Duration::from_secs(60), attempt).unwrap();
        stream.set_nonblocking(false).unwrap();
        stream
    }

    /// Three nodes whose ranks all run, with each rank's process. The first is the host.
    fn idle() -> [(Child, String); 3] {
        let job = Self::of(3);
        let host = job.start_host("a", "-n1", IDLE);
        let nodes = [
            host,
            job.start("b", "-n1", IDLE),
            job.start("c", "-n1", IDLE),
        ];
        nodes.map(|mut node| {
            let mut lines = BufReader::new(node.stdout.as_mut().unwrap()).lines();
            let rank = lines.next().unwrap().unwrap();
            (node, rank)
        })
    }
}

/// Waits until all that holds the node's output is gone, checks its end, and gives its sorted lines.
#[track_caller]
fn expect_end(node: Child, status: i32, words: &str) -> Vec<String> {
    let output = node.wait_with_output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{errors}");
    assert!(errors.contains(words), "{errors}");
    let mut lines = Vec::from_iter(output.stdout.lines().map(Result::unwrap));
    lines.sort();
    lines
}

#[test]
fn nodes_are_ranked_by_name_in_whatever_order_they_start() {
    let script = "pmi \"cmd=put key=k$PMI_RANK value=v$PMI_RANK\"; pmi cmd=barrier_in
        pmi \"cmd=get key=k$(((PMI_RANK + 2) % PMI_SIZE))\"; value=${answer##*=}
        pmi 'cmd=get key=PMI_process_mapping'
        echo $PMI_RANK/$PMI_SIZE $MPI_LOCALRANKID/$MPI_LOCALNRANKS $value ${answer##*=}";
    let nodes = [
        ("n2", "-n2", &["0/5 0/2 v2", "1/5 1/2 v3"][..]),
        ("n9", "-n2", &["2/5 0/2 v4", "3/5 1/2 v0"]),
        ("n10", "-n1", &["4/5 0/1 v1"]),
    ];
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        let job = Job::of(3);
        let [first, second, third] = order.map(|index| nodes[index]);
        let host = job.start_host(first.0, first.1, script);
        let others = [second, third].map(|node| job.start(node.0, node.1, script));
        for (node, index) in [host].into_iter().chain(others).zip(order) {
            let expected = nodes[index].2.iter();
            let expected = expected.map(|it| format!("{it} (vector,(0,2,2),(2,1,1))"));
            assert_eq!(expect_end(node, 0, ""), Vec::from_iter(expected));
        }
    }
}

#[test]
fn the_first_failure_ends_every_node_with_its_status() {
    for (failure, status, words) in [
        ("exit 7", 7, "on b: rank 1 exited with status 7"),
        ("kill -9 $$", 137, "on b: rank 1 was killed by SIGKILL"),
        ("pmi 'cmd=abort exitcode=9'; exit 9", 9, "on b: rank 1 "),
    ] {
        // Rank 0 fails as a consequence, and rank 2 notices nothing.
        let script = format!(
            "pmi cmd=barrier_in; case $PMI_RANK in
            0) pmi cmd=barrier_in; sleep 0.5; exit 1;; 1) {failure};; 2) sleep 1000;; esac"
        );
        let job = Job::of(3);
        for node in ["a", "b", "c"].map(|name| job.start(name, "-n1", &script)) {
            expect_end(node, status, words);
        }
    }
}

#[test]
fn a_program_that_one_node_lacks_ends_all() {
    let job = Job::of(2);
    let lacking = job.start("b", "-n1 /no/such/program", "");
    for node in [job.start("a", "-n1", "sleep 1000"), lacking] {
        expect_end(node, 127, "on b: cannot run \"/no/such/program\"");
    }
}

#[test]
fn the_loss_of_any_node_ends_the_others_and_their_ranks() {
    for (victim, words) in [(0, "lost the node that serves"), (1, "lost the node b")] {
        let mut nodes = Vec::from(Job::idle());
        let (mut killed, _) = nodes.remove(victim);
        killed.kill().unwrap();
        killed.wait_with_output().unwrap();
        for (node, rank) in nodes {
            expect_end(node, 1, words);
            assert!(kill(Pid::from_raw(rank.parse().unwrap()), None).is_err());
        }
    }
}

#[test]
fn a_signal_ends_a_node_that_waits_for_the_others() {
    let node = Job::of(2).start_host("a", "-n1", "true");
    kill(Pid::from_raw(node.id() as i32), Signal::SIGTERM).unwrap();
    expect_end(node, 128 + 15, "");
}

#[test]
fn after_the_deadline_it_says_how_many_are_missing() {
    let node = Job::of(4).start("a", "-n1 --join-timeout=0.2", "echo started");
    let words = "3 of 4 nodes are missing; these have joined: a";
    assert!(expect_end(node, 1, words).is_empty());
}

#[test]
fn nodes_that_do_not_fit_together_end_the_job() {
    let job = Job::of(2);
    for node in [(); 2].map(|()| job.start("twin", "-n1", "true")) {
        expect_end(node, 1, "two nodes are named twin");
    }
    let job = Job::of(2);
    let host = job.start_host("a", "-n1", "true");
    for node in [host, Job { nodes: 3, ..job }.start("b", "-n1", "true")] {
        expect_end(node, 1, "b expects 3 nodes, not 2");
    }
}

#[test]
fn strangers_get_nothing_and_the_job_goes_on() {
    let job = Job::of(2);
    let host = job.start_host("a", "-n1", "echo ran");
    let _silent = job.connect();
    let mut stranger = job.connect();
    let hello = r#"{"Hello":["0",{"name":"x","nodes":2,"ranks":1,"patience_ms":0}]}"#;
    writeln!(stranger, "{hello}").unwrap();
    let mut answer = Vec::new();
    let _reset = stranger.read_to_end(&mut answer);
    assert!(answer.len() <= 16, "more than a greeting: {answer:?}");

    let mut wrong = job.command("b", "-n1", "echo ran");
    let wrong = wrong.env("DEVMPI_KEY", "another key, just as long").spawn();
    assert!(expect_end(wrong.unwrap(), 1, "has another key").is_empty());

    // One that has the key is cut off if its message has no end.
    let mut endless = job.connect_with_key();
    assert!((0..10_000).any(|_| endless.write_all(&[b' '; 1 << 16]).is_err()));

    let second = job.start("b", "-n1", "echo ran");
    assert_eq!(expect_end(second, 0, ""), ["ran"]);
    let host = host.wait_with_output().unwrap();
    assert!(host.status.success() && host.stdout == b"ran\n");
    // Several strangers have called, but each complaint is made once.
    let complaints = Vec::from_iter(host.stderr.lines().map(Result::unwrap));
    let unknown = complaints.iter().filter(|it| it.contains("did not greet"));
    assert!(unknown.count() <= 1, "{complaints:?}");
}

#[test]
fn a_key_file_may_come_from_any_editor_and_no_rank_inherits_the_key() {
    let (job, file) = (Job::of(2), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, format!("\u{feff}{KEY}\r\n")).unwrap();
    let from_file = format!("-n1 --key-file={}", file.path().display());
    let script = "echo ${DEVMPI_KEY-unset}";
    for node in [
        job.start("a", "-n1", script),
        job.start("b", &from_file, script),
    ] {
        assert_eq!(expect_end(node, 0, ""), ["unset"]);
    }
    let endless = job.start("a", "-n1 --key-file=/dev/zero", "");
    expect_end(endless, 2, "at most 1 MiB");
}

#[test]
fn a_value_outlives_the_rank_that_put_it() {
    // The second fence fails once rank 0 has left.
    let script = "pmi \"cmd=put key=k$PMI_RANK value=v$PMI_RANK\"; pmi cmd=barrier_in
        ((PMI_RANK)) || { pmi cmd=finalize; exit; }
        pmi cmd=barrier_in; pmi 'cmd=get key=k0'; echo ${answer##*=}";
    let job = Job::of(2);
    let [host, other] = [
        job.start_host("a", "-n1", script),
        job.start("b", "-n1", script),
    ];
    assert_eq!(expect_end(other, 0, ""), ["v0"]);
    expect_end(host, 0, "");
}

#[test]
fn a_node_may_speak_only_for_its_own_ranks() {
    let job = Job::of(2);
    let host = job.start_host("a", "-n1", "sleep 1000");
    let mut node = job.connect_with_key();
    let hello = r#"{"name":"b","nodes":2,"ranks":1,"patience_ms":600000}"#;
    let version = env!("CARGO_PKG_VERSION");
    writeln!(node, r#"{{"Hello":["{version}",{hello}]}}"#).unwrap();
    writeln!(node, r#"{{"Request":[0,"cmd=abort"]}}"#).unwrap();
    expect_end(host, 1, "lost the node b: it broke the protocol");
}

#[test]
fn a_missing_key_or_a_bad_option_is_refused() {
    let job = Job::of(2);
    for (key, words) in [("", "needs the same key"), ("short", "can be guessed")] {
        let node = job.command("a", "-n1", "").env("DEVMPI_KEY", key).spawn();
        expect_end(node.unwrap(), 2, words);
    }
    expect_end(job.start("a\nb", "-n1", ""), 2, "no control character");
    expect_end(Job::of(4097).start("a", "-n1", ""), 2, "at most 4096 nodes");
    for (options, words) in [
        ("--nodes=2", "--join"),
        ("--join=127.0.0.1:1", "--nodes"),
        ("--nodes=2 --join=127.0.0.1", "HOST:PORT"),
        ("--nodes=2 --join=::1:7000", "HOST:PORT"),
    ] {
        let mut command = Command::new(DEVMPI);
        command.arg("run").args(options.split(' '));
        let node = command.args(["-n1", "true"]).stderr(Stdio::piped());
        expect_end(node.spawn().unwrap(), 2, words);
    }
}
