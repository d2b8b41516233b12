//! Atomics, and the check of every value that they return.
//!
//! A queue pair takes the words of the other end's source in turn, and nothing else changes them.
//! So each result follows from the last for the same word.

use super::{Queues, Verb};
use crate::error::{Error, Result};
use kernel_sim::queue_pair::Operation;
use kernel_sim::transport::AtomicOp;

/// Every byte of a source begins as this.
pub(super) const FIRST_BYTE: u8 = 0x5a;
pub(super) const FIRST_VALUE: u64 = u64::from_ne_bytes([FIRST_BYTE; 8]);

impl Queues<'_> {
    /// What message `number` does to its word. Either kind adds one to a word of ours.
    #[inline(always)]
    pub(super) fn change(&self, number: u64) -> AtomicOp {
        let current = FIRST_VALUE + (number >> self.layout.words.trailing_zeros());
        match self.trial.verb {
            Verb::CompareSwap => AtomicOp::CompareSwap(current, current + 1),
            _ => AtomicOp::FetchAdd(1),
        }
    }

    pub(super) fn atomic(&self, pair: u32, number: u64) -> Operation {
        let word = self.layout.source(pair, number % self.layout.words);
        Operation::Atomic(word, self.change(number))
    }

    #[inline(never)]
    pub(super) fn check_atomics(&mut self, pair: u32, numbers: std::ops::Range<u64>) -> Result<()> {
        let layout = self.layout;
        for number in numbers {
            let mut bytes = [0; 8];
            self.sink.read(layout.sink(pair, number).offset, &mut bytes);
            let (found, change) = (u64::from_ne_bytes(bytes), self.change(number));
            let word = u64::from(pair) * layout.words + (number & (layout.words - 1));
            let word = &mut self.words[word as usize];
            if let Some(expected) = word.filter(|&it| it != found) {
                return Err(wrong_result(pair, number, found, expected));
            }
            *word = Some(match change {
                AtomicOp::FetchAdd(addend) => found.wrapping_add(addend),
                AtomicOp::CompareSwap(current, new) if current == found => new,
                AtomicOp::CompareSwap(..) => found,
            });
        }
        Ok(())
    }
}

#[cold]
fn wrong_result(pair: u32, number: u64, found: u64, expected: u64) -> Error {
    Error::Local(format!(
        "atomic {number} on queue pair {pair} returned {found:#018x}, and not {expected:#018x}"
    ))
}
