//! Queue pairs shaped like verbs, for the tools that measure a network below the driver.
//!
//! [`Adapter`] is the interface. A card implements it with one verb for each posted operation,
//! and [`Software`] over any transport. Both pass the [`conformance`] suite.

pub mod conformance;
mod dual_port;
mod interface;
mod software;

pub use crate::rma::{Completion, Error, Finished, Operation, Place, Receive, Work};
pub use crate::transport::Access;
pub use dual_port::DualPort;
pub use interface::{Adapter, Endpoint, Limits, Region, Rendezvous, Service, Settings, UD_HEADER};
pub use software::Software;
