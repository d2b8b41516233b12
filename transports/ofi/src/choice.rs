//! Which provider and domain a rank uses, and whether it uses libfabric unasked.

use crate::Result;
use crate::abi::FI_LINK_DOWN;
use crate::library::Info;
use kernel_sim::Rank;
use kernel_sim::open::Options;
use kernel_sim::transport::inventory::{INTERFACE_COUNTERS, Identity, Inventory, NetworkPort};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The providers that drive a card, best first. Any other must be named in `FI_PROVIDER`. That
/// includes `psm3`, which also runs on plain sockets.
const HARDWARE: [&str; 5] = ["cxi", "efa", "opx", "psm2", "verbs"];
/// Those whose cards are all on one network, so that a node's ranks can spread over them.
const ONE_NETWORK: [&str; 2] = ["cxi", "efa"];
/// Those that drive Omni-Path better than verbs does.
const OMNI_PATH: [&str; 2] = ["opx", "psm2"];
/// Those whose domains are network interfaces.
const SOCKETS: [&str; 4] = ["tcp", "net", "sockets", "udp"];
const CLASSES: &str = "/sys/class";

/// A node's fast networks, as sysfs shows them.
#[derive(Debug, PartialEq)]
enum Cards {
    /// None, or a card that is made for verbs.
    Other,
    /// Omni-Path, which verbs can drive too, though slowly.
    OmniPath,
    /// Slingshot or EFA.
    OnlyLibfabric,
}

fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

fn cards(classes: &Path) -> Cards {
    let has_slingshot = entries(classes.join("cxi")).next().is_some();
    let mut found = has_slingshot.then_some(Cards::OnlyLibfabric);
    for card in entries(classes.join("infiniband")) {
        let driver = std::fs::read_link(card.join("device/driver")).unwrap_or_default();
        let is_up = |port: PathBuf| {
            std::fs::read_to_string(port.join("state")).is_ok_and(|it| it.contains("ACTIVE"))
        };
        match driver.file_name().and_then(|name| name.to_str()) {
            Some("efa") => found = Some(Cards::OnlyLibfabric),
            Some("hfi1") => found = found.or(Some(Cards::OmniPath)),
            // Soft-RoCE and Soft-iWARP are no fast network. Slingshot nodes have them for Lustre.
            None => {}
            _ if card.join("parent").exists() => {}
            _ if entries(card.join("ports")).any(is_up) => return Cards::Other,
            _ => {}
        }
    }
    found.unwrap_or(Cards::Other)
}

/// Whether this node's only fast network is Slingshot, EFA or Omni-Path. On any other node,
/// libfabric is not loaded to find out.
pub fn is_default(options: &Options) -> bool {
    match cards(Path::new(CLASSES)) {
        Cards::Other => false,
        Cards::OmniPath => domains(options).is_ok_and(|all| OMNI_PATH.contains(&all[0].core())),
        Cards::OnlyLibfabric => true,
    }
}

pub fn uses_sockets(info: &Info) -> bool {
    SOCKETS.contains(&info.core())
}

fn is_down(info: &Info) -> bool {
    info.link.is_some_and(|link| link.state == FI_LINK_DOWN)
}

/// The best provider's domains that `options` allow. There is at least one.
fn domains(options: &Options) -> Result<Vec<Info>> {
    let mut all = Info::all()?;
    // A list that begins with a caret only rules providers out.
    let asked = std::env::var("FI_PROVIDER").unwrap_or_default();
    let is_named = !asked.is_empty() && !asked.starts_with('^');
    let rank = |info: &Info| HARDWARE.iter().position(|&it| it == info.core());
    let allowed = all.iter().filter(|info| is_named || rank(info).is_some());
    let Some(best) = allowed.min_by_key(|info| rank(info).unwrap_or(usize::MAX)) else {
        return Err(match is_named {
            true => format!(
                "FI_PROVIDER={asked} names no provider that has reliable datagrams and RMA on this \
                 node: fi_info -t FI_EP_RDM lists them"
            ),
            false => "libfabric finds no card: to use a software provider, name it, as in \
                      FI_PROVIDER=tcp"
                .into(),
        });
    };
    let (provider, uses_sockets) = (best.provider.clone(), uses_sockets(best));
    let mut names = BTreeSet::new();
    all.retain(|info| info.provider == provider && names.insert(info.domain.clone()));
    let interface = options.interface.as_ref().filter(|_| uses_sockets);
    if let Some(name) = options.card.as_ref().or(interface) {
        all.retain(|info| info.domain == *name || card_name(info) == name);
        if all.is_empty() {
            let names = Vec::from_iter(names).join(", ");
            return Err(format!(
                "libfabric's {provider} provider has no domain {name}: it has {names}"
            ));
        }
    } else if all.len() > 1 {
        all.retain(|info| info.domain != "lo");
    }
    Ok(all)
}

/// `efa` adds the kind of endpoint to its card's name.
fn card_name(info: &Info) -> &str {
    info.domain.strip_suffix("-rdm").unwrap_or(&info.domain)
}

pub fn choose(rank: Rank, options: &Options) -> Result<Info> {
    let (down, mut up): (Vec<_>, _) = domains(options)?.into_iter().partition(is_down);
    let Some(first) = up.first() else {
        return Err(format!("the link of {} is down", down[0].domain));
    };
    let spreads = ONE_NETWORK.contains(&first.core());
    Ok(up.swap_remove(if spreads { rank as usize % up.len() } else { 0 }))
}

/// The best provider's domains, for `sweep` and `doctor`.
pub fn inventory(options: &Options) -> Inventory {
    let found = domains(options);
    Inventory {
        ports: found.iter().flatten().map(describe).collect(),
        problem: choose(0, options).err(),
        is_expected: cards(Path::new(CLASSES)) != Cards::Other,
        ..Inventory::default()
    }
}

fn describe(info: &Info) -> NetworkPort {
    let places = ["cxi", "infiniband", "net"].map(|class| Path::new(CLASSES).join(class));
    let mut places = places.iter().map(|class| class.join(card_name(info)));
    let directory = places.find(|it| it.exists());
    let speed = info.link.map(|link| link.speed).filter(|&bits| bits > 0);
    let port = NetworkPort {
        name: info.domain.clone(),
        identity: (directory.as_deref().map(Identity::of_device)).unwrap_or_default(),
        settings: [("provider".into(), info.core().into())].into(),
        is_active: !is_down(info),
        problem: is_down(info).then(|| "it is down: check the cable and the switch's port".into()),
        rate: speed.map(|bits| bits as f64 / 8.0),
        mtu: (info.link).and_then(|link| link.mtu.try_into().ok().filter(|&mtu| mtu > 0)),
        ..NetworkPort::default()
    };
    match directory {
        Some(directory) => port.with_counters(&directory, INTERFACE_COUNTERS),
        None => port,
    }
}

#[test]
fn only_a_node_with_no_working_verbs_card_uses_libfabric_unasked() {
    use Cards::*;
    let (up, down) = ("4: ACTIVE", "1: DOWN");
    for (has_slingshot, others, expected) in [
        (false, &[][..], Other),
        (false, &[("mlx5_core", down)], Other),
        (true, &[], OnlyLibfabric),
        (true, &[("mlx5_core", down)], OnlyLibfabric),
        (true, &[("mlx5_core", up)], Other),
        (true, &[("rxe", up)], OnlyLibfabric),
        (true, &[("", up)], OnlyLibfabric),
        (false, &[("rxe", up)], Other),
        (false, &[("efa", up), ("efa", up)], OnlyLibfabric),
        (false, &[("hfi1", up)], OmniPath),
        (false, &[("hfi1", up), ("mlx5_core", up)], Other),
    ] {
        let classes = tempfile::tempdir().unwrap();
        let make = |path: &str| {
            std::fs::create_dir_all(classes.path().join(path)).unwrap();
            classes.path().join(path)
        };
        make(if has_slingshot { "cxi/cxi0" } else { "cxi" });
        for (number, (driver, state)) in others.iter().enumerate() {
            let link = make(&format!("infiniband/{number}/device")).join("driver");
            if !driver.is_empty() {
                std::os::unix::fs::symlink(format!("../drivers/{driver}"), link).unwrap();
            }
            if *driver == "rxe" {
                make(&format!("infiniband/{number}/parent"));
            }
            let port = make(&format!("infiniband/{number}/ports/1"));
            std::fs::write(port.join("state"), state).unwrap();
        }
        assert_eq!(cards(classes.path()), expected, "{others:?}");
    }
}
