//! Walking a datatype's runs of bytes, in a form that can be sent to another rank.

use super::Datatype;
use super::layout::{Layout, Places, Shape};
use std::ops::{ControlFlow, Range};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Runs of one length that are evenly spaced. They ascend, and do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Stride {
    /// Where the first run begins.
    pub offset: i64,
    /// The length of each.
    pub len: u64,
    /// The bytes from the start of one to the start of the next. It is at least `len`.
    pub step: u64,
    /// How many there are. It is at least 1.
    pub count: u64,
}

impl Stride {
    /// A single run.
    #[inline]
    pub fn run(offset: i64, len: u64) -> Self {
        let (step, count) = (len, 1);
        Self {
            offset,
            len,
            step,
            count,
        }
    }

    /// Its length when packed.
    #[inline]
    pub fn bytes(self) -> usize {
        (self.len * self.count) as usize
    }

    /// The bytes from its first to its last, with the gaps.
    #[inline]
    pub fn span(self) -> u64 {
        self.step * (self.count - 1) + self.len
    }

    /// Where each run begins.
    #[inline]
    pub fn offsets(self) -> impl Iterator<Item = i64> {
        (0..self.count).map(move |index| self.offset.wrapping_add_unsigned(index * self.step))
    }
}

impl Datatype {
    /// Visits the bytes in a stretch of an endless array's packed stream, in its order, until
    /// `visit` breaks. Offsets count from the array's address, and single runs that touch are joined.
    pub fn each_stride(
        &self,
        packed: Range<usize>,
        mut visit: impl FnMut(Stride) -> ControlFlow<()>,
    ) {
        if packed.is_empty() || self.size() == 0 {
            return;
        }
        let mut held = None::<Stride>;
        let mut join = |next: Stride| match &mut held {
            Some(run)
                if (run.count, next.count) == (1, 1)
                    && run.offset.wrapping_add_unsigned(run.len) == next.offset =>
            {
                *run = Stride::run(run.offset, run.len + next.len);
                ControlFlow::Continue(())
            }
            _ => (held.replace(next)).map_or(ControlFlow::Continue(()), &mut visit),
        };
        let (places, origin) = (Places::Every(self.extent()), self.form.origin as i64);
        let flow = (self.form.layout).walk_array(&places, origin, packed, &mut join);
        if let (ControlFlow::Continue(()), Some(last)) = (flow, held) {
            _ = visit(last);
        }
    }

    /// The same a run at a time, as its offset and its length.
    pub fn each_run(&self, packed: Range<usize>, mut visit: impl FnMut(isize, usize)) {
        self.each_stride(packed, |stride| {
            (stride.offsets()).for_each(|offset| visit(offset as isize, stride.len as usize));
            ControlFlow::Continue(())
        });
    }
}

impl Layout {
    /// Visits a stretch of the packed stream of an array `at` some offset, whose items have this layout.
    fn walk_array(
        &self,
        places: &Places,
        at: i64,
        packed: Range<usize>,
        visit: &mut impl FnMut(Stride) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (mut index, mut skip) = (packed.start / self.size, packed.start % self.size);
        let mut left = packed.len();
        while left > 0 {
            // A file's offsets are wider than an address on some machines.
            let offset = at.wrapping_add(match *places {
                Places::Every(step) => (step as i64).wrapping_mul(index as i64),
                Places::At(ref offsets) => offsets[index] as i64,
            });
            let (mut count, mut bytes) = (1, left.min(self.size - skip));
            match *places {
                Places::Every(step) if self.is_run() && step == self.size as isize => {
                    return visit(Stride::run(offset.wrapping_add(skip as i64), left as u64));
                }
                Places::Every(step)
                    if self.is_run() && step > self.size as isize && bytes == self.size =>
                {
                    count = left / self.size;
                    bytes *= count;
                    let (len, step, count) = (self.size as u64, step as u64, count as u64);
                    visit(Stride {
                        offset,
                        len,
                        step,
                        count,
                    })?;
                }
                _ => self.walk(offset, skip..skip + bytes, visit)?,
            }
            (index, skip, left) = (index + count, 0, left - bytes);
        }
        ControlFlow::Continue(())
    }

    /// The same within one item.
    #[inline]
    fn walk(
        &self,
        at: i64,
        packed: Range<usize>,
        visit: &mut impl FnMut(Stride) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match &self.shape {
            Shape::Run => visit(Stride::run(
                at.wrapping_add(packed.start as i64),
                packed.len() as u64,
            )),
            Shape::Repeat(it) => it.item.walk_array(&it.places, at, packed, visit),
            Shape::List(list) => {
                let first = list.blocks.partition_point(|it| it.end <= packed.start);
                let blocks = (first..).zip(&list.blocks[first..]);
                for (index, block) in blocks.take_while(|it| list.start(it.0) < packed.end) {
                    let (start, at) = (list.start(index), at.wrapping_add(block.offset as i64));
                    let part = packed.start.max(start) - start..packed.end.min(block.end) - start;
                    list.with_layout(index, |layout| layout.walk(at, part, visit))?;
                }
                ControlFlow::Continue(())
            }
        }
    }
}
