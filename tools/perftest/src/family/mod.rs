//! The perftest family: `send_bw`, `send_lat`, `write_bw`, `write_lat`, `read_bw` and `read_lat`.

mod options;
mod plan;
mod report;

pub use options::Options;

use crate::meet::{self, Tool, Venue, Wish, note_plan};
use crate::results::{bandwidth_point, latency_point};
use crate::trial::{Flow, Queues, Shape, Trial, Verb};
use crate::{End, Result, Side, forbid};
use kernel_sim::queue_pair::{Adapter, Limits};
use measure::cli::refuse;
use measure::output::{complain, reader_gone};
use measure::record::Record;
use measure::say;
use measure::store::{Format, Outcome};
use options::Figure;
use plan::{Plan, TUNING};
use report::Table;
use std::process::ExitCode;

/// An endless run keeps this many of its latest rows for its files.
const ROWS_KEPT: usize = 1000;

struct Family {
    name: String,
    verb: Verb,
    shape: Shape,
    options: Options,
}

pub fn main(verb: Verb, shape: Shape, options: Options) -> Result<ExitCode> {
    let parts = (
        ["send", "write", "read"][verb as usize],
        ["bw", "lat"][shape as usize],
    );
    let mut family = Family {
        name: format!("{}_{}", parts.0, parts.1),
        verb,
        shape,
        options,
    };
    family.validate().unwrap_or_else(|it| refuse(it));
    let options = &mut family.options;
    let own = options.report.json_file_mut();
    options.results.launch(options.meeting.local, own);
    let wish = Wish {
        host: family.options.host.as_deref(),
        serve: false,
        by_address: family.options.rdma_cm,
    };
    meet::run(&family, &family.options.meeting, wish)
}

fn keep_last<T>(rows: &mut Vec<T>, count: usize) {
    rows.drain(..rows.len().saturating_sub(count));
}

impl Family {
    fn validate(&self) -> Result<()> {
        let (report, is_latency) = (&self.options.report, self.shape == Shape::PingPong);
        let has_limit = report.limit_bw.or(report.limit_msgrate).is_some();
        let for_bandwidth = "--limit_bw and --limit_msgrate are only for bandwidth tests";
        forbid(is_latency && has_limit, for_bandwidth)?;
        let is_foreign = report
            .output
            .is_some_and(|it| (it == Figure::Latency) != is_latency);
        forbid(
            is_foreign,
            format_args!("{} has no such --output", self.name),
        )?;
        if report.cycles {
            report::cycles_per_ns()?;
        }
        self.validate_plan(
            &self
                .options
                .plan
                .clone()
                .with_defaults(self.verb, self.shape),
        )
    }

    fn validate_plan(&self, plan: &Plan) -> Result<()> {
        let lists = self.shape == Shape::PingPong && self.options.report.lists_samples();
        let none_kept = "-H and -U list samples, and a run with a duration keeps none";
        forbid(lists && plan.duration.is_some(), none_kept)?;
        plan.validate(self.verb, self.shape)
    }

    /// Settles the plan, opens the adapter, and makes the trials.
    async fn arrange(
        &self,
        end: &mut End,
        venue: &mut Venue,
    ) -> Result<(Plan, Box<dyn Adapter>, Vec<Trial>)> {
        let options = &self.options;
        let plan = match end.side {
            Side::Client => options.plan.clone().with_defaults(self.verb, self.shape),
            Side::Server => options.plan.clone(),
        };
        let plan = end.agree(&plan, TUNING).await?;
        self.validate_plan(&plan)?;
        let lower = |limits: &mut Limits| {
            limits.mtu = limits.mtu.min(options.mtu.unwrap_or(u32::MAX));
            limits.reads = limits.reads.min(options.outs.unwrap_or(u8::MAX));
        };
        let (adapter, limits) = venue.adapter(end, lower).await?;
        let partition = options.pkey_index.or(end.swap(&options.pkey_index).await?);
        let mut trials = plan.trials(self.verb, self.shape, limits)?;
        for trial in &mut trials {
            trial.settings.partition = partition.unwrap_or(0);
        }
        if end.speaks {
            options.plan.notices().for_each(complain);
            let Limits { mtu, reads, .. } = limits;
            if options.mtu > Some(mtu) {
                complain(format_args!(
                    "the MTU is {mtu}, the most that both ends allow"
                ));
            }
            if options.outs > Some(reads) {
                complain(format_args!(
                    "--outs is {reads}, the most that both ends allow"
                ));
            }
            if options.plan.exceeds(limits) || plan.exceeds(limits) && end.side == Side::Server {
                complain(format_args!(
                    "a UD message is at most one MTU: the size is {mtu}"
                ));
            }
        }
        Ok((plan, adapter, trials))
    }

    async fn measure(
        &self,
        queues: &mut Queues<'_>,
        plan: &Plan,
        report: Option<(&mut Table<'_>, &mut Record)>,
    ) -> Result<()> {
        let trial = queues.trial().clone();
        if self.shape == Shape::PingPong {
            let keep = report.is_some() && self.options.report.lists_samples();
            let mut latency = queues.ping_pong(keep).await?;
            if let Some((table, record)) = report {
                table.latency(&trial, &mut latency);
                record.points.push(latency_point(trial.size, &latency));
            }
        } else {
            let mut flows = queues.stream().await?;
            for flow in flows.iter_mut().flatten().filter(|_| plan.no_peak) {
                flow.peak = None;
            }
            if let Some((table, record)) = report {
                table.bandwidth(trial.size, flows);
                let flows: Vec<Flow> = flows.into_iter().flatten().collect();
                record.points.push(bandwidth_point(trial.size, &flows));
            }
        }
        Ok(())
    }
}

impl Tool for Family {
    fn name(&self) -> &str {
        &self.name
    }

    fn choose(&self, network: &mut kernel_sim::open::Options) {
        network.card_port = self.options.ib_port.or(network.card_port);
    }

    fn prepare(&self, _: Side) -> Result<()> {
        let own = self.options.report.json_file();
        (self.options.results).check_writable(own.zip(Some(Format::PerftestJson)))
    }

    fn listening(&self) {
        if self.options.results.prints_text() && self.options.report.output.is_none() {
            say!("{}", report::WAITING);
        }
    }

    async fn run(&self, end: &mut End, venue: &mut Venue) -> Result<()> {
        let (plan, mut adapter, trials) = self.arrange(end, venue).await?;
        let (results, speaks) = (&self.options.results, end.speaks);
        let mut table = Table::new(
            &self.options.report,
            end.side,
            speaks && results.prints_text(),
        )?;
        let mut record = venue.record(adapter.name(), &[], "device");
        let sweep = async {
            for (index, trial) in trials.into_iter().enumerate() {
                let mut queues = Queues::open(end, &mut *adapter, trial).await?;
                if index == 0 {
                    record = venue.record(&record.transport.name, &queues.settings(), "device");
                    note_plan(&mut record, &plan);
                    table.heading(&queues, &record);
                }
                loop {
                    let report = speaks.then_some((&mut table, &mut record));
                    self.measure(&mut queues, &plan, report).await?;
                    let stops = reader_gone();
                    if !plan.run_infinitely || queues.conclude(&stops).await? || stops {
                        break;
                    }
                    // It may be ended by a signal. Printed, each record is one interval's.
                    table.save(Outcome::Partial)?;
                    results.save(&record, Outcome::Partial)?;
                    let kept = if results.prints_text() {
                        ROWS_KEPT - 1
                    } else {
                        0
                    };
                    keep_last(&mut record.points, kept);
                    keep_last(&mut table.results, ROWS_KEPT - 1);
                }
            }
            Ok(())
        };
        let outcome: Result<()> = sweep.await;
        // The sizes before a failure are kept.
        let ended = Outcome::of(&outcome);
        let saved = table.save(ended).and(results.save(&record, ended));
        outcome.and(saved)?;
        table.close()
    }
}
