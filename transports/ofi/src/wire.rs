//! What ranks send each other through libfabric: frames, each a [`Head`] and a body.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Of the frames and the control messages.
pub const VERSION: u32 = 1;
pub const HEAD: usize = size_of::<Head>();
/// The longest frame. Above this, `cxi` and `ofi_rxm` need several trips for a message.
pub const FRAME_BYTES: usize = 16 << 10;
/// The most frames that may wait for an acknowledgement from one peer.
pub const WINDOW: usize = 128;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Head {
    /// The receiver's secret. Anybody on the network can send to an endpoint.
    pub key: U64,
    pub from: U32,
    /// Providers match messages in order, but may complete them in any.
    pub sequence: U32,
    /// The low bits of the sequence number that the sender expects next.
    pub acknowledged: U16,
    pub kind: U16,
    pub words: [U32; 3],
}

/// What a frame is. A *ticket* names an offer to its sender.
pub mod kind {
    /// Only acknowledges, and has no sequence number.
    pub const ACKNOWLEDGE: u16 = 0;
    /// A message, or the end of one. The words are its header.
    pub const MESSAGE: u16 = 1;
    /// The next part of a message that is longer than a frame.
    pub const PART: u16 = 2;
    /// The words are its header. The body has its length and its token.
    pub const OFFER: u16 = 3;
    /// The offer with this ticket has been read.
    pub const DONE: u16 = 4;
    /// Asks for an offer in chunks. The words are its ticket, and the length's low and high halves.
    pub const STAGE: u16 = 5;
    /// The next chunk of the oldest offer that was asked for.
    pub const CHUNK: u16 = 6;
    /// That offer's source faulted.
    pub const FAULT: u16 = 7;
}

pub fn broken() -> String {
    "the ofi protocol was broken".into()
}
