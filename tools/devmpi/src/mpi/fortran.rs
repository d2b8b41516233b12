//! The module `mpi`, which is compiled for each compiler when that is first used, and the module
//! `mpi_f08`, which we do not have.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use nix::unistd::{AccessFlags, access, geteuid};

use crate::program;

const MODULE_SOURCE: &str = "mpi.f90";

/// What `compiler` needs to compile a program. `ours` is the directory of the libraries.
pub fn options(compiler: &OsStr, ours: &Path) -> io::Result<Vec<OsString>> {
    let answer = |option| {
        let output = Command::new(compiler).arg(option).output();
        let output = output.map_err(|error| failure(format!("cannot run {compiler:?}"), error))?;
        io::Result::Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let version = answer("--version")?;
    let module = module_directory(compiler, &version, &ours.join(MODULE_SOURCE))?;
    let mut options = vec![OsString::from_iter(["-I".as_ref(), module.as_os_str()])];
    // From version 10, gfortran refuses two calls of MPI_SEND with buffers of different types.
    if version.starts_with("GNU Fortran") {
        let number = answer("-dumpversion")?;
        let major = number
            .trim()
            .split('.')
            .next()
            .and_then(|it| it.parse().ok());
        options.extend((major >= Some(10)).then(|| "-fallow-argument-mismatch".into()));
    }
    Ok(options)
}

fn failure(what: String, error: io::Error) -> io::Error {
    io::Error::other(format!("{what}: {error}"))
}

/// A directory in which the user can write, and nobody else.
fn cache() -> io::Result<PathBuf> {
    let absolute = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|it| it.is_absolute())
    };
    let usual = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    // A package's build often has no home.
    let temporary = std::path::absolute(env::temp_dir().join(format!("devmpi-{}", geteuid())))?;
    let is_usable = |path: &PathBuf| {
        let made = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path);
        let found = made.and_then(|()| path.symlink_metadata());
        found.is_ok_and(|it| it.uid() == geteuid().as_raw())
            && access(path, AccessFlags::W_OK).is_ok()
    };
    let mut places = (usual.map(|it| it.join("devmpi")).into_iter()).chain([temporary.clone()]);
    places.find(is_usable).ok_or_else(|| {
        io::Error::other(format!(
            "cannot keep the module mpi in ~/.cache or {temporary:?}: set XDG_CACHE_HOME"
        ))
    })
}

fn module_directory(compiler: &OsStr, version: &str, source: &Path) -> io::Result<PathBuf> {
    let text = fs::read(source).map_err(|error| failure(format!("{source:?}"), error))?;
    let mut hasher = DefaultHasher::new();
    (compiler, version, text).hash(&mut hasher);
    let cache = cache()?;
    let directory = cache.join(format!("module-{:016x}", hasher.finish()));
    let is_complete = || directory.join("mpi.mod").exists();
    if is_complete() {
        return Ok(directory);
    }
    // Under a parallel make, several of us get here. Each compiles by itself, and the first rename wins.
    let scratch = tempfile::tempdir_in(&cache)?;
    let compiler = program::find(compiler).unwrap_or(compiler.into());
    let mut command = Command::new(std::path::absolute(&compiler)?);
    command.arg("-c").arg(source).current_dir(&scratch);
    let output = command.stdin(Stdio::null()).output()?;
    if !output.status.success() {
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        let message = format!("{compiler:?} cannot compile {source:?}");
        return Err(io::Error::other(message));
    }
    match fs::rename(&scratch, &directory) {
        Err(error) if !is_complete() => Err(failure(format!("{directory:?}"), error)),
        _ => Ok(directory),
    }
}

/// Whether `argument` is a file of Fortran that names `mpi_f08`.
pub fn mentions_f08(argument: &OsStr) -> bool {
    const NAME: &[u8] = b"mpi_f08";
    let path = Path::new(argument);
    let extension = path.extension().unwrap_or_default().as_bytes();
    matches!(extension, [b'f' | b'F', ..])
        && path.is_file()
        && fs::read(path)
            .is_ok_and(|text| (text.windows(NAME.len())).any(|it| it.eq_ignore_ascii_case(NAME)))
}

pub fn complain_of_f08(file: &Path) {
    measure::output::complain(format_args!(
        "{file:?} refers to the module mpi_f08, which devmpi does not have: use mpi or mpif.h"
    ));
}

/// Explains the undefined symbol at which the loader will stop, if `program` or one of its
/// `libraries` was built with MPICH's `mpi_f08`.
pub fn check_for_f08(program: &Path, libraries: &[PathBuf]) {
    let is_bindings =
        |it: &PathBuf| it.ends_with("libmpifort.so.12") || it.ends_with("libmpichfort.so.12");
    if !libraries.iter().any(is_bindings) {
        return;
    }
    let is_f08 = |name: &str| name.contains("mpi_") && name.contains("_f08");
    let others = libraries.iter().filter(|it| !is_bindings(it));
    let mut files = [program].into_iter().chain(others.map(PathBuf::as_path));
    if let Some(file) = files.find(|file| program::imports(file, is_f08) == Some(true)) {
        complain_of_f08(file);
    }
}
