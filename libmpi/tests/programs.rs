//! Builds the C programs in `c/` against the library and runs them as jobs.

use kernel_sim::job;
use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use tempfile::TempDir;

const DIRECTORY: &str = env!("LIBRARY_DIRECTORY");
const HEADER: &str = include_str!("../include/mpi.h");

const TRANSPORTS: [Option<&str>; 2] = [Some("shm"), Some("tcp")];

struct Program(TempDir);

impl Program {
    fn build(name: &str) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let built = Command::new(std::env::var_os("LIBMPI_TEST_CC").unwrap_or("cc".into()))
            .arg(Path::new("tests/c").join(name).with_extension("c"))
            .args([
                "-Wall", "-pthread", "-I", DIRECTORY, "-L", DIRECTORY, "-lmpi", "-ldl", "-o",
            ])
            .arg(directory.path().join("program"))
            .status();
        assert!(built.unwrap().success());
        Self(directory)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.0.path().join("program"));
        command.args(arguments).env("LD_LIBRARY_PATH", DIRECTORY);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a job, on `transport` if one is named.
    fn run(&self, transport: Option<&str>, size: u32, arguments: &[&str]) -> Vec<Output> {
        let start = |rank| {
            let mut command = self.command(arguments);
            command.envs(transport.map(|name| ("DEVMPI_TRANSPORT", name)));
            job::spawn(command, rank, size).unwrap()
        };
        let (mut ranks, sockets): (Vec<_>, Vec<_>) = (0..size).map(start).unzip();
        let (sender, events) = std::sync::mpsc::channel();
        let _server = job::serve(sockets, move |event| _ = sender.send(event)).unwrap();
        if (events.iter()).any(|event| matches!(event, job::Event::Aborted { .. })) {
            ranks.iter_mut().for_each(|rank| rank.kill().unwrap());
        }
        let outputs = ranks.into_iter().map(|rank| rank.wait_with_output());
        outputs.map(Result::unwrap).collect()
    }

    /// Runs a job whose ranks must all succeed.
    fn passes_on(&self, transport: Option<&str>, size: u32, arguments: &[&str]) {
        let mut failed = self.run(transport, size, arguments);
        failed.retain(|output| !output.status.success());
        assert!(
            failed.is_empty(),
            "{arguments:?} with {size} ranks on {transport:?}: {failed:#?}"
        );
    }

    fn passes(&self, size: u32, arguments: &[&str]) {
        self.passes_on(None, size, arguments);
    }
}

fn passes_at_every_size(name: &str) {
    let program = Program::build(name);
    // 11 ranks are more than one level of the widest tree.
    for size in [1, 2, 3, 4, 5, 8, 11] {
        program.passes(size, &[]);
    }
}

#[test]
fn point_to_point_follows_the_standard() {
    passes_at_every_size("point");
}

#[test]
fn random_traffic_matches_in_order() {
    passes_at_every_size("matching");
}

#[test]
fn cancelled_and_freed_requests_end() {
    passes_at_every_size("requests");
}

#[test]
fn collectives_follow_the_standard() {
    passes_at_every_size("collectives");
}

#[test]
fn collectives_of_more_ranks_than_share_a_board_follow_the_standard() {
    Program::build("collectives").passes(19, &[]);
}

#[test]
fn collectives_of_ranks_that_share_no_memory_follow_the_standard() {
    let program = Program::build("collectives");
    for size in [2, 4, 11] {
        program.passes_on(Some("tcp"), size, &[]);
    }
}

#[test]
fn collectives_of_many_ranks_follow_the_standard() {
    let program = Program::build("crowd");
    for size in [32, 36, 37] {
        program.passes(size, &[]);
        program.passes_on(Some("tcp"), size, &[]);
    }
}

#[test]
fn datatypes_follow_the_standard() {
    passes_at_every_size("datatypes");
}

#[test]
fn a_datatype_of_many_blocks_takes_few_bytes_for_each() {
    Program::build("many_blocks").passes(1, &[]);
}

#[test]
fn communicators_follow_the_standard() {
    passes_at_every_size("comms");
}

#[test]
fn errors_reach_their_handlers() {
    passes_at_every_size("errors");
}

#[test]
fn allocated_memory_and_descriptors_behave_as_the_c_librarys_do() {
    let program = Program::build("memory");
    let of_memory = ["blocks", "descriptors", "file size", "fork"];
    let of_sockets = ["orphan", "closed before", "closed after"];
    for case in of_memory.into_iter().chain(of_sockets) {
        program.passes(2, &[case, "shm"]);
        program.passes(2, &[case, "tcp"]);
    }
}

#[test]
fn threads_may_all_call_at_once() {
    passes_at_every_size("threads");
}

#[test]
fn what_could_never_end_or_fit_is_an_error() {
    let program = Program::build("failures");
    program.passes(2, &["lost"]);
    program.passes(4, &["lost"]);
    program.passes(6, &["lost"]);
    program.passes(9, &["disagree"]);
    program.passes(1, &["alone"]);
    program.passes(1, &["overflow"]);
}

#[test]
fn datatypes_have_the_extents_that_mpich_gives() {
    Program::build("extents").passes(1, &[]);
}

#[test]
fn sends_go_on_when_their_receiver_waits_or_their_sender_computes() {
    let program = Program::build("progress");
    let file = program.0.path().join("received");
    for transport in TRANSPORTS {
        program.passes_on(transport, 2, &[file.to_str().unwrap()]);
        program.passes_on(transport, 3, &["threads"]);
    }
}

#[test]
fn a_deadlock_past_the_limit_on_unreceived_messages_says_what_waits_for_what() {
    Program::build("failures").passes(3, &["limit"]);
}

#[test]
fn a_wildcard_notices_that_no_sender_is_left() {
    let program = Program::build("failures");
    for transport in TRANSPORTS {
        for way in ["recv", "probe", "iprobe", "test", "waitany"] {
            program.passes_on(transport, 4, &["deserted", way]);
            program.passes_on(transport, 7, &["deserted by some", way]);
            program.passes_on(transport, 4, &["deserted by some", way, "threads"]);
        }
    }
}

#[test]
fn ranks_that_disagree_on_a_count_do_not_hang() {
    let says = |outputs: &[Output], words| {
        let has_them = |it: &Output| String::from_utf8_lossy(&it.stderr).contains(words);
        assert!(outputs.iter().any(has_them), "{outputs:#?}");
    };
    let program = Program::build("failures");
    for (size, call, outlier, counts) in [
        (2, "allreduce", "1", ["1", "20000"]),
        (4, "allreduce", "2", ["1", "2000"]),
        (6, "allreduce", "4", ["1", "3000"]),
        (6, "allreduce", "5", ["3000", "20000"]),
        (6, "allgather", "3", ["1", "1000"]),
        (6, "reduce_scatter", "3", ["1", "1000"]),
        (19, "reduce_scatter", "17", ["1", "1000"]),
        (32, "alltoall", "7", ["1", "100"]),
    ] {
        for [its, theirs] in [counts, [counts[1], counts[0]]] {
            let arguments = ["counts", call, outlier, its, theirs];
            says(&program.run(Some("tcp"), size, &arguments), "another count");
            // On one node, these two lengths take the same tree. The rank that gets too much fails
            // the others, and one of those may end the job before it has said why.
            let is_same = (size, counts) == (6, ["1", "3000"]);
            let words = if is_same {
                "MPI_Allreduce: "
            } else {
                "another count"
            };
            says(&program.run(Some("shm"), size, &arguments), words);
        }
    }
    let outputs = program.run(None, 6, &["counts", "reduce", "5", "3000", "1"]);
    says(&outputs, "longer than the buffer");
}

fn assert_dies(output: Output, status: i32, stdout: &str, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    assert_eq!(String::from_utf8_lossy(&output.stdout), stdout);
    assert!(
        stderr.contains(words) && stderr.lines().count() == 1,
        "{stderr}"
    );
}

#[test]
fn a_fatal_error_names_its_cause_and_keeps_the_programs_output() {
    let program = Program::build("failures");
    let run = |case| program.command(&[case]).output().unwrap();
    let alone = "rank 0 of 1\n";
    assert_dies(
        run("fatal"),
        6,
        alone,
        "MPI_Send: there is no rank 99 among 1",
    );
    assert_dies(run("abort"), 7, alone, "MPI_Abort");
    assert_dies(run("early"), 1, "", "MPI_Barrier: called before MPI_Init");
    let mut foreign = program.command(&["start"]);
    let refused = foreign.env("OMPI_COMM_WORLD_SIZE", "2").output().unwrap();
    assert_dies(refused, 1, "", "use srun --mpi=pmi2");
}

#[test]
fn a_rank_that_cannot_ask_where_the_others_are_does_not_guess() {
    let mut outputs = Program::build("failures").run(Some("shm"), 2, &["no launcher"]);
    let stderr = String::from_utf8(outputs.remove(1).stderr).unwrap();
    assert!(
        stderr.contains("cannot learn the node of rank 0"),
        "{stderr}"
    );
}

#[test]
fn the_launcher_is_told_no_status_that_would_pass_for_success() {
    let program = Program::build("failures");
    let (mut rank, socket) = job::spawn(program.command(&["abort 256"]), 0, 1).unwrap();
    let (sender, events) = std::sync::mpsc::channel();
    let _server = job::serve(vec![socket], move |event| _ = sender.send(event)).unwrap();
    assert_eq!(rank.wait().unwrap().code(), Some(1));
    let event = events.recv().unwrap();
    assert!(matches!(event, job::Event::Aborted { status: 1, .. }));
}

#[test]
fn a_rank_that_stores_data_differently_is_refused() {
    let program = Program::build("failures");
    let (rank, theirs) = job::spawn(program.command(&["start"]), 1, 2).unwrap();
    let (served, ours) = std::os::unix::net::UnixStream::pair().unwrap();
    let _server = job::serve(vec![served, theirs], |_| {}).unwrap();
    let first = job::Job::over(ours, 0, 2).unwrap();
    first.publish("mpi-format", b"16-bit big-endian").unwrap();
    let options = kernel_sim::open::Options::from_environment().unwrap();
    let _port = transports::join(&first, &options).unwrap();
    let output = rank.wait_with_output().unwrap();
    assert_dies(output, 1, "", "rank 0 is 16-bit big-endian and rank 1 is");
}

/// The calls that the header declares with `marker`.
fn declared(marker: &str) -> BTreeSet<String> {
    let lines = HEADER.lines().filter(|line| !line.starts_with("#define"));
    let names = lines.flat_map(|line| line.split(marker).skip(1));
    let names = names.filter_map(|rest| rest.split([',', ')', '(']).next());
    let names = names.filter(|name| name.starts_with(char::is_uppercase));
    names.map(|name| format!("MPI_{name}")).collect()
}

/// The calls in the table under `heading` in the manual.
fn documented(heading: &str) -> BTreeSet<String> {
    let (_, section) = include_str!("../../docs/mpi.md")
        .split_once(heading)
        .unwrap();
    let section = section.lines().take_while(|line| !line.starts_with('#'));
    let rows = section.filter(|line| line.starts_with('|'));
    let names = rows.flat_map(|row| row.split('`').skip(1).step_by(2));
    names.map(|name| format!("MPI_{name}")).collect()
}

#[test]
fn the_library_the_header_and_the_manual_list_the_same_calls() {
    let supported = &declared("DEVMPI_CALL(") | &declared(" PMPI_");
    let unsupported = declared("DEVMPI_UNSUPPORTED(");
    assert_eq!(documented("## Supported calls"), supported);
    assert_eq!(documented("## Unsupported calls"), unsupported);

    let mut list = Command::new("nm");
    list.args(["-D", "--defined-only"])
        .arg(Path::new(DIRECTORY).join("libmpich.so.12"));
    let symbols = String::from_utf8(list.output().unwrap().stdout).unwrap();
    for prefix in [" T MPI_", " T PMPI_"] {
        let names = symbols.lines().filter_map(|line| line.split_once(prefix));
        let names: BTreeSet<_> = names.map(|(_, name)| format!("MPI_{name}")).collect();
        assert_eq!(names, &supported | &unsupported);
    }

    let mut arguments = vec!["unsupported"];
    arguments.extend(unsupported.iter().map(String::as_str));
    Program::build("failures").passes(1, &arguments);
}

#[test]
fn collectives_in_shared_memory_keep_in_step() {
    let program = Program::build("shared");
    for (case, sizes) in [
        ("queued", &[3, 6, 19][..]),
        ("refused", &[2, 5, 19, 33]),
        ("refused at board", &[2, 5]),
        ("computing", &[2, 3]),
        ("others", &[2]),
        ("counts", &[2, 3, 19]),
        ("threads", &[2, 3]),
    ] {
        sizes.iter().for_each(|&size| program.passes(size, &[case]));
    }
}

#[test]
fn collectives_read_device_memory_in_place() {
    let program = Program::build("shared");
    for size in [2, 3, 4] {
        program.passes(size, &["in place"]);
    }
}

/// `tests/system/stress.sh` runs more of them.
#[test]
fn random_collectives_are_right_and_survive_a_kill() {
    let program = Program::build("soak");
    for size in [2, 3, 5] {
        program.passes(size, &["150", "1"]);
        program.passes(size, &["40", "1", "kill"]);
    }
}

#[test]
fn collectives_in_shared_memory_survive_what_goes_wrong() {
    let program = Program::build("shared");
    for size in [2, 3, 5] {
        for case in ["disagree", "unmappable", "sleep", "freed", "lost first"] {
            program.passes(size, &[case]);
        }
    }
    program.passes(19, &["lost first"]);
    program.passes(33, &["lost first"]);
    for (run, size) in [2, 2, 2, 3, 3, 4, 5, 7, 19, 19].into_iter().enumerate() {
        let (victim, microseconds) = (run as u32 * 5 % size, 300 + 1700 * run);
        program.passes(
            size,
            &["lost", &victim.to_string(), &microseconds.to_string()],
        );
    }
}
