//! One rank's run: finds its partner, plays its side, and passes on the result.

use crate::options::Options;
use crate::plan::Plan;
use crate::report::Report;
use crate::rounds::Corruption;
use crate::side::Side;
use crate::{Failure, die};
use kernel_sim::Rank;
use kernel_sim::job::Job;
use kernel_sim::job::pairing::find_role;
use measure::clock::{self, Clock};
use measure::host::Host;
use measure::{pinning, record};

/// Plays this rank's part. Rank `reporter` gets the report.
pub fn run(
    job: &Job,
    reporter: Rank,
    options: &Options,
    plan: &Plan,
) -> Result<Option<Report>, Failure> {
    let role = find_role(job, reporter, &format!("{plan:?}"))?;
    let (number_on_node, ranks_on_node) = role.on_node;
    plan.check_memory(ranks_on_node as u64);
    // Nobody takes memory before all have looked at what is free.
    let port = transports::join(job, &options.network.options()?)?;
    let rank = record::Rank {
        rank: job.rank(),
        pinning: pinning::pin(number_on_node, ranks_on_node),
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
    let result = result.inspect_err(|failure| {
        // Now, or the first process would see us leave and report only that.
        if options.second_process && failure.is::<Corruption>() {
            die(failure);
        }
    })?;
    let ours = (rank, side.ring_address(), result);
    drop(side);

    let ranks = job.gather("result", reporter, &ours)?;
    job.finalize()?;
    Ok((job.rank() == reporter).then(|| Report {
        ring_address: ranks.iter().find_map(|it| it.1).unwrap_or(0),
        pairs: ranks.iter().filter_map(|it| it.2.clone()).collect(),
        ranks: ranks.into_iter().map(|it| it.0).collect(),
        ..Report::new(plan)
    }))
}
