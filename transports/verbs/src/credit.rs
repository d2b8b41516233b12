//! Credit: a rank sends a frame only into a receive that its peer has posted for it. A frame that
//! found none would be refused, and stall its queue pair for 0.64 ms.
//!
//! Every frame carries what its sender owes. If none goes that way, a frame is sent for the purpose.

/// The receives that every peer may use. That is enough for the longest message, even while some
/// are owed and not yet due.
pub const FIRST_WINDOW: u32 = 16;
/// Those that a busy peer may use.
pub const FULL_WINDOW: u32 = 128;
/// Credit is due once this part of the window is owed.
const DUE_PART: u32 = 4;
/// Or this many blocks.
const DUE_BLOCKS: u8 = 2;
/// Kept back from other frames: one receive for a frame of credit, and one for the last frame.
const RESERVE: u32 = 2;

/// What the holder may fill.
#[derive(Clone, Copy, Default)]
pub struct Grant {
    pub receives: u16,
    pub blocks: u8,
}

/// The credit between a rank and one peer.
#[derive(smart_default::SmartDefault)]
pub struct Credit {
    /// What we may fill at the peer.
    receives: u32,
    blocks: u32,
    /// What the peer may fill here, and has not been told of.
    #[default(Grant { receives: FIRST_WINDOW as u16, blocks: 0 })]
    owed: Grant,
    /// The receives that we have promised the peer.
    #[default(FIRST_WINDOW)]
    window: u32,
}

impl Credit {
    #[inline]
    pub fn allows(&self, frames: usize) -> bool {
        self.receives as usize >= frames + RESERVE as usize
    }

    pub fn has_block(&self) -> bool {
        self.blocks > 0
    }

    /// Whether a frame must go just to carry credit, and can. It always grants something, so two
    /// ranks that have both used their reserve each get some back.
    #[inline]
    pub fn is_due(&self) -> bool {
        let is_much = u32::from(self.owed.receives) >= self.window / DUE_PART;
        (is_much || self.owed.blocks >= DUE_BLOCKS) && self.receives >= RESERVE
    }

    /// Pays for a frame of ours, and returns what it is to carry.
    #[inline]
    pub fn spend(&mut self, is_block: bool) -> Grant {
        self.receives -= 1;
        self.blocks -= u32::from(is_block);
        self.give()
    }

    /// Takes what is owed, to tell the peer of it.
    #[inline]
    pub fn give(&mut self) -> Grant {
        std::mem::take(&mut self.owed)
    }

    /// Counts a frame of the peer's, which carried `grant`. Our next frame gives its room back, so
    /// its receive must have been posted again by then.
    #[inline]
    pub fn take(&mut self, is_block: bool, grant: Grant) {
        self.add(grant);
        self.owed.receives = self.owed.receives.saturating_add(1);
        self.owed.blocks = self.owed.blocks.saturating_add(is_block.into());
    }

    #[inline]
    pub fn add(&mut self, grant: Grant) {
        self.receives = self.receives.saturating_add(grant.receives.into());
        self.blocks = self.blocks.saturating_add(grant.blocks.into());
    }

    pub fn window(&self) -> u32 {
        self.window
    }

    /// Gives the peer a full window.
    pub fn widen(&mut self) {
        let more = FULL_WINDOW - std::mem::replace(&mut self.window, FULL_WINDOW);
        self.owed.receives = self.owed.receives.saturating_add(more as u16);
    }
}
