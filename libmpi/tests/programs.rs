//! Runs the C programs for messages, collectives, datatypes and communicators.

mod harness;

use harness::{Program, TRANSPORTS, assert_dies, output_of, passes_at_every_size};
use kernel_sim::job;
use std::process::Output;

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
    let file = program.directory().join("received");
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
        for way in ["recv", "probe", "iprobe", "test", "waitany", "exchange"] {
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

#[test]
fn a_fatal_error_names_its_cause_and_keeps_the_programs_output() {
    let program = Program::build("failures");
    let run = |case| output_of(program.command(&[case]).spawn().unwrap());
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
    let refused = output_of(foreign.env("OMPI_COMM_WORLD_SIZE", "2").spawn().unwrap());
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
    let (rank, socket) = job::spawn(program.command(&["abort 256"]), 0, 1).unwrap();
    let (sender, events) = std::sync::mpsc::channel();
    let _server = job::serve(vec![socket], move |event| _ = sender.send(event)).unwrap();
    assert_eq!(output_of(rank).status.code(), Some(1));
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
    let output = output_of(rank);
    assert_dies(output, 1, "", "rank 0 is 16-bit big-endian and rank 1 is");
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
