//! The loops that copy with AVX-512's byte masks. A masked load or store neither touches nor faults
//! on the bytes that its mask leaves out. See [`super::walk`] for what their callers promise.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use super::layout::{Block, Layout, Mask, WINDOW, first_bytes, span_of};
use super::moves::{Batch, each_block};
use crate::address::Address;
use kernel_sim::cpu;
use std::arch::x86_64::{
    __m512i, _mm512_mask_storeu_epi8, _mm512_maskz_compress_epi8, _mm512_maskz_expand_epi8,
    _mm512_maskz_loadu_epi8,
};
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

/// Prefetching starts after so many packed bytes. It doubles the speed of an array that is not in
/// the core's cache, and costs one that is a sixth.
const UNPREFETCHED_BYTES: usize = 64 << 10;
const PREFETCH_DISTANCE: isize = 2048;

#[cfg(test)]
thread_local! {
    /// Lets a test reach the loops that other processors use.
    pub static IS_OFF: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

#[inline(always)]
pub fn is_available() -> bool {
    #[cfg(test)]
    if IS_OFF.get() {
        return false;
    }
    is_x86_feature_detected!("avx512vbmi2")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("bmi2")
}

/// Copies items a window at a time, unless it cannot or plain moves are as fast. Returns whether it
/// did.
#[inline(always)]
pub unsafe fn copy_windows<const PACK: bool>(item: &Layout, batch: &Batch) -> bool {
    if item.mask == 0 || !is_available() {
        return false;
    }
    let span = span_of(item.mask);
    match batch.as_strided(item.size) {
        Some((first, stride)) if (span..=WINDOW - span).contains(&(stride as usize)) => {
            several_a_window::<PACK>(item, first, stride as usize, batch);
        }
        _ if item.is_run() => return false,
        _ => one_a_window::<PACK>(item, batch),
    }
    true
}

#[target_feature(enable = "avx512bw,avx512vbmi2,bmi2")]
unsafe fn one_a_window<const PACK: bool>(item: &Layout, batch: &Batch) {
    let (mask, dense) = (item.mask, first_bytes(item.size));
    batch.each(|item, packed| copy_window::<PACK>(item, mask, packed, dense));
}

#[target_feature(enable = "avx512bw,avx512vbmi2,bmi2")]
unsafe fn several_a_window<const PACK: bool>(
    item: &Layout,
    mut window: Address,
    stride: usize,
    batch: &Batch,
) {
    let (mut mask, mut count) = (0, 0);
    while count * stride + span_of(item.mask) <= WINDOW {
        mask |= item.mask << (count * stride);
        count += 1;
    }
    let (mut packed, mut left) = (batch.packed, batch.items.len());
    let size = count * item.size;
    let prefetches = batch.items.end * item.size > UNPREFETCHED_BYTES;
    while left > count {
        if prefetches {
            let ahead = window.offset(PREFETCH_DISTANCE).number() as *const u8;
            match PACK {
                true => cpu::prefetch(ahead),
                false => cpu::prefetch_for_write(ahead),
            }
        }
        copy_window::<PACK>(window, mask, packed, first_bytes(size));
        window = window.offset((count * stride) as isize);
        (packed, left) = (packed.offset(size as isize), left - count);
    }
    mask &= first_bytes(left * stride);
    copy_window::<PACK>(window, mask, packed, first_bytes(left * item.size));
}

/// Copies between the bytes of `window` in `mask` and as many at `packed`, which are in `dense`.
#[inline]
#[target_feature(enable = "avx512bw,avx512vbmi2")]
unsafe fn copy_window<const PACK: bool>(window: Address, mask: Mask, packed: Address, dense: Mask) {
    // In registers: some processors take hundreds of cycles to compress straight to memory.
    if PACK {
        let bytes = _mm512_maskz_compress_epi8(mask, load(window, mask));
        store(packed, dense, bytes);
    } else {
        let bytes = _mm512_maskz_expand_epi8(mask, load(packed, dense));
        store(window, mask, bytes);
    }
}

/// See [`each_block`]. Short runs of any length take one path, so no branch is mispredicted.
#[target_feature(enable = "avx512bw,bmi2")]
pub unsafe fn copy_blocks<const PACK: bool>(
    blocks: &[Block],
    item: Address,
    stream: Address,
    within: Range<usize>,
) -> usize {
    each_block::<PACK>(blocks, item, stream, within, |to, from, len| match len {
        ..=WINDOW => store(to, first_bytes(len), load(from, first_bytes(len))),
        _ => to.copy_from(from, len),
    })
}

#[inline]
#[target_feature(enable = "avx512bw")]
unsafe fn load(from: Address, mask: Mask) -> __m512i {
    _mm512_maskz_loadu_epi8(mask, with_exposed_provenance_mut(from.number() as usize))
}

#[inline]
#[target_feature(enable = "avx512bw")]
unsafe fn store(to: Address, mask: Mask, bytes: __m512i) {
    let to = with_exposed_provenance_mut(to.number() as usize);
    _mm512_mask_storeu_epi8(to, mask, bytes);
}
