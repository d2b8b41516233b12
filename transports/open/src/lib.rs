//! The [`TABLE`] of transports, and how a job's ranks open their ports on them.
//!
//! No other crate names a transport's crate. A new network is a crate beside this one, and a row
//! of the table.

mod error;
mod start;
mod table;

pub use error::OpenError;
pub use start::{group, join, join_crosswise, start};
pub use table::{Ports, Row, Scope, TABLE, UnknownTransport, defaults, measured, named, names};
/// A control channel through rdma_cm.
pub use verbs::stream as rdma_cm;
