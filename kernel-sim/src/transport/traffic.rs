//! What a network had to repair, which a reliable transport otherwise hides.

use serde::{Deserialize, Serialize};

/// Counts of what was sent towards one peer. They only rise, from an arbitrary start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Packets sent.
    pub packets: u64,
    /// Those known not to have arrived. A lost acknowledgement is the other direction's loss, and
    /// is not counted.
    pub lost: u64,
    /// Retransmissions, needed or not.
    pub retransmissions: u64,
    /// Stalls: times that nothing was acknowledged until the retransmission timer ran out.
    pub stalls: u64,
}

impl Traffic {
    /// Combines each count with the same one of `other`.
    #[must_use]
    pub fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            packets: combine(self.packets, other.packets),
            lost: combine(self.lost, other.lost),
            retransmissions: combine(self.retransmissions, other.retransmissions),
            stalls: combine(self.stalls, other.stalls),
        }
    }

    /// Whether anything was retransmitted, or stalled.
    pub fn has_trouble(self) -> bool {
        self.retransmissions > 0 || self.stalls > 0
    }

    /// From 0 to 1.
    pub fn share_lost(self) -> f64 {
        self.lost as f64 / self.packets.max(1) as f64
    }
}

impl std::iter::Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| sum.zip(it, u64::saturating_add))
    }
}
