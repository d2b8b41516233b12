//! What a vendor asks about each fault: the hardware, its counters, and how to see it again.

use std::collections::HashSet;

use itertools::Itertools;
use maud::{Markup, html};
use measure::history::{Conditions, PortName, Test};
use measure::metric::Metric;
use measure::record::Record;
use measure::record::sweep::{Culprit, Evidence, Fault, PortEvidence, Sweep, Symptom};
use measure::reproduce::Original;

use super::MAX_ROWS;
use super::rates::in_bits;
use crate::nights::{Change, Nights};

/// The evidence of more faults is shown when asked.
const FAULTS_OPEN: usize = 8;
/// A record does not tell its size if every test failed.
const USUAL_SIZE: u64 = 64 << 10;

/// The faults of a sweep's `record`, and the further ports that its `nights` show to be degraded.
pub fn section(name: &str, record: &Record, nights: Option<&Nights>) -> Markup {
    let sweep = record.sweep.as_ref().expect("it is a sweep's record");
    let finder = Finder {
        original: Original {
            sweep,
            transport: &record.transport.name,
            size: Conditions::of(record).size.unwrap_or(USUAL_SIZE),
        },
        hosts: PortName::hosts(&sweep.members),
    };
    let faults = sweep.faults.iter().filter(|_| sweep.is_finished());
    let faults = faults.take(MAX_ROWS);
    let mut cases = Vec::from_iter(faults.map(|it| (it.text.clone(), finder.of_fault(it))));
    if let Some(nights) = nights {
        let blamed = cases.iter().filter_map(|(_, it)| it.ports.first());
        let blamed = HashSet::<_>::from_iter(blamed.map(|it| (it.host.clone(), it.port.clone())));
        let mut changes = nights.changes();
        changes.retain(|it| !blamed.contains(&(it.port.host.clone(), it.port.port.clone())));
        let case = |it| (nights.describe(it), finder.of_change(it));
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

/// Finds evidence where a sweep's record has none of its own.
struct Finder<'a> {
    original: Original<'a>,
    hosts: Vec<&'a str>,
}

impl Finder<'_> {
    /// An older record has no evidence, but has each port's values and counters.
    fn of_fault(&self, fault: &Fault) -> Evidence {
        let is_narrow = fault.culprit >= Culprit::Node;
        if fault.evidence != Evidence::default() || !is_narrow {
            return fault.evidence.clone();
        }
        let ranks = Vec::from_iter(fault.ranks.iter().map(|&rank| rank as usize));
        let is_path = fault.culprit >= Culprit::Link;
        let everyone = Vec::from_iter((0..self.hosts.len()).filter(|_| !is_path));
        let partners = if is_path { &ranks } else { &everyone };
        let ends = ranks.iter().cartesian_product(partners);
        let ends = ends.flat_map(|(&one, &other)| [[one, other], [other, one]]);
        let metric =
            [Metric::Bandwidth, Metric::Latency][usize::from(fault.symptom == Symptom::Latency)];
        let rails = 0..self.original.sweep.rails.len();
        let rails = rails.filter(|&rail| fault.rail.is_none_or(|it| it == rail));
        let paths = rails.flat_map(|rail| self.paths(rail, metric, ends.clone()));
        let worst = paths.min_by(|a, b| a.merit.total_cmp(&b.merit));
        let evidence =
            |path: Path| self.of_path(&path, !ranks.contains(&path.ranks[0]), fault.symptom);
        worst.map(evidence).unwrap_or_default()
    }

    /// The path whose value was the port's median, in its first degraded test.
    fn of_change(&self, change: &Change) -> Evidence {
        let (sweep, (test, _)) = (self.original.sweep, change.tests[0]);
        let ranks = self
            .hosts
            .iter()
            .positions(|host| *host == change.port.host);
        let mut places = ranks.cartesian_product(0..sweep.rails.len());
        let is_port =
            |&(rank, rail): &_| PortName::of(sweep, &self.hosts, rail, rank) == *change.port;
        let is_receiver = test == Test::Receiving;
        let median = places.find(is_port).and_then(|(rank, rail)| {
            let ends = |other| {
                if is_receiver {
                    [other, rank]
                } else {
                    [rank, other]
                }
            };
            let mut paths = self.paths(rail, test.metric(), (0..self.hosts.len()).map(ends));
            paths.sort_by(|a, b| a.merit.total_cmp(&b.merit));
            paths.get(paths.len() / 2).copied()
        });
        let evidence = |path| self.of_path(&path, is_receiver, test.metric().symptom());
        median.map(evidence).unwrap_or_default()
    }

    /// Those of the paths between these `ends` that were tested.
    fn paths(
        &self,
        rail: usize,
        metric: Metric,
        ends: impl Iterator<Item = [usize; 2]>,
    ) -> Vec<Path> {
        let sweep = self.original.sweep;
        let matrix = metric.matrix(&sweep.rails[rail]);
        let values = ends.filter_map(|[from, to]| Some((from, to, matrix.get(from, to)?)));
        let path = |(from, to, value)| Path {
            rail,
            ranks: [from, to],
            merit: metric.merit(value),
        };
        sweep.keep_links(values).map(path).collect()
    }

    /// The end that is to blame comes first.
    fn of_path(&self, path: &Path, blames_receiver: bool, symptom: Symptom) -> Evidence {
        let [from, to] = path.ranks;
        let ends = if blames_receiver {
            [to, from]
        } else {
            [from, to]
        };
        let port = |rank| port(self.original.sweep, &self.hosts, path.rail, rank);
        Evidence {
            ports: ends.into_iter().filter_map(port).collect(),
            commands: self.original.commands(path.rail, path.ranks, symptom),
        }
    }
}

/// A tested path, from a sender to a receiver. A lower merit is worse.
#[derive(Clone, Copy)]
struct Path {
    rail: usize,
    ranks: [usize; 2],
    merit: f64,
}

fn port(sweep: &Sweep, hosts: &[&str], rail: usize, rank: usize) -> Option<PortEvidence> {
    let port = sweep.rails[rail].ports.get(rank)?.as_ref()?;
    Some(PortEvidence {
        host: (*hosts.get(rank)?).into(),
        port: port.name.clone(),
        identity: port.identity.clone(),
        rose: port.rose(),
    })
}

fn case(text: &str, evidence: &Evidence) -> Markup {
    html! {
        div .case {
            h3 { (in_bits(text)) }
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
