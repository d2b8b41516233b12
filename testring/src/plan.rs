//! What a run does, and its limits.

use crate::options::Options;
use dev_mpi::{FeedPlan, Kind, MAX_SLOTS, Pattern, Slot};
use kernel_sim::Rank;
use measure::cli::{Memory, refuse};
use std::time::Duration;

/// A slot counts its elements in 32 bits, so long messages are made of elements of this size.
const LONG_ELEMENT: u64 = 1024;
const MAX_SIZE: u64 = 1 << 40;
/// What the device keeps for a slot besides its buffer, generously.
const SLOT_OVERHEAD: u64 = 512;
const WARM_UP_BYTES: u64 = 256 << 20;
const DEFAULT_INTERVALS: u32 = 1_000;
const MAX_INTERVALS: u32 = 100_000;

/// When the clock stops.
#[derive(Clone, Copy, Debug)]
pub enum Length {
    Rounds(u64),
    Time {
        duration: Duration,
        interval: Duration,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub nring: usize,
    pub size: usize,
    pub length: Length,
    /// Rounds before the clock starts.
    pub warm_up: u64,
    pub kind: Kind,
    pub fresh: bool,
    /// Whether every byte of every round is checked.
    pub check: bool,
    pub send: bool,
    pub pattern: Pattern,
    /// The number of the first message: not 0 if the feed is already running.
    pub first_message: u64,
}

impl Plan {
    /// Fills in the original's defaults. A plan past the limits is refused.
    pub fn new(options: &Options) -> Self {
        Self::with_defaults(options, 1 << 20, 128)
    }

    pub fn with_defaults(options: &Options, size: usize, niter: u64) -> Self {
        let (nring, size) = (options.nring.unwrap_or(4), options.size.unwrap_or(size));
        if nring > MAX_SLOTS {
            refuse(format!("NRING is {nring}, and the limit is {MAX_SLOTS}"));
        }
        let bytes = size as u64;
        if !(1..=MAX_SIZE).contains(&bytes) {
            refuse(format!(
                "--size is {size}, and must be from 1 byte to 1024G"
            ));
        }
        if bytes > u32::MAX.into() && !bytes.is_multiple_of(LONG_ELEMENT) {
            refuse("a --size of 4G or more must be a multiple of 1K");
        }
        let round_bytes = nring as u64 * bytes;
        let niter = options.niter.unwrap_or(niter);
        if niter > (u64::MAX / 2) / round_bytes {
            refuse("NRING x NITER x --size is over the limit of 2^63 bytes");
        }
        let length = match options.duration {
            None => Length::Rounds(niter),
            Some(duration) => {
                let default = Duration::from_secs(1).max(duration / DEFAULT_INTERVALS);
                let interval = options.interval.unwrap_or(default);
                if interval < duration / MAX_INTERVALS {
                    refuse(format!(
                        "--duration is over {MAX_INTERVALS} times --interval"
                    ));
                }
                Length::Time { duration, interval }
            }
        };
        // With one body more than there are slots, no slot gets the same body twice running, so
        // bytes left from the last round never pass a check.
        let bodies = if options.fresh { 0 } else { nring as u64 + 1 };
        Self {
            nring,
            size,
            length,
            warm_up: (WARM_UP_BYTES / round_bytes).clamp(3, 64),
            kind: options.buffers.map_or(Kind::Device, Memory::kind),
            fresh: options.fresh,
            check: options.check || options.fresh,
            send: options.send,
            pattern: Pattern { seed: 0, bodies },
            first_message: 0,
        }
    }

    pub fn round_bytes(&self) -> u64 {
        self.nring as u64 * self.size as u64
    }

    /// All rounds, warm-up included, if their number is known.
    pub fn all_rounds(&self) -> Option<u64> {
        match self.length {
            Length::Rounds(niter) => Some(self.warm_up + niter),
            Length::Time { .. } => None,
        }
    }

    /// The number of the message in a slot.
    pub fn message(&self, round: u64, index: usize) -> u64 {
        self.first_message + round * self.nring as u64 + index as u64
    }

    /// Touches a side's buffer of that `index`. A sender's gets the body that it will keep.
    pub fn prepare(&self, sends: bool, index: usize, buffer: &mut [u8]) {
        match sends {
            true => self.pattern.write(index as u64, buffer),
            false => buffer.fill(0),
        }
    }

    /// Makes `buffer` message `number`. A buffer that is resent already has the right body.
    pub fn write(&self, number: u64, buffer: &mut [u8]) {
        match self.fresh {
            true => self.pattern.write(number, buffer),
            false => self.pattern.stamp(number, buffer),
        }
    }

    /// The feed for the warm-up.
    pub fn feed(&self) -> FeedPlan {
        FeedPlan {
            size: self.size,
            kind: self.kind,
            pattern: self.pattern,
            fresh_buffers: self.nring,
            count: Some(self.message(self.warm_up, 0)),
            first: 0,
        }
    }

    /// An armed slot for one message to or from `peer`.
    pub fn slot(&self, peer: Rank, sends: bool) -> Slot {
        let size = self.size as u64;
        let datatype = u32::try_from(size).map_or(LONG_ELEMENT, |_| 1);
        Slot {
            datatype: datatype as u32,
            xmit: sends.into(),
            ..Slot::receive(peer, 0, (size / datatype) as u32)
        }
    }

    /// The most memory that one side needs.
    pub fn side_bytes(&self) -> u64 {
        (self.nring as u64 + 1) * (self.size as u64 + SLOT_OVERHEAD)
    }

    /// Refuses a run whose `sides` on this node would not fit in its memory.
    pub fn check_memory(&self, sides: u64) {
        check_memory(self.side_bytes().saturating_mul(sides), "NRING or --size");
    }
}

/// Refuses a run that needs more memory than this node has, and names what to `lower`.
pub fn check_memory(needed: u64, lower: &str) {
    let available = measure::host::available_memory();
    if needed > available {
        let (needed, available) = (needed >> 20, available >> 20);
        refuse(format!(
            "the run needs {needed} MiB on this node and {available} MiB is available: lower {lower}"
        ));
    }
}
