//! The blocks that `MPI_Alloc_mem` has given out.

use super::Address;
use kernel_sim::memory::{Extent, MIN_DEVICE_BYTES};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Every `malloc` aligns to this.
const GRANULE: usize = 8;
/// The bytes of address space that one bitmap covers.
const BITMAP_SPAN: usize = 64 << 10;
const PAGE: usize = 4096;

/// Device memory for blocks that gain from being shared, and the C library's for the rest.
#[derive(Default)]
pub struct Allocations {
    /// By address.
    device: FxHashMap<usize, Arc<Extent>>,
    /// The blocks from `malloc`. A header would be simpler, but could not be read safely before a
    /// pointer that is not ours.
    starts: Starts,
}

/// A set of addresses: a bit for each granule, in bitmaps that stay for later blocks.
#[derive(Default)]
struct Starts {
    bitmaps: Vec<[u8; BITMAP_SPAN / GRANULE / 8]>,
    /// The index of each span's bitmap.
    spans: FxHashMap<usize, usize>,
    /// The last entry of `spans` that was used. Hashing takes as long as `malloc` does.
    recent: Option<(usize, usize)>,
}

impl Starts {
    /// The byte and the bit that stand for `address`, if its span has a bitmap.
    #[inline(always)]
    fn bit(&mut self, address: usize) -> Option<(&mut u8, u8)> {
        let (span, granule) = (address / BITMAP_SPAN, address % BITMAP_SPAN / GRANULE);
        let index = match self.recent {
            Some((recent, index)) if recent == span => index,
            _ => self.look_up(span)?,
        };
        Some((&mut self.bitmaps[index][granule / 8], 1 << (granule % 8)))
    }

    #[inline(never)]
    fn look_up(&mut self, span: usize) -> Option<usize> {
        let index = *self.spans.get(&span)?;
        self.recent = Some((span, index));
        Some(index)
    }

    #[inline(always)]
    fn insert(&mut self, address: usize) {
        match self.bit(address) {
            Some((byte, bit)) => *byte |= bit,
            None => self.insert_in_new_span(address),
        }
    }

    #[cold]
    fn insert_in_new_span(&mut self, address: usize) {
        self.spans.insert(address / BITMAP_SPAN, self.bitmaps.len());
        self.bitmaps.push([0; _]);
        self.insert(address);
    }

    #[inline(always)]
    fn remove(&mut self, address: usize) -> bool {
        match self.bit(address) {
            Some((byte, bit)) if *byte & bit != 0 && address.is_multiple_of(GRANULE) => {
                *byte &= !bit;
                true
            }
            _ => false,
        }
    }
}

impl Allocations {
    /// `len` bytes of any value, or `None` if memory has run out.
    #[inline(always)]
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
        Some(Address::of(start))
    }

    #[inline(always)]
    fn keep(&mut self, block: *mut libc::c_void) -> Option<Address> {
        if block.is_null() {
            return None;
        }
        self.starts.insert(block.expose_provenance());
        Some(Address::of(block))
    }

    /// Frees the block at `base`. Returns whether there was one.
    #[inline(always)]
    pub fn free(&mut self, base: Address) -> bool {
        let address = base.number() as usize;
        if !self.starts.remove(address) {
            return self.free_device(address);
        }
        // SAFETY: it came from `malloc`, and has not been freed.
        unsafe { libc::free(std::ptr::with_exposed_provenance_mut(address)) };
        true
    }

    #[inline(never)]
    fn free_device(&mut self, address: usize) -> bool {
        self.device.remove(&address).is_some()
    }
}
