//! The files that never block: `bintime`, `ctl` and `status`.

use super::{Addresses, USER};
use crate::files::Files;
use kernel_sim::memory::{Sink, Source};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
enum Name {
    Bintime,
    Ctl,
    Status,
}

/// One open of `bintime`, `ctl` or `status`.
pub struct PlainFile {
    files: Arc<Files>,
    name: Name,
    access: OFlag,
    /// Made whenever it is read from the start.
    text: String,
    /// Where the next read without an offset starts.
    pub position: u64,
    addresses: Addresses,
}

impl PlainFile {
    /// Opens the file with this `name`, given the `flags` of `open`.
    pub fn open(files: Arc<Files>, name: &str, flags: i32) -> Result<Self, Errno> {
        let name = match name {
            "bintime" => Name::Bintime,
            "ctl" => Name::Ctl,
            "status" => Name::Status,
            _ => return Err(Errno::ENOENT),
        };
        let access = OFlag::from_bits_retain(flags) & OFlag::O_ACCMODE;
        if access != OFlag::O_RDONLY && name != Name::Ctl {
            return Err(Errno::EACCES);
        }
        Ok(Self {
            files,
            name,
            access,
            text: String::new(),
            position: 0,
            addresses: Addresses::default(),
        })
    }

    /// Whether it is `bintime`, which takes no lock and so also serves a forked child.
    pub fn is_clock(&self) -> bool {
        self.name == Name::Bintime
    }

    /// Reads at `offset`, or else from where the last read ended. Returns how many bytes came.
    ///
    /// # Safety
    /// If the `len` bytes at `into` were writable when first seen, they still are.
    pub unsafe fn read(
        &mut self,
        into: *mut u8,
        len: usize,
        offset: Option<u64>,
    ) -> Result<usize, Errno> {
        let (start, fields) = (offset.unwrap_or(self.position), &mut Default::default());
        let bytes = match self.name {
            _ if self.access == OFlag::O_WRONLY => return Err(Errno::EBADF),
            Name::Bintime if (1..8).contains(&len) => return Err(Errno::EINVAL),
            Name::Bintime => self.files.clock.read(len, fields),
            Name::Ctl | Name::Status => {
                match (start, self.name) {
                    (0, Name::Ctl) => self.text = self.files.read_ctl(USER),
                    (0, _) => self.text = self.files.read_status(USER),
                    _ => {}
                }
                let rest = &self.text.as_bytes()[start.min(self.text.len() as u64) as usize..];
                &rest[..rest.len().min(len)]
            }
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
    pub unsafe fn write(&mut self, from: *const u8, len: usize) -> Result<(), Errno> {
        if self.access == OFlag::O_RDONLY {
            return Err(Errno::EBADF);
        }
        if self.addresses.usable(from.addr(), len, false) < len {
            return Err(Errno::EFAULT);
        }
        if len == 0 {
            return Ok(());
        }
        let mut text = Vec::new();
        // SAFETY: as in `read`.
        unsafe { Source::new(from, len) }.append_to(&mut text);
        self.files.write_ctl(USER, &String::from_utf8_lossy(&text))
    }
}
