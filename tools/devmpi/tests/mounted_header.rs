//! `devmpi.h` says what the Rust side says.

use dev_mpi::{ANY, FeedPlan, MAX_SLOTS, Pattern, Slot, Status};
use std::mem::offset_of;
use std::process::Command;

/// What each C expression comes to.
fn evaluate(expressions: impl Iterator<Item = String>) -> Vec<u64> {
    let print = |it| format!("printf(\"%llu\\n\", (unsigned long long)({it}));\n");
    let body: String = expressions.map(print).collect();
    let source = format!("#include <devmpi.h>\n#include <stdio.h>\nint main(void) {{\n{body}}}\n");
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("main.c"), source).unwrap();
    let include = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/../../dev-mpi/include");
    let mut compiler = Command::new("cc");
    compiler.args([include, "main.c"]).current_dir(&directory);
    assert!(compiler.status().unwrap().success());
    let output = Command::new(directory.path().join("a.out"))
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn the_layout_and_the_constants_agree() {
    macro_rules! offsets {
        ($($field:ident)*) => {
            [$((concat!("offsetof(struct devmpi_slot, ", stringify!($field), ")"), offset_of!(Slot, $field) as u64)),*]
        };
    }
    let offsets = offsets!(tag userdata count datatype source itag comm status xmit done bytes);
    let feed = FeedPlan::default();
    let constants = [
        ("sizeof(struct devmpi_slot)", Slot::STRIDE as u64),
        ("__alignof__(struct devmpi_slot)", align_of::<Slot>() as u64),
        ("DEVMPI_ANY", ANY.into()),
        ("DEVMPI_MAX_SLOTS", MAX_SLOTS as u64),
        ("DEVMPI_OK", Status::Ok as u64),
        ("DEVMPI_TRUNCATED", Status::Truncated as u64),
        ("DEVMPI_BAD_ADDRESS", Status::BadAddress as u64),
        ("DEVMPI_BAD_RANK", Status::BadRank as u64),
        ("DEVMPI_PEER_LOST", Status::PeerLost as u64),
        ("DEVMPI_CANCELLED", Status::Cancelled as u64),
        ("DEVMPI_INVALID", Status::Invalid as u64),
        ("DEVMPI_FEED_SIZE", feed.size as u64),
        ("DEVMPI_FEED_SEED", feed.pattern.seed),
        ("DEVMPI_FEED_BODIES", feed.pattern.bodies),
    ];
    let (names, expected): (Vec<_>, Vec<_>) = offsets.into_iter().chain(constants).unzip();
    assert_eq!(evaluate(names.into_iter().map(String::from)), expected);
}

#[test]
fn the_c_check_accepts_the_pattern_and_finds_a_wrong_byte() {
    let (mut checks, mut expected) = (Vec::new(), Vec::new());
    for (bodies, len) in [(5, 1), (5, 8), (5, 13), (5, 16), (3, 61), (0, 40)] {
        let mut message = vec![0; len];
        Pattern { seed: 9, bodies }.write(7, &mut message);
        for first_wrong in [len, len / 2] {
            message
                .iter_mut()
                .skip(first_wrong)
                .for_each(|byte| *byte ^= 1);
            let bytes: String = message
                .iter()
                .map(|byte| format!("\\x{byte:02x}"))
                .collect();
            checks.push(format!(
                "devmpi_pattern_check(9, {bodies}, 7, \"{bytes}\", {len})"
            ));
            expected.push(first_wrong as u64);
        }
    }
    assert_eq!(evaluate(checks.into_iter()), expected);
}
