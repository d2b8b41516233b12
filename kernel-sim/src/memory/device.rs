//! The allocator of device memory: extents cut from segments that peers on this node can map.
//!
//! Peers keep a segment mapped, but touch an extent only during a transfer, which holds it. So a
//! freed range is safe to use again. The exceptions never are: an extent that was
//! [abandoned](Extent::abandon) in mid-transfer, one in a segment of its own, and one that was
//! made private, whose part of the file a forked child may still map.

use super::Source;
use super::free_list::FreeList;
use super::huge_pages::HugePages;
use super::protections::Protections;
use super::segment::Segment;
use super::snapshot::{Snapshot, unshare};
use super::spans::Spans;
use nix::sys::resource::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

/// A peer copies device memory straight out, which pays from about this length.
pub const MIN_DEVICE_BYTES: usize = 32 << 10;
/// The first segment's size. Later ones grow with the heap, so that descriptors stay few.
const SEGMENT_BYTES: usize = 64 << 20;
/// Segments that grow reach 2^60 bytes before this, so only `ulimit -f` makes it matter.
const MAX_SEGMENTS: usize = 64;
/// A segment is at most one part in this many of the address space, unless one extent needs more.
const ADDRESS_SPACE_PARTS: usize = 32;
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
    /// Ranges that have been made ordinary memory.
    private: FreeList,
    /// During a fork, the child's copy.
    snapshot: Option<Snapshot>,
}

pub struct Heap {
    /// By the segment's id, so the oldest is filled first.
    arenas: BTreeMap<u32, Arena>,
    /// Every extent's start, by the address of its end, for callers that have only a pointer.
    extents: BTreeMap<usize, (usize, Weak<Extent>)>,
    /// The extents that C callers own, by the pointer that they were given.
    pub(super) blocks: BTreeMap<usize, Arc<Extent>>,
    pub(super) huge_pages: HugePages,
    pub(super) protections: Protections,
    /// The bytes of all extents.
    pub(super) used_bytes: usize,
    dirty_bytes: usize,
    segments_made: u32,
    /// Whether it serves the `malloc` of a program that knows nothing of it.
    pub(crate) replaces_malloc: bool,
}

/// All of the allocator's state. Each library in a process has a copy of this crate, and under the
/// [shared heap](crate::shared_heap) they all use that library's allocator.
pub struct Allocator {
    heap: Mutex<Heap>,
    pub(super) spans: Spans,
}

static OWN: Allocator = Allocator {
    heap: Mutex::new(Heap {
        arenas: BTreeMap::new(),
        extents: BTreeMap::new(),
        blocks: BTreeMap::new(),
        huge_pages: HugePages::NONE,
        protections: Protections::NONE,
        used_bytes: 0,
        dirty_bytes: 0,
        segments_made: 0,
        replaces_malloc: false,
    }),
    spans: Spans::new(),
};

impl Allocator {
    pub fn own() -> &'static Self {
        &OWN
    }

    /// The one that this process uses.
    pub fn get() -> &'static Self {
        static CHOSEN: OnceLock<&Allocator> = OnceLock::new();
        CHOSEN.get_or_init(|| super::one_allocator::find().unwrap_or(&OWN))
    }

    pub fn lock(&self) -> MutexGuard<'_, Heap> {
        self.heap.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether the heap of device memory is another library's, and some thread is using it now.
pub fn is_shared_heap_locked() -> bool {
    !std::ptr::eq(Allocator::get(), &OWN) && Allocator::get().heap.try_lock().is_err()
}

pub(super) fn heap() -> MutexGuard<'static, Heap> {
    Allocator::get().lock()
}

impl Heap {
    /// Finds `len` zero bytes, a whole number of pages: their segment, and their offset in it.
    fn allocate(&mut self, len: usize, need: Need) -> io::Result<(Arc<Segment>, usize)> {
        if need == Need::OwnSegment {
            let segment = self.new_segment(len, false)?;
            return Ok(self.add(segment, len, false));
        }
        let found = self.take(len, |arena| &mut arena.clean).or_else(|| {
            self.trim();
            self.take(len, |arena| &mut arena.clean)
        });
        if let Some(found) = found {
            return Ok(found);
        }
        let segment = self.next_segment(len)?;
        Ok(self.add(segment, len, true))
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
    fn next_segment(&mut self, len: usize) -> io::Result<Segment> {
        let pooled = || self.arenas.values().filter(|arena| arena.is_pooled);
        if pooled().count() == MAX_SEGMENTS {
            let why = format!(
                "device memory fills its {MAX_SEGMENTS} segments: raise ulimit -f and ulimit -v"
            );
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, why));
        }
        let total: usize = pooled().map(|arena| arena.segment.mapping.size()).sum();
        let limit = |of| getrlimit(of).map(|(it, _)| usize::try_from(it).unwrap_or(usize::MAX));
        let mut size = (total / 2).max(SEGMENT_BYTES);
        size = size.min(limit(Resource::RLIMIT_FSIZE)?);
        size = size.min(limit(Resource::RLIMIT_AS)? / ADDRESS_SPACE_PARTS);
        loop {
            match self.new_segment((size - size % page_size::get()).max(len), true) {
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory && size > len => size /= 2,
                result => return result,
            }
        }
    }

    fn new_segment(&mut self, len: usize, is_pooled: bool) -> io::Result<Segment> {
        self.segments_made += 1;
        let id = self.segments_made << 1 | u32::from(!is_pooled);
        let mut segment = match self.replaces_malloc && is_pooled {
            true => Segment::for_malloc(id, len)?,
            false => Segment::new(id, len)?,
        };
        if is_pooled {
            let start = segment.mapping.at(0, 0).addr().get();
            segment.listed = Allocator::get().spans.list(start..start + len);
        }
        Ok(segment)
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
            private: FreeList::default(),
            snapshot: None,
        };
        if len < segment.mapping.size() {
            arena.clean.give(len..segment.mapping.size());
        }
        self.arenas.insert(segment.id(), arena);
        (segment, 0)
    }

    /// Gives the pages of every dirty range back to the system.
    pub(super) fn trim(&mut self) {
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

    /// The block that `address` is in.
    pub(super) fn block_around(&self, address: usize) -> Option<&Arc<Extent>> {
        let (_, extent) = self.blocks.range(..=address).next_back()?;
        extent.addresses().contains(&address).then_some(extent)
    }

    /// Makes the block that `address` is in ordinary memory, because it is a stack. A forked child
    /// writes to stacks before its handlers can put the snapshot in place.
    pub(super) fn make_private(&mut self, address: usize) {
        if let Some(extent) = self.block_around(address).cloned()
            && let Some(arena) = self.arenas.get_mut(&extent.segment.id())
            && self.extents.contains_key(&extent.end())
            && extent.segment.make_private(extent.range())
        {
            extent.is_private.store(true, Relaxed);
            // Besides `blocks` and this function, a transfer may hold it, whose peer uses the file.
            match Arc::strong_count(&extent) > 2 {
                true => extent.abandon(),
                false => extent.segment.copy_touched(extent.range()),
            }
            self.protections.apply(extent.addresses(), 0);
            arena.private.give(extent.range());
            self.extents.remove(&extent.end());
        }
    }

    pub fn before_fork(&mut self) {
        let on_the_stack = 0;
        self.make_private((&raw const on_the_stack).addr());
        self.trim();
        for arena in self.arenas.values_mut() {
            let used = arena.clean.gaps(arena.segment.mapping.size());
            // Without its file, a segment is read through the mapping.
            let is_closed = arena.segment.file_if_open().is_none();
            if is_closed {
                (self.protections).apply(arena.segment.addresses(), libc::PROT_READ);
            }
            arena.snapshot = Snapshot::take(&arena.segment, used);
            if is_closed {
                self.protections.apply(arena.segment.addresses(), 0);
            }
        }
    }

    pub fn in_parent(&mut self) {
        (self.arenas.values_mut()).for_each(|arena| arena.snapshot = None);
    }

    /// What the child inherits is ordinary memory from now on, and its own heap starts empty.
    pub fn in_child(&mut self) {
        self.extents.clear();
        (self.huge_pages, self.used_bytes) = (HugePages::NONE, 0);
        for arena in std::mem::take(&mut self.arenas).into_values() {
            let shared = arena.private.gaps(arena.segment.mapping.size());
            unshare(&arena.segment, arena.snapshot, shared, &self.protections);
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
    /// Whether it came with its last owner's pages.
    pub(super) was_dirty: bool,
    abandoned: AtomicBool,
    is_private: AtomicBool,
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
        let is_any = need == Need::AnyBytes;
        let dirty = is_any
            .then(|| heap.take(len, |arena| &mut arena.dirty))
            .flatten();
        let was_dirty = dirty.is_some();
        heap.dirty_bytes -= if was_dirty { len } else { 0 };
        let (segment, offset) = dirty.map_or_else(|| heap.allocate(len, need), Ok)?;
        let extent = Arc::new(Self {
            segment,
            offset,
            len,
            need,
            was_dirty,
            abandoned: AtomicBool::new(false),
            is_private: AtomicBool::new(false),
        });
        heap.used_bytes += len;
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

    pub(super) fn end(&self) -> usize {
        self.start().addr().get() + self.len
    }

    pub(super) fn addresses(&self) -> Range<usize> {
        self.start().addr().get()..self.end()
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.len
    }

    /// Where `bytes`, which lie inside this extent, begin in its segment.
    pub fn offset_in_segment(&self, bytes: Source) -> usize {
        self.offset_of(bytes.as_ptr().addr())
    }

    pub(super) fn offset_of(&self, address: usize) -> usize {
        self.offset + (address - self.start().addr().get())
    }

    /// Says that a peer may touch it after it is freed. Its range is then never used again, and
    /// keeps its pages for as long as anybody maps the segment.
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    /// Keeps its pages in place until it is freed or the result is dropped. Call it before a card
    /// registers them, as the card would go on using pages that were discarded.
    pub fn keep_pages(self: &Arc<Self>) -> Weak<Self> {
        // Another thread may be discarding some now, under this lock.
        let _heap = heap();
        Arc::downgrade(self)
    }

    /// Whether its pages are the file's, and may be taken from it.
    pub(super) fn can_discard(&self) -> bool {
        !self.abandoned.load(Relaxed) && !self.is_private.load(Relaxed)
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if self.segment.is_inherited() {
            // A forked child's heap does not know it.
            self.segment.discard(self.range());
            return;
        }
        if *self.is_private.get_mut() && !*self.abandoned.get_mut() {
            self.segment.discard_private(self.range());
        }
        let is_free = self.can_discard();
        let stays_dirty = is_free && self.need == Need::AnyBytes && self.len <= MAX_DIRTY_BYTES;
        // This can take long, so it comes before the lock.
        let is_clean = is_free && !stays_dirty && self.segment.discard(self.range());

        let heap = &mut *heap();
        if stays_dirty && heap.dirty_bytes + self.len > MAX_DIRTY_BYTES {
            heap.trim();
        }
        heap.extents.remove(&self.end());
        heap.used_bytes -= self.len;
        let arena = heap.arenas.get_mut(&self.segment.id());
        let arena = arena.expect("an arena outlives its extents");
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
