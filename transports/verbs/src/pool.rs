//! The receives that all of a rank's queue pairs share.

use super::Result;
use super::link::work;
use super::memory::Pinned;
use super::outbox::SLOT;
use super::pair::SharedReceives;
use super::site::Site;

pub const RECEIVES: u32 = 256;

pub struct Pool {
    pub queue: SharedReceives,
    slots: Pinned,
    /// Slots to post again.
    pub spent: Vec<u32>,
}

impl Pool {
    pub fn new(site: &Site) -> Result<Self> {
        let mut pool = Self {
            queue: SharedReceives::new(&site.device, RECEIVES)?,
            slots: Pinned::new(&site.device, RECEIVES as usize * SLOT)?,
            spent: (0..RECEIVES).collect(),
        };
        pool.refill().map(|()| pool)
    }

    #[inline]
    pub fn frame(&self, slot: u32, len: u32) -> &[u8] {
        let start = slot as usize * SLOT;
        self.slots.bytes(start..start + len as usize)
    }

    #[inline]
    pub fn refill(&mut self) -> Result<()> {
        self.queue.post(self.spent.drain(..).map(|slot| {
            let start = slot as usize * SLOT;
            (
                work::RECEIVE << 32 | u64::from(slot),
                self.slots.span(start..start + SLOT),
            )
        }))
    }
}
