//! Puts the library's names, its header and its pkg-config file in the directory `mpi` beside the programs.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs, io};

const SONAME: &str = "libdevmpi.so.0";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // Its threads and its exit handler would outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME},-z,nodelete");
    // OUT_DIR is PROFILE/build/PACKAGE/out.
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let directory = out.ancestors().nth(3).expect("a profile").join("mpi");
    fs::create_dir_all(&directory)?;
    let package = include_str!("libdevmpi.pc").replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    fs::write(directory.join("libdevmpi.pc"), package)?;
    fs::write(directory.join("devmpi.h"), include_str!("devmpi.h"))?;
    for (name, target) in [
        (SONAME, "../deps/libdevmpi.so"),
        ("libdevmpi.so", SONAME),
        ("libdevmpi.a", "../deps/libdevmpi.a"),
    ] {
        if !directory.join(name).is_symlink() {
            symlink(target, directory.join(name))?;
        }
    }
    println!(
        "cargo::rustc-env=LIBDEVMPI_DIRECTORY={}",
        directory.display()
    );
    Ok(())
}
