//! The command line.

use kernel_sim::job::{Job, JobError};
use kernel_sim::transport::torus::Pairing;
use measure::help::Export;
use measure::network::Network;
use measure::{cli, json, model, say, units};
use std::path::PathBuf;
use std::time::Duration;

/// Measures a ring of NRING slots, filled NITER times by a feed.
///
/// Alone, the feed is a second process on this node. Under a launcher the ranks pair up, across
/// nodes where they can.
#[derive(Debug, clap::Parser)]
#[command(name = "testring", version)]
pub struct Options {
    /// Slots in the ring [default: 4]
    #[arg(value_parser = cli::count::<usize>)]
    pub nring: Option<usize>,

    /// Rounds to time [default: 128]
    #[arg(value_parser = cli::count::<u64>, conflicts_with = "duration")]
    pub niter: Option<u64>,

    /// Bytes in a message, with an optional K, M or G [default: 1M]
    #[arg(long, value_name = "BYTES", value_parser = cli::size::<usize>)]
    pub size: Option<usize>,

    /// The memory of both sides' buffers [default: device]
    #[arg(long, value_name = "KIND")]
    pub buffers: Option<cli::Memory>,

    /// The sender rewrites each message, and the receiver reads it all
    #[arg(long)]
    pub fresh: bool,

    /// Check every byte of every round, inside the clock
    #[arg(long)]
    pub check: bool,

    /// The other direction: the ring's slots send
    #[arg(long)]
    pub send: bool,

    /// Run for this long instead of NITER rounds, with a line for each interval
    #[arg(long, value_name = "SECONDS", value_parser = cli::seconds)]
    pub duration: Option<Duration>,

    /// The interval of --duration [default: 1, or more for over 1,000 intervals]
    #[arg(long, value_name = "SECONDS", value_parser = cli::seconds, requires = "duration")]
    pub interval: Option<Duration>,

    /// Fail if a pair's bandwidth is lower, such as 11GB/s or 90Gb/s
    #[arg(long, value_name = "RATE", value_parser = units::parse_rate)]
    pub min_bw: Option<f64>,

    /// Print one line. A run that cannot finish then has the exit status 3
    #[arg(long)]
    pub quiet: bool,

    /// Ignore the launcher, and test this node by itself
    #[arg(long)]
    pub local: bool,

    /// Use this device file, such as /dev/mpi, instead of the device inside testring
    #[arg(long, value_name = "PATH", env = "DEVMPI_DEVICE")]
    #[arg(conflicts_with_all = ["torus", "model", "pairing", "fault", "seed"])]
    pub device: Option<PathBuf>,

    #[command(flatten)]
    pub json: json::Options,

    #[command(flatten)]
    pub network: Network,

    #[command(flatten)]
    pub model: model::Options,

    /// neighbours, shift (by half the nodes), shift=N or random [default: neighbours]
    #[arg(long)]
    pub pairing: Option<Pairing>,

    #[command(flatten)]
    pub export: Export,

    /// This is the second process of a run on one node.
    #[arg(long, hide = true)]
    pub second_process: bool,
}

impl Options {
    /// The launcher's job, unless there is none or `--local` ignores it.
    pub fn job(&self) -> Option<Job> {
        let job = (!self.local).then(Job::from_environment)?;
        job.unwrap_or_else(|problem| cli::refuse(problem))
    }

    /// For a run that needs no other rank. A job of several is refused with `problem`.
    pub fn leave_job(&self, problem: &str) -> Result<(), JobError> {
        match self.job() {
            Some(job) if job.size() > 1 => cli::refuse(problem),
            alone => alone.iter().try_for_each(Job::finalize),
        }
    }

    /// Whether this is rank 0, or no launcher started it.
    pub fn is_first_rank(&self) -> bool {
        kernel_sim::job::is_first_rank()
    }

    /// Whether standard output is for people.
    pub fn prints_report(&self) -> bool {
        self.json.prints_text() && !self.quiet
    }

    /// Prints the original's first line.
    pub fn say_proceeding(&self) {
        if self.prints_report() {
            say!("Proceeding");
        }
    }
}
