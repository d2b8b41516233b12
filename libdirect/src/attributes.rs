//! The calls that describe a file. Ours are character devices, which belong to the user.

use crate::interpose::reply;
use crate::names::find;
use dev_mpi::in_process::c_path;
use dev_mpi::in_process::table::{self, DIRECTORY, FILES, File};
use libc::{AT_EMPTY_PATH, AT_FDCWD, c_char, c_int, c_uint, c_void, size_t, ssize_t};
use nix::errno::Errno;
use std::ffi::CString;

/// Linux sets this major number aside for local use.
const MAJOR: u32 = 60;
/// The kernel describes this in our place, which checks the arguments and gives the times.
const STAND_IN: *const c_char = c"/dev".as_ptr();

/// What sets one of our files apart from the stand-in.
struct Attributes {
    mode: u32,
    /// Its inode, and its minor number.
    number: u32,
}

impl Attributes {
    fn of(file: File) -> Option<Self> {
        let mode = match file {
            File::Kept => return None,
            File::Directory => libc::S_IFDIR | 0o500,
            File::Bintime | File::Status => libc::S_IFCHR | 0o400,
            File::Mpi(_) | File::Inherited | File::Ctl => libc::S_IFCHR | 0o600,
        };
        let index = FILES.iter().position(|it| Some(it.0) == file.name());
        let number = index.map_or(1, |index| index as u32 + 2);
        Some(Self { mode, number })
    }

    /// For a call that takes a directory and a path, or with `AT_EMPTY_PATH` a descriptor.
    unsafe fn at(at: c_int, path: *const c_char, flags: c_int) -> Option<Self> {
        // SAFETY: the path is the caller's own.
        let file = unsafe {
            match flags & AT_EMPTY_PATH != 0 && (path.is_null() || c_path(path)?.is_empty()) {
                true => table::file(at),
                false => find(at, path),
            }
        };
        Self::of(file?)
    }

    fn allows(self, access: c_int) -> c_int {
        let is_allowed = access as u32 & !(self.mode >> 6 & 7) == 0;
        reply(is_allowed.then_some(0).ok_or(Errno::EACCES))
    }
}

/// Defines the calls that fill in one kind of `struct stat`. Before 2.33 the C library exported
/// only those with a version in front.
macro_rules! stat_calls {
    ($stat:ty: $by_path:tt $by_descriptor:tt $at:tt $old_by_path:tt $old_by_descriptor:tt $old_at:tt) => {
        const _: () = {
            unsafe fn amend(ours: Attributes, status: c_int, into: *mut $stat) -> c_int {
                if status == 0 {
                    // SAFETY: the kernel has just filled it in. The calls cannot fail.
                    let (it, user, group) = unsafe { (&mut *into, libc::getuid(), libc::getgid()) };
                    (it.st_dev, it.st_ino) = (libc::makedev(MAJOR, 0), ours.number.into());
                    (it.st_mode, it.st_rdev) = (ours.mode, libc::makedev(MAJOR, ours.number));
                    (it.st_uid, it.st_gid, it.st_nlink) = (user, group, 1);
                    (it.st_size, it.st_blocks) = (0, 0);
                }
                status
            }

            interpose! {
                $by_path(path: *const c_char, into: *mut $stat) -> c_int,
                if true => |next| Attributes::at(AT_FDCWD, path, 0)
                    .map(|ours| amend(ours, next(STAND_IN, into), into));

                $by_descriptor(descriptor: c_int, into: *mut $stat) -> c_int,
                if table::may_hold(descriptor) => |next| table::file(descriptor).and_then(Attributes::of)
                    .map(|ours| amend(ours, next(descriptor, into), into));

                $at(at: c_int, path: *const c_char, into: *mut $stat, flags: c_int) -> c_int,
                if true => |next| Attributes::at(at, path, flags)
                    .map(|ours| amend(ours, next(AT_FDCWD, STAND_IN, into, flags), into));

                $old_by_path(version: c_int, path: *const c_char, into: *mut $stat) -> c_int,
                if true => |next| Attributes::at(AT_FDCWD, path, 0)
                    .map(|ours| amend(ours, next(version, STAND_IN, into), into));

                $old_by_descriptor(version: c_int, descriptor: c_int, into: *mut $stat) -> c_int,
                if table::may_hold(descriptor) => |next| table::file(descriptor).and_then(Attributes::of)
                    .map(|ours| amend(ours, next(version, descriptor, into), into));

                $old_at(version: c_int, at: c_int, path: *const c_char, into: *mut $stat, flags: c_int) -> c_int,
                if true => |next| Attributes::at(at, path, flags)
                    .map(|ours| amend(ours, next(version, AT_FDCWD, STAND_IN, into, flags), into));
            }
        };
    };
}

stat_calls!(libc::stat: [stat, lstat] [fstat] [fstatat] [__xstat, __lxstat] [__fxstat] [__fxstatat]);
stat_calls!(libc::stat64: [stat64, lstat64] [fstat64] [fstatat64] [__xstat64, __lxstat64] [__fxstat64] [__fxstatat64]);

unsafe fn amend_statx(ours: Attributes, status: c_int, into: *mut libc::statx) -> c_int {
    if status == 0 {
        // SAFETY: the kernel has just filled it in. The calls cannot fail.
        let (it, user, group) = unsafe { (&mut *into, libc::getuid(), libc::getgid()) };
        (it.stx_dev_major, it.stx_dev_minor, it.stx_ino) = (MAJOR, 0, ours.number.into());
        (it.stx_mode, it.stx_rdev_major, it.stx_rdev_minor) =
            (ours.mode as u16, MAJOR, ours.number);
        (it.stx_uid, it.stx_gid, it.stx_nlink) = (user, group, 1);
        (it.stx_size, it.stx_blocks, it.stx_attributes) = (0, 0, 0);
    }
    status
}

/// The path without links, in `into` or else in memory from `malloc`. On the mounted device
/// `/dev/mpi` is a link, and programs follow it to find `ctl` and `status`.
unsafe fn real_path(path: *const c_char, into: *mut c_char) -> Option<*mut c_char> {
    // SAFETY: the caller gives a C string, and room for any path.
    unsafe {
        let name = find(AT_FDCWD, path)?.name();
        let real = name.map_or(DIRECTORY.into(), |name| format!("{DIRECTORY}/{name}"));
        let real = CString::new(real).ok()?;
        Some(match into.is_null() {
            true => libc::strdup(real.as_ptr()),
            false => libc::strcpy(into, real.as_ptr()),
        })
    }
}

unsafe extern "C" {
    fn canonicalize_file_name(path: *const c_char) -> *mut c_char;
}

interpose! {
    [statx](at: c_int, path: *const c_char, flags: c_int, mask: c_uint, into: *mut libc::statx) -> c_int,
    if true => |next| Attributes::at(at, path, flags)
        .map(|ours| amend_statx(ours, next(AT_FDCWD, STAND_IN, flags, mask, into), into));

    [access, eaccess, euidaccess](path: *const c_char, access: c_int) -> c_int,
    if true => |_| Attributes::at(AT_FDCWD, path, 0).map(|ours| ours.allows(access));

    [faccessat](at: c_int, path: *const c_char, access: c_int, flags: c_int) -> c_int,
    if true => |_| Attributes::at(at, path, flags).map(|ours| ours.allows(access));

    // `dlsym` may give the oldest version of `realpath`, which cannot allocate.
    [realpath](path: *const c_char, into: *mut c_char) -> *mut c_char,
    if true => |_| real_path(path, into).or_else(|| into.is_null().then(|| canonicalize_file_name(path)));

    [__realpath_chk](path: *const c_char, into: *mut c_char, room: size_t) -> *mut c_char,
    if room >= libc::PATH_MAX as usize => |_| real_path(path, into);

    [readlink](path: *const c_char, into: *mut c_char, room: size_t) -> ssize_t,
    if true => |_| find(AT_FDCWD, path).map(|_| reply(Err(Errno::EINVAL)));

    [getxattr, lgetxattr](path: *const c_char, name: *const c_char, into: *mut c_void, room: size_t) -> ssize_t,
    if true => |_| find(AT_FDCWD, path).map(|_| reply(Err(Errno::EOPNOTSUPP)));

    [listxattr, llistxattr](path: *const c_char, into: *mut c_char, room: size_t) -> ssize_t,
    if true => |_| find(AT_FDCWD, path).map(|_| 0);
}
