//! Puts the library in the directory `mpi` beside the programs, where `devmpi` looks for it.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs, io};

const LIBRARY: &str = "libdevmpi_direct.so";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // OUT_DIR is PROFILE/build/PACKAGE/out.
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let directory = out.ancestors().nth(3).expect("a profile").join("mpi");
    fs::create_dir_all(&directory)?;
    match directory.join(LIBRARY) {
        link if link.is_symlink() => Ok(()),
        link => symlink(format!("../deps/{LIBRARY}"), link),
    }
}
