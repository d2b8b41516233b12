//! `compare`, `report` and `export`: what saved results say.
//!
//! Every kind of file is `read` into result records, one for each run. An `input` lines up their
//! `metrics` by test and size, and a `comparison` of two inputs gives each a ratio, an interval and a verdict.
//! A directory of sweeps may be too large for that, and is read as `nights`, one at a time.

mod compare;
mod comparison;
mod export;
mod input;
mod metrics;
mod nights;
mod perturbations;
mod read;
mod report;
mod statistics;

use std::error::Error;
use std::process::ExitCode;

/// The most items that one line spells out.
const MAX_LISTED: usize = 24;

/// The subcommands.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Tell whether NEW is slower than OLD, or a night's sweep slower than those before it
    Compare(compare::Options),
    /// Draw saved results on one self-contained web page
    Report(report::Options),
    /// Write saved results as CSV or for Prometheus
    Export(export::Options),
}

/// Runs one of them. An error has exit status 2, since 1 means slower.
pub fn main(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    run(command).or_else(|problem| measure::cli::refuse(problem))
}

/// Runs one of them, and leaves an error to the caller.
pub fn run(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    match command {
        Command::Compare(options) => compare::main(&options),
        Command::Report(options) => report::main(&options),
        Command::Export(options) => export::main(&options),
    }
}
