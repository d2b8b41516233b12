//! An all-to-all of short blocks among many ranks, in two hops (Bruck's algorithm).
//!
//! A block must go some distance up the ring, which has two digits in base √size. Each hop covers
//! one digit, and the blocks that share its value travel as one message.

use super::{AnyBlock, Team};
use crate::datatype::Data;
use crate::engine::Scratch;

impl Team {
    pub(super) async fn alltoall_bruck<'a>(
        &self,
        outgoing: AnyBlock<'_, 'a>,
        incoming: AnyBlock<'_, 'a>,
    ) {
        let (size, len) = (self.size, incoming(0).len());
        let mut scratch = Scratch::new(self.mpi, 3 * size * len);
        let all = Data::of(scratch.bytes());
        let run = |at: usize, count: usize| all.part(at * len..(at + count) * len);
        // Three areas: the blocks by their distance, the messages that leave, and those that arrive.
        let (held, leaving, arriving) = (|distance| run(distance, 1), size, 2 * size);
        for distance in 0..size {
            self.copy(held(distance), outgoing(self.above(distance)));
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
            incoming(self.below(distance)).copy_from(held(distance));
        }
    }
}
