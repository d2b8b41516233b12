//! Where a datatype's bytes lie, and copying between there and a packed stream.
//!
//! Every `unsafe fn` here asks the same of its caller: that the elements and the packed bytes which
//! it names exist, and that the destination can be written.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use crate::ffi::Address;
use std::ops::Range;
use std::sync::Arc;

/// From so many items, a list is copied part by part and not item by item.
const MIN_BATCH: usize = 4;
/// So many items stay in the nearest cache until their last part is copied.
const MAX_BATCH: usize = 64;
/// The shortest runs are copied so many at a time.
const GROUP: usize = 8;

/// A tree whose size goes with the calls that made the datatype, not with the data.
#[derive(Clone, Default)]
pub struct Layout {
    /// Added to every address below.
    pub offset: isize,
    /// The length when packed.
    pub size: usize,
    shape: Shape,
}

#[derive(Clone, Default)]
enum Shape {
    /// Bytes side by side.
    #[default]
    Run,
    /// An item again and again.
    Repeat(Arc<Layout>, Places),
    /// Parts, each with its place in the packed stream.
    List(Arc<[(usize, Layout)]>),
}

/// Where the items of an array begin.
#[derive(Clone)]
pub enum Places {
    /// This many bytes apart.
    Every(isize),
    At(Arc<[isize]>),
}

impl Places {
    #[inline(always)]
    fn of(&self, index: usize) -> isize {
        match self {
            Self::Every(stride) => stride.wrapping_mul(index as isize),
            Self::At(offsets) => offsets[index],
        }
    }
}

impl Layout {
    pub fn run(size: usize) -> Self {
        Self {
            size,
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_run(&self) -> bool {
        matches!(self.shape, Shape::Run)
    }

    /// Whether it is an array of runs of at most 8 bytes.
    pub fn is_of_single_numbers(&self) -> bool {
        match &self.shape {
            Shape::Run => self.size <= 8,
            Shape::Repeat(item, _) => item.is_of_single_numbers(),
            Shape::List(_) => false,
        }
    }

    pub fn repeat(&self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        // Whether each copy simply continues the one before.
        let continues = match &self.shape {
            Shape::Repeat(item, Places::Every(step)) => {
                step.checked_mul((self.size / item.size) as isize) == Some(stride)
            }
            _ => self.is_run() && stride == self.size as isize,
        };
        match size {
            0 => Self::default(),
            _ if count == 1 || continues => Self {
                size,
                ..self.clone()
            },
            _ => Self {
                shape: Shape::Repeat(Arc::new(self.clone()), Places::Every(stride)),
                ..Self::run(size)
            },
        }
    }

    /// The parts, none of them empty, one after another.
    pub fn list<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let (mut list, mut size) = (Vec::<(usize, Self)>::new(), 0);
        for part in parts.clone() {
            match list.last_mut() {
                Some((_, last)) if last.runs_into(part) => last.size += part.size,
                _ => list.push((size, part.clone())),
            }
            size += part.size;
        }
        if list.len() <= 1 {
            return list.pop().unwrap_or_default().1;
        }
        // Runs of one length are copied several times as fast, which is worth more than joining some.
        let (count, len) = (parts.clone().count(), size / parts.clone().count());
        let is_even = parts.clone().all(|part| part.is_run() && part.size == len);
        let shape = if is_even && count < 4 * list.len() {
            let offsets = parts.map(|part| part.offset).collect();
            Shape::Repeat(Arc::new(Self::run(len)), Places::At(offsets))
        } else {
            Shape::List(list.into())
        };
        Self {
            shape,
            ..Self::run(size)
        }
    }

    fn runs_into(&self, next: &Self) -> bool {
        self.is_run()
            && next.is_run()
            && self.offset.wrapping_add(self.size as isize) == next.offset
    }

    /// Copies the `len` bytes of the packed stream that follow the first `skip`: from the data at
    /// `base` to `packed` if `PACK`, and otherwise back.
    #[inline(always)]
    unsafe fn copy<const PACK: bool>(
        &self,
        base: Address,
        skip: usize,
        packed: Address,
        len: usize,
    ) {
        let base = base.offset(self.offset);
        match &self.shape {
            Shape::Run => {
                let (to, from) = order::<PACK, _>(packed, base.offset(skip as isize));
                to.copy_from(from, len);
            }
            Shape::Repeat(item, places) => item.copy_many::<PACK>(places, base, skip, packed, len),
            Shape::List(parts) => copy_parts::<PACK>(parts, base, skip, packed, len),
        }
    }

    /// As [`copy`](Self::copy), for an array of items with this layout.
    #[inline(never)]
    pub unsafe fn copy_many<const PACK: bool>(
        &self,
        places: &Places,
        base: Address,
        mut skip: usize,
        mut packed: Address,
        mut len: usize,
    ) {
        let mut index = 0;
        if skip > 0 {
            (index, skip) = (skip / self.size, skip % self.size);
        }
        while len > 0 {
            let (mut items, mut bytes) = (1, len.min(self.size - skip));
            if bytes == self.size && len > bytes {
                items = len / self.size;
                bytes *= items;
                self.copy_whole::<PACK>(places, base, index..index + items, packed, self.size);
            } else {
                self.copy::<PACK>(base.offset(places.of(index)), skip, packed, bytes);
            }
            (index, skip) = (index + items, 0);
            (packed, len) = (packed.offset(bytes as isize), len - bytes);
        }
    }

    /// Copies whole `items` of an array, which lie `step` bytes apart in the packed stream.
    unsafe fn copy_whole<const PACK: bool>(
        &self,
        places: &Places,
        array: Address,
        items: Range<usize>,
        packed: Address,
        step: usize,
    ) {
        let (base, Range { start, end }) = (array.offset(self.offset), items.clone());
        let packed_at = |index: usize| packed.offset(((index - start) * step) as isize);
        match &self.shape {
            Shape::Run => copy_runs::<PACK>(self.size, places, base, items, packed, step),
            Shape::List(parts) if items.len() >= MIN_BATCH => {
                for first in items.step_by(MAX_BATCH) {
                    for (at, part) in parts.iter() {
                        let batch = first..end.min(first + MAX_BATCH);
                        let packed = packed_at(first).offset(*at as isize);
                        part.copy_whole::<PACK>(places, base, batch, packed, step);
                    }
                }
            }
            _ => items.for_each(|index| {
                let item = array.offset(places.of(index));
                self.copy::<PACK>(item, 0, packed_at(index), self.size);
            }),
        }
    }
}

/// The destination, and then the source.
#[inline(always)]
fn order<const PACK: bool, T>(packed: T, spread: T) -> (T, T) {
    if PACK {
        (packed, spread)
    } else {
        (spread, packed)
    }
}

#[inline(never)]
unsafe fn copy_parts<const PACK: bool>(
    parts: &[(usize, Layout)],
    base: Address,
    mut skip: usize,
    mut packed: Address,
    mut len: usize,
) {
    let first = match skip {
        0 => 0,
        _ => parts.partition_point(|&(start, _)| start <= skip) - 1,
    };
    skip -= parts[first].0;
    for (_, part) in &parts[first..] {
        let bytes = len.min(part.size - skip);
        part.copy::<PACK>(base, skip, packed, bytes);
        (skip, packed, len) = (0, packed.offset(bytes as isize), len - bytes);
        if len == 0 {
            return;
        }
    }
}

/// As [`Layout::copy_whole`], for runs of `len` bytes. A short one is one move, or two that overlap.
#[inline(never)]
unsafe fn copy_runs<const PACK: bool>(
    len: usize,
    places: &Places,
    array: Address,
    mut items: Range<usize>,
    mut packed: Address,
    step: usize,
) {
    if let Places::Every(stride) = *places
        && step == len
    {
        let (first, groups) = (array.offset(places.of(items.start)), items.len() / GROUP);
        let done = match len {
            1 => copy_groups::<PACK, 1>(first, stride, groups, packed),
            2 => copy_groups::<PACK, 2>(first, stride, groups, packed),
            4 => copy_groups::<PACK, 4>(first, stride, groups, packed),
            8 => copy_groups::<PACK, 8>(first, stride, groups, packed),
            _ => 0,
        };
        (items.start, packed) = (items.start + done, packed.offset((done * len) as isize));
    }
    macro_rules! by_length {
        ($($bytes:literal)*) => {$(
            let rest = len.wrapping_sub($bytes) as isize;
            if rest == 0 {
                return each::<PACK>(places, array, items, packed, step, |to, from| {
                    one_move::<$bytes>(to, from);
                });
            } else if (0..$bytes).contains(&rest) {
                return each::<PACK>(places, array, items, packed, step, move |to, from| {
                    one_move::<$bytes>(to, from);
                    one_move::<$bytes>(to.offset(rest), from.offset(rest));
                });
            }
        )*};
    }
    by_length!(8 4 16 32 64 2 1);
    let whole = move |to: Address, from| to.copy_from(from, len);
    each::<PACK>(places, array, items, packed, step, whole);
}

#[inline(always)]
unsafe fn one_move<const LEN: usize>(to: Address, from: Address) {
    to.write(from.read::<[u8; LEN]>());
}

/// Copies `groups` of runs so short that a turn of a loop would take longer than each. Returns
/// how many runs that was.
#[inline(always)]
unsafe fn copy_groups<const PACK: bool, const LEN: usize>(
    mut first: Address,
    stride: isize,
    groups: usize,
    mut packed: Address,
) -> usize {
    // Hidden, or the compiler adds the stride again and again, and each move waits for the last.
    let offset = |index: usize| std::hint::black_box(stride.wrapping_mul(index as isize));
    let offsets: [isize; GROUP + 1] = std::array::from_fn(offset);
    for _ in 0..groups {
        for (index, &offset) in offsets[..GROUP].iter().enumerate() {
            let packed = packed.offset((index * LEN) as isize);
            let (to, from) = order::<PACK, _>(packed, first.offset(offset));
            one_move::<LEN>(to, from);
        }
        first = first.offset(offsets[GROUP]);
        packed = packed.offset((GROUP * LEN) as isize);
    }
    groups * GROUP
}

/// Calls `copy` with the destination and source of each item.
#[inline(always)]
fn each<const PACK: bool>(
    places: &Places,
    array: Address,
    items: Range<usize>,
    mut packed: Address,
    step: usize,
    copy: impl Fn(Address, Address),
) {
    let mut copy = move |offset| {
        let (to, from) = order::<PACK, _>(packed, array.offset(offset));
        copy(to, from);
        packed = packed.offset(step as isize);
    };
    match *places {
        Places::Every(stride) => items.for_each(move |at| copy(stride.wrapping_mul(at as isize))),
        Places::At(ref offsets) => offsets[items].iter().copied().for_each(copy),
    }
}
