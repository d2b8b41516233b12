//! Datatypes beyond those of MPI 3.

mod harness;

#[test]
fn large_counts_kinds_and_old_names() {
    harness::Program::build("kinds").passes(1, &[]);
}
