//! `dtest`, after the test program of the DAPL library.

use crate::meet::{self, Tool, VERBS, Venue, Wish, note_plan};
use crate::results::{self, bandwidth_point, latency_point};
use crate::trial::{Flow, Queues, Shape, Trial, Verb};
use crate::{End, Result, Side, check, forbid};
use kernel_sim::open;
use kernel_sim::queue_pair::Limits;
use measure::cli::{self, refuse};
use measure::output::{self, complain};
use measure::record::{Point, Record, Unit};
use measure::store::Outcome;
use serde::{Deserialize, Serialize};
use std::fmt::Arguments;
use std::process::ExitCode;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
#[group(skip)]
#[command(disable_help_flag = true, args_override_self = true)]
#[command(after_help = "With no mode it runs writes, reads, and then a message ping-pong.")]
pub struct Options {
    /// Be the server, as it also is with no host and no launcher
    #[arg(short)]
    server: bool,

    /// Be the client of this server
    #[arg(short)]
    host: Option<String>,

    /// A transport, a card, or a DAPL provider such as ofa-v2-mlx4_0-1u
    #[arg(short = 'P', value_name = "NAME", value_parser = Provider::parse)]
    #[arg(conflicts_with_all = ["DEVMPI_TRANSPORT", "DEVMPI_CARD"])]
    provider: Option<Provider>,

    #[command(flatten)]
    plan: Plan,

    /// Print how long the set-up took
    #[arg(short)]
    timings: bool,

    /// Poll for completions, which is the default
    #[arg(short = 'p', overrides_with = "events")]
    _poll: bool,

    /// As the server, wait this long before accepting the client's queue pair
    #[arg(short, value_name = "SECONDS", value_parser = cli::number::<u16>)]
    delay: Option<u16>,

    /// Say what is being done, on standard error
    #[arg(short)]
    verbose: bool,

    /// Print help
    #[arg(short = 'U', long = "help", action = clap::ArgAction::Help)]
    _help: Option<bool>,

    #[command(flatten)]
    results: results::Options,

    #[command(flatten)]
    meeting: meet::Options,
}

/// Each field travels under its option's name, by which a contradiction is reported.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[group(skip)]
struct Plan {
    /// Bytes in a message, or with -a in the longest [default: 4M]
    #[arg(short = 'b', value_name = "BYTES", value_parser = cli::size::<u32>)]
    #[serde(rename = "-b")]
    length: Option<u32>,

    /// Messages of each size [default: 1000]
    #[arg(short = 'B', value_name = "N", value_parser = cli::count::<u32>)]
    #[serde(rename = "-B")]
    burst: Option<u32>,

    /// Streamed messages for each completion [default: 10]
    #[arg(short = 'S', value_name = "N", value_parser = cli::count::<u32>)]
    #[serde(rename = "-S")]
    signal_rate: Option<u32>,

    /// Only the client writes and reads
    #[arg(short = 'u')]
    #[serde(rename = "-u")]
    one_way: bool,

    /// Only streaming writes
    #[arg(short = 'w', conflicts_with_all = ["ping_pong", "data_check"])]
    #[serde(rename = "-w")]
    writes_only: bool,

    /// Only a write ping-pong, of 1 byte unless with -a or -D
    #[arg(short = 'W')]
    #[serde(rename = "-W")]
    ping_pong: bool,

    /// -W, and both ends check every byte
    #[arg(short = 'D')]
    #[serde(rename = "-D")]
    data_check: bool,

    /// With -W or -D: every power of two, each also one byte shorter and longer
    #[arg(short)]
    #[serde(rename = "-a")]
    all: bool,

    /// -a, in steps of this many bytes
    #[arg(short, value_name = "BYTES", value_parser = cli::size::<u32>)]
    #[serde(rename = "-i")]
    increment: Option<u32>,

    /// Sleep on completion events
    #[arg(short = 'c')]
    #[serde(rename = "-c")]
    events: bool,

    #[command(flatten)]
    #[serde(flatten)]
    check: check::Options,
}

impl Plan {
    fn with_defaults(mut self) -> Self {
        self.length.get_or_insert(4 << 20);
        self.burst.get_or_insert(1000);
        self.signal_rate.get_or_insert(10);
        self.ping_pong |= self.data_check;
        self.one_way |= self.ping_pong;
        self.all |= self.increment.is_some();
        self.check.choose_seed(self.data_check);
        self
    }

    fn validate(&self) -> Result<()> {
        let counts = [self.length, self.burst, self.signal_rate, self.increment];
        forbid(
            counts.contains(&Some(0)),
            "a size or a count must be at least 1",
        )?;
        forbid(self.all && !self.ping_pong, "-a and -i need -W or -D")?;
        forbid(self.increment > self.length, "-i is at most -b")
    }

    fn forces_one_byte(&self) -> bool {
        self.ping_pong && !self.all && self.check.seed.is_none()
    }

    /// Rising, each once.
    fn sizes(&self) -> impl Iterator<Item = u64> {
        let longest = self
            .length
            .filter(|_| !self.forces_one_byte())
            .map_or(1, u64::from);
        let step = self.increment.map(u64::from);
        let first = if self.all { step.unwrap_or(1) } else { longest };
        let bases = std::iter::successors(Some(first), move |it| Some(it + step.unwrap_or(*it)));
        let bases = bases.take_while(move |&base| base <= longest && (self.all || base == first));
        let mut last = 0;
        let around = bases.flat_map(move |base| {
            let shorter = self.all && base > 4;
            base - u64::from(shorter)..=base + u64::from(1 < base && base < longest)
        });
        around.filter(move |&size| size > last && std::mem::replace(&mut last, size) < size)
    }

    fn trials(&self, limits: Limits) -> impl Iterator<Item = Trial> {
        let tests: &[_] = match (self.ping_pong, self.writes_only) {
            (true, _) => &[(Verb::Write, Shape::PingPong)],
            (_, true) => &[(Verb::Write, Shape::Stream)],
            _ => &[
                (Verb::Write, Shape::Stream),
                (Verb::Read, Shape::Stream),
                (Verb::Send, Shape::PingPong),
            ],
        };
        let burst = self.burst.map_or(1, u64::from);
        self.sizes().flat_map(move |size| {
            tests.iter().map(move |&(verb, shape)| Trial {
                initiators: [true, shape == Shape::Stream && !self.one_way],
                signal_every: self.signal_rate.unwrap_or(1),
                events: self.events,
                seed: self.check.seed,
                ..Trial::new(verb, shape, size as usize, burst, limits)
            })
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Provider {
    Transport(String),
    Card(String, Option<u8>),
}

impl Provider {
    /// A DAPL name is `ofa-v2-`, the card, a dash, its port, and letters for the way to connect.
    fn parse(name: &str) -> Result<Self, &'static str> {
        if transports::named(name).is_ok() {
            return Ok(Self::Transport(name.into()));
        }
        let Some(rest) = name.strip_prefix("ofa-v2-") else {
            return Ok(Self::Card(name.into(), None));
        };
        let rest = rest
            .trim_start_matches("scm-roe-")
            .trim_start_matches("cma-roe-");
        let parts = rest.rsplit_once('-').and_then(|(card, port)| {
            let port = port.trim_end_matches(char::is_alphabetic).parse().ok()?;
            Some(Self::Card(card.into(), Some(port)))
        });
        parts.ok_or("this DAPL name has no card and port: name the card, such as mlx5_0")
    }
}

pub fn main(mut options: Options) -> Result<ExitCode> {
    let mut plan = options.plan.clone().with_defaults();
    // A server's options need only be part of the client's.
    plan.ping_pong |= options.server;
    plan.validate().unwrap_or_else(|it| refuse(it));
    options.results.launch(options.meeting.local, None);
    let wish = Wish {
        host: options.host.as_deref(),
        serve: options.server,
        by_address: false,
    };
    meet::run(&options, &options.meeting, wish)
}

impl Options {
    /// Prints a line after this process's id, as the original does.
    fn say(&self, speaks: bool, text: Arguments) {
        if speaks && self.results.prints_text() {
            output::line(format_args!("{}{text}", std::process::id()));
        }
    }

    async fn measure(&self, queues: &mut Queues<'_>, speaks: bool) -> Result<Point> {
        let Trial { verb, size, .. } = *queues.trial();
        let name = ["Message", "RDMA write", "RDMA read"][verb as usize];
        let mut point = if queues.trial().shape == Shape::PingPong {
            let latency = queues.ping_pong(false).await?;
            let (count, us) = (latency.sent, latency.distribution.mean_ns / 1e3);
            let (total, rate) = (us * 2.0 * count as f64, size as f64 / us);
            self.say(
                speaks,
                format_args!(
                    ": {name} PingPong: ({count} x {size}) Total {total:6.2} us: \
                 latency {us:3.2} us, BW {rate:4.2} MB/s"
                ),
            );
            latency_point(size, &latency).with("bandwidth", rate * 1e6, Unit::BytesPerSecond)
        } else {
            let flows: Vec<Flow> = queues.stream().await?.into_iter().flatten().collect();
            let ways = if flows.len() == 2 { "bi" } else { "uni" };
            let count: f64 = flows.iter().map(|it| it.span.messages as f64).sum();
            let total = flows.iter().map(|it| it.span.ns).max().unwrap_or(0) as f64 / 1e3;
            let (each, rate) = (total / count, count * size as f64 / total);
            self.say(
                speaks,
                format_args!(
                    ": {name} ({ways}-direction): Total={total:6.2} usec, itime={each:6.2} us, \
                 {count} x {size}, {rate:4.2} MB/sec"
                ),
            );
            bandwidth_point(size, &flows)
        };
        point.settings.insert("test".into(), name.to_lowercase());
        Ok(point)
    }

    async fn test(&self, end: &mut End, venue: &mut Venue, record: &mut Record) -> Result<()> {
        let (side, speaks) = (end.side, end.speaks);
        let plan = match side {
            Side::Client => self.plan.clone().with_defaults(),
            Side::Server => self.plan.clone(),
        };
        let plan = end.agree(&plan, &["-S", "-c"]).await?;
        plan.validate()?;
        if speaks && plan.forces_one_byte() && self.plan.length.is_some() {
            complain("-W alone sends 1 byte, whatever -b says: add -D or -a for more");
        }
        let start = Instant::now();
        let (mut adapter, limits) = venue.adapter(end, |_| {}).await?;
        let (opening, mut connecting) = (start.elapsed(), Duration::ZERO);
        *record = venue.record(adapter.name(), &adapter.settings(), "device");
        note_plan(record, &plan);
        self.say(
            speaks,
            format_args!(" Running as {side} - {}", adapter.name()),
        );
        for note in &record.notes {
            self.say(speaks, format_args!(" Note: {note}"));
        }
        if let Some(seed) = plan.check.seed {
            self.say(speaks, format_args!(" DATA CHECK with --seed {seed}"));
        }
        let start = Instant::now();
        if let (Some(seconds), Side::Server) = (self.delay, side) {
            std::thread::sleep(Duration::from_secs(seconds.into()));
        }
        let mut start = Some(start);
        for trial in plan.trials(limits) {
            let start = start.take().unwrap_or_else(Instant::now);
            let mut queues = Queues::open(end, &mut *adapter, trial).await?;
            connecting += start.elapsed();
            if speaks && self.verbose {
                complain(format_args!("{:?} {:?}", queues.trial(), queues.settings()));
            }
            let point = self.measure(&mut queues, speaks).await?;
            // -i can make millions.
            if speaks && self.results.uses_record() {
                record.points.push(point);
            }
        }
        for (name, time) in [
            ("open", opening),
            ("connect", connecting),
            ("TOTAL", opening + connecting),
        ] {
            let (name, us) = (format!("{name}:"), time.as_secs_f64() * 1e6);
            self.say(
                speaks && self.timings,
                format_args!(": {name:11}{us:10.2} usec"),
            );
        }
        Ok(())
    }
}

impl Tool for Options {
    fn name(&self) -> &str {
        "dtest"
    }

    fn choose(&self, network: &mut open::Options) {
        match self.provider.clone() {
            Some(Provider::Transport(name)) => network.transport = Some(name),
            Some(Provider::Card(card, port)) => {
                network.transport = Some(VERBS.into());
                (network.card, network.card_port) = (Some(card), port);
            }
            None => {}
        }
    }

    fn prepare(&self, _: Side) -> Result<()> {
        self.results.check_writable(None)
    }

    fn listening(&self) {
        self.say(
            true,
            format_args!(" Server is waiting for client connection"),
        );
    }

    async fn run(&self, end: &mut End, venue: &mut Venue) -> Result<()> {
        let mut record = venue.record("", &[], "device");
        let outcome = self.test(end, venue, &mut record).await;
        let saved = self.results.save(&record, Outcome::of(&outcome));
        let outcome = outcome.and(saved);
        let verdict = if outcome.is_ok() { "PASSED" } else { "FAILED" };
        self.say(end.speaks, format_args!(": DAPL Test Complete. {verdict}"));
        outcome
    }
}

#[test]
fn a_provider_is_a_transport_a_card_or_a_dapl_name() {
    let card = |name: &str, port| Ok(Provider::Card(name.into(), port));
    assert_eq!(
        Provider::parse("tcp"),
        Ok(Provider::Transport("tcp".into()))
    );
    assert_eq!(Provider::parse("mlx5_1"), card("mlx5_1", None));
    assert_eq!(Provider::parse("ofa-v2-mlx4_0-1u"), card("mlx4_0", Some(1)));
    assert_eq!(
        Provider::parse("ofa-v2-scm-roe-mlx4_0-2"),
        card("mlx4_0", Some(2))
    );
    assert!(Provider::parse("ofa-v2-ib0").is_err());
}
