//! The harness that the measuring tools share.
//!
//! A tool is the code for one [`End`] of a measurement, and [`connect`] brings two ends together.
//! A [`trial`] measures one size on queue pairs, and the [`check`]er explains damaged data. The
//! result is a [`record`].
//!
//! That code is `async` only to make state machines of it: there is no runtime. On the real
//! [`clock`] it never suspends. In virtual time one thread steps any number of ends.

pub mod check;
pub mod cli;
pub mod clock;
pub mod conditions;
pub mod connect;
mod end;
mod error;
pub mod help;
pub mod history;
pub mod host;
pub mod json;
mod matrix;
pub mod metric;
pub mod model;
pub mod network;
pub mod output;
pub mod pinning;
pub mod pipe;
pub mod plot;
pub mod progress;
pub mod rate;
pub mod record;
pub mod repeat;
pub mod reproduce;
mod side;
pub mod stock;
pub mod store;
pub mod times;
pub mod trial;
pub mod units;
mod verdict;
pub mod words;

pub use end::End;
pub use error::{Error, Result, forbid};
pub use side::Side;
pub use verdict::Verdict;
