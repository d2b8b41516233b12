//! Reads the constants and the unsupported calls out of `mpi.h`, so that they are written once, and
//! lays out the directory `mpi` beside the programs: the header, the pkg-config file and the
//! library's names.

mod lay_out;

use std::path::PathBuf;
use std::{env, fs, io};

const HEADER: &str = include_str!("include/mpi.h");
const SONAME: &str = "libmpi.so.12";

fn main() -> io::Result<()> {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let constants: String = HEADER.lines().filter_map(constant).collect();
    fs::write(out.join("constants.rs"), constants)?;
    let unsupported = HEADER.split("DEVMPI_UNSUPPORTED(").skip(1);
    let unsupported = unsupported.filter_map(|rest| Some(rest.split_once(')')?.0));
    let unsupported: Vec<_> = unsupported.filter(|name| *name != "name").collect();
    let unsupported = format!("unsupported!({});", unsupported.join(" "));
    fs::write(out.join("unsupported.rs"), unsupported)?;

    let files = [("mpi.h", HEADER), ("devmpi.pc", include_str!("devmpi.pc"))];
    let links = [
        (SONAME, "../deps/libmpi.so"),
        ("libmpich.so.12", SONAME),
        ("libmpi.so", SONAME),
    ];
    lay_out::lay_out(&files, &links)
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
