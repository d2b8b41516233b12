//! The examination of one node's cards and interfaces.

use super::finding::{Finding, Level};
use super::loopback;
use crate::ports::Port;
use itertools::Itertools;
use kernel_sim::open::Options;
use kernel_sim::transport::inventory::{Inventory, Pcie};
use measure::network::control_transport;
use measure::units;
use measure::words::count;
use transports::Row;

/// Examines one transport's ports. Those that fail to move data get that as their problem.
pub fn examine(network: &Options, row: &Row, inventory: &mut Inventory) -> Vec<Finding> {
    let proofs = match row.adapter {
        Some(_) => prove(network, row, &mut inventory.ports),
        None => Vec::new(),
    };
    let serves_no_job = inventory.ports.iter().all(|port| obstacle(port).is_some());
    if inventory.problem.is_none() && serves_no_job {
        let reasons = inventory.ports.iter().filter_map(obstacle);
        inventory.problem = Some(reasons.unique().join("; "));
    }
    let summary = transport(network, row, inventory);
    let ports = inventory.ports.iter().flat_map(port);
    summary.into_iter().chain(proofs).chain(ports).collect()
}

/// Why jobs cannot use `port`.
fn obstacle(port: &Port) -> Option<&String> {
    port.problem.as_ref().or(port.job_problem.as_ref())
}

/// A port that opens and then fails is a failure even beside sound ones, since jobs will choose it.
fn prove(network: &Options, row: &Row, ports: &mut [Port]) -> Vec<Finding> {
    let ports = Vec::from_iter(ports.iter_mut().filter(|port| port.problem.is_none()));
    let names = Vec::from_iter(ports.iter().map(|port| port.name.as_str()));
    let results = loopback::prove_all(row, network, &names);
    let findings = ports.into_iter().zip(results).map(|(port, result)| {
        let name = &port.name;
        let Err(error) = result else {
            return Level::Ok.of("data", format!("{name} sent, wrote and read checked data"));
        };
        port.problem = Some("it failed to move data".into());
        let remedy = "check the card, its slot and the kernel's log";
        Level::Fail.of(
            "data",
            format!("{name}: {}: {remedy}", error.without_sides()),
        )
    });
    findings.collect()
}

/// Whether the transport can be used at all.
fn transport(network: &Options, row: &Row, inventory: &Inventory) -> Option<Finding> {
    let is_expected = inventory.is_expected || network.transport.as_deref() == Some(row.name);
    let level = if is_expected {
        Level::Fail
    } else {
        Level::Warn
    };
    let (is_card, fallback) = (row.needs_card, control_transport(false));
    let Some(why) = &inventory.problem else {
        let usable = inventory.ports.iter().filter(|it| obstacle(it).is_none());
        let ports = count(inventory.ports.len(), "port");
        let text = format!("{} of {ports} can be used", usable.count());
        return is_card.then(|| Level::Ok.of("cards", text));
    };
    let text = match (is_card, is_expected) {
        (true, false) => format!(
            "none: nodes will talk over {fallback}; give sweep and the perftest tools \
             --transport {fallback}, or load the card's driver"
        ),
        (true, true) => format!(
            "no port can be used: {why}; jobs between nodes will not start without --transport \
             {fallback}"
        ),
        _ if row.name == fallback => format!(
            "{why}, so ranks cannot connect across nodes, even with a card: bring one up with an \
             address, or choose another --interface"
        ),
        _ => format!("{why}, so {} cannot be used", row.name),
    };
    Some(level.of(if is_card { "cards" } else { "port" }, text))
}

fn port(port: &Port) -> Vec<Finding> {
    let name = &port.name;
    let facts = [
        port.is_emulated.then(|| "emulated in software".into()),
        port.rate.map(units::bit_rate),
        port.mtu.map(|mtu| format!("MTU {mtu}")),
    ];
    let addresses = port.addresses.iter().map(ToString::to_string);
    let identity = (!port.identity.is_empty()).then(|| port.identity.to_string());
    let facts = facts
        .into_iter()
        .flatten()
        .chain(addresses)
        .chain(identity)
        .join(", ");
    let mut findings = vec![match &port.problem {
        // The transport's own messages begin with the port's name.
        Some(problem) if problem.starts_with(name) => Level::Warn.of("port", problem),
        Some(problem) => Level::Warn.of("port", format!("{name}: {problem}")),
        None => Level::Ok.of("port", format!("{name}: {facts}")),
    }];
    if let (None, Some(why)) = (&port.problem, &port.job_problem) {
        let text = format!("{why}, so only sweep and the perftest tools can use it");
        findings.push(Level::Warn.of("port", text));
    }
    if let Some(Pcie { now, best }) = port.identity.pcie.filter(|it| it.is_degraded()) {
        let remedy = "reseat the card, or move it to a slot that matches";
        let text = format!("{name} has {now} and could have {best}: {remedy}");
        findings.push(Level::Warn.of("PCIe", text));
    }
    let gid = |(kind, gid): &(_, std::net::Ipv6Addr)| {
        Level::Ok.of("GID", format!("{name}: {kind}, {}", gid.to_canonical()))
    };
    findings.extend(port.gids.iter().map(gid));
    findings
}
