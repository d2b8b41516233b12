//! `testring`: the throughput of a ring of slots.

mod device;
mod failure;
mod interrupt;
mod local;
mod meter;
mod options;
mod plan;
mod rank;
mod report;
mod rounds;
mod side;
mod simulated;

use failure::{Failure, die};
use measure::store::Outcome;
use measure::{Verdict, cli, output, say};
use options::Options;
use plan::Plan;
use report::Report;
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut options: Options = cli::parse();
    options.export.finish::<Options>();
    if let Err(problem) = options.network.options() {
        cli::refuse(problem);
    }
    if options.quiet {
        Verdict::use_distinct_statuses();
        options.json.refuse_printing("--quiet");
        if options.is_first_rank() || options.local || options.device.is_some() {
            failure::print_line_on_failure();
        }
    }
    (options.json).start_runs(options.local || options.device.is_some());
    run(&options).unwrap_or_else(|failure| die(failure))
}

fn run(options: &Options) -> Result<ExitCode, Failure> {
    if options.duration.is_some() {
        interrupt::catch()?;
    }
    let Some(report) = measure(options)? else {
        return Ok(ExitCode::SUCCESS);
    };
    if options.prints_report() {
        report.print();
    }
    let signal = interrupt::signal();
    let outcome = signal.map_or(Outcome::Complete, |_| Outcome::Partial);
    options.json.save(&report.record(), outcome)?;
    let (verdict, summary) = report.judge(options.min_bw);
    if options.quiet {
        let verdict = signal.map_or(verdict, |_| Verdict::Unfinished);
        say!("{}", verdict.line(summary));
    } else if verdict == Verdict::Fail {
        output::complain(summary);
    }
    Ok(signal
        .map_or(verdict.status(), |signal| 128 + signal as u8)
        .into())
}

/// Runs the test in whichever way the options and the launcher ask. Only one process of a job
/// gets the report.
fn measure(options: &Options) -> Result<Option<Report>, Failure> {
    if options.second_process {
        return local::run_second(options, &Plan::new(options));
    }
    // In a job only rank 0 writes the file, and the other nodes may not have its directory.
    if options.is_first_rank() || options.local {
        options.json.check();
    }
    if let Some(path) = &options.device {
        return device::run(path, options).map_err(|why| failure::within(path.display(), why));
    }
    let transport = options.network.options()?.transport;
    if (options.model).is_wanted(transport.as_deref(), options.pairing.is_some()) {
        options
            .leave_job("one process simulates the whole torus: start one rank, or add --local")?;
        return simulated::run(options).map(Some);
    }
    let plan = Plan::new(options);
    match options.job() {
        Some(job) if job.size().is_multiple_of(2) => return rank::run(&job, 0, options, &plan),
        Some(job) if job.size() > 1 => cli::refuse(format!(
            "{} ranks cannot pair up: start an even number, or test each node with --local",
            job.size()
        )),
        Some(alone) => alone.finalize()?,
        None => {}
    }
    plan.check_memory(2);
    local::run(options, &plan)
}
