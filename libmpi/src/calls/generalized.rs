//! Generalized requests.

use super::prelude::*;
use callback::{Grequest_cancel_function, Grequest_free_function, Grequest_query_function};
use mpi_core::{Callbacks, Class, Failure};

struct Functions {
    mpi: Mpi,
    query: Option<Grequest_query_function>,
    free: Option<Grequest_free_function>,
    cancel: Option<Grequest_cancel_function>,
    state: Address,
}

impl Functions {
    /// A null function does nothing.
    fn run(&self, name: &str, function: impl FnOnce() -> Option<Int>) -> Result {
        match self.mpi.call_back(function) {
            None | Some(SUCCESS) => Ok(()),
            Some(code) => Err(Failure::new(Class::Code(code), || {
                format!("the request's {name} function failed")
            })),
        }
    }
}

impl Callbacks for Functions {
    fn query(&self) -> (mpi_core::Status, Result) {
        let mut told = Status::from(mpi_core::Status::EMPTY);
        let result = self.run("query", || Some(self.query?(self.state, &mut told)));
        let status = mpi_core::Status {
            source: peer(told.source),
            tag: tag(told.tag),
            bytes: told.bytes(),
            is_cancelled: told.is_cancelled(),
        };
        (status, result)
    }

    fn free(&self) -> Result {
        self.run("free", || Some(self.free?(self.state)))
    }

    fn cancel(&self, is_complete: bool) -> Result {
        self.run("cancel", || {
            Some(self.cancel?(self.state, is_complete.into()))
        })
    }
}

pub fn grequest_start(
    mpi: Mpi,
    query: Option<Grequest_query_function>,
    free: Option<Grequest_free_function>,
    cancel: Option<Grequest_cancel_function>,
    state: Address,
    request: Out<RequestHandle>,
) -> Result {
    let functions = Box::new(Functions {
        mpi,
        query,
        free,
        cancel,
        state,
    });
    request.set(mpi.start_generalized(&mpi.world(), functions))
}

pub fn grequest_complete(mpi: Mpi, request: Request) -> Result {
    mpi.complete_generalized(request)
}
