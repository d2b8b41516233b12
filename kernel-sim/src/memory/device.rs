//! The allocator of device memory: extents cut from segments that peers on this node can map.
//!
//! Peers keep a segment mapped, but touch an extent only during a transfer, which holds it. So a
//! freed range is safe to use again. The exceptions never are: an extent that was
//! [abandoned](Extent::abandon) in mid-transfer, and one in a segment of its own.

use super::Source;
use super::free_list::FreeList;
use super::segment::Segment;
use memmap2::MmapMut;
use nix::sys::resource::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// A peer copies device memory straight out, which pays from about this length.
pub const MIN_DEVICE_BYTES: usize = 32 << 10;
/// The first segment's size. Later ones grow with the heap, so that descriptors stay few.
const SEGMENT_BYTES: usize = 64 << 20;
/// Segments that grow reach 2^60 bytes before this, so only `ulimit -f` makes it matter.
const MAX_SEGMENTS: usize = 64;
/// Freed memory keeps up to this many bytes of pages, so that its next user takes no faults.
const MAX_DIRTY_BYTES: usize = 32 << 20;

/// What an extent's owner needs of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    AnyBytes,
    Zeros,
    /// Zeros, in a segment that holds nothing else.
    OwnSegment,
}

/// A segment and its free ranges. It is released when it has neither extents nor dirty ranges.
struct Arena {
    segment: Arc<Segment>,
    /// Whether it is cut into several extents.
    is_pooled: bool,
    extents: usize,
    /// Ranges that have no pages, and so read as zeros.
    clean: FreeList,
    /// Ranges that still have their last owner's pages.
    dirty: FreeList,
}

pub struct Heap {
    /// By the segment's id, so the oldest is filled first.
    arenas: BTreeMap<u32, Arena>,
    /// Every extent's start, by the address of its end, for callers that have only a pointer.
    extents: BTreeMap<usize, (usize, Weak<Extent>)>,
    dirty_bytes: usize,
    /// During a fork, the child's copy of each arena.
    snapshots: Vec<io::Result<MmapMut>>,
}

pub fn heap() -> MutexGuard<'static, Heap> {
    static HEAP: Mutex<Heap> = Mutex::new(Heap::EMPTY);
    HEAP.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Heap {
    const EMPTY: Self = Self {
        arenas: BTreeMap::new(),
        extents: BTreeMap::new(),
        dirty_bytes: 0,
        snapshots: Vec::new(),
    };

    /// Finds `len` bytes, a whole number of pages: their segment, and their offset in it.
    fn allocate(&mut self, len: usize, need: Need) -> io::Result<(Arc<Segment>, usize)> {
        if need == Need::OwnSegment {
            return Ok(self.add(Segment::new(len, true)?, len, false));
        }
        if need == Need::AnyBytes
            && let Some(found) = self.take(len, |arena| &mut arena.dirty)
        {
            self.dirty_bytes -= len;
            return Ok(found);
        }
        let found = self.take(len, |arena| &mut arena.clean).or_else(|| {
            self.trim();
            self.take(len, |arena| &mut arena.clean)
        });
        match found {
            Some(found) => Ok(found),
            None => Ok(self.add(self.next_segment(len)?, len, true)),
        }
    }

    fn take(
        &mut self,
        len: usize,
        list: fn(&mut Arena) -> &mut FreeList,
    ) -> Option<(Arc<Segment>, usize)> {
        self.arenas.values_mut().find_map(|arena| {
            let offset = list(arena).take(len)?;
            arena.extents += 1;
            Some((arena.segment.clone(), offset))
        })
    }

    /// A segment of at least `len` bytes that makes the heap half as large again, if limits allow.
    fn next_segment(&self, len: usize) -> io::Result<Segment> {
        let pooled = || self.arenas.values().filter(|arena| arena.is_pooled);
        if pooled().count() == MAX_SEGMENTS {
            let why = format!(
                "device memory fills its {MAX_SEGMENTS} segments: raise ulimit -f and ulimit -v"
            );
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, why));
        }
        let total: usize = pooled().map(|arena| arena.segment.mapping.size()).sum();
        let file_limit = usize::try_from(getrlimit(Resource::RLIMIT_FSIZE)?.0);
        let mut size = (total / 2).max(SEGMENT_BYTES);
        size = size.min(file_limit.unwrap_or(usize::MAX));
        loop {
            match Segment::new((size - size % page_size::get()).max(len), false) {
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory && size > len => size /= 2,
                result => return result,
            }
        }
    }

    /// Takes in a segment whose first `len` bytes are in use.
    fn add(&mut self, segment: Segment, len: usize, is_pooled: bool) -> (Arc<Segment>, usize) {
        let segment = Arc::new(segment);
        let mut arena = Arena {
            segment: segment.clone(),
            is_pooled,
            extents: 1,
            clean: FreeList::default(),
            dirty: FreeList::default(),
        };
        if len < segment.mapping.size() {
            arena.clean.give(len..segment.mapping.size());
        }
        self.arenas.insert(segment.id(), arena);
        (segment, 0)
    }

    /// Gives the pages of every dirty range back to the system.
    fn trim(&mut self) {
        self.dirty_bytes = 0;
        self.arenas.retain(|_, arena| {
            for range in arena.dirty.take_all() {
                if arena.segment.discard(range.clone()) {
                    arena.clean.give(range);
                }
            }
            arena.extents > 0
        });
    }

    pub fn before_fork(&mut self) {
        self.trim();
        let segments = self.arenas.values().map(|arena| &arena.segment);
        self.snapshots = segments.map(|segment| segment.snapshot()).collect();
    }

    pub fn in_parent(&mut self) {
        self.snapshots.clear();
    }

    /// What the child inherits is ordinary memory from now on, and its own heap starts empty.
    pub fn in_child(&mut self) {
        let inherited = std::mem::replace(self, Self::EMPTY);
        for (arena, snapshot) in inherited.arenas.values().zip(inherited.snapshots) {
            arena.segment.unshare(snapshot);
        }
    }
}

/// One allocation of device memory: whole pages of a segment.
#[derive(Debug)]
pub struct Extent {
    segment: Arc<Segment>,
    offset: usize,
    len: usize,
    need: Need,
    abandoned: AtomicBool,
}

impl Extent {
    /// Allocates `len` bytes of any value, as `malloc` does. Recently freed memory is used again
    /// with no system call and no page fault.
    pub fn unzeroed(len: usize) -> io::Result<Arc<Self>> {
        Self::allocate(len, Need::AnyBytes)
    }

    pub(super) fn allocate(len: usize, need: Need) -> io::Result<Arc<Self>> {
        let len = len.max(1).checked_next_multiple_of(page_size::get());
        let len = len.ok_or(io::ErrorKind::OutOfMemory)?;
        let mut heap = heap();
        let (segment, offset) = heap.allocate(len, need)?;
        let extent = Arc::new(Self {
            segment,
            offset,
            len,
            need,
            abandoned: AtomicBool::new(false),
        });
        let start = extent.start().addr().get();
        (heap.extents).insert(start + len, (start, Arc::downgrade(&extent)));
        Ok(extent)
    }

    /// The segment that holds it.
    pub fn segment(&self) -> &Arc<Segment> {
        &self.segment
    }

    /// Its first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.segment.mapping.at(self.offset, self.len)
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.len
    }

    /// Where `bytes`, which lie inside this extent, begin in its segment.
    pub fn offset_in_segment(&self, bytes: Source) -> usize {
        self.offset + (bytes.as_ptr().addr() - self.start().addr().get())
    }

    /// Says that a peer may touch it after it is freed. Its range is then never used again, and
    /// keeps its pages for as long as anybody maps the segment.
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let is_free = !*self.abandoned.get_mut();
        let stays_dirty = is_free && self.need == Need::AnyBytes && self.len <= MAX_DIRTY_BYTES;
        // This can take long, so it comes before the lock.
        let is_clean = is_free && !stays_dirty && self.segment.discard(self.range());

        let heap = &mut *heap();
        if stays_dirty && heap.dirty_bytes + self.len > MAX_DIRTY_BYTES {
            heap.trim();
        }
        // A forked child's heap does not know the extents that it inherited.
        let Some(arena) = heap.arenas.get_mut(&self.segment.id()) else {
            return;
        };
        heap.extents.remove(&(self.start().addr().get() + self.len));
        arena.extents -= 1;
        if stays_dirty {
            arena.dirty.give(self.range());
            heap.dirty_bytes += self.len;
        } else if arena.extents == 0 && arena.dirty.is_empty() {
            heap.arenas.remove(&self.segment.id());
        } else if is_clean {
            arena.clean.give(self.range());
        }
    }
}

/// The extent that holds all of `bytes`, if they are device memory.
pub fn locate<'a>(bytes: impl Into<Source<'a>>) -> Option<Arc<Extent>> {
    let bytes = bytes.into();
    let wanted = bytes.as_ptr()..bytes.as_ptr().wrapping_add(bytes.len());
    let heap = heap();
    let (_, (start, extent)) = heap.extents.range(wanted.end.addr()..).next()?;
    (*start <= wanted.start.addr()).then(|| extent.upgrade())?
}
