//! A torus of up to five dimensions, as a deterministic discrete-event model that carries real
//! bytes in virtual time.
//!
//! Rank `r` runs on node `r`. Ranks take no virtual time themselves: one thread asks which rank
//! is due and steps it until it has nothing to do.
//!
//! ```
//! use kernel_sim::transport::torus::{Parameters, Torus};
//!
//! let (torus, mut ports) = Torus::new("8x8x8".parse()?, Parameters::BLUE_GENE_Q, 0);
//! torus.inject("slow-link=1-2:4".parse()?)?;
//! assert!(ports[0].send(2, [0; 3], b"hello"));
//! assert_eq!(torus.next_due(), Some(2));
//! println!("two hops took {} ns", torus.now());
//! # Ok::<(), kernel_sim::transport::torus::SetupError>(())
//! ```

mod fault;
mod link;
mod network;
mod node;
mod pairing;
mod parameters;
mod shape;

pub use fault::{Damage, Fault};
pub use network::LinkLoad;
pub use pairing::{Pairing, independent_groups};
pub use parameters::Parameters;
pub use shape::{Link, MAX_NODES, Shape, route};

use crate::transport::Transport;
use crate::transport::topology::Router;
use crate::{Port, Rank};
use network::Network;
use node::Node;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The name that users choose this transport by.
pub const NAME: &str = "torus";

/// Why a shape, parameter, pairing or fault was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// Reads a decimal number, which the user knows as `what`.
fn number(what: &str, text: &str, range: RangeInclusive<u64>) -> Result<u64, SetupError> {
    let value = text.parse().ok().filter(|value| range.contains(value));
    value.ok_or_else(|| {
        let (min, max) = range.into_inner();
        SetupError(format!(
            "{what} must be a whole number from {min} to {max}, not {text:?}"
        ))
    })
}

/// The simulated network and its clock. A clone is the same network.
#[derive(Clone)]
pub struct Torus(Arc<Mutex<Network>>);

impl Torus {
    /// Makes a torus and the port of each of its nodes. `seed` decides all that faults leave open.
    pub fn new(shape: Shape, parameters: Parameters, seed: u64) -> (Self, Vec<Port>) {
        let torus = Self(Arc::new(Mutex::new(Network::new(shape, parameters, seed))));
        let nodes = (0..shape.nodes()).map(|rank| Node::new(rank, torus.clone()));
        let transports = nodes.map(|node| vec![Box::new(node) as Box<dyn Transport>]);
        let ports = Port::introduce(transports.collect());
        (torus, ports)
    }

    /// Ports are dropped while a panic unwinds, and must not panic again.
    fn network(&self) -> MutexGuard<'_, Network> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Schedules a fault, and returns it with what the seed chose filled in.
    pub fn inject(&self, fault: Fault) -> Result<Fault, SetupError> {
        self.network().inject(fault)
    }

    /// The faults whose time has not come.
    pub fn faults_to_come(&self) -> Vec<Fault> {
        self.network().faults_to_come().into()
    }

    /// Virtual nanoseconds since the torus was made, or last [rewound](Self::rewind).
    pub fn now(&self) -> u64 {
        self.network().now()
    }

    /// A rank whose port has something to report, after letting as much time pass as that takes.
    /// With none, nothing is under way and nothing will happen until a rank acts.
    pub fn next_due(&self) -> Option<Rank> {
        self.network().next_due()
    }

    /// From now on a poll that finds nothing lets time pass, for callers that wait on their ports
    /// and know nothing of the torus. A rank that is polled late then loses virtual time.
    pub fn run_freely(&self) {
        self.network().runs_freely = true;
    }

    /// Turns the clock back to 0, for traffic among other nodes and on other links. Such traffic runs
    /// as it would have beside the earlier, and faster, since less of the model is in use at once.
    pub fn rewind(&self) {
        self.network().rewind();
    }

    /// A node's router, with its links' counters as they are now.
    pub fn router(&self, node: Rank) -> Router {
        self.network().describe(node)
    }

    /// How many bursts have arrived before one that was sent earlier.
    pub fn reordered(&self) -> u64 {
        self.network().reordered
    }

    /// What each link that has been used has carried so far.
    pub fn loads(&self) -> Vec<LinkLoad> {
        self.network().loads()
    }
}
