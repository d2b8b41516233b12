//! How a transport describes this node's hardware to `sweep` and `doctor`.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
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
}

/// A card's port, or a network interface.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NetworkPort {
    /// Such as `mlx5_0:1` or `eth0`.
    pub name: String,
    /// The same for ports of the same hardware.
    pub model: String,
    /// Whether its link is up.
    pub is_active: bool,
    /// Why it cannot be used, and the remedy.
    pub problem: Option<String>,
    /// The bytes of data a second that its link carries.
    pub rate: Option<f64>,
    /// The part of that rate which one connection must be able to carry. A virtual link has none.
    pub attainable: Option<f64>,
    /// In bytes.
    pub mtu: Option<u32>,
    /// Its version.
    pub firmware: Option<String>,
    /// Its PCIe link as it is, and at its best.
    pub pcie: Option<[String; 2]>,
    /// Each GID's index and kind, and its value.
    pub gids: Vec<(String, Ipv6Addr)>,
    /// Those at which it takes connections.
    pub addresses: Vec<IpAddr>,
    /// Whether it is a card made in software.
    pub is_emulated: bool,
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
    ("statistics/rx_errors", Counter::Retries),
    ("statistics/tx_errors", Counter::Retries),
    ("statistics/rx_dropped", Counter::Retries),
    ("statistics/tx_dropped", Counter::Retries),
];

/// The text of a sysfs file, if it has any.
pub fn read_sysfs(directory: &Path, file: &str) -> Option<String> {
    let text = fs::read_to_string(directory.join(file)).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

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

    /// Adds the model and the PCIe link of the device behind the sysfs directory `owner`.
    #[must_use]
    pub fn with_device(mut self, owner: &Path) -> Self {
        let device = |file: &str| read_sysfs(&owner.join("device"), file);
        let link = |which| {
            let [width, speed] = ["width", "speed"].map(|it| device(&format!("{which}_link_{it}")));
            // A virtual function has no link of its own.
            let width = width.filter(|it| !["0", "255"].contains(&it.as_str()))?;
            Some(format!("x{width} at {}", speed?.trim_end_matches(" PCIe")))
        };
        self.model = String::from_iter(["vendor", "device"].into_iter().filter_map(device));
        self.pcie = link("current").zip(link("max")).map(Into::into);
        self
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
