//! This node's network interfaces, for `sweep` and `doctor`.

use super::address::{ip, is_unscoped};
use kernel_sim::open::Options;
use kernel_sim::transport::inventory::{
    INTERFACE_COUNTERS, Identity, Inventory, NetworkPort, read_sysfs,
};
use nix::net::if_::InterfaceFlags;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

const INTERFACES: &str = "/sys/class/net";
/// Bytes a second that one TCP stream reaches on any server. Beyond it a core may be the limit.
const ONE_STREAM: f64 = 5e9 / 8.0;

/// The interfaces that have an address for other nodes, or only the one that `options` name.
pub fn inventory(options: &Options) -> Inventory {
    let mut found = BTreeMap::<_, Vec<IpAddr>>::new();
    let mut is_expected = options.interface.is_some();
    for entry in nix::ifaddrs::getifaddrs().into_iter().flatten() {
        // Loopback and idle tunnels cannot broadcast.
        is_expected |= entry.flags.contains(InterfaceFlags::IFF_BROADCAST);
        let address = ip(entry.address).filter(is_unscoped);
        let is_wanted = match &options.interface {
            Some(name) => *name == entry.interface_name,
            None => !entry.flags.contains(InterfaceFlags::IFF_LOOPBACK),
        };
        if let Some(address) = address.filter(|_| is_wanted) {
            let is_active = entry.flags.contains(InterfaceFlags::IFF_RUNNING);
            let key = (entry.interface_name, is_active);
            found.entry(key).or_default().push(address);
        }
    }
    // A container bridge that is up does not make up for an interface that is down.
    let is_any_down = found.keys().any(|(_, is_active)| !is_active);
    let works = |(name, is_active): &(String, bool)| {
        let directory = Path::new(INTERFACES).join(name);
        let is_internal = directory.join("bridge").exists() && !has_hardware(&directory);
        *is_active && !(is_any_down && is_internal)
    };
    let problem = match &options.interface {
        _ if found.keys().any(works) => None,
        Some(name) => Some(format!("{name} is missing, down or has no address")),
        None if is_expected => Some("no interface is up and has an address".into()),
        None => Some("no interface has an address".into()),
    };
    Inventory {
        ports: found.into_iter().map(describe).collect(),
        problem,
        is_expected,
        router: None,
    }
}

/// Whether the interface in `directory` is a device, or is stacked on one.
fn has_hardware(directory: &Path) -> bool {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut lower = entries.filter(|it| it.file_name().as_encoded_bytes().starts_with(b"lower_"));
    directory.join("device").exists() || lower.any(|it| has_hardware(&it.path()))
}

fn describe(((name, is_active), addresses): ((String, bool), Vec<IpAddr>)) -> NetworkPort {
    let directory = Path::new(INTERFACES).join(&name);
    let number = |file| read_sysfs(&directory, file)?.parse::<u32>().ok();
    let rate = (number("speed").filter(|&it| it > 0)).map(|it| f64::from(it) * 1e6 / 8.0);
    // A virtual interface may claim any rate.
    let is_real = directory.join("device").exists();
    let remedy = "it is down: bring it up, or check the cable and the switch's port";
    let port = NetworkPort {
        is_active,
        problem: (!is_active).then(|| remedy.into()),
        attainable: rate.filter(|_| is_real).map(|it| it.min(ONE_STREAM)),
        mtu: number("mtu"),
        addresses,
        identity: Identity {
            mac: read_sysfs(&directory, "address"),
            ..Identity::of_device(&directory)
        },
        ..NetworkPort::named(&name, rate)
    };
    port.with_counters(&directory, INTERFACE_COUNTERS)
}
