//! The two sides of a measurement.

use serde::{Deserialize, Serialize};

/// Which end. The client has the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Side {
    /// Rank 0.
    Client,
    /// Rank 1.
    Server,
}

impl Side {
    /// Both, in the order of their ranks.
    pub const BOTH: [Self; 2] = [Self::Client, Self::Server];

    /// The opposite one.
    pub fn other(self) -> Self {
        [Self::Server, Self::Client][self as usize]
    }

    /// The client's and the server's, given this side's and the other's.
    pub fn arrange<T>(self, ours: T, theirs: T) -> [T; 2] {
        match self {
            Self::Client => [ours, theirs],
            Self::Server => [theirs, ours],
        }
    }
}
