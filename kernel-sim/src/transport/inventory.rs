//! How a transport describes this node's hardware to `sweep` and `doctor`.

pub use super::identity::{Identity, Pcie, PcieLink, read_sysfs};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

/// What this node has for one transport.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// Every port that the user's options allow, usable or not.
    pub ports: Vec<NetworkPort>,
    /// Why the transport cannot be used at all.
    pub problem: Option<String>,
    /// Whether it should work here: the hardware is present, or the options name some.
    pub is_expected: bool,
    /// The node's router, in a network that has one at each node.
    pub router: Option<super::topology::Router>,
}

/// A card's port, or a network interface.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NetworkPort {
    /// Such as `mlx5_0:1` or `eth0`.
    pub name: String,
    /// Its hardware.
    pub identity: Identity,
    /// Whether its link is up.
    pub is_active: bool,
    /// Why it cannot be used, and the remedy.
    pub problem: Option<String>,
    /// Whether that is because of the kind of card, so that nothing is broken.
    pub is_unsupported: bool,
    /// Why jobs cannot use it, although the measuring tools can.
    pub job_problem: Option<String>,
    /// The bytes of data a second that its link carries.
    pub rate: Option<f64>,
    /// The rate that its maker names, where that is higher for including a line code.
    pub nominal_rate: Option<f64>,
    /// The part of `rate` which one connection must be able to carry. A virtual link has none.
    pub attainable: Option<f64>,
    /// In bytes.
    pub mtu: Option<u32>,
    /// Each GID's index and kind, and its value.
    pub gids: Vec<(String, Ipv6Addr)>,
    /// Those at which it takes connections.
    pub addresses: Vec<IpAddr>,
    /// Whether it is a card made in software.
    pub is_emulated: bool,
    /// The [settings](crate::queue_pair::Adapter::settings) with which a card's port opens.
    pub settings: BTreeMap<String, String>,
    /// Its counters of trouble, by name.
    pub counters: BTreeMap<String, (Counter, u64)>,
}

/// What a rise of a counter means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Counter {
    /// Physical errors, which a sound link never has. It has this many bits, and stops when full.
    Errors(u32),
    /// Drops or retries, which congestion causes too.
    Retries,
}

/// The counters of a network interface, in its sysfs directory.
pub const INTERFACE_COUNTERS: &[(&str, Counter)] = &[
    ("carrier_changes", Counter::Errors(64)),
    ("statistics/rx_crc_errors", Counter::Errors(64)),
    ("statistics/rx_frame_errors", Counter::Errors(64)),
    ("statistics/tx_carrier_errors", Counter::Errors(64)),
    ("statistics/rx_missed_errors", Counter::Retries),
    ("statistics/rx_errors", Counter::Retries),
    ("statistics/tx_errors", Counter::Retries),
    ("statistics/rx_dropped", Counter::Retries),
    ("statistics/tx_dropped", Counter::Retries),
];

impl NetworkPort {
    /// A working port of which only the rate is known, if that.
    pub fn named(name: &str, rate: Option<f64>) -> Self {
        Self {
            name: name.into(),
            is_active: true,
            rate,
            attainable: rate,
            ..Self::default()
        }
    }

    /// Its card's PCI vendor and device numbers. Ports that share them should be equally fast,
    /// whoever made the board.
    pub fn chip(&self) -> &str {
        let model = self.identity.model.as_deref().unwrap_or_default();
        model.split(' ').next().unwrap_or_default()
    }

    /// Whether it would show physical errors. A card's Ethernet port leaves most to its interface.
    pub fn counts_errors(&self) -> bool {
        match self.identity.net_device {
            Some(_) => self.counters.contains_key("rx_crc_errors"),
            None => (self.counters.values()).any(|(kind, _)| matches!(kind, Counter::Errors(_))),
        }
    }

    /// Adds those of the counters' `files` that `directory` has.
    #[must_use]
    pub fn with_counters(mut self, directory: &Path, files: &[(&str, Counter)]) -> Self {
        self.counters
            .extend(files.iter().filter_map(|&(file, kind)| {
                let value = read_sysfs(directory, file)?.parse().ok()?;
                Some((file.rsplit('/').next()?.into(), (kind, value)))
            }));
        self
    }
}
