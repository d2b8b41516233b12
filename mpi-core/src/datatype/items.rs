//! Arrays of a datatype's elements. Each is a checked buffer argument, scratch memory, or a part of
//! another, so its elements can be read and written.
#![allow(unsafe_code)]

use super::Datatype;
use super::data::Data;
use super::form::too_large;
use crate::address::Address;
use crate::engine::{Mpi, Scratch};
use crate::error::Result;
use kernel_sim::memory::CallerBytes;
use std::ops::Range;
use std::rc::Rc;

/// An array that borrows its datatype and its memory.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    datatype: &'a Datatype,
    address: Address,
    count: usize,
}

impl<'a> Items<'a> {
    /// # Safety
    /// The elements can be used for as long as the result is.
    #[inline(always)]
    pub(crate) unsafe fn new(datatype: &'a Datatype, address: Address, count: usize) -> Self {
        Self {
            datatype,
            address,
            count,
        }
    }

    /// Where it begins.
    #[inline(always)]
    pub fn address(self) -> Address {
        self.address
    }

    /// How many elements it has.
    #[inline(always)]
    pub fn count(self) -> usize {
        self.count
    }

    /// Whether it is exactly `count` elements of `datatype`.
    #[inline(always)]
    pub(crate) fn is_array_of(self, datatype: &Datatype, count: usize) -> bool {
        std::ptr::eq(self.datatype, datatype) && self.count == count
    }

    /// Panics unless the elements are inside.
    #[inline(always)]
    pub fn part(self, Range { start, end }: Range<usize>) -> Self {
        assert!(start <= end && end <= self.count);
        Self {
            address: (self.address).offset(self.datatype.displacement(start as isize)),
            count: end - start,
            ..self
        }
    }

    /// Its bytes.
    #[inline(always)]
    pub fn data(self) -> Data<'a> {
        let form = &self.datatype.form;
        let len = form.size() * self.count;
        let is_run = self.datatype.is_dense || (self.count <= 1 && form.layout.is_run());
        // SAFETY: these are the elements' bytes.
        unsafe {
            Data::new(
                self.address.offset(form.origin),
                len,
                (!is_run).then_some(form),
            )
        }
    }

    /// Room for an array like this one.
    #[inline]
    pub(crate) fn spare(self, mpi: Mpi) -> Spare<'a> {
        let form = &self.datatype.form;
        let one = form.true_bounds.union(form.bounds);
        let last = form.extent().saturating_mul(self.count.max(1) as isize - 1);
        // Rounding down keeps the elements aligned.
        let lower = one.lower.saturating_add(last.min(0)) & !15;
        let len = one.upper.saturating_add(last.max(0)).saturating_sub(lower);
        let mut _scratch = Scratch::new(mpi, len as usize);
        let address = Address::of(_scratch.bytes().as_mut_ptr()).offset(-lower);
        let items = Self { address, ..self };
        Spare { items, _scratch }
    }
}

/// Whether two arrays of a reduction are the same one.
impl PartialEq for Items<'_> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

/// An array in scratch memory.
pub struct Spare<'a> {
    items: Items<'a>,
    _scratch: Scratch,
}

impl Spare<'_> {
    #[inline(always)]
    pub fn items(&self) -> Items<'_> {
        self.items
    }
}

/// A checked buffer argument, which keeps its datatype alive.
#[derive(Clone)]
pub struct Elements {
    datatype: Rc<Datatype>,
    address: Address,
    count: usize,
}

impl Elements {
    /// Checks a buffer argument.
    ///
    /// # Safety
    /// Unless this refuses them, the elements can be read, and written by an operation that writes,
    /// until every operation that is given them has completed.
    #[inline(always)]
    pub unsafe fn new(datatype: Rc<Datatype>, address: Address, count: usize) -> Result<Self> {
        datatype.check(address, count)?;
        Ok(Self {
            datatype,
            address,
            count,
        })
    }

    /// Its datatype.
    #[inline(always)]
    pub fn datatype(&self) -> &Rc<Datatype> {
        &self.datatype
    }

    /// How many elements it has.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    /// The array.
    #[inline(always)]
    pub fn items(&self) -> Items<'_> {
        // SAFETY: promised to `new`.
        unsafe { Items::new(&self.datatype, self.address, self.count) }
    }

    /// Its bytes.
    #[inline(always)]
    pub fn data(&self) -> Data<'_> {
        self.items().data()
    }

    /// Takes this as the first of several equal blocks, and gives block `index`.
    ///
    /// # Safety
    /// The program's buffer has that block.
    #[inline(always)]
    pub(crate) unsafe fn block(&self, index: usize) -> Data<'_> {
        let start = self.datatype.displacement((index * self.count) as isize);
        // SAFETY: passed on.
        unsafe { Items::new(&self.datatype, self.address.offset(start), self.count) }.data()
    }

    /// The block that lies so many elements further on.
    ///
    /// # Safety
    /// The program has given this displacement, in elements, for the block.
    pub unsafe fn displaced(mut self, elements: isize) -> Self {
        self.address = self.address.offset(self.datatype.displacement(elements));
        self
    }
}

impl Datatype {
    /// Refuses what cannot be an array of `count` elements.
    #[inline(always)]
    pub(crate) fn check(&self, address: Address, count: usize) -> Result {
        ensure!(self.is_committed(), Type, "the datatype is not committed");
        let len = isize::try_from(count).ok();
        let len = len.and_then(|count| (self.size() as isize).checked_mul(count));
        let is_null = len.ok_or_else(too_large)? > 0 && address == Address::NULL;
        ensure!(
            !is_null || self.form.true_bounds.lower != 0,
            Buffer,
            "the buffer is null"
        );
        Ok(())
    }

    /// A quicker [`Elements::new`]. It gives nothing if the elements have holes or an argument is
    /// wrong.
    ///
    /// # Safety
    /// As for that, and the datatype is predefined.
    #[inline(always)]
    pub unsafe fn dense_bytes(&self, address: Address, count: u32) -> Option<CallerBytes> {
        let len = u64::from(self.size() as u8) * u64::from(count);
        let is_null = address == Address::NULL && len > 0;
        // SAFETY: passed on.
        (self.is_dense && !is_null && len <= isize::MAX as u64)
            .then(|| unsafe { address.bytes(len as usize) })
    }

    /// The bytes from an array's start to element `index`.
    #[inline(always)]
    fn displacement(&self, index: isize) -> isize {
        self.form.extent().wrapping_mul(index)
    }
}
