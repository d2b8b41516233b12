//! An all-to-all of short blocks among many ranks, in two hops (Bruck's algorithm).
//!
//! A block must go some distance up the ring, which has two digits in base √size. Each hop covers
//! one digit, and the blocks that share its value travel as one message.

use super::{Blocks, Team};
use crate::datatype::Data;
use crate::scratch::Scratch;

/// From so many ranks, and up to this length, the messages saved pay for the second hop.
const MIN_RANKS: usize = 32;
const MAX_BLOCK_BYTES: usize = 256;

impl Team {
    /// Only even blocks are known to have one length on every rank, so that all decide alike.
    #[inline(always)]
    pub(super) fn prefers_bruck(&self, blocks: &Blocks) -> bool {
        self.size >= MIN_RANKS
            && matches!(blocks, Blocks::Even(..))
            && blocks.of(0).len() <= MAX_BLOCK_BYTES
    }

    pub(super) async fn alltoall_bruck(&self, outgoing: &Blocks, incoming: &Blocks) {
        let (size, len) = (self.size, incoming.of(0).len());
        let mut scratch = Scratch::new(self.mpi, 3 * size * len);
        let all = Data::of(scratch.bytes());
        let run = |at: usize, count: usize| all.part(at * len..(at + count) * len);
        // Three areas: the blocks by their distance, the messages that leave, and those that arrive.
        let (held, leaving, arriving) = (|distance| run(distance, 1), size, 2 * size);
        for distance in 0..size {
            self.copy(held(distance), outgoing.of(self.above(distance)));
        }
        let base = (size - 1).isqrt() + 1;
        for unit in [1, base] {
            let step = |distance: &usize| distance / unit % base * unit;
            let mut moving = Vec::from_iter((0..size).filter(|distance| step(distance) > 0));
            moving.sort_by_key(step);
            for (at, &distance) in moving.iter().enumerate() {
                run(leaving + at, 1).copy_from(held(distance));
            }
            let messages = || {
                let groups = moving.chunk_by(|a, b| step(a) == step(b));
                groups.scan(0, |end, group| {
                    *end += group.len();
                    Some((step(&group[0]), *end - group.len(), group.len()))
                })
            };
            for (step, at, count) in messages() {
                self.send(self.above(step), run(leaving + at, count));
            }
            for (step, at, count) in messages() {
                self.receive(self.below(step), run(arriving + at, count));
            }
            self.finish().await;
            for (at, &distance) in moving.iter().enumerate() {
                held(distance).copy_from(run(arriving + at, 1));
            }
        }
        for distance in 0..size {
            incoming.of(self.below(distance)).copy_from(held(distance));
        }
    }
}
