//! What the hub and the nodes say to each other: one line of JSON for each message.

use crate::Rank;
use crate::job::pmi1::store::Reply;
use crate::job::pmi1::wire::{self, Line};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// The most nodes in one job.
pub const MAX_NODES: u32 = 4096;
/// The most ranks on one node.
pub const MAX_NODE_RANKS: u32 = 1024;
/// The most ranks in one job.
pub const MAX_RANKS: u32 = 65_536;
const MAX_NAME: usize = 255;
/// JSON may take six bytes for each of a PMI request's.
const MAX_MESSAGE: u64 = 8 * wire::MAX_LINE as u64;

/// The nodes of a job must all have this version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How a node introduces itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// Nodes are ranked by it, and no two may share it.
    pub name: String,
    /// How many nodes the job has.
    pub nodes: u32,
    /// How many ranks this one starts.
    pub ranks: u32,
    /// How many more milliseconds it will wait for the others.
    pub patience_ms: u32,
}

impl Hello {
    pub(super) fn patience(&self) -> Duration {
        Duration::from_millis(self.patience_ms.into())
    }
}

/// Says why a node cannot have this name, if so.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_good = (1..=MAX_NAME).contains(&name.len()) && !name.contains(char::is_control);
    (is_good.then_some(()))
        .ok_or_else(|| format!("a node's name has 1 to {MAX_NAME} bytes and no control character"))
}

/// A node's part of the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The ranks that it starts.
    pub ranks: Range<Rank>,
    /// How many the job has.
    pub size: u32,
}

/// How a job, or a node's part of it, has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// The exit status.
    pub status: u8,
    /// The cause of a failure.
    pub why: Option<String>,
    /// The rank that failed, if one did.
    pub rank: Option<Rank>,
}

impl Verdict {
    pub(super) fn failure(why: String) -> Self {
        Self {
            status: 1,
            why: Some(why),
            rank: None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum ToHub {
    /// With the node's [`VERSION`]. Its form never changes, so any two versions can tell each other apart.
    Hello(String, Hello),
    /// Without a line, the rank's connection has ended.
    Request(Rank, Option<Line>),
    /// A rank has failed, and [`Done`](Self::Done) follows soon.
    Failing,
    Done(Verdict),
}

#[derive(Serialize, Deserialize)]
pub enum ToNode {
    Admitted,
    Start(Place),
    Reply(Reply),
    Stop,
    End(Verdict),
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    from.take(MAX_MESSAGE).read_until(b'\n', &mut line)?;
    match line.last() {
        Some(b'\n') => serde_json::from_slice(&line).map_err(|_| nonsense()),
        _ if line.len() as u64 == MAX_MESSAGE => Err(nonsense()),
        _ => Err(io::Error::other("it closed its connection")),
    }
}

pub fn nonsense() -> io::Error {
    io::Error::other("it broke the protocol")
}
