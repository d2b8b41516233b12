//! The regions that hold a trial's messages.

use crate::clock::Clock;
use crate::error::{Error, Result};
use kernel_sim::queue_pair::Region;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

pub fn allocate(size: u64, has_huge_pages: bool, clock: &Clock) -> Result<Region> {
    let (region, remedy) = match has_huge_pages {
        true => (
            huge_pages(size),
            "; reserve huge pages with `sysctl vm.nr_hugepages=N`",
        ),
        false if clock.is_real() => (Region::new(size as usize), ""),
        // A model shares nothing with another process, and shared pages are slow to make.
        false => (Region::private(size as usize), ""),
    };
    region.map_err(|it| Error::Local(format!("cannot allocate {size} bytes: {it}{remedy}")))
}

/// Mapping reserves the pages, so a shortage is an error here and no fault later.
fn huge_pages(size: u64) -> io::Result<Region> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING | MFdFlags::MFD_HUGETLB;
    let file = File::from(memfd_create("devmpi", flags)?);
    file.set_len(size.next_multiple_of(file.metadata()?.blksize()))?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
    Region::map(&file)
}

/// Brings in all of a region's pages.
pub fn touch(region: &Region, byte: u8) {
    let page = [byte; 4096];
    for offset in (0..region.size()).step_by(page.len()) {
        region.write(offset, &page[..page.len().min(region.size() - offset)]);
    }
}
