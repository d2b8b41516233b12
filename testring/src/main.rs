//! `testring`: the throughput of a ring of slots.

mod check;
mod device;
mod interrupt;
mod local;
mod meter;
mod options;
mod plan;
mod rank;
mod report;
mod sides;
mod simulated;

use kernel_sim::job::Job;
use measure::store::{self, Format, Outcome};
use measure::{cli, output, say};
use options::Options;
use plan::Plan;
use report::Report;
use std::process::ExitCode;
use std::sync::Mutex;

/// Why a run failed. It is printed as one line, and the status is 1.
type Failure = Box<dyn std::error::Error>;

/// Reports a failure and exits. If several threads fail at once, only the first is heard.
fn die(failure: impl std::fmt::Display) -> ! {
    static FIRST: Mutex<()> = Mutex::new(());
    let _first = FIRST.lock();
    output::complain(failure);
    std::process::exit(1)
}

fn main() -> ExitCode {
    let mut options: Options = cli::parse();
    options.export.finish::<Options>();
    if let Err(problem) = options.network.options() {
        cli::refuse(problem);
    }
    if let Some(Some(file)) = &mut options.json
        && (options.local || options.device.path.is_some())
    {
        store::make_own(file);
    }
    options.repeat.launch(&mut options.json);
    run(&options).unwrap_or_else(|failure| die(failure))
}

fn run(options: &Options) -> Result<ExitCode, Failure> {
    if options.duration.is_some() {
        interrupt::catch()?;
    }
    let file = options.json.as_ref().and_then(Option::as_ref);
    let Some(report) = measure(options)? else {
        return Ok(ExitCode::SUCCESS);
    };
    match options.prints_text() {
        true => report.print(),
        false => say!("{}", report.record().to_json()),
    }
    if let Some(file) = file {
        let outcome = interrupt::signal().map_or(Outcome::Complete, |_| Outcome::Partial);
        report.record().save(file, outcome)?;
    }
    Ok(ExitCode::from(
        interrupt::signal().map_or(0, |signal| 128 + signal as u8),
    ))
}

/// Runs the test in whichever way the options and the launcher ask. Only one process of a job
/// gets the report.
fn measure(options: &Options) -> Result<Option<Report>, Failure> {
    if options.second_process {
        return local::run_second(options, &Plan::new(options)?);
    }
    // In a job only rank 0 writes the file, and the other nodes may not have its folder.
    let is_reporter = std::env::var("PMI_RANK").map_or(true, |rank| rank == "0") || options.local;
    if let Some(Some(file)) = options.json.as_ref().filter(|_| is_reporter) {
        store::check(file, Format::Record).unwrap_or_else(|problem| cli::refuse(problem));
    }
    for special in [device::run, simulated::run] {
        if let Some(report) = special(options)? {
            return Ok(Some(report));
        }
    }
    let plan = Plan::new(options).unwrap_or_else(|problem| cli::refuse(problem));
    let job = match options.local {
        true => None,
        false => Job::from_environment().unwrap_or_else(|problem| cli::refuse(problem)),
    };
    match job {
        Some(job) if job.size().is_multiple_of(2) => return rank::run(&job, 0, options, &plan),
        Some(job) if job.size() > 1 => cli::refuse(format!(
            "{} ranks cannot pair up: start an even number, or test each node with --local",
            job.size()
        )),
        Some(alone) => alone.finalize()?,
        None => {}
    }
    plan.check_memory(2)
        .unwrap_or_else(|problem| cli::refuse(problem));
    local::run(options, &plan)
}
