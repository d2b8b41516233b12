//! Where a datatype's bytes lie, counted from the first one that is packed.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use std::ptr::from_ref;
use std::sync::Arc;

/// The bytes that a [`Mask`] covers.
pub const WINDOW: usize = Mask::BITS as usize;
/// A bit for each byte of a window, which is set if the byte is data.
pub type Mask = u64;

/// A tree whose size goes with the calls that made the datatype, not with the data.
#[derive(Clone, Default)]
pub struct Layout {
    /// The length when packed.
    pub size: usize,
    /// Its bytes, if they lie in one window in ascending order. Otherwise 0.
    pub(super) mask: Mask,
    pub(super) shape: Shape,
}

#[derive(Clone, Default)]
pub enum Shape {
    /// Bytes side by side.
    #[default]
    Run,
    Repeat(Arc<Repeat>),
    List(Arc<List>),
}

/// An item again and again.
pub struct Repeat {
    pub item: Layout,
    pub count: usize,
    pub places: Places,
}

/// Where the items of an array begin.
pub enum Places {
    /// This many bytes apart.
    Every(isize),
    At(Box<[isize]>),
}

impl Places {
    #[inline(always)]
    pub fn of(&self, index: usize) -> isize {
        match self {
            Self::Every(stride) => stride.wrapping_mul(index as isize),
            Self::At(offsets) => offsets[index],
        }
    }
}

/// Blocks that differ. There may be millions, so each takes few bytes.
pub struct List {
    pub blocks: Box<[Block]>,
    /// For each block, its index in `shapes` unless it is a run. Empty if all are runs.
    kinds: Box<[u32]>,
    shapes: Box<[Layout]>,
}

/// The kind of a block that is a run.
const RUN: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Block {
    pub offset: isize,
    /// Where it ends in the packed stream.
    pub end: usize,
}

/// `count` items, `stride` bytes apart from `offset` on. It is not empty.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub item: &'a Layout,
    pub count: usize,
    pub stride: isize,
    pub offset: isize,
}

impl Part<'_> {
    fn size(self) -> usize {
        self.item.size * self.count
    }

    fn is_run(self) -> bool {
        self.item.is_run() && (self.count == 1 || self.stride == self.item.size as isize)
    }

    fn runs_into(self, next: Self) -> bool {
        let end = self.offset.wrapping_add(self.size() as isize);
        self.is_run() && next.is_run() && end == next.offset
    }

    /// The same for parts that differ only in their offset.
    fn key(self) -> (*const Layout, usize, isize) {
        match self.is_run() {
            true => (std::ptr::null(), self.size(), 0),
            false => (from_ref(self.item), self.count, self.stride),
        }
    }

    fn layout(self) -> Layout {
        self.item.repeat(self.count, self.stride)
    }
}

impl List {
    /// The parts as `len` blocks, which is what they make once touching runs are joined.
    fn new<'a>(parts: impl Iterator<Item = Part<'a>> + Clone, len: usize) -> Self {
        let has_kinds = !parts.clone().all(Part::is_run);
        let mut blocks = Vec::with_capacity(len);
        let mut kinds = Vec::with_capacity(if has_kinds { len } else { 0 });
        let mut shapes = IndexMap::with_hasher(FxBuildHasher);
        let (mut previous, mut end) = (None::<Part>, 0);
        for part in parts {
            end += part.size();
            if previous.replace(part).is_some_and(|it| it.runs_into(part)) {
                let Block { offset, .. } = blocks.pop().expect("the previous part's");
                blocks.push(Block { offset, end });
                continue;
            }
            let offset = part.offset;
            blocks.push(Block { offset, end });
            if !part.is_run() {
                let shape = shapes.entry(part.key());
                kinds.push(shape.index() as u32);
                shape.or_insert_with(|| part.layout());
            } else if has_kinds {
                kinds.push(RUN);
            }
        }
        Self {
            blocks: blocks.into(),
            kinds: kinds.into(),
            shapes: shapes.into_values().collect(),
        }
    }

    #[inline]
    pub fn is_of_runs(&self) -> bool {
        self.kinds.is_empty()
    }

    /// Where block `index` begins in the packed stream.
    #[inline]
    pub fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |it| self.blocks[it].end)
    }

    /// Calls `with` on the layout of block `index`.
    #[inline(always)]
    pub fn with_layout<T>(&self, index: usize, with: impl FnOnce(&Layout) -> T) -> T {
        let run = Layout::run(self.blocks[index].end - self.start(index));
        let kind = self.kinds.get(index).filter(|&&kind| kind != RUN);
        with(kind.map_or(&run, |&kind| &self.shapes[kind as usize]))
    }
}

impl Layout {
    #[inline]
    pub fn run(size: usize) -> Self {
        let mask = if size <= WINDOW { first_bytes(size) } else { 0 };
        let shape = Shape::Run;
        Self { size, mask, shape }
    }

    #[inline]
    pub fn is_run(&self) -> bool {
        matches!(self.shape, Shape::Run)
    }

    pub fn repeat(&self, count: usize, stride: isize) -> Self {
        match &self.shape {
            _ if self.size == 0 || count == 1 => self.clone(),
            Shape::Run if stride == self.size as isize => Self::run(self.size * count),
            // Each copy simply continues the one before.
            Shape::Repeat(inner)
                if let Places::Every(step) = inner.places
                    && step.checked_mul(inner.count as isize) == Some(stride) =>
            {
                inner.item.repeat(inner.count * count, step)
            }
            _ => self.clone().at(count, Places::Every(stride)),
        }
    }

    fn at(self, count: usize, places: Places) -> Self {
        Self {
            size: self.size * count,
            mask: joint_mask((0..count).map(|index| (places.of(index), self.mask))),
            shape: Shape::Repeat(Arc::new(Repeat {
                item: self,
                count,
                places,
            })),
        }
    }

    /// The parts one after another. The first has the offset 0.
    pub fn list<'a>(parts: impl Iterator<Item = Part<'a>> + Clone) -> Self {
        let Some(first) = parts.clone().next() else {
            return Self::default();
        };
        let stride = parts.clone().nth(1).map_or(0, |second| second.offset);
        let (mut count, mut joined, mut size) = (1, 1, first.size());
        let (mut are_alike, mut are_strided, mut previous) = (true, true, first);
        for part in parts.clone().skip(1) {
            are_alike &= part.key() == first.key();
            are_strided &= part.offset.wrapping_sub(previous.offset) == stride;
            joined += usize::from(!previous.runs_into(part));
            (count, size, previous) = (count + 1, size + part.size(), part);
        }
        if are_alike && are_strided {
            return first.layout().repeat(count, stride);
        } else if joined == 1 {
            return Self::run(size);
        } else if are_alike && count < 4 * joined {
            // Runs of one length are copied several times as fast, which beats joining some.
            let mut offsets = Vec::with_capacity(count);
            offsets.extend(parts.map(|part| part.offset));
            return first.layout().at(count, Places::At(offsets.into()));
        }
        let list = List::new(parts, joined);
        let mask_of = |index| list.with_layout(index, |layout| layout.mask);
        let offsets = list.blocks.iter().map(|block| block.offset);
        let mask = joint_mask(offsets.zip((0..joined).map(mask_of)));
        let shape = Shape::List(Arc::new(list));
        Self { size, mask, shape }
    }
}

/// The mask of a window's first `len` bytes.
#[inline(always)]
pub fn first_bytes(len: usize) -> Mask {
    !Mask::MAX.unbounded_shl(len as u32)
}

/// The bytes from a window's start to the end of its data.
#[inline(always)]
pub fn span_of(mask: Mask) -> usize {
    WINDOW - mask.leading_zeros() as usize
}

/// The mask of parts with these offsets and masks, or 0 unless they ascend within one window.
fn joint_mask(mut parts: impl Iterator<Item = (isize, Mask)>) -> Mask {
    let joint = parts.try_fold(0, |joint, (offset, mask)| {
        let free = span_of(joint) as isize..=(WINDOW - span_of(mask)) as isize;
        (mask != 0 && free.contains(&offset)).then(|| joint | mask << offset)
    });
    joint.unwrap_or(0)
}
