//! `--repeat N`: the whole program again, in a new process each time.
//!
//! Much of a figure's variation is settled when a process starts: where its pages lie, which cores
//! it gets, how its connections are routed. More iterations do not show that. More runs do.

use std::error::Error;
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Child};
use std::{env, fs};

use kernel_sim::job;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use crate::store::{self, Format, Outcome};
use crate::{cli, output};

const MAX_RUNS: u32 = 1000;

/// A shell's exit status for a signal is this and its number.
const SIGNALLED: i32 = 128;

/// Where a run saves its record, for the first process to collect.
const RECORD_VARIABLE: &str = "DEVMPI_LAUNCH_RECORD";

/// The extension of a file beside that record, by which a run asks for the next.
const GO_ON: &str = "go-on";

/// The option, to flatten into a tool's own.
#[derive(Debug, clap::Args)]
pub struct Repeat {
    /// Run the test N times, as `devmpi compare` needs; --json then gives a record a line
    #[arg(long, value_name = "N", value_parser = run_count)]
    repeat: Option<u32>,

    /// Whether the runs are judged against the file that they save to. Only passes replace it.
    #[arg(skip)]
    pub saves_to_baseline: bool,
}

fn run_count(text: &str) -> Result<u32, String> {
    match cli::count(text) {
        Ok(count) if count <= MAX_RUNS => Ok(count),
        Ok(_) => Err(format!("at most {MAX_RUNS} runs")),
        Err(problem) => Err(problem.to_string()),
    }
}

impl Repeat {
    /// Makes the runs and exits, if any were asked for. It returns in a process that is to
    /// measure, with `json` set to where that one saves its record.
    ///
    /// Call it before starting a thread or joining a job.
    pub fn launch(&self, json: &mut Option<Option<PathBuf>>) {
        cli::refuse_detached_file();
        let Some(count) = self.repeat else { return };
        let file = json.as_mut().and_then(Option::as_mut);
        if let Some(own) = env::var_os(RECORD_VARIABLE) {
            file.into_iter().for_each(|file| *file = (&own).into());
            return;
        }
        if env::var_os("PMI_PORT").is_some() && env::var_os("PMI_FD").is_none() {
            cli::refuse("--repeat needs a launcher that passes PMI_FD: leave out -pmi-port");
        }
        // The other ranks write no file, and their nodes may not have its directory.
        let is_first_rank = env::var("PMI_RANK").map_or(true, |rank| rank == "0");
        if let Some(file) = file.as_ref().filter(|_| is_first_rank) {
            store::check(file, Format::Record).unwrap_or_else(|problem| cli::refuse(problem));
        }
        let shows_progress = is_first_rank && io::stderr().is_terminal();
        let status = run_all(
            count,
            file.as_deref(),
            self.saves_to_baseline,
            shows_progress,
        );
        process::exit(status.unwrap_or_else(|problem| {
            output::complain(format_args!("--repeat: {problem}"));
            1
        }))
    }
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
fn run_all(
    count: u32,
    file: Option<&PathBuf>,
    is_baseline: bool,
    shows_progress: bool,
) -> Result<i32, Box<dyn Error>> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGCHLD]);
    job::expect_children()?;
    signals.thread_block()?;
    let directory = tempfile::tempdir()?;
    let (mut records, mut status, mut outcome) = (String::new(), 0, Outcome::Complete);
    for number in 1..=count {
        if shows_progress {
            output::complain(format_args!("run {number} of {count}"));
        }
        let record = directory.path().join(number.to_string());
        let (mut command, mut arguments) = (job::this_program()?, env::args_os());
        command.arg0(arguments.next().unwrap_or_default());
        command.args(arguments).env(RECORD_VARIABLE, &record);
        command.env(job::LAUNCH_VARIABLE, format!("{number}/{count}"));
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
