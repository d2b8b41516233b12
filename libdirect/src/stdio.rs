//! Streams on our descriptors.
//!
//! The C library's own calls of `read`, `write` and `close` cannot be interposed, and any stream may
//! come to have one of our descriptors: `stdout` does after a shell's `>`. But each stream makes
//! those calls through a table of functions, and the library exports both the tables and the
//! functions. So when our first descriptor appears, we put ours in their places.

use crate::files;
use dev_mpi::in_process::Addresses;
use dev_mpi::in_process::table;
use libc::{FILE, PROT_READ, PROT_WRITE, c_char, c_int, c_void, ssize_t};
use std::ffi::CStr;
use std::sync::Once;

/// The words in a `struct _IO_jump_t`.
const TABLE_LEN: usize = 21;
/// In a stream's first field, as `<bits/types/struct_FILE.h>` has it.
const ERROR_SEEN: c_int = 0x20;

/// A `va_list`, which is passed as one word on every processor.
type List = *mut c_void;

unsafe extern "C-unwind" {
    fn _IO_file_read(stream: *mut FILE, into: *mut c_void, len: ssize_t) -> ssize_t;
    fn _IO_file_write(stream: *mut FILE, from: *const c_void, len: ssize_t) -> ssize_t;
    fn _IO_file_close(stream: *mut FILE) -> c_int;
    fn __vasprintf_chk(
        text: *mut *mut c_char,
        flag: c_int,
        format: *const c_char,
        list: List,
    ) -> c_int;
    // These lead to our own.
    fn read(descriptor: c_int, into: *mut c_void, len: usize) -> ssize_t;
    fn write(descriptor: c_int, from: *const c_void, len: usize) -> ssize_t;
    fn close(descriptor: c_int) -> c_int;
}

unsafe extern "C-unwind" fn read_stream(
    stream: *mut FILE,
    into: *mut c_void,
    len: ssize_t,
) -> ssize_t {
    // SAFETY: the C library gives an open stream and its buffer.
    unsafe {
        match libc::fileno(stream) {
            descriptor if table::may_hold(descriptor) => read(descriptor, into, len as usize),
            _ => _IO_file_read(stream, into, len),
        }
    }
}

/// Gives the bytes written, and never -1. Our files take all of a write or none.
unsafe extern "C-unwind" fn write_stream(
    stream: *mut FILE,
    from: *const c_void,
    len: ssize_t,
) -> ssize_t {
    // SAFETY: as in `read_stream`. A stream begins with its flags.
    unsafe {
        let descriptor = libc::fileno(stream);
        if !table::may_hold(descriptor) {
            return _IO_file_write(stream, from, len);
        }
        let written = write(descriptor, from, len as usize);
        if written < 0 {
            *stream.cast::<c_int>() |= ERROR_SEEN;
        }
        written.max(0)
    }
}

unsafe extern "C-unwind" fn close_stream(stream: *mut FILE) -> c_int {
    // SAFETY: as in `read_stream`.
    unsafe {
        match libc::fileno(stream) {
            descriptor if table::may_hold(descriptor) => close(descriptor),
            _ => _IO_file_close(stream),
        }
    }
}

/// From now on streams reach our files.
pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        [c"_IO_file_jumps", c"_IO_wfile_jumps"]
            .into_iter()
            .for_each(redirect)
    });
}

fn redirect(table: &CStr) {
    let pairs: [(*const (), *const ()); 3] = [
        (_IO_file_read as _, read_stream as _),
        (_IO_file_write as _, write_stream as _),
        (_IO_file_close as _, close_stream as _),
    ];
    // SAFETY: the table is written only where it names a function for which ours stands in.
    unsafe {
        let start = libc::dlsym(libc::RTLD_NEXT, table.as_ptr()).cast::<*const ()>();
        for place in (0..TABLE_LEN)
            .filter(|_| !start.is_null())
            .map(|index| start.add(index))
        {
            if let Some((_, ours)) = pairs.iter().find(|(theirs, _)| *theirs == *place) {
                overwrite(place, *ours);
            }
        }
    }
}

/// Leaves the page as it was: read-only, in most builds of the C library.
unsafe fn overwrite(place: *mut *const (), function: *const ()) {
    let page = place
        .map_addr(|address| address - address % page_size::get())
        .cast();
    let is_read_only = Addresses::default().usable(place.addr(), 1, true) == 0;
    // SAFETY: the word is written only once it is writable.
    unsafe {
        if libc::mprotect(page, 1, PROT_READ | PROT_WRITE) == 0 {
            place.write_volatile(function);
        }
        if is_read_only {
            libc::mprotect(page, 1, PROT_READ);
        }
    }
}

/// Formats the text, and writes it in one piece. A `flag` of 0 asks for no fortification.
unsafe fn print(descriptor: c_int, flag: c_int, format: *const c_char, list: List) -> c_int {
    let mut text = std::ptr::null_mut();
    // SAFETY: the caller gives a format and its arguments. The text is ours to free.
    unsafe {
        let Ok(len) = usize::try_from(__vasprintf_chk(&mut text, flag, format, list)) else {
            return -1;
        };
        let _at_the_end = scopeguard::guard(text, |text| libc::free(text.cast()));
        write(descriptor, text.cast(), len) as c_int
    }
}

// From glibc 2.37 these write without a stream.
interpose! {
    [vdprintf](descriptor: c_int, format: *const c_char, list: List) -> c_int,
    if files::is_ours(descriptor) => |_| Some(print(descriptor, 0, format, list));

    [__vdprintf_chk](descriptor: c_int, flag: c_int, format: *const c_char, list: List) -> c_int,
    if files::is_ours(descriptor) => |_| Some(print(descriptor, flag, format, list));
}
