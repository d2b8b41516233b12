//! Datatypes.

mod data;
mod elements;
mod form;
mod items;
mod layout;
#[cfg(target_arch = "x86_64")]
mod masked;
mod moves;
mod predefined;
#[cfg(test)]
mod tests;
mod walk;

pub use data::Data;
pub use form::{Bounds, Form, too_large};
pub use items::{Elements, Items};
pub use predefined::predefined;

use crate::attribute::Attributes;
use crate::ffi::{Aint, Handle, Int};
use crate::op::kernel::Kernels;
use std::cell::Cell;
use std::rc::Rc;

/// The call that made a datatype, as `MPI_Type_get_contents` tells it.
#[derive(Default)]
pub struct Recipe {
    pub combiner: Int,
    pub integers: Vec<Int>,
    pub addresses: Vec<Aint>,
    pub datatypes: Vec<Rc<Datatype>>,
}

pub struct Datatype {
    pub form: Form,
    /// Whether an array of it is one run of bytes.
    pub is_dense: bool,
    pub is_committed: Cell<bool>,
    /// Its handle, if it is predefined.
    pub predefined: Option<Handle>,
    /// The predefined operations on it.
    pub kernels: Kernels,
    pub recipe: Rc<Recipe>,
    pub attributes: Attributes,
}

impl Datatype {
    pub fn new(form: Form, recipe: Rc<Recipe>) -> Self {
        let layout = &form.layout;
        Self {
            is_dense: layout.is_run() && form.extent() == form.size() as Aint,
            form,
            is_committed: Cell::new(false),
            predefined: None,
            kernels: |_| None,
            recipe,
            attributes: Attributes::default(),
        }
    }

    /// A datatype with the same type map and operations, and no attributes.
    pub fn duplicate(&self, recipe: Rc<Recipe>) -> Self {
        Self {
            is_committed: self.is_committed.clone(),
            kernels: self.kernels,
            ..Self::new(self.form.clone(), recipe)
        }
    }
}
