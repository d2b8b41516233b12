//! The `devmpi` command: a table of subcommands.

#[cfg(target_has_atomic = "64")]
mod mounted;
mod mpi;
mod program;
mod run;

use std::error::Error;
use std::process::ExitCode;

use measure::help::Export;
use mpi::compile::{self, Language};

/// What a subcommand ends with. An error is printed as one line, and the status is 1.
type Outcome = Result<ExitCode, Box<dyn Error>>;

#[derive(clap::Parser)]
#[command(name = "devmpi", version, about)]
#[command(arg_required_else_help = true, args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    export: Export,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start a job on this machine, or this machine's part of one
    Run(run::Options),
    /// Mount the device's files in a directory, until a signal comes
    #[cfg(target_has_atomic = "64")]
    Serve(mounted::serve::Options),
    /// Run a program with a private /dev/mpi and /dev/bintime
    #[cfg(target_has_atomic = "64")]
    Exec(mounted::exec::Options),
    /// Compile and link an MPI program, as mpicc does, or one for libdevmpi
    #[command(disable_help_flag = true, disable_version_flag = true)]
    Cc(compile::Options),
    /// Compile and link a C++ program, as mpicxx does
    #[command(disable_help_flag = true, disable_version_flag = true)]
    Cxx(compile::Options),
    /// Compile and link a Fortran program, as mpifort does
    #[command(disable_help_flag = true, disable_version_flag = true)]
    Fc(compile::Options),
    #[command(flatten)]
    Measure(perftest::Command),
    #[command(flatten)]
    Cluster(cluster::Command),
    #[command(flatten)]
    Results(results::Command),
}

fn main() -> ExitCode {
    let arguments = mpi::as_subcommand(perftest::arguments());
    let Options { command, export } = measure::cli::parse_from(arguments.clone());
    export.finish::<Options>();
    let outcome = match command.unwrap_or_else(|| measure::cli::refuse("name a command")) {
        Command::Run(options) => run::main(&options, &arguments[2..]),
        #[cfg(target_has_atomic = "64")]
        Command::Serve(options) => mounted::serve::main(&options),
        #[cfg(target_has_atomic = "64")]
        Command::Exec(options) => mounted::exec::main(&options),
        Command::Cc(options) => compile::main(Language::C, options),
        Command::Cxx(options) => compile::main(Language::Cxx, options),
        Command::Fc(options) => compile::main(Language::Fortran, options),
        Command::Measure(command) => perftest::main(command),
        Command::Cluster(command) => Ok(cluster::main(command)),
        Command::Results(command) => results::main(command),
    };
    outcome.unwrap_or_else(|error| {
        measure::output::complain(error);
        ExitCode::FAILURE
    })
}
