//! What a port says of itself: the facts that a vendor asks for.

use serde::{Deserialize, Serialize};
use std::path::Path;
use std::{fmt, fs};

/// The text of a sysfs file, if it has any.
pub fn read_sysfs(directory: &Path, file: &str) -> Option<String> {
    let text = fs::read_to_string(directory.join(file)).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A port's hardware. What the kernel does not tell is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// An InfiniBand port's GUID, or else its card's, such as `0x0002c90300000001`.
    pub guid: Option<String>,
    /// An Ethernet port's address.
    pub mac: Option<String>,
    /// The card's PCI vendor and device numbers, then its type and board if it names them.
    pub model: Option<String>,
    /// The firmware's version.
    pub firmware: Option<String>,
    /// The kernel's driver, with its version if it has one of its own.
    pub driver: Option<String>,
    /// Such as `0000:3b:00.0`.
    pub pci_address: Option<String>,
    /// The card's PCIe link. A virtual function has none.
    pub pcie: Option<Pcie>,
    /// The NUMA node that the card is attached to.
    pub numa_node: Option<u32>,
    /// A RoCE or iWARP port's network interface.
    pub net_device: Option<String>,
}

/// A card's PCIe link as it is now, and the best that the card can do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pcie {
    /// As it has trained.
    pub now: PcieLink,
    /// In a slot that matches the card.
    pub best: PcieLink,
}

/// The width and speed of a PCIe link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[display("x{lanes} at {gigatransfers:.1} GT/s")]
pub struct PcieLink {
    /// Its width.
    pub lanes: u8,
    /// Each lane's speed, in 10^9 transfers a second.
    pub gigatransfers: f64,
}

impl PcieLink {
    /// `which` is `current` or `max`.
    fn read(device: &Path, which: &str) -> Option<Self> {
        let number = |what| {
            let text = read_sysfs(device, &format!("{which}_link_{what}"))?;
            text.split(' ').next()?.parse::<f64>().ok()
        };
        // A virtual function reports a width of 0, 63 or 255.
        let lanes = number("width").filter(|it| (1.0..=32.0).contains(it))? as u8;
        let gigatransfers = number("speed")?;
        Some(Self {
            lanes,
            gigatransfers,
        })
    }

    /// The bytes a second that it carries each way, after its line code and before packet headers.
    pub fn rate(self) -> f64 {
        let share = match self.gigatransfers {
            ..8.0 => 8.0 / 10.0,
            ..64.0 => 128.0 / 130.0,
            _ => 1.0,
        };
        f64::from(self.lanes) * self.gigatransfers * share * 1e9 / 8.0
    }

    /// The part of [`rate`](Self::rate) that is left for data. Packet headers take about 15%.
    pub fn data_rate(self) -> f64 {
        0.85 * self.rate()
    }
}

impl Pcie {
    /// Whether the link has fewer lanes or a lower speed than the card can have.
    pub fn is_degraded(self) -> bool {
        self.now.rate() < self.best.rate()
    }
}

impl Identity {
    /// Describes the device behind `owner`, a card's or an interface's directory in sysfs.
    pub fn of_device(owner: &Path) -> Self {
        let device = owner.join("device");
        let target = |path: &Path| {
            let path = path.canonicalize().ok()?;
            Some(path.file_name()?.to_string_lossy().into_owned())
        };
        let number = |file| Some(read_sysfs(&device, file)?.replacen("0x", "", 1));
        let numbers = number("vendor").zip(number("device"));
        let names = ["hca_type", "board_id"].map(|file| read_sysfs(owner, file));
        let model = [numbers.map(|(vendor, device)| format!("{vendor}:{device}"))];
        let model = Vec::from_iter(model.into_iter().chain(names).flatten()).join(" ");
        let with_version = |name| match read_sysfs(&device, "driver/module/version") {
            Some(version) => format!("{name} {version}"),
            None => name,
        };
        let [now, best] = ["current", "max"].map(|which| PcieLink::read(&device, which));
        Self {
            model: Some(model).filter(|it| !it.is_empty()),
            driver: target(&device.join("driver")).map(with_version),
            pci_address: target(&device).filter(|name| name.matches(':').count() == 2),
            pcie: now.zip(best).map(|(now, best)| Pcie { now, best }),
            // A machine without NUMA has -1.
            numa_node: read_sysfs(&device, "numa_node").and_then(|it| it.parse().ok()),
            ..Self::default()
        }
    }

    /// Each fact that is known, after its name for people.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let pcie = self.pcie.map(|it| match it.is_degraded() {
            true => format!("{} (at best {})", it.now, it.best),
            false => it.now.to_string(),
        });
        let facts = [
            ("GUID", self.guid.clone()),
            ("MAC", self.mac.clone()),
            ("model", self.model.clone()),
            ("firmware", self.firmware.clone()),
            ("driver", self.driver.clone()),
            ("PCI address", self.pci_address.clone()),
            ("PCIe", pcie),
            ("NUMA node", self.numa_node.map(|it| it.to_string())),
            ("net device", self.net_device.clone()),
        ];
        Vec::from_iter(facts.into_iter().filter_map(|(name, it)| Some((name, it?))))
    }

    /// Whether nothing is known.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let facts = self.facts().into_iter();
        let facts = Vec::from_iter(facts.map(|(name, value)| format!("{name} {value}")));
        formatter.write_str(&facts.join(", "))
    }
}
