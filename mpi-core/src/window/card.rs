//! Reaching a target on another node by RDMA, when it makes no call.
//!
//! A card's atomics are not atomic against the target's processors. So cards have a guard word of
//! their own, and each side takes its word and then reads the other's, as in Dekker's algorithm. With
//! the guard, an origin works on a copy of the control words and writes its changes back.
#![allow(unsafe_code)]

use super::control::{CARD_GUARD, Control, GUARD, LOCK, ORIGIN_BYTES, STATE_BYTES, origin_at};
use super::region::Region;
use crate::address::Address;
use crate::engine::Mpi;
use kernel_sim::Rank;
use kernel_sim::memory::Sink;
use kernel_sim::transport::RdmaWork;
use nix::sys::uio::RemoteIoVec;
use std::io;
use zerocopy::IntoBytes;

/// A target whose part of a window is exposed.
pub struct Card {
    pub mpi: Mpi,
    pub peer: Rank,
    /// Where it has its control words.
    pub control: usize,
    /// For those, and for its memory.
    pub keys: [u64; 2],
}

impl Card {
    fn perform(&self, key: u64, work: RdmaWork, fetched: Sink) -> io::Result<()> {
        let is_done = self.mpi.endpoint().rdma(self.peer, key, work, fetched);
        is_done
            .then_some(())
            .ok_or(io::ErrorKind::NotConnected.into())
    }

    fn transfer(&self, key: u64, runs: &[RemoteIoVec], ours: Sink, writes: bool) -> io::Result<()> {
        let mut done = 0;
        for runs in runs.chunks(RdmaWork::MAX_RUNS) {
            let part = ours.part(done, runs.iter().map(|it| it.len).sum());
            match writes {
                true => self.perform(key, RdmaWork::Put(runs, part.source()), part.part(0, 0)),
                false => self.perform(key, RdmaWork::Get(runs), part),
            }?;
            done += part.source().len();
        }
        Ok(())
    }

    /// Its [`Copier`](super::batch::Copier).
    pub fn copy(&self, runs: &[RemoteIoVec], ours: Sink, writes: bool) -> io::Result<()> {
        self.transfer(self.keys[1], runs, ours, writes)
    }

    /// Copies parts of its control words, given by offset and length.
    fn copy_words<const N: usize>(
        &self,
        parts: [(usize, usize); N],
        ours: &mut [u32],
        writes: bool,
    ) -> io::Result<()> {
        let runs = parts.map(|(at, len)| RemoteIoVec {
            base: self.control + at,
            len,
        });
        self.transfer(self.keys[0], &runs, ours.as_mut_bytes().into(), writes)
    }

    /// Gives the old value.
    fn swap_guard(&self, values: [u64; 2]) -> io::Result<u64> {
        let (work, mut old) = (
            RdmaWork::CompareSwap(self.control + CARD_GUARD, values),
            0_u64,
        );
        self.perform(self.keys[0], work, old.as_mut_bytes().into())?;
        Ok(old)
    }

    /// Calls `work` with the words that concern `origin`, unless a living rank has the guard.
    pub fn with_guard(
        &self,
        origin: usize,
        is_lost: impl Fn(usize) -> bool,
        work: impl FnOnce(&Control),
    ) -> io::Result<()> {
        let holder = (origin as u64 + 1) * (1 << 32 | 1);
        let old = self.swap_guard([0, holder])?;
        let is_abandoned = || is_lost((old as u32).wrapping_sub(1) as usize);
        if old != 0 && !(is_abandoned() && self.swap_guard([old, holder])? == old) {
            return Ok(());
        }
        let (mut guard, mut words) = ([0], [0; (STATE_BYTES + ORIGIN_BYTES) / 4]);
        self.copy_words([(GUARD, 4)], &mut guard, false)?;
        if guard == [0] {
            let (at, mut copy) = (origin_at(origin), vec![0; origin_at(origin + 1) / 4]);
            self.copy_words([(LOCK, STATE_BYTES), (at, ORIGIN_BYTES)], &mut words, false)?;
            let (state, own) = words.split_at(STATE_BYTES / 4);
            copy[LOCK / 4..][..state.len()].copy_from_slice(state);
            copy[at / 4..].copy_from_slice(own);
            // SAFETY: the copy is left alone until the work is over.
            work(&Control(unsafe {
                Region::lent(Address::of(copy.as_mut_ptr()), 4 * copy.len())
            }));
            let mut changed = [&copy[LOCK / 4..][..1], &copy[at / 4..]].concat();
            self.copy_words([(LOCK, 4), (at, ORIGIN_BYTES)], &mut changed, true)?;
        }
        self.swap_guard([holder, 0]).map(drop)
    }
}
