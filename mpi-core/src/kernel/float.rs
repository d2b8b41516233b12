//! C's floating-point types that Rust lacks, computed in software.

use super::Number;
use rustc_apfloat::{Float, ieee};
use std::cmp::Ordering;
use std::ops::Range;

const IS_BIG_ENDIAN: bool = cfg!(target_endian = "big");

/// A type of so many bytes, whose bits are those of `$format` when rotated by `$turn`.
macro_rules! software {
    ($name:ident, $format:ty, $bytes:literal, $alignment:literal, $turn:expr) => {
        #[derive(Clone, Copy)]
        #[repr(C, align($alignment))]
        pub struct $name([u8; $bytes]);

        impl $name {
            fn value(self) -> $format {
                let mut bits = [0; 16];
                bits[Self::PLACE].copy_from_slice(&self.0);
                let bits = u128::from_ne_bytes(bits).rotate_left($turn);
                // What lies above the format's bits is padding, and may hold anything.
                <$format>::from_bits(bits & u128::MAX >> (128 - <$format>::BITS))
            }

            fn new(value: rustc_apfloat::StatusAnd<$format>) -> Self {
                let bits = value.value.to_bits().rotate_left($turn).to_ne_bytes();
                Self(bits[Self::PLACE].try_into().expect("it has that length"))
            }

            /// Where its bytes are among those of a `u128`.
            const PLACE: Range<usize> = if IS_BIG_ENDIAN {
                16 - $bytes..16
            } else {
                0..$bytes
            };
        }

        impl Number for $name {
            fn plus(self, other: Self) -> Self {
                Self::new(self.value() + other.value())
            }

            fn minus(self, other: Self) -> Self {
                Self::new(self.value() - other.value())
            }

            fn times(self, other: Self) -> Self {
                Self::new(self.value() * other.value())
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.value() == other.value()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.value().partial_cmp(&other.value())
            }
        }
    };
}

software!(Half, ieee::Half, 2, 2, 0);
software!(BrainFloat, ieee::BFloat, 2, 2, 0);
software!(Quad, ieee::Quad, 16, 16, 0);

cfg_select! {
    target_arch = "x86_64" => { software!(LongDouble, ieee::X87DoubleExtended, 16, 16, 0); }
    target_arch = "x86" => { software!(LongDouble, ieee::X87DoubleExtended, 12, 4, 0); }
    any(target_arch = "arm", target_arch = "mips") => { pub type LongDouble = f64; }
    any(target_arch = "powerpc", target_arch = "powerpc64") => {
        /// The larger double comes first in memory, and the format has it in the low bits.
        const TURN: u32 = if IS_BIG_ENDIAN { 64 } else { 0 };
        software!(LongDouble, rustc_apfloat::ppc::DoubleDouble, 16, 16, TURN);
    }
    _ => { pub type LongDouble = Quad; }
}
