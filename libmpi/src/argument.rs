//! Arguments that need the library's tables.
#![allow(unsafe_code)]

use crate::abi::{BYTE, DATATYPE_NULL};
use crate::ffi::{Choice, Handle, Out, Slice, natural};
use crate::library::{Mpi, Object};
use crate::table::Table;
use kernel_sim::memory::CallerBytes;
use mpi_core::{Address, Datatype, Elements, Result};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether `MPI_Address` has given an address that does not fit Fortran's `INTEGER`.
static MAY_HAVE_HALVED: AtomicBool = AtomicBool::new(false);

pub fn note_old_address(address: Address) {
    MAY_HAVE_HALVED.fetch_or(i32::try_from(address.number()).is_err(), Relaxed);
}

/// Refuses `MPI_BOTTOM` with a displacement that is the lower half of an address.
#[inline(never)]
fn check_at_bottom(datatype: &Datatype) -> Result {
    let first = datatype.true_bounds().lower;
    let is_suspect = MAY_HAVE_HALVED.load(Relaxed) && first != 0 && i32::try_from(first).is_ok();
    ensure!(
        !is_suspect || kernel_sim::maps::is_mapped(first as usize),
        Buffer,
        "there is no memory at {first} from MPI_BOTTOM. Fortran's MPI_ADDRESS keeps only half of an \
         address: use MPI_GET_ADDRESS"
    );
    Ok(())
}

/// A buffer argument with its count and datatype, none of them checked.
#[derive(Clone, Copy)]
pub struct Buffer {
    start: Choice,
    count: i64,
    datatype: Handle,
}

impl Buffer {
    /// # Safety
    /// The program gave this count and datatype for the buffer.
    #[inline(always)]
    pub unsafe fn new(start: Choice, count: impl TryInto<i64>, datatype: Handle) -> Self {
        let count = count.try_into().unwrap_or(-1);
        Self {
            start,
            count,
            datatype,
        }
    }

    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.start.is_in_place()
    }

    /// Its start, count and datatype.
    #[inline(always)]
    pub fn parts(self) -> (Choice, i64, Handle) {
        (self.start, self.count, self.datatype)
    }

    /// A buffer of no elements in the same place.
    #[inline(always)]
    pub fn emptied(self, datatype: Handle) -> Self {
        Self {
            count: 0,
            datatype,
            ..self
        }
    }

    #[inline(always)]
    pub fn check(self, mpi: Mpi) -> Result<Elements> {
        // MPICH's programs give the null datatype for an empty message.
        let is_typeless = self.datatype == DATATYPE_NULL && self.count == 0;
        let datatype = if is_typeless { BYTE } else { self.datatype };
        let (datatype, count) = (mpi.datatypes.get(datatype)?, natural(self.count)?);
        ensure!(
            !self.is_in_place() || count == 0,
            Buffer,
            "MPI_IN_PLACE is not allowed here"
        );
        if self.start.address() == Address::NULL && count > 0 {
            check_at_bottom(&datatype)?;
        }
        // SAFETY: promised to `new`.
        unsafe { Elements::new(datatype, self.start.address(), count) }
    }

    /// A quicker [`check`](Self::check), for a predefined datatype with no holes.
    #[inline(always)]
    pub fn dense_bytes(self, mpi: Mpi) -> Option<CallerBytes> {
        let datatype = mpi
            .datatypes
            .predefined(self.datatype)
            .filter(|_| !self.is_in_place())?;
        // SAFETY: promised to `new`.
        unsafe { datatype.dense_bytes(self.start.address(), self.count.try_into().ok()?) }
    }
}

/// The program's variable for a handle that the call makes or frees.
pub struct Slot<T: Object> {
    table: &'static Table<T>,
    out: Out<T::Stored>,
}

impl<T: Object> Slot<T> {
    #[inline]
    pub fn new(mpi: Mpi, out: Out<T::Stored>) -> Self {
        let table = T::table(mpi);
        Self { table, out }
    }

    pub fn handle(&self) -> Handle {
        self.out.get().into()
    }

    pub fn get(&self) -> Result<Rc<T>> {
        self.table.get(self.handle())
    }

    pub fn set_handle(&self, handle: Handle) -> Result {
        self.out.set(T::Stored::from(handle))
    }

    /// Gives `object` a new handle.
    pub fn set(&self, object: impl Into<Rc<T>>) -> Result {
        self.set_handle(self.table.add(object))
    }

    pub fn set_or_null(&self, object: Option<Rc<T>>) -> Result {
        self.set_handle(object.map_or(T::NULL, |it| self.table.add(it)))
    }

    /// Frees the handle, makes the variable null, and gives the object.
    pub fn take(&self) -> Result<Rc<T>> {
        let object = self.table.remove(self.handle())?;
        self.set_handle(T::NULL).map(|()| object)
    }
}

/// The objects that an array of handles names.
pub fn objects<T: Object>(mpi: Mpi, handles: Slice<Handle>) -> Result<Vec<Rc<T>>> {
    let handles = handles.cells()?.iter();
    handles.map(|it| T::table(mpi).get(it.get())).collect()
}
