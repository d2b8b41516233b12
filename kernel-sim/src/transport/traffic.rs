//! What a network had to repair, which a reliable transport otherwise hides.

/// Counts of what was sent towards one peer. They only rise, from an arbitrary start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
