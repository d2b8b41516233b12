//! The words that guard one rank's part of a window. The ranks of its node map them, so they take
//! its locks by themselves, and other ranks may reach them by a `card`. Nothing here waits.

use super::region::Region;
use super::wire::{Verdict, flag};
use crate::error::Result;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Processors fetch cache lines in pairs.
const APART: usize = 128;

/// How many ranks hold the window's lock shared, or else [`EXCLUSIVE`].
pub const LOCK: usize = 0;
/// Whether a rank is lost, and whether the owner has then freed the window.
const IS_BROKEN: usize = 4;
const IS_CLOSED: usize = 8;
pub const STATE_BYTES: usize = 12;
/// 0, or one more than the rank that is accumulating.
pub const GUARD: usize = APART;
/// The same for a rank on another node, in both halves of a `u64`. Only cards write it.
pub const CARD_GUARD: usize = GUARD + 8;
/// The value that a lost rank has left in that.
const LOST_CARD_GUARD: usize = GUARD + 16;
pub const NONCE: usize = 2 * APART;
const TABLE: usize = NONCE + 8;
/// For each origin, its [turn](Control::turn) and then what its batches have added to [`LOCK`].
const ORIGINS: usize = 3 * APART;
pub const ORIGIN_BYTES: usize = 8;

pub fn origin_at(origin: usize) -> usize {
    ORIGINS + ORIGIN_BYTES * origin
}

const EXCLUSIVE: u32 = 1 << 31;
/// In place of what an origin has added, if it could not have the lock.
const REFUSED: u32 = 2;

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
/// nothing. Every path takes it, which makes all accumulates atomic against each other. Where cards
/// reach a window, it is also needed to change the lock or a turn.
pub struct Guard<'a>(&'a AtomicU32);

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl Control {
    pub fn bytes_for(ranks: usize) -> usize {
        origin_at(ranks)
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

    /// Takes the lock that a batch's `flags` ask for, and says whether the batch may run. Gives
    /// nothing if it must wait for the lock.
    #[inline]
    pub fn enter(&self, origin: usize, flags: u8) -> Option<std::result::Result<(), Verdict>> {
        let held = self.0.word(origin_at(origin) + 4);
        if flags & (flag::SHARED | flag::EXCLUSIVE) != 0 && held.load(Relaxed) == 0 {
            let kind = match flags & flag::SHARED {
                0 => LockType::Exclusive,
                _ => LockType::Shared,
            };
            match self.try_lock(kind) {
                Some(false) => return None,
                taken => held.store(taken.map_or(REFUSED, |_| kind.weight()), Relaxed),
            }
        }
        let may_run = held.load(Relaxed) != REFUSED && self.0.word(IS_CLOSED).load(Relaxed) == 0;
        Some(may_run.then_some(()).ok_or(Verdict::Broken))
    }

    #[inline(always)]
    pub fn try_guard(&self, rank: usize) -> Option<Guard<'_>> {
        let (word, holder) = (self.0.word(GUARD), rank as u32 + 1);
        if word.load(Relaxed) != 0 || self.is_held_by_card() {
            return None;
        }
        word.compare_exchange(0, holder, SeqCst, Relaxed).ok()?;
        let guard = Guard(word);
        // A card takes its word and then reads ours, so at least one of us sees the other.
        (!self.is_held_by_card()).then_some(guard)
    }

    #[inline(always)]
    fn is_held_by_card(&self) -> bool {
        let holder = self.0.word(CARD_GUARD).load(SeqCst);
        holder != 0 && holder != self.0.word(LOST_CARD_GUARD).load(Relaxed)
    }

    /// Lets nobody wait for what `rank` may have held when it was lost.
    pub fn note_loss(&self, rank: usize) {
        let holder = rank as u32 + 1;
        self.set_broken();
        _ = (self.0.word(GUARD)).compare_exchange(holder, 0, AcqRel, Relaxed);
        if self.0.word(CARD_GUARD).load(Relaxed) == holder {
            self.0.word(LOST_CARD_GUARD).store(holder, Relaxed);
        }
    }

    pub fn set_broken(&self) {
        self.0.word(IS_BROKEN).store(1, Relaxed);
    }

    pub fn is_broken(&self) -> bool {
        self.0.word(IS_BROKEN).load(Relaxed) != 0
    }

    /// Refuses all further batches.
    pub fn close(&self, _: &Guard) {
        self.set_broken();
        self.0.word(IS_CLOSED).store(1, Relaxed);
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

    /// The number of the next batch from `origin`, less one while the last is being carried out.
    #[inline]
    pub fn turn(&self, origin: usize) -> u32 {
        self.0.word(origin_at(origin)).load(Acquire)
    }

    /// Runs `work` for a batch of `origin` if it is its turn, and unlocks if its `flags` say so. So
    /// either the target carries a batch out or its origin does, and never both.
    #[inline]
    pub fn take_turn(&self, origin: usize, number: u32, flags: u8, work: impl FnOnce()) -> bool {
        let word = self.0.word(origin_at(origin));
        let is_ours =
            (word.compare_exchange(number, number.wrapping_add(1), AcqRel, Relaxed)).is_ok();
        if is_ours {
            work();
            if flags & flag::UNLOCK != 0
                && let held @ (1 | EXCLUSIVE) = self.0.word(origin_at(origin) + 4).swap(0, Relaxed)
            {
                self.0.word(LOCK).fetch_sub(held, SeqCst);
            }
            word.store(number.wrapping_add(2), Release);
        }
        is_ours
    }
}
