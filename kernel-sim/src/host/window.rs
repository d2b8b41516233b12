//! The device memory that `mmap` gives an opener, and where the opener has put it.

use super::Client;
use crate::maps::{Query, READABLE, WRITABLE, query};
use crate::memory::{SharedBytes, Sink};
use std::ops::Range;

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
        let (offset, len) = self.locate(client, addresses, if_writable)?;
        self.memory.part(offset, len)
    }

    /// As [`find`](Self::find), for one copy.
    #[inline]
    pub fn view(
        &mut self,
        client: &Client,
        addresses: Range<u64>,
        if_writable: bool,
    ) -> Option<Sink<'_>> {
        let (offset, len) = self.locate(client, addresses, if_writable)?;
        (self.memory.holds(offset, len)).then(|| self.memory.sink().part(offset, len))
    }

    /// The offset and length of `addresses` in the file, which a mapping may outrun.
    #[inline]
    fn locate(
        &mut self,
        client: &Client,
        addresses: Range<u64>,
        if_writable: bool,
    ) -> Option<(usize, usize)> {
        if !(self.known.start..self.known.end).contains(&addresses.start) {
            self.known = query(&client.maps, addresses.start).ok()?;
        }
        let mapping = &self.known;
        let needed = SHARED | READABLE | if if_writable { WRITABLE } else { 0 };
        let is_ours = (libc::makedev(mapping.major, mapping.minor), mapping.inode) == self.file;
        if !is_ours || mapping.flags & needed != needed || addresses.end > mapping.end {
            return None;
        }
        let offset = (mapping.offset).checked_add(addresses.start - mapping.start)?;
        let len = (addresses.end - addresses.start).try_into().ok()?;
        Some((offset.try_into().ok()?, len))
    }
}
