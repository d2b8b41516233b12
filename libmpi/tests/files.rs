//! Files. `tests/system/mpi-files.sh` adds several nodes, real disks and more kills.

mod harness;

use harness::{Program, TRANSPORTS};

#[test]
fn files_hold_what_was_written() {
    let program = Program::build("files");
    for (transport, size) in [("shm", 1), ("shm", 2), ("tcp", 3), ("shm", 6)] {
        let directory = tempfile::tempdir_in(program.directory()).unwrap();
        program.passes_on(Some(transport), size, &[directory.path().to_str().unwrap()]);
    }
}

#[test]
fn a_limit_on_the_size_fails_a_collective_write_on_every_rank() {
    let program = Program::build("files");
    program.passes(3, &[program.directory().to_str().unwrap(), "limit"]);
}

#[test]
fn a_rank_that_is_killed_in_a_collective_fails_the_others() {
    let program = Program::build("files");
    let directory = program.directory().to_str().unwrap();
    for transport in TRANSPORTS {
        for seed in 0..6 {
            for scenario in ["kill-in-writes", "kill-in-others"] {
                program.passes_on(transport, 5, &[directory, scenario, &seed.to_string()]);
            }
        }
    }
}
