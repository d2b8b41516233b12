//! The blocks that `MPI_Alloc_mem` has given out.

use super::Address;
use kernel_sim::memory::{Extent, MIN_DEVICE_BYTES};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Every `malloc` aligns to this.
const GRANULE: usize = 8;
const PAGE: usize = 4096;

/// Device memory for blocks that gain from being shared, and the C library's for the rest.
#[derive(Default)]
pub struct Allocations {
    /// By address.
    device: FxHashMap<usize, Arc<Extent>>,
    /// A bit for each granule at which a block from `malloc` starts. A header would be simpler, but
    /// could not be read safely before a pointer that is not ours. Words stay for the next block.
    starts: FxHashMap<usize, u64>,
}

#[inline]
fn word_and_bit(address: usize) -> (usize, u64) {
    let granule = address / GRANULE;
    (granule / 64, 1 << (granule % 64))
}

impl Allocations {
    /// `len` bytes of any value, or `None` if memory has run out.
    #[inline]
    pub fn allocate(&mut self, len: usize, is_page_aligned: bool) -> Option<Address> {
        if len >= MIN_DEVICE_BYTES || is_page_aligned {
            return self.allocate_pages(len);
        }
        // SAFETY: it takes any length.
        self.keep(unsafe { libc::malloc(len.max(1)) })
    }

    /// Where `ulimit -f` allows no such device memory, ordinary memory is slower but as right.
    #[inline(never)]
    fn allocate_pages(&mut self, len: usize) -> Option<Address> {
        let Ok(extent) = Extent::unzeroed(len) else {
            // SAFETY: the alignment is a power of two.
            return self.keep(unsafe { libc::memalign(PAGE, len.max(1)) });
        };
        let start = extent.start().as_ptr();
        self.device.insert(start.expose_provenance(), extent);
        Some(Address::NULL.offset(start.addr() as isize))
    }

    #[inline]
    fn keep(&mut self, block: *mut libc::c_void) -> Option<Address> {
        if block.is_null() {
            return None;
        }
        let (word, bit) = word_and_bit(block.expose_provenance());
        *self.starts.entry(word).or_default() |= bit;
        Some(Address::NULL.offset(block.addr() as isize))
    }

    /// Frees the block at `base`. Returns whether there was one.
    #[inline]
    pub fn free(&mut self, base: Address) -> bool {
        let address = base.number() as usize;
        let (word, bit) = word_and_bit(address);
        match self.starts.get_mut(&word) {
            Some(word) if *word & bit != 0 && address.is_multiple_of(GRANULE) => {
                *word &= !bit;
                // SAFETY: its bit says that it came from `malloc` and has not been freed.
                unsafe { libc::free(std::ptr::with_exposed_provenance_mut(address)) };
                true
            }
            _ => self.device.remove(&address).is_some(),
        }
    }
}
