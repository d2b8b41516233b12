//! Generalized requests, whose work is the program's own.

use crate::error::Result;
use crate::status::{Report, Status};
use std::cell::Cell;

/// The program's functions for a generalized request. They may make calls of their own.
pub trait Callbacks {
    /// Tells how the completed work went.
    fn query(&self) -> (Status, Result);
    /// The last to be called.
    fn free(&self) -> Result;
    /// Tries to stop the work.
    fn cancel(&self, is_complete: bool) -> Result;
}

pub struct Generalized {
    pub callbacks: Box<dyn Callbacks>,
    pub is_complete: Cell<bool>,
    /// A request that is freed first keeps its number until it is complete.
    pub is_freed: Cell<bool>,
}

impl Generalized {
    pub fn report(&self, status: impl Report) -> Result {
        let (told, result) = self.callbacks.query();
        status.report(|| told);
        result
    }
}
