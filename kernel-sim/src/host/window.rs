//! The device memory that `mmap` gives an opener, and where the opener has put it.
#![allow(unsafe_code)]

use super::Client;
use crate::memory::SharedBytes;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// The start of the kernel's `struct procmap_query`, which takes its size as the first field.
#[derive(Debug, Default)]
#[repr(C)]
struct Query {
    size: u64,
    required: u64,
    address: u64,
    start: u64,
    end: u64,
    flags: u64,
    page_size: u64,
    offset: u64,
    inode: u64,
    major: u32,
    minor: u32,
}

/// The request's number holds the size of the whole structure.
const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<[u64; 13]>(b'f' as u32, 17);
const READABLE: u64 = 1;
const WRITABLE: u64 = 2;
const SHARED: u64 = 8;

/// One opener's device memory.
#[derive(Debug)]
pub struct Window {
    memory: SharedBytes,
    /// The device and inode that a mapping of it shows.
    file: (libc::dev_t, u64),
    /// The mapping last asked about.
    known: Query,
}

impl Window {
    pub(super) fn new(memory: SharedBytes, file: (libc::dev_t, u64)) -> Self {
        let known = Query::default();
        Self {
            memory,
            file,
            known,
        }
    }

    /// Forgets where the client had it. A client that has run since may have mapped anything there.
    pub fn forget_place(&mut self) {
        self.known = Query::default();
    }

    /// The device memory at `addresses`, if the client has all of them in one shared mapping of
    /// the window that it can read, and write `if_writable`.
    ///
    /// The client can change these bytes at any time, and can name them twice, so they are shared:
    ///
    /// ```
    /// # use kernel_sim::{host::*, memory::*};
    /// |window: &mut Window, client| -> Option<SharedBytes> { window.find(client, 0..1, true) };
    /// ```
    /// ```compile_fail,E0308
    /// # use kernel_sim::{host::*, memory::*};
    /// |window: &mut Window, client| -> Option<Buffer> { window.find(client, 0..1, true) };
    /// ```
    pub fn find(
        &mut self,
        client: &Client,
        addresses: Range<u64>,
        if_writable: bool,
    ) -> Option<SharedBytes> {
        if !(self.known.start..self.known.end).contains(&addresses.start) {
            self.known = query(client, addresses.start)?;
        }
        let mapping = &self.known;
        let needed = SHARED | READABLE | if if_writable { WRITABLE } else { 0 };
        let is_ours = (libc::makedev(mapping.major, mapping.minor), mapping.inode) == self.file;
        if !is_ours || mapping.flags & needed != needed || addresses.end > mapping.end {
            return None;
        }
        let offset = (mapping.offset).checked_add(addresses.start - mapping.start)?;
        let len = (addresses.end - addresses.start).try_into().ok()?;
        self.memory.part(offset.try_into().ok()?, len)
    }
}

/// The client's mapping that holds `address`. Kernels before 6.11 do not say.
fn query(client: &Client, address: u64) -> Option<Query> {
    let mut query = Query {
        size: size_of::<Query>() as u64,
        address,
        ..Query::default()
    };
    // SAFETY: the kernel reads and writes only the `size` bytes of `query`.
    let status = unsafe { libc::ioctl(client.maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) };
    (status == 0).then_some(query)
}
