//! Pointers to a call's small arguments and results.

use super::Int;
use crate::abi::{STATUS_IGNORE, SUCCESS};
use crate::error::{Error, Result, natural};
use std::cell::Cell;
use std::ffi::{CStr, c_char};

#[cold]
fn missing(address: usize) -> Error {
    match address {
        0 => error!(ERR_ARG, "a pointer argument is null"),
        _ => error!(ERR_ARG, "the status is ignored"),
    }
}

/// Points to one value: a result, or a handle that the call changes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    /// Whether it is neither null nor `MPI_STATUS_IGNORE`, which is 1.
    #[inline(always)]
    fn is_given(self) -> bool {
        self.0.addr() > STATUS_IGNORE as usize
    }

    #[inline(always)]
    pub fn cell(&self) -> Result<&Cell<T>> {
        // SAFETY: see the module. A cell, because two arguments may point to one variable.
        let cell = self.is_given().then(|| unsafe { &*self.0.cast() });
        cell.ok_or_else(|| missing(self.0.addr()))
    }

    #[inline(always)]
    pub fn get(self) -> Result<T> {
        self.cell().map(Cell::get)
    }

    #[inline(always)]
    pub fn set(self, value: T) -> Result {
        self.fill(|| Ok(value))
    }

    /// Sets it to what `make` gives, which does not run if the pointer is null.
    #[inline(always)]
    pub fn fill(self, make: impl FnOnce() -> Result<T>) -> Result {
        let cell = self.cell()?;
        cell.set(make()?);
        Ok(())
    }
}

/// Points to as many values as another argument says.
pub type Array<T> = Out<T>;

impl<T> Array<T> {
    /// # Safety
    /// The standard promises `len` values, if the call uses the array at all.
    #[inline(always)]
    pub unsafe fn with_len(self, len: Int) -> Slice<T> {
        Slice { first: self, len }
    }
}

/// An [`Array`] with its length. Both are checked only when it is used.
#[derive(Clone, Copy)]
pub struct Slice<T> {
    first: Out<T>,
    len: Int,
}

impl<T: Copy> Slice<T> {
    #[inline]
    pub fn cells(&self) -> Result<&[Cell<T>]> {
        match natural(self.len)? {
            0 => Ok(&[]),
            _ if !self.first.is_given() => Err(missing(self.first.0.addr())),
            // SAFETY: promised to `with_len`. Cells, as in `Out::cell`.
            len => Ok(unsafe { std::slice::from_raw_parts(self.first.0.cast(), len) }),
        }
    }

    pub fn read(self) -> Result<Vec<T>> {
        Ok(self.cells()?.iter().map(Cell::get).collect())
    }

    /// Stores `values` at the front.
    pub fn write(self, values: &[T]) -> Result {
        let (len, room) = (values.len() as Int, self.len);
        ensure!(len <= room, ERR_ARG, "{len} values do not fit in {room}");
        let front = Self { len, ..self };
        std::iter::zip(front.cells()?, values).for_each(|(cell, value)| cell.set(*value));
        Ok(())
    }

    /// Points to one value, unless the whole array is null or ignored. Panics past the end.
    #[inline(always)]
    pub fn at(self, index: usize) -> Out<T> {
        if !self.first.is_given() {
            return self.first;
        }
        assert!(index < self.len.max(0) as usize);
        Out(self.first.0.wrapping_add(index))
    }
}

impl<T> From<Out<T>> for Slice<T> {
    fn from(first: Out<T>) -> Self {
        Self { first, len: 1 }
    }
}

impl Slice<u8> {
    /// Stores as much of `text` as fits before a terminating null, and returns its length.
    pub fn write_text(self, text: impl AsRef<[u8]>) -> Result<Int> {
        let fits = text.as_ref().iter().take(self.len.max(1) as usize - 1);
        let bytes: Vec<u8> = fits.copied().chain([0]).collect();
        self.write(&bytes).map(|()| bytes.len() as Int - 1)
    }
}

/// A C string.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(Out<c_char>);

impl Text {
    pub fn read(self) -> Result<Vec<u8>> {
        self.0.cell()?;
        // SAFETY: see the module.
        Ok(unsafe { CStr::from_ptr(self.0.0) }.to_bytes().to_vec())
    }
}

/// `MPI_Status`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    bytes_low: u32,
    /// The rest of the length, above a bit that says whether the request was cancelled.
    bytes_high: u32,
    pub source: Int,
    pub tag: Int,
    pub error: Int,
}

impl Status {
    #[inline]
    pub fn new(source: Int, tag: Int, bytes: u64, cancelled: bool) -> Self {
        Self {
            bytes_low: bytes as u32,
            bytes_high: ((bytes >> 32) as u32) << 1 | u32::from(cancelled),
            source,
            tag,
            error: SUCCESS,
        }
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.bytes_high >> 1) << 32 | u64::from(self.bytes_low)
    }

    pub fn is_cancelled(&self) -> bool {
        self.bytes_high & 1 == 1
    }
}

impl Out<Status> {
    pub const IGNORE: Self = Self(std::ptr::without_provenance_mut(STATUS_IGNORE as usize));

    /// A status may be ignored, but not null.
    #[inline(always)]
    pub fn check(self) -> Result {
        ensure!(!self.0.is_null(), ERR_ARG, "a pointer argument is null");
        Ok(())
    }

    /// Sets all but the error, which the standard leaves to the calls that end several requests.
    #[inline(always)]
    pub fn report(self, status: impl FnOnce() -> Status) {
        if self.is_given()
            && let Ok(Status { error, .. }) = self.get()
        {
            let _ = self.set(Status { error, ..status() });
        }
    }

    pub fn report_error(self, error: Int) {
        if self.is_given()
            && let Ok(old) = self.get()
        {
            let _ = self.set(Status { error, ..old });
        }
    }
}
