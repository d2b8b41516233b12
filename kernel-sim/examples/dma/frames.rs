//! Frames that arrive whole and in order, over packets that arrive in any order.

use super::hardware::PAYLOAD;
use kernel_sim::transport::Header;
use std::collections::HashMap;

/// A packet starts with its number, and with whether it ends its frame.
const PACKET_HEADER: usize = 5;
const FRAME_HEADER: usize = 7 * size_of::<u32>();

#[derive(Clone, Copy)]
pub enum Kind {
    /// A short message.
    Message,
    /// The sender keeps `len` bytes under `key`.
    Offer,
    /// The receiver wants `len` bytes of the offer `key`, after those that it asked for earlier.
    Pull,
    /// The next bytes of the oldest pull may be put to the counter `key`.
    Ready,
    /// They cannot, since their source has faulted.
    Faulted,
}

pub struct Frame {
    pub kind: Kind,
    pub header: Header,
    pub key: u32,
    pub len: u64,
    pub bytes: Vec<u8>,
}

impl Frame {
    pub fn new(kind: Kind, key: u32, len: u64) -> Self {
        Self {
            kind,
            header: [0; 3],
            key,
            len,
            bytes: Vec::new(),
        }
    }

    fn encode(&self) -> Vec<u8> {
        let [a, b, c] = self.header;
        let (high, low) = ((self.len >> 32) as u32, self.len as u32);
        let words = [self.kind as u32, a, b, c, self.key, high, low];
        [words.map(u32::to_be_bytes).as_flattened(), &self.bytes].concat()
    }

    fn decode(mut encoded: Vec<u8>) -> Self {
        use Kind::*;
        let word = |index: usize| u32::from_be_bytes(encoded.as_chunks().0[index]);
        Self {
            kind: [Message, Offer, Pull, Ready, Faulted][word(0) as usize],
            header: [1, 2, 3].map(word),
            key: word(4),
            len: u64::from(word(5)) << 32 | u64::from(word(6)),
            bytes: encoded.split_off(FRAME_HEADER),
        }
    }
}

/// The frames to and from one peer.
#[derive(Default)]
pub struct Frames {
    sent: u32,
    taken: u32,
    /// The packets that wait for an earlier one, by number.
    early: HashMap<u32, Vec<u8>>,
    partial: Vec<u8>,
}

impl Frames {
    /// Cuts a frame into numbered packets.
    pub fn packets(&mut self, frame: &Frame) -> Vec<Vec<u8>> {
        let encoded = frame.encode();
        let parts = encoded.chunks(PAYLOAD - PACKET_HEADER);
        let last = parts.len() - 1;
        let packet = |(index, part)| {
            let number = self.sent.to_be_bytes();
            self.sent = self.sent.wrapping_add(1);
            [&number[..], &[u8::from(index == last)], part].concat()
        };
        parts.enumerate().map(packet).collect()
    }

    /// Takes a packet, and gives the frames that now are whole.
    pub fn accept(&mut self, packet: Vec<u8>) -> Vec<Frame> {
        let number = u32::from_be_bytes(packet.as_chunks().0[0]);
        self.early.insert(number, packet);
        let mut frames = Vec::new();
        while let Some(packet) = self.early.remove(&self.taken) {
            self.taken = self.taken.wrapping_add(1);
            self.partial.extend(&packet[PACKET_HEADER..]);
            if packet[PACKET_HEADER - 1] != 0 {
                frames.push(Frame::decode(std::mem::take(&mut self.partial)));
            }
        }
        frames
    }
}
