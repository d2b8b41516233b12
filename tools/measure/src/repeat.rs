//! `--repeat N`: the whole program again, in a new process each time.
//!
//! Much of a metric's variation is settled when a process starts: where its pages lie, which cores
//! it gets, how its connections are routed. More iterations do not show that. More runs do.

use std::error::Error;
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Child};
use std::{env, fs};

use kernel_sim::job::{self, Job};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use crate::store::{self, Format, Outcome};
use crate::verdict::Verdict;
use crate::{cli, output};

const MAX_RUNS: u32 = 1000;

/// A shell's exit status for a signal is this and its number.
const SIGNALLED: i32 = 128;

/// Where a run saves its record, for the first process to collect.
const RECORD_VARIABLE: &str = "DEVMPI_RUN_RECORD";

/// The extension of a file beside that record, by which a run asks for the next.
const GO_ON: &str = "go-on";

/// The parser of the option's value.
pub(crate) fn run_count(text: &str) -> Result<u32, String> {
    match cli::count(text)? {
        count @ ..=MAX_RUNS => Ok(count),
        _ => Err(format!("at most {MAX_RUNS} runs")),
    }
}

/// Makes `count` runs and exits. It returns only in the process of a run, with `file` set to where
/// that run saves its record.
pub(crate) fn start(count: u32, file: Option<&mut PathBuf>, is_baseline: bool) {
    if let Some(own) = env::var_os(RECORD_VARIABLE) {
        file.into_iter().for_each(|file| *file = (&own).into());
        return;
    }
    if env::var_os("PMI_PORT").is_some() && env::var_os("PMI_FD").is_none() {
        cli::refuse("--repeat needs a launcher that passes PMI_FD: leave out -pmi-port");
    }
    let status = run_all(count, file.as_deref(), is_baseline);
    process::exit(status.unwrap_or_else(|problem| {
        output::complain(format_args!("--repeat: {problem}"));
        Verdict::Unfinished.status().into()
    }))
}

/// Has the next run follow this one even if it fails. A rank whose exit status the others do not
/// share must ask for that, or they would wait for it there.
pub fn go_on() -> io::Result<()> {
    env::var_os(RECORD_VARIABLE).map_or(Ok(()), |record| {
        fs::write(Path::new(&record).with_extension(GO_ON), "")
    })
}

/// Stops at a run that fails or is interrupted, keeps the records so far, and gives the worst
/// exit status.
fn run_all(count: u32, file: Option<&PathBuf>, is_baseline: bool) -> Result<i32, Box<dyn Error>> {
    // The other ranks write no file, and their nodes may not have its directory.
    let is_first_rank = job::is_first_rank();
    if let Some(file) = file.filter(|_| is_first_rank) {
        store::check(file, Format::Record).unwrap_or_else(|problem| cli::refuse(problem));
    }
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGCHLD]);
    job::expect_children()?;
    signals.thread_block()?;
    // The runs cannot inherit a PMIx connection, so we hold it for them. If that fails, each run
    // that needs the job says why.
    let pmix = job::offers_pmix().then(|| Job::from_environment().ok()?);
    let pmix = pmix.flatten();
    let directory = tempfile::tempdir()?;
    let (mut records, mut status, mut outcome) = (String::new(), 0, Outcome::Complete);
    for number in 1..=count {
        if is_first_rank && io::stderr().is_terminal() {
            output::complain(format_args!("run {number} of {count}"));
        }
        let record = directory.path().join(number.to_string());
        let (mut command, mut arguments) = (job::this_program()?, env::args_os());
        command.arg0(arguments.next().unwrap_or_default());
        command.args(arguments).env(RECORD_VARIABLE, &record);
        command.env(job::LAUNCH_VARIABLE, format!("{number}/{count}"));
        pmix.iter().try_for_each(|job| job.lend_to(&mut command))?;
        job::tether(&mut command, None);
        let last = wait(command.spawn()?, &signals)?;
        status = last.max(status);
        match record.exists() {
            true => records += &fs::read_to_string(&record)?,
            false => outcome = Outcome::Partial,
        }
        if last > SIGNALLED || last != 0 && !record.with_extension(GO_ON).exists() {
            if number > 1 {
                output::complain(format_args!("stopped at run {number} of {count}"));
            }
            outcome = Outcome::Partial;
            break;
        }
    }
    if let Some(job) = pmix.filter(|_| status == 0) {
        // The last run has done this already, unless it ignored the job.
        let _ = job.finalize();
    }
    if is_baseline && status != 0 && outcome == Outcome::Complete {
        outcome = Outcome::Failed;
    }
    if let Some(file) = file.filter(|_| !records.is_empty()) {
        store::save(file, Format::Record, outcome, &records)?;
    }
    Ok(status)
}

/// Passes interrupts on to `child`, and gives its exit status as a shell would.
fn wait(mut child: Child, signals: &SigSet) -> io::Result<i32> {
    let mut interrupt = None;
    loop {
        let signal = signals.wait()?;
        if signal != Signal::SIGCHLD {
            interrupt = Some(signal as i32);
            kill(Pid::from_raw(child.id() as i32), signal)?;
        } else if let Some(status) = child.try_wait()? {
            let signal = interrupt.or(status.signal());
            return Ok(signal
                .map(|it| SIGNALLED + it)
                .or(status.code())
                .unwrap_or(1));
        }
    }
}
