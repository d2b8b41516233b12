//! The perftest family: the bandwidth and the latency of sends, writes, reads and atomics.

mod cpu;
mod heading;
mod lacking;
mod options;
mod plan;
mod report;

pub use lacking::{refuse_options, refuse_test};
pub use options::Options;

use cpu::CpuTimes;
use heading::Connection;
use kernel_sim::queue_pair::{Adapter, Limits, Service};
use measure::cli::refuse;
use measure::connect::{Connector, RdmaCm, Session};
use measure::output::{complain, reader_gone};
use measure::record::{Point, Record, Transport};
use measure::store::Outcome;
use measure::trial::{Queues, Shape, Step, Trial, Verb};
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
    let prefix = ["send", "write", "read", "atomic"][verb as usize];
    let name = format!("{prefix}_{}", ["bw", "lat"][shape as usize]);
    let plan = options.plan.clone().with_defaults(verb, shape);
    let valid = plan.validate(verb, shape);
    (valid.and(validate_report(&options, shape, &plan))).unwrap_or_else(|it| refuse(it));
    options.results.own = Side::BOTH.map(|_| options.report.json_file());
    options.results.start_runs(options.connect.local);
    let (options, results) = (&options, &options.results);
    let mut connector = Connector::new(&name, &options.connect);
    (connector.host, connector.is_perftest) = (options.host.as_deref(), true);
    (connector.source, connector.needs_ipv6) = (options.source, options.ipv6_address);
    connector.rdma_cm = match (options.rdma_cm, options.comm_rdma_cm) {
        (true, _) => RdmaCm::All,
        (false, true) => RdmaCm::Control,
        (false, false) => RdmaCm::Unused,
    };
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
        let rendezvous = session.rendezvous();
        if rendezvous.is_some() {
            forbid(
                plan.dualport,
                "--dualport cannot go with -R, which takes one route",
            )?;
            forbid(
                plan.service() == Service::Uc,
                "rdma_cm does not connect UC queue pairs: use -z, not -R",
            )?;
        }
        session.is_dual_port = plan.dualport;
        let (adapter, limits) = session.adapter(lower).await?;
        let end = &mut session.end;
        let partition = match end.stock {
            Some(_) => options.pkey_index,
            None => (options.pkey_index).or(end.exchange(&options.pkey_index).await?),
        };
        let mut trials = plan.trials(self.verb, self.shape, limits)?;
        for trial in &mut trials {
            (trial.settings.partition, trial.settings.rendezvous) = (partition, rendezvous);
            if end.stock.is_some() {
                plan.fit_to_stock(trial, limits);
            }
        }
        if end.reports {
            options.plan.warn();
            if options.report.cpu_util && plan.duration.is_none() {
                complain("--cpu_util has no effect without --duration");
            }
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

    /// Prints the heading, once the first queue pairs are connected.
    async fn begin(
        &self,
        queues: &mut Queues<'_>,
        mut connection: Connection,
        record: &mut Record,
        table: &mut Table<'_>,
    ) -> Result<()> {
        connection.endpoints = queues.both_endpoints().await?;
        record.transport = Transport::new(&record.transport.name, queues.adapter.settings());
        name_as_printed(record, &queues.trial);
        table.heading(&queues.trial, record, &connection);
        Ok(())
    }

    /// Measures one size. With a stock perftest it has a `step`, and may give this end no row.
    /// Only an end that reports has a `table`, and gets a point.
    async fn row(
        &self,
        queues: &mut Queues<'_>,
        plan: &Plan,
        step: Option<Step>,
        table: Option<&mut Table<'_>>,
    ) -> Result<Option<Point>> {
        let watches_cpu = self.options.report.cpu_util && plan.duration.is_some();
        let before = watches_cpu.then(CpuTimes::now).transpose()?;
        let keep = table.is_some() && self.options.report.lists_samples();
        let (latency, stream) = match (self.shape, step) {
            (Shape::PingPong, None) => (Some(queues.ping_pong(keep).await?), None),
            (Shape::PingPong, Some(_)) => (queues.ping_pong_with_stock().await?, None),
            (Shape::Stream, None) => (None, Some((queues.trial.size, queues.stream().await?))),
            (Shape::Stream, Some(step)) => (None, queues.stream_with_stock(step).await?),
        };
        let Some(table) = table else {
            return Ok(None);
        };
        if let Some(before) = before {
            table.cpu_utilisation = Some(CpuTimes::now()?.utilisation_since(before));
        }
        let Some((size, mut flows)) = stream else {
            return Ok(latency.map(|latency| table.latency(&queues.trial, latency)));
        };
        for flow in flows.iter_mut().flatten().filter(|_| plan.no_peak) {
            flow.peak = None;
        }
        Ok(Some(table.bandwidth(size, flows)))
    }

    async fn measure(&self, session: &mut Session, table: &mut Table<'_>) -> Result<()> {
        let (verb, shape, options) = (self.verb, self.shape, self.options);
        let with_defaults = |plan: Plan| plan.with_defaults(verb, shape);
        let plan = crate::plan::agree(session, &options.plan, with_defaults, TUNING).await?;
        plan.validate(verb, shape)?;
        validate_report(options, shape, &plan)?;
        if session.end.stock.is_some() {
            return self.measure_with_stock(session, &plan, table).await;
        }
        let (mut adapter, trials) = self.open(session, &plan).await?;
        let mut connection = Some(connection(session));
        let (record, side, reports) = (&mut session.record, session.end.side, session.end.reports);
        for trial in trials {
            let mut queues = Queues::open(&mut session.end, &mut *adapter, trial).await?;
            if let Some(connection) = connection.take() {
                self.begin(&mut queues, connection, record, table).await?;
            }
            loop {
                let point = self.row(&mut queues, &plan, None, reports.then_some(table));
                record.points.extend(point.await?);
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

    async fn measure_with_stock(
        &self,
        session: &mut Session,
        plan: &Plan,
        table: &mut Table<'_>,
    ) -> Result<()> {
        let (verb, shape) = (self.verb, self.shape);
        plan.validate_for_stock(verb, shape, session.end.side, session.exchanges_by_rdma_cm)?;
        let (mut adapter, trials) = self.open(session, plan).await?;
        let needs_credits = (verb, shape) == (Verb::Send, Shape::Stream)
            && session.record.transport.settings.contains_key("iwarp");
        forbid(
            needs_credits,
            "send_bw on iWARP cannot work with a stock perftest",
        )?;
        let mut largest = trials.last().expect("a plan has a size").clone();
        if largest.settings.rendezvous.is_some() && largest.settings.service == Service::Rc {
            // It uses the route's MTU whatever was agreed, and the two ends must not differ.
            let mtu = adapter.limits().mtu;
            let ignored =
                "--mtu with -R cannot work with a stock perftest, which takes the route's";
            forbid(self.options.mtu.is_some_and(|it| it < mtu), ignored)?;
            largest.settings.mtu = mtu;
        }
        let (connection, record) = (connection(session), &mut session.record);
        let mut queues = Queues::open(&mut session.end, &mut *adapter, largest).await?;
        queues.resize(&trials[0]);
        self.begin(&mut queues, connection, record, table).await?;
        for (number, trial) in (1..).zip(&trials) {
            let step = Step {
                is_sweep: plan.all,
                is_last: number == trials.len(),
                unit: self.options.report.bandwidth_unit(),
                has_peak: !plan.no_peak,
            };
            queues.resize(trial);
            record
                .points
                .extend(self.row(&mut queues, plan, Some(step), Some(table)).await?);
        }
        queues.part_from_stock()
    }
}

fn connection(session: &Session) -> Connection {
    Connection {
        stock: session.end.stock.as_ref().map(|it| it.version.clone()),
        exchanges_by_rdma_cm: session.exchanges_by_rdma_cm,
        endpoints: Default::default(),
    }
}

/// Gives a record the names that `compare` reads from a printed report, ours or stock's.
fn name_as_printed(record: &mut Record, trial: &Trial) {
    let shape = ["bw", "lat"][trial.shape as usize];
    match trial.verb {
        Verb::FetchAdd => record.tool = format!("atomic_fetch_and_add_{shape}"),
        Verb::CompareSwap => record.tool = format!("atomic_cmp_and_swap_{shape}"),
        Verb::Send | Verb::Write | Verb::Read => {}
    }
    if record.settings.remove("dualport").is_some() {
        let pairs = trial.settings.count.to_string();
        (record.settings).extend([("second port".into(), "ON".into()), ("qp".into(), pairs)]);
    }
}
