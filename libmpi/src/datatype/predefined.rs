//! The predefined datatypes.

use super::{Datatype, Form, Recipe};
use crate::abi::{self, COMBINER_NAMED, DATATYPE_NULL, ERR_TYPE};
use crate::ffi::{Aint, Count, Handle, Int};
use crate::op::float::{Half, LongDouble, Quad};
use crate::op::kernel::{Kernels, Pair, bits, complex, integer, located, logical, real};
use crate::table::Table;
use std::cell::Cell;
use std::ffi::{c_char, c_long, c_ulong};
use std::rc::Rc;

fn basic<T>() -> Form {
    Form::basic(size_of::<T>(), align_of::<T>())
}

fn pair<V, I>() -> Form {
    let at = std::mem::offset_of!(Pair<V, I>, index) as isize;
    let joined = Form::join([(&basic::<V>(), 1, 0), (&basic::<I>(), 1, at)].into_iter());
    let joined = joined.and_then(|joined| joined.resized(0, size_of::<Pair<V, I>>() as isize));
    joined.ok().expect("a pair is small")
}

fn add(
    table: Table<Datatype>,
    handle: Handle,
    name: &str,
    form: Form,
    kernels: Kernels,
) -> Table<Datatype> {
    // The pairs of unlike types have the first handles of the kind that is made at run time. Any
    // other handle holds its type's size.
    let is_made = handle < 0;
    let size = if is_made { 0 } else { form.size() as Handle };
    let handle = handle | size << 8;
    let name = format!("MPI_{name}")
        .replace("__", "_")
        .replace("I_X_", "IX_");
    let recipe = Recipe {
        combiner: COMBINER_NAMED,
        ..Recipe::default()
    };
    let datatype = Datatype {
        is_committed: Cell::new(true),
        predefined: Some(handle),
        kernels,
        ..Datatype::new(form, Rc::new(recipe))
    };
    datatype.attributes.name.replace(name.into());
    if !is_made {
        return table.with(handle, datatype);
    }
    assert_eq!(table.add(datatype), handle);
    table
}

pub fn predefined() -> Table<Datatype> {
    let mut table = Table::new(DATATYPE_NULL, ERR_TYPE, "datatype");
    macro_rules! define {
        ($($form:ident $kernels:ident $parts:tt: $($name:ident)*;)*) => {$($(
            let (form, kernels) = define!(@ $form $kernels $parts);
            table = add(table, abi::$name, stringify!($name), form, kernels);
        )*)*};
        (@ basic none [$type:ty]) => { (basic::<$type>(), |_| None) };
        (@ complex $kernels:ident [$part:ty]) => { (basic::<[$part; 2]>(), $kernels::<$part>) };
        (@ $form:ident $kernels:ident [$($part:ty),*]) => {
            ($form::<$($part),*>(), $kernels::<$($part),*>)
        };
    }
    define! {
        basic none[u8]: PACKED;
        basic none[libc::wchar_t]: WCHAR;
        basic bits[u8]: BYTE;
        basic logical[u8]: C_BOOL CXX_BOOL;
        basic logical[i32]: LOGICAL;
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
        basic integer[Aint]: AINT;
        basic integer[Count]: COUNT OFFSET;
        basic real[Half]: X_C_FLOAT16;
        basic real[f32]: FLOAT REAL REAL4;
        basic real[f64]: DOUBLE DOUBLE_PRECISION REAL8;
        basic real[LongDouble]: LONG_DOUBLE;
        basic real[Quad]: REAL16;
        complex complex[f32]: C_COMPLEX CXX_FLOAT_COMPLEX COMPLEX COMPLEX8;
        complex complex[f64]: C_DOUBLE_COMPLEX CXX_DOUBLE_COMPLEX DOUBLE_COMPLEX COMPLEX16;
        complex complex[LongDouble]: C_LONG_DOUBLE_COMPLEX CXX_LONG_DOUBLE_COMPLEX;
        complex complex[Quad]: COMPLEX32;
        pair located[Int, Int]: _2INT _2INTEGER;
        pair located[f32, f32]: _2REAL;
        pair located[f64, f64]: _2DOUBLE_PRECISION;
        pair located[f32, Int]: FLOAT_INT;
        pair located[f64, Int]: DOUBLE_INT;
        pair located[c_long, Int]: LONG_INT;
        pair located[i16, Int]: SHORT_INT;
        pair located[LongDouble, Int]: LONG_DOUBLE_INT;
    }
    table
}
