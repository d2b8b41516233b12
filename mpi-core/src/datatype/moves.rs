//! The loops that copy runs on any processor. See [`super::walk`] for what their callers promise.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use super::layout::{Block, Places};
use crate::address::Address;
use std::ops::Range;

/// The shortest runs are copied so many at a time.
const GROUP: usize = 8;
/// Up to this length, a call to the C library costs more than its copy saves.
const MAX_INLINE_BYTES: usize = 1 << 10;

/// Some whole items of an array, and where they are packed.
pub struct Batch<'a> {
    pub places: &'a Places,
    pub array: Address,
    pub items: Range<usize>,
    /// Where the first of them is packed.
    pub packed: Address,
    /// How far apart they are packed.
    pub step: usize,
}

impl Batch<'_> {
    /// The part of each item that lies at `offset`, and is packed after `skip` bytes of it.
    #[inline(always)]
    pub fn shifted(&self, offset: isize, skip: usize) -> Self {
        Self {
            array: self.array.offset(offset),
            packed: self.packed.offset(skip as isize),
            items: self.items.clone(),
            ..*self
        }
    }

    /// At most `count` items, after the first `skip`.
    #[inline(always)]
    fn part(&self, skip: usize, count: usize) -> Self {
        let start = self.items.start + skip;
        Self {
            items: start..self.items.end.min(start + count),
            packed: self.packed.offset((skip * self.step) as isize),
            ..*self
        }
    }

    #[inline(always)]
    pub fn chunks(&self, count: usize) -> impl Iterator<Item = Self> {
        let skips = (0..self.items.len()).step_by(count);
        skips.map(move |skip| self.part(skip, count))
    }

    /// The first item and the stride, if the items are evenly spaced and are packed side by side.
    #[inline(always)]
    pub fn as_strided(&self, size: usize) -> Option<(Address, isize)> {
        match *self.places {
            Places::Every(stride) if self.step == size => {
                Some((self.array.offset(self.places.of(self.items.start)), stride))
            }
            _ => None,
        }
    }

    /// Calls `copy` with each item, and where it is packed.
    #[inline(always)]
    pub fn each(&self, copy: impl Fn(Address, Address)) {
        let (array, mut packed, step) = (self.array, self.packed, self.step as isize);
        match *self.places {
            Places::Every(stride) => {
                for index in self.items.clone() {
                    copy(array.offset(stride.wrapping_mul(index as isize)), packed);
                    packed = packed.offset(step);
                }
            }
            Places::At(ref offsets) => {
                for &offset in &offsets[self.items.clone()] {
                    copy(array.offset(offset), packed);
                    packed = packed.offset(step);
                }
            }
        }
    }
}

/// The destination, and then the source.
#[inline(always)]
pub fn order<const PACK: bool>(packed: Address, spread: Address) -> (Address, Address) {
    match PACK {
        true => (packed, spread),
        false => (spread, packed),
    }
}

/// Copies items that are runs of `len` bytes, with the widest vectors that the processor has.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+avx512vbmi2", "x86_64+avx2"))]
pub unsafe fn copy_runs<const PACK: bool>(len: usize, batch: &Batch<'_>) {
    // SAFETY: passed on.
    unsafe { copy_by_length::<PACK>(len, batch) }
}

/// A short run is one move, or two that overlap.
#[inline(always)]
unsafe fn copy_by_length<const PACK: bool>(len: usize, batch: &Batch) {
    let count = batch.items.len();
    let grouped = match (batch.as_strided(len), len) {
        (Some(strided), 1) => copy_groups::<PACK, 1>(strided, count, batch.packed),
        (Some(strided), 2) => copy_groups::<PACK, 2>(strided, count, batch.packed),
        (Some(strided), 4) => copy_groups::<PACK, 4>(strided, count, batch.packed),
        (Some(strided), 8) => copy_groups::<PACK, 8>(strided, count, batch.packed),
        _ => 0,
    };
    let batch = batch.part(grouped, count);
    macro_rules! each {
        (|$to:ident, $from:ident| $copy:expr) => {
            batch.each(
                #[inline(always)]
                move |item, packed| {
                    let ($to, $from) = order::<PACK>(packed, item);
                    $copy
                },
            )
        };
    }
    macro_rules! by_length {
        ($($bytes:literal)*) => {$(
            let rest = len.wrapping_sub($bytes);
            if rest == 0 {
                return each!(|to, from| one_move::<$bytes>(to, from, 0));
            } else if rest < $bytes {
                return each!(|to, from| {
                    one_move::<$bytes>(to, from, 0);
                    one_move::<$bytes>(to, from, rest);
                });
            }
        )*};
    }
    by_length!(8 4 16 32 64 2 1);
    if len <= MAX_INLINE_BYTES {
        return each!(|to, from| {
            for at in (0..len - 64).step_by(64) {
                one_move::<64>(to, from, at);
            }
            one_move::<64>(to, from, len - 64);
        });
    }
    each!(|to, from| to.copy_from(from, len));
}

#[inline(always)]
unsafe fn one_move<const LEN: usize>(to: Address, from: Address, at: usize) {
    (to.offset(at as isize)).write(from.offset(at as isize).read::<[u8; LEN]>());
}

/// Copies most of `count` runs so short that a turn of a loop would take longer than each. Returns
/// how many that was.
#[inline(always)]
unsafe fn copy_groups<const PACK: bool, const LEN: usize>(
    (mut first, stride): (Address, isize),
    count: usize,
    mut packed: Address,
) -> usize {
    // Hidden, or the compiler adds the stride again and again, and each move waits for the last.
    let offset = |index: usize| std::hint::black_box(stride.wrapping_mul(index as isize));
    let offsets: [isize; GROUP + 1] = std::array::from_fn(offset);
    for _ in 0..count / GROUP {
        for (index, &offset) in offsets[..GROUP].iter().enumerate() {
            let packed = packed.offset((index * LEN) as isize);
            let (to, from) = order::<PACK>(packed, first.offset(offset));
            one_move::<LEN>(to, from, 0);
        }
        first = first.offset(offsets[GROUP]);
        packed = packed.offset((GROUP * LEN) as isize);
    }
    count - count % GROUP
}

/// Calls `copy` with the destination, source and length of each of an item's `blocks` that lies
/// `within` its packed `stream`, where the first block begins. Returns how many that was.
#[inline(always)]
pub fn each_block<const PACK: bool>(
    blocks: &[Block],
    item: Address,
    stream: Address,
    within: Range<usize>,
    copy: impl Fn(Address, Address, usize),
) -> usize {
    let mut start = within.start;
    for (index, &Block { offset, end }) in blocks.iter().enumerate() {
        if end > within.end {
            return index;
        }
        let (to, from) = order::<PACK>(stream.offset(start as isize), item.offset(offset));
        copy(to, from, end - start);
        start = end;
    }
    blocks.len()
}
