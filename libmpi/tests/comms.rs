//! Inter-communicators, graph topologies and sessions.

mod harness;

use harness::{Program, TRANSPORTS, assert_dies, passes_at_every_size};

#[test]
fn inter_communicators() {
    let program = Program::build("inter");
    // With 11 ranks, a group is more than one level of the widest tree.
    for size in [2, 3, 5, 11] {
        program.passes(size, &[]);
    }
    program.passes_on(Some("tcp"), 4, &[]);
}

#[test]
fn graphs() {
    passes_at_every_size("graphs");
}

#[test]
fn sessions_hints_and_split_types() {
    let program = Program::build("sessions");
    for transport in TRANSPORTS {
        for case in ["alone", "around", "early", "fork", "threads"] {
            program.passes_on(transport, 3, &[case]);
        }
    }
    for case in ["sets", "buffer", "hints", "split"] {
        program.passes(3, &[case]);
    }
}

#[test]
fn a_first_session_cannot_follow_the_world() {
    let output = Program::build("sessions")
        .run(None, 1, &["after"])
        .remove(0);
    assert_dies(output, 15, "", "open a session before it");
}

#[test]
fn nothing_waits_for_a_lost_rank() {
    let [inter, graphs, sessions] = ["inter", "graphs", "sessions"].map(Program::build);
    for transport in TRANSPORTS {
        for (size, victim) in [(2, "1"), (6, "0"), (6, "4")] {
            inter.passes_on(transport, size, &["lost", victim]);
        }
        graphs.passes_on(transport, 4, &["lost"]);
        sessions.passes_on(transport, 6, &["lost"]);
    }
}
