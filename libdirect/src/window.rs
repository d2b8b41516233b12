//! Where the program has mapped its windows, so that a buffer there is known as device memory.
//!
//! A mapping that is not listed still works, as ordinary memory. One that is gone must not be.

use dev_mpi::in_process::process::{PerProcess, lock};
use kernel_sim::memory::SharedBytes;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static MAPPINGS: PerProcess<Mutex<Vec<Mapping>>> = PerProcess::new();
/// Every mapping that there has been lies between these.
static LOWEST: AtomicUsize = AtomicUsize::new(usize::MAX);
static HIGHEST: AtomicUsize = AtomicUsize::new(0);

struct Mapping {
    start: usize,
    bytes: SharedBytes,
}

impl Mapping {
    fn end(&self) -> usize {
        self.start + self.bytes.size()
    }

    fn part(&self, addresses: Range<usize>) -> Option<Self> {
        let bytes = self
            .bytes
            .part(addresses.start.checked_sub(self.start)?, addresses.len())?;
        let start = addresses.start;
        (!addresses.is_empty()).then_some(Self { start, bytes })
    }
}

#[inline]
pub fn may_overlap(start: usize, len: usize) -> bool {
    start < HIGHEST.load(Relaxed) && start.saturating_add(len) > LOWEST.load(Relaxed)
}

/// The program has mapped `bytes` at `start`, shared and writable.
pub fn add(start: usize, bytes: SharedBytes) {
    let mapping = Mapping { start, bytes };
    LOWEST.fetch_min(start, Relaxed);
    HIGHEST.fetch_max(mapping.end(), Relaxed);
    lock(MAPPINGS.get()).push(mapping);
}

/// The pages that hold these bytes are about to change.
pub fn remove(start: usize, len: usize) {
    let end = start
        .saturating_add(len)
        .checked_next_multiple_of(page_size::get());
    let end = end.unwrap_or(usize::MAX);
    let mut mappings = lock(MAPPINGS.get());
    let cut = Vec::from_iter(mappings.extract_if(.., |it| it.start < end && start < it.end()));
    let rests = cut
        .iter()
        .flat_map(|it| [it.part(it.start..start), it.part(end..it.end())]);
    mappings.extend(rests.flatten());
    // Freeing a window takes the heap's lock, whose holder may be unmapping something.
    drop(mappings);
}

/// The device memory at `addresses`, if they are all in one mapping.
pub fn find(addresses: Range<usize>) -> Option<SharedBytes> {
    let mappings = may_overlap(addresses.start, addresses.len()).then(|| lock(MAPPINGS.get()))?;
    let found = mappings.iter().find_map(|it| it.part(addresses.clone()));
    found.map(|it| it.bytes)
}

pub fn leave_behind() {
    MAPPINGS.leave_behind();
    HIGHEST.store(0, Relaxed);
}
