//! `libdevmpi`: the device's files inside a C program. `devmpi.h` describes each call.
//!
//! Each call stands for the C library's of the same name, and passes to it whatever path or
//! descriptor is not the device's. The program's own calls are never replaced.
#![allow(unsafe_code)]

mod memory;
mod process;
mod table;

use dev_mpi::in_process::{Open, PlainFile};
use kernel_sim::wait::{self, Wake};
use nix::errno::Errno;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::AsRawFd;
use table::Entry;

#[cfg(not(target_feature = "crt-static"))]
kernel_sim::honour_shared_heap_variable!(c"devmpi_open");

/// The files that this library serves, and their names in the device.
const PATHS: [(&CStr, &str); 6] = [
    (c"/dev/mpi", "mpi"),
    (c"/dev/bintime", "bintime"),
    (c"/dev/devmpi/mpi", "mpi"),
    (c"/dev/devmpi/bintime", "bintime"),
    (c"/dev/devmpi/ctl", "ctl"),
    (c"/dev/devmpi/status", "status"),
];

/// A result as C has it: -1 and `errno` on failure.
#[inline(always)]
fn for_c<T: From<i8>>(result: Result<T, Errno>) -> T {
    result.unwrap_or_else(|errno| {
        errno.set();
        T::from(-1)
    })
}

/// # Safety
/// `path` is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn devmpi_open(path: *const c_char, flags: c_int) -> c_int {
    if path.is_null() {
        return for_c(Err(Errno::EFAULT));
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(path) };
    let ours = PATHS.iter().find(|it| it.0 == text);
    let Some(&(_, name)) = ours.filter(|_| !process::is_under_exec()) else {
        // SAFETY: as above.
        let descriptor = unsafe { libc::open64(path, flags, 0o666) };
        table::remove(descriptor);
        return descriptor;
    };
    for_c(process::files().and_then(|files| {
        table::insert(match name {
            "mpi" => Entry::Device(Box::new(Open::new(files)?), flags),
            _ => Entry::Plain(Box::new(PlainFile::open(files, name, flags)?)),
        })
    }))
}

#[unsafe(no_mangle)]
extern "C" fn devmpi_close(descriptor: c_int) -> c_int {
    table::remove(descriptor);
    // SAFETY: the number is the caller's.
    unsafe { libc::close(descriptor) }
}

/// # Safety
/// As for [`Open::write`].
#[unsafe(no_mangle)]
unsafe extern "C" fn devmpi_write(descriptor: c_int, from: *const c_void, len: usize) -> isize {
    let Some(entry) = table::lock(descriptor) else {
        // SAFETY: the kernel checks the bytes.
        return unsafe { libc::write(descriptor, from, len) };
    };
    let written = entry.and_then(|mut entry| match &mut *entry {
        Entry::Device(_, flags) if *flags & libc::O_ACCMODE == libc::O_RDONLY => Err(Errno::EBADF),
        // SAFETY: the caller's promise.
        Entry::Device(open, _) => unsafe {
            open.write(from.cast(), len, Wake::default(), wait::take_signal)
        },
        // SAFETY: as above.
        Entry::Plain(file) => unsafe { file.write(from.cast(), len) },
        Entry::Closed => Err(Errno::EBADF),
    });
    for_c(written.map(|()| len as isize))
}

/// # Safety
/// As for [`PlainFile::read`].
#[unsafe(no_mangle)]
unsafe extern "C" fn devmpi_read(descriptor: c_int, into: *mut c_void, len: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        read(descriptor, into, len, None).unwrap_or_else(|| libc::read(descriptor, into, len))
    }
}

/// # Safety
/// As for [`PlainFile::read`].
#[unsafe(no_mangle)]
unsafe extern "C" fn devmpi_pread(
    descriptor: c_int,
    into: *mut c_void,
    len: usize,
    offset: i64,
) -> isize {
    if offset < 0 {
        return for_c(Err(Errno::EINVAL));
    }
    // SAFETY: the caller's promise.
    unsafe {
        read(descriptor, into, len, Some(offset as u64))
            .unwrap_or_else(|| libc::pread64(descriptor, into, len, offset))
    }
}

/// Reads one of our files, if `descriptor` is one.
///
/// # Safety
/// As for [`PlainFile::read`].
unsafe fn read(descriptor: c_int, into: *mut c_void, len: usize, at: Option<u64>) -> Option<isize> {
    let count = table::lock(descriptor)?.and_then(|mut entry| match &mut *entry {
        Entry::Plain(file) => {
            if !file.is_clock() {
                table::report();
            }
            // SAFETY: the caller's promise.
            unsafe { file.read(into.cast(), len, at) }
        }
        Entry::Device(..) => Err(Errno::EINVAL),
        Entry::Closed => Err(Errno::EBADF),
    });
    Some(for_c(count.map(|count| count as isize)))
}

#[unsafe(no_mangle)]
extern "C" fn devmpi_descriptor(device: c_int) -> c_int {
    // A real file can be polled as it is.
    let Some(entry) = table::lock(device) else {
        return device;
    };
    for_c(entry.and_then(|mut entry| match &mut *entry {
        Entry::Device(open, _) => Ok(open.descriptor()?.as_raw_fd()),
        _ => Err(Errno::EINVAL),
    }))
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
