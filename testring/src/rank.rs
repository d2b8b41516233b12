//! One rank's run: finds its partner, plays its side, and passes on the result.

use crate::check::Corruption;
use crate::meter::Meter;
use crate::options::Options;
use crate::plan::{Length, Plan};
use crate::report::{self, PairResult, Report};
use crate::sides::{Receiver, Sender, Stepped};
use crate::{Failure, die, interrupt};
use dev_mpi::Endpoint;
use kernel_sim::job::Job;
use kernel_sim::wait::{Idle, Wake};
use kernel_sim::{Rank, clock};
use measure::host::Host;
use measure::pairing::{find_role, gather};
use measure::progress::Progress;
use measure::{cli, pinning, record, say};
use serde::{Deserialize, Serialize};
use std::time::UNIX_EPOCH;

/// What each rank tells the one that reports.
#[derive(Serialize, Deserialize)]
struct Share {
    rank: record::Rank,
    ring_address: Option<u64>,
    result: Option<PairResult>,
}

/// Plays this rank's part. Rank `reporter` gets the report.
pub fn run(
    job: &Job,
    reporter: Rank,
    options: &Options,
    plan: &Plan,
) -> Result<Option<Report>, Failure> {
    let role = find_role(job, reporter, &format!("{plan:?}"))?;
    let (number_on_node, ranks_on_node) = role.on_node;
    (plan.check_memory(ranks_on_node as u64)).unwrap_or_else(|problem| cli::refuse(problem));
    // Nobody takes memory before all have looked at what is free.
    let endpoint = Endpoint::new(transports::join(job, &options.network.options()?)?);
    let mut share = Share {
        rank: record::Rank {
            rank: job.rank(),
            pinning: pinning::pin(number_on_node, ranks_on_node),
            host: Host::this(),
        },
        ring_address: None,
        result: None,
    };
    let proceed = || {
        job.fence()?;
        if job.rank() == reporter && options.prints_text() {
            say!("Proceeding");
        }
        Ok::<_, Failure>(())
    };

    if role.has_ring == plan.send {
        let mut sender = Sender::new(endpoint, role.partner, plan)?;
        share.ring_address = sender.ring_address();
        proceed()?;
        drive(job, &mut sender, Sender::endpoint, Sender::step)?;
    } else {
        let mut receiver = Receiver::new(endpoint, role.partner, plan)?;
        share.ring_address = (!plan.send).then(|| receiver.ring_address());
        proceed()?;
        let pair = (job.size() > 2).then_some([role.partner, job.rank()]);
        let mut watcher = Watcher::new(options, plan, pair);
        drive(job, &mut receiver, Receiver::endpoint, |receiver| {
            let stepped = receiver.step(clock::now).inspect_err(|failure| {
                // Now, or the first process would see us leave and report only that.
                if options.second_process && failure.is::<Corruption>() {
                    die(failure);
                }
            })?;
            if stepped == Stepped::Round {
                watcher.after_round(&mut receiver.meter);
            }
            Ok(stepped)
        })?;
        let mut result = PairResult::of(&mut receiver, role.partner);
        result.is_on_one_node = role.partner_is_on_node;
        result.measured.started_at += UNIX_EPOCH.elapsed()?.as_nanos() as u64 - clock::now();
        share.result = Some(result);
    }

    let shares = gather(job, "share", reporter, &share)?;
    job.finalize()?;
    Ok((job.rank() == reporter).then(|| Report {
        ring_address: shares.iter().find_map(|it| it.ring_address).unwrap_or(0),
        pairs: shares.iter().filter_map(|it| it.result.clone()).collect(),
        ranks: shares.into_iter().map(|it| it.rank).collect(),
        ..Report::new(plan)
    }))
}

/// Steps a side until it is done, and waits when it is idle.
fn drive<S>(
    job: &Job,
    side: &mut S,
    endpoint: impl Fn(&mut S) -> &mut Endpoint,
    mut step: impl FnMut(&mut S) -> Result<Stepped, Failure>,
) -> Result<(), Failure> {
    let mut idle = Idle::default();
    loop {
        match step(side)? {
            // Rates add up only if they were measured at the same time.
            Stepped::Warm if job.size() > 2 => job.fence()?,
            Stepped::Busy | Stepped::Round | Stepped::Warm => idle = Idle::default(),
            Stepped::Idle => idle.pause(endpoint(side).port(), Wake::default()),
            Stepped::Done => return Ok(()),
        }
    }
}

/// Shows a run's progress and intervals, and stops it when it is interrupted.
pub struct Watcher {
    plan: Plan,
    progress: Progress,
    /// Names the pair, in a job that has several.
    pair: Option<[Rank; 2]>,
    /// How many intervals have been shown; none are if the output is the record.
    shown: Option<usize>,
}

impl Watcher {
    pub fn new(options: &Options, plan: &Plan, pair: Option<[Rank; 2]>) -> Self {
        let progress = match plan.length {
            _ if pair.is_some_and(|pair| !pair.contains(&0)) => Progress::hidden(),
            Length::Rounds(niter) => Progress::start("measuring", niter),
            Length::Time { duration, .. } => Progress::timed("measuring", duration),
        };
        Self {
            plan: *plan,
            progress,
            pair,
            shown: options.prints_text().then_some(0),
        }
    }

    #[inline]
    pub fn after_round(&mut self, meter: &mut Meter) {
        self.progress.set(meter.timed_rounds());
        if interrupt::signal().is_some() {
            meter.stop();
        }
        if let Some(shown) = &mut self.shown
            && let Some(interval) = meter.intervals().get(*shown)
        {
            *shown += 1;
            let line = report::interval_line(&self.plan, interval, self.pair);
            self.progress.suspend(|| say!("{line}"));
            if measure::output::reader_gone() {
                meter.stop();
            }
        }
    }
}
