//! The binary interface itself: its names, and the calls that need no running library.

mod harness;

use harness::{DIRECTORY, Program, assert_dies, output_of};
use std::collections::BTreeSet;
use std::process::Command;

/// The calls in the manual's table under `heading`.
fn documented(heading: &str) -> Vec<String> {
    let manual = include_str!("../../docs/mpi.md");
    let section = manual.split_once(heading).unwrap().1.lines();
    let section = section.take_while(|line| !line.starts_with('#'));
    let rows = section.filter(|line| line.starts_with('|'));
    let names = rows.flat_map(|row| row.split('`').skip(1).step_by(2));
    names.map(String::from).collect()
}

#[test]
fn the_library_exports_the_calls_that_the_header_declares() {
    let header = std::fs::read_to_string(format!("{DIRECTORY}/mpi.h")).unwrap();
    let prototypes = header.split_once("for profilers").unwrap().1.split(' ');
    let declared: BTreeSet<_> = (prototypes.filter_map(|word| Some(word.split_once('(')?.0)))
        .filter(|name| name.contains("MPI"))
        .collect();

    let library = format!("{DIRECTORY}/libmpich.so.12");
    let list = Command::new("nm")
        .args(["-D", "--defined-only", &library])
        .output();
    let symbols = String::from_utf8(list.unwrap().stdout).unwrap();
    let exported: BTreeSet<_> = (symbols
        .lines()
        .filter_map(|line| Some(line.split_once(" T ")?.1)))
    .filter(|name| name.contains("MPI") && !name.starts_with("MPIR_"))
    .collect();
    assert_eq!(&declared ^ &exported, BTreeSet::new());
    assert!(
        ["MPI_Send", "PMPI_Send", "PMPI_Send_c"]
            .iter()
            .all(|it| exported.contains(it))
    );
}

#[test]
fn each_call_that_the_manual_leaves_out_says_so() {
    let names = documented("## Unsupported calls");
    let table = include_str!("../table/unsupported.txt").lines();
    let rows = table.filter(|line| line.starts_with(char::is_uppercase));
    assert_eq!(names.len(), rows.count());

    let program = Program::build("interface");
    for name in names {
        let output = output_of(program.command(&[&name]).spawn().unwrap());
        assert_dies(output, 44, "", &format!("{name}: this library"));
    }
}

#[test]
fn infos_codes_conversions_and_the_tool_interface_follow_the_standard() {
    Program::build("interface").passes(1, &[]);
}
