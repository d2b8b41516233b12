//! Pointers to a call's arguments and results.

use super::Int;
use crate::abi::{IN_PLACE, STATUS_IGNORE, UNDEFINED};
use mpi_core::{Address, Error, Result};
use std::cell::Cell;
use std::ffi::CStr;
use std::ptr::NonNull;

/// A count, which must not be negative.
#[inline(always)]
pub fn natural(count: impl Into<i64>) -> Result<usize> {
    let count = count.into();
    usize::try_from(count).map_err(|_| match count < 0 {
        true => error!(Count, "the count {count} is negative"),
        false => error!(Count, "the count {count} is too large for this machine"),
    })
}

#[cold]
fn missing(address: usize) -> Error {
    match address {
        0 => error!(Arg, "a pointer argument is null"),
        _ => error!(Arg, "the status is ignored"),
    }
}

#[cold]
fn too_large() -> Error {
    error!(
        ValueTooLarge,
        "a result does not fit its argument: use the call that ends in _c"
    )
}

/// A buffer argument, which the standard calls a *choice* argument. Only C can make one. It is good
/// for the count and datatype that came with it, until its operation completes.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Choice(Address);

impl Choice {
    #[inline(always)]
    pub fn address(self) -> Address {
        self.0
    }

    #[inline]
    pub fn is_in_place(self) -> bool {
        self.0.number() == IN_PLACE as isize
    }
}

/// Points to one value: a result, or a handle that the call changes.
#[derive(Clone, Copy)]
pub struct Out<T>(NonNull<T>);

impl<T: Copy> Out<T> {
    /// Refuses null and `MPI_STATUS_IGNORE`, which is 1.
    ///
    /// # Safety
    /// Any other pointer can be read and written for as long as the result is used.
    #[inline(always)]
    pub unsafe fn new(pointer: *mut T) -> Result<Self> {
        // SAFETY: passed on.
        unsafe { Self::given(pointer) }.ok_or_else(|| missing(pointer.addr()))
    }

    /// # Safety
    /// As for [`new`](Self::new).
    #[inline(always)]
    pub(super) unsafe fn given(pointer: *mut T) -> Option<Self> {
        let pointer = NonNull::new(pointer).filter(|it| it.addr().get() > STATUS_IGNORE as usize);
        pointer.map(Self)
    }

    /// A cell, because two arguments may point to one variable.
    #[inline(always)]
    pub fn cell(&self) -> &Cell<T> {
        // SAFETY: promised to `new`.
        unsafe { self.0.cast().as_ref() }
    }

    #[inline(always)]
    pub fn get(self) -> T {
        self.cell().get()
    }

    /// It fails only for a number that does not fit.
    #[inline(always)]
    pub fn set(self, value: impl TryInto<T>) -> Result {
        self.cell().set(value.try_into().map_err(|_| too_large())?);
        Ok(())
    }
}

/// An array with its length. Both are checked only when it is used.
#[derive(Clone, Copy)]
pub struct Slice<T> {
    first: *mut T,
    len: i64,
}

impl<T: Copy> Slice<T> {
    /// # Safety
    /// The standard promises `len` values, if the call uses the array at all.
    #[inline(always)]
    pub unsafe fn new(first: *mut T, len: i64) -> Self {
        Self { first, len }
    }

    /// Where it begins, to compare with a constant such as `MPI_UNWEIGHTED`.
    pub fn address(self) -> Address {
        Address::of(self.first)
    }

    #[inline]
    pub fn cells(&self) -> Result<&[Cell<T>]> {
        match natural(self.len)? {
            0 => Ok(&[]),
            // SAFETY: promised to `new`.
            len => unsafe {
                Out::new(self.first)?;
                Ok(std::slice::from_raw_parts(self.first.cast(), len))
            },
        }
    }

    pub fn read(self) -> Result<Vec<T>> {
        Ok(self.cells()?.iter().map(Cell::get).collect())
    }

    /// Stores `values` at the front.
    pub fn write(self, values: impl IntoIterator<Item: TryInto<T>>) -> Result {
        let values = values
            .into_iter()
            .map(|it| it.try_into().map_err(|_| too_large()));
        let values = values.collect::<Result<Vec<T>>>()?;
        let (len, room) = (values.len() as i64, self.len);
        ensure!(len <= room, Arg, "{len} values do not fit in {room}");
        let front = Self { len, ..self };
        std::iter::zip(front.cells()?, values).for_each(|(cell, value)| cell.set(value));
        Ok(())
    }

    /// One value's place, unless the whole array is null or ignored. Panics past the end.
    #[inline(always)]
    pub(super) fn place(self, index: usize) -> Option<Out<T>> {
        // SAFETY: promised to `new`.
        unsafe {
            let first = Out::given(self.first)?;
            assert!((index as u64) < self.len.max(0) as u64);
            Some(Out(first.0.add(index)))
        }
    }
}

/// An array of counts, sizes or displacements. Their width depends on the call's form.
#[derive(Clone, Copy)]
pub enum Counts {
    Narrow(Slice<i32>),
    Wide(Slice<i64>),
}

impl Counts {
    /// # Safety
    /// As for [`Slice::new`].
    #[inline(always)]
    pub unsafe fn new<T: TryInto<i64>>(first: *mut T, len: i64) -> Self {
        const { assert!(matches!(size_of::<T>(), 4 | 8)) };
        // SAFETY: passed on. `T` is an integer of that size.
        unsafe {
            match size_of::<T>() {
                4 => Self::Narrow(Slice::new(first.cast(), len)),
                _ => Self::Wide(Slice::new(first.cast(), len)),
            }
        }
    }

    #[inline]
    pub fn iter(&self) -> Result<impl Iterator<Item = i64>> {
        let (narrow, wide) = match self {
            Self::Narrow(all) => (all.cells()?, &[][..]),
            Self::Wide(all) => (&[][..], all.cells()?),
        };
        Ok((narrow.iter().map(|it| it.get().into())).chain(wide.iter().map(Cell::get)))
    }

    /// Stores `values` at the front.
    pub fn write(self, values: impl IntoIterator<Item: TryInto<i32> + TryInto<i64>>) -> Result {
        match self {
            Self::Narrow(all) => all.write(values),
            Self::Wide(all) => all.write(values),
        }
    }
}

/// Points to one count, size or displacement.
#[derive(Clone, Copy)]
pub struct CountOut(Counts);

impl CountOut {
    /// # Safety
    /// As for [`Out::new`].
    #[inline(always)]
    pub unsafe fn new<T: Copy + TryInto<i64>>(pointer: *mut T) -> Result<Self> {
        // SAFETY: passed on.
        unsafe { Out::new(pointer).map(|_| Self(Counts::new(pointer, 1))) }
    }

    #[inline]
    pub fn get(self) -> i64 {
        let value = match self.0 {
            Counts::Narrow(one) => one.place(0).map(|it| it.get().into()),
            Counts::Wide(one) => one.place(0).map(Out::get),
        };
        value.expect("`new` checked it")
    }

    /// It fails only for a number that does not fit.
    #[inline]
    pub fn set(self, value: impl TryInto<i32> + TryInto<i64>) -> Result {
        let result = match self.0 {
            Counts::Narrow(one) => one.place(0).map(|it| it.set(value)),
            Counts::Wide(one) => one.place(0).map(|it| it.set(value)),
        };
        result.expect("`new` checked it")
    }

    /// Sets it to `MPI_UNDEFINED` if there is no value, or if that does not fit.
    #[inline]
    pub fn set_or_undefined(self, value: Option<impl TryInto<i32> + TryInto<i64>>) -> Result {
        match value.map(|value| self.set(value)) {
            Some(Ok(())) => Ok(()),
            _ => self.set(UNDEFINED),
        }
    }
}

/// Room for a C string.
#[derive(Clone, Copy)]
pub struct TextOut(Slice<u8>);

impl TextOut {
    /// # Safety
    /// As for [`Slice::new`].
    pub unsafe fn new(first: *mut u8, len: i64) -> Self {
        // SAFETY: passed on.
        Self(unsafe { Slice::new(first, len) })
    }

    /// Stores as much of `text` as fits before a terminating null, and returns its length.
    pub fn write(self, text: impl AsRef<[u8]>) -> Result<Int> {
        let fits = text.as_ref().iter().take(self.0.len.max(1) as usize - 1);
        let len = fits.len() as Int;
        self.0.write(fits.copied().chain([0])).map(|()| len)
    }

    /// As MPI 4 returns a string: with no room it stores none, and `len` becomes the room needed.
    pub fn write_sized(self, text: impl AsRef<[u8]>, len: Out<Int>) -> Result {
        let room = self.0.len;
        ensure!(room >= 0, Arg, "the length {room} is negative");
        if room > 0 {
            self.write(&text)?;
        }
        len.set(text.as_ref().len() + 1)
    }
}

/// A copy of a C string.
///
/// # Safety
/// `first` is null or points to one.
pub unsafe fn text(first: *mut u8) -> Result<Vec<u8>> {
    // SAFETY: passed on.
    unsafe { Out::new(first).map(|_| CStr::from_ptr(first.cast()).to_bytes().to_vec()) }
}
