//! The bytes on a socket: one greeting, then frames. Numbers are big-endian.

use kernel_sim::transport::Header;
use std::io::{self, Read};
use zerocopy::big_endian::{U32, U64, U128};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// Changes whenever this file's formats do. Addresses carry it too.
pub const VERSION: u32 = 1;

/// The longest message. Above it, a round trip costs less than two more copies.
pub const SEND_LIMIT: usize = 64 << 10;
/// Data shorter than this is copied through a buffer, where it shares a system call.
pub const DIRECT_FROM: u64 = 16 << 10;
/// The most offers to one peer whose transfers have not ended, which bounds what a receiver keeps.
pub const MAX_OFFERS: usize = 1 << 20;

/// What a greeting opens.
pub mod role {
    /// The caller's socket for frames.
    pub const STREAM: u32 = 1;
    /// The caller's socket for keepalive.
    pub const KEEPALIVE: u32 = 2;
    /// The listener's side of a stream.
    pub const ANSWER: u32 = 3;
    /// The listener's side of either socket, when it has no descriptor to keep it with.
    pub const FULL: u32 = 4;
}

/// The first bytes in each direction.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Greeting {
    pub version: U32,
    pub role: U32,
    pub rank: U32,
    pub key: U128,
    /// In an answer: the bytes that its sender had already put on a stream of its own.
    pub earlier: U64,
}

/// A greeting that has not all arrived.
pub struct Awaited {
    key: u128,
    greeting: Greeting,
    len: usize,
}

impl Awaited {
    pub fn new(key: u128) -> Self {
        let (greeting, len) = (Greeting::new_zeroed(), 0);
        Self { key, greeting, len }
    }

    /// Reads the rest and no more. It fails with `InvalidData` if the sender lacks the key.
    pub fn read(&mut self, mut socket: impl Read) -> io::Result<&Greeting> {
        while self.len < size_of::<Greeting>() {
            match socket.read(&mut self.greeting.as_mut_bytes()[self.len..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.len += count,
            }
        }
        if self.greeting.key.get() != self.key || self.greeting.version.get() != VERSION {
            return Err(hostile("a greeting without the job's key"));
        }
        Ok(&self.greeting)
    }
}

/// What a frame is.
pub mod kind {
    /// The words are a message's header, and the body is its bytes.
    pub const MESSAGE: u8 = 1;
    /// The words are an offer's header, and the body is a [`super::Span`] with its length.
    pub const OFFER: u8 = 2;
    /// The body is a [`super::Span`] with the length that is wanted.
    pub const PULL: u8 = 3;
    /// The body is the next bytes of the oldest pull. A pull of no bytes gets one empty frame.
    pub const DATA: u8 = 4;
    /// The source of the oldest pull faulted.
    pub const FAULT: u8 = 5;
}

/// What comes before each body.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Frame {
    pub kind: u8,
    len: [u8; 3],
    words: [U32; 3],
}

pub const FRAME: usize = size_of::<Frame>();
const _: () = assert!(FRAME == 16 && size_of::<Greeting>() == 36 && size_of::<Span>() == 12);

impl Frame {
    pub fn new(kind: u8, header: Header, body_len: usize) -> Self {
        let [_, len @ ..] = (body_len as u32).to_be_bytes();
        let words = header.map(U32::new);
        Self { kind, len, words }
    }

    pub fn body_len(&self) -> usize {
        let [high, middle, low] = self.len;
        u32::from_be_bytes([0, high, middle, low]) as usize
    }

    pub fn header(&self) -> Header {
        self.words.map(U32::get)
    }
}

/// The front of an offered source.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Span {
    pub token: U32,
    pub len: U64,
}

/// The error for bytes that no rank would send.
pub fn hostile(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it sent {what}"))
}

/// The error for a rank, `who`, that has reached its limit of descriptors.
pub fn out_of_descriptors(who: &str) -> io::Error {
    let why = format!("{who} has too many open files: each peer takes two, so raise `ulimit -n`");
    io::Error::new(io::ErrorKind::QuotaExceeded, why)
}
