//! A client's ring and buffers, in a file that it can map in any way at any moment.
#![allow(unsafe_code)]

use nix::libc::{self, MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;

/// Room for the ring: whole pages of any size.
const RING: usize = 64 << 10;
/// More than a message that goes without an offer.
pub const BUFFERS: usize = 64 << 10;
pub const BYTES: usize = RING + BUFFERS;
/// A slot whose length was changed runs into this, and not into the client's own memory.
const GUARD: usize = 1 << 20;
/// The file as the server is told of it, the guard, and the file again as the client writes it.
const RESERVED: usize = BYTES + GUARD + BYTES;

/// Protections and flags. The last stands for no mapping, whose address could be given to another.
pub const MAPPINGS: [(i32, i32); 5] = [
    (PROT_READ | PROT_WRITE, MAP_SHARED),
    (PROT_READ, MAP_SHARED),
    (PROT_READ | PROT_WRITE, MAP_PRIVATE),
    (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS),
    (libc::PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS),
];

pub struct Arena {
    file: File,
    /// The ring's address.
    pub ring: usize,
}

impl Arena {
    pub fn new(file: File) -> Self {
        let (protection, flags) = MAPPINGS[4];
        // SAFETY: it replaces nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), RESERVED, protection, flags, -1, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        let ring = start.expose_provenance();
        let arena = Self { file, ring };
        arena.map(0, BYTES, MAPPINGS[0]);
        arena.map(BYTES + GUARD, BYTES, MAPPINGS[0]);
        arena
    }

    fn map(&self, offset: usize, len: usize, (protection, flags): (i32, i32)) {
        let place = std::ptr::with_exposed_provenance_mut(self.ring + offset);
        let (flags, file) = (flags | MAP_FIXED, self.file.as_raw_fd());
        // SAFETY: the range is ours, and `words` lends no part that is mapped a second time.
        let mapped = unsafe { libc::mmap(place, len, protection, flags, file, 0) };
        assert_eq!(mapped, place, "{}", std::io::Error::last_os_error());
    }

    /// Maps the ring anew, and perhaps the buffers.
    pub fn remap(&self, mapping: usize, with_buffers: bool) {
        let len = if with_buffers { BYTES } else { RING };
        self.map(0, len, MAPPINGS[mapping]);
    }

    pub fn buffers(&self) -> usize {
        self.ring + RING
    }

    /// The words of the file's ring, whatever the server sees at the ring's address.
    pub fn words(&self) -> &[AtomicU32] {
        let start = std::ptr::with_exposed_provenance(self.ring + BYTES + GUARD);
        // SAFETY: this part stays mapped and writable, and atomics allow for the server's stores.
        unsafe { std::slice::from_raw_parts(start, RING / 4) }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: nothing borrows it any more.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.ring), RESERVED) };
    }
}
