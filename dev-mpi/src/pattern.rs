//! The bytes that the feed sends, and the check of them.
//!
//! Message `n` is made of little-endian 64-bit words. Word `i` is `base(k) + i × STEP`, where
//! `base(k)` is SplitMix64's output for the state `seed + (k + 1) × STEP`. In the first and the
//! last 8 bytes, the *stamps*, `k` is `n`. In the *body* between them it is `n mod bodies`, so
//! that a feed can resend a few buffers and rewrite only their stamps.

use kernel_sim::memory::locate;
use std::ops::Range;

const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
const STAMP: usize = 8;
/// Bytes compared between looks at the result, so that the comparison is vector code.
const BLOCK: usize = 4096;

/// A long message in device memory is made in blocks and copied into place. A copy replaces whole
/// cache lines, where a store would first fetch each from the core that last read it.
const WRITE_WORDS: usize = 4096;

/// The contents of a series of messages. The default, seed 0 and five bodies, is the feed's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub struct Pattern {
    /// Makes one series differ from another.
    pub seed: u64,
    /// How many different bodies take turns. With 0 every message has its own.
    #[default(5)]
    pub bodies: u64,
}

/// The first wrong byte of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("offset {offset}: expected {expected:#04x}, received {received:#04x}")]
pub struct Mismatch {
    /// Where it is.
    pub offset: usize,
    /// What was sent.
    pub expected: u8,
    /// What is there.
    pub received: u8,
}

/// An endless run of words, of which a message has some ranges.
#[derive(Clone, Copy)]
struct Words(u64);

impl Words {
    #[inline]
    fn new(seed: u64, k: u64) -> Self {
        let z = seed.wrapping_add(k.wrapping_add(1).wrapping_mul(STEP));
        let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(z ^ z >> 31)
    }

    #[inline]
    fn word(self, index: usize) -> u64 {
        self.0.wrapping_add((index as u64).wrapping_mul(STEP))
    }

    /// The 8 bytes at any offset.
    #[inline]
    fn at(self, offset: usize) -> [u8; 8] {
        let pair = u128::from(self.word(offset / 8 + 1)) << 64 | u128::from(self.word(offset / 8));
        ((pair >> (offset % 8 * 8)) as u64).to_le_bytes()
    }

    fn first_mismatch(self, message: &[u8], range: Range<usize>) -> Result<(), Mismatch> {
        let mut bytes = range.map(|offset| Mismatch {
            offset,
            expected: self.at(offset)[0],
            received: message[offset],
        });
        bytes
            .find(|it| it.expected != it.received)
            .map_or(Ok(()), Err)
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn fill(into: &mut [[u8; 8]], mut word: u64) {
    for bytes in into {
        *bytes = word.to_le_bytes();
        word = word.wrapping_add(STEP);
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn matches(words: &[[u8; 8]], mut word: u64) -> bool {
    let mut difference = 0;
    for bytes in words {
        difference |= u64::from_le_bytes(*bytes) ^ word;
        word = word.wrapping_add(STEP);
    }
    difference == 0
}

impl Pattern {
    fn body(self, number: u64) -> Words {
        Words::new(self.seed, number.checked_rem(self.bodies).unwrap_or(number))
    }

    /// Writes all of message `number`.
    pub fn write(self, number: u64, message: &mut [u8]) {
        // The bytes after the last whole word are part of the last stamp.
        let is_shared = message.len() > 8 * WRITE_WORDS && locate(&*message).is_some();
        let (words, body) = (message.as_chunks_mut().0, self.body(number));
        if !is_shared {
            fill(words, body.0);
        } else {
            let mut block = [[0; 8]; WRITE_WORDS];
            for (index, into) in words.chunks_mut(WRITE_WORDS).enumerate() {
                fill(&mut block[..into.len()], body.word(index * WRITE_WORDS));
                into.copy_from_slice(&block[..into.len()]);
            }
        }
        self.stamp(number, message);
    }

    /// Turns an earlier message with the same body into message `number`.
    #[inline]
    pub fn stamp(self, number: u64, message: &mut [u8]) {
        let (words, len) = (Words::new(self.seed, number), message.len());
        if len < STAMP {
            return message.copy_from_slice(&words.at(0)[..len]);
        }
        message[..STAMP].copy_from_slice(&words.at(0));
        message[len - STAMP..].copy_from_slice(&words.at(len - STAMP));
    }

    /// Checks both ends of message `number`.
    #[inline]
    pub fn check_stamps(self, number: u64, message: &[u8]) -> Result<(), Mismatch> {
        let words = Words::new(self.seed, number);
        let last = message.len().saturating_sub(STAMP);
        if message.first_chunk() == Some(&words.at(0)) && message[last..] == words.at(last) {
            return Ok(());
        }
        words.first_mismatch(message, 0..STAMP.min(message.len()))?;
        words.first_mismatch(message, last..message.len())
    }

    /// Checks every byte of message `number`.
    pub fn check(self, number: u64, message: &[u8]) -> Result<(), Mismatch> {
        let (body, end) = (self.body(number), message.len().saturating_sub(STAMP));
        let in_body = (STAMP..end).step_by(BLOCK).try_for_each(|start| {
            let block = start..end.min(start + BLOCK);
            let (words, rest) = message[block.clone()].as_chunks();
            match matches(words, body.word(start / 8)) {
                true => body.first_mismatch(message, block.end - rest.len()..block.end),
                false => body.first_mismatch(message, block),
            }
        });
        let mismatches = [self.check_stamps(number, message).err(), in_body.err()];
        let first = mismatches.into_iter().flatten().min_by_key(|it| it.offset);
        first.map_or(Ok(()), Err)
    }
}
