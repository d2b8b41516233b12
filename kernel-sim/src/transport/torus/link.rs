//! A link between two routers: when it is free, what it has carried, and what is wrong with it.

use super::Parameters;
use crate::Rank;
use rand::Rng;

/// Picoseconds, so that rounding a short packet's time changes no rate.
pub type Time = u128;
pub const NANOSECOND: Time = 1000;
const SECOND: Time = 1_000_000_000 * NANOSECOND;

pub fn nanoseconds(count: impl Into<Time>) -> Time {
    count.into() * NANOSECOND
}

/// What faults have done to a link.
#[derive(Clone, Copy, smart_default::SmartDefault)]
pub struct Condition {
    /// Its rate is divided by this.
    #[default = 1]
    pub slowness: u32,
    /// One packet in this many is damaged.
    pub loses_one_in: Option<u32>,
    pub is_dead: bool,
}

#[derive(Clone, Default)]
pub struct OutLink {
    pub to: Rank,
    pub condition: Condition,
    pub free_at: Time,
    pub bytes: u64,
    pub busy: Time,
    /// Packets that arrived damaged, and were sent again.
    pub crc_errors: u64,
    /// Packets that it could not carry at all.
    pub dropped: u64,
}

impl OutLink {
    /// Takes `len` bytes of data, whose head is here `now`. Returns when the head leaves, and how
    /// many packets had to be sent again.
    pub fn carry(
        &mut self,
        len: usize,
        now: Time,
        parameters: &Parameters,
        random: &mut impl Rng,
    ) -> (Time, u64) {
        let (packets, mut bytes) = (parameters.packets(len), parameters.wire_bytes(len));
        let resent = self.condition.loses_one_in.map_or(0, |one_in| {
            let tries = std::iter::repeat_with(|| random.random_ratio(1, one_in));
            let mut left = packets;
            let until_last = tries.take_while(|&is_lost| {
                left -= u64::from(!is_lost);
                left > 0
            });
            until_last.filter(|&is_lost| is_lost).count() as u64
        });
        bytes += resent * bytes / packets;
        let sending = Time::from(bytes * u64::from(self.condition.slowness)) * SECOND;
        // The link stands still while the next router asks for the packet again.
        let asking = nanoseconds(2 * parameters.hop_ns) * Time::from(resent);
        let busy = sending / Time::from(parameters.link_rate) + asking;
        let start = self.free_at.max(now);
        self.free_at = start + busy;
        self.bytes += bytes;
        self.busy += busy;
        self.crc_errors += resent;
        (start, resent)
    }
}
