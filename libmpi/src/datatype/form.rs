//! A datatype's type map: its layout, bounds and signature. Every constructor is made of
//! [`Form::repeat`], [`Form::join`] and [`Form::resized`].

use super::layout::Layout;
use crate::error::{Error, Result};
use std::sync::Arc;

/// From a lower bound to an upper one, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    pub lower: isize,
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

    pub fn union(self, other: Self) -> Self {
        let (lower, upper) = (self.lower.min(other.lower), self.upper.max(other.upper));
        Self { lower, upper }
    }

    #[inline]
    pub fn extent(self) -> isize {
        self.upper - self.lower
    }
}

pub fn too_large() -> Error {
    error!(ERR_COUNT, "the data would not fit in the address space")
}

/// The sizes of the basic elements in a packed stream. It repeats without end.
#[derive(Clone)]
enum Signature {
    Uniform(u64),
    /// Stretches of so many bytes and elements.
    Mixed(Arc<[([u64; 2], Signature)]>),
}

const BYTES: usize = 0;
const ELEMENTS: usize = 1;

impl Signature {
    /// Turns an amount of `unit` into the other unit, unless that splits an element.
    fn convert(&self, amount: u64, unit: usize) -> Option<u64> {
        let stretches = match self {
            Self::Uniform(size) if unit == ELEMENTS => return amount.checked_mul(*size),
            Self::Uniform(size) => return amount.is_multiple_of(*size).then(|| amount / size),
            Self::Mixed(stretches) => stretches,
        };
        let period = |unit: usize| stretches.iter().map(|it| it.0[unit]).sum::<u64>();
        let mut result = (amount / period(unit)).checked_mul(period(1 - unit))?;
        let mut rest = amount % period(unit);
        for (length, signature) in stretches.iter() {
            let part = rest.min(length[unit]);
            result += signature.convert(part, unit)?;
            rest -= part;
        }
        Some(result)
    }
}

#[derive(Clone)]
pub struct Form {
    pub layout: Layout,
    pub bounds: Bounds,
    /// The bounds of the bytes themselves.
    pub true_bounds: Bounds,
    alignment: usize,
    signature: Signature,
}

impl Form {
    pub fn basic(size: usize, alignment: usize) -> Self {
        let (lower, upper) = (0, size as isize);
        Self {
            layout: Layout::run(size),
            bounds: Bounds { lower, upper },
            true_bounds: Bounds { lower, upper },
            alignment,
            signature: Signature::Uniform(size.max(1) as u64),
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

    /// How many basic elements `bytes` hold, if they hold whole ones.
    pub fn elements_in(&self, bytes: u64) -> Option<u64> {
        self.signature.convert(bytes, BYTES)
    }

    pub fn bytes_in(&self, elements: u64) -> Option<u64> {
        self.signature.convert(elements, ELEMENTS)
    }

    /// `count` copies, each `stride` bytes after the last.
    pub fn repeat(&self, count: usize, stride: isize) -> Result<Self> {
        if count == 0 {
            return Ok(Self::basic(0, 1));
        }
        let size = (self.size() as isize).checked_mul(count as isize);
        let last = size.and(stride.checked_mul(count as isize - 1));
        let last = last.ok_or_else(too_large)?;
        self.moved(self.layout.repeat(count, stride), last.min(0), last.max(0))
    }

    /// `count` copies side by side.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        self.repeat(count, self.extent())
    }

    pub fn shifted(&self, by: isize) -> Result<Self> {
        let mut layout = self.layout.clone();
        layout.offset = layout.offset.wrapping_add(by);
        self.moved(layout, by, by)
    }

    fn moved(&self, layout: Layout, low: isize, high: isize) -> Result<Self> {
        Ok(Self {
            bounds: self.bounds.spread(low, high)?,
            true_bounds: match layout.size {
                0 => Bounds::default(),
                _ => self.true_bounds.spread(low, high)?,
            },
            layout,
            signature: self.signature.clone(),
            ..*self
        })
    }

    /// The parts one after another. As in MPICH, all of them set the bounds, resized or not.
    pub fn join(parts: Vec<Self>) -> Result<Self> {
        let filled = || parts.iter().filter(|part| part.size() > 0);
        let add = |sum: isize, part: &Self| sum.checked_add(part.size() as isize);
        filled().try_fold(0, add).ok_or_else(too_large)?;
        let checked = |bounds: Option<Bounds>| bounds.unwrap_or_default().spread(0, 0);
        Ok(Self {
            layout: Layout::list(filled().map(|part| &part.layout)),
            bounds: checked(parts.iter().map(|part| part.bounds).reduce(Bounds::union))?,
            true_bounds: checked(filled().map(|it| it.true_bounds).reduce(Bounds::union))?,
            alignment: parts.iter().map(|part| part.alignment).max().unwrap_or(1),
            signature: Self::joint_signature(filled()),
        })
    }

    fn joint_signature<'a>(parts: impl Iterator<Item = &'a Self>) -> Signature {
        let mut stretches: Vec<([u64; 2], Signature)> = Vec::new();
        for part in parts {
            let bytes = part.size() as u64;
            let elements = part
                .elements_in(bytes)
                .expect("a form holds whole elements");
            match (stretches.last_mut(), &part.signature) {
                (Some((last, Signature::Uniform(a))), Signature::Uniform(b)) if a == b => {
                    *last = [last[BYTES] + bytes, last[ELEMENTS] + elements];
                }
                _ => stretches.push(([bytes, elements], part.signature.clone())),
            }
        }
        match stretches.len() {
            0 => Signature::Uniform(1),
            1 => stretches.remove(0).1,
            _ => Signature::Mixed(stretches.into()),
        }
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
