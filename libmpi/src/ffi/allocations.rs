//! The blocks that `MPI_Alloc_mem` has given out.

use indexmap::IndexMap;
use kernel_sim::memory::{Extent, MIN_DEVICE_BYTES};
use mpi_core::Address;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::Arc;

/// Every `malloc` aligns to this.
const GRANULE: usize = 8;
/// The bytes of address space that one bitmap covers.
const BITMAP_SPAN: usize = 64 << 10;
const PAGE: usize = 4096;

kernel_sim::honour_shared_heap_variable!(c"PMPI_Init");

/// Device memory for blocks that gain from being shared, and the C library's for the rest.
#[derive(Default)]
pub struct Allocations {
    /// By address.
    device: FxHashMap<usize, Arc<Extent>>,
    /// A bit for each granule, set where a block from `malloc` starts. A header would be simpler,
    /// but could not be read safely before a pointer that is not ours.
    bitmaps: IndexMap<usize, [u8; BITMAP_SPAN / GRANULE / 8], FxBuildHasher>,
    /// The index of the bitmap that was used last. Hashing takes as long as `malloc` does.
    recent: usize,
}

impl Allocations {
    /// Records whether a block from `malloc` starts at `address`, and returns whether one did.
    #[inline(always)]
    fn mark(&mut self, address: usize, is_start: bool) -> bool {
        let (span, granule) = (address / BITMAP_SPAN, address % BITMAP_SPAN / GRANULE);
        if self.bitmaps.get_index(self.recent).map(|it| *it.0) != Some(span) {
            if !is_start && !self.bitmaps.contains_key(&span) {
                return false;
            }
            self.recent = self.find_bitmap(span);
        }
        let (byte, bit) = (
            &mut self.bitmaps[self.recent][granule / 8],
            1 << (granule % 8),
        );
        let old = std::mem::replace(byte, if is_start { *byte | bit } else { *byte & !bit });
        old & bit != 0
    }

    #[inline(never)]
    fn find_bitmap(&mut self, span: usize) -> usize {
        let known = self.bitmaps.get_index_of(&span);
        known.unwrap_or_else(|| self.bitmaps.insert_full(span, [0; _]).0)
    }

    /// `len` bytes of any value, or `None` if memory has run out.
    #[inline(always)]
    pub fn allocate(&mut self, len: usize, alignment: usize) -> Option<Address> {
        if len >= MIN_DEVICE_BYTES || alignment > GRANULE {
            return self.allocate_pages(len, alignment);
        }
        // SAFETY: it takes any length.
        self.keep(unsafe { libc::malloc(len.max(1)) })
    }

    /// Where `ulimit -f` allows no such device memory, ordinary memory is slower but as right.
    #[inline(never)]
    fn allocate_pages(&mut self, len: usize, alignment: usize) -> Option<Address> {
        let alignment = alignment.max(PAGE).checked_next_power_of_two()?;
        let Ok(extent) = Extent::unzeroed(len.checked_add(alignment - PAGE)?) else {
            // SAFETY: the alignment is a power of two.
            return self.keep(unsafe { libc::memalign(alignment, len.max(1)) });
        };
        let start = (extent.start().as_ptr()).map_addr(|it| it.next_multiple_of(alignment));
        self.device.insert(start.expose_provenance(), extent);
        Some(Address::of(start))
    }

    #[inline(always)]
    fn keep(&mut self, block: *mut libc::c_void) -> Option<Address> {
        if block.is_null() {
            return None;
        }
        self.mark(block.expose_provenance(), true);
        Some(Address::of(block))
    }

    /// Frees the block at `base`. Returns whether there was one.
    #[inline(always)]
    pub fn free(&mut self, base: Address) -> bool {
        let address = base.number() as usize;
        if address.is_multiple_of(PAGE) && self.device.remove(&address).is_some() {
            return true;
        }
        let is_ours = address.is_multiple_of(GRANULE) && self.mark(address, false);
        if is_ours {
            // SAFETY: it came from `malloc`, and has not been freed.
            unsafe { libc::free(std::ptr::with_exposed_provenance_mut(address)) };
        }
        is_ours
    }
}
