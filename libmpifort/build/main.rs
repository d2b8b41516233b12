//! Generates Fortran's entry points, `mpif.h` and the source of the module `mpi` from libmpi's table
//! of calls and its header, to which this package has links. Lays them out in the directory `mpi`.

mod calls;
mod declarations;
mod entry_points;
mod handles;
#[path = "../lay_out.rs"]
mod lay_out;
#[expect(dead_code, reason = "some of it is only for C")]
mod model;
mod sizeof;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const SONAME: &str = "libmpifort.so.12";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=table");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME},-rpath,$ORIGIN");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    depend_on_libmpi(&out)?;

    let mut calls = model::calls("table");
    calls.retain(calls::is_in_fortran);
    let constants = model::constants(include_str!("../include/mpi.h"));
    fs::write(
        out.join("constants.rs"),
        entry_points::constants(&constants),
    )?;
    let rust = String::from_iter(calls.iter().map(entry_points::of))
        + &sizeof::entry_points()
        + &handles::entry_points();
    fs::write(out.join("entry_points.rs"), rust)?;

    let header = declarations::header(&constants);
    let module = declarations::module(&header, &calls);
    let links = [
        (SONAME, "../deps/libmpifort.so"),
        ("libmpichfort.so.12", SONAME),
        ("libmpifort.so", SONAME),
    ];
    lay_out::lay_out(&[("mpif.h", &header), ("mpi.f90", &module)], &links)
}

/// Has the loader load libmpi with us. Cargo cannot link one package's shared library to another's,
/// so an empty library of that name stands in for it.
fn depend_on_libmpi(out: &Path) -> io::Result<()> {
    let variable = |name| env::var_os(name).expect("cargo sets it");
    let (source, library) = (out.join("empty.rs"), out.join("libempty.so"));
    fs::write(&source, "")?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["--crate-type=cdylib", "-Clink-arg=-Wl,-soname,libmpi.so.12"]);
    rustc.arg("--target").arg(variable("TARGET"));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(
        rustc
            .arg(source)
            .arg("-o")
            .arg(&library)
            .status()?
            .success()
    );
    println!("cargo::rustc-cdylib-link-arg=-Wl,--no-as-needed");
    println!("cargo::rustc-cdylib-link-arg={}", library.display());
    Ok(())
}
