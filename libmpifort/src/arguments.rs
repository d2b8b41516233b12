//! The arguments that differ between Fortran and C. Each type here lives for one call: C gets its
//! `pointer`, and dropping it gives Fortran the result.

use crate::constants::{MPI_MAX_LIBRARY_VERSION_STRING, MPI_UNDEFINED};
use std::ffi::{CStr, c_int, c_void};
use std::slice;

/// The address of a variable. Fortran passes everything that way.
pub type Argument = *mut c_void;

unsafe extern "C" {
    safe fn PMPI_File_f2c(file: c_int) -> *mut c_void;
    safe fn PMPI_File_c2f(file: *mut c_void) -> c_int;
}

// A common block or an `EQUIVALENCE` can leave a long integer unaligned.
pub unsafe fn get<T>(variable: Argument) -> T {
    variable.cast::<T>().read_unaligned()
}

pub unsafe fn set<T>(variable: Argument, value: T) {
    variable.cast::<T>().write_unaligned(value);
}

pub fn address_of<T>(value: &mut T) -> Argument {
    std::ptr::from_mut(value).cast()
}

/// An `INTEGER` as in MPI-1, or an address-sized one.
pub trait Integer: Copy {
    fn narrow(wide: isize) -> Self;
    fn widen(self) -> isize;
}

impl Integer for c_int {
    fn narrow(wide: isize) -> Self {
        wide as Self
    }

    fn widen(self) -> isize {
        self as isize
    }
}

impl Integer for isize {
    fn narrow(wide: isize) -> Self {
        wide
    }

    fn widen(self) -> isize {
        self
    }
}

/// A string without its padding, and with a null.
pub struct Text(Vec<u8>);

impl Text {
    pub unsafe fn new(text: Argument, length: c_int, keeps_indent: bool) -> Self {
        let mut text: &[u8] = match length {
            ..=0 => &[],
            _ => slice::from_raw_parts(text.cast(), length as usize),
        };
        while let [rest @ .., b' '] = text {
            text = rest;
        }
        while let ([b' ', rest @ ..], false) = (text, keeps_indent) {
            text = rest;
        }
        Self([text, b"\0"].concat())
    }

    pub fn pointer(&mut self) -> Argument {
        self.0.as_mut_ptr().cast()
    }
}

/// Room for the longest string that any call gives. It has no null until C writes one.
pub struct TextOut {
    bytes: Vec<u8>,
    variable: *mut u8,
    length: c_int,
}

impl TextOut {
    pub unsafe fn new(variable: Argument, length: c_int) -> Self {
        Self {
            bytes: vec![b' '; MPI_MAX_LIBRARY_VERSION_STRING as usize],
            variable: variable.cast(),
            length,
        }
    }

    pub fn pointer(&mut self) -> Argument {
        self.bytes.as_mut_ptr().cast()
    }
}

impl Drop for TextOut {
    fn drop(&mut self) {
        let Ok(text) = CStr::from_bytes_until_nul(&self.bytes) else {
            return;
        };
        let padded = text.to_bytes().iter().chain(std::iter::repeat(&b' '));
        for (at, &byte) in (0..self.length as isize).zip(padded) {
            // SAFETY: the variable has that length.
            unsafe { self.variable.offset(at).write(byte) };
        }
    }
}

/// A variable that C has in another form.
pub struct Converted<T: Copy> {
    value: T,
    variable: Argument,
    back: fn(T) -> c_int,
}

impl<T: Copy> Converted<T> {
    unsafe fn new(variable: Argument, value: T, back: fn(T) -> c_int) -> Self {
        Self {
            value,
            variable,
            back,
        }
    }

    pub fn pointer(&mut self) -> Argument {
        address_of(&mut self.value)
    }
}

impl<T: Copy> Drop for Converted<T> {
    fn drop(&mut self) {
        // SAFETY: the variable is an `INTEGER`.
        unsafe { set(self.variable, (self.back)(self.value)) }
    }
}

/// The room for a string and then its length, in both of which C counts the null. 0 asks for no string.
pub unsafe fn text_length(variable: Argument) -> Converted<c_int> {
    let room: c_int = get(variable);
    let with_null = room.saturating_add((room > 0).into());
    Converted::new(variable, with_null, |it| it - c_int::from(it > 0))
}

/// A place in an array of requests.
pub unsafe fn index(variable: Argument) -> Converted<c_int> {
    Converted::new(variable, MPI_UNDEFINED, |it| it + c_int::from(it >= 0))
}

/// An address or an extent of MPI-1, which loses its upper half. Differences stay right.
pub unsafe fn narrowed(variable: Argument) -> Converted<isize> {
    Converted::new(variable, 0, c_int::narrow)
}

/// Displacements of MPI-1.
pub unsafe fn widened(array: Argument, count: c_int) -> Vec<isize> {
    Vec::from_iter((0..count).map(|at| array.cast::<c_int>().add(at as usize).read().widen()))
}

pub unsafe fn file(variable: Argument) -> Argument {
    PMPI_File_f2c(get(variable))
}

pub unsafe fn file_out(variable: Argument) -> Converted<Argument> {
    Converted::new(variable, file(variable), |it| PMPI_File_c2f(it))
}

/// Places in an array of requests, and how many C has written.
pub struct Indices {
    array: *mut c_int,
    count: Argument,
}

impl Indices {
    pub unsafe fn new(array: Argument, count: Argument) -> Self {
        set::<c_int>(count, 0);
        let array = array.cast();
        Self { array, count }
    }

    pub fn pointer(&mut self) -> Argument {
        self.array.cast()
    }
}

impl Drop for Indices {
    fn drop(&mut self) {
        // SAFETY: C has written that many, or else the count is not positive.
        unsafe { (0..get::<c_int>(self.count)).for_each(|at| *self.array.add(at as usize) += 1) }
    }
}
