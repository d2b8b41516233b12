//! Pointers to the program's memory.
#![allow(unsafe_code)]

use kernel_sim::memory::{CallerBytes, Source};

/// Any address. It proves nothing, so following it is unsafe:
///
/// ```
/// let _ = || unsafe { mpi_core::Address::NULL.read::<u8>() };
/// ```
/// ```compile_fail,E0133
/// let _ = || mpi_core::Address::NULL.read::<u8>();
/// ```
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Address(*mut u8);

// SAFETY: it is only a number.
unsafe impl Send for Address {}

impl Address {
    /// `NULL`, which is also `MPI_BOTTOM`.
    pub const NULL: Self = Self(std::ptr::null_mut());

    /// Where `pointer` points.
    #[inline(always)]
    pub fn of<T: ?Sized>(pointer: *const T) -> Self {
        Self(pointer.cast_mut().cast())
    }

    /// The address as a displacement from `MPI_BOTTOM`.
    #[inline]
    pub fn number(self) -> isize {
        self.0.expose_provenance() as isize
    }

    /// Goes by way of the number, since a datatype may lead from `MPI_BOTTOM` to any object.
    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Self {
        let number = self.number().wrapping_add(bytes);
        Self(std::ptr::with_exposed_provenance_mut(number as usize))
    }

    /// # Safety
    /// As for [`CallerBytes::new`].
    #[inline(always)]
    pub unsafe fn bytes(self, len: usize) -> CallerBytes {
        // SAFETY: passed on.
        unsafe { CallerBytes::new(self.0, len) }
    }

    /// # Safety
    /// `len` bytes can be read at `source` and written here.
    #[inline(always)]
    pub unsafe fn copy_from(self, source: Self, len: usize) {
        // SAFETY: passed on.
        unsafe { (self.bytes(len).sink()).copy_from(Source::new(source.0, len)) }
    }

    /// # Safety
    /// A `T` can be read here. It need not be aligned.
    #[inline(always)]
    pub unsafe fn read<T: Copy>(self) -> T {
        // SAFETY: passed on.
        unsafe { self.0.cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// A `T` can be written here. It need not be aligned.
    #[inline(always)]
    pub unsafe fn write<T: Copy>(self, value: T) {
        // SAFETY: passed on.
        unsafe { self.0.cast::<T>().write_unaligned(value) }
    }
}
