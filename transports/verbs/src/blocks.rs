//! Rings of large blocks, for the frames of busy peers that are too long for a shared receive.
//!
//! The sender fills a block of its own ring, and writes it by RDMA to the same block of the
//! receiver's. A rank has only a few rings. Other peers cut their frames to fit the receives.

use super::abi::IBV_ACCESS_REMOTE_WRITE;
use super::device::Device;
use super::memory::Pinned;
use super::{LINE, MESSAGE_BYTES};
use std::sync::Arc;

/// In a ring.
pub const BLOCKS: u32 = 8;
/// Room for any frame.
pub const BLOCK: usize = MESSAGE_BYTES + LINE;
const RING_BYTES: usize = BLOCKS as usize * BLOCK;
/// Enough for 16 peers that send and receive.
const MAX_RINGS: usize = 32;

pub struct Ring {
    pub memory: Pinned,
    next: usize,
}

impl Ring {
    /// The offset of the block whose turn it is.
    pub fn offset(&self) -> usize {
        self.next * BLOCK
    }

    pub fn advance(&mut self) {
        self.next = (self.next + 1) % BLOCKS as usize;
    }
}

/// Bounds a rank's rings.
pub struct Supply {
    left: usize,
    device: Arc<Device>,
}

impl Supply {
    /// Its rings lock at most `max_bytes`.
    pub fn new(device: Arc<Device>, max_bytes: usize) -> Self {
        let left = MAX_RINGS.min(max_bytes / RING_BYTES);
        Self { left, device }
    }

    pub fn for_sending(&mut self) -> Option<Ring> {
        self.take(0)
    }

    pub fn for_receiving(&mut self) -> Option<Ring> {
        self.take(IBV_ACCESS_REMOTE_WRITE)
    }

    fn take(&mut self, access: u32) -> Option<Ring> {
        self.left = self.left.checked_sub(1)?;
        let memory = Pinned::new(&self.device, RING_BYTES, access).ok()?;
        Some(Ring { memory, next: 0 })
    }

    pub fn give_back(&mut self, ring: Option<Ring>) {
        self.left += usize::from(ring.is_some());
    }
}
