//! The pages of blocks that the program has given to `mprotect`.
//!
//! Such a block stays shared, since a peer may be writing to another part of it. The heap sets
//! the protections again whenever it replaces the mapping, and lifts them when the block is freed.
#![allow(unsafe_code)]

use super::mapping::Mapping;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;

/// Each range's start and access, by its end. No two overlap.
pub struct Protections(BTreeMap<usize, (usize, c_int)>);

/// Calls `mprotect`, but not the shared heap's, which takes the heap's lock.
///
/// # Safety
/// The addresses are in a segment, and whoever uses them needs no more than `access`.
pub unsafe fn protect(addresses: Range<usize>, access: c_int) {
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(libc::SYS_mprotect, addresses.start, addresses.len(), access) };
}

impl Protections {
    pub const NONE: Self = Self(BTreeMap::new());

    /// The whole of each range that has any of `addresses`.
    fn around(&self, addresses: Range<usize>) -> impl Iterator<Item = (Range<usize>, c_int)> {
        (self.0.range(addresses.start + 1..))
            .map(|(&end, &(start, access))| (start..end, access))
            .take_while(move |(range, _)| range.start < addresses.end)
    }

    /// Notes that `addresses`, which are not empty, now have `access`.
    pub fn record(&mut self, addresses: Range<usize>, access: c_int) {
        while let Some((old, access)) = { self.around(addresses.clone()).next() } {
            self.0.remove(&old.end);
            if old.start < addresses.start {
                self.0.insert(addresses.start, (old.start, access));
            }
            if addresses.end < old.end {
                self.0.insert(old.end, (addresses.end, access));
            }
        }
        if access != Mapping::ACCESS {
            self.0.insert(addresses.end, (addresses.start, access));
        }
    }

    /// Gives the protected pages around `addresses` the access that the program chose, and `more`.
    pub fn apply(&self, addresses: Range<usize>, more: c_int) {
        for (range, access) in self.around(addresses) {
            // SAFETY: the range is in a block, whose owner asked for no more.
            unsafe { protect(range, access | more) };
        }
    }

    /// Makes a freed block's pages readable and writable again.
    pub fn lift(&mut self, block: Range<usize>) {
        if self.around(block.clone()).next().is_some() {
            self.record(block.clone(), Mapping::ACCESS);
            // SAFETY: its next owner needs no more.
            unsafe { protect(block, Mapping::ACCESS) };
        }
    }
}
