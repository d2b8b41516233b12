//! Memory shared between processes: a sealed memfd, mapped by each.
#![allow(unsafe_code)]

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{NonNull, null_mut};

/// Makes `len` zero bytes of shareable memory, which cost nothing until they are touched.
///
/// The size is sealed, so no holder of the file can make another's mapping fault.
pub fn sealed_memfd(name: &str, len: usize) -> io::Result<File> {
    memfd_from(3, name, len)
}

/// A [`sealed_memfd`] with a number from `lowest` up, if `ulimit -n` allows. It takes no lock.
pub(super) fn memfd_from(lowest: c_int, name: &str, len: usize) -> io::Result<File> {
    // Past this limit the kernel would end the process with SIGXFSZ.
    let (most, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
    if len as u128 > most.into() {
        let why = format!("{len} bytes of shared memory exceed the file size limit (ulimit -f)");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let mut file = File::from(memfd_create(name, flags)?);
    let lowest = lowest.max(crate::descriptor::lowest());
    if file.as_raw_fd() < lowest {
        let duplicate = |from| fcntl(&file, FcntlArg::F_DUPFD_CLOEXEC(from));
        // SAFETY: the descriptor is new.
        file = unsafe { File::from_raw_fd(duplicate(lowest).or_else(|_| duplicate(3))?) };
        // Another thread may have printed to a standard descriptor that was closed.
        file.set_len(0)?;
    }
    file.set_len(len as u64)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

/// The whole of a [`sealed_memfd`], mapped. It gives only addresses:
/// [`SharedBytes::map`](super::SharedBytes::map) is the safe way to the bytes.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it gives only addresses, and any thread may unmap them.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(super) const ACCESS: c_int = libc::PROT_READ | libc::PROT_WRITE;

    /// Maps `file`, which must be sealed against shrinking.
    pub fn new(file: &File) -> io::Result<Self> {
        Self::aligned(file, 1)
    }

    /// As [`new`](Self::new), at a multiple of `align`.
    pub(super) fn aligned(file: &File, align: usize) -> io::Result<Self> {
        let seals = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) {
            return Err(io::Error::other("shared memory is not sealed"));
        }
        let len = isize::try_from(file.metadata()?.len());
        let len = len.map_err(|_| io::ErrorKind::OutOfMemory)? as usize;
        let map = |place: *mut u8, len, flags| {
            let (flags, file) = (libc::MAP_SHARED | flags, file.as_raw_fd());
            // SAFETY: the kernel chooses the place, or it is inside the mapping made just before.
            match unsafe { libc::mmap(place.cast(), len, Self::ACCESS, flags, file, 0) } {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                start => Ok(NonNull::new(start.cast::<u8>()).expect("a mapping is not at 0")),
            }
        };
        if align <= page_size::get() {
            return map(null_mut(), len, 0).map(|start| Self { start, len });
        }
        let mut room = map(null_mut(), len + align, 0).map(|start| Self {
            start,
            len: len + align,
        })?;
        drop(room.split_to(room.start.align_offset(align)));
        let mapping = room.split_to(len.next_multiple_of(page_size::get()));
        map(mapping.start.as_ptr(), len, libc::MAP_FIXED)?;
        Ok(mapping)
    }

    fn split_to(&mut self, len: usize) -> Self {
        let start = self.start;
        (self.start, self.len) = (self.at(len, 0), self.len - len);
        Self { start, len }
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// The address of `len` bytes at `offset`. Panics unless they are inside the mapping.
    #[inline]
    pub fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: just checked.
        unsafe { self.start.add(offset) }
    }

    /// Calls `madvise`, and returns whether it worked.
    ///
    /// # Safety
    /// If `advice` changes the bytes, nobody is using them.
    pub(super) unsafe fn advise(&self, range: Range<usize>, advice: c_int) -> bool {
        let start = self.at(range.start, range.len()).as_ptr();
        // SAFETY: the caller's promise. The shared heap replaces the C library's `madvise`.
        unsafe { libc::syscall(libc::SYS_madvise, start, range.len(), advice) == 0 }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever uses its addresses keeps it alive.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
