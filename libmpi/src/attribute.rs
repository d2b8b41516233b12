//! What a program attaches to a communicator, a datatype or a window: a name, and values by key.

use crate::abi::SUCCESS;
use crate::ffi::callback::{Copy_function, Delete_function};
use crate::ffi::{Handle, Int};
use crate::info::Hints;
use crate::library::Mpi;
use indexmap::IndexMap;
use mpi_core::{Address, Class, Failure, Result};
use std::cell::RefCell;

/// A key stays in its table when it is freed, since attributes may still have it.
pub struct Key {
    /// The null handle of the kind of object that it is for.
    pub kind: Handle,
    pub copy: Option<Copy_function>,
    pub delete: Option<Delete_function>,
    pub state: Address,
}

#[derive(Default)]
pub struct Attributes {
    pub name: RefCell<Vec<u8>>,
    /// Those that a communicator was given and knows.
    pub hints: RefCell<Hints>,
    /// In the order in which they were set.
    values: RefCell<IndexMap<Int, Address>>,
}

impl Attributes {
    pub fn get(&self, key: Int) -> Option<Address> {
        self.values.borrow().get(&key).copied()
    }

    pub fn set(&self, mpi: Mpi, owner: Handle, key: Int, value: Address) -> Result {
        self.delete(mpi, owner, key)?;
        self.values.borrow_mut().insert(key, value);
        Ok(())
    }

    pub fn delete(&self, mpi: Mpi, owner: Handle, key: Int) -> Result {
        if let Some(value) = self.get(key) {
            let Key { delete, state, .. } = *mpi.keys.get(key)?;
            if let Some(delete) = delete {
                call(mpi, "delete", || delete(owner, key, value, state))?;
            }
            self.values.borrow_mut().shift_remove(&key);
        }
        Ok(())
    }

    /// Deletes them all, the newest first.
    pub fn clear(&self, mpi: Mpi, owner: Handle) -> Result {
        let newest = || self.values.borrow().keys().last().copied();
        while let Some(key) = newest() {
            self.delete(mpi, owner, key)?;
        }
        Ok(())
    }

    /// Gives a duplicate of `owner` the values that their keys copy.
    pub fn copy_to(&self, mpi: Mpi, owner: Handle, duplicate: &Self) -> Result {
        let values = self.values.borrow().clone();
        for (key, value) in values {
            let Key { copy, state, .. } = *mpi.keys.get(key)?;
            let (mut new, mut keep) = (Address::NULL, 0);
            if let Some(copy) = copy {
                let copy = || copy(owner, key, state, value, &mut new, &mut keep);
                call(mpi, "copy", copy)?;
            }
            (duplicate.values.borrow_mut()).extend((keep != 0).then_some((key, new)));
        }
        Ok(())
    }
}

fn call(mpi: Mpi, purpose: &str, function: impl FnOnce() -> Int) -> Result {
    let cause = || format!("an attribute's {purpose} function failed");
    match mpi.call_back(function) {
        SUCCESS => Ok(()),
        code => Err(Failure::new(Class::Code(code), cause)),
    }
}
