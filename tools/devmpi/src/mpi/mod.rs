//! Where the C libraries are, and how programs are built with them and come to load them.

pub mod compile;
mod fortran;
pub mod loader;

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use kernel_sim::shared_heap;

const LIBRARY: &str = "libmpi.so.12";

/// The library's directory as seen from this program's: in a build, and in an installation.
const DIRECTORIES: [&str; 2] = ["mpi", "../lib/devmpi"];

/// Turns a command line under one of MPI's usual names, which build.rs makes, into a subcommand's.
pub fn as_subcommand(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let subcommand = match measure::output::program().as_str() {
        "mpicc" => "cc",
        "mpicxx" | "mpic++" => "cxx",
        "mpifort" | "mpif90" | "mpif77" => "fc",
        "mpiexec" | "mpirun" => "run",
        _ => return arguments,
    };
    if subcommand == "run" && arguments.get(1).is_some_and(|first| first == "-np") {
        arguments[1] = "-n".into();
    }
    arguments.insert(1, subcommand.into());
    arguments
}

/// The directory that holds the libraries and their headers.
pub fn directory() -> io::Result<PathBuf> {
    let program = env::current_exe()?;
    // A copy of this program in a shared place must not load what another user put beside it.
    let trusted = [
        0,
        nix::unistd::geteuid().as_raw(),
        fs::metadata(&program)?.uid(),
    ];
    let is_trusted = |path: &Path| {
        path.symlink_metadata()
            .is_ok_and(|it| trusted.contains(&it.uid()))
    };
    let beside = program.parent().unwrap_or(&program);
    let is_usable = |relative: &&str| {
        let library = Path::new(relative).join(LIBRARY);
        // A build's library is a link that leads out of the directory, and so is a copy of that.
        let target = fs::read_link(beside.join(&library)).unwrap_or_default();
        let target = Path::new(relative).join(target);
        let steps = library.ancestors().chain(target.ancestors());
        let mut steps = steps.filter(|step| step.file_name().is_some());
        beside.join(&library).exists() && steps.all(|step| is_trusted(&beside.join(step)))
    };
    match DIRECTORIES.into_iter().find(is_usable) {
        Some(relative) => beside.join(relative).canonicalize(),
        None => Err(io::Error::other(format!(
            "found no {LIBRARY} of yours or root's in {} from {}: cargo install leaves it out, \
             so install the archive that tools/archive makes",
            DIRECTORIES.join(" or "),
            beside.display()
        ))),
    }
}

/// The shared heap's library, if an option or the environment asks for it.
pub fn shared_heap(is_asked_for: bool) -> io::Result<Option<PathBuf>> {
    let is_wanted = is_asked_for || shared_heap::is_wanted()?;
    is_wanted
        .then(|| shared_heap::library_in(&directory()?))
        .transpose()
}
