//! Our bindings, against the installed header.

#[path = "../../src/abi.rs"]
mod abi;

use std::mem::offset_of;
use std::process::Command;

#[test]
fn every_structure_and_constant_is_as_verbs_h_has_it() {
    let mut claims = Vec::new();
    for &(extent, name, size) in abi::STRUCTURES {
        let relation = if extent == "whole" { "==" } else { ">=" };
        claims.push(format!("sizeof(struct {name}) {relation} {size}"));
    }
    let target = offset_of!(abi::ibv_send_wr, wr);
    let in_unions = [
        ("wr.rdma.remote_addr", offset_of!(abi::Rdma, remote_addr), 8),
        (
            "wr.atomic.compare_add",
            offset_of!(abi::Atomic, compare_add),
            8,
        ),
        ("wr.atomic.swap", offset_of!(abi::Atomic, swap), 8),
        ("wr.atomic.rkey", offset_of!(abi::Atomic, rkey), 4),
        ("wr.rdma.rkey", offset_of!(abi::Rdma, rkey), 4),
        (
            "wr.ud.ah",
            offset_of!(abi::Datagram, ah),
            size_of::<usize>(),
        ),
        ("wr.ud.remote_qpn", offset_of!(abi::Datagram, remote_qpn), 4),
        (
            "wr.ud.remote_qkey",
            offset_of!(abi::Datagram, remote_qkey),
            4,
        ),
    ];
    let in_unions = in_unions.map(|(field, at, size)| ("ibv_send_wr", field, target + at, size));
    for (name, field, offset, size) in abi::FIELDS.iter().chain(&in_unions) {
        if !field.starts_with('_') {
            claims.push(format!("offsetof(struct {name}, {field}) == {offset}"));
            claims.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
    }
    // One function links both kinds of request.
    for field in ["next", "sg_list", "num_sge"] {
        let [send, receive] =
            ["send", "recv"].map(|kind| format!("offsetof(struct ibv_{kind}_wr, {field})"));
        claims.push(format!("{send} == {receive}"));
    }
    claims.extend(
        abi::CONSTANTS
            .iter()
            .map(|(name, value)| format!("{name} == {value}")),
    );

    let lines = claims
        .iter()
        .map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
    let source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    std::fs::write(&source, lines.collect::<String>()).unwrap();
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    compiler.args(["-fsyntax-only", "-include", "rdma/rdma_cma.h"]);
    assert!(compiler.arg(source.path()).status().unwrap().success());
}
