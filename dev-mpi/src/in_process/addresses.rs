//! Which of its own addresses a program can use. The kernel is asked once for each page.

use nix::errno::Errno;
use nix::libc::{self, c_char};
use std::collections::BTreeMap;
use std::ops::Range;

/// Past this many separate runs of pages they are all forgotten, and so asked about again.
const MAX_RUNS: usize = 1 << 16;

/// The pages of the buffers that were good when first seen.
///
/// A bad address is not remembered, since the program may map it later. Nor is the rest of a good
/// buffer's mapping, which the program is free to unmap.
#[derive(Debug, Default)]
pub struct Addresses {
    /// The readable pages, and the writable ones.
    good: [Pages; 2],
}

#[derive(Debug, Default)]
struct Pages {
    /// Each run's end, by its start. No two touch.
    runs: BTreeMap<usize, usize>,
    /// Part of a run, which was the last answer.
    latest: Range<usize>,
}

impl Addresses {
    /// How many of the `len` bytes at `address` can be written, or else read, counting from the
    /// first. If the kernel cannot be asked, only null is bad.
    #[inline]
    pub fn usable(&mut self, address: usize, len: usize, is_written: bool) -> usize {
        let pages = &mut self.good[usize::from(is_written)];
        match pages.latest.contains(&address) && len <= pages.latest.end - address {
            true => len,
            false => pages.look_up(address, len, is_written),
        }
    }
}

impl Pages {
    #[inline(never)]
    fn look_up(&mut self, address: usize, len: usize, is_written: bool) -> usize {
        if address == 0 || len == 0 {
            return 0;
        }
        let wanted = address..address.saturating_add(len);
        if let Some((&start, &end)) = self.runs.range(..=address).next_back()
            && wanted.end <= end
        {
            self.latest = start..end;
            return wanted.len();
        }
        let good = kernel_sim::maps::accessible(wanted.clone(), is_written);
        if good == Some(len) {
            let page = page_size::get();
            let end = wanted.end.checked_next_multiple_of(page);
            self.add(address - address % page..end.unwrap_or(wanted.end));
        }
        good.unwrap_or(wanted.len())
    }

    fn add(&mut self, mut run: Range<usize>) {
        while let Some((&start, &end)) = self.runs.range(..=run.end).next_back()
            && end >= run.start
        {
            self.runs.remove(&start);
            run = run.start.min(start)..run.end.max(end);
        }
        if self.runs.len() == MAX_RUNS {
            self.runs.clear();
        }
        self.runs.insert(run.start, run.end);
        self.latest = run;
    }
}

/// The bytes of a C caller's path, unless the kernel would refuse it as a bad address or too long.
/// It is safe in a signal handler.
///
/// # Safety
/// No other thread unmaps or changes the path while the result is in use.
pub unsafe fn c_path<'a>(path: *const c_char) -> Option<&'a [u8]> {
    const SMALLEST_PAGE: usize = 4096;
    for len in 0..libc::PATH_MAX as usize {
        let byte = path.cast::<u8>().wrapping_add(len);
        if (len == 0 || byte.addr().is_multiple_of(SMALLEST_PAGE)) && !is_readable(byte.addr()) {
            return None;
        }
        // SAFETY: each page so far is readable.
        unsafe {
            if *byte == 0 {
                return Some(std::slice::from_raw_parts(path.cast(), len));
            }
        }
    }
    None
}

/// Has the kernel compare the word around `address`, and then wake and move no waiter. See futex(2).
fn is_readable(address: usize) -> bool {
    let (word, errno) = (address & !3, Errno::last_raw());
    let operation = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel checks the address, and changes nothing.
    let status = unsafe { libc::syscall(libc::SYS_futex, word, operation, 0, 0usize, word, 0) };
    let is_bad = address == 0 || Errno::result(status) == Err(Errno::EFAULT);
    Errno::set_raw(errno);
    !is_bad
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_address_is_asked_about_again() {
        let (mut addresses, len) = (Addresses::default(), page_size::get());
        let memory = memmap2::MmapMut::map_anon(len).unwrap();
        let memory = memory.make_read_only().unwrap();
        let address = memory.as_ptr().addr();
        assert_eq!(addresses.usable(address, len, false), len);
        assert_eq!(addresses.usable(address, len, true), 0);
        let _memory = memory.make_mut().unwrap();
        assert_eq!(addresses.usable(address, len, true), len);
    }

    #[test]
    fn runs_that_touch_are_joined_and_their_number_is_bounded() {
        let mut pages = Pages::default();
        for run in [10..20, 40..50, 60..70, 20..30, 25..60, 80..90] {
            pages.add(run);
        }
        assert_eq!(pages.runs, [(10, 70), (80, 90)].into());
        for number in 0..2 * MAX_RUNS {
            pages.add(100 + 2 * number..101 + 2 * number);
            assert!(pages.runs.len() <= MAX_RUNS);
        }
    }
}
