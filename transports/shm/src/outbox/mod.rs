//! A rank's outbox: the one piece of shared memory that all its peers on the node map.
//!
//! It has a [`Slot`] for each peer, where a queue of frames to that peer begins, and a pool of lines
//! and blocks that all those queues share. A queue is a linked list with one writer and one reader,
//! so a rank that is killed can leave nothing half done that a third rank uses. The outbox also has
//! the bits by which peers say that their own queues to this rank are ready.
#![allow(unsafe_code)]

#[cfg(all(test, loom))]
mod loom_tests;
mod pool;
mod reader;

pub use pool::{Pool, Room, Shortage};
pub use reader::Reader;

use crate::line::Line;
use crate::sync::{AtomicU32, Bytes, Ordering, fence};
use kernel_sim::transport::Header;

/// The most peers that a rank can have on its node.
pub const MAX_PEERS: usize = if cfg!(loom) { 32 } else { 4096 };
/// The most bytes in a frame.
pub const MAX_FRAME_BYTES: usize = 128 << 10;

/// With this many the blocks start in the middle of a page, as a channel's rings do.
const SHARED_LINES: usize = if cfg!(loom) { 1 } else { 2016 };
/// The lines that only one queue uses, which are enough for it to move one frame at a time.
const OWN_LINES: u16 = 2;
/// The sizes of a small and a large block, and how many there are of each.
const BLOCK_BYTES: [usize; 2] = if cfg!(loom) { [64; 2] } else { [512, 8 << 10] };
const BLOCKS: usize = if cfg!(loom) { 1 } else { 128 };
const POOL_BYTES: usize = BLOCKS * (BLOCK_BYTES[0] + BLOCK_BYTES[1]);

/// A frame's first word: its kind, the next frame's line, and its length if the bytes are in the
/// line. It is zero until the frame is written.
#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    /// In place of a length: the body has the bytes' offset in the blocks, and their length.
    const IN_BLOCKS: u8 = 254;
    /// In place of a length: the bytes went through the socket.
    const IN_SOCKET: u8 = 255;

    fn new(kind: u8, next: u16, len: u8) -> Self {
        Self(1 | u32::from(kind) << 1 | u32::from(len) << 8 | u32::from(next) << 16)
    }

    fn kind(self) -> u8 {
        self.0 as u8 >> 1
    }

    fn len(self) -> u8 {
        (self.0 >> 8) as u8
    }

    fn next(self) -> u16 {
        (self.0 >> 16) as u16
    }
}

/// One side's request for a doorbell. Both sides swap the word, so whichever comes second sees all
/// that the other did before.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct Request(AtomicU32);

impl Request {
    /// The caller must then look once more for what it waits for.
    pub fn raise(&self) {
        self.0.swap(1, Ordering::AcqRel);
    }

    /// After publishing work: whether the other side must be woken.
    pub fn take(&self) -> bool {
        self.0.swap(0, Ordering::AcqRel) != 0
    }
}

/// What a rank says as it closes.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct ExitHeader([AtomicU32; 4]);

impl ExitHeader {
    pub fn set(&self, header: Header) {
        let [is_set, words @ ..] = &self.0;
        for (word, value) in words.iter().zip(header) {
            word.store(value, Ordering::Relaxed);
        }
        is_set.store(1, Ordering::Release);
    }

    pub fn get(&self) -> Option<Header> {
        let [is_set, words @ ..] = &self.0;
        let header = || words.each_ref().map(|word| word.load(Ordering::Relaxed));
        (is_set.load(Ordering::Acquire) != 0).then(header)
    }
}

/// What an outbox has for one peer.
#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
pub struct Slot {
    /// The next piece of the owner's half of its split transfers, as sender and as receiver.
    pub claims: [AtomicU32; 2],
    /// How many frames the peer has finished with.
    consumed: AtomicU32,
    /// The owner waits for room in the queue.
    for_room: Request,
    /// The peer waits for frames from an owner that cannot set its ready bit yet.
    pub for_frames: Request,
    /// The peer's answer to the proposal of a private channel.
    pub answer: AtomicU32,
    /// Each side leaves its header in both outboxes, since the other may have only one of them.
    pub owners_exit: ExitHeader,
    pub peers_exit: ExitHeader,
    lines: [Line; OWN_LINES as usize],
}

/// How peers get the owner's attention.
#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
struct Attention {
    is_asleep: AtomicU32,
    /// A bit for each slot: that peer's queue to the owner has new frames.
    ready: [AtomicU32; MAX_PEERS / 32],
}

/// The shared memory. All zeros is an outbox of empty queues.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct Outbox<Slots: ?Sized = [Slot]> {
    lines: [Line; SHARED_LINES],
    blocks: Bytes<POOL_BYTES>,
    attention: Attention,
    slots: Slots,
}

#[cfg(not(loom))]
const _: () = {
    assert!(size_of::<Slot>() == 256);
    assert!(size_of::<Outbox<[Slot; 0]>>() == SHARED_LINES * 64 + POOL_BYTES + 640);
};

impl Outbox {
    /// The size of an outbox for this many peers.
    pub fn size_for(peers: usize) -> usize {
        size_of::<Outbox<[Slot; 0]>>() + peers * size_of::<Slot>()
    }

    /// Whether any of the first `slots` may be ready.
    #[inline]
    pub fn has_ready(&self, slots: usize) -> bool {
        let mut words = self.attention.ready.iter().take(slots.div_ceil(32));
        words.any(|word| word.load(Ordering::Relaxed) != 0)
    }

    /// Clears the bits of the first `slots`, and appends those that were set to `ready`. The owner
    /// is awake from now on.
    pub fn take_ready(&self, slots: usize, ready: &mut Vec<usize>) {
        self.attention.is_asleep.store(0, Ordering::Relaxed);
        let words = self.attention.ready.iter().take(slots.div_ceil(32));
        for (index, word) in words.enumerate() {
            if word.load(Ordering::Relaxed) != 0 {
                // Acquire: the frames that set these bits are visible.
                let mut bits = word.swap(0, Ordering::Acquire);
                while bits != 0 {
                    ready.push(index * 32 + bits.trailing_zeros() as usize);
                    bits &= bits - 1;
                }
            }
        }
    }

    /// Asks for a doorbell with each bit that the next poll misses.
    pub fn announce_sleep(&self) {
        self.attention.is_asleep.store(1, Ordering::Relaxed);
        // With the fence in `set_ready`: the peer sees the flag, or our poll sees its bit.
        fence(Ordering::SeqCst);
    }
}

/// One slot of an outbox, which stays mapped.
#[derive(Clone)]
pub struct SlotRef {
    outbox: SharedOutbox,
    index: usize,
}

impl SlotRef {
    pub fn new(outbox: SharedOutbox, index: usize) -> Option<Self> {
        (index < outbox.slots.len().min(MAX_PEERS)).then_some(Self { outbox, index })
    }

    /// The peer says that its own queue has new frames. Returns whether it must wake the owner.
    ///
    /// No peer lowers the sleep flag, so none that stops here can keep another from ringing.
    pub fn set_ready(&self) -> bool {
        let (attention, bit) = (&self.outbox.attention, 1 << (self.index % 32));
        let was_clear =
            attention.ready[self.index / 32].fetch_or(bit, Ordering::Release) & bit == 0;
        fence(Ordering::SeqCst);
        was_clear && attention.is_asleep.load(Ordering::Relaxed) != 0
    }

    /// A line of the slot's queue. Its own come first, and then the shared ones.
    fn line(&self, number: u16) -> &Line {
        match number.checked_sub(OWN_LINES) {
            None => &self.lines[usize::from(number)],
            Some(shared) => &self.outbox.lines[usize::from(shared)],
        }
    }
}

impl std::ops::Deref for SlotRef {
    type Target = Slot;

    #[inline]
    fn deref(&self) -> &Slot {
        &self.outbox.slots[self.index]
    }
}

#[cfg(loom)]
pub use loom_tests::SharedOutbox;
#[cfg(not(loom))]
pub use mapped::SharedOutbox;

#[cfg(not(loom))]
mod mapped {
    use super::{Outbox, Slot};
    use kernel_sim::memory::Mapping;
    use std::sync::Arc;
    use std::{io, ptr};

    /// An outbox in a mapping.
    #[derive(Clone)]
    pub struct SharedOutbox {
        outbox: *const Outbox,
        _mapping: Arc<Mapping>,
    }

    // SAFETY: the pointer is into the mapping, which moves with it.
    unsafe impl Send for SharedOutbox {}

    impl SharedOutbox {
        pub fn new(file: &std::fs::File) -> io::Result<Self> {
            let _mapping = Arc::new(Mapping::new(file)?);
            let slots = _mapping.size().saturating_sub(Outbox::size_for(0)) / size_of::<Slot>();
            if _mapping.size() != Outbox::size_for(slots) {
                return Err(io::Error::other("an outbox of the wrong size"));
            }
            let start = _mapping.at(0, _mapping.size()).as_ptr().cast::<Slot>();
            // The cast keeps the slice's length, as that of the outbox's last field.
            let outbox = ptr::slice_from_raw_parts(start, slots) as *const Outbox;
            Ok(Self { outbox, _mapping })
        }
    }

    impl std::ops::Deref for SharedOutbox {
        type Target = Outbox;

        #[inline]
        fn deref(&self) -> &Outbox {
            // SAFETY: the mapping is page-aligned and of the right size, any bits are a valid
            // outbox, and every field is an atomic or a cell.
            unsafe { &*self.outbox }
        }
    }
}
