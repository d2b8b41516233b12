//! Shared by the libraries' build scripts, each of which has a link to this file.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs, io};

/// Puts `files` (name and text) and `links` (name and target) in the directory `mpi` beside the
/// programs, where `devmpi` looks for them. The package's tests get it as `LIBRARY_DIRECTORY`.
pub fn lay_out(files: &[(&str, &str)], links: &[(&str, &str)]) -> io::Result<()> {
    println!("cargo::rerun-if-changed=lay_out.rs");
    // OUT_DIR is PROFILE/build/PACKAGE/out.
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let directory = out.ancestors().nth(3).expect("a profile").join("mpi");
    println!("cargo::rustc-env=LIBRARY_DIRECTORY={}", directory.display());
    fs::create_dir_all(directory.join("bin"))?;
    for (name, text) in files {
        let text = text.replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        fs::write(directory.join(name), text)?;
    }
    for (name, target) in links {
        if !directory.join(name).is_symlink() {
            symlink(target, directory.join(name))?;
        }
    }
    Ok(())
}
