//! `serve` and `exec`: the device as a file.

pub mod exec;
mod links;
mod private_dev;
pub mod serve;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use dev_mpi::files::{MAX_FEED_BYTES, Settings};
use kernel_sim::host::ByteOrder;
use measure::cli;
use measure::network::Network;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// What both say about the device.
#[derive(clap::Args)]
struct DeviceOptions {
    /// The byte order of bintime: Plan 9's, or this machine's
    #[arg(long, value_name = "ORDER", default_value = "big", value_parser = byte_orders())]
    bintime: ByteOrder,

    /// Bytes in each of the feed's messages, at most 256M [default: 1M]
    #[arg(long, value_name = "BYTES", value_parser = feed_size)]
    size: Option<usize>,

    #[command(flatten)]
    network: Network,
}

fn byte_orders() -> impl TypedValueParser<Value = ByteOrder> {
    PossibleValuesParser::new(["big", "host"]).map(|name| match name.as_str() {
        "big" => ByteOrder::Big,
        _ => ByteOrder::Host,
    })
}

fn feed_size(text: &str) -> Result<usize, String> {
    match cli::size(text).map_err(|problem| problem.to_string())? {
        size @ ..=MAX_FEED_BYTES => Ok(size),
        _ => Err(format!("the limit is {MAX_FEED_BYTES}")),
    }
}

impl DeviceOptions {
    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.feed.size = self.size.unwrap_or(settings.feed.size);
        settings
    }

    fn network(&self) -> kernel_sim::open::Options {
        (self.network.options()).unwrap_or_else(|problem| cli::refuse(problem))
    }
}

/// Each open takes the server about twenty descriptors.
fn allow_many_descriptors() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)
}
