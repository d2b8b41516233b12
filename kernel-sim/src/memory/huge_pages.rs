//! Huge pages for the shared heap's blocks.
//!
//! Most kernels are set to give shared memory none at a fault, but all since Linux 6.1 make them on
//! request. A huge page takes memory for its whole range, so we ask only where the program has
//! shown that it uses all of it.
#![allow(unsafe_code)]

use super::segment::{HUGE_PAGE, Segment};
use crate::clock;
use nix::errno::Errno;
use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

/// The `libc` crate has it only for glibc.
const MADV_COLLAPSE: i32 = 25;
/// The freed blocks that are remembered.
const REMEMBERED: usize = 16;
/// The kernel refuses a busy page for a moment, but one that a card has pinned every time.
const MAX_REFUSALS: u8 = 8;
/// Collapsing takes one part in this many of the program's time.
const SHARE: u64 = 20;
const SHORTEST_PAUSE_NS: u64 = 100_000_000;
/// The longest pause that earns time, so that no step takes over 0.1 s.
const EARNING_PAUSE_NS: u64 = 2_000_000_000;
const LONGEST_PAUSE_NS: u64 = 16_000_000_000;

pub struct HugePages {
    /// The address of each huge page that would fit in a block, and how often it has been refused.
    candidates: BTreeMap<usize, u8>,
    /// Where the pass over the candidates has got to.
    cursor: usize,
    last_step: u64,
    pause: u64,
    /// The sizes of blocks that were freed after every page had been faulted in.
    filled: VecDeque<usize>,
}

/// The whole huge pages in a range.
pub fn whole_pages(range: Range<usize>) -> Range<usize> {
    let end = range.end - range.end % HUGE_PAGE;
    range.start.next_multiple_of(HUGE_PAGE).min(end)..end
}

impl HugePages {
    pub const NONE: Self = Self {
        candidates: BTreeMap::new(),
        cursor: 0,
        last_step: 0,
        pause: SHORTEST_PAUSE_NS,
        filled: VecDeque::new(),
    };

    pub fn add(&mut self, block: Range<usize>) {
        if self.candidates.is_empty() {
            self.last_step = clock::coarse();
        }
        self.pause = SHORTEST_PAUSE_NS;
        (self.candidates).extend(whole_pages(block).step_by(HUGE_PAGE).map(|it| (it, 0)));
    }

    pub fn remove(&mut self, addresses: Range<usize>) {
        (self.candidates.extract_if(addresses, |_, _| true)).for_each(drop);
    }

    pub fn remember_filled(&mut self, size: usize) {
        self.filled.truncate(REMEMBERED - 1);
        self.filled.push_front(size);
    }

    /// Whether a new block takes the place of one that was filled and freed, as in a loop.
    pub fn expects_to_fill(&mut self, size: usize) -> bool {
        let index = self.filled.iter().position(|&it| it == size);
        index.and_then(|it| self.filled.remove(it)).is_some()
    }

    /// If a step is due, the time at which it must end.
    pub fn start_step(&mut self, now: u64) -> Option<u64> {
        let waited = now.saturating_sub(self.last_step);
        if self.candidates.is_empty() || waited < self.pause {
            return None;
        }
        self.last_step = now;
        Some(clock::now() + waited.min(EARNING_PAUSE_NS) / SHARE)
    }

    /// The next candidate of this pass. Those that a pass leaves may never be touched, so the next
    /// pass waits longer.
    pub fn next(&mut self) -> Option<usize> {
        let next = self.candidates.range(self.cursor..).next().map(|it| *it.0);
        self.cursor = next.map_or(0, |address| address + 1);
        if next.is_none() {
            self.pause = LONGEST_PAUSE_NS.min(2 * self.pause);
        }
        next
    }

    pub fn has_collapsed(&mut self, address: usize) {
        self.candidates.remove(&address);
        self.pause = SHORTEST_PAUSE_NS;
    }

    pub fn was_refused(&mut self, address: usize) {
        if let Some(refusals) = self.candidates.remove(&address)
            && refusals + 1 < MAX_REFUSALS
        {
            self.candidates.insert(address, refusals + 1);
        }
    }
}

/// Asks for huge pages. Returns `false` if a later try may do better, as a page was busy or memory
/// was short.
fn collapse(segment: &Segment, range: Range<usize>) -> bool {
    // SAFETY: collapsing changes no byte.
    let has_worked = unsafe { segment.mapping.advise(range, MADV_COLLAPSE) };
    has_worked || !matches!(Errno::last(), Errno::EAGAIN | Errno::ENOMEM | Errno::EBUSY)
}

/// Calls [`collapse`] for the huge page at `offset`, if all its small pages are there.
pub fn collapse_if_full(segment: &Segment, offset: usize) -> Option<bool> {
    let (start, mut pages) = (segment.mapping.at(offset, HUGE_PAGE), [1; HUGE_PAGE / 4096]);
    // SAFETY: the array has a byte for each page.
    let status = unsafe { libc::mincore(start.as_ptr().cast(), HUGE_PAGE, pages.as_mut_ptr()) };
    let is_full = status == 0 && pages.iter().all(|page| page & 1 == 1);
    is_full.then(|| collapse(segment, offset..offset + HUGE_PAGE))
}

/// Gives a fresh range huge pages now, which takes a tenth of the time of its faults. Returns
/// whether that is done.
///
/// # Safety
/// The range is zeros, and nobody uses it yet.
pub unsafe fn populate(segment: &Segment, range: Range<usize>) -> bool {
    // Where threads may be on different NUMA nodes, each must touch its own pages first.
    let is_numa = fs::exists("/sys/devices/system/node/node1").unwrap_or(true);
    let has_one_thread = || fs::metadata("/proc/self/task").is_ok_and(|it| it.nlink() == 3);
    if is_numa && !has_one_thread() {
        return false;
    }
    let range = whole_pages(range);
    for offset in range.clone().step_by(HUGE_PAGE) {
        // SAFETY: the caller's promise. The kernel collapses only where there is a page already.
        unsafe { segment.mapping.at(offset, 1).write_volatile(0) };
    }
    collapse(segment, range)
}
