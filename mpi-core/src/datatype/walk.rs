//! Copying between a layout's bytes and a packed stream: from the layout if `PACK`, and otherwise
//! to it. This file walks the tree, and `moves` and `masked` have the inner loops.
//!
//! Every `unsafe fn` in the three asks the same of its caller: that the items and the packed bytes
//! which it names exist, and that the destination can be written. None touches a byte in a gap,
//! which may be another thread's or unmapped.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use super::layout::{Block, Layout, List, Places, Shape};
#[cfg(target_arch = "x86_64")]
use super::masked;
use super::moves::{self, Batch, order};
use crate::address::Address;
use std::ops::Range;

/// From so many small items, all their first parts are copied, then all their second parts, and so
/// on. That makes long loops over runs of one length.
const MIN_BATCH: usize = 4;
/// So many items of [`SMALL_BYTES`] stay in the nearest cache until their last part is copied.
const MAX_BATCH: usize = 64;
const SMALL_BYTES: usize = 256;

impl Layout {
    /// Copies the `len` bytes of the packed stream that follow the first `skip`, for an array of
    /// items with this layout.
    #[inline(never)]
    pub unsafe fn copy_array<const PACK: bool>(
        &self,
        places: &Places,
        array: Address,
        mut skip: usize,
        mut packed: Address,
        mut len: usize,
    ) {
        let mut index = 0;
        if skip > 0 {
            (index, skip) = (skip / self.size, skip % self.size);
        }
        while len > 0 {
            let (mut count, mut bytes) = (1, len.min(self.size - skip));
            if bytes == self.size && len > bytes {
                count = len / self.size;
                bytes *= count;
                self.copy_batch::<PACK>(&Batch {
                    places,
                    array,
                    items: index..index + count,
                    packed,
                    step: self.size,
                });
            } else {
                self.copy::<PACK>(array.offset(places.of(index)), skip, packed, bytes);
            }
            (index, skip) = (index + count, 0);
            (packed, len) = (packed.offset(bytes as isize), len - bytes);
        }
    }

    /// As [`copy_array`](Self::copy_array), within one item.
    #[inline(always)]
    unsafe fn copy<const PACK: bool>(
        &self,
        item: Address,
        skip: usize,
        packed: Address,
        len: usize,
    ) {
        match &self.shape {
            Shape::Run => {
                let (to, from) = order::<PACK>(packed, item.offset(skip as isize));
                to.copy_from(from, len);
            }
            Shape::Repeat(it) => (it.item).copy_array::<PACK>(&it.places, item, skip, packed, len),
            Shape::List(list) => list.copy::<PACK>(item, skip, packed, len),
        }
    }

    /// Copies whole items with this layout.
    unsafe fn copy_batch<const PACK: bool>(&self, batch: &Batch) {
        #[cfg(target_arch = "x86_64")]
        if masked::copy_windows::<PACK>(self, batch) {
            return;
        }
        let goes_by_parts =
            |parts: usize| self.size <= SMALL_BYTES && batch.items.len() >= parts.max(MIN_BATCH);
        match &self.shape {
            Shape::Run => moves::copy_runs::<PACK>(self.size, batch),
            Shape::List(list) if goes_by_parts(list.blocks.len()) => {
                for batch in batch.chunks(MAX_BATCH) {
                    for (index, block) in list.blocks.iter().enumerate() {
                        let parts = batch.shifted(block.offset, list.start(index));
                        list.with_layout(index, |part| part.copy_batch::<PACK>(&parts));
                    }
                }
            }
            Shape::List(list) => batch.each(|item, packed| {
                list.copy::<PACK>(item, 0, packed, self.size);
            }),
            Shape::Repeat(it) if it.count < 16 && goes_by_parts(it.count) => {
                for batch in batch.chunks(MAX_BATCH) {
                    for index in 0..it.count {
                        let parts = batch.shifted(it.places.of(index), index * it.item.size);
                        it.item.copy_batch::<PACK>(&parts);
                    }
                }
            }
            Shape::Repeat(it) => batch.each(|array, packed| {
                it.item.copy_batch::<PACK>(&Batch {
                    places: &it.places,
                    array,
                    items: 0..it.count,
                    packed,
                    step: it.item.size,
                });
            }),
        }
    }
}

impl List {
    /// As [`Layout::copy`].
    #[inline(never)]
    unsafe fn copy<const PACK: bool>(
        &self,
        item: Address,
        skip: usize,
        packed: Address,
        len: usize,
    ) {
        let (stream, end) = (packed.offset(-(skip as isize)), skip + len);
        let mut index = match skip {
            0 => 0,
            _ => self.blocks.partition_point(|block| block.end <= skip),
        };
        let mut done = skip;
        while done < end {
            let (block, start) = (self.blocks[index], self.start(index));
            if self.is_of_runs() && done == start && block.end <= end {
                index += copy_blocks::<PACK>(&self.blocks[index..], item, stream, done..end);
                done = self.start(index);
            } else {
                let (packed, len) = (stream.offset(done as isize), block.end.min(end) - done);
                self.with_layout(index, |part| {
                    part.copy::<PACK>(item.offset(block.offset), done - start, packed, len);
                });
                (index, done) = (index + 1, done + len);
            }
        }
    }
}

/// See [`moves::each_block`].
#[inline(always)]
unsafe fn copy_blocks<const PACK: bool>(
    blocks: &[Block],
    item: Address,
    stream: Address,
    within: Range<usize>,
) -> usize {
    #[cfg(target_arch = "x86_64")]
    if masked::is_available() {
        return masked::copy_blocks::<PACK>(blocks, item, stream, within);
    }
    moves::each_block::<PACK>(blocks, item, stream, within, |to, from, len| {
        to.copy_from(from, len);
    })
}
