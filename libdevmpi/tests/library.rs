//! Builds C programs against the library, and runs them alone and as jobs.

use kernel_sim::job;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use tempfile::TempDir;

const DIRECTORY: &str = env!("LIBRARY_DIRECTORY");
const CONTRACT: &str = "../dev-mpi/contract/contract.c";
const CLAUSES: &str = "tests/c/library.c";

struct Program(TempDir);

impl Program {
    fn build(source: &str) -> Self {
        Self::link(source, "-ldevmpi")
    }

    fn link(source: &str, library: &str) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let built = Command::new(std::env::var_os("DEVMPI_TEST_CC").unwrap_or("cc".into()))
            .args([source, "-Wall", "-Wextra", "-Werror", "-pthread"])
            .args(["-DDEVMPI_LIBRARY", "-I", "../dev-mpi/contract"])
            .args(["-I", DIRECTORY, "-L", DIRECTORY, library, "-ldl", "-o"])
            .arg(directory.path().join("program"))
            .status();
        assert!(built.unwrap().success());
        Self(directory)
    }

    fn command(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Command {
        let mut command = Command::new(self.0.path().join("program"));
        command.args(arguments).env("LD_LIBRARY_PATH", DIRECTORY);
        command.envs(variables.iter().copied());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn alone(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Output {
        self.command(arguments, variables).output().unwrap()
    }

    fn job(&self, size: u32, arguments: &[&str], variables: &[(&str, &str)]) -> Vec<Output> {
        let start = |rank| job::spawn(self.command(arguments, variables), rank, size).unwrap();
        let (ranks, sockets): (Vec<_>, Vec<_>) = (0..size).map(start).unzip();
        let _server = job::serve(sockets, |_| {}).unwrap();
        let outputs = ranks.into_iter().map(|rank| rank.wait_with_output());
        outputs.map(Result::unwrap).collect()
    }
}

/// What a program that succeeded has printed.
#[track_caller]
fn printed(output: &Output) -> &str {
    let [text, errors] = [&output.stdout, &output.stderr].map(|it| str::from_utf8(it).unwrap());
    assert!(output.status.success(), "{}\n{text}{errors}", output.status);
    text
}

#[test]
fn the_contract_holds() {
    let program = Program::build(CONTRACT);
    for transport in ["shm", "tcp"] {
        printed(&program.alone(&[], &[("DEVMPI_TRANSPORT", transport)]));
    }
}

#[test]
fn the_librarys_own_clauses_hold() {
    printed(&Program::build(CLAUSES).alone(&[], &[]));
}

/// A job of one rank has no feed, and so no thread that could take a number.
#[test]
fn the_clauses_on_descriptors_hold() {
    let program = Program::build(CLAUSES);
    for clause in [
        "a_number_that_was_closed_behind_its_back_is_reused_cleanly",
        "a_buffer_is_good_when_no_descriptor_is_left_to_check_it",
        "a_buffer_is_checked_only_when_it_is_first_seen",
        "too_many_files_are_emfile",
    ] {
        printed(&program.job(1, &[clause], &[])[0]);
    }
}

#[test]
fn they_hold_in_the_static_library() {
    printed(&Program::link(CLAUSES, "-l:libdevmpi.a").alone(&[], &[]));
}

#[test]
fn a_rank_waits_is_interrupted_and_loses_its_peer() {
    let program = Program::build(CLAUSES);
    for transport in ["shm", "tcp"] {
        let variables = [("DEVMPI_TRANSPORT", transport)];
        for scene in ["wait_in_a_job", "restart_in_a_job"] {
            for rank in program.job(2, &[scene], &variables) {
                printed(&rank);
            }
        }
        let ranks = program.job(2, &["lose_a_peer"], &variables);
        assert!(printed(&ranks[0]).starts_with("slot 1: peer lost: "));
    }
}

#[test]
fn exit_handlers_and_destructors_can_use_the_device() {
    for library in ["-ldevmpi", "-l:libdevmpi.a"] {
        let program = Program::link(CLAUSES, library);
        for rank in program.job(2, &["speak_last"], &[]) {
            assert_eq!(printed(&rank), "exchanged\nexchanged\n");
        }
        // The library's own destructor was linked in, and runs.
        let errors = program.alone(&["fail_and_never_ask"], &[]).stderr;
        assert!(errors.starts_with(b"libdevmpi: 1 command failed"));
    }
}

#[test]
fn finished_sends_outlive_a_close_and_a_failure() {
    let program = Program::build("../tests/system/direct_last_sends.c");
    for (end, status) in [("close", 0), ("fail", 3)] {
        let ranks = program.job(2, &[end], &[("DEVMPI_TRANSPORT", "tcp")]);
        assert_eq!(ranks[0].status.code(), Some(status));
        assert_eq!(printed(&ranks[1]), "all came\n");
    }
}

#[test]
fn ranks_that_owe_each_other_sends_both_end() {
    let program = Program::build(CLAUSES);
    // Waiting for this timeout would outlast the scene's alarm.
    let variables = [("DEVMPI_TRANSPORT", "tcp"), ("DEVMPI_PEER_TIMEOUT", "600")];
    for (scene, status) in [("flood_and_close", 0), ("flood_and_fail", 3)] {
        for rank in program.job(2, &[scene], &variables) {
            assert_eq!(rank.status.code(), Some(status), "{scene}: {rank:?}");
        }
    }
}

#[test]
fn a_failed_rank_does_not_wait_for_ever_for_a_reader() {
    let variables = [("DEVMPI_TRANSPORT", "tcp"), ("DEVMPI_PEER_TIMEOUT", "4")];
    let scene = "fail_beside_a_peer_that_never_reads";
    let ranks = Program::build(CLAUSES).job(2, &[scene], &variables);
    assert_eq!(ranks[0].status.code(), Some(3), "{ranks:?}");
}

#[test]
fn ranks_feed_each_other() {
    for rank in Program::build(CLAUSES).job(2, &["be_fed_by_a_partner"], &[("DEVMPI_FEED", "1")]) {
        printed(&rank);
    }
}

#[test]
fn a_program_that_never_asks_is_told_of_its_failures() {
    let program = Program::build(CLAUSES);
    for (variable, value, words) in [
        (
            "DEVMPI_LOCAL",
            "1",
            "1 command failed: unknown command 0x78",
        ),
        ("DEVMPI_FEED", "1", "DEVMPI_FEED needs a job"),
        ("DEVMPI_BINTIME", "x", "bad value \"x\" for DEVMPI_BINTIME"),
        ("DEVMPI_CTL", "size", "bad value \"size\" for DEVMPI_CTL"),
    ] {
        let errors = program
            .alone(&["fail_and_never_ask"], &[(variable, value)])
            .stderr;
        let errors = String::from_utf8(errors).unwrap();
        assert!(
            errors.starts_with(&format!("libdevmpi: {words}")),
            "{errors}"
        );
    }
}

#[test]
fn the_example_passes_a_block_round_a_job() {
    let ranks = Program::build("../dev-mpi/examples/library.c").job(3, &[], &[]);
    for (rank, output) in ranks.iter().enumerate() {
        let from = (rank + 2) % 3;
        let line = format!("rank {rank} of 3: 1048576 bytes from rank {from}, ending in {from}\n");
        assert_eq!(printed(output), line);
    }
}

#[test]
fn the_shared_library_exports_only_what_its_header_declares() {
    let names = Command::new("nm")
        .args(["--dynamic", "--defined-only", "--format=just-symbols"])
        .arg(Path::new(DIRECTORY).join("libdevmpi.so"))
        .output();
    let names = names.unwrap();
    assert!(printed(&names).contains("devmpi_open"));
    for name in printed(&names).lines() {
        let is_declared = include_str!("../devmpi.h").contains(&format!("{name}("));
        assert!(name.starts_with("devmpi_") && is_declared, "{name}");
    }
}
