//! The perftest family, `dtest` and NetPIPE: their options and reports, on the [`measure`] harness.

mod dtest;
mod family;
mod netpipe;
mod plan;
mod results;

use measure::trial::{Shape, Verb};
use std::ffi::OsString;
use std::process::ExitCode;

/// The subcommands.
#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Measure the bandwidth of sends, like ib_send_bw
    SendBw(Box<family::Options>),
    /// Measure the latency of sends, like ib_send_lat
    SendLat(Box<family::Options>),
    /// Measure the bandwidth of writes, like ib_write_bw
    WriteBw(Box<family::Options>),
    /// Measure the latency of writes, like ib_write_lat
    WriteLat(Box<family::Options>),
    /// Measure the bandwidth of reads, like ib_read_bw
    ReadBw(Box<family::Options>),
    /// Measure the latency of reads, like ib_read_lat
    ReadLat(Box<family::Options>),
    /// Measure the rate of atomics, like ib_atomic_bw
    AtomicBw(Box<family::Options>),
    /// Measure the latency of atomics, like ib_atomic_lat
    AtomicLat(Box<family::Options>),
    /// Time writes, reads and messages, or check their every byte, like DAPL's dtest
    Dtest(Box<dtest::Options>),
    /// Sweep message sizes through the driver, like NetPIPE
    Netpipe(Box<netpipe::Options>),
}

/// Runs one of them.
pub fn main(command: Command) -> Result<ExitCode, Box<dyn std::error::Error>> {
    Ok(match command {
        Command::SendBw(options) => family::main(Verb::Send, Shape::Stream, *options),
        Command::SendLat(options) => family::main(Verb::Send, Shape::PingPong, *options),
        Command::WriteBw(options) => family::main(Verb::Write, Shape::Stream, *options),
        Command::WriteLat(options) => family::main(Verb::Write, Shape::PingPong, *options),
        Command::ReadBw(options) => family::main(Verb::Read, Shape::Stream, *options),
        Command::ReadLat(options) => family::main(Verb::Read, Shape::PingPong, *options),
        Command::AtomicBw(options) => family::main(Verb::FetchAdd, Shape::Stream, *options),
        Command::AtomicLat(options) => family::main(Verb::FetchAdd, Shape::PingPong, *options),
        Command::Dtest(options) => dtest::main(*options),
        Command::Netpipe(options) => netpipe::main(*options),
    }?)
}

/// This process's arguments, with the subcommand put in if it was started through a tool's link.
/// Refuses the tests and options of perftest's that devmpi lacks.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let program = measure::output::program();
    let tool = match program.as_str() {
        "netmpi" | "NPmpi" => "netpipe",
        other => other.strip_prefix("ib_").unwrap_or(other),
    };
    family::refuse_test(tool);
    if <Command as clap::Subcommand>::has_subcommand(tool) {
        arguments.insert(1, tool.into());
    }
    let tool = arguments
        .get(1)
        .map(|it| it.to_string_lossy().into_owned())
        .unwrap_or_default();
    family::refuse_test(&tool);
    if tool == "netpipe" {
        arguments[2..].iter_mut().for_each(netpipe::double_the_dash);
    } else if tool != "dtest" && <Command as clap::Subcommand>::has_subcommand(&tool) {
        family::refuse_options(&arguments[1..]);
    }
    arguments
}
