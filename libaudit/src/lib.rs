//! An auditor (rtld-audit(7)) that answers each search for one of MPICH's libraries with the file
//! of that name beside itself. The loader asks it before it looks at a program's `RPATH`.
//!
//! Every process of a job loads it, in a namespace of its own, where a C library would be a second
//! copy. So it calls none: it has no `std`, and no loop may become `memcpy` or `strlen`.
#![no_std]
#![no_builtins]
#![allow(unsafe_code)]

use core::ffi::{c_char, c_int, c_uint, c_void};
use core::slice;

const AUDITOR: &[u8] = b"libdevmpi_audit.so";

/// MPICH's own names and Debian's. Open MPI's end in other numbers.
const NAMES: [&[u8]; 6] = [
    b"libmpi.so.12",
    b"libmpich.so.12",
    b"libmpifort.so.12",
    b"libmpichfort.so.12",
    b"libmpicxx.so.12",
    b"libmpichcxx.so.12",
];

/// Linux's limits on a path, and on the symbolic links in one.
const PATH_MAX: usize = 4096;
const MAX_LINKS: usize = 40;

/// The newest version of the interface that we know. `la_objsearch` is the same in each.
const VERSION: c_uint = 2;

/// A C string.
struct Path([u8; PATH_MAX]);

/// A file in our directory. Only its last component changes.
static mut OURS: Path = Path([0; PATH_MAX]);
static mut FOLLOWED: Path = Path([0; PATH_MAX]);
static mut TARGET: Path = Path([0; PATH_MAX]);

impl Path {
    fn bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Replaces what follows the first `kept` bytes, if there is room.
    fn write_after(&mut self, kept: usize, bytes: &[u8]) -> Option<()> {
        let (null, room) = self
            .0
            .get_mut(kept..=kept + bytes.len())?
            .split_last_mut()?;
        *null = 0;
        room.iter_mut().zip(bytes).for_each(|(to, by)| *to = *by);
        Some(())
    }

    fn set_file_name(&mut self, name: &[u8]) -> Option<()> {
        self.write_after(self.bytes().len() - file_name(self.bytes()).len(), name)
    }
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// As the slice's method, which would call `memcmp`.
fn strip_prefix<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.iter().eq(prefix).then_some(rest)
}

/// # Safety
/// `text` is a C string that outlives the result.
unsafe fn bytes_of<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: nothing after the null is read.
    unsafe {
        let length = (0..).take_while(|&at| *text.add(at) != 0).count();
        slice::from_raw_parts(text.cast(), length)
    }
}

/// Where `link` leads, if it is a symbolic link.
fn read_link<'a>(link: &Path, target: &'a mut Path) -> Option<&'a [u8]> {
    let (from, to) = (link.0.as_ptr(), target.0.as_mut_ptr());
    let length: isize;
    // SAFETY: `readlink` reads a C string, and writes at most `PATH_MAX` bytes.
    unsafe {
        core::cfg_select! {
            all(target_arch = "x86_64", target_pointer_width = "64") => {
                const READLINK: isize = 89;
                core::arch::asm!(
                    "syscall", inlateout("rax") READLINK => length,
                    in("rdi") from, in("rsi") to, in("rdx") PATH_MAX,
                    lateout("rcx") _, lateout("r11") _,
                );
            }
            _ => {
                // Other processors pay for the C library.
                unsafe extern "C" {
                    fn readlink(from: *const u8, to: *mut u8, room: usize) -> isize;
                }
                length = readlink(from, to, PATH_MAX);
            }
        }
    }
    target.0.get(..usize::try_from(length).ok()?)
}

/// Our name for the library at `path`, if it is MPICH's. A name such as `libmpi.so` may be any
/// MPI's, so its links are followed to a name with a version.
fn name_of(path: &[u8], followed: &mut Path, target: &mut Path) -> Option<&'static [u8]> {
    strip_prefix(file_name(path), b"libmpi")?;
    followed.write_after(0, path)?;
    for _ in 0..MAX_LINKS {
        let file = file_name(followed.bytes());
        let is_it = |name: &&[u8]| matches!(strip_prefix(file, name), Some([] | [b'.', ..]));
        if let Some(name) = NAMES.into_iter().find(is_it) {
            return Some(name);
        }
        // The loader searches for a bare name, and asks again about each path that it tries.
        followed.bytes().iter().find(|&&byte| byte == b'/')?;
        match read_link(followed, target)? {
            absolute @ [b'/', ..] => followed.write_after(0, absolute)?,
            relative => followed.set_file_name(relative)?,
        }
    }
    None
}

/// Learns our directory now, since a program may change its environment.
unsafe extern "C" fn at_load(_: c_int, _: *const c_void, environment: *const *const c_char) {
    // SAFETY: the loader passes a list of C strings that ends with a null, and has no other thread.
    unsafe {
        let variables = (0..).map(|at| *environment.add(at));
        let variables = variables.take_while(|variable| !variable.is_null());
        let lists = variables.filter_map(|it| strip_prefix(bytes_of(it), b"LD_AUDIT="));
        let mut auditors = lists.flat_map(|list| list.split(|&byte| byte == b':'));
        if let Some(path) = auditors.find(|path| file_name(path).iter().eq(AUDITOR)) {
            let ours = &raw mut OURS;
            (*ours).write_after(0, path);
        }
    }
}

// SAFETY: the loader calls each entry of this section once, with `main`'s three arguments.
#[unsafe(link_section = ".init_array")]
#[used]
static AT_LOAD: unsafe extern "C" fn(c_int, *const c_void, *const *const c_char) = at_load;

/// The version of the interface that we and the loader both know.
#[unsafe(no_mangle)]
pub extern "C" fn la_version(loaders: c_uint) -> c_uint {
    loaders.min(VERSION)
}

/// The path that the loader is to use for `name`.
///
/// # Safety
/// Only the loader calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _cookie: *mut usize,
    _step: c_uint,
) -> *const c_char {
    let (ours, followed, target) = (&raw mut OURS, &raw mut FOLLOWED, &raw mut TARGET);
    // SAFETY: the loader holds its lock, and has opened our last answer before it asks again.
    let (ours, followed, target) = unsafe { (&mut *ours, &mut *followed, &mut *target) };
    // SAFETY: the loader passes a C string.
    let found = name_of(unsafe { bytes_of(name) }, followed, target);
    match found.and_then(|found| ours.set_file_name(found)) {
        Some(()) => ours.0.as_ptr().cast(),
        None => name,
    }
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
