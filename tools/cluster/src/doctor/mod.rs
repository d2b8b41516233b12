//! `devmpi doctor`: what a node offers, and what will be slow or fail there.

mod checks;
mod differences;
mod expectations;
mod finding;
mod loopback;
mod network;
mod report;

use crate::Result;
use crate::nodes::Placement;
use expectations::Expectations;
use kernel_sim::job::{Job, JobError};
use measure::network::{Network, default_transport};
use measure::{Verdict, cli, output, say};
use report::{Checkup, Report};
use std::collections::BTreeMap;

/// `doctor`'s command line.
#[derive(clap::Args)]
pub struct Options {
    /// Examine each node by itself, also under a launcher
    #[arg(long)]
    local: bool,

    /// Print one line
    #[arg(long)]
    quiet: bool,

    /// Print the findings and each node's ports as JSON
    #[arg(long, conflicts_with = "quiet")]
    json: bool,

    #[command(flatten)]
    expectations: Expectations,

    #[command(flatten)]
    network: Network,
}

/// Only rank 0 can find a fault.
pub fn main(options: &Options) -> Verdict {
    Verdict::use_distinct_statuses();
    let job = match options.local {
        true => Ok(None),
        false => Job::from_environment(),
    };
    let checkup = options.examine(&job);
    let Ok(Some(job)) = job else {
        return options.report(&[checkup]);
    };
    options
        .report_together(&job, &checkup)
        .unwrap_or_else(|error| {
            output::complain(error);
            Verdict::Unfinished
        })
}

impl Options {
    fn examine(&self, job: &Result<Option<Job>, JobError>) -> Checkup {
        let network = (self.network.options()).unwrap_or_else(|problem| cli::refuse(problem));
        let (mut findings, mut ports, mut has_card) = (Vec::new(), BTreeMap::new(), false);
        // A node uses one kind of card, and to look for another would load its library.
        let named = transports::TABLE
            .iter()
            .find(|row| network.transport.as_deref() == Some(row.name));
        let card = named.filter(|row| row.needs_card).map(|row| row.name);
        let card = card.unwrap_or_else(|| default_transport(&network, false));
        let rows = transports::TABLE.iter().filter(|row| row.ports.is_some());
        for row in rows.filter(|row| !row.needs_card || row.name == card) {
            let mut inventory = row.inventory(&network);
            findings.extend(network::examine(&network, row, &mut inventory));
            has_card |= row.needs_card && !inventory.ports.is_empty();
            ports.insert(row.name.to_owned(), inventory.ports);
        }
        // Interfaces never count instead of cards, or a node that had lost its cards would pass.
        let transport = network
            .transport
            .as_deref()
            .unwrap_or(default_transport(&network, false));
        let judged = ports.get(transport).map_or(&[][..], |it| it);
        findings.extend(self.expectations.judge(transport, judged));
        findings.extend(checks::examine(has_card, job));
        Checkup {
            placement: Placement::this(job.iter().flatten().next().map_or(0, Job::rank)),
            findings,
            ports,
        }
    }

    fn report_together(&self, job: &Job, checkup: &Checkup) -> Result<Verdict> {
        let checkups = job.gather("checkup", 0, checkup).inspect_err(|error| {
            if self.quiet && job.rank() == 0 {
                say!("{}", Verdict::Unfinished.line(error));
            }
        })?;
        let verdict = match job.rank() {
            0 => self.report(&checkups),
            _ => Verdict::Pass,
        };
        job.fence()?;
        job.finalize()?;
        Ok(verdict)
    }

    fn report(&self, checkups: &[Checkup]) -> Verdict {
        let report = Report::new(checkups);
        match (self.quiet, self.json) {
            (true, _) => report.print_line(),
            (_, true) => report.print_json(),
            _ => report.print(),
        }
        report.verdict()
    }
}
