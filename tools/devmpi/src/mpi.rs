//! `cc`, and where the C libraries are.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::{env, fs, io};

use kernel_sim::shared_heap;

use crate::Outcome;

const LIBRARY: &str = "libmpi.so.12";

/// The library's directory as seen from this program's: in a build, and in an installation.
const DIRECTORIES: [&str; 2] = ["mpi", "../lib/devmpi"];

/// With one of these the compiler does not link.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

#[derive(clap::Args)]
pub struct Options {
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,

    /// Build for libdevmpi, the device inside the program, instead of MPI
    #[arg(long)]
    device: bool,

    /// Print the directory of the libraries and their headers, and compile nothing
    #[arg(long = "folder", exclusive = true)]
    only_directory: bool,

    /// For the compiler: $DEVMPI_CC, or cc. With -show the command is printed and not run
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn main(options: Options) -> Outcome {
    let directory = directory()?;
    if options.only_directory {
        measure::say!("{}", directory.display());
        return Ok(ExitCode::SUCCESS);
    }
    let mut arguments = options.arguments;
    let show = arguments.extract_if(.., |it| it == "-show").count() > 0;
    // With no file to work on, as for `-v`, a library would make the compiler link.
    let has_input = arguments
        .iter()
        .any(|it| it == "-" || !it.as_encoded_bytes().starts_with(b"-"));
    let links = (show || has_input)
        && !arguments
            .iter()
            .any(|it| NO_LINK.iter().any(|flag| it == flag));
    let joined = |flag: &str| OsString::from_iter([flag.as_ref(), directory.as_os_str()]);
    let name = env::var_os("DEVMPI_CC").unwrap_or("cc".into());
    let mut compiler = process::Command::new(&name);
    compiler.arg(joined("-I"));
    compiler.args(options.device.then_some("-DDEVMPI_LIBRARY"));
    compiler.args(arguments);
    if links {
        // Unlike -Wl, -Xlinker leaves a comma in the path alone.
        compiler.args([
            joined("-L"),
            "-Xlinker".into(),
            joined("-rpath="),
            if options.device { "-ldevmpi" } else { "-lmpi" }.into(),
        ]);
    }
    if show {
        let words = compiler.get_args().map(|word| word.to_string_lossy());
        let words: Vec<_> = std::iter::once(name.to_string_lossy())
            .chain(words)
            .collect();
        measure::say!("{}", shlex::try_join(words.iter().map(|word| &**word))?);
        return Ok(ExitCode::SUCCESS);
    }
    Err(format!("cannot run {name:?}: {}", compiler.exec()).into())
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

/// `LD_LIBRARY_PATH` with the library's directory in front, if there is a library.
pub fn library_path() -> Option<OsString> {
    let mut path = env::join_paths([directory().ok()?]).ok()?;
    // An empty entry would stand for the current directory.
    if let Some(rest) = env::var_os("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty()) {
        path.extend([":".into(), rest]);
    }
    Some(path)
}
