//! Arrays of a datatype's elements. Each is a checked buffer argument, scratch memory, or a part of
//! another, so its elements can be read and written.
#![allow(unsafe_code)]

use super::form::too_large;
use super::{Data, Datatype};
use crate::error::{Result, natural};
use crate::ffi::{Address, Choice, Handle, Int};
use crate::library::{Library, Mpi};
use crate::scratch::Scratch;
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
    pub unsafe fn new(datatype: &'a Datatype, address: Address, count: usize) -> Self {
        Self {
            datatype,
            address,
            count,
        }
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        self.address
    }

    #[inline(always)]
    pub fn count(self) -> usize {
        self.count
    }

    /// Whether it is exactly `count` elements of `datatype`.
    #[inline(always)]
    pub fn is_array_of(self, datatype: &Datatype, count: usize) -> bool {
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
    pub fn spare(self, mpi: Mpi) -> Spare<'a> {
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
pub struct Elements {
    datatype: Rc<Datatype>,
    address: Address,
    count: usize,
}

impl Library {
    #[inline(always)]
    pub fn elements(&self, buffer: Choice, count: Int, datatype: Handle) -> Result<Elements> {
        let datatype = self.datatypes.get(datatype)?;
        let Items { address, count, .. } = datatype.check(buffer, count)?;
        Ok(Elements {
            datatype,
            address,
            count,
        })
    }
}

impl Elements {
    #[inline(always)]
    pub fn data(&self) -> Data<'_> {
        // SAFETY: the first block is the buffer that was checked.
        unsafe { self.block(0) }
    }

    /// Takes this as the first of several equal blocks, and gives block `index`.
    ///
    /// # Safety
    /// The program's buffer has that block.
    #[inline(always)]
    pub unsafe fn block(&self, index: usize) -> Data<'_> {
        let start = self.datatype.displacement((index * self.count) as isize);
        // SAFETY: passed on.
        unsafe { Items::new(&self.datatype, self.address.offset(start), self.count) }.data()
    }

    /// # Safety
    /// The program has given this displacement, in elements, for the block.
    pub unsafe fn displaced(mut self, elements: isize) -> Self {
        self.address = self.address.offset(self.datatype.displacement(elements));
        self
    }
}

impl Datatype {
    /// Checks a buffer argument with the count that came with it.
    #[inline(always)]
    pub fn check(&self, buffer: Choice, count: Int) -> Result<Items<'_>> {
        let count = natural(count)?;
        ensure!(
            self.is_committed.get(),
            ERR_TYPE,
            "the datatype is not committed"
        );
        let len = (self.form.size() as isize).checked_mul(count as isize);
        if len.ok_or_else(too_large)? > 0 && is_special(buffer) {
            ensure!(
                !buffer.is_in_place(),
                ERR_BUFFER,
                "MPI_IN_PLACE is not allowed here"
            );
            ensure!(
                self.form.true_bounds.lower != 0,
                ERR_BUFFER,
                "the buffer is null"
            );
        }
        // SAFETY: see `Choice`.
        Ok(unsafe { Items::new(self, buffer.address(), count) })
    }

    /// A quicker [`check`](Self::check) for a predefined datatype. It gives nothing if the elements
    /// have holes or an argument is wrong.
    #[inline(always)]
    pub fn check_dense(&self, buffer: Choice, count: Int) -> Option<CallerBytes> {
        let len = u64::from(self.form.size() as u8) * u64::from(u32::try_from(count).ok()?);
        let is_good = self.is_dense && !(is_special(buffer) && len > 0) && len <= isize::MAX as u64;
        // SAFETY: see `Choice`.
        is_good.then(|| unsafe { buffer.address().bytes(len as usize) })
    }

    /// The bytes from an array's start to element `index`.
    #[inline(always)]
    fn displacement(&self, index: isize) -> isize {
        self.form.extent().wrapping_mul(index)
    }
}

/// Whether it is `MPI_IN_PLACE` or null, which are -1 and 0.
#[inline(always)]
fn is_special(buffer: Choice) -> bool {
    matches!(buffer.address().number(), -1..=0)
}
