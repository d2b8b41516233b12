//! Which paths are ours: `/dev/mpi`, `/dev/bintime`, and `/dev/devmpi` with its four files.

use crate::process::LAUNCH;
use crate::table::{self, File};
use libc::{AT_FDCWD, c_char, c_int};
use std::ffi::{CStr, OsStr};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const DIRECTORY: &str = "/dev/devmpi";

/// The files in [`DIRECTORY`]. No open of `mpi` is meant.
pub const FILES: [(&str, File); 4] = [
    ("mpi", File::Inherited),
    ("bintime", File::Bintime),
    ("ctl", File::Ctl),
    ("status", File::Status),
];

/// Its name in [`DIRECTORY`].
pub fn name(file: File) -> Option<&'static str> {
    let file = if let File::Mpi(_) = file {
        File::Inherited
    } else {
        file
    };
    FILES.iter().find(|it| it.1 == file).map(|it| it.0)
}

/// The file that `path` names, seen from the directory `at`. Most paths cost no system call.
///
/// # Safety
/// `path` is null or a C string.
pub unsafe fn find(at: c_int, path: *const c_char) -> Option<File> {
    // SAFETY: as the caller promises.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
    resolve(at, OsStr::from_bytes(path.to_bytes()).as_ref()).filter(|_| LAUNCH.is_some())
}

fn resolve(at: c_int, path: &Path) -> Option<File> {
    let (Some(name), Some(parent)) = (path.file_name(), path.parent()) else {
        let is_here = path == "." && table::file(at) == Some(File::Directory);
        return is_here.then_some(File::Directory);
    };
    let parent = if parent == "" { ".".as_ref() } else { parent };
    if name == "devmpi" {
        return is_dev(at, parent).then_some(File::Directory);
    }
    let (_, file) = FILES.into_iter().find(|it| it.0 == name)?;
    let is_published = matches!(file, File::Inherited | File::Bintime) && is_dev(at, parent);
    (is_published || resolve(at, parent) == Some(File::Directory)).then_some(file)
}

fn is_dev(at: c_int, path: &Path) -> bool {
    let identity = |at, path: &Path| {
        // SAFETY: a number that is not open only fails the call.
        let at = (at != -1).then(|| unsafe { BorrowedFd::borrow_raw(at) })?;
        let found = nix::sys::stat::fstatat(at, path, nix::fcntl::AtFlags::empty()).ok()?;
        Some((found.st_dev, found.st_ino))
    };
    path == "/dev"
        || identity(at, path).is_some_and(|it| Some(it) == identity(AT_FDCWD, "/dev".as_ref()))
}
