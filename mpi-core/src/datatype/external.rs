//! Datatypes as a file stores them, and the standard's `external32` representation.

use super::Datatype;
use super::items::Elements;
use super::named::Named;
use super::recipe::Recipe;
use crate::engine::Mpi;
use crate::error::Result;
use rustc_apfloat::ieee::{Double, Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};
use std::rc::Rc;

const IS_X87: bool = cfg!(any(target_arch = "x86", target_arch = "x86_64"));
/// Whether a `long double` is the sum of one or two `double`s.
const IS_OF_DOUBLES: bool = cfg!(any(
    target_arch = "arm",
    target_arch = "mips",
    target_arch = "powerpc",
    target_arch = "powerpc64"
));

impl Named {
    /// The two numbers of a pair or of a complex number.
    fn halves(self) -> Option<[Self; 2]> {
        use Named::*;
        Some(match self {
            C_COMPLEX | CXX_FLOAT_COMPLEX | COMPLEX | COMPLEX8 | _2REAL => [FLOAT; 2],
            C_DOUBLE_COMPLEX | CXX_DOUBLE_COMPLEX | DOUBLE_COMPLEX | COMPLEX16 => [DOUBLE; 2],
            _2DOUBLE_PRECISION => [DOUBLE; 2],
            C_LONG_DOUBLE_COMPLEX | CXX_LONG_DOUBLE_COMPLEX => [LONG_DOUBLE; 2],
            COMPLEX4 => [REAL2; 2],
            COMPLEX32 => [REAL16; 2],
            _2INT | _2INTEGER => [INT; 2],
            FLOAT_INT => [FLOAT, INT],
            DOUBLE_INT => [DOUBLE, INT],
            LONG_INT => [LONG, INT],
            SHORT_INT => [SHORT, INT],
            LONG_DOUBLE_INT => [LONG_DOUBLE, INT],
            _ => return None,
        })
    }

    /// Its length in `external32`.
    pub fn external_size(self) -> usize {
        match self {
            Self::WCHAR => 2,
            Self::LONG | Self::UNSIGNED_LONG => 4,
            Self::AINT => 8,
            Self::LONG_DOUBLE => 16,
            _ => (self.halves()).map_or(self.size(), |it| it.map(Self::external_size).iter().sum()),
        }
    }

    /// Converts an array to `external32` if `EXPORT`, and otherwise from it.
    fn convert<const EXPORT: bool>(self, from: &[u8], to: &mut [u8]) -> Result {
        let sizes = |name: Self| match EXPORT {
            true => (name.size(), name.external_size()),
            false => (name.external_size(), name.size()),
        };
        let (from_size, to_size) = sizes(self);
        match self.halves() {
            Some([first, second]) if first == second => return first.convert::<EXPORT>(from, to),
            None if from_size == to_size && self != Self::LONG_DOUBLE => {
                to.copy_from_slice(from);
                match to_size {
                    _ if cfg!(target_endian = "big") => {}
                    4 => to
                        .as_chunks_mut::<4>()
                        .0
                        .iter_mut()
                        .for_each(|it| it.reverse()),
                    8 => to
                        .as_chunks_mut::<8>()
                        .0
                        .iter_mut()
                        .for_each(|it| it.reverse()),
                    size => to.chunks_mut(size).for_each(<[u8]>::reverse),
                }
                return Ok(());
            }
            _ => {}
        }
        for (from, to) in from.chunks(from_size).zip(to.chunks_mut(to_size)) {
            if let Some([first, second]) = self.halves() {
                let (from, to) = (
                    from.split_at(sizes(first).0),
                    to.split_at_mut(sizes(first).1),
                );
                first.convert::<EXPORT>(from.0, to.0)?;
                second.convert::<EXPORT>(from.1, to.1)?;
            } else if self == Self::LONG_DOUBLE && EXPORT {
                store(quad_of(from), to, false);
            } else if self == Self::LONG_DOUBLE {
                store_long_double(load(from, false), to);
            } else {
                let is_signed = matches!(self, Self::LONG | Self::AINT);
                let widen = |bits: u128, size: usize| match (is_signed, 128 - 8 * size) {
                    (true, spare) => (bits << spare).cast_signed() >> spare,
                    (false, spare) => (bits << spare >> spare).cast_signed(),
                };
                let value = widen(load(from, EXPORT), from_size);
                let fits = widen(value.cast_unsigned(), to_size) == value;
                ensure!(
                    fits,
                    Conversion,
                    "the {} {value} does not fit in {to_size} bytes",
                    self.name()
                );
                store(value.cast_unsigned(), to, !EXPORT);
            }
        }
        Ok(())
    }
}

/// The number that `bytes` hold. They are big-endian unless they `are_native`.
fn load(bytes: &[u8], are_native: bool) -> u128 {
    let push = |bits: u128, &byte: &u8| bits << 8 | u128::from(byte);
    match are_native && cfg!(target_endian = "little") {
        true => bytes.iter().rfold(0, push),
        false => bytes.iter().fold(0, push),
    }
}

fn store(bits: u128, bytes: &mut [u8], are_native: bool) {
    bytes.copy_from_slice(&bits.to_be_bytes()[16 - bytes.len()..]);
    if are_native && cfg!(target_endian = "little") {
        bytes.reverse();
    }
}

fn rounded<F: FloatConvert<T>, T: Float>(number: F) -> T {
    number.convert(&mut false).value
}

/// The bits of a `long double` in IEEE's binary128.
fn quad_of(native: &[u8]) -> u128 {
    if IS_X87 {
        rounded::<_, Quad>(X87DoubleExtended::from_bits(load(&native[..10], true))).to_bits()
    } else if IS_OF_DOUBLES {
        let parts = native
            .chunks(8)
            .map(|it| rounded(Double::from_bits(load(it, true))));
        parts
            .fold(-Quad::ZERO, |sum, part| (sum + part).value)
            .to_bits()
    } else {
        load(native, true)
    }
}

fn store_long_double(bits: u128, native: &mut [u8]) {
    let mut rest = Quad::from_bits(bits);
    if IS_X87 {
        store(
            rounded::<_, X87DoubleExtended>(rest).to_bits(),
            native,
            true,
        );
    } else if IS_OF_DOUBLES {
        for place in native.chunks_mut(8) {
            let part: Double = rounded(rest);
            store(part.to_bits(), place, true);
            rest = if part.is_finite() {
                (rest - rounded(part)).value
            } else {
                Quad::ZERO
            };
        }
    } else {
        store(bits, native, true);
    }
}

impl Datatype {
    /// What the same calls would make if each predefined datatype had the size that `size_of`
    /// gives it, and needed no alignment.
    pub fn with_sizes(&self, size_of: &dyn Fn(Named) -> Result<usize>) -> Result<Rc<Self>> {
        let mut recipe = self.recipe().clone();
        match self.name() {
            Some(name) if self.size() > 0 => {
                let (count, old) = (size_of(name)? as i64, Rc::new(Self::named(Named::BYTE)));
                recipe = Recipe::Contiguous { count, old };
            }
            _ => {
                for part in recipe.parts_mut() {
                    *part = part.with_sizes(size_of)?;
                }
            }
        }
        Self::new(recipe).map(Rc::new)
    }

    /// Visits the type signature of `count` of it, as predefined datatypes and their counts.
    pub fn each_named(
        &self,
        count: usize,
        visit: &mut dyn FnMut(Named, usize) -> Result,
    ) -> Result {
        let len = self.size() * count;
        match (self.element(), self.recipe()) {
            _ if len == 0 => Ok(()),
            (Some(name), _) => visit(name, len / name.size()),
            (None, Recipe::Struct { lens, members, .. }) => (0..count).try_for_each(|_| {
                let mut blocks = members.iter().zip(lens.iter());
                blocks.try_for_each(|(member, len)| member.each_named(len as usize, visit))
            }),
            (None, recipe) => recipe.parts()[0].each_named(len / recipe.parts()[0].size(), visit),
        }
    }

    /// The length of one in `external32`.
    pub fn external_size(&self) -> Result<usize> {
        match self.element() {
            Some(name) if self.size() > 0 => Ok(self.size() / name.size() * name.external_size()),
            _ => Ok(self.with_sizes(&|name| Ok(name.external_size()))?.size()),
        }
    }
}

impl Elements {
    /// Fills `external`, which has room for them all, with the elements in `external32`.
    pub fn export(&self, mpi: Mpi, mut external: &mut [u8]) -> Result {
        let mut packed = self.data().set_aside(mpi);
        let mut packed = &*packed.bytes();
        self.datatype()
            .each_named(self.count(), &mut |name, count| {
                let from = packed.split_off(..count * name.size());
                let to = external.split_off_mut(..count * name.external_size());
                name.convert::<true>(from.expect("it is packed"), to.expect("there is room"))
            })
    }

    /// Sets as many basic elements as `external` holds in `external32`, and gives their native length.
    pub fn import(&self, mpi: Mpi, mut external: &[u8]) -> Result<usize> {
        let mut packed = crate::engine::Scratch::new(mpi, self.data().len());
        let mut done = 0;
        self.datatype()
            .each_named(self.count(), &mut |name, count| {
                let size = name.external_size();
                let from = external.split_off(..external.len().min(count * size));
                let from = from.expect("it is inside");
                let (count, start) = (from.len() / size, done);
                done += count * name.size();
                name.convert::<false>(&from[..count * size], &mut packed.bytes()[start..done])
            })?;
        self.data()
            .unpack(0, packed.bytes()[..done].as_ref().into());
        Ok(done)
    }
}
