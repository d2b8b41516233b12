//! Datatypes.

mod data;
mod elements;
mod external;
mod form;
mod items;
mod layout;
#[cfg(target_arch = "x86_64")]
mod masked;
mod moves;
mod named;
mod recipe;
mod stride;
#[cfg(test)]
mod tests;
mod walk;

pub use data::Data;
pub use form::Bounds;
pub use items::{Elements, Items};
pub use named::{Named, TypeClass};
pub use recipe::{Distribution, Numbers, Order, Recipe, Unit};
pub use stride::Stride;

use crate::error::{Extension, Result};
use form::Form;
use std::cell::Cell;
use std::rc::Rc;

/// `MPI_Datatype`.
pub struct Datatype {
    form: Form,
    is_dense: bool,
    is_committed: Cell<bool>,
    /// The named datatype that it is, or is a duplicate of. It has that one's operations.
    operand: Option<Named>,
    element: Option<Named>,
    recipe: Rc<Recipe>,
    /// For the binary interface.
    pub extension: Extension,
}

impl Datatype {
    /// Follows a recipe. Only a named datatype, or a duplicate of a committed one, is committed.
    pub fn new(recipe: Recipe) -> Result<Self> {
        let form = recipe.form()?;
        let (is_committed, operand) = match &recipe {
            Recipe::Named(name) | Recipe::Kind { name, .. } => (true, Some(*name)),
            Recipe::Dup(old) => (old.is_committed(), old.operand),
            _ => (false, None),
        };
        let mut elements = recipe.parts_with_data().map(|it| it.element);
        let first = elements
            .next()
            .or(recipe.parts().first().map(|it| it.element));
        let element =
            (first.unwrap_or(operand)).filter(move |&one| elements.all(|it| it == Some(one)));
        Ok(Self {
            is_dense: form.layout.is_run() && form.extent() == form.size() as isize,
            form,
            is_committed: Cell::new(is_committed),
            operand,
            element,
            recipe: Rc::new(recipe),
            extension: Extension::default(),
        })
    }

    /// A predefined datatype.
    pub fn named(name: Named) -> Self {
        Self::new(Recipe::Named(name)).expect("it is small")
    }

    /// Another datatype with the same recipe, and an empty extension.
    pub fn twin(&self) -> Self {
        Self {
            form: self.form.clone(),
            is_committed: self.is_committed.clone(),
            recipe: self.recipe.clone(),
            extension: Extension::default(),
            ..*self
        }
    }

    /// The length of one when packed.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.form.size()
    }

    /// The bytes from one in an array to the next.
    #[inline(always)]
    pub fn extent(&self) -> isize {
        self.form.extent()
    }

    /// Its lower and upper bound.
    pub fn bounds(&self) -> Bounds {
        self.form.bounds
    }

    /// The bounds of the bytes themselves.
    pub fn true_bounds(&self) -> Bounds {
        self.form.true_bounds
    }

    /// Whether an array of it is one run of bytes.
    #[inline(always)]
    pub fn is_dense(&self) -> bool {
        self.is_dense
    }

    /// Lets it describe buffers.
    pub fn commit(&self) {
        self.is_committed.set(true);
    }

    /// Whether it may describe buffers.
    #[inline(always)]
    pub fn is_committed(&self) -> bool {
        self.is_committed.get()
    }

    /// How it was made.
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// Its name, if it is predefined.
    #[inline]
    pub fn name(&self) -> Option<Named> {
        (self.operand).filter(|_| matches!(*self.recipe, Recipe::Named(_) | Recipe::Kind { .. }))
    }

    /// The named datatype that all of it is made of, if there is only one.
    #[inline]
    pub fn element(&self) -> Option<Named> {
        self.element
    }

    /// The named datatype whose operations it has.
    #[inline(always)]
    pub(crate) fn operand(&self) -> Option<Named> {
        self.operand
    }
}
