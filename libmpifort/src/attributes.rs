//! Fortran's attributes are integers, where C's are pointers. The standard has C see an attribute
//! that Fortran set as a pointer to the integer, so that pointer is what libmpi keeps.

use crate::arguments::{Argument, Integer, address_of, get, set};
use crate::constants::{MPI_TAG_UB, MPI_WIN_BASE, MPI_WIN_SIZE};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::{Mutex, MutexGuard};

/// The value that is behind each of those pointers.
fn kept() -> MutexGuard<'static, BTreeMap<usize, isize>> {
    static KEPT: Mutex<BTreeMap<usize, isize>> = Mutex::new(BTreeMap::new());
    KEPT.lock().expect("nothing panics under it")
}

/// The attribute for `value`.
pub unsafe fn keep<T: Integer>(value: T) -> Argument {
    let attribute: Argument = Box::into_raw(Box::new(0_isize)).cast();
    set(attribute, value);
    kept().insert(attribute as usize, value.widen());
    attribute
}

/// What Fortran sees of an attribute: its own integer, or else C's pointer as one.
pub fn value(attribute: Argument) -> isize {
    (kept().get(&(attribute as usize))).map_or(attribute as isize, |&it| it)
}

/// For the delete callback of a key that Fortran made. Under a key of C's, copies may share the
/// integer, so it stays.
pub unsafe fn release(attribute: Argument) {
    if kept().remove(&(attribute as usize)).is_some() {
        drop(Box::from_raw(attribute.cast::<isize>()));
    }
}

fn is_predefined(key: c_int) -> bool {
    [MPI_TAG_UB >> 8, MPI_WIN_BASE >> 8].contains(&(key >> 8))
}

/// A predefined key is odd in C, and one more in Fortran.
pub fn c_key(key: c_int) -> c_int {
    if is_predefined(key) {
        (key - 1) | 1
    } else {
        key
    }
}

/// Where C puts the attribute that Fortran asked for.
pub struct Found<T: Integer> {
    attribute: Argument,
    variable: Argument,
    key: c_int,
    flag: Argument,
    integer: PhantomData<T>,
}

impl<T: Integer> Found<T> {
    pub unsafe fn new(variable: Argument, key: c_int, flag: Argument) -> Self {
        set::<c_int>(flag, 0);
        Self {
            attribute: std::ptr::null_mut(),
            variable,
            key: c_key(key),
            flag,
            integer: PhantomData,
        }
    }

    pub fn pointer(&mut self) -> Argument {
        address_of(&mut self.attribute)
    }
}

impl<T: Integer> Drop for Found<T> {
    fn drop(&mut self) {
        // SAFETY: the variables are the call's. What a predefined attribute points to is standard.
        unsafe {
            let value = match self.key {
                _ if get::<c_int>(self.flag) == 0 => return,
                MPI_WIN_BASE => self.attribute as isize,
                MPI_WIN_SIZE => get(self.attribute),
                key if is_predefined(key) => get::<c_int>(self.attribute).widen(),
                _ => value(self.attribute),
            };
            set(self.variable, T::narrow(value));
        }
    }
}
