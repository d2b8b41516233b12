//! `sweep` and `doctor`: which link is bad, and why a node does not start.

mod doctor;
mod nodes;
mod ports;
mod sweep;

use std::process::ExitCode;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// The subcommands.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Test every pair of ranks in a job, and name the node, port or link that is bad
    Sweep(Box<sweep::Options>),
    /// Say what this node offers and what will be slow or fail; in a job, compare the nodes
    Doctor(doctor::Options),
}

/// Runs one of them.
pub fn main(command: Command) -> ExitCode {
    let verdict = match command {
        Command::Sweep(options) => sweep::main(*options),
        Command::Doctor(options) => doctor::main(&options),
    };
    verdict.status().into()
}
