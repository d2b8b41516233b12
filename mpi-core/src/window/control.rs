//! The words that guard one rank's part of a window. The ranks of its node map them, so they take
//! its locks by themselves. Nothing here waits.

use super::region::Region;
use crate::error::Result;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Processors fetch cache lines in pairs.
const APART: usize = 128;

/// How many ranks hold the window's lock shared, or else [`EXCLUSIVE`].
const LOCK: usize = 0;
const IS_BROKEN: usize = 4;
/// 0, or one more than the rank that is accumulating.
const GUARD: usize = APART;
pub const NONCE: usize = 2 * APART;
const TABLE: usize = NONCE + 8;
const TURNS: usize = 3 * APART;

const EXCLUSIVE: u32 = 1 << 31;

/// The kind of `MPI_Win_lock`.
#[derive(Clone, Copy, PartialEq)]
pub enum LockType {
    /// Other ranks may hold it so too.
    Shared,
    /// No other rank may hold it.
    Exclusive,
}

impl LockType {
    fn weight(self) -> u32 {
        if self == Self::Shared { 1 } else { EXCLUSIVE }
    }
}

/// Where the owner keeps its list of the window's address ranges.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Table {
    pub address: usize,
    pub count: usize,
}

#[derive(Clone)]
pub struct Control(pub Region);

/// The right to accumulate into a rank's memory, and to use its [`Table`]. Its holder waits for
/// nothing. Every path takes it, which makes all accumulates atomic against each other.
pub struct Guard<'a>(&'a AtomicU32);

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl Control {
    pub fn bytes_for(ranks: usize) -> usize {
        TURNS + 4 * ranks
    }

    pub fn new(ranks: usize) -> Result<Self> {
        let mut bytes = vec![0; Self::bytes_for(ranks)];
        bytes[NONCE..TABLE].copy_from_slice(RandomState::new().hash_one(()).as_bytes());
        let region = Region::allocate(bytes.len())?;
        region.sink().copy_from(&bytes);
        Ok(Self(region))
    }

    /// Takes the window's lock if it is free, and says whether it did. Gives nothing if it is not
    /// free and may never be, since a rank is lost.
    #[inline]
    pub fn try_lock(&self, kind: LockType) -> Option<bool> {
        let most = if kind == LockType::Shared {
            EXCLUSIVE - 1
        } else {
            0
        };
        let take = |held| (held <= most).then(|| held + kind.weight());
        let is_taken = self
            .0
            .word(LOCK)
            .fetch_update(SeqCst, Relaxed, take)
            .is_ok();
        (is_taken || self.0.word(IS_BROKEN).load(Relaxed) == 0).then_some(is_taken)
    }

    #[inline]
    pub fn unlock(&self, kind: LockType) {
        self.0.word(LOCK).fetch_sub(kind.weight(), SeqCst);
    }

    #[inline(always)]
    pub fn try_guard(&self, rank: usize) -> Option<Guard<'_>> {
        let word = self.0.word(GUARD);
        let take = |holder| (holder == 0).then_some(rank as u32 + 1);
        (word.fetch_update(Acquire, Relaxed, take).is_ok()).then(|| Guard(word))
    }

    /// Lets nobody wait for what `rank` may have held when it was lost.
    pub fn note_loss(&self, rank: usize) {
        self.0.word(IS_BROKEN).store(1, Relaxed);
        _ = (self.0.word(GUARD)).compare_exchange(rank as u32 + 1, 0, AcqRel, Relaxed);
    }

    /// Random bytes, by which a rank knows that it has found the owner's process.
    pub fn nonce(&self) -> [u8; 8] {
        let mut nonce = [0; 8];
        self.0.sink().source().part(NONCE, 8).copy_to(&mut nonce);
        nonce
    }

    pub fn table(&self, _: &Guard) -> Table {
        let mut table = Table::default();
        (self.0.sink().source().part(TABLE, size_of::<Table>())).copy_to(table.as_mut_bytes());
        table
    }

    pub fn set_table(&self, table: Table, _: &Guard) {
        (self.0.sink().part(TABLE, size_of::<Table>())).copy_from(table.as_bytes());
    }

    /// The number of the next batch from `origin`, less one while earlier ones are being carried out.
    #[inline]
    pub fn turn(&self, origin: usize) -> u32 {
        self.0.word(TURNS + 4 * origin).load(Acquire)
    }

    /// Runs `work` for the batches of `origin` from `first` to below `end`, if it is their turn. So
    /// either the target carries a batch out or its origin does, and never both.
    #[inline]
    pub fn take_turn(&self, origin: usize, [first, end]: [u32; 2], work: impl FnOnce()) -> bool {
        let word = self.0.word(TURNS + 4 * origin);
        let is_ours = (word.compare_exchange(first, end.wrapping_sub(1), AcqRel, Relaxed)).is_ok();
        if is_ours {
            work();
            word.store(end, Release);
        }
        is_ours
    }
}
