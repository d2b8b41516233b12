//! Which paths are ours: `/dev/mpi`, `/dev/bintime`, and `/dev/devmpi` with its four files.

use crate::process::LAUNCH;
use dev_mpi::in_process::c_path;
use dev_mpi::in_process::table::{self, File};
use libc::{AT_FDCWD, c_char, c_int};
use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The file that `path` names, seen from the directory `at`. A bad address names none.
///
/// # Safety
/// As for [`c_path`].
pub unsafe fn find(at: c_int, path: *const c_char) -> Option<File> {
    // SAFETY: as the caller promises.
    let path = unsafe { c_path(path) }?;
    resolve(at, OsStr::from_bytes(path).as_ref()).filter(|_| LAUNCH.is_some())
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
    let file = File::named(name.as_bytes())?;
    let is_published = file.is_in_dev() && is_dev(at, parent);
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
