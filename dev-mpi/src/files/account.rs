//! What a device keeps for each user, and its text in `status`.

use super::Settings;
use crate::Endpoint;
use kernel_sim::{Port, Rank};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Of a transport, a setting or a copy path. It is owned when another process wrote it.
type Name = Cow<'static, str>;

/// Completed slots.
#[derive(Default, Serialize, Deserialize)]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
    pub bytes: u64,
    /// The ranks that they were with.
    pub peers: BTreeSet<Rank>,
}

/// One user's settings, and totals over all their opens.
#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    pub settings: Settings,
    /// The bytes that the latest open can map.
    pub window: usize,
    /// Never shared, since a process that is killed could not take its own out.
    #[serde(skip)]
    pub opens: usize,
    commands: u64,
    pub traffic: Traffic,
    transports: BTreeMap<Name, Vec<(Name, String)>>,
    paths: BTreeMap<Name, u64>,
    /// The opens, commands and writes to `ctl` that have failed.
    pub failures: u64,
    /// Later failures often follow from it.
    pub first_error: Option<String>,
    /// The last failure; or that a close abandoned slots, which fails nothing.
    pub last_error: Option<String>,
}

impl Account {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    /// Notes how `port` reaches `peer`, if that is another rank.
    pub fn note_transport(&mut self, port: &mut Port, peer: Rank) {
        if peer != port.rank()
            && let Some(transport) = port.route(peer)
        {
            let entry = self.transports.entry(transport.name().into());
            let own = |(name, value): (&'static str, _)| (name.into(), value);
            entry.or_insert_with(|| transport.settings().into_iter().map(own).collect());
        }
    }

    pub fn count(&mut self, commands: u64, traffic: Traffic, endpoint: &mut Endpoint) {
        self.commands += commands;
        self.traffic.sent += traffic.sent;
        self.traffic.received += traffic.received;
        self.traffic.bytes += traffic.bytes;
        for (path, count) in endpoint.take_paths() {
            *self.paths.entry(path.into()).or_default() += count;
        }
        for peer in traffic.peers {
            self.note_transport(endpoint.port(), peer);
        }
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (name, settings) in &self.transports {
            writeln!(f, "transport {name}")?;
            for (name, value) in settings {
                writeln!(f, "setting {name} {value}")?;
            }
        }
        writeln!(f, "window {}", self.window)?;
        writeln!(f, "opens {}", self.opens)?;
        writeln!(f, "commands {}", self.commands)?;
        writeln!(f, "sent {}", self.traffic.sent)?;
        writeln!(f, "received {}", self.traffic.received)?;
        writeln!(f, "bytes {}", self.traffic.bytes)?;
        for (path, count) in &self.paths {
            writeln!(f, "path {count} {path}")?;
        }
        writeln!(f, "failures {}", self.failures)?;
        writeln!(f, "error {}", self.last_error.as_deref().unwrap_or("none"))
    }
}
