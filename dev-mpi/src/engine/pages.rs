//! Pages of their own for long unexpected messages.
//!
//! After an all-to-all a rank may have held one from every peer. On the C library's heap they would
//! stay with the process for good, behind any small block that was allocated meanwhile.

use memmap2::{MmapMut, MmapOptions};

/// Shorter messages would waste too much of their last page.
const MIN_BYTES: usize = 16 << 10;
/// This much is kept for later messages, or more if one peer has needed more.
const MIN_SPARE_BYTES: usize = 512 << 10;

/// A copy of a message.
#[derive(Debug)]
pub struct Pages {
    mapping: MmapMut,
    len: usize,
}

impl Pages {
    pub fn bytes(&self) -> &[u8] {
        &self.mapping[..self.len]
    }
}

/// Emptied pages, so that the next messages take no page faults.
#[derive(Default)]
pub struct SparePages {
    mappings: Vec<MmapMut>,
    bytes: usize,
    longest_backlog: usize,
}

impl SparePages {
    /// Copies a message, if it is long and there is memory. `backlog` is what its sender's
    /// unexpected messages come to.
    pub fn copy(&mut self, bytes: &[u8], backlog: usize) -> Option<Pages> {
        let len = Some(bytes.len()).filter(|&len| len >= MIN_BYTES)?;
        self.longest_backlog = self.longest_backlog.max(backlog);
        let spare = self.mappings.pop().inspect(|it| self.bytes -= it.len());
        // A much longer one would let credit hold more memory than it counts.
        let spare = spare.filter(|it| (len..=2 * len).contains(&it.len()));
        let mut mapping =
            spare.or_else(|| MmapOptions::new().len(len).populate().map_anon().ok())?;
        mapping[..len].copy_from_slice(bytes);
        Some(Pages { mapping, len })
    }

    pub fn recycle(&mut self, Pages { mapping, .. }: Pages) {
        let most =
            (self.longest_backlog).clamp(MIN_SPARE_BYTES, super::protocol::FULL_CREDIT as usize);
        if self.bytes + mapping.len() <= most {
            self.bytes += mapping.len();
            self.mappings.push(mapping);
        }
    }
}
