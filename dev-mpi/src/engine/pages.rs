//! Pages of their own for long unexpected messages.
//!
//! After an all-to-all a rank may have held one from every peer. On the C library's heap they would
//! stay with the process for good, behind any small block that was allocated meanwhile.

use super::protocol::FULL_CREDIT;
use memmap2::{MmapMut, MmapOptions};

/// Shorter messages would waste too much of their last page.
const MIN_BYTES: usize = 16 << 10;
/// What a job's ranks keep for later messages, together. One whose peer has needed more keeps more.
const JOBS_SPARE_BYTES: usize = 16 << 20;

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
    /// The most that are kept.
    limit: usize,
}

impl SparePages {
    pub fn new(ranks: u32) -> Self {
        let mut spare = Self::default();
        spare.raise_limit(JOBS_SPARE_BYTES / ranks as usize);
        spare
    }

    fn raise_limit(&mut self, bytes: usize) {
        self.limit = self.limit.max(bytes).min(FULL_CREDIT as usize);
    }

    /// Copies a message, if it is long and there is memory. `backlog` is what its sender's
    /// unexpected messages come to.
    pub fn copy(&mut self, bytes: &[u8], backlog: usize) -> Option<Pages> {
        let len = Some(bytes.len()).filter(|&len| len >= MIN_BYTES)?;
        self.raise_limit(backlog);
        let spare = self.mappings.pop().inspect(|it| self.bytes -= it.len());
        // A much longer one would let credit hold more memory than it counts.
        let spare = spare.filter(|it| (len..=2 * len).contains(&it.len()));
        let mut mapping =
            spare.or_else(|| MmapOptions::new().len(len).populate().map_anon().ok())?;
        mapping[..len].copy_from_slice(bytes);
        Some(Pages { mapping, len })
    }

    pub fn recycle(&mut self, Pages { mapping, .. }: Pages) {
        if self.bytes + mapping.len() <= self.limit {
            self.bytes += mapping.len();
            self.mappings.push(mapping);
        }
    }
}
