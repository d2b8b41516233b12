//! The calls that open a path.

use crate::files;
use crate::interpose::reply;
use crate::names::find;
use crate::process::between_feeds;
use dev_mpi::in_process::table::{self, File};
use libc::{AT_FDCWD, FILE, O_CLOEXEC, O_CREAT, O_TRUNC, O_WRONLY, c_char, c_int, mode_t};
use nix::errno::Errno;

const NULL_DEVICE: *const c_char = c"/dev/null".as_ptr();

unsafe fn open(
    at: c_int,
    path: *const c_char,
    flags: c_int,
    other: impl FnOnce() -> c_int,
) -> Option<c_int> {
    // SAFETY: the caller gives a C string.
    Some(match unsafe { find(at, path) } {
        Some(file) => reply(files::open(file, flags)),
        None => between_feeds(other),
    })
}

/// Has a stream that has just been opened on `/dev/null` lead to `file` instead, in the same mode.
unsafe fn lead_to(stream: *mut FILE, file: File) -> *mut FILE {
    if stream.is_null() {
        return stream;
    }
    // SAFETY: the stream is open, and nobody has used it yet.
    unsafe {
        let descriptor = libc::fileno(stream);
        let closes_on_exec = libc::fcntl(descriptor, libc::F_GETFD) & libc::FD_CLOEXEC != 0;
        let on_exec = if closes_on_exec { O_CLOEXEC } else { 0 };
        let opened = files::open(file, libc::fcntl(descriptor, libc::F_GETFL) | O_CLOEXEC);
        let moved = opened.and_then(|opened| {
            let moved = Errno::result(libc::dup3(opened, descriptor, on_exec));
            libc::close(opened);
            moved
        });
        reply(
            moved
                .map(|_| stream)
                .inspect_err(|_| _ = libc::fclose(stream)),
        )
    }
}

interpose! {
    [open, open64](path: *const c_char, flags: c_int; mode: mode_t) -> c_int,
    if true => |next| self::open(AT_FDCWD, path, flags, || next(path, flags, mode));

    [__open_2, __open64_2](path: *const c_char, flags: c_int) -> c_int,
    if true => |next| self::open(AT_FDCWD, path, flags, || next(path, flags));

    [openat, openat64](at: c_int, path: *const c_char, flags: c_int; mode: mode_t) -> c_int,
    if true => |next| self::open(at, path, flags, || next(at, path, flags, mode));

    [__openat_2, __openat64_2](at: c_int, path: *const c_char, flags: c_int) -> c_int,
    if true => |next| self::open(at, path, flags, || next(at, path, flags));

    [creat, creat64](path: *const c_char, mode: mode_t) -> c_int,
    if true => |next| self::open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, || next(path, mode));

    [fopen, fopen64](path: *const c_char, mode: *const c_char) -> *mut FILE,
    if true => |next| Some(match find(AT_FDCWD, path) {
        Some(file) => lead_to(between_feeds(|| next(NULL_DEVICE, mode)), file),
        None => between_feeds(|| next(path, mode)),
    });

    [freopen, freopen64](path: *const c_char, mode: *const c_char, stream: *mut FILE) -> *mut FILE,
    if true => |next| {
        let descriptor = libc::fileno(stream);
        let file = if path.is_null() { table::file(descriptor) } else { find(AT_FDCWD, path) };
        if table::may_hold(descriptor) {
            // The C library is about to replace the descriptor without closing it.
            libc::fflush(stream);
            files::forget(descriptor);
        }
        file.map(|file| lead_to(next(NULL_DEVICE, mode, stream), file))
    };
}
