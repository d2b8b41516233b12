//! This node's card ports as sysfs describes them, for `sweep` and `doctor`.

use crate::counters::COUNTERS;
use crate::{Card, choice, has_card};
use kernel_sim::open::Options;
use kernel_sim::transport::inventory::{
    INTERFACE_COUNTERS, Identity, Inventory, NetworkPort, read_sysfs,
};
use std::fs;
use std::net::Ipv6Addr;
use std::path::Path;

/// Makes `options` choose the port of this `name`, such as `mlx5_0:1`.
pub fn select(options: &mut Options, name: &str) {
    let (card, port) = name.rsplit_once(':').unwrap_or((name, ""));
    (options.card, options.card_port) = (Some(card.into()), port.parse().ok());
}

/// Every port of every card that `options` allow. The active ones have been opened, to try them.
pub fn inventory(options: &Options) -> Inventory {
    let mut ports = cards_in(Path::new("/sys/class/infiniband"));
    ports.retain_mut(|port| {
        let mut this = options.clone();
        select(&mut this, &port.name);
        let is_allowed = (options.card.is_none() || options.card == this.card)
            && (options.card_port.is_none() || options.card_port == this.card_port);
        if is_allowed && port.is_active {
            try_port(port, &this);
        }
        is_allowed
    });
    let why = || match (Card::open(options), ports.first()) {
        (Err(error), _) => error.0,
        (
            Ok(_),
            Some(NetworkPort {
                problem: Some(why), ..
            }),
        ) => why.clone(),
        (Ok(_), _) => "sysfs has no usable port".into(),
    };
    Inventory {
        problem: ports.iter().all(|it| it.problem.is_some()).then(why),
        is_expected: has_card() || options.card.is_some() || !ports.is_empty(),
        ports,
        router: None,
    }
}

/// Opens the port that `options` select, and notes what it can do.
fn try_port(port: &mut NetworkPort, options: &Options) {
    let site = match choice::best(options) {
        Ok(site) => site,
        Err(error) => return port.problem = Some(error.0),
    };
    port.mtu = Some(site.address.mtu);
    let settings = site.settings(None).into_iter();
    port.settings = settings.map(|(name, it)| (name.into(), it)).collect();
    port.problem = choice::has_rc(&site).err().map(|it| it.0);
    port.is_unsupported = port.problem.is_some();
    port.job_problem = choice::has_srq(&site).err().map(|it| it.0);
}

/// The names in a directory, with 2 before 10.
fn names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|it| it.file_name().to_string_lossy().into_owned()));
    names.sort_by_key(|name: &String| (name.len(), name.clone()));
    names
}

fn cards_in(class: &Path) -> Vec<NetworkPort> {
    let ports_of = |card: String| {
        let directory = class.join(&card);
        let numbers = names(&directory.join("ports")).into_iter();
        numbers.map(move |number| card_port(&directory, &card, &number))
    };
    names(class).into_iter().flat_map(ports_of).collect()
}

fn card_port(card: &Path, name: &str, number: &str) -> NetworkPort {
    let directory = card.join("ports").join(number);
    let text = |file| read_sysfs(&directory, file).unwrap_or_default();
    let (state, is_infiniband) = (text("state"), text("link_layer") == "InfiniBand");
    let problem = match state.rsplit(' ').next() {
        Some("ACTIVE") => None,
        Some("INIT" | "ARMED") => Some("it waits for a subnet manager: start one, such as opensm"),
        _ => Some("it is down: check the cable and the switch's port"),
    };
    let gid = |index: String| {
        let gid: Ipv6Addr = read_sysfs(&directory.join("gids"), &index)?.parse().ok()?;
        let version = read_sysfs(&directory.join("gid_attrs/types"), &index).unwrap_or_default();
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
    let rates = rates(&text("rate"), is_infiniband).filter(|_| !is_emulated);
    let (nominal_rate, rate) = rates.unzip();
    let gids = Vec::from_iter(names(&directory.join("gids")).into_iter().filter_map(gid));
    let net_device = net_device(card, &directory).filter(|_| !is_infiniband);
    let interface = (net_device.as_ref()).map(|it| Path::new("/sys/class/net").join(it));
    // An InfiniBand port's first GID ends in its GUID.
    let guid = match gids.first().filter(|_| is_infiniband) {
        Some((_, gid)) => Some(format!("{:016x}", gid.to_bits() as u64)),
        None => read_sysfs(card, "node_guid").map(|it| it.replace(':', "")),
    };
    let port = NetworkPort {
        is_active: problem.is_none(),
        problem: problem.map(Into::into),
        identity: Identity {
            guid: guid.map(|it| format!("0x{it}")),
            mac: interface.as_ref().and_then(|it| read_sysfs(it, "address")),
            firmware: read_sysfs(card, "fw_ver"),
            net_device,
            ..Identity::of_device(card)
        },
        nominal_rate,
        gids,
        is_emulated,
        ..NetworkPort::named(&format!("{name}:{number}"), rate)
    };
    let port = port.with_counters(&directory, COUNTERS);
    // A RoCE port's CRC errors and carrier changes are counted by its network interface.
    match interface {
        Some(interface) => port.with_counters(&interface, INTERFACE_COUNTERS),
        None => port,
    }
}

/// The network interface of a `card`'s Ethernet `port`. The first GID is that of the interface
/// itself, where later ones may be a VLAN's. A port that is down may have no GID.
fn net_device(card: &Path, port: &Path) -> Option<String> {
    let directory = port.join("gid_attrs/ndevs");
    let of_gid = names(&directory)
        .iter()
        .find_map(|it| read_sysfs(&directory, it));
    of_gid.or_else(|| match &names(&card.join("device/net"))[..] {
        [only] => Some(only.clone()),
        _ => None,
    })
}

/// The nominal rate and the data rate in such as `40 Gb/sec (4X QDR)`. InfiniBand's older rates
/// include the line code's bits.
fn rates(text: &str, is_infiniband: bool) -> Option<(f64, f64)> {
    let gigabits: f64 = text.split(' ').next()?.parse().ok()?;
    let share = match text.trim_end_matches(')').rsplit(' ').next() {
        Some("SDR" | "DDR" | "QDR") if is_infiniband => 8.0 / 10.0,
        Some("FDR") if is_infiniband => 64.0 / 66.0,
        _ => 1.0,
    };
    let nominal = gigabits * 1e9 / 8.0;
    (nominal > 0.0).then_some((nominal, nominal * share))
}

#[test]
fn a_card_is_read_from_sysfs_with_its_line_code_taken_off() {
    use kernel_sim::transport::inventory::Counter::{Errors, Retries};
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
        first.identity.to_string(),
        "GUID 0x0002c90300000001, firmware 2.42.5000, PCIe x4 at 8.0 GT/s (at best x8 at 8.0 GT/s)"
    );
    assert_eq!(
        Vec::from_iter(first.counters.values()),
        [&(Retries, 9), &(Errors(16), 7)]
    );
    let kinds = [first, second].map(|it| Vec::from_iter(it.gids.iter().map(|it| &it.0)));
    assert_eq!(kinds, [["0 subnet fe80000000000000"], ["3 RoCE v2 IPv4"]]);
    assert!(second.problem.as_ref().unwrap().contains("subnet manager"));
}
