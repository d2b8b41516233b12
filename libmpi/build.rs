//! Reads the constants and the unsupported calls out of `mpi.h`, so that they are written once, and
//! lays out the directory `mpi` beside the programs: the header, the pkg-config file and the
//! library's names.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const HEADER: &str = include_str!("include/mpi.h");
const SONAME: &str = "libmpi.so.12";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let constants: String = HEADER.lines().filter_map(constant).collect();
    fs::write(out.join("constants.rs"), constants)?;
    let unsupported = HEADER.split("DEVMPI_UNSUPPORTED(").skip(1);
    let unsupported = unsupported.filter_map(|rest| Some(rest.split_once(')')?.0));
    let unsupported: Vec<_> = unsupported.filter(|name| *name != "name").collect();
    let unsupported = format!("unsupported!({});", unsupported.join(" "));
    fs::write(out.join("unsupported.rs"), unsupported)?;

    // OUT_DIR is PROFILE/build/PACKAGE/out.
    let directory = out.ancestors().nth(3).expect("a profile").join("mpi");
    lay_out(&directory)?;
    println!("cargo::rustc-env=LIBMPI_DIRECTORY={}", directory.display());
    Ok(())
}

/// `#define MPI_NAME ((MPI_Type)NUMBER)` as a Rust constant: the first number in the definition.
fn constant(line: &str) -> Option<String> {
    let (name, value) = line.strip_prefix("#define MPI")?.split_once(' ')?;
    let is_number = |word: &&str| word.trim_start_matches('-').starts_with(char::is_numeric);
    let number = value.split([' ', '(', ')']).find(is_number)?;
    // `MPI_2INT` keeps its underscore, and `MPIX_NAME` its X.
    let name = name
        .strip_prefix('_')
        .filter(|it| !it.starts_with('2'))
        .unwrap_or(name);
    Some(format!("pub const {name}: i32 = {number}_i64 as i32;\n"))
}

fn lay_out(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    fs::write(directory.join("mpi.h"), HEADER)?;
    let package = include_str!("devmpi.pc").replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    fs::write(directory.join("devmpi.pc"), package)?;
    for (name, target) in [
        (SONAME, "../deps/libmpi.so"),
        ("libmpich.so.12", SONAME),
        ("libmpi.so", SONAME),
    ] {
        if !directory.join(name).is_symlink() {
            symlink(target, directory.join(name))?;
        }
    }
    Ok(())
}
