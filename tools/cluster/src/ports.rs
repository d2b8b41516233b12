//! A node's card ports and network interfaces as sysfs describes them, and which of them
//! correspond from node to node.

use crate::nodes::{commonest, tally};
use kernel_sim::open::Options;
use kernel_sim::queue_pair::Adapter;
use nix::net::if_::InterfaceFlags;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use verbs::Card;

const CARDS: &str = "/sys/class/infiniband";
const INTERFACES: &str = "/sys/class/net";
/// Bytes a second that one TCP stream reaches on any server. Beyond it a core may be the limit.
const ONE_STREAM: f64 = 5e9 / 8.0;

/// Counters that stay still on a sound link, however busy.
pub const ERRORS: &[&str] = &[
    "symbol_error",
    "link_error_recovery",
    "link_downed",
    "port_rcv_errors",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "rx_icrc_encapsulated",
    "rx_crc_errors",
    "rx_frame_errors",
    "tx_carrier_errors",
    "carrier_changes",
];

/// Whether an error counter can rise no further. InfiniBand's are narrow, and stop at their top.
pub fn is_full(counter: &str, value: u64) -> bool {
    let bits = match counter {
        "symbol_error" | "port_rcv_errors" => 16,
        "link_error_recovery" | "link_downed" => 8,
        "local_link_integrity_errors" | "excessive_buffer_overrun_errors" => 4,
        _ => return false,
    };
    value == (1 << bits) - 1
}

/// Counters of drops and retransmissions, which congestion raises too.
const RETRIES: &[&str] = &[
    "port_xmit_discards",
    "port_rcv_remote_physical_errors",
    "packet_seq_err",
    "out_of_sequence",
    "duplicate_request",
    "implied_nak_seq_err",
    "local_ack_timeout_err",
    "roce_adp_retrans",
    "completer_retry_err",
    "out_of_seq_request",
    "rx_errors",
    "tx_errors",
    "rx_dropped",
    "tx_dropped",
];

/// A card's port, or a network interface.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// Such as `mlx5_0:1` or `eth0`.
    pub name: String,
    /// The PCI vendor and device, which tell like hardware.
    pub model: String,
    pub is_active: bool,
    /// Why it cannot be used, and the remedy.
    pub problem: Option<String>,
    /// The bytes of data a second that its link carries.
    pub rate: Option<f64>,
    /// The part of that rate which one connection must be able to carry. A virtual link has none.
    pub attainable: Option<f64>,
    pub mtu: Option<u32>,
    pub firmware: Option<String>,
    /// Its PCIe link as it is, and at its best.
    pub pcie: Option<[String; 2]>,
    /// Each GID's index and kind, and its value.
    pub gids: Vec<(String, Ipv6Addr)>,
    pub addresses: Vec<IpAddr>,
    pub is_emulated: bool,
    pub counters: BTreeMap<String, u64>,
}

/// The text of a sysfs file, if it has any.
pub fn read(folder: &Path, file: &str) -> Option<String> {
    let text = fs::read_to_string(folder.join(file)).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The names in a folder, with 2 before 10.
fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|it| it.file_name().to_string_lossy().into_owned()));
    names.sort_by_key(|name: &String| (name.len(), name.clone()));
    names
}

impl Port {
    /// What the PCI device of `owner` tells, and the counters in any of `folders` of `port`.
    fn new(name: String, owner: &Path, port: &Path, folders: [&str; 2]) -> Self {
        let device = |file: &str| read(&owner.join("device"), file);
        let link = |which| {
            let [width, speed] = ["width", "speed"].map(|it| device(&format!("{which}_link_{it}")));
            // A virtual function has no link of its own.
            let width = width.filter(|it| !["0", "255"].contains(&it.as_str()))?;
            Some(format!("x{width} at {}", speed?.trim_end_matches(" PCIe")))
        };
        let counter = |&name: &&str| {
            let text = folders.iter().find_map(|it| read(&port.join(it), name))?;
            Some((name.to_owned(), text.parse().ok()?))
        };
        Self {
            name,
            model: ["vendor", "device"]
                .into_iter()
                .filter_map(device)
                .collect(),
            pcie: link("current").zip(link("max")).map(Into::into),
            counters: ERRORS.iter().chain(RETRIES).filter_map(counter).collect(),
            ..Self::default()
        }
    }

    /// The one port of a transport that has no hardware.
    pub fn named(name: &str, rate: Option<f64>) -> Self {
        Self {
            name: name.into(),
            is_active: true,
            rate,
            attainable: rate,
            ..Self::default()
        }
    }

    /// The options that choose this port of a card.
    pub fn select(name: &str, options: &Options) -> Options {
        let (card, port) = name.rsplit_once(':').unwrap_or((name, ""));
        Options {
            card: Some(card.into()),
            card_port: port.parse().ok(),
            ..options.clone()
        }
    }
}

/// Every port of every card that `options` allow. The active ones have been opened, to try them.
pub fn cards(options: &Options) -> Vec<Port> {
    let mut ports = cards_in(Path::new(CARDS));
    ports.retain(|port| {
        let this = Port::select(&port.name, options);
        (options.card.is_none() || options.card == this.card)
            && (options.card_port.is_none() || options.card_port == this.card_port)
    });
    for port in ports.iter_mut().filter(|port| port.is_active) {
        match Card::open(&Port::select(&port.name, options)) {
            Ok(card) => port.mtu = Some(card.limits().mtu),
            Err(error) => port.problem = Some(error.to_string()),
        }
    }
    ports
}

fn cards_in(class: &Path) -> Vec<Port> {
    let ports_of = |card: String| {
        let folder = class.join(&card);
        let numbers = names(&folder.join("ports")).into_iter();
        numbers.map(move |number| card_port(&folder, &card, &number))
    };
    names(class).into_iter().flat_map(ports_of).collect()
}

fn card_port(card: &Path, name: &str, number: &str) -> Port {
    let folder = card.join("ports").join(number);
    let text = |file| read(&folder, file).unwrap_or_default();
    let (state, is_infiniband) = (text("state"), text("link_layer") == "InfiniBand");
    let problem = match state.rsplit(' ').next() {
        Some("ACTIVE") => None,
        Some("INIT" | "ARMED") => Some("it waits for a subnet manager: start one, such as opensm"),
        _ => Some("it is down: check the cable and the switch's port"),
    };
    let gid = |index: String| {
        let gid: Ipv6Addr = read(&folder.join("gids"), &index)?.parse().ok()?;
        let version = read(&folder.join("gid_attrs/types"), &index).unwrap_or_default();
        let version = version.trim_start_matches("IB/");
        let kind = match gid.to_ipv4_mapped() {
            _ if is_infiniband => format!("subnet {:016x}", gid.to_bits() >> 64),
            Some(_) => format!("{version} IPv4"),
            None if gid.is_unicast_link_local() => format!("{version} link-local"),
            None => format!("{version} IPv6"),
        };
        (gid.to_bits() as u64 != 0).then(|| (format!("{index} {kind}"), gid))
    };
    let is_emulated = card.join("parent").exists();
    // A card made in software invents its rate.
    let rate = data_rate(&text("rate"), is_infiniband).filter(|_| !is_emulated);
    let counters = ["counters", "hw_counters"];
    Port {
        is_active: problem.is_none(),
        problem: problem.map(Into::into),
        rate,
        attainable: rate,
        firmware: read(card, "fw_ver"),
        gids: Vec::from_iter(names(&folder.join("gids")).into_iter().filter_map(gid)),
        is_emulated,
        ..Port::new(format!("{name}:{number}"), card, &folder, counters)
    }
}

/// Reads such as `40 Gb/sec (4X QDR)`. InfiniBand's older rates include the line code's bits.
fn data_rate(text: &str, is_infiniband: bool) -> Option<f64> {
    let gigabits: f64 = text.split(' ').next()?.parse().ok()?;
    let share = match text.trim_end_matches(')').rsplit(' ').next() {
        Some("SDR" | "DDR" | "QDR") if is_infiniband => 8.0 / 10.0,
        Some("FDR") if is_infiniband => 64.0 / 66.0,
        _ => 1.0,
    };
    (gigabits > 0.0).then_some(gigabits * share * 1e9 / 8.0)
}

/// The interfaces that have an address for other nodes to dial, or only the one `named`.
pub fn interfaces(named: Option<&str>) -> Vec<Port> {
    let mut found = BTreeMap::<(String, bool), Vec<IpAddr>>::new();
    for entry in nix::ifaddrs::getifaddrs().into_iter().flatten() {
        let address = entry.address.and_then(|it| match it.as_sockaddr_in6() {
            Some(v6) => (!v6.ip().is_unicast_link_local()).then(|| v6.ip().into()),
            None => Some(it.as_sockaddr_in()?.ip().into()),
        });
        let is_wanted = match named {
            Some(name) => name == entry.interface_name,
            None => !entry.flags.contains(InterfaceFlags::IFF_LOOPBACK),
        };
        if let Some(address) = address
            && is_wanted
        {
            let is_running = entry.flags.contains(InterfaceFlags::IFF_RUNNING);
            found
                .entry((entry.interface_name, is_running))
                .or_default()
                .push(address);
        }
    }
    let describe = |((name, is_active), addresses): ((String, bool), _)| {
        let folder = Path::new(INTERFACES).join(&name);
        let number = |file| read(&folder, file)?.parse::<u32>().ok();
        let rate = (number("speed").filter(|&it| it > 0)).map(|it| f64::from(it) * 1e6 / 8.0);
        // A virtual interface may claim any rate.
        let is_real = folder.join("device").exists();
        let remedy = "it is down: bring it up, or check the cable and the switch's port";
        let mut port = Port {
            is_active,
            problem: (!is_active).then(|| remedy.into()),
            rate,
            attainable: rate.filter(|_| is_real).map(|it| it.min(ONE_STREAM)),
            mtu: number("mtu"),
            addresses,
            ..Port::new(name, &folder, &folder, ["statistics", ""])
        };
        let resent =
            tcp_retransmissions().map(|count| ("tcp_retransmitted_segments".into(), count));
        port.counters.extend(resent);
        port
    };
    found.into_iter().map(describe).collect()
}

/// Whether this node is meant to be on a network. Loopback and idle tunnels cannot broadcast.
pub fn has_interface() -> bool {
    let mut entries = nix::ifaddrs::getifaddrs().into_iter().flatten();
    entries.any(|it| it.flags.contains(InterfaceFlags::IFF_BROADCAST))
}

/// The kernel counts them for the whole node.
fn tcp_retransmissions() -> Option<u64> {
    let table = read(Path::new("/proc/net"), "snmp")?;
    let mut rows = table.lines().filter(|row| row.starts_with("Tcp:"));
    let mut columns = rows.next()?.split(' ').zip(rows.next()?.split(' '));
    columns.find(|it| it.0 == "RetransSegs")?.1.parse().ok()
}

/// Lines up the nodes' active ports: a rail has at most one of each node's. Ports go by name where
/// they can, so that one that is down does not shift the rest. An interface whose addresses other
/// nodes have too, such as a container bridge, leads to no other node.
pub fn rails<'a>(nodes: &[&'a [Port]]) -> Vec<Vec<Option<&'a Port>>> {
    let owners = tally(nodes.iter().copied().flatten().flat_map(|it| &it.addresses));
    let leads_out = |port: &&Port| {
        port.is_active
            && (port.addresses.is_empty() || port.addresses.iter().any(|it| owners[it] == 1))
    };
    let nodes = Vec::from_iter(
        nodes
            .iter()
            .map(|it| Vec::from_iter(it.iter().filter(leads_out))),
    );
    let most = nodes.iter().map(Vec::len).max().unwrap_or(0);
    let fullest = nodes.iter().filter(|ports| ports.len() == most);
    let fullest = Vec::from_iter(fullest.map(|it| Vec::from_iter(it.iter().map(|it| &it.name))));
    let usual = commonest(&fullest).cloned().unwrap_or_default();

    let mut rails = vec![vec![None; nodes.len()]; most];
    for (node, ports) in nodes.iter().enumerate() {
        let mut others = ports.iter().filter(|port| !usual.contains(&&port.name));
        for (rail, name) in rails.iter_mut().zip(&usual) {
            let namesake = ports.iter().find(|port| port.name == **name);
            rail[node] = namesake.or_else(|| others.next()).copied();
        }
    }
    rails
}

/// Whether a node that has no port on `rail` is the odd one.
pub fn is_usual<T>(rail: &[Option<T>]) -> bool {
    2 * rail.iter().flatten().count() >= rail.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_read_from_sysfs_with_its_line_code_taken_off() {
        let class = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("fw_ver", "2.42.5000"),
            ("device/current_link_width", "4"),
            ("device/current_link_speed", "8.0 GT/s PCIe"),
            ("device/max_link_width", "8"),
            ("device/max_link_speed", "8.0 GT/s PCIe"),
            ("ports/1/state", "4: ACTIVE"),
            ("ports/1/link_layer", "InfiniBand"),
            ("ports/1/rate", "40 Gb/sec (4X QDR)"),
            ("ports/1/gids/0", "fe80:0000:0000:0000:0002:c903:0000:0001"),
            ("ports/1/gids/1", "fe80:0000:0000:0000:0000:0000:0000:0000"),
            ("ports/1/counters/symbol_error", "7"),
            ("ports/1/hw_counters/packet_seq_err", "9"),
            ("ports/2/state", "2: INIT"),
            ("ports/2/link_layer", "Ethernet"),
            ("ports/2/rate", "40 Gb/sec (4X QDR)"),
            ("ports/2/gids/3", "0000:0000:0000:0000:0000:ffff:c000:0201"),
            ("ports/2/gid_attrs/types/3", "RoCE v2"),
        ] {
            let path = class.path().join("mlx4_0").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let [first, second] = &cards_in(class.path())[..] else {
            panic!("the card has two ports")
        };
        assert_eq!((first.name.as_str(), first.is_active), ("mlx4_0:1", true));
        assert_eq!([first.rate, second.rate], [Some(4e9), Some(5e9)]);
        assert_eq!(
            first.pcie.clone().unwrap(),
            ["x4 at 8.0 GT/s", "x8 at 8.0 GT/s"]
        );
        assert_eq!(Vec::from_iter(first.counters.values()), [&9, &7]);
        let kinds = [first, second].map(|it| Vec::from_iter(it.gids.iter().map(|it| &it.0)));
        assert_eq!(kinds, [["0 subnet fe80000000000000"], ["3 RoCE v2 IPv4"]]);
        assert!(second.problem.as_ref().unwrap().contains("subnet manager"));
    }

    #[test]
    fn rails_go_by_name_then_by_order_and_leave_out_container_bridges() {
        let port = |name: &str| Port {
            addresses: Vec::from_iter((name == "docker0").then(|| [172, 17, 0, 1].into())),
            ..Port::named(name, None)
        };
        let nodes = ["b", "a b docker0", "a b docker0", "x y"];
        let nodes = nodes.map(|names| Vec::from_iter(names.split(' ').map(port)));
        let rails = rails(&nodes.each_ref().map(Vec::as_slice));
        let spell = |rail: &Vec<Option<&Port>>| {
            String::from_iter(rail.iter().map(|it| it.map_or("-", |it| &it.name)))
        };
        assert_eq!(Vec::from_iter(rails.iter().map(spell)), ["-aax", "bbby"]);
    }
}
