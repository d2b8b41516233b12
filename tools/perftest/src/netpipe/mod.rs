//! `netpipe`, after the netmpi variant of NetPIPE.

mod exchange;
mod plan;

use crate::meet::{self, Tool, Venue, Wish, note_plan};
use crate::results;
use crate::{End, Error, Result, Side, forbid};
use dev_mpi::Endpoint;
use exchange::{Exchange, memory_for};
use measure::cli::refuse;
use measure::output::{self, complain};
use measure::record::{Point, Record, Unit};
use measure::store::{self, Format, Outcome};
use plan::Plan;
use std::ffi::OsString;
use std::fmt::{Arguments, Write};
use std::path::{Path, PathBuf};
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
    meeting: meet::Options,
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
    let is_local = options.meeting.local;
    if is_local {
        options.out = options.file(Side::Client).map(Path::to_owned);
    }
    options.results.launch(is_local, options.out.as_mut());
    let wish = Wish {
        host: options.host.as_deref(),
        ..Wish::default()
    };
    meet::run(&options, &options.meeting, wish)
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
    async fn measure(
        exchange: &mut Exchange<'_>,
        plan: &Plan,
        size: u64,
        repeats: u64,
    ) -> Result<Self> {
        exchange.resize(size)?;
        let mut times = [0; TRIALS];
        for time in &mut times {
            *time = exchange.time(size, repeats).await?;
        }
        let mut times = exchange.share(times).await?;
        times.sort_unstable();
        let one_way = |ns: u64| ns.max(1) as f64 / (repeats * plan.legs()) as f64;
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

    fn bytes_per_second(self) -> f64 {
        self.size as f64 * 1e9 / self.best
    }

    fn point(self) -> Point {
        let bandwidth = self.bytes_per_second();
        Point::new(self.size)
            .with("bandwidth", bandwidth, Unit::BytesPerSecond)
            .with(
                "bandwidth_worst",
                bandwidth * self.best / self.worst,
                Unit::BytesPerSecond,
            )
            .with("latency", self.best, Unit::Nanoseconds)
            .with("latency_worst", self.worst, Unit::Nanoseconds)
            .with("repeats", self.repeats as f64, Unit::Count)
    }
}

impl Options {
    fn say(&self, end: &End, text: Arguments) {
        if end.speaks && !self.noprint && self.results.prints_text() {
            output::line(text);
        }
    }

    fn file(&self, side: Side) -> Option<&Path> {
        let default = (side == Side::Client).then_some(Path::new("Netpipe.out"));
        self.out.as_deref().or(default)
    }

    fn rate(&self, row: Row) -> f64 {
        row.bytes_per_second() / f64::from(1 << 20) * if self.mb { 1.0 } else { 8.0 }
    }

    /// Measures and prints the latency of an empty message, and the time of a sync.
    async fn calibrate(&self, exchange: &mut Exchange<'_>, plan: &Plan) -> Result<Row> {
        let rough = Row::measure(exchange, plan, 0, MIN_REPEATS).await?;
        let latency =
            Row::measure(exchange, plan, 0, rough.repeats_for(0, plan).div_ceil(4)).await?;
        let start = exchange.end.clock.now();
        for _ in 0..latency.repeats {
            exchange.sync().await?;
        }
        let [syncs] = exchange.share([exchange.end.clock.now() - start]).await?;
        let (seconds, sync) = (
            latency.best / 1e9,
            syncs as f64 / latency.repeats as f64 / 1e9,
        );
        self.say(
            exchange.end,
            format_args!("Latency: {seconds:.9}\nSync Time: {sync:.9}\nNow starting main loop"),
        );
        Ok(latency)
    }

    /// Both ends work out the same sizes and repeats, from the client's times.
    async fn sweep(
        &self,
        exchange: &mut Exchange<'_>,
        plan: &Plan,
        record: &mut Record,
        saved: &mut Vec<Row>,
    ) -> Result<()> {
        exchange.end.afford(memory_for(
            plan,
            plan.schedule().concat().first().copied().unwrap_or(0),
        ))?;
        let mut last = self.calibrate(exchange, plan).await?;
        let unit = if self.mb { "MBps" } else { "Mbps" };
        for sizes in plan.schedule() {
            let mut rows = Vec::new();
            let longest = sizes[sizes.len() - 1];
            let affordable = exchange.end.afford(memory_for(plan, longest));
            // Memory ends a sweep that was given no end, like -time.
            if plan.end.is_some() {
                affordable?;
            } else if exchange.end.swap(&affordable.is_err()).await? | affordable.is_err() {
                if exchange.end.speaks {
                    complain(format_args!(
                        "stopped before {longest} bytes, for want of memory"
                    ));
                }
                break;
            }
            let is_cut = |size: &u64| plan.onebuffer.is_some_and(|room| *size > room);
            for &size in sizes.iter().filter(|size| !is_cut(size)) {
                last = Row::measure(exchange, plan, size, last.repeats_for(size, plan)).await?;
                let (index, repeats, rate) = (record.points.len(), last.repeats, self.rate(last));
                let (seconds, spread) = (last.best / 1e9, (last.worst / last.best - 1.0) * 100.0);
                self.say(
                    exchange.end,
                    format_args!(
                        "{index:3}: {size:9} bytes {repeats:4} times -->  {rate:6.2} {unit} \
                     in {seconds:.9} sec, spread {spread:.1}%"
                    ),
                );
                record.points.push(last.point());
                rows.push(last);
            }
            let fastest = rows
                .iter()
                .copied()
                .max_by(|a, b| self.rate(*a).total_cmp(&self.rate(*b)));
            saved.extend(if self.pert {
                rows
            } else {
                fastest.into_iter().collect()
            });
            // A perturbation beyond -end was never asked for.
            let is_wanted = |size: &&u64| plan.end.is_none_or(|end| **size <= end);
            if let Some(size) = sizes.iter().filter(is_wanted).find(|size| is_cut(size)) {
                return forbid(
                    true,
                    format_args!("-onebuffer cut the sweep short at {size} bytes"),
                );
            }
            if plan.is_too_slow(last.best) {
                break;
            }
        }
        Ok(())
    }

    fn save(&self, side: Side, rows: &[Row], outcome: Outcome) -> Result<()> {
        let mut text = String::new();
        for &row in rows {
            let (size, rate, seconds) = (row.size, self.rate(row), row.best / 1e9);
            writeln!(text, "{size}\t{rate:.6}\t{seconds:.9}").expect("a string takes any text");
        }
        let file = self.file(side).filter(|_| !rows.is_empty());
        file.map_or(Ok(()), |file| {
            store::save(file, Format::Netpipe, outcome, &text).map_err(Error::here)
        })
    }
}

impl Tool for Options {
    const USES_DRIVER: bool = true;

    fn name(&self) -> &str {
        "netpipe"
    }

    fn prepare(&self, side: Side) -> Result<()> {
        self.results
            .check_writable(self.file(side).zip(Some(Format::Netpipe)))
    }

    fn listening(&self) {
        if !self.noprint && self.results.prints_text() {
            output::line(format_args!("Waiting for client to connect"));
        }
    }

    async fn run(&self, end: &mut End, venue: &mut Venue) -> Result<()> {
        let plan = match end.side {
            Side::Client => self.plan.clone().with_defaults(),
            Side::Server => self.plan.clone(),
        };
        let plan = end.agree(&plan, &[]).await?;
        plan.validate()?;
        let mut port = venue.port(end).await?;
        let transport = port.route(end.side.other() as u32);
        let transport = transport.ok_or_else(|| Error::here("no transport joins the two ends"))?;
        let mut record = venue.record(
            transport.name(),
            &transport.settings(),
            &plan.kind().to_string(),
        );
        note_plan(&mut record, &plan);
        for rank in &record.ranks {
            self.say(
                end,
                format_args!("{}: {}", rank.rank, rank.host.name.escape_debug()),
            );
        }
        self.say(
            end,
            format_args!(
                "Transport: {}, {} memory",
                record.transport.name, record.memory
            ),
        );
        let seed = plan
            .check
            .seed
            .map(|seed| format!("every byte is checked, with -seed {seed}"));
        for note in record.notes.iter().chain(&seed) {
            self.say(end, format_args!("Note: {note}"));
        }

        let mut exchange = Exchange::new(end, Endpoint::new(port), &plan);
        let mut rows = Vec::new();
        let outcome = self
            .sweep(&mut exchange, &plan, &mut record, &mut rows)
            .await;
        drop(exchange);
        if !end.speaks {
            return outcome;
        }
        // The sizes before a failure are kept.
        let ended = Outcome::of(&outcome);
        outcome.and(
            self.save(end.side, &rows, ended)
                .and(self.results.save(&record, ended)),
        )
    }
}
