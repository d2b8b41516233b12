//! `devmpi sweep`: test every pair, and name what is bad.
//!
//! A [`survey`] follows the [`schedule`] over a [`fabric`], with a [`job`] or a [`model`] to run
//! each [`pair`]'s test. The [`judgement`] holds the [`evidence`] to its [`limits`] and lays the
//! [`blame`], and each [`retest`] follows from it.

mod blame;
mod control;
mod dossier;
mod evidence;
mod fabric;
mod flapping;
mod groups;
mod host_list;
mod job;
mod judgement;
mod limits;
mod map;
mod model;
mod pair;
mod pcie;
mod report;
mod retest;
mod schedule;
mod survey;
mod topology;
mod unfinished;

use crate::Result;
use fabric::Fabric;
use job::Worker;
use kernel_sim::job::{Job, JobError};
use limits::{Demands, Scope};
use measure::cli::{self, refuse};
use measure::history::{Conditions, History};
use measure::metric::Metric;
use measure::network::Network;
use measure::record::Record;
use measure::record::sweep::Sweep;
use measure::store::{self, Format, Outcome};
use measure::words::count;
use measure::{Verdict, output, say};
use pair::Plan;
use report::Style;
use std::path::{Path, PathBuf};
use std::time::Duration;
use survey::Tester;

/// Rank 0 keeps 16 bytes for each directed pair and rail.
const MAX_RANKS: u32 = 4096;
const MAX_SIZE: usize = 64 << 20;
/// Some minutes' worth, and in a large job enough to repeat every round in eight parts. A model's
/// time costs nothing, so it has no such limit.
const USUAL_RETESTS: usize = 1000;
const RETESTS_PER_PORT: usize = 24;
const LAUNCHERS: &str =
    "start it with srun --mpi=pmi2 or --mpi=pmix, mpirun, mpiexec or devmpi run";

/// `sweep`'s command line.
#[derive(clap::Args)]
pub struct Options {
    /// Test only this many of the rounds, so that each rank is paired with that many others
    #[arg(long, value_name = "ROUNDS", value_parser = cli::count::<usize>)]
    sample: Option<usize>,

    /// The size of the messages for bandwidth and integrity
    #[arg(long, value_name = "BYTES", default_value = "64K", value_parser = cli::size::<usize>)]
    size: usize,

    /// How long each direction's bandwidth is measured
    #[arg(long, value_name = "SECONDS", default_value = "0.1", value_parser = cli::seconds)]
    duration: Duration,

    /// The most retests after the rounds [default: 1000, or 24 for each port]
    #[arg(long, value_name = "N", value_parser = cli::number::<usize>)]
    retests: Option<usize>,

    /// Lines of HOST SWITCH, or Slurm's topology.conf, so that a switch can be blamed
    #[arg(long, value_name = "FILE")]
    groups: Option<PathBuf>,

    /// Print one line. A sweep that cannot finish then has the exit status 3
    #[arg(long)]
    quiet: bool,

    /// Print only the hosts to drain, as a Slurm host list. The exit statuses are those of --quiet
    #[arg(long, conflicts_with = "quiet")]
    drain_list: bool,

    #[command(flatten)]
    json: measure::json::Options,

    /// Where the record stands until the sweep has finished, beside that file.
    #[arg(skip)]
    partial: Option<PathBuf>,

    #[command(flatten)]
    demands: Demands,

    #[command(flatten)]
    network: Network,

    #[command(flatten)]
    model: measure::model::Options,
}

/// Only rank 0 can find a fault.
pub fn main(options: Options) -> Verdict {
    if options.quiet || options.drain_list {
        Verdict::use_distinct_statuses();
        options.json.refuse_printing("--quiet and --drain-list");
    }
    run(options).map_or_else(
        |error| {
            unfinished::show();
            output::complain(error);
            Verdict::Unfinished
        },
        Verdict::of,
    )
}

/// Returns whether the sweep passed.
fn run(mut options: Options) -> Result<bool> {
    let network = options.network.options().unwrap_or_else(|it| refuse(it));
    if !(1..=MAX_SIZE).contains(&options.size) {
        refuse(format_args!("--size must be from 1 to {}M", MAX_SIZE >> 20));
    }
    let file = options.json.file();
    options.partial = file.and_then(|file| store::sibling(file, "partial"));
    let both = file.zip(options.demands.baseline.as_deref());
    options.json.saves_to_baseline = both.is_some_and(|(a, b)| store::is_same_file(a, b));
    options.json.start_runs(false);
    let job = match Job::from_environment() {
        Err(JobError::ForeignLauncher(launcher)) => refuse(format_args!(
            "started by {launcher}, which offers neither PMI-1 nor PMIx: {LAUNCHERS}"
        )),
        job => job?,
    };
    let ranks = job.as_ref().map_or(1, Job::size);
    let is_modelled = options.model.is_wanted(network.transport.as_deref(), false);
    match job {
        _ if is_modelled && ranks > 1 => refuse("one process simulates the torus: start one rank"),
        job if is_modelled => {
            job.as_ref().map(Job::finalize).transpose()?;
            options.simulate()
        }
        Some(job) if ranks > MAX_RANKS => {
            job.finalize()?;
            refuse(format_args!(
                "a sweep takes at most {MAX_RANKS} ranks: start one a node"
            ))
        }
        Some(job) if ranks > 1 => options.take_part(job, network),
        _ => refuse(format_args!(
            "a sweep needs two ranks or more: {LAUNCHERS}; or try --torus 4x4"
        )),
    }
}

impl Options {
    fn style(&self) -> Style {
        match self.json.prints_text() {
            _ if self.quiet => Style::Quiet,
            _ if self.drain_list => Style::DrainList,
            true => Style::Text,
            false => Style::Json,
        }
    }

    /// Makes this the process that reports, even if the sweep is cut short.
    fn become_reporter(&self) -> Result<()> {
        if self.quiet {
            let show = || say!("{}", Verdict::Unfinished.line("no pair was tested"));
            *unfinished::latest() = Some(Box::new(show));
        }
        Ok(unfinished::show_on_interrupt()?)
    }

    fn simulate(&self) -> Result<bool> {
        let (mut model, mut fabric) =
            model::Model::new(&self.model, self.size).unwrap_or_else(|it| refuse(it));
        let scope = self.scope(&mut fabric).unwrap_or_else(|it| refuse(it));
        self.become_reporter()?;
        measure::repeat::go_on()?;
        self.conduct(&fabric, &scope, &mut model)
    }

    fn take_part(&self, job: Job, network: kernel_sim::open::Options) -> Result<bool> {
        if job.rank() == 0 {
            self.become_reporter()?;
        }
        let (mut worker, mut fabric) = match Worker::join(job, network)? {
            (worker, Some(fabric)) => (worker, fabric),
            (worker, None) => return worker.follow().map(|()| true),
        };
        let has_passed = match self.scope(&mut fabric) {
            Ok(scope) => self.conduct(&fabric, &scope, &mut worker)?,
            Err(problem) => return worker.end().map(|()| refuse(problem)),
        };
        worker.end().map(|()| has_passed)
    }

    /// Reads the user's files. An error is a usage error.
    fn scope(&self, fabric: &mut Fabric) -> Result<Scope> {
        if let Some(file) = self.json.file() {
            store::check(file, Format::Record)?;
        }
        if let Some(file) = &self.groups {
            let assigned = groups::load(file, &mut fabric.members);
            assigned.map_err(|problem| format!("--groups {file:?}: {problem}"))?;
        }
        let ports = Vec::from_iter(fabric.rails.iter().flatten().flatten());
        let retests = match fabric.is_modelled {
            true => usize::MAX,
            false => USUAL_RETESTS.max(RETESTS_PER_PORT * ports.len()),
        };
        let mut scope = Scope {
            plan: Plan {
                size: self.size,
                duration: (!fabric.is_modelled).then_some(self.duration),
                sleeps: fabric.is_oversubscribed,
                is_emulated: ports.iter().any(|it| it.is_emulated),
                seed: self.model.seed.unwrap_or(0),
                is_probe: false,
            },
            rounds: self.sample.unwrap_or(usize::MAX),
            retests: self.retests.unwrap_or(retests),
            shows_progress: !self.quiet && !self.drain_list,
            demands: self.demands.clone(),
            ..Scope::default()
        };
        if let Some(path) = &self.demands.baseline {
            let adopted = match path.is_dir() {
                true => (self.adopt_history(path, fabric, &scope.plan))
                    .map(|it| scope.history = Some(it)),
                false => (self.adopt_baseline(path, fabric)).map(|it| scope.baseline = Some(it)),
            };
            adopted.map_err(|problem| format!("--baseline {path:?}: {problem}"))?;
        }
        Ok(scope)
    }

    /// Reads the earlier sweeps that are like this one. Hosts come and go in a nightly job, so one
    /// that is absent is no fault.
    fn adopt_history(&self, directory: &Path, fabric: &mut Fabric, plan: &Plan) -> Result<History> {
        let conditions = Conditions {
            transport: fabric.transport.clone(),
            size: Some(self.size as u64),
            simulated: fabric.is_modelled || plan.is_emulated,
        };
        let history = History::read(directory, &conditions)?;
        let is_one_node = crate::nodes::firsts(&fabric.members).len() == 1;
        fabric.notes.push(match history.nights() {
            _ if is_one_node => "a directory is a baseline only for paths between nodes".into(),
            0 => format!("the baseline has no sweep over {conditions} yet"),
            nights => format!(
                "each port that has a past in {} was compared with it",
                count(nights, "sweep")
            ),
        });
        let notes = history.notes.iter().map(|note| format!("baseline: {note}"));
        fabric.notes.extend(notes);
        Ok(history)
    }

    /// Reads the baseline, and blames the nodes and ports of it that `fabric` lacks.
    fn adopt_baseline(&self, file: &Path, fabric: &mut Fabric) -> Result<Sweep> {
        let record = Record::load(file)?;
        let sweep = record.sweep.ok_or("it is no sweep's record")?;
        let mut points = record.points.iter();
        let point = points.find(|it| Metric::Bandwidth.of(it).is_some());
        let size = point.ok_or("it has no results")?.size_bytes;
        let transport = record.transport.name;
        if transport != fabric.transport || size != self.size as u64 {
            return Err(format!("it was made with --transport {transport} --size {size}").into());
        }
        let network = self.network.options()?;
        let all_ports = network.card.is_none() && network.interface.is_none();
        fabric.compare_with(&sweep, all_ports);
        let (ranks, rounds) = (fabric.members.len(), fabric.rounds().into_iter());
        let sampled = rounds.take(self.sample.unwrap_or(usize::MAX));
        let pairs: usize = sampled.map(|round| round.pairs(ranks).len()).sum();
        let coverage = pairs as f64 / (ranks * (ranks - 1) / 2) as f64;
        let has_fewer_ports = !all_ports && fabric.rails.len() < sweep.rails.len();
        if self.json.saves_to_baseline && (has_fewer_ports || coverage + 1e-9 < sweep.coverage) {
            return Err("this sweep tests less, and may not replace it: change --json".into());
        }
        Ok(sweep)
    }

    fn conduct(&self, fabric: &Fabric, scope: &Scope, tester: &mut dyn Tester) -> Result<bool> {
        let style = self.style();
        // A launcher may kill us without warning, so the record is saved as it grows.
        let keep = |fabric: Fabric, sweep| {
            let record = report::record(fabric, &scope.plan, sweep);
            let mut latest = unfinished::latest();
            if let Some(file) = &self.partial {
                (record.save(file, Outcome::Complete)).unwrap_or_else(output::complain);
            }
            *latest = Some(Box::new(move || report::print(&record, style)));
        };
        let (fabric, sweep) = survey::run(fabric, scope, tester, &keep)?;
        let has_passed = sweep.faults.is_empty();
        let record = report::record(fabric, &scope.plan, sweep);
        let mut latest = unfinished::latest();
        *latest = None;
        let saved = self.save(&record, has_passed);
        match &saved {
            Err(error) if self.quiet => say!("{}", Verdict::Unfinished.line(error)),
            _ => report::print(&record, style),
        }
        saved.map(|()| has_passed)
    }

    fn save(&self, record: &Record, has_passed: bool) -> Result<()> {
        if let Some(file) = self.json.file() {
            match self.json.saves_to_baseline && !has_passed {
                true => record.save(file, Outcome::Failed)?,
                false => record.save(file, Outcome::Complete)?,
            }
            // A sweep that had nothing to test never made it.
            let _ = self.partial.as_deref().map(store::discard);
        }
        Ok(())
    }
}
