//! One memfd of device memory.
#![allow(unsafe_code)]

use super::mapping::{Mapping, memfd_from};
use super::spans::Listed;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::unistd::{Whence, lseek64};
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

pub(super) const HUGE_PAGE: usize = 2 << 20;
/// Shell scripts choose low numbers themselves, and bash keeps 255.
const LOWEST_DESCRIPTOR_FOR_MALLOC: c_int = 256;

/// One memfd of device memory.
#[derive(Debug)]
pub struct Segment {
    id: u32,
    /// A program that knows nothing of it may close it, and open another file with its number.
    file: ManuallyDrop<File>,
    /// The memfd's device and inode.
    identity: (u64, u64),
    is_inherited: AtomicBool,
    /// It comes before the mapping, so that it is dropped first.
    pub(super) listed: Option<Listed>,
    pub(super) mapping: Mapping,
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|it| (it.dev(), it.ino()))
}

/// Ascending parts of `range`, outside which the file has never been touched and so is zeros.
/// Without the file, that is all of it.
pub(super) fn touched(
    file: Option<&File>,
    range: Range<usize>,
) -> impl Iterator<Item = Range<usize>> {
    let mut at = range.start;
    let seek = move |from: usize, whence| match file {
        Some(file) => lseek64(file, from as _, whence).map(|found| found as usize),
        None => Err(Errno::EBADF),
    };
    std::iter::from_fn(move || {
        let start = match seek(at, Whence::SeekData) {
            Err(Errno::ENXIO) => return None,
            found => Some(found.unwrap_or(at)).filter(|&start| start < range.end)?,
        };
        at = seek(start, Whence::SeekHole).map_or(range.end, |end| end.min(range.end));
        Some(start..at)
    })
}

impl Segment {
    pub(super) fn new(id: u32, len: usize) -> io::Result<Self> {
        Self::make(id, len, 1, 3)
    }

    /// A segment that is out of the program's way, and has huge pages if the kernel is set to give
    /// them to shared memory that asks.
    pub(super) fn for_malloc(id: u32, len: usize) -> io::Result<Self> {
        let segment = Self::make(id, len, HUGE_PAGE, LOWEST_DESCRIPTOR_FOR_MALLOC)?;
        // SAFETY: this advice changes no byte.
        unsafe { segment.mapping.advise(0..len, libc::MADV_HUGEPAGE) };
        Ok(segment)
    }

    fn make(id: u32, len: usize, align: usize, lowest_fd: c_int) -> io::Result<Self> {
        let file = memfd_from(lowest_fd, "devmpi-memory", len)?;
        Ok(Self {
            id,
            identity: identity(&file)?,
            is_inherited: AtomicBool::new(false),
            listed: None,
            mapping: Mapping::aligned(&file, align)?,
            file: ManuallyDrop::new(file),
        })
    }

    /// A number that no other segment of this process has. Never 0.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Whether the segment with this id, in any process, holds nothing but shared bytes.
    pub fn is_shared_bytes(id: u64) -> bool {
        id & 1 == 1
    }

    /// The memfd, to pass to another process, unless the program has closed it.
    ///
    /// # Safety
    /// It leads to every buffer in the segment. Whoever gets it may write only to shared bytes and
    /// to the sink of a transfer that has not ended.
    pub unsafe fn file(&self) -> Option<&File> {
        self.file_if_open()
    }

    pub(super) fn file_if_open(&self) -> Option<&File> {
        (identity(&self.file).ok()? == self.identity).then_some(&self.file)
    }

    /// Whether this is a forked child's copy, and so ordinary memory.
    pub(super) fn is_inherited(&self) -> bool {
        self.is_inherited.load(Relaxed)
    }

    /// Gives the pages of a range that nobody uses back to the system, even if peers map them.
    /// Returns whether the range is zeros now.
    pub(super) fn discard(&self, range: Range<usize>) -> bool {
        let advice = match self.is_inherited() {
            true => libc::MADV_DONTNEED,
            false => libc::MADV_REMOVE,
        };
        // SAFETY: nobody uses the range.
        let advise = |advice| unsafe { self.mapping.advise(range.clone(), advice) };
        // libfabric's registration cache hears of advice, but not of a hole in the file.
        let is_advised = advise(advice);
        if !is_advised {
            advise(libc::MADV_DONTNEED_LOCKED);
        }
        // Only the file can discard pages that the program has locked. And qemu-user reports
        // success for `MADV_REMOVE`, but ignores it.
        self.punch(range) || is_advised
    }

    /// Gives back both the copies and the file's pages of a private range that nobody uses. After
    /// [`copy_touched`](Self::copy_touched), a forked child reads only zeros from the file.
    pub(super) fn discard_private(&self, range: Range<usize>) {
        // SAFETY: nobody uses the range.
        unsafe { self.mapping.advise(range.clone(), libc::MADV_DONTNEED) };
        self.punch(range);
    }

    fn punch(&self, range: Range<usize>) -> bool {
        let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        self.fallocate(mode, range)
    }

    pub(super) fn addresses(&self) -> Range<usize> {
        let start = self.mapping.at(0, 0).addr().get();
        start..start + self.mapping.size()
    }

    /// Gives a range its pages now. Returns whether the system had them.
    pub(super) fn commit(&self, range: Range<usize>) -> bool {
        self.fallocate(FallocateFlags::FALLOC_FL_KEEP_SIZE, range)
    }

    fn fallocate(&self, mode: FallocateFlags, range: Range<usize>) -> bool {
        let (start, len) = (range.start as _, range.len() as _);
        (self.file_if_open()).is_some_and(|file| fallocate(file, mode, start, len).is_ok())
    }

    /// See [`touched`].
    pub(super) fn touched(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        touched(self.file_if_open(), range)
    }

    /// Makes `range` copy-on-write, in one step, so a thread may be using it. Its part of the file
    /// must never be used again. Returns whether that worked.
    pub(super) fn make_private(&self, range: Range<usize>) -> bool {
        let place = self.mapping.at(range.start, range.len()).as_ptr().cast();
        let (access, flags) = (Mapping::ACCESS, libc::MAP_PRIVATE | libc::MAP_FIXED);
        self.file_if_open().is_some_and(|file| {
            let (file, offset) = (file.as_raw_fd(), range.start as _);
            // SAFETY: the new mapping has the same bytes as the part of ours that it replaces.
            unsafe { libc::mmap64(place, range.len(), access, flags, file, offset) == place }
        })
    }

    /// Has the kernel copy each page that the file has of a range that was just made private.
    pub(super) fn copy_touched(&self, range: Range<usize>) {
        for at in (self.touched(range)).flat_map(|part| part.step_by(page_size::get())) {
            // SAFETY: the byte is mapped and writable, and keeps its value.
            let byte = unsafe { AtomicU8::from_ptr(self.mapping.at(at, 1).as_ptr()) };
            let value = byte.load(Relaxed);
            // If this fails, another thread's write has made the copy.
            _ = byte.compare_exchange(value, value, Relaxed, Relaxed);
        }
    }

    /// In a forked child, lets go of the parent's memfd.
    pub(super) fn become_inherited(&self) {
        self.is_inherited.store(true, Relaxed);
        if let Some(file) = self.file_if_open() {
            // SAFETY: every use of the file first checks that it is open.
            unsafe { libc::close(file.as_raw_fd()) };
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.file_if_open().is_some() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) }
        }
    }
}
