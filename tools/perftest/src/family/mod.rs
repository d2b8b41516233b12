//! The perftest family: `send_bw`, `send_lat`, `write_bw`, `write_lat`, `read_bw` and `read_lat`.

mod options;
mod plan;
mod report;

pub use options::Options;

use kernel_sim::queue_pair::{Adapter, Limits};
use measure::cli::refuse;
use measure::connect::{Connector, Session};
use measure::output::{complain, reader_gone};
use measure::record::{Point, Transport};
use measure::store::Outcome;
use measure::trial::{Queues, Shape, Trial, Verb};
use measure::{Result, Side, forbid};
use options::Metric;
use plan::{Plan, TUNING};
use report::Table;
use std::process::ExitCode;

/// An endless run keeps this many of its latest rows for its files.
const ROWS_KEPT: usize = 1000;

struct Family<'a> {
    verb: Verb,
    shape: Shape,
    options: &'a Options,
}

pub fn main(verb: Verb, shape: Shape, mut options: Options) -> Result<ExitCode> {
    let prefix = ["send", "write", "read"][verb as usize];
    let name = format!("{prefix}_{}", ["bw", "lat"][shape as usize]);
    let plan = options.plan.clone().with_defaults(verb, shape);
    let valid = plan.validate(verb, shape);
    (valid.and(validate_report(&options, shape, &plan))).unwrap_or_else(|it| refuse(it));
    options.results.own = Side::BOTH.map(|_| options.report.json_file());
    options.results.start_runs(options.connect.local);
    let (options, results) = (&options, &options.results);
    let mut connector = Connector::new(&name, &options.connect);
    (connector.host, connector.by_route) = (options.host.as_deref(), options.rdma_cm);
    connector.network.card_port = options.ib_port.or(connector.network.card_port);
    let prints_report = results.json.prints_text() && options.report.output.is_none();
    connector.waiting = prints_report.then(|| report::WAITING.into());
    let family = Family {
        verb,
        shape,
        options,
    };
    let test = async |session: &mut Session| {
        let is_printed = session.end.reports && results.json.prints_text();
        let mut table = Table::new(&options.report, session.end.side, is_printed)?;
        let result = family.measure(session, &mut table).await;
        results.finish(session, &table.json(), result)?;
        table.close()
    };
    connector.run(|side| results.check(side), &test)
}

fn validate_report(Options { report, .. }: &Options, shape: Shape, plan: &Plan) -> Result<()> {
    let is_latency = shape == Shape::PingPong;
    let has_limit = report.limit_bw.or(report.limit_msgrate).is_some();
    let for_bandwidth = "--limit_bw and --limit_msgrate are only for bandwidth tests";
    forbid(is_latency && has_limit, for_bandwidth)?;
    let is_foreign = report.output.map(|it| it == Metric::Latency) == Some(!is_latency);
    forbid(is_foreign, "this test has no such --output")?;
    let lists_samples = is_latency && report.lists_samples();
    let none_kept = "-H and -U list samples, and a run with a duration keeps none";
    forbid(lists_samples && plan.duration.is_some(), none_kept)?;
    report::time_scale(report).map(drop)
}

fn keep_last<T>(rows: &mut Vec<T>, count: usize) {
    rows.drain(..rows.len().saturating_sub(count));
}

impl Family<'_> {
    /// Opens the adapter, and makes the trials.
    async fn open(
        &self,
        session: &mut Session,
        plan: &Plan,
    ) -> Result<(Box<dyn Adapter>, Vec<Trial>)> {
        let options = self.options;
        let lower = |limits: &mut Limits| {
            limits.mtu = limits.mtu.min(options.mtu.unwrap_or(u32::MAX));
            limits.reads = limits.reads.min(options.outs.unwrap_or(u8::MAX));
        };
        let (adapter, limits) = session.adapter(lower).await?;
        let end = &mut session.end;
        let partition = (options.pkey_index).or(end.exchange(&options.pkey_index).await?);
        let mut trials = plan.trials(self.verb, self.shape, limits)?;
        for trial in &mut trials {
            trial.settings.partition = partition;
        }
        if end.reports {
            options.plan.warn();
            let (Limits { mtu, reads, .. }, most) = (limits, "the most that both ends allow");
            if options.mtu > Some(mtu) {
                complain(format!("the MTU is {mtu}, {most}"));
            }
            if options.outs > Some(reads) {
                complain(format!("--outs is {reads}, {most}"));
            }
            if options.plan.exceeds(limits) || plan.exceeds(limits) && end.side == Side::Server {
                complain(format!(
                    "a UD message is at most one MTU: the size is {mtu}"
                ));
            }
        }
        Ok((adapter, trials))
    }

    /// Measures one row. Only an end that reports has a `table`, and gets a point.
    async fn row(
        &self,
        queues: &mut Queues<'_>,
        plan: &Plan,
        table: Option<&mut Table<'_>>,
    ) -> Result<Option<Point>> {
        if self.shape == Shape::PingPong {
            let keep = table.is_some() && self.options.report.lists_samples();
            let latency = queues.ping_pong(keep).await?;
            return Ok(table.map(|table| table.latency(&queues.trial, latency)));
        }
        let mut flows = queues.stream().await?;
        for flow in flows.iter_mut().flatten().filter(|_| plan.no_peak) {
            flow.peak = None;
        }
        Ok(table.map(|table| table.bandwidth(queues.trial.size, flows)))
    }

    async fn measure(&self, session: &mut Session, table: &mut Table<'_>) -> Result<()> {
        let Self {
            verb,
            shape,
            options,
        } = self;
        let with_defaults = |plan: Plan| plan.with_defaults(*verb, *shape);
        let plan = crate::plan::agree(session, &options.plan, with_defaults, TUNING).await?;
        plan.validate(*verb, *shape)?;
        validate_report(options, *shape, &plan)?;
        let (mut adapter, trials) = self.open(session, &plan).await?;
        let (record, side, reports) = (&mut session.record, session.end.side, session.end.reports);
        for (index, trial) in trials.into_iter().enumerate() {
            let mut queues = Queues::open(&mut session.end, &mut *adapter, trial).await?;
            if index == 0 {
                record.transport =
                    Transport::new(&record.transport.name, queues.adapter.settings());
                table.heading(&queues, record);
            }
            loop {
                let point = self
                    .row(&mut queues, &plan, reports.then_some(table))
                    .await?;
                record.points.extend(point);
                let stops = reader_gone();
                if !plan.run_infinitely || queues.conclude(&stops).await? || stops {
                    break;
                }
                // It may be ended by a signal. Printed, each record is one row's.
                (options.results).save(record, side, &table.json(), Outcome::Partial)?;
                let prints_text = options.results.json.prints_text();
                keep_last(
                    &mut record.points,
                    usize::from(prints_text) * (ROWS_KEPT - 1),
                );
                keep_last(&mut table.results, ROWS_KEPT - 1);
            }
        }
        Ok(())
    }
}
