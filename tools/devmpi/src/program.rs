//! What the loader will make of a program's file.
// Only `exec` asks about preloading.
#![cfg_attr(not(target_has_atomic = "64"), expect(dead_code))]

use elf::ElfStream;
use elf::abi::{PT_INTERP, PT_TLS};
use elf::endian::AnyEndian;
use elf::file::Class;
use nix::unistd::{AccessFlags, access};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Linux follows this many scripts whose interpreter is a script.
const MAX_SCRIPTS: usize = 4;
/// More than Linux reads of a script's first line, and than any loader's name.
const HEAD_BYTES: usize = 256;

/// What a program shares with each library that it can load.
pub struct Platform {
    pub processor: (u16, Class, AnyEndian),
    pub loader: Option<PathBuf>,
}

impl Platform {
    fn loader_name(&self) -> Option<&OsStr> {
        self.loader.as_ref()?.file_name()
    }
}

/// The file that keeps our library from being preloaded into `program`, and what it is. What cannot
/// be found or read is left to `exec`.
pub fn obstacle(program: &OsStr) -> Option<(PathBuf, &'static str)> {
    let mut path = find(program)?;
    for _ in 0..=MAX_SCRIPTS {
        match interpreter(&path) {
            Some(interpreter) => path = interpreter,
            None => break,
        }
    }
    let what = privilege(&path).or_else(|| {
        let (theirs, ours) = (platform(&path)?, platform(&env::current_exe().ok()?)?);
        match theirs {
            _ if theirs.processor != ours.processor => {
                Some("built for another processor or word size")
            }
            Platform { loader: None, .. } => Some("statically linked"),
            _ => (theirs.loader_name() != ours.loader_name())
                .then_some("linked with another C library"),
        }
    })?;
    Some((path, what))
}

/// The file that a shell would run.
pub fn find(program: &OsStr) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if program.as_bytes().contains(&b'/') {
        return Some(program.into()).filter(is_program);
    }
    let directories = env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    env::split_paths(&directories)
        .map(|it| it.join(program))
        .find(is_program)
}

fn head(file: &File, offset: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; HEAD_BYTES];
    file.read_at(&mut bytes, offset).ok().map(|_| bytes)
}

fn first_word(bytes: &[u8]) -> Option<&Path> {
    let word = bytes
        .split(|byte| b" \t\n\0".contains(byte))
        .find(|it| !it.is_empty())?;
    Some(OsStr::from_bytes(word).as_ref())
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let head = head(&File::open(script).ok()?, 0)?;
    first_word(head.strip_prefix(b"#!")?)
        .filter(|it| it.is_file())
        .map(Path::to_owned)
}

/// The loader preloads nothing into a program that gains privileges.
fn privilege(path: &Path) -> Option<&'static str> {
    let mode = fs::metadata(path).ok()?.mode();
    let capabilities = rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0]);
    if mode & 0o4000 != 0 {
        Some("set-user-id")
    } else if mode & 0o2010 == 0o2010 {
        Some("set-group-id")
    } else {
        capabilities.is_ok().then_some("given capabilities")
    }
}

/// None, unless the file is ELF.
pub fn platform(path: &Path) -> Option<Platform> {
    let file = File::open(path).ok()?;
    let elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
    let segment = elf.segments().iter().find(|it| it.p_type == PT_INTERP);
    let name = |offset| Some(first_word(&head(&file, offset)?)?.to_owned());
    Some(Platform {
        processor: (elf.ehdr.e_machine, elf.ehdr.class, elf.ehdr.endianness),
        loader: segment.and_then(|it| name(it.p_offset)),
    })
}

/// The most thread-local storage that a library takes in each thread.
pub fn tls_bytes(library: &Path) -> Option<u64> {
    let elf = ElfStream::<AnyEndian, _>::open_stream(File::open(library).ok()?).ok()?;
    let segment = elf.segments().iter().find(|it| it.p_type == PT_TLS)?;
    Some(segment.p_memsz.saturating_add(segment.p_align))
}

/// Whether a program or library needs a symbol that `is_wanted` accepts from another.
pub fn imports(path: &Path, is_wanted: fn(&str) -> bool) -> Option<bool> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
    let (symbols, names) = elf.dynamic_symbol_table().ok()??;
    let mut imports = symbols.iter().filter(|symbol| symbol.is_undefined());
    Some(imports.any(|symbol| names.get(symbol.st_name as usize).is_ok_and(is_wanted)))
}
