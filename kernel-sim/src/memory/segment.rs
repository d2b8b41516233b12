//! One memfd of device memory, and the copy of it that a forked child gets.
#![allow(unsafe_code)]

use super::{Mapping, sealed_memfd};
use crate::descriptor::Private;
use memmap2::{MmapMut, MmapOptions};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::unistd::{Whence, lseek64};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// One memfd of device memory.
#[derive(Debug)]
pub struct Segment {
    id: u32,
    file: Private<File>,
    pub(super) mapping: Mapping,
}

impl Segment {
    pub(super) fn new(len: usize, is_shared_bytes: bool) -> io::Result<Self> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let file = sealed_memfd("devmpi-memory", len)?;
        let mapping = Mapping::new(&file)?;
        let file = Private::new(|| io::Result::Ok(file))?;
        let id = NEXT_ID.fetch_add(1, Relaxed) << 1 | u32::from(is_shared_bytes);
        Ok(Self { id, file, mapping })
    }

    /// A number that no other segment of this process has. Never 0.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Whether the segment with this id, in any process, holds nothing but shared bytes.
    pub fn is_shared_bytes(id: u64) -> bool {
        id & 1 == 1
    }

    /// The memfd, to pass to another process.
    ///
    /// # Safety
    /// It leads to every buffer in the segment. Whoever gets it may write only to shared bytes and
    /// to the sink of a transfer that has not ended.
    pub unsafe fn file(&self) -> &File {
        &self.file
    }

    /// Gives the pages of a free range back to the system, even if peers map them. Returns whether
    /// the range is zeros now.
    pub(super) fn discard(&self, range: Range<usize>) -> bool {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(&self.file, punch, range.start as _, range.len() as _).is_ok()
    }

    /// Copies the pages that have been touched to private memory.
    ///
    /// Shared pages cannot be copied on write, as peers and cards must go on seeing the parent's.
    pub(super) fn snapshot(&self) -> io::Result<MmapMut> {
        let len = self.mapping.size();
        let mut copy = MmapOptions::new().len(len).no_reserve_swap().map_anon()?;
        let mut end = 0;
        loop {
            let start = match lseek64(&self.file, end, Whence::SeekData) {
                Err(Errno::ENXIO) => return Ok(copy),
                found => found?,
            };
            end = lseek64(&self.file, start, Whence::SeekHole)?;
            (self.file).read_exact_at(&mut copy[start as usize..end as usize], start as u64)?;
        }
    }

    /// In a forked child, puts the [`snapshot`](Self::snapshot) in the shared pages' place. A fork
    /// cannot be refused, so without one the child faults if it touches this memory, where it would
    /// otherwise damage its parent's.
    pub(super) fn unshare(&self, snapshot: io::Result<MmapMut>) {
        let (place, len) = (self.mapping.at(0, 0).as_ptr().cast(), self.mapping.size());
        if let Ok(mut copy) = snapshot {
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            // SAFETY: both ranges are whole mappings of ours that hold the same bytes.
            if unsafe { libc::mremap(copy.as_mut_ptr().cast(), len, len, flags, place) } == place {
                return std::mem::forget(copy);
            }
        }
        // SAFETY: the range is our mapping, and from now on an access only ends the process.
        unsafe { libc::mprotect(place, len, libc::PROT_NONE) };
    }
}
