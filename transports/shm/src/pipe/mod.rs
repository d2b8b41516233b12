//! One direction between two ranks, from each end, and the frames that it carries.
//!
//! Frames go through a queue in the sender's outbox, or through a private channel, and never through
//! both at once.

mod inbound;
mod outbound;

pub use inbound::{Inbound, Sender};
pub use outbound::{Outbound, SharedPool, ring_for};

/// The kinds of frame, and what each has in its header and bytes.
pub mod kind {
    /// The caller's header and bytes.
    pub const MESSAGE: u8 = 0;
    /// The caller's header; the offer's length, and then its token.
    pub const OFFER: u8 = 1;
    /// `[offer]`: the receiver took what it wanted by itself.
    pub const TAKEN: u8 = 2;
    /// `[offer, ticket, whether its head is kept]`; a length: asks for that much in chunks.
    pub const STAGE: u8 = 3;
    /// `[ticket, offset low, offset high]`; the bytes.
    pub const CHUNK: u8 = 4;
    /// `[ticket]`: the source faulted, and no more chunks will come.
    pub const FAULTED: u8 = 5;
    /// `[ticket]`: the receiver needs no more chunks.
    pub const CMA_DONE: u8 = 6;
    /// `[offer, first piece]`; the sink's [`Place`](super::Place): asks for help with the copy.
    pub const SPLIT: u8 = 7;
    /// `[piece]`: the sender copied it.
    pub const PUSHED: u8 = 8;
    /// `[piece]`: the receiver copied it.
    pub const PULLED: u8 = 9;
    /// As [`OFFER`], and the next frame is its [`HEAD`], unless there was no room.
    pub const OFFER_WITH_HEAD: u8 = 10;
    /// The front of the last offer, sent before it is asked for.
    pub const HEAD: u8 = 11;
    /// The last frame in the queue or in a private channel: the next is in the other.
    pub const MOVE: u8 = 15;
}

/// Bytes in a segment that the peer has been given: `[segment, offset, length]`. Segment 0 is none.
pub type Place = [u64; 3];

/// A receiver's answers to the proposal of a private channel.
mod answer {
    pub const NONE: u32 = 0;
    pub const ACCEPTED: u32 = 1;
    pub const DECLINED: u32 = 2;
}
