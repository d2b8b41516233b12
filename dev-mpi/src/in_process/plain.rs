//! The files that never block: `bintime`, `ctl` and `status`.

use super::table::File;
use super::{Addresses, USER};
use crate::files::Files;
use kernel_sim::host::Text;
use kernel_sim::memory::{Sink, Source};
use nix::errno::Errno;

/// One descriptor of `bintime`, `ctl` or `status`.
#[derive(Default)]
pub struct PlainFile {
    text: Text,
    /// Where the next read without an offset starts.
    position: u64,
    addresses: Addresses,
}

impl PlainFile {
    /// # Safety
    /// If the bytes at `into` were writable when first seen, they still are.
    pub unsafe fn read(
        &mut self,
        files: &Files,
        file: File,
        (into, len): (*mut u8, usize),
        offset: Option<u64>,
    ) -> Result<usize, Errno> {
        let (start, fields) = (offset.unwrap_or(self.position), &mut Default::default());
        let bytes = match file {
            File::Bintime => files.clock.read(len, fields)?,
            File::Ctl => self.text.read(start, len, || files.read_ctl(USER)),
            _ => self.text.read(start, len, || files.read_status(USER)),
        };
        if self.addresses.usable(into.addr(), bytes.len(), true) < bytes.len() {
            return Err(Errno::EFAULT);
        }
        // SAFETY: just checked, and the caller vouches for an earlier verdict.
        unsafe { Sink::new(into, bytes.len()) }.copy_from(bytes);
        self.position += offset.map_or(bytes.len() as u64, |_| 0);
        Ok(bytes.len())
    }

    /// Writes commands to `ctl`.
    ///
    /// # Safety
    /// If the `len` bytes at `from` were readable when first seen, they still are.
    pub unsafe fn write(&mut self, files: &Files, from: *const u8, len: usize) -> nix::Result<()> {
        if self.addresses.usable(from.addr(), len, false) < len {
            return Err(Errno::EFAULT);
        }
        let mut text = Vec::new();
        // SAFETY: as in `read`.
        unsafe { Source::new(from, len) }.append_to(&mut text);
        files.write_ctl(USER, &String::from_utf8_lossy(&text))
    }
}
