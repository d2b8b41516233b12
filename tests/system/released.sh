#!/bin/bash
# The Rust programs that the latest release's manual showed build and run, unchanged, on today's crates.
. "$(dirname "$0")/lib.sh"
release=91ef476
build

# They are built as a user's would be: in a package of their own, with only the crates that the manual names.
mkdir -p src/bin/mailbox
show() { git -C "$root" show "$release:$1"; }
show kernel-sim/examples/mailbox/main.rs >src/bin/mailbox/main.rs
show kernel-sim/examples/mailbox/transport.rs >src/bin/mailbox/transport.rs
show kernel-sim/examples/job_neighbours.rs >src/bin/job_neighbours.rs
show dev-mpi/examples/neighbours.rs >src/bin/neighbours.rs
{
    echo 'fn main() -> Result<(), Box<dyn std::error::Error>> {'
    show docs/device.md | sed -n '/^```rust/,/^```$/{/^```/!p}'
    echo 'Ok(()) }'
} >src/bin/ring.rs
cp "$root/Cargo.lock" .
cat >Cargo.toml <<END
[package]
name = "released"
edition = "2024"

[dependencies]
dev-mpi.path = "$root/dev-mpi"
kernel-sim.path = "$root/kernel-sim"

[profile.dev]
opt-level = 1
debug = false
END
cargo build --quiet --target-dir "$CARGO_TARGET_DIR/released"
built=$CARGO_TARGET_DIR/released/debug

check "the mailbox transport passes the conformance suite"
expect_status 0 "$built/mailbox"

check "the examples run in a job, and the ring beside a feed"
expect_status 0 devmpi run -n 3 "$built/neighbours"
expect_in stdout '^rank 0 heard "hello from rank 2"$'
expect_status 0 devmpi run -n 3 "$built/job_neighbours"
expect_equal "$(sort stdout)" "$(printf 'rank %d of 3\n' 0 1 2)"
expect_in src/bin/ring.rs 'ring.go'
expect_status 0 "$built/ring"
