//! Puts the library beside libmpi's names, in the directory `mpi`.

use std::path::PathBuf;
use std::{env, fs, io};

const LIBRARY: &str = "libdevmpi_heap.so";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // The first fork handlers to be registered are the nearest to the fork. Other libraries' must
    // find the heap unlocked, and in the child must find the snapshot in place.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst");
    // OUT_DIR is PROFILE/build/PACKAGE/out.
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let directory = out.ancestors().nth(3).expect("a profile").join("mpi");
    fs::create_dir_all(&directory)?;
    let link = directory.join(LIBRARY);
    if !link.is_symlink() {
        std::os::unix::fs::symlink(format!("../deps/{LIBRARY}"), &link)?;
    }
    println!("cargo::rustc-env=HEAP_LIBRARY={}", link.display());
    Ok(())
}
