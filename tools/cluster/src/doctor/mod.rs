//! `devmpi doctor`: what a node offers, and what will be slow or fail there.

mod checks;
mod differences;

use crate::Result;
use crate::nodes::{self, Placement};
use crate::ports::Port;
use checks::{Finding, Level};
use itertools::Itertools;
use kernel_sim::job::{Job, JobError};
use measure::network::Network;
use measure::words::count;
use measure::{cli, say};
use serde::{Deserialize, Serialize};

/// `doctor`'s command line.
#[derive(clap::Args)]
pub struct Options {
    /// Examine each node by itself, also under a launcher
    #[arg(long)]
    local: bool,

    #[command(flatten)]
    network: Network,
}

/// What one rank found on its node.
#[derive(Serialize, Deserialize)]
struct Checkup {
    placement: Placement,
    findings: Vec<Finding>,
    /// Each transport's.
    ports: Vec<Vec<Port>>,
}

/// Returns whether nothing will fail and no node differs.
pub fn main(options: &Options) -> Result<bool> {
    let network = (options.network.options()).unwrap_or_else(|problem| cli::refuse(problem));
    let job: Result<_, JobError> = match options.local {
        true => Ok(None),
        false => Job::from_environment(),
    };
    let rows = transports::TABLE.iter().filter(|row| row.ports.is_some());
    let inventories = Vec::from_iter(rows.map(|row| (row, row.inventory(&network))));
    let checkup = Checkup {
        placement: Placement::this(job.iter().flatten().next().map_or(0, Job::rank)),
        findings: checks::examine(&network, &inventories, &job),
        ports: inventories.into_iter().map(|it| it.1.ports).collect(),
    };
    let Ok(Some(job)) = job else {
        return Ok(report(&[checkup]));
    };
    let checkups = job.gather("checkup", 0, &checkup)?;
    let is_well = checkups.is_empty() || report(&checkups);
    job.fence()?;
    job.finalize()?;
    Ok(is_well)
}

/// Prints all that the first node found, what is amiss on the others, and how they differ.
fn report(checkups: &[Checkup]) -> bool {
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
    lines.extend((!oversubscribed.is_empty()).then(|| (checks::oversubscribed(), oversubscribed)));
    for transport in 0..checkups[0].ports.len() {
        let ports_of = |&rank: &usize| checkups[rank].ports.get(transport).map_or(&[][..], |it| it);
        let ports = Vec::from_iter(firsts.iter().map(ports_of));
        for (finding, nodes) in differences::find(&ports) {
            lines.push((finding, nodes.iter().map(|&node| firsts[node]).collect()));
        }
    }

    say!("nodes: {}", nodes::list(&members, &firsts));
    for (Finding { level, topic, text }, ranks) in &lines {
        let level = ["ok", "warn", "fail", "odd"][*level as usize];
        let nodes = (ranks != &firsts).then(|| format!("on {}: ", nodes::list(&members, ranks)));
        let text = nodes.unwrap_or_default() + &text.replace(char::is_control, " ");
        say!("{level:<5} {topic:<14} {text}");
    }
    let total = |level| lines.iter().filter(|it| it.0.level == level).count();
    let [warnings, failures, differences] = [Level::Warn, Level::Fail, Level::Mismatch].map(total);
    let mut totals = vec![count(failures, "failure"), count(warnings, "warning")];
    totals.extend((firsts.len() > 1).then(|| count(differences, "difference")));
    say!("verdict: {}", totals.join(", "));
    failures + differences == 0
}
