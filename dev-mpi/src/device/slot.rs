//! A slot, and how the device reaches a ring of them.

use crate::{Endpoint, Envelope, Fault, Outcome, Payload};
use kernel_sim::Rank;

/// The most slots in a ring.
pub const MAX_SLOTS: usize = 1 << 20;

/// One request of a ring, laid out as a C program of this word size has it.
///
/// The device sets `tag`, `status`, `bytes` and, last, `done`. It changes nothing else, so
/// clearing `done` repeats the request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct Slot {
    /// On completion: the message's communicator, tag and source rank.
    pub tag: [u32; 3],
    /// The buffer's address. In a [`Ring`](crate::Ring) it only shows which buffer is attached.
    pub userdata: usize,
    /// Elements.
    pub count: u32,
    /// Bytes in each element.
    pub datatype: u32,
    /// The peer's rank. On a receive it may be [`ANY`](crate::ANY).
    pub source: u32,
    /// The tag. On a receive it may be [`ANY`](crate::ANY).
    pub itag: u32,
    /// The communicator.
    pub comm: u32,
    /// On completion: a [`Status`](crate::Status).
    pub status: u32,
    /// Not zero for a send.
    pub xmit: u32,
    /// 1 once the slot is done, which parks it; 0 arms it.
    pub done: u32,
    /// On completion: bytes moved.
    pub bytes: u64,
}

const _: () = {
    use std::mem::offset_of;
    let wide = cfg!(target_pointer_width = "64");
    assert!(size_of::<Slot>() == if wide { 64 } else { 56 });
    assert!(offset_of!(Slot, userdata) == if wide { 16 } else { 12 });
    assert!(offset_of!(Slot, count) == if wide { 24 } else { 16 });
    assert!(offset_of!(Slot, done) == if wide { 52 } else { 44 });
    assert!(offset_of!(Slot, bytes) == if wide { 56 } else { 48 });
};

impl Slot {
    /// The distance between slots in a program's ring, at either word size.
    pub const STRIDE: usize = 64;

    /// A slot that asks for nothing.
    pub fn parked() -> Self {
        Self {
            done: 1,
            ..Self::default()
        }
    }

    /// An armed receive of at most `len` bytes on communicator 0.
    pub fn receive(source: Rank, itag: u32, len: u32) -> Self {
        Self {
            count: len,
            datatype: 1,
            source,
            itag,
            ..Self::default()
        }
    }

    /// An armed send of `len` bytes on communicator 0.
    pub fn send(destination: Rank, itag: u32, len: u32) -> Self {
        Self {
            xmit: 1,
            ..Self::receive(destination, itag, len)
        }
    }

    /// What the slot asks for, unless it is parked.
    #[inline]
    pub fn order(&self) -> Option<Order> {
        (self.done == 0).then(|| Order {
            envelope: Envelope {
                peer: self.source,
                tag: self.itag,
                comm: self.comm,
            },
            len: u64::from(self.count) * u64::from(self.datatype),
            is_send: self.xmit != 0,
        })
    }

    /// Sets the fields that the device sets.
    #[inline]
    pub fn complete(&mut self, outcome: Outcome) {
        let Envelope { peer, tag, comm } = outcome.envelope;
        self.tag = [comm, tag, peer];
        self.status = outcome.status as u32;
        self.bytes = outcome.bytes;
        self.done = 1;
    }
}

/// What an armed slot asks for.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    /// The peer, tag and communicator.
    pub envelope: Envelope,
    /// Bytes to send, or the most to receive.
    pub len: u64,
    /// Whether it is a send.
    pub is_send: bool,
}

/// A ring and its buffers in a caller's memory. This is all that differs between hosts.
pub trait Slots {
    /// Takes the `count` slots at `address` as the ring. On failure the earlier ring stands.
    fn register(&mut self, address: u64, count: usize) -> Result<(), Fault>;

    /// Looks at the ring afresh, as a command begins.
    fn refresh(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// What a slot asks for, unless it is parked.
    fn order(&self, index: usize) -> Option<Order>;

    /// The first `len` bytes of a slot's buffer, if they are at hand. This spares a short message
    /// its request.
    fn peek(&mut self, _index: usize, _len: u64) -> Option<&mut [u8]> {
        None
    }

    /// As [`peek`](Self::peek), for a send, whose buffer may be read-only.
    #[inline(always)]
    fn peek_source(&mut self, index: usize, len: u64) -> Option<&[u8]> {
        self.peek(index, len).map(|bytes| &*bytes)
    }

    /// A slot's buffer, until [`complete`](Self::complete) gives it back.
    fn lend(&mut self, index: usize, order: Order) -> Result<Payload, Fault>;

    /// Whether a send to oneself may be copied aside, so that the endpoint keeps this many
    /// unreceived messages, and this many bytes of its own. If not, the send fails as invalid.
    fn may_keep(&mut self, _messages: u64, _bytes: u64) -> bool {
        true
    }

    /// Marks a slot as done, and gives back its buffer if that was lent. The envelope's peer is
    /// the message's source.
    fn complete(&mut self, index: usize, outcome: Outcome, lent: Option<Payload>);

    /// Says that a command is about to sleep, and so has time for chores.
    fn waits_long(&mut self, _endpoint: &mut Endpoint) {}

    /// Lets the caller see the completed slots, as a command ends.
    fn publish(&mut self) -> Result<(), Fault> {
        Ok(())
    }
}
