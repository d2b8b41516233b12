//! What all nodes found, as one report.

use super::finding::{Finding, Level};
use super::{checks, differences};
use crate::nodes::{self, Placement};
use crate::ports::Port;
use itertools::Itertools;
use measure::record::sweep::Member;
use measure::words::count;
use measure::{Verdict, say};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;

/// What one rank found on its node.
#[derive(Serialize, Deserialize)]
pub struct Checkup {
    pub placement: Placement,
    pub findings: Vec<Finding>,
    /// By the name of their transport.
    pub ports: BTreeMap<String, Vec<Port>>,
}

pub struct Report<'a> {
    checkups: &'a [Checkup],
    members: Vec<Member>,
    /// The first rank of each node.
    firsts: Vec<usize>,
    /// Each finding, with the first ranks of the nodes that have it.
    lines: Vec<(Finding, Vec<usize>)>,
}

impl<'a> Report<'a> {
    /// All that the first node found, what is amiss on the others, and how they differ.
    pub fn new(checkups: &'a [Checkup]) -> Self {
        let ranks = Vec::from_iter(checkups.iter().map(|checkup| checkup.placement.clone()));
        let members = nodes::members(&ranks);
        let firsts = nodes::firsts(&members);
        let findings_of = |&rank: &usize| checkups[rank].findings.iter().map(move |it| (it, rank));
        let findings = || firsts.iter().flat_map(findings_of);
        let ranks_with = findings().into_group_map();
        let shown = findings().filter(|(it, rank)| *rank == 0 || it.level != Level::Ok);
        let shown = shown.map(|it| it.0).unique();
        let mut lines = Vec::from_iter(shown.map(|it| (it.clone(), ranks_with[it].clone())));
        let mut oversubscribed = nodes::oversubscribed(&ranks);
        oversubscribed.retain(|rank| firsts.contains(rank));
        lines.extend(
            (!oversubscribed.is_empty()).then(|| (checks::oversubscribed(), oversubscribed)),
        );
        for transport in checkups[0].ports.keys() {
            let ports_of =
                |&rank: &usize| checkups[rank].ports.get(transport).map_or(&[][..], |it| it);
            let ports = Vec::from_iter(firsts.iter().map(ports_of));
            for (finding, nodes) in differences::find(&ports) {
                lines.push((finding, nodes.iter().map(|&node| firsts[node]).collect()));
            }
        }
        Self {
            checkups,
            members,
            firsts,
            lines,
        }
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::of(
            !self
                .lines
                .iter()
                .any(|(finding, _)| finding.level.is_fault()),
        )
    }

    fn totals(&self) -> String {
        let total = |level| self.lines.iter().filter(|it| it.0.level == level).count();
        let [warnings, failures, differences] =
            [Level::Warn, Level::Fail, Level::Mismatch].map(total);
        let mut totals = vec![count(failures, "failure"), count(warnings, "warning")];
        totals.extend((self.firsts.len() > 1).then(|| count(differences, "difference")));
        totals.join(", ")
    }

    /// A finding's text, after its nodes unless it holds on all.
    fn text(&self, (finding, ranks): &(Finding, Vec<usize>)) -> String {
        let nodes =
            (*ranks != self.firsts).then(|| format!("on {}: ", nodes::list(&self.members, ranks)));
        nodes.unwrap_or_default() + &finding.text.replace(char::is_control, " ")
    }

    pub fn print(&self) {
        say!("nodes: {}", nodes::list(&self.members, &self.firsts));
        for line @ (Finding { level, topic, .. }, _) in &self.lines {
            say!("{:<5} {topic:<14} {}", level.name(), self.text(line));
        }
        say!("verdict: {}", self.totals());
    }

    /// The totals, and the first fault.
    pub fn print_line(&self) {
        let nodes = match self.firsts.len() {
            1 => self.members[0].host().into(),
            nodes => count(nodes, "node"),
        };
        let fault = self
            .lines
            .iter()
            .find(|(finding, _)| finding.level.is_fault());
        let fault = fault.map_or(String::new(), |line| {
            format!(": {}: {}", line.0.topic, self.text(line))
        });
        say!(
            "{}",
            self.verdict()
                .line(format_args!("{} on {nodes}{fault}", self.totals()))
        );
    }

    pub fn print_json(&self) {
        let name = |&rank: &usize| &self.members[rank].name;
        let findings = self
            .lines
            .iter()
            .map(|(Finding { level, topic, text }, ranks)| {
                let nodes = ranks.iter().map(name).collect_vec();
                json!({ "level": level, "topic": topic, "text": text, "nodes": nodes })
            });
        let nodes = self.firsts.iter().map(|rank| {
            let transports = self.checkups[*rank].ports.iter();
            let ports = transports
                .flat_map(|(transport, ports)| ports.iter().map(|it| port_json(transport, it)));
            json!({ "name": name(rank), "ports": ports.collect_vec() })
        });
        let report = json!({
            "tool": "doctor",
            "verdict": self.verdict(),
            "findings": findings.collect_vec(),
            "nodes": nodes.collect_vec(),
        });
        say!("{report}");
    }
}

fn port_json(transport: &str, port: &Port) -> serde_json::Value {
    json!({
        "transport": transport,
        "name": port.name,
        "active": port.is_active,
        "problem": port.problem.as_ref().or(port.job_problem.as_ref()),
        "rate": port.rate,
        "mtu": port.mtu,
        "identity": port.identity,
        "counters": BTreeMap::from_iter(port.counters.iter().map(|(name, (_, value))| (name, value))),
    })
}
