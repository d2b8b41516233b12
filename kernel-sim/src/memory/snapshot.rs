//! The copy of a segment that a forked child gets.
//!
//! Shared pages cannot be copied on write, as peers and cards must go on seeing the parent's.
#![allow(unsafe_code)]

use super::Source;
use super::mapping::{Mapping, memfd_from};
use super::protections::{Protections, protect};
use super::segment::{Segment, touched};
use memmap2::{MmapMut, MmapOptions};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub enum Snapshot {
    Memory(MmapMut),
    /// For when `ulimit -v` leaves no room for a second mapping. The child must copy it again.
    File(File),
}

fn read(segment: &Segment, at: usize, into: &mut [u8]) -> Option<()> {
    // The file also gives the pages that the program has protected.
    if let Some(file) = segment.file_if_open() {
        return file.read_exact_at(into, at as u64).ok();
    }
    let start = segment.mapping.at(at, into.len()).as_ptr();
    // SAFETY: the bytes are mapped, and a view allows for whoever else uses them.
    unsafe { Source::new(start, into.len()) }.copy_to(into);
    Some(())
}

impl Snapshot {
    /// Copies what has been touched of `used`.
    pub fn take(segment: &Segment, used: impl Iterator<Item = Range<usize>>) -> Option<Self> {
        let (len, parts) = (
            segment.mapping.size(),
            used.flat_map(|it| segment.touched(it)),
        );
        if let Ok(mut copy) = MmapOptions::new().len(len).no_reserve_swap().map_anon() {
            for part in parts {
                read(segment, part.start, &mut copy[part])?;
            }
            return Some(Self::Memory(copy));
        }
        let (copy, mut page) = (memfd_from(3, "devmpi-snapshot", len).ok()?, [0; 4096]);
        for at in parts.flat_map(|part| part.step_by(4096)) {
            read(segment, at, &mut page)?;
            copy.write_all_at(&page, at as u64).ok()?;
        }
        Some(Self::File(copy))
    }

    /// Replaces `range` of the segment's mapping, which is at `place`. Returns whether that worked.
    ///
    /// # Safety
    /// No other thread exists, and a range is replaced only once.
    unsafe fn put(&mut self, range: Range<usize>, place: *mut u8) -> bool {
        let (len, target) = (range.len(), place.cast());
        match self {
            // SAFETY: both ranges are in mappings of ours, and hold the same bytes.
            Self::Memory(copy) => unsafe {
                let from = copy.as_mut_ptr().add(range.start).cast();
                let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                libc::mremap(from, len, len, flags, target) == target
            },
            // SAFETY: the new pages get the same bytes before anybody looks at them.
            Self::File(copy) => unsafe {
                let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
                libc::mmap(target, len, Mapping::ACCESS, flags | libc::MAP_FIXED, -1, 0) == target
                    && touched(Some(copy), range.clone()).all(|part| {
                        let start = place.add(part.start - range.start);
                        let into = std::slice::from_raw_parts_mut(start, part.len());
                        copy.read_exact_at(into, part.start as u64).is_ok()
                    })
            },
        }
    }
}

/// In a forked child, puts the snapshot in place of the `shared` ranges. A fork cannot be refused,
/// so without one the child faults if it touches them, where it would otherwise damage its parent.
pub fn unshare(
    segment: &Segment,
    mut snapshot: Option<Snapshot>,
    shared: impl Iterator<Item = Range<usize>>,
    protections: &Protections,
) {
    segment.become_inherited();
    for range in shared.filter(|range| !range.is_empty()) {
        let (len, place) = (
            range.len(),
            segment.mapping.at(range.start, range.len()).as_ptr(),
        );
        // SAFETY: a child has one thread, and the ranges do not overlap.
        let put = |snapshot: &mut Snapshot| unsafe { snapshot.put(range, place) };
        let addresses = place.addr()..place.addr() + len;
        if snapshot.as_mut().is_some_and(put) {
            protections.apply(addresses, 0);
        } else {
            // SAFETY: the range is in our mapping, and an access now only ends the process.
            unsafe { protect(addresses, libc::PROT_NONE) };
        }
    }
    if let Some(Snapshot::Memory(copy)) = snapshot {
        // Its pieces have been moved away, and other mappings may be in the gaps.
        std::mem::forget(copy);
    }
}
