//! NetPIPE's options that both ends follow, and its schedule of sizes.

use crate::plan::Check;
use dev_mpi::Kind;
use measure::cli::{self, Memory};
use measure::{Result, forbid};
use serde::{Deserialize, Serialize};

/// Each size is also tried this much shorter and longer.
const PERTURBATION: u64 = 3;

/// The options that both ends follow.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Plan {
    /// The first size [default: 0]
    #[arg(long, value_name = "BYTES", value_parser = cli::size::<u64>)]
    start: Option<u64>,

    /// The last size [default: as far as -time and memory allow]
    #[arg(long, value_name = "BYTES", value_parser = cli::size::<u64>)]
    pub end: Option<u64>,

    /// The most data points [default: 250]
    #[arg(long, value_name = "N", value_parser = cli::count::<u16>)]
    reps: Option<u16>,

    /// Stop once a message takes this long [default: 0.1]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time: Option<f64>,

    /// Align the buffers to this, or with 0 leave them as allocated [default: 16384]
    #[arg(long, value_name = "BYTES", value_parser = cli::size::<u32>)]
    pub align: Option<u32>,

    /// Keep one buffer of this size each way, and fail at a longer message
    #[arg(long, value_name = "BYTES", value_parser = cli::size::<u64>)]
    pub onebuffer: Option<u64>,

    /// Walk through a send buffer that is larger than the cache
    #[arg(long)]
    pub nocache: bool,

    /// Both ends send at once, and the rate is their sum
    #[arg(long)]
    pub headtohead: bool,

    /// Send one way only
    #[arg(long)]
    pub stream: bool,

    /// Short trials, and sizes up to 8 MiB unless -end is given
    #[arg(long)]
    quick: bool,

    /// The buffers' memory [default: device]
    #[arg(long, value_name = "KIND")]
    buffers: Option<Memory>,

    #[command(flatten)]
    #[serde(flatten)]
    pub check: Check,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    cli::seconds(text).map(|time| time.as_secs_f64())
}

impl Plan {
    pub fn with_defaults(mut self) -> Self {
        self.start.get_or_insert(0);
        self.end = self.end.or(self.quick.then_some(8 << 20));
        self.reps.get_or_insert(250);
        self.time.get_or_insert(0.1);
        self.align.get_or_insert(16384);
        self.buffers.get_or_insert(Memory::Device);
        self.check.choose_seed(false);
        self
    }

    pub fn validate(&self) -> Result<()> {
        forbid(
            self.end.is_some() && self.start > self.end,
            "-start is above -end",
        )?;
        let too_large = self.start.max(self.onebuffer) > Some(1 << 40);
        forbid(too_large, "-start and -onebuffer are at most 1024G")?;
        forbid(
            self.stream && self.headtohead,
            "choose -stream or -headtohead",
        )
    }

    pub fn kind(&self) -> Kind {
        self.buffers.map_or(Kind::Device, Memory::kind)
    }

    /// About how long a trial lasts.
    pub fn trial_ns(&self) -> u64 {
        if self.quick { 5_000_000 } else { 250_000_000 }
    }

    /// How many messages make one repeat.
    pub fn legs(&self) -> u64 {
        if self.stream { 1 } else { 2 }
    }

    pub fn is_too_slow(&self, ns: f64) -> bool {
        ns >= self.time.unwrap_or(0.0) * 1e9
    }

    /// The sizes, each with its perturbations.
    pub fn schedule(&self) -> Vec<Vec<u64>> {
        let mut size = self.start.unwrap_or(0);
        let mut increment = (size / 2).max(1);
        let mut left = self.reps.map_or(0, usize::from);
        let mut groups = Vec::new();
        while left > 0 && size <= self.end.unwrap_or(u64::MAX).min(1 << 48) {
            if groups.len() > 2 && groups.len() % 2 == 1 {
                increment *= 2;
            }
            let mut group = match increment > PERTURBATION + 1 {
                true => vec![size - PERTURBATION, size, size + PERTURBATION],
                false => vec![size],
            };
            group.truncate(left);
            left -= group.len();
            groups.push(group);
            size += increment;
        }
        groups
    }
}
