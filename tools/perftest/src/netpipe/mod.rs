//! `netpipe`, after the netmpi variant of NetPIPE.

mod exchange;
mod plan;

use crate::plan::agree;
use crate::results;
use dev_mpi::Endpoint;
use exchange::{Exchange, memory_for};
use measure::cli::refuse;
use measure::connect::{self, Connector, Session};
use measure::output::complain;
use measure::record::{Point, Record, Unit};
use measure::store::Format;
use measure::{Result, forbid, say};
use plan::Plan;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

const TRIALS: usize = 3;
const MIN_REPEATS: u64 = 3;

#[derive(clap::Args)]
#[group(skip)]
#[command(args_override_self = true)]
#[command(after_help = "One dash will do for every option, as in -start 1024. \
                        With no host this is the server, or under a launcher one of two ranks.")]
pub struct Options {
    /// The server to measure with
    host: Option<String>,

    #[command(flatten)]
    plan: Plan,

    /// Where bytes, rate and seconds are saved [default: Netpipe.out, at the client]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Save all three perturbations of a size, not only the fastest
    #[arg(long)]
    pert: bool,

    /// Give rates in MBps (2^20 bytes), not Mbps (2^20 bits)
    #[arg(long)]
    mb: bool,

    /// Print no report
    #[arg(long)]
    noprint: bool,

    #[command(flatten)]
    results: results::Options,

    #[command(flatten)]
    connect: connect::Options,
}

/// Turns NetPIPE's `-start` into the `--start` that the parser knows.
pub fn double_the_dash(argument: &mut OsString) {
    if let [b'-', b'a'..=b'z', b'a'..=b'z', ..] = argument.as_encoded_bytes() {
        *argument = ["-".as_ref(), argument.as_os_str()].into_iter().collect();
    }
}

pub fn main(mut options: Options) -> Result<ExitCode> {
    let plan = options.plan.clone().with_defaults();
    plan.validate().unwrap_or_else(|it| refuse(it));
    let clients = options.out.clone().or(Some("Netpipe.out".into()));
    options.results.own = [clients, options.out.take()].map(|it| it.zip(Some(Format::Netpipe)));
    options.results.start_runs(options.connect.local);
    let mut connector = Connector::new("netpipe", &options.connect);
    (connector.host, connector.uses_driver) = (options.host.as_deref(), true);
    connector.waiting = (options.prints()).then(|| "Waiting for client to connect".into());
    let test = async |session: &mut Session| options.test(session).await;
    connector.run(|side| options.results.check(side), &test)
}

/// One size's trials.
#[derive(Clone, Copy)]
struct Row {
    size: u64,
    repeats: u64,
    /// Nanoseconds one way, in the fastest trial and in the slowest.
    best: f64,
    worst: f64,
}

impl Row {
    async fn measure(exchange: &mut Exchange<'_>, size: u64, repeats: u64) -> Result<Self> {
        exchange.resize(size)?;
        let mut times = [0; TRIALS];
        for time in &mut times {
            *time = exchange.time(size, repeats).await?;
        }
        let mut times = exchange.share(times).await?;
        times.sort_unstable();
        let one_way = |ns: u64| ns.max(1) as f64 / (repeats * exchange.plan.legs()) as f64;
        Ok(Self {
            size,
            repeats,
            best: one_way(times[0]),
            worst: one_way(times[TRIALS - 1]),
        })
    }

    /// Repeats for the next size, whose messages take at most that much longer than these.
    fn repeats_for(self, size: u64, plan: &Plan) -> u64 {
        let growth = (size as f64 / self.size.max(1024) as f64).max(1.0);
        let each = self.best * growth * plan.legs() as f64;
        ((plan.trial_ns() as f64 / each) as u64).max(MIN_REPEATS)
    }

    fn point(self) -> Point {
        let [best, worst] = [self.best, self.worst].map(|ns| self.size as f64 * 1e9 / ns);
        Point::new(self.size)
            .with("bandwidth", best, Unit::BytesPerSecond)
            .with("bandwidth_worst", worst, Unit::BytesPerSecond)
            .with("latency", self.best, Unit::Nanoseconds)
            .with("latency_worst", self.worst, Unit::Nanoseconds)
            .with("repeats", self.repeats as f64, Unit::Count)
    }
}

impl Options {
    fn prints(&self) -> bool {
        !self.noprint && self.results.json.prints_text()
    }

    fn say(&self, reports: bool, text: &str) {
        if reports && self.prints() {
            say!("{text}");
        }
    }

    /// In Mbps, or with `-mb` in MBps.
    fn rate(&self, row: &Row) -> f64 {
        row.size as f64 * 1e9 / row.best / f64::from(1 << 20) * if self.mb { 1.0 } else { 8.0 }
    }

    fn print(&self, reports: bool, index: usize, row: &Row) {
        let Row { size, repeats, .. } = row;
        let (rate, unit) = (self.rate(row), if self.mb { "MBps" } else { "Mbps" });
        let (seconds, spread) = (row.best / 1e9, (row.worst / row.best - 1.0) * 100.0);
        let line = format!(
            "{index:3}: {size:9} bytes {repeats:4} times -->  {rate:6.2} {unit} \
             in {seconds:.9} sec, spread {spread:.1}%"
        );
        self.say(reports, &line);
    }

    /// Measures and prints the latency of an empty message, and the time of a sync.
    async fn calibrate(&self, exchange: &mut Exchange<'_>) -> Result<Row> {
        let rough = Row::measure(exchange, 0, MIN_REPEATS).await?;
        let repeats = rough.repeats_for(0, exchange.plan).div_ceil(4);
        let latency = Row::measure(exchange, 0, repeats).await?;
        let start = exchange.end.clock.now();
        for _ in 0..repeats {
            exchange.sync().await?;
        }
        let syncs = exchange.share(exchange.end.clock.now() - start).await?;
        let (seconds, sync) = (latency.best / 1e9, syncs as f64 / repeats as f64 / 1e9);
        let lines = format!("Latency: {seconds:.9}\nSync Time: {sync:.9}\nNow starting main loop");
        self.say(exchange.end.reports, &lines);
        Ok(latency)
    }

    /// Both ends work out the same sizes and repeats, from the client's times. `file` gets the
    /// lines of `-out`.
    async fn sweep(
        &self,
        mut exchange: Exchange<'_>,
        record: &mut Record,
        file: &mut String,
    ) -> Result<()> {
        let (plan, reports) = (exchange.plan, exchange.end.reports);
        let first = plan.schedule().concat().first().copied().unwrap_or(0);
        exchange.end.check_memory(memory_for(plan, first))?;
        let mut last = self.calibrate(&mut exchange).await?;
        for sizes in plan.schedule() {
            let longest = sizes[sizes.len() - 1];
            let fits = exchange.end.check_memory(memory_for(plan, longest));
            // Memory ends a sweep that was given no end, like -time.
            if plan.end.is_some() {
                fits?;
            } else if exchange.end.exchange_both(fits.is_ok()).await? != [true; 2] {
                if reports {
                    complain(format!(
                        "stopped before {longest} bytes, for want of memory"
                    ));
                }
                break;
            }
            let is_cut = |size: &u64| plan.onebuffer.is_some_and(|room| *size > room);
            let (cut, whole): (Vec<_>, Vec<_>) = sizes.into_iter().partition(is_cut);
            let mut rows = Vec::new();
            for size in whole {
                last = Row::measure(&mut exchange, size, last.repeats_for(size, plan)).await?;
                self.print(reports, record.points.len(), &last);
                record.points.push(last.point());
                rows.push(last);
            }
            if !self.pert {
                rows.sort_by(|a, b| self.rate(b).total_cmp(&self.rate(a)));
                rows.truncate(1);
            }
            for row in &rows {
                let (size, rate, seconds) = (row.size, self.rate(row), row.best / 1e9);
                *file += &format!("{size}\t{rate:.6}\t{seconds:.9}\n");
            }
            if let Some(&size) = cut.first() {
                // A perturbation beyond -end was never asked for.
                let problem = format_args!("-onebuffer cut the sweep short at {size} bytes");
                forbid(plan.end.is_none_or(|end| size <= end), problem)?;
            }
            if plan.is_too_slow(last.best) {
                break;
            }
        }
        Ok(())
    }

    async fn test(&self, session: &mut Session) -> Result<()> {
        let plan = agree(session, &self.plan, Plan::with_defaults, &[]).await?;
        plan.validate()?;
        let endpoint = Endpoint::new(session.port().await?);
        let (end, record) = (&mut session.end, &mut session.record);
        let (say, memory) = (|text: String| self.say(end.reports, &text), plan.kind());
        record.memory = memory.to_string();
        for rank in &record.ranks {
            say(format!("{}: {}", rank.rank, rank.host.name.escape_debug()));
        }
        say(format!(
            "Transport: {}, {memory} memory",
            record.transport.name
        ));
        for note in &record.notes {
            say(format!("Note: {note}"));
        }
        if let Some(seed) = plan.check.seed {
            say(format!("Note: every byte is checked, with -seed {seed}"));
        }

        let (exchange, mut text) = (Exchange::new(end, endpoint, &plan), String::new());
        let result = self.sweep(exchange, record, &mut text).await;
        self.results.finish(session, &text, result)
    }
}
