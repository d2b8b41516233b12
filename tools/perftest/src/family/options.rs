//! The command line of the perftest family, spelled as perftest spells it.

use super::plan::Plan;
use crate::results;
use clap::ValueEnum;
use measure::cli::{self, amount};
use measure::connect;
use measure::store::Format;
use std::net::IpAddr;
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
#[command(
    version,
    display_name = "Version:",
    infer_long_args = true,
    args_override_self = true,
    after_help = "With no host this is the server, or under a launcher one of two ranks.",
    mut_arg("port", |it| it.short('p')),
    mut_arg("DEVMPI_CARD", |it| it.short('d').visible_alias("ib-dev")),
    mut_arg("DEVMPI_GID_INDEX", |it| it.short('x')),
    mut_arg("DEVMPI_TRAFFIC_CLASS", |it| it.short('T').visible_aliases(["tclass", "tos"])),
    mut_arg("DEVMPI_SERVICE_LEVEL", |it| it.short('S').visible_alias("sl")),
)]
pub struct Options {
    /// The server to measure with
    pub host: Option<String>,

    #[command(flatten)]
    pub plan: Plan,

    /// The card's port [default: the best that is active]
    #[arg(short, long, value_name = "N", value_parser = cli::count::<u8>)]
    pub ib_port: Option<u8>,

    /// The path MTU: 256, 512, 1024, 2048 or 4096 [default: the smaller end's]
    #[arg(short, long, value_name = "BYTES", value_parser = mtu)]
    pub mtu: Option<u32>,

    /// The most reads in flight [default: the smaller end's]
    #[arg(short, long, value_name = "N", value_parser = cli::count::<u8>)]
    pub outs: Option<u8>,

    /// The index of the partition key [default: the client's, or that of --partition-key]
    #[arg(long = "pkey_index", value_name = "N", value_parser = cli::number::<u16>)]
    pub pkey_index: Option<u16>,

    /// Connect the queue pairs and exchange the parameters through rdma_cm
    #[arg(short = 'R', long = "rdma_cm", conflicts_with = "local")]
    pub rdma_cm: bool,

    /// Exchange only the parameters through rdma_cm
    #[arg(
        short = 'z',
        long = "comm_rdma_cm",
        alias = "com_rdma_cm",
        conflicts_with = "local"
    )]
    pub comm_rdma_cm: bool,

    /// This end's address: the server listens there, and the client calls from there
    #[arg(long = "bind_source_ip", alias = "source_ip", value_name = "ADDRESS")]
    #[arg(conflicts_with_all = ["local", "bind"])]
    pub source: Option<IpAddr>,

    /// Reach the server by an IPv6 address only
    #[arg(long = "ipv6-addr")]
    pub ipv6_address: bool,

    /// Accepted for perftest's sake: there is no warning to silence
    #[arg(short = 'F', long = "CPU-freq")]
    _cpu_freq: bool,

    #[command(flatten)]
    pub report: Report,

    #[command(flatten)]
    pub results: results::Options,

    #[command(flatten)]
    pub connect: connect::Options,
}

/// How one end reports.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Report")]
pub struct Report {
    /// Report bandwidth in Gb/s (10^9 bits), not MiB/s
    #[arg(long = "report_gbits")]
    pub gbits: bool,

    /// With -b, also report each direction
    #[arg(long = "report-both")]
    pub both: bool,

    /// Report latency in CPU cycles
    #[arg(short = 'C', long = "report-cycles")]
    pub cycles: bool,

    /// Print every latency sample, sorted
    #[arg(short = 'H', long = "report-histogram", alias = "report-histogrm")]
    pub sorted: bool,

    /// Print every latency sample, in order
    #[arg(short = 'U', long = "report-unsorted")]
    pub unsorted: bool,

    /// With -D, add a column for how busy this node's processors were
    #[arg(long = "cpu_util")]
    pub cpu_util: bool,

    /// Print only this average, one line a size
    #[arg(long, value_name = "METRIC")]
    pub output: Option<Metric>,

    /// Fail unless some size's bandwidth reaches this, in the report's unit
    #[arg(short = 'w', long = "limit_bw", value_name = "VALUE", value_parser = amount)]
    pub limit_bw: Option<f64>,

    /// Fail unless some size's message rate reaches this many millions a second
    #[arg(short = 'y', long = "limit_msgrate", value_name = "VALUE", value_parser = amount)]
    pub limit_msgrate: Option<f64>,

    /// Save the report in perftest's JSON layout
    #[arg(long = "out_json")]
    out_json: bool,

    /// Save it here [default: perftest_out.json]
    #[arg(long = "out_json_file", value_name = "FILE")]
    out_json_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Metric {
    Bandwidth,
    MessageRate,
    Latency,
}

impl Report {
    pub fn json_file(&self) -> Option<(PathBuf, Format)> {
        let default = self.out_json.then(|| "perftest_out.json".into());
        (self.out_json_file.clone().or(default)).zip(Some(Format::PerftestJson))
    }

    /// The bytes a second that count as 1.
    pub fn bandwidth_unit(&self) -> f64 {
        [f64::from(1 << 20), 1e9 / 8.0][usize::from(self.gbits)]
    }

    pub fn lists_samples(&self) -> bool {
        self.sorted || self.unsorted
    }
}

fn mtu(text: &str) -> Result<u32, &'static str> {
    match cli::size(text) {
        Ok(mtu @ (256 | 512 | 1024 | 2048 | 4096)) => Ok(mtu),
        _ => Err("expected 256, 512, 1024, 2048 or 4096"),
    }
}
