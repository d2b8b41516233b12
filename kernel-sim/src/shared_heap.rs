//! Switching on the shared heap: a preloaded library whose `malloc` gives device memory.
#![allow(unsafe_code)]

use crate::memory::Allocator;
use crate::memory::one_allocator::{LENDER, build, symbol};
use std::ffi::{CStr, CString, OsStr, OsString, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, ptr};

/// The library's file, which lies beside the other libraries.
pub const LIBRARY: &str = "libdevmpi_heap.so";
const VARIABLE: &str = "DEVMPI_SHARED_HEAP";

/// Whether the environment asks for the shared heap.
pub fn is_wanted() -> io::Result<bool> {
    match env::var_os(VARIABLE).unwrap_or_default() {
        value if value == "1" => Ok(true),
        value if value == "0" || value.is_empty() => Ok(false),
        value => Err(io::Error::other(format!(
            "{VARIABLE} is {value:?}, not 0 or 1"
        ))),
    }
}

/// The library's path, if `directory` has it.
pub fn library_in(directory: &Path) -> io::Result<PathBuf> {
    let library = std::path::absolute(directory.join(LIBRARY))?;
    let why = || format!("the shared heap needs {}", library.display());
    fs::metadata(&library).map_err(|error| io::Error::other(format!("{}: {error}", why())))?;
    Ok(library)
}

/// Has `command` load `library` before the libraries that it was linked with.
pub fn preload(command: &mut Command, library: &Path) {
    let mut entry = library.as_os_str();
    // A space ends an entry of `LD_PRELOAD`, but not one of the library path.
    if let (true, Some(directory), Some(name)) = (
        entry.as_bytes().contains(&b' '),
        library.parent(),
        library.file_name(),
    ) {
        append(command, "LD_LIBRARY_PATH", directory.as_os_str());
        entry = name;
    }
    append(command, "LD_PRELOAD", entry);
}

fn append(command: &mut Command, variable: &str, entry: &OsStr) {
    let set = command.get_envs().find(|(name, _)| *name == variable);
    let old = set.map_or_else(|| env::var_os(variable), |(_, it)| it.map(OsStr::to_owned));
    let old = old.filter(|old| !old.is_empty());
    let entries = Vec::from_iter(old.as_deref().into_iter().chain([entry]));
    command.env(variable, entries.join(OsStr::new(":")));
}

/// For the shared heap's library: its allocator, if the caller is of the same build, or else null.
pub fn lend_allocator(callers_build: u64) -> *const c_void {
    Allocator::own().lock().replaces_malloc = true;
    match callers_build == build::<Allocator>() {
        true => ptr::from_ref(Allocator::own()).cast(),
        false => {
            eprintln!(
                "devmpi: {LIBRARY} is from another build of devmpi, so it speeds up no message"
            );
            ptr::null()
        }
    }
}

/// Makes `DEVMPI_SHARED_HEAP=1` work under any launcher, for programs that link the calling
/// library. The argument is the name of a function that only that library exports.
#[macro_export]
macro_rules! honour_shared_heap_variable {
    ($export:literal) => {
        // SAFETY: the loader calls each entry of this section once, as a C function.
        #[unsafe(link_section = ".init_array")]
        #[used]
        static HONOUR_SHARED_HEAP_VARIABLE: extern "C" fn() = {
            extern "C" fn at_load() {
                $crate::shared_heap::at_load($export);
            }
            at_load
        };
    };
}

/// See [`honour_shared_heap_variable`].
pub fn at_load(export: &CStr) {
    if let Err(error) = restart_if_wanted(export) {
        eprintln!("devmpi: {error}");
        // SAFETY: it takes any number.
        unsafe { libc::_exit(2) }
    }
}

/// The file of the library or program that `address` is in.
fn object_at(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are an empty `Dl_info`, and `dladdr` takes any address and gives a C string.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        is_known.then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// `malloc` can be replaced only as a program starts. So start it again, before its `main` runs.
fn restart_if_wanted(export: &CStr) -> io::Result<()> {
    // SAFETY: the default scope is always valid.
    if !is_wanted()? || unsafe { symbol(libc::RTLD_DEFAULT, LENDER) }.is_some() {
        return Ok(());
    }
    // SAFETY: it takes any number.
    let [headers, secure] =
        [libc::AT_PHDR, libc::AT_SECURE].map(|it| unsafe { libc::getauxval(it) });
    // Linked into the program, we cannot find the library. A privileged program would ignore it.
    let program = object_at(ptr::without_provenance(headers as usize));
    let this = object_at(LIBRARY.as_ptr().cast()).filter(|this| Some(this) != program.as_ref());
    let Some(this) = this.filter(|_| secure == 0) else {
        return Ok(());
    };
    let library = library_in(this.parent().unwrap_or(&this))?;
    let preloaded = env::var_os("LD_PRELOAD").unwrap_or_default();
    // Only the libraries that a program starts with are in its scope while they are initialized.
    // SAFETY: a null name gives the program's handle.
    let in_scope = unsafe { symbol(libc::dlopen(ptr::null(), libc::RTLD_LAZY), export) };
    let is_starting = in_scope.and_then(|it| object_at(it)).as_ref() == Some(&this);
    if !is_starting || preloaded.to_string_lossy().contains(LIBRARY) {
        return Err(io::Error::other(format!(
            "{VARIABLE} comes too late for a program that loads {} by itself: start it with \
             LD_PRELOAD={}",
            this.display(),
            library.display()
        )));
    }
    let mut command = Command::new(env::current_exe()?);
    preload(command.envs(env::vars_os()), &library);
    // Not `Command::exec`, which would change how SIGPIPE is handled.
    let string = |text: OsString| CString::new(text.into_vec()).expect("it was a C string");
    let variables = command
        .get_envs()
        .map(|(name, value)| string([name, value.unwrap_or_default()].join(OsStr::new("="))));
    // Unlike `argv`, this includes the loader's name if it was run as a command.
    let line = fs::read("/proc/self/cmdline")?;
    let words = line.split_inclusive(|&byte| byte == 0);
    let words = Vec::from_iter(words.filter_map(|word| CStr::from_bytes_with_nul(word).ok()));
    let program = string(command.get_program().into());
    let Err(error) = nix::unistd::execve(&program, &words, &Vec::from_iter(variables));
    Err(io::Error::other(format!(
        "cannot start {program:?} again for {VARIABLE}: {error}"
    )))
}
