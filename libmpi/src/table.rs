//! Objects by handle.

use crate::ffi::Handle;
use mpi_core::{Class, Error, Failure, Result};
use slab::Slab;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

/// A handle is its kind's null handle, plus this bit and an index if it was made at run time.
const MADE: Handle = Handle::MIN;

#[inline]
pub fn handle_of(null: Handle, index: usize) -> Handle {
    (null | MADE) + index as Handle
}

/// The inverse of [`handle_of`]. Other handles give an index past any table's end.
#[inline]
pub fn index_of(null: Handle, handle: Handle) -> usize {
    handle.wrapping_sub(null | MADE) as u32 as usize
}

/// What a handle can name.
pub trait Named: Sized + 'static {
    const NULL: Handle;
    /// That of the error for a bad handle.
    const CLASS: Class;
    const NOUN: &'static str;

    /// Tells the object its handle, if it keeps one.
    fn set_handle(&self, _: Handle) {}
}

/// The error for a handle that names no `T`.
#[cold]
pub fn unknown<T: Named>(handle: Handle) -> Error {
    Failure::new(T::CLASS, || match handle == T::NULL {
        true => format!("the {} is null", T::NOUN),
        false => format!("{handle:#x} is no {}", T::NOUN),
    })
}

/// The objects of one kind. Freeing a handle leaves its object to those who still use it.
pub struct Table<T> {
    /// By the low byte of their handles.
    predefined: [OnceCell<(Handle, Rc<T>)>; 256],
    made: RefCell<Slab<Rc<T>>>,
    /// So many at the front of `made` are predefined too.
    permanent: Cell<usize>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            predefined: [const { OnceCell::new() }; 256],
            made: RefCell::default(),
            permanent: Cell::new(0),
        }
    }
}

impl<T: Named> Table<T> {
    /// Adds a predefined object. Those whose handles look made must come first, and in order.
    pub fn define(&self, handle: Handle, object: impl Into<Rc<T>>) {
        let object = object.into();
        object.set_handle(handle);
        if handle & MADE == 0 {
            let place = &self.predefined[usize::from(handle as u8)];
            assert!(place.set((handle, object)).is_ok());
        } else {
            assert_eq!(self.add(object), handle);
            self.permanent.update(|count| count + 1);
        }
    }

    #[inline(always)]
    pub fn predefined(&self, handle: Handle) -> Option<&Rc<T>> {
        let (known, object) = self.predefined[usize::from(handle as u8)].get()?;
        (*known == handle).then_some(object)
    }

    /// Lends the object, if there is one, for a moment in which no handle of this kind is made or
    /// freed.
    #[inline(always)]
    pub fn lend<R>(&self, handle: Handle, look: impl FnOnce(&Rc<T>) -> Option<R>) -> Option<R> {
        let made;
        look(match self.predefined(handle) {
            Some(object) => object,
            None => {
                made = self.made.borrow();
                made.get(index_of(T::NULL, handle))?
            }
        })
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Result<Rc<T>> {
        let object = self.lend(handle, |object| Some(object.clone()));
        object.ok_or_else(|| unknown::<T>(handle))
    }

    /// Gives `handle` back, if it names an object.
    pub fn check(&self, handle: Handle) -> Result<Handle> {
        self.get(handle).map(|_| handle)
    }

    /// Gives a handle to an object.
    pub fn add(&self, object: impl Into<Rc<T>>) -> Handle {
        let object = object.into();
        let handle = handle_of(T::NULL, self.made.borrow_mut().insert(object.clone()));
        object.set_handle(handle);
        handle
    }

    /// The object, unless it is predefined.
    pub fn get_freeable(&self, handle: Handle) -> Result<Rc<T>> {
        let object = self.get(handle)?;
        if handle & MADE == 0 || index_of(T::NULL, handle) < self.permanent.get() {
            let cause = || format!("a predefined {} cannot be freed", T::NOUN);
            return Err(Failure::new(T::CLASS, cause));
        }
        Ok(object)
    }

    pub fn remove(&self, handle: Handle) -> Result<Rc<T>> {
        self.get_freeable(handle)?.set_handle(T::NULL);
        Ok(self.made.borrow_mut().remove(index_of(T::NULL, handle)))
    }
}
