//! One-sided communication.

mod harness;

use harness::{Program, TRANSPORTS};

#[test]
fn every_call_works_on_every_kind_of_window() {
    let program = Program::build("windows");
    for transport in TRANSPORTS {
        for size in [1, 3] {
            program.passes_on(transport, size, &[]);
        }
        program.passes_on(transport, 2, &["threads"]);
    }
}

#[test]
fn on_one_node_a_target_need_make_no_call() {
    Program::build("windows").passes_on(Some("shm"), 3, &["computing"]);
}

#[test]
fn nothing_waits_for_a_rank_that_is_killed_in_an_epoch() {
    let program = Program::build("window_losses");
    for transport in TRANSPORTS {
        for epoch in [
            "fence",
            "post",
            "shared",
            "exclusive",
            "accumulate",
            "target",
        ] {
            for memory in ["malloc", "allocate"] {
                let ranks = program.run(transport, 3, &[epoch, memory]);
                let codes = Vec::from_iter(ranks.iter().map(|it| it.status.code()));
                let case = format!("{epoch} {memory} on {transport:?}: {ranks:#?}");
                assert_eq!(codes, [Some(0), Some(0), None], "{case}");
            }
        }
    }
}
