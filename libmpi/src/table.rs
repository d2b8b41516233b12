//! Objects by handle.

use crate::error::{Error, Failure, Result};
use crate::ffi::{Handle, Int};
use slab::Slab;
use std::cell::RefCell;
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

/// The objects of one kind. Freeing a handle leaves its object to those who still use it.
pub struct Table<T> {
    null: Handle,
    class: Int,
    noun: &'static str,
    /// By the low byte of their handles.
    predefined: [Option<(Handle, Rc<T>)>; 256],
    made: RefCell<Slab<Rc<T>>>,
}

impl<T> Table<T> {
    /// A bad handle will be an error of `class`.
    pub fn new(null: Handle, class: Int, noun: &'static str) -> Self {
        Self {
            null,
            class,
            noun,
            predefined: [const { None }; 256],
            made: RefCell::default(),
        }
    }

    pub fn with(mut self, handle: Handle, object: T) -> Self {
        self.predefined[usize::from(handle as u8)] = Some((handle, Rc::new(object)));
        self
    }

    #[inline(always)]
    pub fn predefined(&self, handle: Handle) -> Option<&Rc<T>> {
        let (known, object) = self.predefined[usize::from(handle as u8)].as_ref()?;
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
                made.get(index_of(self.null, handle))?
            }
        })
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Result<Rc<T>> {
        let object = self.lend(handle, |object| Some(object.clone()));
        object.ok_or_else(|| self.unknown(handle))
    }

    /// Gives a handle to an object, which may have others.
    pub fn add(&self, object: impl Into<Rc<T>>) -> Handle {
        handle_of(self.null, self.made.borrow_mut().insert(object.into()))
    }

    pub fn remove(&self, handle: Handle) -> Result<Rc<T>> {
        self.get(handle)?;
        let removed = (self.made.borrow_mut()).try_remove(index_of(self.null, handle));
        let cause = || format!("a predefined {} cannot be freed", self.noun);
        removed.ok_or_else(|| Failure::new(self.class, cause))
    }

    #[cold]
    fn unknown(&self, handle: Handle) -> Error {
        Failure::new(self.class, || match handle == self.null {
            true => format!("the {} is null", self.noun),
            false => format!("{handle:#x} is no {}", self.noun),
        })
    }
}
