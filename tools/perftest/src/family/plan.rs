//! The options that both ends must follow, and the trials that they come to.

use crate::plan::Check;
use kernel_sim::queue_pair::{Limits, Service};
use measure::cli::{self, amount};
use measure::output::complain;
use measure::trial::{Length, Pace, Shape, Trial, Verb};
use measure::{Result, Side, forbid};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const MAX_PAIRS: u32 = 1024;
/// `-a` runs from 2 to 2 to this power.
const LAST_POWER: u32 = 23;
const ATOMIC_BYTES: u32 = 8;
/// A stock perftest's bounds: on its iterations, and on its default receive depth for UC and UD.
const STOCK_MIN_ITERATIONS: u64 = 5;
const STOCK_UNRELIABLE_RECEIVES: u32 = 16_000;
/// By default a burst holds at most this much of a rate limit. Whole bursts fall inside or outside
/// the margins, so longer ones would distort a timed run's average.
const BURST_NS: f64 = 10e6;

/// Options that only one end need give: they change how, and not what, is measured.
pub const TUNING: &[&str] = &[
    "tx_depth",
    "rx_depth",
    "post_list",
    "cq_mod",
    "inline_size",
    "qp_timeout",
    "events",
    "no_peak",
    "perform_warm_up",
    "use_hugepages",
    "use_srq",
    "odp",
    "ipv6",
    "disable_pcie_relaxed",
    "min_bw_window",
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "UPPER")]
#[serde(rename_all = "UPPERCASE")]
pub enum Connection {
    Rc,
    Uc,
    Ud,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "SCREAMING_SNAKE_CASE")]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum AtomicType {
    FetchAndAdd,
    CmpAndSwap,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
enum RateUnit {
    #[value(name = "M")]
    #[serde(rename = "M")]
    Mebibytes,
    #[value(name = "g")]
    #[serde(rename = "g")]
    Gigabits,
    #[value(name = "p")]
    #[serde(rename = "p")]
    Messages,
}

/// The options that both ends follow.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Plan {
    /// UC has no reads, and UD only sends [default: RC]
    #[arg(short, long, value_name = "TYPE", ignore_case = true)]
    connection: Option<Connection>,

    /// The operation of the atomic tests [default: FETCH_AND_ADD]
    #[arg(
        short = 'A',
        long = "atomic_type",
        value_name = "TYPE",
        ignore_case = true
    )]
    atomic_type: Option<AtomicType>,

    /// Bytes in a message; K and M are binary [default: 65536; 2 for latency; 8 for atomics]
    #[arg(short, long, value_name = "BYTES", value_parser = cli::size::<u32>)]
    size: Option<u32>,

    /// Every power of two from 2 to 2^23 bytes
    #[arg(short, long)]
    pub all: bool,

    /// Messages on each queue pair [default: 1000, or 5000 for write_bw]
    #[arg(short = 'n', long, value_name = "N", value_parser = cli::count::<u64>)]
    iters: Option<u64>,

    /// Run each size for this long instead
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = amount)]
    pub duration: Option<f64>,

    /// Leave this much out at both ends of the duration [default: a quarter]
    #[arg(short = 'f', long, value_name = "SECONDS", value_parser = amount)]
    margin: Option<f64>,

    /// Report once every duration (5 s unless given), until interrupted
    #[arg(long = "run_infinitely", conflicts_with = "repeat")]
    pub run_infinitely: bool,

    /// Queue pairs [default: 1]
    #[arg(short, long, value_name = "N", value_parser = cli::count::<u32>)]
    qp: Option<u32>,

    /// Have --qp queue pairs on the chosen port, and as many on the next active one
    #[arg(short = 'O', long)]
    pub dualport: bool,

    /// Send at most this fast in each direction
    #[arg(long = "rate_limit", value_name = "RATE", value_parser = amount)]
    rate_limit: Option<f64>,

    /// The limit's unit: MiB/s, Gb/s or messages a second [default: g]
    #[arg(long = "rate_units", value_name = "UNIT")]
    rate_units: Option<RateUnit>,

    /// The limit is kept in software
    #[arg(long = "rate_limit_type", value_name = "TYPE", value_parser = ["SW"])]
    rate_limit_type: Option<String>,

    /// Messages that leave together under the limit [default: --tx-depth, or 10 ms of them]
    #[arg(long = "burst_size", value_name = "N", value_parser = cli::count::<u32>)]
    burst_size: Option<u32>,

    /// Both ends send, and the report is the sum
    #[arg(short, long)]
    bidirectional: bool,

    /// The server sends
    #[arg(long)]
    reversed: bool,

    /// Send to a UD multicast group, which each of the other end's queue pairs joins
    #[arg(short = 'g', long)]
    mcg: bool,

    #[command(flatten)]
    #[serde(flatten)]
    check: Check,

    /// The send queue's depth [default: 128, or 1 for latency]
    #[arg(short, long, value_name = "N", value_parser = cli::count::<u32>)]
    tx_depth: Option<u32>,

    /// The receive queue's depth [default: 512]
    #[arg(short, long, value_name = "N", value_parser = cli::count::<u32>)]
    rx_depth: Option<u32>,

    /// Messages posted with one doorbell [default: 1]
    #[arg(short = 'l', long = "post_list", value_name = "N", value_parser = cli::count::<u32>)]
    post_list: Option<u32>,

    /// Messages for each completion [default: 100; 1 above 8 KiB; with -l, the list]
    #[arg(short = 'Q', long, value_name = "N", value_parser = cli::count::<u32>)]
    cq_mod: Option<u32>,

    /// The longest message that is posted inline [default: 0; for latency up to 236]
    #[arg(short = 'I', long = "inline_size", value_name = "BYTES")]
    #[arg(value_parser = cli::size::<u32>)]
    inline_size: Option<u32>,

    /// RC retransmits after 4.096 µs × 2^N [default: 14]
    #[arg(short = 'u', long, value_name = "N", value_parser = cli::number::<u8>)]
    qp_timeout: Option<u8>,

    /// Sleep on completion events instead of polling
    #[arg(short, long)]
    events: bool,

    /// Report no peak
    #[arg(short = 'N', long = "noPeak")]
    pub no_peak: bool,

    /// Send up to 1000 untimed messages first
    #[arg(long = "perform_warm_up")]
    perform_warm_up: bool,

    /// Put the buffers in huge pages, which must have been reserved
    #[arg(long = "use_hugepages")]
    use_hugepages: bool,

    /// Receive through one shared receive queue, of --rx-depth
    #[arg(long = "use-srq")]
    use_srq: bool,

    /// Register the buffers for on-demand paging
    #[arg(long)]
    odp: bool,

    /// Use an IPv6 GID
    #[arg(long)]
    ipv6: bool,

    /// Register the buffers without PCIe relaxed ordering
    #[arg(long = "disable_pcie_relaxed")]
    disable_pcie_relaxed: bool,

    /// Add a column for the lowest bandwidth over N successive messages
    #[arg(long = "report-min-bw", value_name = "N", value_parser = cli::count::<u64>)]
    min_bw_window: Option<u64>,
}

impl Plan {
    /// The client's plan, with the defaults that a server's options are compared with.
    pub fn with_defaults(mut self, verb: Verb, shape: Shape) -> Self {
        let connection = if self.mcg {
            Connection::Ud
        } else {
            Connection::Rc
        };
        self.connection.get_or_insert(connection);
        self.qp.get_or_insert(1);
        self.iters.get_or_insert(match (verb, shape) {
            (Verb::Write, Shape::Stream) => 5000,
            _ => 1000,
        });
        if verb.is_atomic() {
            self.atomic_type.get_or_insert(AtomicType::FetchAndAdd);
        }
        self.size.get_or_insert(match shape {
            _ if verb.is_atomic() => ATOMIC_BYTES,
            Shape::Stream => 65536,
            Shape::PingPong => 2,
        });
        if self.run_infinitely {
            self.duration.get_or_insert(5.0);
            self.margin.get_or_insert(0.0);
        }
        self.margin = self.margin.or(self.duration.map(|total| total / 4.0));
        self.check.choose_seed(false);
        self
    }

    pub fn service(&self) -> Service {
        [Service::Rc, Service::Uc, Service::Ud][self.connection.map_or(0, |it| it as usize)]
    }

    /// Refuses what makes no sense. A plan from the other end is checked like our own.
    pub fn validate(&self, verb: Verb, shape: Shape) -> Result<()> {
        let service = self.service();
        let counts = [
            self.size,
            self.qp,
            self.tx_depth,
            self.rx_depth,
            self.post_list,
            self.cq_mod,
            self.burst_size,
        ];
        let is_zero =
            counts.contains(&Some(0)) || [self.iters, self.min_bw_window].contains(&Some(0));
        forbid(is_zero, "a size or a count must be at least 1")?;
        let too_many = format_args!("--qp is at most {MAX_PAIRS}");
        forbid(self.qp > Some(MAX_PAIRS), too_many)?;
        forbid(self.qp_timeout > Some(31), "--qp-timeout is at most 31")?;
        let fetches = if verb.is_atomic() { "atomics" } else { "reads" };
        let lacks_fetches = format_args!("{service} has no {fetches}: use RC");
        forbid(
            verb.fetches() && service != Service::Rc && !self.mcg,
            lacks_fetches,
        )?;
        let is_resized = self.all || self.size != Some(ATOMIC_BYTES);
        forbid(
            verb.is_atomic() && is_resized,
            "an atomic has 8 bytes: leave out --size and --all",
        )?;
        let for_atomics = "--atomic_type is only for atomic tests";
        forbid(!verb.is_atomic() && self.atomic_type.is_some(), for_atomics)?;
        forbid(
            self.use_srq && verb != Verb::Send,
            "--use-srq is only for send tests",
        )?;
        let is_rate = |rate: f64| rate > 0.0 && rate.is_finite();
        forbid(
            !self.rate_limit.is_none_or(is_rate),
            "--rate_limit must be above zero",
        )?;
        let shapes_limit = self.burst_size.is_some()
            || self.rate_units.is_some()
            || self.rate_limit_type.is_some();
        let no_limit = "--burst_size, --rate_units and --rate_limit_type need --rate_limit";
        forbid(shapes_limit && self.rate_limit.is_none(), no_limit)?;
        let is_ud_send = verb == Verb::Send && service == Service::Ud;
        forbid(self.mcg && !is_ud_send, "--mcg is only for sends on UD")?;
        let lacks_writes = "UD has no writes: use RC or UC";
        forbid(verb == Verb::Write && service == Service::Ud, lacks_writes)?;
        if shape == Shape::PingPong {
            let for_bandwidth = |option| format!("{option} is only for bandwidth tests");
            forbid(self.bidirectional, for_bandwidth("--bidirectional"))?;
            forbid(self.qp > Some(1), for_bandwidth("--qp"))?;
            forbid(self.post_list > Some(1), for_bandwidth("--post_list"))?;
            forbid(self.dualport, for_bandwidth("--dualport"))?;
            forbid(self.rate_limit.is_some(), for_bandwidth("--rate_limit"))?;
            forbid(
                self.min_bw_window.is_some(),
                for_bandwidth("--report-min-bw"),
            )?;
        }
        let endless_sweep = "--run_infinitely measures one size, and not --all";
        forbid(self.run_infinitely && self.all, endless_sweep)?;
        if let Some(total) = self.duration {
            let is_sensible = (1e-6..=cli::MAX_SECONDS).contains(&total);
            forbid(
                !is_sensible,
                "--duration must be above zero and at most a year",
            )?;
            let fits = (0.0..total / 2.0).contains(&self.margin.unwrap_or(0.0));
            forbid(!fits, "--margin must be less than half of --duration")?;
        }
        Ok(())
    }

    /// Refuses what cannot work with a stock perftest at the other end.
    pub fn validate_for_stock(
        &self,
        verb: Verb,
        shape: Shape,
        side: Side,
        has_rdma_cm: bool,
    ) -> Result<()> {
        let is_write_latency = (verb, shape) == (Verb::Write, Shape::PingPong);
        let stock_sends = self.bidirectional || self.reversed == (side == Side::Client);
        let is_few = self.duration.is_none() && self.iters < Some(STOCK_MIN_ITERATIONS);
        for (is_asked, what) in [
            (self.check.seed.is_some() && !verb.is_atomic(), "--check"),
            (self.mcg, "--mcg"),
            (self.run_infinitely, "--run_infinitely"),
            (self.all && self.duration.is_some(), "--all with --duration"),
            (self.reversed && has_rdma_cm, "--reversed with rdma_cm"),
            (self.events && is_write_latency, "--events in write_lat"),
            (is_few, "--iters below 5"),
            (
                self.min_bw_window.is_some() && stock_sends,
                "--report-min-bw at an end that receives",
            ),
        ] {
            forbid(
                is_asked,
                format_args!("{what} cannot work with a stock perftest"),
            )?;
        }
        Ok(())
    }

    /// Makes one of our trials what a stock perftest expects at its other end.
    pub fn fit_to_stock(&self, trial: &mut Trial, limits: Limits) {
        if (trial.verb, trial.shape) == (Verb::Write, Shape::PingPong) {
            trial.initiators.reverse();
        }
        let settings = &mut trial.settings;
        if !trial.verb.fetches() {
            // It asks its own card for as many as we offer.
            settings.reads = 1;
        }
        if self.rx_depth.is_none() && settings.service != Service::Rc {
            // Nothing holds its sends back.
            let each = (STOCK_UNRELIABLE_RECEIVES / settings.count).min(limits.depth - 1);
            let needed = self
                .iters
                .filter(|_| self.duration.is_none())
                .unwrap_or(u64::MAX);
            settings.receive_depth = needed.min(each.into()) as u32;
        }
    }

    /// Warns of the client's options that other options override.
    pub fn warn(&self) {
        if self.all && self.size.is_some() {
            complain("--all overrides --size");
        }
        if (self.duration.is_some() || self.run_infinitely) && self.iters.is_some() {
            complain("--duration overrides --iters");
        }
    }

    /// Whether a message of the size asked for would be longer than UD's MTU.
    pub fn exceeds(&self, limits: Limits) -> bool {
        self.service() == Service::Ud && !self.all && self.size > Some(limits.mtu)
    }

    /// One trial for each size.
    pub fn trials(&self, verb: Verb, shape: Shape, limits: Limits) -> Result<Vec<Trial>> {
        let deepest = limits.depth - 1;
        let too_deep = format_args!("--tx-depth and --rx-depth are at most {deepest} here");
        forbid(self.tx_depth.max(self.rx_depth) > Some(deepest), too_deep)?;
        let longest = match self.service() {
            Service::Ud => limits.mtu,
            _ => u32::MAX,
        };
        let sizes = match self.all {
            true => (1..=LAST_POWER.min(longest.ilog2()))
                .map(|power| 1 << power)
                .collect(),
            false => vec![self.size.unwrap_or(1).min(longest)],
        };
        let verb = match self.atomic_type {
            Some(AtomicType::CmpAndSwap) => Verb::CompareSwap,
            _ => verb,
        };
        let trials = sizes.into_iter().map(|size| {
            let mut trial = Trial::new(verb, shape, size as usize, self.iters.unwrap_or(1), limits);
            self.adjust(&mut trial, deepest);
            let is_too_long = trial.batch > trial.settings.send_depth;
            forbid(is_too_long, "--post_list is at most --tx-depth").map(|()| trial)
        });
        trials.collect()
    }

    fn adjust(&self, trial: &mut Trial, deepest: u32) {
        if let Some(total) = self.duration {
            let [total, margin] = [total, self.margin.unwrap_or(0.0)].map(Duration::from_secs_f64);
            trial.length = Length::Time { total, margin };
        }
        trial.initiators = [!self.reversed, self.reversed].map(|it| it || self.bidirectional);
        trial.batch = self.post_list.unwrap_or(1);
        let each_batch = self.post_list.filter(|&batch| batch > 1);
        trial.signal_every = self.cq_mod.or(each_batch).unwrap_or(trial.signal_every);
        (trial.events, trial.warm_up, trial.seed) =
            (self.events, self.perform_warm_up, self.check.seed);
        (trial.huge_pages, trial.window) = (self.use_hugepages, self.min_bw_window);

        let settings = &mut trial.settings;
        (settings.service, settings.multicast) = (self.service(), self.mcg);
        settings.count = self.qp.unwrap_or(1) << u32::from(self.dualport);
        settings.send_depth = self.tx_depth.unwrap_or(settings.send_depth);
        settings.receive_depth = match (trial.verb, trial.shape, settings.service) {
            // The receives that count UC writes cost no buffer, and too few would cause losses.
            (Verb::Write, Shape::Stream, Service::Uc) => self.rx_depth.unwrap_or(deepest.min(4096)),
            _ => self.rx_depth.unwrap_or(settings.receive_depth),
        };
        if self.use_srq {
            settings.receive_depth = settings.receive_depth.div_ceil(settings.count);
        }
        settings.inline = self.inline_size;
        settings.preferred_inline = match (trial.shape, trial.verb, settings.service) {
            (Shape::PingPong, Verb::Write, _) => 220,
            (Shape::PingPong, Verb::Send, Service::Ud) => 188,
            (Shape::PingPong, Verb::Send, _) => 236,
            _ => 0,
        };
        (settings.shares_receives, settings.pages_on_demand) = (self.use_srq, self.odp);
        (settings.avoids_ipv4, settings.relaxed_ordering) = (self.ipv6, !self.disable_pcie_relaxed);
        settings.timeout = self.qp_timeout.unwrap_or(settings.timeout);
        trial.pace = self.rate_limit.map(|rate| self.pace(rate, trial));
    }

    fn pace(&self, rate: f64, trial: &Trial) -> Pace {
        let (size, settings) = (trial.size as f64, &trial.settings);
        let messages = match self.rate_units.unwrap_or(RateUnit::Gigabits) {
            RateUnit::Mebibytes => rate * f64::from(1 << 20) / size,
            RateUnit::Gigabits => rate * 1e9 / 8.0 / size,
            RateUnit::Messages => rate,
        };
        let senders = if settings.multicast {
            1
        } else {
            settings.count
        };
        let ns_each = 1e9 * f64::from(senders) / messages;
        let usual = ((BURST_NS / ns_each) as u32).clamp(1, settings.send_depth);
        let burst = self.burst_size.unwrap_or(usual);
        Pace { ns_each, burst }
    }
}
