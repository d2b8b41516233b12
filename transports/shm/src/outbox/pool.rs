//! The writing end of an outbox: its queues, and the lines and blocks that they share.

use super::{BLOCK_BYTES, BLOCKS, MAX_FRAME_BYTES, OWN_LINES, SHARED_LINES};
use super::{SharedOutbox, SlotRef, Word};
use crate::line::INLINE;
use crate::sync::Ordering;
use kernel_sim::transport::Header;
use std::collections::VecDeque;
use zerocopy::IntoBytes;

/// The most that one queue may hold, so that the pool lasts for several peers that do not read.
const QUEUE_FRAMES: usize = 256;
const QUEUE_BYTES: usize = 256 << 10;
/// The most small blocks that one frame takes.
const SMALL_RUN: usize = 8;
/// A queue is busy if it takes this many of the frames of a period.
const BUSY_FRAMES: u32 = 32;
const PERIOD_FRAMES: u32 = 1024;

/// Adjacent blocks of one size.
#[derive(Clone, Copy)]
pub struct Run {
    /// An index into [`BLOCK_BYTES`].
    size: u8,
    first: u8,
    count: u8,
}

impl Run {
    fn mask(self) -> u128 {
        ((1 << self.count) - 1) << self.first
    }

    fn offset(self) -> usize {
        let size = usize::from(self.size);
        size * BLOCKS * BLOCK_BYTES[0] + usize::from(self.first) * BLOCK_BYTES[size]
    }
}

/// Where a frame's bytes go.
#[derive(Clone, Copy)]
pub enum Room {
    Line,
    Blocks(Run),
    /// The caller sends them, after a [`Shortage::Pool`].
    Socket,
}

impl Room {
    /// What it counts against [`QUEUE_BYTES`].
    fn cost(self) -> usize {
        match self {
            Self::Line => 0,
            Self::Blocks(run) => usize::from(run.count) * BLOCK_BYTES[usize::from(run.size)],
            Self::Socket => QUEUE_BYTES,
        }
    }
}

/// Why a frame has no room.
#[derive(Debug, PartialEq)]
pub enum Shortage {
    /// Its own peer has frames to read first.
    Queue,
    /// Other peers have all the blocks.
    Pool,
}

struct Queue {
    slot: SlotRef,
    /// The line for the next frame, which the peer may be polling.
    tail: u16,
    /// A bit for each of its own lines that is free.
    own_lines: u8,
    /// The line and room of each frame that the peer may not have read, oldest first.
    unread: VecDeque<(u16, Room)>,
    unread_cost: usize,
    consumed: u32,
    is_in_use: bool,
    /// The last period in which it had a frame, and how many it had.
    recent: (u32, u32),
}

/// The shared lines and blocks that no frame has. The lowest go first, so few pages are touched.
struct Free {
    lines: Vec<u16>,
    /// The first line that was never used.
    fresh_line: u16,
    blocks: [u128; 2],
}

impl Free {
    fn has_line(&self) -> bool {
        !self.lines.is_empty() || usize::from(self.fresh_line - OWN_LINES) < SHARED_LINES
    }

    fn take_line(&mut self) -> u16 {
        assert!(self.has_line(), "room was checked");
        self.lines.pop().unwrap_or_else(|| {
            self.fresh_line += 1;
            self.fresh_line - 1
        })
    }

    fn find(&self, len: usize) -> Option<Run> {
        let smallest = usize::from(len > SMALL_RUN * BLOCK_BYTES[0]);
        (smallest..2).find_map(|size| {
            let (free, count) = (self.blocks[size], len.div_ceil(BLOCK_BYTES[size]));
            let starts = (1..count).fold(free, |starts, _| starts & starts >> 1);
            (starts != 0).then_some(Run {
                size: size as u8,
                first: starts.trailing_zeros() as u8,
                count: count as u8,
            })
        })
    }
}

impl Queue {
    fn free_oldest(&mut self, free: &mut Free) {
        let (line, room) = self.unread.pop_front().expect("a frame that was sent");
        match line {
            ..OWN_LINES => self.own_lines |= 1 << line,
            _ => free.lines.push(line),
        }
        if let Room::Blocks(run) = room {
            free.blocks[usize::from(run.size)] |= run.mask();
        }
        self.unread_cost -= room.cost();
        self.consumed = self.consumed.wrapping_add(1);
    }

    fn reclaim(&mut self, free: &mut Free) {
        if !self.unread.is_empty() {
            // Acquire: the peer has finished reading all that this count gives back.
            let consumed = self.slot.consumed.load(Ordering::Acquire);
            while self.consumed != consumed {
                self.free_oldest(free);
            }
        }
    }
}

/// An outbox has exactly one. A queue is named by its slot's index.
pub struct Pool {
    outbox: SharedOutbox,
    queues: Vec<Queue>,
    free: Free,
    /// The queues that may have unread frames, in the order in which they are looked at.
    in_use: VecDeque<usize>,
    frames: u32,
    /// The queues that lacked room since the last sleep.
    refused: Vec<usize>,
    lacked_blocks: bool,
    /// The queues that have been busy, for the caller to take.
    pub busy: Vec<usize>,
}

impl Pool {
    pub fn new(outbox: SharedOutbox) -> Self {
        // The owner polls this page, so it must be the first to touch it.
        outbox.attention.is_asleep.store(0, Ordering::Relaxed);
        let free = Free {
            lines: Vec::new(),
            fresh_line: OWN_LINES,
            blocks: [u128::MAX >> (128 - BLOCKS); 2],
        };
        Self {
            outbox,
            queues: Vec::new(),
            free,
            in_use: VecDeque::new(),
            frames: 0,
            refused: Vec::new(),
            lacked_blocks: false,
            busy: Vec::new(),
        }
    }

    /// The slot of a queue, if the outbox has that many.
    pub fn open(&mut self, index: usize) -> Option<SlotRef> {
        while self.queues.len() <= index {
            let slot = SlotRef::new(self.outbox.clone(), self.queues.len())?;
            // Likewise, before the peer hears of the slot.
            slot.consumed.store(0, Ordering::Relaxed);
            self.queues.push(Queue {
                slot,
                tail: 0,
                own_lines: 0b10,
                unread: VecDeque::new(),
                unread_cost: 0,
                consumed: 0,
                is_in_use: false,
                recent: (0, 0),
            });
        }
        Some(self.queues[index].slot.clone())
    }

    /// Takes back the unread frames of a peer that has hung up.
    pub fn close(&mut self, index: usize) {
        if let Some(queue) = self.queues.get_mut(index) {
            (0..queue.unread.len()).for_each(|_| queue.free_oldest(&mut self.free));
        }
    }

    /// Takes back what has been read of `count` queues, in rotation.
    fn reclaim(&mut self, count: usize) {
        for _ in 0..count.min(self.in_use.len()) {
            let index = self.in_use.pop_front().expect("counted");
            let queue = &mut self.queues[index];
            queue.reclaim(&mut self.free);
            queue.is_in_use = !queue.unread.is_empty();
            self.in_use.extend(queue.is_in_use.then_some(index));
        }
    }

    /// Finds room for a frame of `len` bytes, which holds until the next [`push`](Self::push).
    pub fn room(&mut self, index: usize, len: usize) -> Result<Room, Shortage> {
        assert!(len <= MAX_FRAME_BYTES);
        self.queues[index].reclaim(&mut self.free);
        let mut room = self.free_room(index, len);
        if room.is_err() {
            self.reclaim(usize::MAX);
            room = self.free_room(index, len);
        }
        if let Err(shortage) = &room {
            // A full queue may empty before we sleep, and leave the frame waiting for blocks.
            self.lacked_blocks |= len > INLINE && self.free.find(len).is_none();
            if matches!(shortage, Shortage::Queue) && !self.refused.contains(&index) {
                self.refused.push(index);
            }
        }
        room
    }

    fn free_room(&self, index: usize, len: usize) -> Result<Room, Shortage> {
        let queue = &self.queues[index];
        if queue.unread.len() == QUEUE_FRAMES || queue.own_lines == 0 && !self.free.has_line() {
            return Err(Shortage::Queue);
        }
        if len <= INLINE {
            return Ok(Room::Line);
        }
        match self.free.find(len).map(Room::Blocks) {
            Some(room) if queue.unread_cost + room.cost() <= QUEUE_BYTES => Ok(room),
            None if queue.unread_cost == 0 => Err(Shortage::Pool),
            _ => Err(Shortage::Queue),
        }
    }

    /// Writes a frame in the room that was just found for it. `fill` writes the `len` bytes, or none
    /// if they go through the socket, and returns the frame's kind.
    pub fn push(
        &mut self,
        index: usize,
        room: Room,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> u8,
    ) {
        let queue = &mut self.queues[index];
        let next = match queue.own_lines {
            0 => self.free.take_line(),
            own => own.trailing_zeros() as u16,
        };
        queue.own_lines &= queue.own_lines.wrapping_sub(1);
        let line = queue.slot.line(queue.tail);
        // SAFETY: no frame has this line or these blocks, and the peer reads them only once the
        // word is set.
        let (bytes, len): (&mut [u8], _) = unsafe {
            match room {
                Room::Line => (line.body.write(0, len), len as u8),
                Room::Blocks(run) => {
                    let free = &mut self.free.blocks[usize::from(run.size)];
                    assert!(*free & run.mask() == run.mask() && len <= room.cost());
                    *free &= !run.mask();
                    let place = [run.offset() as u32, len as u32];
                    line.body.write(0, 8).copy_from_slice(place.as_bytes());
                    (self.outbox.blocks.write(run.offset(), len), Word::IN_BLOCKS)
                }
                Room::Socket => (&mut [], Word::IN_SOCKET),
            }
        };
        let word = Word::new(fill(bytes), next, len);
        line.set_header(header);
        queue.slot.line(next).word.store(0, Ordering::Relaxed);
        // Release: a peer that sees the word sees the frame, and that the next line is empty.
        line.word.store(word.0, Ordering::Release);

        queue.unread.push_back((queue.tail, room));
        queue.unread_cost += room.cost();
        queue.tail = next;
        self.count_frame(index);
    }

    fn count_frame(&mut self, index: usize) {
        // This keeps the room in use close to what is unread, and so in the cache.
        self.reclaim(2);
        let queue = &mut self.queues[index];
        if !std::mem::replace(&mut queue.is_in_use, true) {
            self.in_use.push_back(index);
        }
        self.frames = self.frames.wrapping_add(1);
        let (period, (last, count)) = (self.frames / PERIOD_FRAMES, queue.recent);
        queue.recent = (period, if last == period { count + 1 } else { 1 });
        if queue.recent.1 == BUSY_FRAMES && !self.busy.contains(&index) {
            self.busy.push(index);
        }
    }

    /// Asks to be woken by each peer whose queue has lacked room since the last call. Returns
    /// whether the pool has lacked blocks too, for which nobody wakes us.
    pub fn announce_sleep(&mut self) -> bool {
        for index in self.refused.drain(..) {
            self.queues[index].slot.for_room.raise();
        }
        std::mem::take(&mut self.lacked_blocks)
    }
}
