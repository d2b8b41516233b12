//! The kinds of request beyond plain sends, receives and collectives.

mod harness;

use harness::{Program, TRANSPORTS};

fn passes_on_each_transport(name: &str) -> Program {
    let program = Program::build(name);
    for transport in TRANSPORTS {
        for size in [1, 2, 5] {
            program.passes_on(transport, size, &[]);
        }
    }
    program
}

#[test]
fn persistent_collectives_and_partitioned_sends() {
    passes_on_each_transport("persistent").passes(1, &["misuse"]);
}

#[test]
fn generalized_requests() {
    passes_on_each_transport("generalized");
}

#[test]
fn exchanges_and_send_buffers() {
    passes_on_each_transport("sends");
}
