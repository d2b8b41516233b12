//! Which of the node's ports a rank uses.

use super::abi::{IBV_PORT_ACTIVE, IBV_PORT_DOWN};
use super::address::GidKind;
use super::completion::CompletionQueue;
use super::outbox::empty_write;
use super::pair::QueuePair;
use super::site::{CardPort, Site, ports, random};
use super::{Error, MAX_RAILS, Result, numa};
use kernel_sim::open::Options;
use kernel_sim::queue_pair::Settings;
use std::cmp::Reverse;
use std::time::Duration;

/// The longest wait for one of the node's ports to answer another.
const PATIENCE: Duration = Duration::from_millis(250);

/// The port for a tool: the one that the transport would take, or else one that has what the
/// tools need. A card that the user names is left to refuse each test for itself.
pub fn best(options: &Options) -> Result<Site> {
    let for_tools = |site: &Site| match options.card {
        Some(_) => Ok(()),
        None => has_rc(site),
    };
    let sites = rails(options).or_else(|_| nearest(options, for_tools))?;
    Ok(sites.into_iter().next().expect("there is one"))
}

/// The transport's ports. The first carries all messages, and the others share the long reads.
pub fn rails(options: &Options) -> Result<Vec<Site>> {
    let mut sites = nearest(options, |site| has_rc(site).and_then(|()| has_srq(site)))?;
    let node = numa::node_of(&sites[0].device.directory);
    sites.retain(|it| numa::node_of(&it.device.directory) == node);
    sites.truncate(if options.card.is_some() { 1 } else { MAX_RAILS });
    Ok(sites)
}

/// The transport needs a shared receive queue, and the tools do not.
pub fn has_srq(site: &Site) -> Result<()> {
    match site.device.attributes.max_srq {
        0 => Error::refuse(format!("{site} has no shared receive queues")),
        _ => Ok(()),
    }
}

/// No attribute says whether a card has RC, so this makes a queue pair.
pub fn has_rc(site: &Site) -> Result<()> {
    if site.device.is_iwarp {
        return Error::refuse(format!("{site} is an iWARP port"));
    }
    let queue = CompletionQueue::new(&site.device, 2);
    let made = queue.and_then(|queue| QueuePair::new(&queue, None, site, &least_settings()));
    made.map(drop)
        .map_err(|why| Error(format!("{site}: {why}")))
}

fn least_settings() -> Settings {
    Settings {
        send_depth: 1,
        receive_depth: 1,
        inline: Some(0),
        mtu: 256,
        ..Settings::default()
    }
}

/// Fails unless the port `to` acknowledges a packet of `from`.
fn try_to_reach(from: &Site, to: &Site) -> Result<()> {
    let (settings, first_packets) = (least_settings(), [random()?, random()?]);
    let open = |site: &Site| {
        let queue = CompletionQueue::new(&site.device, 2)?;
        QueuePair::new(&queue, None, site, &settings)
    };
    let (mut ours, mut theirs) = (open(from)?, open(to)?);
    let there = from.route(&to.address, first_packets)?;
    let back = to.route(&from.address, [first_packets[1], first_packets[0]])?;
    ours.connect(&there, theirs.number(), &settings)?;
    theirs.connect(&back, ours.number(), &settings)?;
    ours.complete_empty(empty_write(0), PATIENCE)
        .unwrap_or_else(|| Error::refuse(format!("{to} does not answer")))
}

/// The ports that can serve on the node's best network. The first is the one to use.
///
/// Nearness never chooses the network, or ranks on different sockets might not reach each other.
fn nearest(options: &Options, can_serve: impl Fn(&Site) -> Result<()>) -> Result<Vec<Site>> {
    let (mut sites, mut reasons, mut has_active) = (Vec::new(), Vec::new(), false);
    for port in ports(options.card.as_deref())? {
        let is_other = |port: &CardPort| options.card_port.is_some_and(|it| it != port.number);
        if port.as_ref().is_ok_and(is_other) {
            continue;
        }
        let active = port.and_then(|port| match port.state.state {
            IBV_PORT_ACTIVE => Ok(port),
            IBV_PORT_DOWN => Error::refuse(format!("{port} is down")),
            _ => Error::refuse(format!("{port} waits for a subnet manager")),
        });
        has_active |= active.is_ok();
        let site = active.and_then(|port| Site::new(port, options));
        match site.and_then(|site| can_serve(&site).map(|()| site)) {
            Ok(site) => sites.push(site),
            Err(Error(why)) => reasons.push(why),
        }
    }
    let Some(best) = sites.iter().min_by_key(|it| inferiority(it)).map(network) else {
        let (reasons, remedy) = (reasons.join("; "), "with --card, or use --transport tcp");
        return Error::refuse(match options.card_port {
            Some(number) if reasons.is_empty() => format!("the card has no port {number}"),
            _ if has_active => format!("no port can serve ({reasons}): choose another {remedy}"),
            _ => format!(
                "no active port ({reasons}): check the cable and the link, choose another {remedy}"
            ),
        });
    };
    sites.retain(|it| network(it) == best);
    let distance = |&at: &usize| numa::distance(numa::node_of(&sites[at].device.directory));
    let near = (0..sites.len()).min_by_key(distance).unwrap_or(0);
    // Ports that look alike may be cabled to separate networks. All ranks can agree on the first.
    if near > 0 && try_to_reach(&sites[near], &sites[0]).is_ok() {
        sites[..=near].rotate_right(1);
    }
    Ok(sites)
}

/// Real cards come first, then ports whose interface has an address, then the fastest.
fn inferiority(site: &Site) -> (bool, bool, Reverse<u32>, GidKind) {
    let kind = site.address.gids[0].kind;
    let lacks_address = kind >= GidKind::LinkLocal;
    let is_emulated = site.device.is_emulated();
    (is_emulated, lacks_address, Reverse(site.gigabits), kind)
}

/// Equal for ports that are on one network, as far as a node can tell.
fn network(site: &Site) -> impl PartialEq + use<> {
    let gid = site.address.gids[0];
    let subnet = (gid.kind == GidKind::InfiniBand).then(|| (gid.subnet(), site.manager));
    (inferiority(site), subnet, site.address.partition_key)
}
