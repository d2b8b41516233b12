//! The predefined operations, for each family of predefined datatypes.
//!
//! Every `unsafe fn` here asks the same of its caller: that the three arrays have `len` bytes of
//! elements, and that the last can be written. Any bits are a value of each element type.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

pub mod float;

use crate::address::Address;
use num_traits::PrimInt;
use std::cmp::Ordering::{self, Greater, Less};
use std::mem::offset_of;

/// Sets `len` bytes of elements at `out` to those at `left` combined with those at `right`. `out`
/// may be either of them.
pub type Kernel = unsafe fn(left: Address, right: Address, out: Address, len: usize);

/// The predefined operations. The last two are only for windows, and have no kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they have the standard's names")]
pub enum Builtin {
    Max,
    Min,
    Sum,
    Prod,
    Land,
    Band,
    Lor,
    Bor,
    Lxor,
    Bxor,
    Minloc,
    Maxloc,
    Replace,
    NoOp,
}

impl Builtin {
    /// Each is at the index that it casts to.
    pub const ALL: &[Self] = {
        use Builtin::*;
        &[
            Max, Min, Sum, Prod, Land, Band, Lor, Bor, Lxor, Bxor, Minloc, Maxloc, Replace, NoOp,
        ]
    };
}

pub trait Number: Copy + PartialOrd {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! numbers {
    ($plus:path, $minus:path, $times:path: $($type:ty)*) => {$(
        impl Number for $type {
            fn plus(self, other: Self) -> Self { $plus(self, other) }
            fn minus(self, other: Self) -> Self { $minus(self, other) }
            fn times(self, other: Self) -> Self { $times(self, other) }
        }
    )*};
}
numbers!(Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul:
    i8 u8 i16 u16 i32 u32 i64 u64 i128 isize);
numbers!(std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul: f32 f64);

/// A value and where it was found, for `MPI_MINLOC` and `MPI_MAXLOC`.
#[repr(C)]
pub struct Pair<V, I> {
    value: V,
    pub index: I,
}

/// Elements in a block.
const BLOCK: usize = 16;

/// Returns the bytes that it has done. It reads a block before it writes any of it, so the
/// compiler can use vectors although the arrays may be the same.
#[multiversion::multiversion(targets("x86_64+avx2"))]
unsafe fn apply_to_blocks<T: Copy, F: Fn(T, T) -> T>(
    arrays: [Address; 3],
    len: usize,
    combine: F,
) -> usize {
    let (mut done, block) = (0, size_of::<[T; BLOCK]>());
    while done + block <= len {
        let [left, right, out] = arrays.map(|array| array.offset(done as isize));
        // SAFETY: the block is within `len`.
        unsafe {
            let (left, mut right) = (left.read::<[T; BLOCK]>(), right.read::<[T; BLOCK]>());
            for index in 0..BLOCK {
                right[index] = combine(left[index], right[index]);
            }
            out.write(right);
        }
        done += block;
    }
    done
}

#[inline(always)]
unsafe fn apply<T: Copy>(arrays: [Address; 3], len: usize, combine: impl Fn(T, T) -> T) {
    let mut done = 0;
    if size_of::<T>() <= 8 && len >= size_of::<[T; BLOCK]>() {
        done = apply_to_blocks(arrays, len, &combine);
    }
    while done + size_of::<T>() <= len {
        let [left, right, out] = arrays.map(|array| array.offset(done as isize));
        out.write(combine(left.read(), right.read()));
        done += size_of::<T>();
    }
}

/// The kernel for `$op` among the arms, or else what follows them.
macro_rules! choose {
    ($op:ident, $type:ty, { $($name:ident => $combine:expr,)* } else $otherwise:expr) => {
        match $op {
            // SAFETY: a kernel is unsafe to call.
            $(Builtin::$name => Some(|left, right, out, len| unsafe {
                apply::<$type>([left, right, out], len, $combine)
            }),)*
            _ => $otherwise,
        }
    };
}

pub fn bits<T: PrimInt>(op: Builtin) -> Option<Kernel> {
    choose!(op, T, {
        Band => |a, b| a & b,
        Bor => |a, b| a | b,
        Bxor => |a, b| a ^ b,
    } else None)
}

pub fn logical<T: PrimInt>(op: Builtin) -> Option<Kernel> {
    fn truth<T: PrimInt>(value: T) -> T {
        if value.is_zero() { value } else { T::one() }
    }
    choose!(op, T, {
        Land => |a, b| truth(a) & truth(b),
        Lor => |a, b| truth(a | b),
        Lxor => |a, b| truth(a) ^ truth(b),
    } else None)
}

pub fn real<T: Number>(op: Builtin) -> Option<Kernel> {
    choose!(op, T, {
        Sum => T::plus,
        Prod => T::times,
        Max => |a, b| if a > b { a } else { b },
        Min => |a, b| if a < b { a } else { b },
    } else None)
}

pub fn integer<T: Number + PrimInt>(op: Builtin) -> Option<Kernel> {
    real::<T>(op)
        .or_else(|| logical::<T>(op))
        .or_else(|| bits::<T>(op))
}

pub fn complex<T: Number>(op: Builtin) -> Option<Kernel> {
    choose!(op, [T; 2], {
        Prod => |[a, b], [c, d]| [a.times(c).minus(b.times(d)), a.times(d).plus(b.times(c))],
    } else real::<T>(op).filter(|_| op == Builtin::Sum))
}

/// Goes field by field, since the program may keep other things in a pair's padding.
unsafe fn keep_best<V: Number, I: Number>(arrays: [Address; 3], len: usize, best: Ordering) {
    let (size, index) = (size_of::<Pair<V, I>>(), offset_of!(Pair<V, I>, index));
    let read = |pair: Address| (pair.read::<V>(), pair.offset(index as isize).read::<I>());
    for at in (0..len / size).map(|element| (element * size) as isize) {
        let [left, right, out] = arrays.map(|array| array.offset(at));
        let (a, b) = (read(left), read(right));
        let a_wins = a.0.partial_cmp(&b.0) == Some(best) || (a.0 == b.0 && a.1 < b.1);
        let winner = if a_wins { a } else { b };
        out.write(winner.0);
        out.offset(index as isize).write(winner.1);
    }
}

pub fn located<V: Number, I: Number>(op: Builtin) -> Option<Kernel> {
    match op {
        Builtin::Maxloc => {
            // SAFETY: a kernel is unsafe to call.
            Some(|a, b, out, len| unsafe { keep_best::<V, I>([a, b, out], len, Greater) })
        }
        Builtin::Minloc => {
            // SAFETY: as above.
            Some(|a, b, out, len| unsafe { keep_best::<V, I>([a, b, out], len, Less) })
        }
        _ => None,
    }
}
