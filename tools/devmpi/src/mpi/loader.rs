//! The variables that make the loader choose our MPI library.
//!
//! `LD_LIBRARY_PATH` loses to an `RPATH` and to a full path, so an auditor (libaudit) goes with it.
//! Having any auditor changes glibc in two ways, which this module makes up for:
//!
//! - It sizes static thread-local storage before it has seen the program's libraries. One that
//!   needs much, such as jemalloc or a sanitizer, then fails to load.
//! - Before 2.35, every call through the PLT takes a slow path.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use super::fortran;
use crate::program;

const AUDITOR: &str = "libdevmpi_audit.so";

const TLS_TUNABLE: &str = "glibc.rtld.optional_static_tls=";
const DEFAULT_SPARE_TLS: u64 = 512;
/// For the programs that a script starts, which we cannot see. jemalloc takes 2.6 KiB. It comes out
/// of every thread's stack, so more would harm programs that ask for small ones.
const TLS_FOR_CHILDREN: u64 = 4096;

/// What `command` needs in its environment. Nothing, if the library is not installed.
pub fn variables(command: &[OsString]) -> Vec<(&'static str, OsString)> {
    // A list cannot hold a directory with a colon in its name.
    let directory = super::directory().ok();
    let Some(directory) = directory.filter(|it| env::join_paths([it]).is_ok()) else {
        return Vec::new();
    };
    let library_path = in_front(&directory, "LD_LIBRARY_PATH");
    let (auditor, mut variables) = (directory.join(AUDITOR), Vec::new());
    if let Some(libraries) = libraries_if_audited(command, &directory, &library_path)
        && auditor.exists()
    {
        let tls = libraries.iter().filter_map(|it| program::tls_bytes(it));
        let tls = tls.fold(TLS_FOR_CHILDREN, u64::saturating_add);
        variables.push(("LD_AUDIT", in_front(&auditor, "LD_AUDIT")));
        variables.push(("GLIBC_TUNABLES", tunables_with_more_tls(tls)));
    }
    variables.push(("LD_LIBRARY_PATH", library_path));
    variables
}

/// The list in `variable`, with `first` at its front and nowhere else.
fn in_front(first: &Path, variable: &str) -> OsString {
    // An empty entry would stand for the current directory.
    let list = env::var_os(variable).filter(|list| !list.is_empty());
    let rest = list.iter().flat_map(env::split_paths);
    let entries = [first.into()].into_iter();
    env::join_paths(entries.chain(rest.filter(|it| it != first))).expect("none has a colon")
}

fn tunables_with_more_tls(more: u64) -> OsString {
    let tunables = env::var("GLIBC_TUNABLES").unwrap_or_default();
    let tunables = tunables.split(':').filter(|it| !it.is_empty());
    let (tls, mut others): (Vec<_>, Vec<_>) = tunables.partition(|it| it.starts_with(TLS_TUNABLE));
    let given = tls.last().map(|it| &it[TLS_TUNABLE.len()..]);
    let given = given.and_then(|number| match number.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => number.parse().ok(),
    });
    let spare = given.unwrap_or(DEFAULT_SPARE_TLS).saturating_add(more);
    let tls = format!("{TLS_TUNABLE}{spare}");
    others.push(&tls);
    others.join(":").into()
}

/// The libraries that `command` starts with, unless it is better off without the auditor. Any of its
/// words may be the real program, as in `numactl -l ./solver`.
fn libraries_if_audited(command: &[OsString], ours: &Path, path: &OsStr) -> Option<Vec<PathBuf>> {
    let our_platform = program::platform(&env::current_exe().ok()?)?;
    let loader = our_platform.loader.as_ref()?;
    let mut libraries = Vec::new();
    for program in command.iter().filter_map(|word| program::find(word)) {
        match program::platform(&program) {
            // Its loader would complain of an auditor that it cannot load.
            Some(theirs) if theirs.processor != our_platform.processor => return None,
            Some(theirs) if theirs.loader.is_some() => {
                let listed = list_libraries(loader, &program, path);
                fortran::check_for_f08(&program, &listed);
                libraries.extend(listed);
            }
            _ => {}
        }
    }
    libraries.sort();
    libraries.dedup();
    let (mut has_mpi, mut shadows_ours) = (false, false);
    for library in &libraries {
        let name = library.file_name()?;
        has_mpi |= name.as_bytes().starts_with(b"libmpi");
        shadows_ours |= ours.join(name).exists() && !library.starts_with(ours);
    }
    let has_right_mpi = has_mpi && !shadows_ours;
    (!(has_right_mpi && is_slowed_by_auditors(loader))).then_some(libraries)
}

/// As `ldd`, which runs none of the program's code.
fn list_libraries(loader: &Path, program: &Path, library_path: &OsStr) -> Vec<PathBuf> {
    let mut list = Command::new(loader);
    list.arg("--list").args(program.canonicalize());
    list.env("LD_LIBRARY_PATH", library_path);
    let output = list.env_remove("LD_AUDIT").stdin(Stdio::null()).output();
    let lines = output.map(|it| it.stdout).unwrap_or_default();
    // A line is "NAME => /PATH (ADDRESS)", or "/PATH (ADDRESS)".
    let path_in = |line: &[u8]| {
        let start = line.iter().position(|&byte| byte == b'/')?;
        let end = line.iter().rposition(|&byte| byte == b' ')?;
        Some(OsStr::from_bytes(line.get(start..end)?).into())
    };
    (lines.split(|&byte| byte == b'\n').filter_map(path_in)).collect()
}

fn is_slowed_by_auditors(loader: &Path) -> bool {
    const FIXED_IN: &[u8] = b"GLIBC_2.35";
    fs::read(loader).is_ok_and(|it| !it.windows(FIXED_IN.len()).any(|it| it == FIXED_IN))
}
