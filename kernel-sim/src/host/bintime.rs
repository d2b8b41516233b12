//! Plan 9's binary clock.

use crate::clock;
use std::time::SystemTime;

const TICKS_PER_SECOND: u64 = 1_000_000_000;

/// How the clock's numbers are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    /// Most significant byte first, as on Plan 9.
    Big,
    /// This machine's own.
    Host,
}

/// Three 64-bit fields: nanoseconds since the epoch, ticks, and ticks a second.
#[derive(Debug)]
pub struct Bintime {
    order: ByteOrder,
    /// Fixed at the start, so that setting the system's time never steps this clock.
    epoch_at_tick_zero: u64,
}

impl Bintime {
    /// A clock that starts at the system's time.
    pub fn new(order: ByteOrder) -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            order,
            epoch_at_tick_zero: (since_epoch.as_nanos() as u64).wrapping_sub(clock::now()),
        }
    }

    /// As many whole fields as fit in `len` bytes, in `room`. It is safe in a signal handler.
    pub fn read<'a>(&self, len: usize, room: &'a mut [[u8; 8]; 3]) -> nix::Result<&'a [u8]> {
        if (1..8).contains(&len) {
            return Err(nix::errno::Errno::EINVAL);
        }
        let ticks = clock::now();
        let since_epoch = self.epoch_at_tick_zero.wrapping_add(ticks);
        let encode = match self.order {
            ByteOrder::Big => u64::to_be_bytes,
            ByteOrder::Host => u64::to_ne_bytes,
        };
        *room = [since_epoch, ticks, TICKS_PER_SECOND].map(encode);
        Ok(room[..room.len().min(len / 8)].as_flattened())
    }
}
