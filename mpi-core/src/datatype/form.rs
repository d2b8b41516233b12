//! A datatype's type map: its layout and bounds. Every constructor is made of
//! [`Form::repeat`], [`Form::join`] and [`Form::resized`].

use super::layout::{Layout, Part};
use crate::error::{Error, Result};

/// From a lower bound to an upper one, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    /// The first byte.
    pub lower: isize,
    /// The byte after the last.
    pub upper: isize,
}

impl Bounds {
    /// The bounds of two copies, moved by `low` and by `high`.
    fn spread(self, low: isize, high: isize) -> Result<Self> {
        let bounds = self
            .lower
            .checked_add(low)
            .zip(self.upper.checked_add(high));
        let fits = |(lower, upper): &(isize, isize)| upper.checked_sub(*lower).is_some();
        let (lower, upper) = bounds.filter(fits).ok_or_else(too_large)?;
        Ok(Self { lower, upper })
    }

    pub(super) fn union(self, other: Self) -> Self {
        let (lower, upper) = (self.lower.min(other.lower), self.upper.max(other.upper));
        Self { lower, upper }
    }

    /// The distance between them.
    #[inline]
    pub fn extent(self) -> isize {
        self.upper - self.lower
    }
}

pub fn too_large() -> Error {
    error!(Count, "the data would not fit in the address space")
}

#[derive(Clone)]
pub struct Form {
    pub layout: Layout,
    /// Where the first byte to be packed lies.
    pub origin: isize,
    pub bounds: Bounds,
    /// The bounds of the bytes themselves.
    pub true_bounds: Bounds,
    alignment: usize,
    /// How many basic elements it has.
    pub elements: usize,
    /// The size of the first of them.
    pub first_size: usize,
}

impl Form {
    pub fn basic(size: usize, alignment: usize) -> Self {
        let (lower, upper) = (0, size as isize);
        Self {
            layout: Layout::run(size),
            bounds: Bounds { lower, upper },
            true_bounds: Bounds { lower, upper },
            alignment,
            origin: 0,
            elements: size.min(1),
            first_size: size,
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.layout.size
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.bounds.extent()
    }

    /// `count` copies, each `stride` bytes after the last.
    pub fn repeat(&self, count: usize, stride: isize) -> Result<Self> {
        if count == 0 {
            return Ok(Self::basic(0, 1));
        }
        let (bounds, true_bounds) = self.bounds_of(count, stride, 0)?;
        Ok(Self {
            layout: self.layout.repeat(count, stride),
            bounds,
            true_bounds: true_bounds.unwrap_or_default(),
            elements: self.elements * count,
            ..*self
        })
    }

    /// `count` copies side by side.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        self.repeat(count, self.extent())
    }

    /// The bounds of at least one copy from `at` on, and their true bounds if they have any bytes.
    fn bounds_of(
        &self,
        count: usize,
        stride: isize,
        at: isize,
    ) -> Result<(Bounds, Option<Bounds>)> {
        let size = (self.size() as isize).checked_mul(count as isize);
        let last = size.and(stride.checked_mul(count as isize - 1));
        let last = last.ok_or_else(too_large)?;
        let spread = |one: Bounds| one.spread(last.min(0), last.max(0))?.spread(at, at);
        let true_bounds = (self.size() > 0).then(|| spread(self.true_bounds));
        Ok((spread(self.bounds)?, true_bounds.transpose()?))
    }

    /// Blocks one after another. Each is a form, a count of at least 1 and a displacement. As in
    /// MPICH, all of them set the bounds, resized or not.
    ///
    /// There may be millions, so it goes through them a few times and keeps no copy.
    pub fn join<'a>(
        blocks: impl Iterator<Item = (&'a Self, usize, isize)> + Clone,
    ) -> Result<Self> {
        let (mut bounds, mut true_bounds) = (None, None);
        let (mut size, mut elements, mut alignment) = (0_isize, 0, 1);
        let widen = |all: Option<Bounds>, more| all.into_iter().chain(more).reduce(Bounds::union);
        for (of, count, at) in blocks.clone() {
            let (outer, inner) = of.bounds_of(count, of.extent(), at)?;
            (bounds, true_bounds) = (widen(bounds, Some(outer)), widen(true_bounds, inner));
            size = (size.checked_add((of.size() * count) as isize)).ok_or_else(too_large)?;
            elements += of.elements * count;
            alignment = of.alignment.max(alignment);
        }
        let filled = blocks.filter(|(of, ..)| of.size() > 0);
        let first = filled.clone().next();
        let origin = first.map_or(0, |(of, _, at)| of.origin + at);
        let parts = filled.map(|(of, count, at)| Part {
            item: &of.layout,
            count,
            stride: of.extent(),
            offset: of.origin + at - origin,
        });
        Ok(Self {
            bounds: bounds.unwrap_or_default().spread(0, 0)?,
            true_bounds: true_bounds.unwrap_or_default().spread(0, 0)?,
            layout: Layout::list(parts),
            origin,
            alignment,
            elements,
            first_size: first.map_or(0, |(of, ..)| of.first_size),
        })
    }

    pub fn shifted(&self, by: isize) -> Result<Self> {
        Self::join([(self, 1, by)].into_iter())
    }

    /// With the padding that a C compiler puts at the end of a struct.
    pub fn padded(mut self) -> Result<Self> {
        let alignment = self.alignment as isize;
        let excess = self.extent() % alignment;
        if excess != 0 {
            self.bounds = self.bounds.spread(0, alignment - excess)?;
        }
        Ok(self)
    }

    /// No copies, with the bounds that MPICH gives them: those of one copy, less its extent.
    pub fn none(&self) -> Self {
        let mut bounds = self.bounds;
        match self.extent() {
            0.. => bounds.upper = bounds.lower,
            extent => bounds.lower = bounds.lower.saturating_sub(extent),
        }
        Self {
            bounds,
            alignment: self.alignment,
            ..Self::basic(0, 1)
        }
    }

    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self> {
        let upper = lower.checked_add(extent).ok_or_else(too_large)?;
        Ok(Self {
            bounds: Bounds { lower, upper },
            ..self.clone()
        })
    }
}
