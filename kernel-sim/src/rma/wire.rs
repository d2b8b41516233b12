//! The messages that carry operations and their replies.

use super::Place;
use crate::transport::{Header, Offer};

/// Set in the first word of the headers, and in the ids of the transfers, that belong to an
/// [`Rma`](super::Rma). Whoever shares its port keeps this bit clear.
pub const MARK: u32 = 1 << 31;
/// The most streams to one peer.
pub const MAX_STREAMS: u32 = 1 << 10;
/// An epoch tells an [`Rma`](super::Rma)'s messages from late ones for its last opening.
pub const EPOCHS: u32 = 1 << 7;
/// Every region is shorter than this: 16 GiB, less a byte.
pub const MAX_OFFSET: u64 = (1 << 34) - 1;
/// The most bytes in one operation.
pub const MAX_LEN: usize = 1 << 30;
/// The most requests that one message acknowledges.
pub const MAX_ACKS: usize = (1 << 24) - 1;

/// The kinds of message, with what each has as its argument and its bytes.
///
/// A request may *ask* for a reply, and replies come in order. *Acks* counts the requests that need
/// no other reply, and is shifted up by a byte.
pub mod kind {
    /// Acks; the message.
    pub const SEND: u32 = 0;
    /// Acks, and the last byte if it is an offer; the other bytes.
    pub const PUT: u32 = 1;
    /// The immediate; the bytes.
    pub const PUT_IMMEDIATE: u32 = 2;
    /// The length.
    pub const GET: u32 = 3;
    /// The length, 8; the operand of an addition or the two of a swap, as little-endian `u64`s.
    pub const ATOMIC: u32 = 4;
    /// Acks.
    pub const ACK: u32 = 5;
    /// Acks; then the reply to a get, or to an atomic in little-endian order.
    pub const DATA: u32 = 6;
    /// Nothing; why the streams have failed, as text.
    pub const FAILURE: u32 = 7;
}

/// A header. Its first word holds, from the low bit: the kind (3 bits), whether it asks (1), the top
/// of an offset (2), the region (8), the stream (10), the receiver's epoch (7) and the [`MARK`].
/// Then come the rest of the offset, and the argument.
#[derive(Clone, Copy)]
pub struct Label(pub Header);

impl Label {
    pub fn new(kind: u32, stream: u32, epoch: u32, argument: u32) -> Self {
        Self([kind | stream << 14 | epoch << 24 | MARK, 0, argument])
    }

    pub fn request(self, asks: bool, at: Place) -> Self {
        let offset = (at.offset as u64).min(MAX_OFFSET);
        let bits = u32::from(asks) | ((offset >> 32) as u32) << 1 | u32::from(at.region) << 3;
        Self([self.0[0] | bits << 3, offset as u32, self.0[2]])
    }

    pub fn kind(self) -> u32 {
        self.0[0] & 7
    }

    pub fn asks(self) -> bool {
        self.0[0] & 1 << 3 != 0
    }

    pub fn place(self) -> Place {
        let offset = u64::from(self.0[0] >> 4 & 3) << 32 | u64::from(self.0[1]);
        let (region, offset) = ((self.0[0] >> 6) as u8, offset.try_into().unwrap_or(!0));
        Place { region, offset }
    }

    pub fn stream(self) -> u32 {
        (self.0[0] >> 14) % MAX_STREAMS
    }

    pub fn is_for(self, epoch: u32) -> bool {
        self.0[0] >> 24 == MARK >> 24 | epoch
    }

    pub fn acks(self) -> u32 {
        let has_acks = matches!(self.kind(), kind::SEND | kind::PUT | kind::ACK | kind::DATA);
        if has_acks { self.0[2] >> 8 } else { 0 }
    }

    pub fn argument(self) -> u32 {
        self.0[2]
    }
}

/// A message's bytes.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    Lent(&'a [u8]),
    Offered(Offer),
}

impl Body<'_> {
    /// An offer's length is cut where no operation reaches, so that it cannot overflow.
    pub fn len(self) -> usize {
        match self {
            Self::Lent(bytes) => bytes.len(),
            Self::Offered(offer) => offer.len.min(MAX_LEN as u64 + 1) as usize,
        }
    }
}
