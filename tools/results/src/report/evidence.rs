//! What a vendor asks about each fault: the hardware, its counters, and how to see it again.

use std::collections::HashSet;

use itertools::Itertools;
use maud::{Markup, html};
use measure::history::PortName;
use measure::record::Record;
use measure::record::sweep::{Evidence, Fault, PortEvidence, Sweep};

use super::MAX_ROWS;
use crate::nights::{Change, Nights};

/// The evidence of more faults is shown when asked.
const FAULTS_OPEN: usize = 8;
/// The ports that are described for a fault of an older record.
const MAX_PORTS: usize = 2;

/// The faults of a sweep's `record`, and the further ports that its `nights` show to be degraded.
pub fn section(name: &str, record: &Record, nights: Option<&Nights>) -> Markup {
    let sweep = record.sweep.as_ref().expect("it is a sweep's record");
    let hosts = PortName::hosts(&sweep.members);
    let faults = sweep.faults.iter().filter(|_| sweep.is_finished());
    let faults = faults.take(MAX_ROWS);
    let mut cases = Vec::from_iter(faults.map(|it| (it.text.clone(), of_fault(sweep, &hosts, it))));
    if let Some(nights) = nights {
        let blamed = cases.iter().filter_map(|(_, it)| it.ports.first());
        let blamed = HashSet::<_>::from_iter(blamed.map(|it| (it.host.clone(), it.port.clone())));
        let mut changes = nights.changes();
        changes.retain(|it| !blamed.contains(&(it.port.host.clone(), it.port.port.clone())));
        let case = |it| (nights.describe(it), of_change(sweep, &hosts, it));
        cases.extend(changes.iter().take(MAX_ROWS).map(case));
    }
    let (first, rest) = cases.split_at(cases.len().min(FAULTS_OPEN));
    html! {
        @if !cases.is_empty() {
            section .evidence {
                h2 { "Evidence: " (name) }
                @for (text, evidence) in first { (case(text, evidence)) }
                @if !rest.is_empty() {
                    details { summary { (rest.len()) " more" } @for (text, evidence) in rest { (case(text, evidence)) } }
                }
            }
        }
    }
}

/// An older record has none of its own, but has each port's counters.
fn of_fault(sweep: &Sweep, hosts: &[&str], fault: &Fault) -> Evidence {
    let mut evidence = fault.evidence.clone();
    if evidence.ports.is_empty() && fault.ranks.len() <= MAX_PORTS {
        let rails = (0..sweep.rails.len()).filter(|&rail| fault.rail.is_none_or(|it| it == rail));
        let ports = rails.cartesian_product(&fault.ranks);
        let ports = ports.filter_map(|(rail, &rank)| port(sweep, hosts, rail, rank as usize));
        evidence.ports = ports.take(MAX_PORTS).collect();
    }
    evidence
}

fn of_change(sweep: &Sweep, hosts: &[&str], change: &Change) -> Evidence {
    let ranks = hosts.iter().positions(|host| *host == change.port.host);
    let mut places = ranks.cartesian_product(0..sweep.rails.len());
    let place = places.find(|&(rank, rail)| PortName::of(sweep, hosts, rail, rank) == *change.port);
    Evidence {
        ports: Vec::from_iter(place.and_then(|(rank, rail)| port(sweep, hosts, rail, rank))),
        commands: Vec::new(),
    }
}

fn port(sweep: &Sweep, hosts: &[&str], rail: usize, rank: usize) -> Option<PortEvidence> {
    let port = sweep.rails[rail].ports.get(rank)?.as_ref()?;
    let risen = port
        .counters
        .iter()
        .filter(|(_, [before, after])| after > before);
    Some(PortEvidence {
        host: (*hosts.get(rank)?).into(),
        port: port.name.clone(),
        identity: port.identity.clone(),
        rose: risen
            .map(|(name, [before, after])| (name.clone(), after - before))
            .collect(),
    })
}

fn case(text: &str, evidence: &Evidence) -> Markup {
    html! {
        div .case {
            h3 { (text) }
            div .panels {
                @for (at, port) in evidence.ports.iter().enumerate() {
                    dl {
                        dt { @if at > 0 && port.host != evidence.ports[0].host { "other end" } @else { "port" } } dd { strong { (port.port) " of " (port.host) } }
                        @for (name, fact) in port.identity.facts() { dt { (name) } dd { (fact) } }
                        dt { "counters" }
                        dd {
                            @if port.rose.is_empty() { "none rose" }
                            @for (counter, rise) in &port.rose { div { (counter) " rose by " (rise) } }
                        }
                    }
                }
            }
            @for commands in evidence.commands.chunk_by(|a, b| a.suite == b.suite) {
                p { "To see it again with " (commands[0].suite) @if commands.len() > 1 { ", in this order" } ":" }
                dl { @for command in commands { dt { "on " (command.host) } dd { code { (command.line) } } } }
            }
        }
    }
}
