//! What a process has mapped at an address.
#![allow(unsafe_code)]

use crate::descriptor::above_stdio;
use nix::errno::Errno;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::AsRawFd;

/// The start of the kernel's `struct procmap_query`, which takes its size as the first field.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Query {
    size: u64,
    required: u64,
    address: u64,
    pub start: u64,
    pub end: u64,
    pub flags: u64,
    page_size: u64,
    pub offset: u64,
    pub inode: u64,
    pub major: u32,
    pub minor: u32,
}

/// The request's number holds the size of the whole structure.
const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<[u64; 13]>(b'f' as u32, 17);
pub(crate) const READABLE: u64 = 1;
pub(crate) const WRITABLE: u64 = 2;

/// The mapping that holds `address`, or `ENOENT`. Kernels before 6.11 do not say.
pub(crate) fn query(maps: &File, address: u64) -> nix::Result<Query> {
    let mut query = Query {
        size: size_of::<Query>() as u64,
        address,
        ..Query::default()
    };
    // SAFETY: the kernel reads and writes only the `size` bytes of `query`.
    Errno::result(unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) })?;
    Ok(query)
}

/// How many bytes from the start of `addresses` this process can write, or else read. It changes
/// none of them. Gives nothing if the kernel cannot be asked, as when no descriptor is free.
pub fn accessible(addresses: Range<usize>, is_written: bool) -> Option<usize> {
    let wanted = addresses.start as u64..addresses.end as u64;
    let needed = if is_written { WRITABLE } else { READABLE };
    // The first is empty once the main thread has ended, but it is the one that QEMU emulates.
    let end = ["/proc/self/maps", "/proc/thread-self/maps"]
        .into_iter()
        .find_map(|path| {
            let maps = above_stdio(|| File::open(path)).ok()?;
            end_by_query(&maps, &wanted, needed).or_else(|| end_by_text(&maps, &wanted, needed))
        });
    Some((end?.min(wanted.end) - wanted.start) as usize)
}

/// The mappings that hold `addresses`, if all of them are private memory with no file behind it.
pub fn anonymous_around(addresses: Range<usize>) -> Option<Vec<Range<usize>>> {
    let maps = above_stdio(|| File::open("/proc/thread-self/maps")).ok()?;
    let mut lines = BufReader::new(&maps).split(b'\n').map_while(Result::ok);
    let (mut all, mut address) = (Vec::new(), addresses.start as u64);
    while address < addresses.end as u64 {
        // The device tells, and not the inode: the first System V segment has inode 0.
        let (mapping, has_device) = match query(&maps, address) {
            Ok(it) => (it.start..it.end, (it.major, it.minor) != (0, 0)),
            Err(_) => (lines.by_ref().filter_map(|it| range_and_device(&it)))
                .find(|it| it.0.end > address)?,
        };
        if has_device || !mapping.contains(&address) {
            return None;
        }
        all.push(mapping.start as usize..mapping.end as usize);
        address = mapping.end;
    }
    Some(all)
}

/// A line's addresses, and whether it names a device.
fn range_and_device(line: &[u8]) -> Option<(Range<u64>, bool)> {
    let line = String::from_utf8_lossy(line);
    let mut words = line.split(' ');
    let (start, end) = words.next()?.split_once('-')?;
    let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
    Some((start?..end?, words.nth(2)? != "00:00"))
}

/// Where the run of mappings that begins at `wanted` and allows what is `needed` ends.
fn end_by_query(maps: &File, wanted: &Range<u64>, needed: u64) -> Option<u64> {
    let mut end = wanted.start;
    while end < wanted.end {
        match query(maps, end) {
            Ok(mapping) if mapping.flags & needed != 0 => {
                let part = end..mapping.end.min(wanted.end);
                if mapping.inode != 0
                    && let Some(end) = end_of_file(part)
                {
                    return Some(end);
                }
                end = mapping.end;
            }
            Ok(_) | Err(Errno::ENOENT) => break,
            Err(_) => return None,
        }
    }
    Some(end)
}

/// The same from the file's lines, which older kernels and emulators have too.
fn end_by_text(maps: &File, wanted: &Range<u64>, needed: u64) -> Option<u64> {
    let letter = if needed == WRITABLE { 'w' } else { 'r' };
    let mut found = None;
    for line in BufReader::new(maps).split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        let mut words = line.split(['-', ' ']);
        let mut address = || u64::from_str_radix(words.next()?, 16).ok();
        let (mapping, end) = (address()?..address()?, found.get_or_insert(wanted.start));
        if *end >= wanted.end || mapping.start > *end {
            break;
        }
        let field = |index| line.split(' ').nth(index);
        if mapping.contains(end) && field(1)?.contains(letter) {
            let part = *end..mapping.end.min(wanted.end);
            if field(4)? != "0"
                && let Some(end) = end_of_file(part)
            {
                return Some(end);
            }
            *end = mapping.end;
        }
    }
    found
}

/// Whether this process has a mapping at `address`, with any permissions.
pub fn is_mapped(address: usize) -> bool {
    let page = std::ptr::without_provenance_mut(address - address % page_size::get());
    // SAFETY: this form only looks the page up.
    let status = unsafe { libc::msync(page, 1, libc::MS_ASYNC) };
    Errno::result(status) != Err(Errno::ENOMEM)
}

/// Where the pages begin that would raise `SIGBUS`, if this `part` of one mapping goes past the end
/// of its file. Kernels before 5.14 do not say.
fn end_of_file(part: Range<u64>) -> Option<u64> {
    let page = page_size::get() as u64;
    let is_past = |number: u64| {
        let address = std::ptr::without_provenance_mut((number * page) as usize);
        // SAFETY: this advice changes no byte.
        let status = unsafe { libc::madvise(address, 1, libc::MADV_POPULATE_READ) };
        Errno::result(status) == Err(Errno::EFAULT)
    };
    let (mut first, mut last) = (part.start / page, (part.end - 1) / page);
    if !is_past(last) {
        return None;
    }
    while first < last {
        match first.midpoint(last) {
            middle if is_past(middle) => last = middle,
            middle => first = middle + 1,
        }
    }
    Some(part.start.max(first * page))
}

#[test]
fn the_first_system_v_segment_is_not_taken_for_anonymous_memory() {
    let heap = range_and_device(b"1000-3000 rw-p 00000000 00:00 0    [heap]");
    let segment = range_and_device(b"3000-4000 rw-s 00000000 00:01 0    /SYSV00000000 (deleted)");
    assert_eq!(heap, Some((0x1000..0x3000, false)));
    assert_eq!(segment, Some((0x3000..0x4000, true)));
}

#[test]
fn both_ways_find_where_each_permission_ends() {
    let page = page_size::get();
    let mut memory = memmap2::MmapMut::map_anon(4 * page).unwrap();
    let start = memory.as_mut_ptr();
    for (index, protection) in [(1, libc::PROT_READ), (2, libc::PROT_NONE)] {
        // SAFETY: the page is in our mapping, which nothing touches.
        let status = unsafe { libc::mprotect(start.add(index * page).cast(), page, protection) };
        assert_eq!(status, 0);
    }
    let at = |index| start.addr() + index * page;
    let file = crate::memory::sealed_memfd("short", 2 * page + 1).unwrap();
    let too_long = memmap2::MmapOptions::new().len(8 * page).map_raw(&file);
    let too_long = too_long.unwrap();
    let in_file = |index| too_long.as_ptr().addr() + index * page;
    // QEMU ignores the advice that finds the end of a file, which the last three cases need.
    let skipped = std::env::var_os("DEVMPI_EMULATOR").map_or(0, |_| 3);
    let cases = [
        (at(0) + 1..at(0) + 9, true, 8),
        (at(0) + 1..at(4), true, page - 1),
        (at(0)..at(4), false, 2 * page),
        (at(1)..at(2), true, 0),
        (at(2)..at(4), false, 0),
        (1..9, false, 0),
        (in_file(0)..in_file(3), true, 3 * page),
        (in_file(0) + 1..in_file(8), true, 3 * page - 1),
        (in_file(2)..in_file(3) + 1, false, page),
        (in_file(5) + 1..in_file(6), false, 0),
    ];
    for (addresses, is_written, good) in cases.into_iter().rev().skip(skipped) {
        assert_eq!(accessible(addresses.clone(), is_written), Some(good));
        let wanted = addresses.start as u64..addresses.end as u64;
        let maps = File::open("/proc/self/maps").unwrap();
        let end = end_by_text(&maps, &wanted, if is_written { WRITABLE } else { READABLE });
        assert_eq!(end.unwrap().min(wanted.end) - wanted.start, good as u64);
    }
}
