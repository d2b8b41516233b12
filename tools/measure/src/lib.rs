//! What the measuring tools share: the result record, statistics, and the set-up of a run.

pub mod cli;
pub mod help;
pub mod host;
pub mod model;
pub mod network;
pub mod output;
pub mod pairing;
pub mod pinning;
pub mod progress;
pub mod rate;
pub mod record;
pub mod repeat;
pub mod store;
pub mod times;
