//! Temporary buffers, kept for the next call so that it takes no page faults.

use super::Mpi;
use crate::error::Class;
use dev_mpi::{Buffer, Kind};
use kernel_sim::memory::MIN_DEVICE_BYTES;

const MAX_KEPT: usize = 4;
const MAX_KEPT_BYTES: usize = 64 << 20;
const MAX_ROUNDED_BYTES: usize = 1 << 20;

/// Bytes of no particular value, which go back to the pool when dropped.
pub struct Scratch {
    mpi: Mpi,
    buffer: Buffer,
    len: usize,
}

impl Scratch {
    /// Running out of memory ends the job, as peers may be waiting.
    #[inline]
    pub fn new(mpi: Mpi, len: usize) -> Self {
        let suits = |kept: &Buffer| (len..len.saturating_mul(4) + 4096).contains(&kept.len());
        let mut kept = mpi.scratch.borrow_mut();
        let found = kept.iter().rposition(suits);
        let buffer = found.map_or_else(|| allocate(mpi, len), |index| kept.remove(index));
        Self { mpi, buffer, len }
    }

    /// The bytes.
    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.len]
    }
}

#[cold]
fn allocate(mpi: Mpi, len: usize) -> Buffer {
    // A length that grows from call to call then finds its buffer again.
    let len = if len < MAX_ROUNDED_BYTES {
        len.next_power_of_two()
    } else {
        len
    };
    let kind = match len < MIN_DEVICE_BYTES {
        true => Kind::Malloc,
        false => Kind::Device,
    };
    // `ulimit -f` can refuse device memory.
    let buffer = Buffer::new(kind, len.max(64)).or_else(|_| Buffer::new(Kind::Malloc, len));
    buffer.unwrap_or_else(|error| {
        let why = format!("cannot allocate {len} temporary bytes: {error}");
        mpi.fail(Class::NoMem, &why)
    })
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        let mut kept = self.mpi.scratch.borrow_mut();
        if self.buffer.len() <= MAX_KEPT_BYTES {
            if kept.len() == MAX_KEPT {
                kept.remove(0);
            }
            kept.push(std::mem::take(&mut self.buffer));
        }
    }
}
