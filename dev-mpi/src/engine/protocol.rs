//! What endpoints say to each other, and the credit that bounds a receiver's memory.
//!
//! A short message goes with its bytes if the sender has credit. Any other goes as an offer, which
//! costs the receiver only an envelope, so unwanted messages never hide a wanted one.

use super::request::Envelope;
use kernel_sim::Rank;
use kernel_sim::transport::Header;
use std::collections::VecDeque;
use std::time::Duration;

/// `[MESSAGE, comm, tag]`. An offer has the sender's number for its request in place of this.
pub const MESSAGE: u32 = 0;
/// `[CREDIT, amount, 0]`: that much of the sender's earlier messages has been received.
pub const CREDIT: u32 = 1;
/// `[GOODBYE, 0, 0]`: the endpoint closes on purpose.
pub const GOODBYE: u32 = 2;
/// `[RECALL, comm, tag]`, and an offer's number in little-endian bytes: the sender wants it back.
pub const RECALL: u32 = 3;
/// `[RECALLED, number, 0]`: no receive will match that offer.
pub const RECALLED: u32 = 4;
/// `[DISCARD, number, 0]`: the sender has heard so.
pub const DISCARD: u32 = 5;
/// `[PROBE, origin, serial]`, and the hops in little-endian bytes: see [`super::deadlock`].
pub const PROBE: u32 = 6;
/// Set in the first word of an active message, whose other bits are its sender's.
pub const ACTIVE: u32 = 1 << 31;

/// Set in an offer's number if the send is short and not synchronous: see [`super::overflow`].
pub const HELD: u32 = 1 << 31;

/// What a message costs besides its bytes: its place in the queue.
pub const OVERHEAD: u32 = 64;
/// The most that one peer's unreceived messages may cost, without a loan.
pub const FULL_CREDIT: u32 = 2 << 20;
/// Credit goes back in lumps of at least this.
pub const CREDIT_LUMP: u32 = FULL_CREDIT / 8;

/// A control message that waits to be sent. The number is the sender's for its request.
#[derive(Clone, Copy)]
pub enum Control {
    Credit,
    Recall(u32),
    Recalled(u32),
    Discard(u32),
    Probe(Probe),
    /// Only connects, so that the peer's end is noticed.
    Watch,
}

#[derive(Clone, Copy)]
pub struct Probe {
    pub origin: Rank,
    /// Tells the origin's probes apart.
    pub serial: u32,
    /// How many ranks have sent it.
    pub hops: u32,
}

#[inline]
pub fn header(first: u32, envelope: Envelope) -> Header {
    [first, envelope.comm, envelope.tag]
}

#[inline]
pub fn envelope(peer: Rank, [_, comm, tag]: Header) -> Envelope {
    Envelope { peer, tag, comm }
}

pub fn is_held(number: u32) -> bool {
    number & HELD != 0
}

/// The credit that a message takes.
#[inline]
pub fn cost(len: usize) -> u32 {
    len as u32 + OVERHEAD
}

/// What this endpoint keeps about another.
#[derive(smart_default::SmartDefault)]
pub struct Peer {
    /// What we may still send with its bytes.
    #[default(FULL_CREDIT)]
    pub credit: u32,
    /// What we have received and not yet given back.
    pub owed: u32,
    /// What its messages that wait for a receive cost.
    pub kept: u32,
    /// The credit that it was given beyond [`FULL_CREDIT`], and has yet to repay.
    pub loan: u32,
    /// How many of its held sends wait in the queue of unexpected messages.
    pub held: u32,
    /// What its held sends that we have buffered cost.
    pub buffered: u64,
    /// Since when we have been waiting without receiving any of its unexpected messages.
    pub stalled_at: Option<Duration>,
    /// The length of the shortest message that must be offered; 0 until the peer is connected,
    /// and once it is lost.
    pub offer_from: usize,
    /// Sends that wait for room, in order.
    pub backlog: VecDeque<u32>,
    pub said_goodbye: bool,
    pub lost: Option<String>,
}

impl Peer {
    #[inline]
    pub fn takes_eagerly(&self, len: u64) -> bool {
        len < self.offer_from as u64 && cost(len as usize) <= self.credit
    }
}
