//! The memory that the ranks of one communicator share.
//!
//! Each rank has a part that only it writes: a ring of *posts*, one for each collective;
//! a staging ring for the bytes that do not fit there; and its progress. Collectives are numbered
//! alike on every rank, and a rank runs them one at a time. So ranks that disagree on a count still
//! find each other's posts, and are in step again for the next collective.
//!
//! A line that one core has just read costs it nothing to write, so two ranks that answer each other
//! do best to use the same lines in turn. A board of two has a [`Pair`] for that.
//!
//! Nothing here waits. The caller does, on the conditions that this file gives.

mod words;

use kernel_sim::cpu;
use kernel_sim::memory::{SharedBytes, Sink};
use kernel_sim::transport::Token;
use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;
use words::Words;

/// The most ranks on a board. More are cut into groups.
pub const MAX_RANKS: usize = 16;
pub const STAGING_BYTES: usize = 256 << 10;
/// The bytes that a post holds itself.
pub const INLINE_BYTES: usize = POST_BYTES - WORD;

const WORD: usize = 8;
const LINE: usize = 64;
const POST_BYTES: usize = 2 * LINE;
/// Processors fetch lines in pairs.
const APART: usize = 2 * LINE;
/// How many collectives a rank may be ahead of another.
const POSTS: u64 = 128;
/// A rank that is so far ahead polls a checkpoint, which changes only once in this many.
const CHECKPOINT_EVERY: u64 = 32;
/// A rank that has read so many posts of one rank in a row expects more.
const MIN_STREAK: u32 = 4;
/// How many posts ahead such a rank starts to fetch, and a writer starts to take its lines.
const FETCH_AHEAD: u64 = 12;
const CLAIM_AHEAD: u64 = 4;
/// The staging ring is reused by the sector.
const SECTOR_BYTES: usize = 16 << 10;

/// Where things are in a rank's part.
mod at {
    use super::*;
    /// How many collectives it has finished, and how many steps of the next.
    pub const FINISHED: usize = 0;
    pub const STEPS: usize = 8;
    /// The ranks whose memory it could not map in this collective.
    pub const UNMAPPED: usize = 16;
    /// On the first rank: whether every rank has mapped the board.
    pub const IS_OPEN: usize = 24;
    pub const CHECKPOINT: usize = APART;
    /// See [`Board::ask_to_be_woken`]. This alone is written by the other ranks.
    pub const SLEEPERS: usize = 2 * APART;
    pub const POSTS: usize = 3 * APART;
    pub const STAGING: usize = 20 << 10;
    pub const END: usize = STAGING + STAGING_BYTES;

    /// After the parts of two ranks: a line with two short posts of each, and two rooms.
    pub const SHORT_POSTS: usize = 2 * END;
    pub const ROOMS: usize = SHORT_POSTS + (4 << 10);
}

const _: () = assert!(at::POSTS + POSTS as usize * POST_BYTES <= at::STAGING);

/// The word of sleepers has a bit for each rank, this one, and then a count of wake-ups.
const IS_FENCED: u64 = 1 << MAX_RANKS;
const RANKS: u64 = IS_FENCED - 1;

/// Where the bytes of a post are.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// In the post.
    Inline,
    /// In its room.
    Staged,
    /// They pass through its room, a step at a time.
    Streamed,
    /// In device memory, for which the post has tokens.
    Mapped,
    /// They go as messages.
    Sent,
    /// The rank has met an error.
    Failed,
}

/// What a rank gives to one collective. Its first word has the collective's number and a tag, which
/// is the length of inline blocks or else the kind. Then come either those blocks, or their length,
/// a room and two tokens.
#[derive(Clone, Copy)]
pub struct Post<'a> {
    board: &'a Board,
    start: usize,
    /// Read once, since the line may soon be taken away.
    tag: u8,
}

impl<'a> Post<'a> {
    #[inline(always)]
    fn word(self, index: usize) -> u64 {
        self.board.load(self.start + WORD * index)
    }

    #[inline(always)]
    fn set_word(self, index: usize, value: u64) {
        self.board.store(self.start + WORD * index, value);
    }

    /// The post that is in this place, if it is for this collective.
    #[inline(always)]
    fn existing(self) -> Option<Self> {
        let (first, number) = (self.word(0), self.board.number.get());
        (first >> u8::BITS == number + 1).then_some(Self {
            tag: first as u8,
            ..self
        })
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match usize::from(self.tag).saturating_sub(INLINE_BYTES) {
            0 => Kind::Inline,
            1 => Kind::Staged,
            2 => Kind::Streamed,
            3 => Kind::Mapped,
            4 => Kind::Sent,
            _ => Kind::Failed,
        }
    }

    /// The length of one block.
    #[inline(always)]
    pub fn len(self) -> usize {
        match usize::from(self.tag) {
            len @ ..=INLINE_BYTES => len,
            _ => self.word(1) as usize,
        }
    }

    /// `len` of its bytes from `offset`, if it holds them all.
    #[inline(always)]
    pub fn bytes(self, offset: usize, len: usize) -> Option<Sink<'a>> {
        match self.kind() {
            Kind::Inline => Some(self.inline(offset, len)),
            Kind::Staged => Some(self.staged(offset, len)),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn inline(self, offset: usize, len: usize) -> Sink<'a> {
        (self.board.words.bytes().sink()).part(self.start + WORD + offset, len)
    }

    /// Part of its room.
    #[inline(always)]
    pub fn staged(self, offset: usize, len: usize) -> Sink<'a> {
        (self.board.words.bytes().sink()).part(self.word(2) as usize + offset, len)
    }

    pub fn token(self, index: usize) -> Token {
        [3, 4].map(|word| self.word(word + 2 * index))
    }

    pub fn set_token(self, index: usize, [first, second]: Token) {
        self.set_word(3 + 2 * index, first);
        self.set_word(4 + 2 * index, second);
    }

    #[inline(always)]
    pub fn set_room(self, room: &Room) {
        self.set_word(2, room.start as u64);
    }

    /// Shows it to the other ranks. The caller then wakes the [sleepers](Board::has_sleepers).
    #[inline(always)]
    pub fn publish(self, kind: Kind, len: usize) {
        let mut tag = len;
        if kind != Kind::Inline {
            self.set_word(1, len as u64);
            tag = INLINE_BYTES + kind as usize;
        }
        self.set_word(0, (self.board.number.get() + 1) << u8::BITS | tag as u64);
        self.board.streak.set(0);
    }
}

/// Bytes to stage in, which are free once every rank has finished so many collectives.
pub struct Room {
    start: usize,
    pub free_after: u64,
}

/// What one of two ranks knows of the memory that they use in turn.
struct Pair {
    /// The other rank has finished so many collectives, since it has posted in the next.
    finished: Cell<u64>,
    /// How many it must have finished for each of our short posts to be free.
    short_free_after: [Cell<u64>; 2],
    /// Which rooms this rank holds, and which it got last. A room goes to the reader of its post.
    holds: [Cell<bool>; 2],
    last_room: Cell<usize>,
}

pub struct Board {
    words: Words,
    rank: usize,
    /// The collective that this rank is in.
    number: Cell<u64>,
    checkpoint: Cell<u64>,
    /// The collectives below this are known to have a free post.
    pub free_below: Cell<u64>,
    /// Every rank is known to have finished so many.
    pub all_finished: Cell<u64>,
    /// The first unused byte of the staging ring.
    next_byte: Cell<usize>,
    /// For each sector, how many collectives a rank has finished once it is done with it.
    free_after: [Cell<u64>; STAGING_BYTES / SECTOR_BYTES],
    pair: Option<Pair>,
    /// How many posts this rank has read since its own last one.
    streak: Cell<u32>,
    last_writer: Cell<usize>,
    /// Counts this rank's boards.
    _census: Rc<()>,
}

impl Board {
    pub fn bytes_for(ranks: usize) -> usize {
        match ranks {
            2 => at::ROOMS + 2 * STAGING_BYTES,
            _ => ranks * at::END,
        }
    }

    /// Tells those who have mapped `bytes` that all have. One word decides, so they cannot come
    /// to different views if the first rank dies.
    pub fn open(bytes: &SharedBytes) {
        bytes.atomic(at::IS_OPEN).store(1, Release);
    }

    /// The board in `bytes`, if it has been opened. Its first collective is `number`.
    pub fn join(bytes: SharedBytes, rank: usize, number: u64, census: Rc<()>) -> Option<Self> {
        let pair = (bytes.size() == Self::bytes_for(2)).then(|| Pair {
            finished: Cell::new(0),
            short_free_after: Default::default(),
            holds: [0, 1].map(|room| Cell::new(room == rank)),
            last_room: Cell::new(rank),
        });
        (bytes.atomic(at::IS_OPEN).load(Acquire) == 1).then(|| Self {
            words: Words::new(bytes),
            rank,
            // So that the first collective tells the others where this rank is.
            number: Cell::new(u64::MAX),
            checkpoint: Cell::new(0),
            free_below: Cell::new(number + POSTS),
            all_finished: Cell::new(0),
            next_byte: Cell::new(0),
            free_after: Default::default(),
            pair,
            streak: Cell::new(0),
            last_writer: Cell::new(rank),
            _census: census,
        })
    }

    #[inline(always)]
    fn load(&self, offset: usize) -> u64 {
        self.words.at(offset).load(Acquire)
    }

    #[inline(always)]
    fn store(&self, offset: usize, value: u64) {
        self.words.at(offset).store(value, Release);
    }

    #[inline(always)]
    fn of(&self, rank: usize, field: usize) -> u64 {
        self.load(rank * at::END + field)
    }

    #[inline(always)]
    fn set(&self, field: usize, value: u64) {
        self.store(self.rank * at::END + field, value);
    }

    /// Starts collective `number`. Returns whether the other ranks have been told anything.
    #[inline(always)]
    pub fn enter(&self, number: u64) -> bool {
        // Some collectives do not use the board.
        let has_skipped = self.number.replace(number) != number;
        let must_tell = has_skipped || number >= self.checkpoint.get() + CHECKPOINT_EVERY;
        if must_tell {
            self.checkpoint.set(number);
            self.set(at::CHECKPOINT, number);
            self.set(at::FINISHED, number);
        }
        must_tell
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.number.update(|number| number + 1);
        self.set(at::STEPS, 0);
        self.set(at::FINISHED, self.number.get());
    }

    #[inline(always)]
    pub fn number(&self) -> u64 {
        self.number.get()
    }

    #[inline(always)]
    fn post_start(rank: usize, number: u64) -> usize {
        rank * at::END + at::POSTS + (number % POSTS) as usize * POST_BYTES
    }

    #[inline(always)]
    fn address(&self, rank: usize, ahead: u64) -> *const u8 {
        let start = Self::post_start(rank, self.number.get() + ahead);
        self.words.bytes().source().as_ptr().wrapping_add(start)
    }

    /// The place in `rank`'s ring for this collective. Only [`find`](Self::find) gives its kind.
    #[inline(always)]
    pub fn post(&self, rank: usize) -> Post<'_> {
        let (board, start) = (self, Self::post_start(rank, self.number.get()));
        Post {
            board,
            start,
            tag: 0,
        }
    }

    #[inline(always)]
    fn short_post(&self, rank: usize, index: usize) -> Post<'_> {
        let (board, start) = (self, at::SHORT_POSTS + (2 * rank + index) * 2 * WORD);
        Post {
            board,
            start,
            tag: 0,
        }
    }

    /// A free place for an inline post of `len` bytes, in the line that two ranks share.
    #[inline(always)]
    pub fn take_short_post(&self, len: usize) -> Option<Post<'_>> {
        let pair = self.pair.as_ref().filter(|_| len <= WORD)?;
        let [first, second] = &pair.short_free_after;
        let index = usize::from(second < first);
        let free_after = &pair.short_free_after[index];
        (*free_after <= pair.finished).then(|| {
            free_after.set(self.number.get() + 1);
            self.short_post(self.rank, index)
        })
    }

    /// What `rank` has posted in this collective.
    #[inline(always)]
    pub fn find(&self, rank: usize) -> Option<Post<'_>> {
        if self.pair.is_some() {
            for index in 0..2 {
                if let Some(post) = self.short_post(rank, index).existing() {
                    return Some(post);
                }
            }
        }
        self.post(rank).existing()
    }

    /// Whether this rank has lately done nothing but read the posts of `rank`.
    #[inline(always)]
    pub fn follows(&self, rank: usize) -> bool {
        self.streak.get() >= MIN_STREAK && self.last_writer.get() == rank
    }

    /// Says that this rank reads `post` of `rank`, and is done with it when it leaves.
    #[inline(always)]
    pub fn note_read(&self, rank: usize, post: Post) {
        let is_same = self.last_writer.replace(rank) == rank;
        (self.streak).update(|streak| if is_same { streak.saturating_add(1) } else { 0 });
        if self.follows(rank) {
            cpu::prefetch(self.address(rank, FETCH_AHEAD));
            if post.len() > LINE - WORD {
                cpu::prefetch(self.address(rank, FETCH_AHEAD).wrapping_add(LINE));
            }
        }
        let Some(pair) = &self.pair else { return };
        pair.finished.set(self.number.get());
        if matches!(post.kind(), Kind::Staged | Kind::Streamed)
            && let Some(offset) = (post.word(2) as usize).checked_sub(at::ROOMS)
        {
            pair.last_room.set(offset / STAGING_BYTES);
            pair.holds[offset / STAGING_BYTES].set(true);
        }
    }

    /// Starts to fetch the second line of `rank`'s post, so that it comes with the first.
    #[inline(always)]
    pub fn watch(&self, rank: usize) {
        cpu::prefetch(self.address(rank, 0).wrapping_add(LINE));
    }

    /// Starts to take the lines of a later post with `len` bytes inline.
    #[inline(always)]
    pub fn claim_ahead(&self, len: usize) {
        let start = self.address(self.rank, CLAIM_AHEAD);
        cpu::prefetch_for_write(start);
        if len > LINE - WORD {
            cpu::prefetch_for_write(start.wrapping_add(LINE));
        }
    }

    /// Whether there is a room to [hand over](Self::hand_over_room).
    pub fn holds_room(&self) -> bool {
        (self.pair.as_ref()).is_some_and(|pair| pair.holds.iter().any(Cell::get))
    }

    /// A room that this rank has read, for a post that the other of two will only read.
    #[inline(always)]
    pub fn hand_over_room(&self) -> Option<Room> {
        let pair = self.pair.as_ref()?;
        let last = pair.last_room.get() % 2;
        let room = [last, 1 - last]
            .into_iter()
            .find(|&it| pair.holds[it].take())?;
        let start = at::ROOMS + room * STAGING_BYTES;
        Some(Room {
            start,
            free_after: 0,
        })
    }

    /// As far as `rank` is concerned, the collectives below this have a free post.
    pub fn allows_posts_below(&self, rank: usize) -> u64 {
        self.of(rank, at::CHECKPOINT) + POSTS
    }

    /// Takes `len` bytes of the staging ring, once in a collective.
    #[inline]
    pub fn take_room(&self, len: usize) -> Room {
        let len = len.next_multiple_of(APART);
        let start = Some(self.next_byte.get()).filter(|start| start + len <= STAGING_BYTES);
        let (start, mut free_after) = (start.unwrap_or(0), 0);
        self.next_byte.set(start + len);
        for sector in start / SECTOR_BYTES..(start + len).div_ceil(SECTOR_BYTES) {
            let before = self.free_after[sector].replace(self.number.get() + 1);
            // One that was entered earlier is free from here to its end.
            if sector * SECTOR_BYTES >= start {
                free_after = free_after.max(before);
            }
        }
        let start = self.rank * at::END + at::STAGING + start;
        Room { start, free_after }
    }

    #[inline(always)]
    pub fn finished(&self, rank: usize) -> u64 {
        self.of(rank, at::FINISHED)
    }

    #[inline(always)]
    pub fn set_steps(&self, steps: usize) {
        self.set(at::STEPS, steps as u64);
    }

    /// Whether `rank` has done so many steps of this collective, or has left it. While `rank` is
    /// leaving, the answer can go back to `false` for a moment.
    #[inline(always)]
    pub fn has_done(&self, rank: usize, steps: usize) -> bool {
        let (finished, number) = (self.finished(rank), self.number.get());
        finished > number || (finished == number && self.of(rank, at::STEPS) >= steps as u64)
    }

    /// Says whose memory this rank could not map. It is read after this rank's first step.
    pub fn set_unmapped(&self, ranks: impl Iterator<Item = usize>) {
        let ranks = ranks.fold(0, |all, rank| all | 1 << rank);
        if ranks != 0 {
            self.set(at::UNMAPPED, self.number.get() << MAX_RANKS | ranks);
        }
    }

    /// Whether `rank` could not map the memory of one of `owners`.
    pub fn has_not_mapped(&self, rank: usize, mut owners: Range<usize>) -> bool {
        let word = self.of(rank, at::UNMAPPED);
        word & !RANKS == self.number.get() << MAX_RANKS && owners.any(|it| word >> it & 1 == 1)
    }

    /// After this, either this rank sees a change that `rank` makes, or `rank` wakes it.
    ///
    /// That takes a full barrier on both sides, and the writer's would cost more than a short
    /// collective. So the first sleeper since the last wake-up has the kernel run it for the writer.
    pub fn ask_to_be_woken(&self, rank: usize) {
        let word = self.words.at(rank * at::END + at::SLEEPERS);
        let before = word.fetch_or(1 << self.rank, SeqCst);
        if before & IS_FENCED == 0 && cpu::heavy_barrier() {
            let is_same_sleep = |now: u64| now & !RANKS == before & !RANKS;
            _ = word.fetch_update(AcqRel, Acquire, |it| {
                is_same_sleep(it).then_some(it | IS_FENCED)
            });
        }
    }

    /// After a change: whether any rank must be woken.
    #[inline(always)]
    pub fn has_sleepers(&self) -> bool {
        compiler_fence(SeqCst);
        let word = self.words.at(self.rank * at::END + at::SLEEPERS);
        word.load(Relaxed) & RANKS != 0
    }

    pub fn take_sleepers(&self) -> impl Iterator<Item = usize> {
        let word = self.words.at(self.rank * at::END + at::SLEEPERS);
        let next_sleep = (word.load(Relaxed) | RANKS | IS_FENCED).wrapping_add(1);
        let sleepers = word.swap(next_sleep, SeqCst);
        (0..MAX_RANKS).filter(move |rank| sleepers >> rank & 1 == 1)
    }
}
