//! The frames that travel on a link's queue pair. Each has a head, and then a body.

use super::credit::Grant;
use kernel_sim::transport::Header;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const HEAD: usize = size_of::<Head>();

/// What a frame's words and body are.
pub mod kind {
    /// The header, and the bytes or the last of them.
    pub const MESSAGE: u8 = 0;
    /// The header, and where the bytes wait.
    pub const OFFER: u8 = 1;
    /// `[ticket, rails]`: the offer has been read, over this many rails.
    pub const DONE: u8 = 2;
    /// `[ticket, low, high]`: send this many bytes of the offer.
    pub const STAGE: u8 = 3;
    /// `[ticket]`, and the next of those bytes.
    pub const CHUNK: u8 = 4;
    /// `[ticket]`: the rest of them cannot be read.
    pub const FAULT: u8 = 5;
    /// Nothing but the credit in its head.
    pub const CREDIT: u8 = 6;
    /// The next bytes of a message that takes several frames.
    pub const PART: u8 = 7;
    /// `[key, low, high]`: write long frames to the ring of blocks at this address.
    pub const RING: u8 = 8;
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Head {
    pub kind: u8,
    blocks: u8,
    receives: U16,
    words: [U32; 3],
}

impl Head {
    #[inline]
    pub fn new(kind: u8, words: Header, grant: Grant) -> Self {
        Self {
            kind,
            blocks: grant.blocks,
            receives: grant.receives.into(),
            words: words.map(U32::new),
        }
    }

    #[inline]
    pub fn words(&self) -> Header {
        self.words.map(U32::get)
    }

    #[inline]
    pub fn grant(&self) -> Grant {
        let (receives, blocks) = (self.receives.get(), self.blocks);
        Grant { receives, blocks }
    }
}

/// The words for a `first` one and a 64-bit `number`.
pub fn split(first: u32, number: u64) -> Header {
    [first, number as u32, (number >> 32) as u32]
}

/// The reverse of [`split`].
pub fn join([first, low, high]: Header) -> (u32, u64) {
    (first, u64::from(high) << 32 | u64::from(low))
}
