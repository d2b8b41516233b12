//! `dtest`, after the test program of the DAPL library.

use crate::plan::{Check, agree};
use crate::results;
use kernel_sim::queue_pair::Limits;
use measure::cli::{self, refuse};
use measure::connect::{self, Connector, Session};
use measure::network::default_transport;
use measure::output::complain;
use measure::record::{Point, Unit};
use measure::trial::{Flow, Queues, Shape, Trial, Verb};
use measure::{Result, Side, forbid, say};
use serde::{Deserialize, Serialize};
use std::process::{self, ExitCode};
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
    connect: connect::Options,
}

/// The options that both ends follow.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[group(skip)]
struct Plan {
    /// Bytes in a message, or with -a in the longest [default: 4M]
    #[arg(short = 'b', value_name = "BYTES", value_parser = cli::size::<u32>)]
    length: Option<u32>,

    /// Messages of each size [default: 1000]
    #[arg(short = 'B', value_name = "N", value_parser = cli::count::<u32>)]
    burst: Option<u32>,

    /// Streamed messages for each completion [default: 10]
    #[arg(short = 'S', value_name = "N", value_parser = cli::count::<u32>)]
    signal_rate: Option<u32>,

    /// Only the client writes and reads
    #[arg(short = 'u')]
    one_way: bool,

    /// Only streaming writes
    #[arg(short = 'w', conflicts_with_all = ["ping_pong", "data_check"])]
    writes_only: bool,

    /// Only a write ping-pong, of 1 byte unless with -a or -D
    #[arg(short = 'W')]
    ping_pong: bool,

    /// -W, and both ends check every byte
    #[arg(short = 'D')]
    data_check: bool,

    /// With -W or -D: every power of two, each also one byte shorter and longer
    #[arg(short)]
    all: bool,

    /// -a, in steps of this many bytes
    #[arg(short, value_name = "BYTES", value_parser = cli::size::<u32>)]
    increment: Option<u32>,

    /// Sleep on completion events
    #[arg(short = 'c')]
    events: bool,

    #[command(flatten)]
    #[serde(flatten)]
    check: Check,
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
    options.results.start_runs(options.connect.local);
    let mut connector = Connector::new("dtest", &options.connect);
    (connector.host, connector.serves) = (options.host.as_deref(), options.server);
    let network = &mut connector.network;
    match options.provider.clone() {
        Some(Provider::Transport(name)) => network.transport = Some(name),
        Some(Provider::Card(card, port)) => {
            (network.card, network.card_port) = (Some(card), port);
            network.transport = Some(default_transport(network, false).into());
        }
        None => {}
    }
    let waiting = format!("{} Server is waiting for client connection", process::id());
    connector.waiting = options.results.json.prints_text().then_some(waiting);
    let test = async |session: &mut Session| {
        let result = options.test(session).await;
        let result = options.results.finish(session, "", result);
        let verdict = if result.is_ok() { "PASSED" } else { "FAILED" };
        let line = format!(": DAPL Test Complete. {verdict}");
        options.say(session.end.reports, &line);
        result
    };
    connector.run(|side| options.results.check(side), &test)
}

/// Runs one trial. Returns its line and its point.
async fn measure(queues: &mut Queues<'_>) -> Result<(String, Point)> {
    let Trial { verb, size, .. } = queues.trial;
    let name = ["Message", "RDMA write", "RDMA read"][verb as usize];
    let (line, mut point) = if queues.trial.shape == Shape::PingPong {
        let latency = queues.ping_pong(false).await?;
        let (count, us) = (latency.sent, latency.distribution.mean_ns / 1e3);
        let (total, rate) = (us * 2.0 * count as f64, size as f64 / us);
        let line = format!(
            ": {name} PingPong: ({count} x {size}) Total {total:6.2} us: \
             latency {us:3.2} us, BW {rate:4.2} MB/s"
        );
        let point = latency.point(size);
        (
            line,
            point.with("bandwidth", rate * 1e6, Unit::BytesPerSecond),
        )
    } else {
        let flows: Vec<Flow> = queues.stream().await?.into_iter().flatten().collect();
        let ways = if flows.len() == 2 { "bi" } else { "uni" };
        let count: f64 = flows.iter().map(|it| it.span.messages as f64).sum();
        let total = flows.iter().map(|it| it.span.ns).max().unwrap_or(0) as f64 / 1e3;
        let (each, rate) = (total / count, count * size as f64 / total);
        let line = format!(
            ": {name} ({ways}-direction): Total={total:6.2} usec, itime={each:6.2} us, \
             {count} x {size}, {rate:4.2} MB/sec"
        );
        (line, Flow::point(size, &flows))
    };
    point.settings.insert("test".into(), name.to_lowercase());
    Ok((line, point))
}

impl Options {
    /// Prints a line after this process's id, as the original does.
    fn say(&self, reports: bool, text: &str) {
        if reports && self.results.json.prints_text() {
            say!("{}{text}", process::id());
        }
    }

    async fn test(&self, session: &mut Session) -> Result<()> {
        let (side, reports) = (session.end.side, session.end.reports);
        let say = |text: String| self.say(reports, &text);
        let tuning = ["signal_rate", "events"];
        let plan = agree(session, &self.plan, Plan::with_defaults, &tuning).await?;
        plan.validate()?;
        if reports && plan.forces_one_byte() && self.plan.length.is_some() {
            complain("-W alone sends 1 byte, whatever -b says: add -D or -a for more");
        }
        let start = Instant::now();
        let (mut adapter, limits) = session.adapter(|_| {}).await?;
        let opening = start.elapsed();
        say(format!(" Running as {side} - {}", adapter.name()));
        for note in &session.record.notes {
            say(format!(" Note: {note}"));
        }
        if let Some(seed) = plan.check.seed {
            say(format!(" DATA CHECK with --seed {seed}"));
        }
        let delay = self.delay.filter(|_| side == Side::Server).unwrap_or(0);
        let mut connecting = Duration::from_secs(delay.into());
        std::thread::sleep(connecting);
        for trial in plan.trials(limits) {
            let start = Instant::now();
            let mut queues = Queues::open(&mut session.end, &mut *adapter, trial).await?;
            connecting += start.elapsed();
            if reports && self.verbose {
                complain(format_args!(
                    "{:?} {:?}",
                    &queues.trial,
                    queues.adapter.settings()
                ));
            }
            let (line, point) = measure(&mut queues).await?;
            say(line);
            // -i can make millions.
            if reports && (self.results.json.is_wanted() || self.results.plot.is_some()) {
                session.record.points.push(point);
            }
        }
        if self.timings {
            let times = [opening, connecting, opening + connecting];
            for (name, time) in ["open:", "connect:", "TOTAL:"].into_iter().zip(times) {
                say(format!(": {name:11}{:10.2} usec", time.as_secs_f64() * 1e6));
            }
        }
        Ok(())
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
