//! Compiles the auditor into the directory `mpi`. Cargo's own build of it is only for the lints:
//! a shared library without `std` needs `panic=abort`, which cargo cannot set for one package.

mod lay_out;

use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

const LIBRARY: &str = "libdevmpi_audit.so";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/lib.rs");
    let variable = |name| env::var_os(name).expect("cargo sets it");
    // OUT_DIR is PROFILE/build/PACKAGE/out.
    let library = PathBuf::from(variable("OUT_DIR")).join(format!("../../../deps/{LIBRARY}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/lib.rs", "--edition=2024", "--crate-type=cdylib"]);
    rustc.args(["-Cpanic=abort", "-Copt-level=2", "-Clto", "-Cstrip=symbols"]);
    // The C library is linked only where the code needs it.
    rustc.args(["-Clink-arg=-nostartfiles", "-lc"]);
    rustc.arg("--target").arg(variable("TARGET"));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.arg("-o").arg(library).status()?.success());
    lay_out::lay_out(&[], &[(LIBRARY, &format!("../deps/{LIBRARY}"))])
}
