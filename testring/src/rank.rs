//! One rank's run: finds its partner, plays its side, and passes on the result.

use crate::failure::{self, Corruption, Failure, die};
use crate::options::Options;
use crate::plan::Plan;
use crate::report::Report;
use crate::side::Side;
use kernel_sim::Rank;
use kernel_sim::job::Job;
use kernel_sim::job::pairing::find_role;
use measure::clock::{self, Clock};
use measure::host::Host;
use measure::network::near_cpus;
use measure::{pinning, record};

/// Plays this rank's part. Rank `reporter` gets the report.
pub fn run(
    job: &Job,
    reporter: Rank,
    options: &Options,
    plan: &Plan,
) -> Result<Option<Report>, Failure> {
    let role = find_role(job, &format!("{plan:?}"))?;
    let (number_on_node, ranks_on_node) = role.on_node;
    plan.check_memory(ranks_on_node as u64);
    // The rank takes its core first, so that it then chooses the cards near that core.
    let network = options.network.options()?;
    let is_one_node = ranks_on_node == job.size() as usize;
    pinning::keep_near(&near_cpus(&network, is_one_node), ranks_on_node);
    let pinning = pinning::pin(number_on_node, ranks_on_node);
    // Nobody takes memory before all have looked at what is free.
    let port = transports::join(job, &network)?;
    let rank = record::Rank {
        rank: job.rank(),
        pinning,
        host: Host::this(),
    };
    let mut side = Side::new(options, plan, port, role, Clock::Real)?;
    job.fence()?;
    if job.rank() == reporter {
        options.say_proceeding();
    }
    let result = clock::run(async {
        side.warm_up().await?;
        // Rates add up only if they were measured at the same time.
        if job.size() > 2 {
            job.fence()?;
        }
        side.measure().await
    });
    let result = match result.map_err(|it| it.downcast::<Corruption>()) {
        Ok(pair) => Ok(pair),
        // The reporter prints the one line.
        Err(Ok(corruption)) if options.quiet => Err(*corruption),
        // Now, or the first process would see us leave and report only that.
        Err(Ok(corruption)) if options.second_process => die(*corruption),
        Err(Ok(corruption)) => return Err(corruption),
        Err(Err(failure)) => return Err(failure),
    };
    let ours = (rank, side.ring_address(), result);
    drop(side);

    let ranks = job.gather("result", reporter, &ours)?;
    job.finalize()?;
    if job.rank() != reporter {
        return Ok(None);
    }
    // The other ranks know nothing of a fault, and go on to the next run.
    measure::repeat::go_on()?;
    let mut report = Report::new(plan);
    report.ring_address = ranks.iter().find_map(|it| it.1).unwrap_or(0);
    for (rank, _, result) in ranks {
        let place = format_args!("rank {} on {}", rank.rank, rank.host.name);
        let pair = result.map_err(|corruption| failure::within(place, corruption.into()))?;
        report.pairs.extend(pair);
        report.ranks.push(rank);
    }
    Ok(Some(report))
}
