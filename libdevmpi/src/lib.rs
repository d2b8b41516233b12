//! `libdevmpi`: the device's files inside a C program. `devmpi.h` describes each call.
//!
//! Each call stands for the C library's of the same name, and passes to it whatever path or
//! descriptor is not the device's. The program's own calls are never replaced.
#![allow(unsafe_code)]

mod memory;
mod process;
mod signals;

use dev_mpi::in_process::table::{self, DIRECTORY, Entry, File};
use dev_mpi::in_process::{c_path, descriptors, opens};
use kernel_sim::wait;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, IntoRawFd};

#[cfg(not(target_feature = "crt-static"))]
kernel_sim::honour_shared_heap_variable!(c"devmpi_open");

/// The file of ours that has exactly this path.
fn find(path: &[u8]) -> Option<File> {
    match path.strip_prefix(DIRECTORY.as_bytes()) {
        Some(rest) => File::named(rest.strip_prefix(b"/")?),
        None => File::named(path.strip_prefix(b"/dev/")?).filter(|file| file.is_in_dev()),
    }
}

/// A result as C has it: -1 and `errno` on failure.
#[inline(always)]
fn for_c<T: From<i8>>(result: Result<T, Errno>) -> T {
    result.unwrap_or_else(|errno| {
        errno.set();
        T::from(-1)
    })
}

/// # Safety
/// As for [`c_path`].
#[unsafe(no_mangle)]
unsafe extern "C" fn devmpi_open(path: *const c_char, flags: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let ours = unsafe { c_path(path) }.and_then(find);
    if let Some(file) = ours.filter(|_| !process::is_under_exec()) {
        return for_c(open(Entry::new(file, flags)));
    }
    // SAFETY: the kernel checks the path.
    let descriptor = unsafe { libc::open64(path, flags, 0o666) };
    // The number is still ours if the program closed it with the C library's `close`.
    forget(descriptor);
    descriptor
}

/// Gives a descriptor on which the C library's `read` and `write` fail.
fn open(entry: Entry) -> nix::Result<c_int> {
    let files = process::files()?;
    let placeholder = nix::fcntl::open("/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    descriptors::open(placeholder.as_raw_fd(), entry, files)?;
    // A signal that ended a sleep while it opened must not end its first command.
    wait::take_signal();
    Ok(placeholder.into_raw_fd())
}

fn forget(descriptor: c_int) {
    if table::may_hold(descriptor) {
        descriptors::set(descriptor, None);
        wait::take_signal();
    }
}

#[unsafe(no_mangle)]
extern "C" fn devmpi_close(descriptor: c_int) -> c_int {
    forget(descriptor);
    // SAFETY: the number is the caller's.
    unsafe { libc::close(descriptor) }
}

/// # Safety
/// As for [`opens::Place::write`].
#[unsafe(no_mangle)]
unsafe extern "C" fn devmpi_write(descriptor: c_int, from: *const c_void, len: usize) -> isize {
    // SAFETY: the caller's promise. The kernel checks the bytes of any other file.
    let written = unsafe {
        match table::open_for_writing(descriptor) {
            Some(number) => {
                opens::place(number).write(from.cast(), len, || false, signals::must_return)
            }
            None => match table::file(descriptor) {
                Some(file) => process::files_of(file)
                    .and_then(|files| descriptors::write(&files, descriptor, from.cast(), len)),
                None => return libc::write(descriptor, from, len),
            },
        }
    };
    for_c(written.map(|()| len as isize))
}

/// # Safety
/// As for [`descriptors::read`].
#[unsafe(no_mangle)]
unsafe extern "C" fn devmpi_read(descriptor: c_int, into: *mut c_void, len: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        read(descriptor, into, len, None).unwrap_or_else(|| libc::read(descriptor, into, len))
    }
}

/// # Safety
/// As for [`descriptors::read`].
#[unsafe(no_mangle)]
unsafe extern "C" fn devmpi_pread(
    descriptor: c_int,
    into: *mut c_void,
    len: usize,
    offset: i64,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        read(descriptor, into, len, Some(offset))
            .unwrap_or_else(|| libc::pread64(descriptor, into, len, offset))
    }
}

/// Reads one of our files, if `descriptor` is one.
///
/// # Safety
/// As for [`descriptors::read`].
unsafe fn read(descriptor: c_int, into: *mut c_void, len: usize, at: Option<i64>) -> Option<isize> {
    let count = process::files_of(table::file(descriptor)?)
        // SAFETY: the caller's promise.
        .and_then(|files| unsafe { descriptors::read(&files, descriptor, (into.cast(), len), at) });
    Some(for_c(count.map(|count| count as isize)))
}

#[unsafe(no_mangle)]
extern "C" fn devmpi_descriptor(device: c_int) -> c_int {
    for_c(match table::file(device) {
        Some(File::Mpi(number)) => opens::place(number).events(),
        Some(File::Inherited) => Err(Errno::EPERM),
        Some(_) => Err(Errno::EINVAL),
        // A real file can be polled as it is.
        None => Ok(device),
    })
}

#[unsafe(no_mangle)]
extern "C" fn devmpi_rank() -> c_int {
    for_c(process::status("rank"))
}

#[unsafe(no_mangle)]
extern "C" fn devmpi_size() -> c_int {
    for_c(process::status("size"))
}

#[unsafe(no_mangle)]
extern "C" fn devmpi_error() -> *const c_char {
    thread_local!(static WORDS: RefCell<CString> = RefCell::default());
    let errno = Errno::last_raw();
    let words = CString::new(process::last_error().replace('\0', " ")).expect("it has no NUL");
    let kept = WORDS.try_with(|kept| {
        kept.replace(words);
        kept.borrow().as_ptr()
    });
    Errno::set_raw(errno);
    kept.unwrap_or(c"the thread is ending".as_ptr())
}
