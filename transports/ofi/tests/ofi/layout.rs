//! Our bindings, against the headers that the C compiler finds. `CPATH` chooses others.

#[path = "../../src/abi.rs"]
mod abi;

use std::process::Command;

#[test]
fn every_structure_and_constant_is_as_the_headers_have_it() {
    let source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    let headers = ["cm", "errno", "rma"].map(|name| format!("#include <rdma/fi_{name}.h>\n"));
    let claims = abi::claims().into_iter();
    let claims = claims.map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
    std::fs::write(
        &source,
        String::from_iter(headers.into_iter().chain(claims)),
    )
    .unwrap();
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    let status = compiler.arg("-fsyntax-only").arg(source.path()).status();
    assert!(status.unwrap().success());
}
