//! A ring over a device file. It needs only `'r'` and `'g'`.
#![allow(unsafe_code)]

use crate::{Buffer, Kind, MAX_SLOTS, Slot};
use memmap2::{MmapOptions, MmapRaw};
use std::fs::File;
use std::io::{self, Write};
use std::ops::{DerefMut, Range};

/// A slot, 64 bytes long at either word size.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Entry(Slot);

/// Slots and buffers that a device file fills. It lends them only between commands.
pub struct FileRing {
    /// First, so that the device is closed before the memory is freed.
    file: File,
    /// The slots. Beside buffers in the window, they are there too.
    entries: MmapRaw,
    memory: Box<dyn DerefMut<Target = [u8]>>,
    /// Of each buffer.
    len: usize,
}

/// Where buffer `number` starts. No two buffers share a cache line.
fn offset(len: usize, number: usize) -> usize {
    let stride = len.checked_next_multiple_of(64).unwrap_or(usize::MAX);
    stride.saturating_mul(number)
}

fn ring_bytes(count: usize) -> usize {
    count.min(MAX_SLOTS) * size_of::<Entry>()
}

impl FileRing {
    /// The bytes that `count` buffers of `len` bytes take, with their slots.
    pub fn room_for(len: usize, count: usize) -> usize {
        offset(len, count).saturating_add(ring_bytes(count))
    }

    /// Makes `count` buffers of `len` zero bytes, and registers with `file` as many parked slots, or
    /// as many as a ring can have.
    /// Device memory is the file's window, which must have [room for](Self::room_for) them.
    pub fn new(file: File, kind: Kind, len: usize, count: usize) -> io::Result<Self> {
        let room = offset(len, count);
        let memory: Box<dyn DerefMut<Target = [u8]>> = match kind {
            Kind::Malloc => Box::new(Buffer::new(kind, room.max(1))?),
            Kind::Device => {
                // SAFETY: no buffer is lent unless the file proves to be a device. Then the window
                // is this open's own, and changes only during a command, when none is lent either.
                Box::new(unsafe { MmapOptions::new().len(room.max(1)).map_mut(&file) }?)
            }
        };
        let mut slots = MmapOptions::new();
        let entries = slots.len(ring_bytes(count)).map_anon()?.into();
        let mut ring = Self {
            file,
            entries,
            memory,
            len,
        };
        ring.register()?;
        if kind == Kind::Device {
            if ring.file.metadata()?.len() > 0 {
                return Err(io::Error::other("it is an ordinary file, not a device"));
            }
            ring.entries = slots.offset(room as u64).map_raw(&ring.file)?;
            ring.register()?;
        }
        Ok(ring)
    }

    fn register(&mut self) -> io::Result<()> {
        let entries = self.entries_mut();
        entries.fill(Entry(Slot::parked()));
        let (address, count) = (entries.as_mut_ptr().expose_provenance(), entries.len());
        self.command(&[b'r'.into(), address, count])
    }

    fn place_of_entries(&self) -> *mut [Entry] {
        let count = self.entries.len() / size_of::<Entry>();
        std::ptr::slice_from_raw_parts_mut(self.entries.as_mut_ptr().cast(), count)
    }

    fn entries(&self) -> &[Entry] {
        // SAFETY: the mapping starts at a multiple of 64, and any bits are a slot. As with the
        // buffers, only a command changes it.
        unsafe { &*self.place_of_entries() }
    }

    fn entries_mut(&mut self) -> &mut [Entry] {
        // SAFETY: as above, and `self` is borrowed mutably.
        unsafe { &mut *self.place_of_entries() }
    }

    /// Where the slots are.
    pub fn address(&self) -> u64 {
        self.entries.as_ptr().addr() as u64
    }

    /// Fills in slot `index`, with buffer number `buffer`. Panics unless its length fits there.
    pub fn set(&mut self, index: usize, slot: Slot, buffer: usize) {
        let buffer = self.buffer_mut(buffer);
        assert!(u64::from(slot.count) * u64::from(slot.datatype) <= buffer.len() as u64);
        let userdata = buffer.as_mut_ptr().expose_provenance();
        self.entries_mut()[index].0 = Slot { userdata, ..slot };
    }

    /// A slot.
    pub fn slot(&self, index: usize) -> &Slot {
        &self.entries()[index].0
    }

    /// A buffer.
    pub fn buffer(&self, number: usize) -> &[u8] {
        &self.memory[self.place(number)]
    }

    /// A buffer.
    pub fn buffer_mut(&mut self, number: usize) -> &mut [u8] {
        let place = self.place(number);
        &mut self.memory[place]
    }

    fn place(&self, number: usize) -> Range<usize> {
        let start = offset(self.len, number);
        start..start.saturating_add(self.len)
    }

    /// `'g'`: starts every armed slot, and returns when all are done. A signal does not end it.
    pub fn go(&mut self) -> io::Result<()> {
        self.command(&[b'g'.into()])?;
        match self.entries().iter().position(|entry| entry.0.done == 0) {
            Some(index) => Err(io::Error::other(format!("'g' left slot {index} undone"))),
            None => Ok(()),
        }
    }

    fn command(&mut self, words: &[usize]) -> io::Result<()> {
        self.file.write_all(zerocopy::IntoBytes::as_bytes(words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Read;
    use std::os::fd::OwnedFd;

    #[test]
    fn a_file_that_others_could_change_lends_no_buffers() {
        let file = kernel_sim::memory::sealed_memfd("test", 4096).unwrap();
        let error = FileRing::new(file, Kind::Device, 1, 1).err().unwrap();
        assert_eq!(error.to_string(), "it is an ordinary file, not a device");
    }

    #[test]
    fn a_spare_buffer_does_not_take_the_ring_past_its_limit() {
        let (mut device, file) = io::pipe().unwrap();
        let file = OwnedFd::from(file).into();
        let ring = FileRing::new(file, Kind::Malloc, 1, MAX_SLOTS + 1).unwrap();
        let mut words = [[0; size_of::<usize>()]; 3];
        device.read_exact(words.as_flattened_mut()).unwrap();
        assert_eq!(usize::from_ne_bytes(words[2]), MAX_SLOTS);
        assert_eq!(ring.buffer(MAX_SLOTS), [0]);
    }
}
