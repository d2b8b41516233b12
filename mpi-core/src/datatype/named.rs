//! The predefined datatypes.

use super::form::Form;
use crate::kernel::float::{BrainFloat, Half, LongDouble, Quad};
use crate::kernel::{Builtin, Kernel, Pair, bits, complex, integer, located, logical, real};
use std::ffi::{c_char, c_int, c_long, c_ulong};

fn basic<T>() -> Form {
    Form::basic(size_of::<T>(), align_of::<T>())
}

fn pair<V, I>() -> Form {
    let at = std::mem::offset_of!(Pair<V, I>, index) as isize;
    let joined = Form::join([(&basic::<V>(), 1, 0), (&basic::<I>(), 1, at)].into_iter());
    let joined = joined.and_then(|joined| joined.resized(0, size_of::<Pair<V, I>>() as isize));
    joined.expect("a pair is small")
}

/// Each line has a shape, a family of operations, the types of its parts, and its names.
macro_rules! define {
    ($($form:ident $kernels:ident $parts:tt: $($name:ident)*;)*) => {
        /// The predefined datatypes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, non_camel_case_types, reason = "they have the standard's names")]
        pub enum Named { $($($name,)*)* }

        impl Named {
            /// Each is at the index that it casts to.
            pub const ALL: &[Self] = &[$($(Self::$name,)*)*];

            fn identifier(self) -> &'static str {
                match self { $($(Self::$name => stringify!($name),)*)* }
            }

            pub(super) fn form(self) -> Form {
                match self { $($(Self::$name)|* => define!(@form $form $parts),)* }
            }

            /// Its length when packed.
            #[inline]
            pub fn size(self) -> usize {
                match self { $($(Self::$name)|* => define!(@size $form $parts),)* }
            }

            /// The function for an operation, if that is defined for it.
            #[inline]
            pub(crate) fn kernel(self, op: Builtin) -> Option<Kernel> {
                match self { $($(Self::$name)|* => define!(@kernels $kernels $parts op),)* }
            }
        }
    };
    (@form complex [$part:ty]) => { basic::<[$part; 2]>() };
    (@form $form:ident [$($part:ty),*]) => { $form::<$($part),*>() };
    (@size complex [$part:ty]) => { size_of::<[$part; 2]>() };
    (@size $form:ident [$($part:ty),*]) => { 0 $(+ size_of::<$part>())* };
    (@kernels none $parts:tt $op:ident) => { None };
    (@kernels $kernels:ident [$($part:ty),*] $op:ident) => { $kernels::<$($part),*>($op) };
}

define! {
    basic none[()]: LB UB;
    basic none[u8]: PACKED;
    basic none[libc::wchar_t]: WCHAR;
    basic bits[u8]: BYTE;
    basic logical[u8]: C_BOOL CXX_BOOL LOGICAL1;
    basic logical[i16]: LOGICAL2;
    basic logical[i32]: LOGICAL LOGICAL4;
    basic logical[i64]: LOGICAL8;
    basic logical[i128]: LOGICAL16;
    basic integer[c_char]: CHAR CHARACTER;
    basic integer[i8]: SIGNED_CHAR INT8_T INTEGER1;
    basic integer[u8]: UNSIGNED_CHAR UINT8_T;
    basic integer[i16]: SHORT INT16_T INTEGER2;
    basic integer[u16]: UNSIGNED_SHORT UINT16_T;
    basic integer[i32]: INT INT32_T INTEGER INTEGER4;
    basic integer[u32]: UNSIGNED UINT32_T;
    basic integer[c_long]: LONG;
    basic integer[c_ulong]: UNSIGNED_LONG;
    basic integer[i64]: LONG_LONG_INT INT64_T INTEGER8;
    basic integer[u64]: UNSIGNED_LONG_LONG UINT64_T;
    basic integer[i128]: INTEGER16;
    basic integer[isize]: AINT;
    basic integer[i64]: COUNT OFFSET;
    basic real[Half]: X_C_FLOAT16 REAL2;
    basic real[BrainFloat]: X_BFLOAT16;
    basic real[f32]: FLOAT REAL REAL4;
    basic real[f64]: DOUBLE DOUBLE_PRECISION REAL8;
    basic real[LongDouble]: LONG_DOUBLE;
    basic real[Quad]: REAL16;
    complex complex[Half]: COMPLEX4;
    complex complex[f32]: C_COMPLEX CXX_FLOAT_COMPLEX COMPLEX COMPLEX8;
    complex complex[f64]: C_DOUBLE_COMPLEX CXX_DOUBLE_COMPLEX DOUBLE_COMPLEX COMPLEX16;
    complex complex[LongDouble]: C_LONG_DOUBLE_COMPLEX CXX_LONG_DOUBLE_COMPLEX;
    complex complex[Quad]: COMPLEX32;
    pair located[c_int, c_int]: _2INT _2INTEGER;
    pair located[f32, f32]: _2REAL;
    pair located[f64, f64]: _2DOUBLE_PRECISION;
    pair located[f32, c_int]: FLOAT_INT;
    pair located[f64, c_int]: DOUBLE_INT;
    pair located[c_long, c_int]: LONG_INT;
    pair located[i16, c_int]: SHORT_INT;
    pair located[LongDouble, c_int]: LONG_DOUBLE_INT;
}

/// A family of Fortran's numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "they have Fortran's names")]
pub enum TypeClass {
    Integer,
    Real,
    Complex,
}

impl TypeClass {
    /// Its kinds from the smallest, each with its decimal precision and its range of exponents.
    fn kinds(self) -> impl Iterator<Item = (Named, i32, i32)> {
        use Named::*;
        let reals = [(6, 37), (15, 307), (18, 4931), (33, 4931)];
        let (names, limits): (&[_], _) = match self {
            Self::Integer => (
                &[INTEGER1, INTEGER2, INTEGER4, INTEGER8, INTEGER16],
                [2, 4, 9, 18, 38].map(|range| (0, range)).to_vec(),
            ),
            Self::Real => (&[REAL4, REAL8, LONG_DOUBLE, REAL16], reals.into()),
            Self::Complex => (
                &[COMPLEX8, COMPLEX16, C_LONG_DOUBLE_COMPLEX, COMPLEX32],
                reals.into(),
            ),
        };
        let has_x87 = cfg!(any(target_arch = "x86", target_arch = "x86_64"));
        let kinds = std::iter::zip(names, limits).map(|(&name, it)| (name, it.0, it.1));
        kinds.filter(move |kind| has_x87 || kind.1 != 18)
    }

    /// The kind that Fortran's `selected_real_kind` or `selected_int_kind` chooses.
    pub fn selected(self, precision: i32, range: i32) -> Option<Named> {
        let suffices = |kind: &(Named, i32, i32)| precision <= kind.1 && range <= kind.2;
        self.kinds().find(suffices).map(|kind| kind.0)
    }

    /// The most precise kind of that size.
    pub fn of_size(self, size: usize) -> Option<Named> {
        self.kinds()
            .map(|kind| kind.0)
            .filter(|name| name.size() == size)
            .last()
    }
}

impl Named {
    /// The pair of this value and an index, for `MPI_MINLOC` and `MPI_MAXLOC`.
    pub fn paired_with(self, index: Self) -> Option<Self> {
        use Named::*;
        Some(match (self, index) {
            (FLOAT, INT) => FLOAT_INT,
            (DOUBLE, INT) => DOUBLE_INT,
            (LONG, INT) => LONG_INT,
            (INT, INT) => _2INT,
            (SHORT, INT) => SHORT_INT,
            (LONG_DOUBLE, INT) => LONG_DOUBLE_INT,
            (INTEGER, INTEGER) => _2INTEGER,
            (REAL, REAL) => _2REAL,
            (DOUBLE_PRECISION, DOUBLE_PRECISION) => _2DOUBLE_PRECISION,
            _ => return None,
        })
    }

    /// Its name in C, such as `MPI_INT`.
    pub fn name(self) -> String {
        let name = self.identifier();
        match name.starts_with("X_") || name.starts_with('_') {
            true => format!("MPI{name}"),
            false => format!("MPI_{name}"),
        }
    }
}
