//! One job on several nodes, each of which has a launcher that was started by other means.
//!
//! One of them runs the [`Hub`], which holds the job's store. Every [`Node`] has one connection to
//! it, which carries its ranks' PMI-1 requests. The caller makes and authenticates the connections.
//!
//! 1. A node says [`Hello`]. When all have, the hub gives each its [`Place`].
//! 2. The nodes start their ranks, and pass on requests and answers.
//! 3. If a rank fails or a node is lost, the hub tells all nodes to stop.
//! 4. Each node reports how its ranks ended, and the hub gives all the same [`Verdict`].

mod hub;
mod message;
mod node;

pub use hub::Hub;
pub use message::{Hello, MAX_NODE_RANKS, MAX_NODES, Place, VERSION, Verdict, check_name};
pub use node::{JoinError, News, Node, Uplink};
