//! A run on the torus model: one thread steps both sides of every pair in virtual time.

use crate::failure::{self, Failure};
use crate::options::Options;
use crate::plan::{Plan, check_memory};
use crate::report::Report;
use crate::side::Side;
use dev_mpi::Kind;
use kernel_sim::Rank;
use kernel_sim::job::pairing::Role;
use kernel_sim::transport::torus::{Fault, Pairing, Torus, independent_groups};
use measure::cli::{Memory, refuse};
use measure::clock::{Clock, VirtualTime};

/// The default run is as much work as sending this many bytes to a neighbour, which takes seconds.
const DEFAULT_WORK: u64 = 2 << 30;
/// Simulating this many hops is as much work as copying the message.
const HOPS_PER_COPY: u64 = 16;
/// A shorter message is as much work as one of this many bytes.
const MIN_MESSAGE_WORK: u64 = 8 << 10;
const DEFAULT_ROUNDS: u64 = 8;
/// What a pair needs while it runs, besides buffers and bursts. Most is its histogram.
const RUNNING_PAIR_BYTES: u64 = 320 << 10;
/// What a pair needs before and after: its ports, routers and results.
const PAIR_BYTES: u64 = 8 << 10;

/// Chooses a size and rounds that take seconds on this shape, where the user has not.
fn fitting_plan(options: &Options, pairs: u64, hops: u64) -> Plan {
    let nring = Plan::new(options).nring as u64;
    let slot_work = DEFAULT_WORK / nring / (pairs + hops / HOPS_PER_COPY);
    let size = 1 << (slot_work / DEFAULT_ROUNDS).clamp(1 << 10, 1 << 20).ilog2();
    let message_work = MIN_MESSAGE_WORK.max(options.size.unwrap_or(size) as u64);
    Plan {
        // The model has no caches to warm, and no use for memory that can be shared.
        warm_up: 1,
        kind: options.buffers.map_or(Kind::Malloc, Memory::kind),
        ..Plan::with_defaults(options, size, (slot_work / message_work).clamp(2, 128))
    }
}

pub fn run(options: &Options) -> Result<Report, Failure> {
    if options.duration.is_some() {
        refuse("a simulated run takes NITER, not --duration");
    }
    let model = &options.model;
    let shape = model.torus.map_or_else(|| "8x8x8".parse(), Ok)?;
    let pairing = options.pairing.unwrap_or(Pairing::Neighbours);
    let seed = model.seed.unwrap_or(0);
    let pairs = pairing.pairs(shape, seed).unwrap_or_else(|it| refuse(it));
    let hops = pairs.iter().map(|&[from, to]| shape.hops(from, to));
    let (count, hops) = (pairs.len() as u64, hops.map(u64::from).sum());
    let plan = fitting_plan(options, count, hops);
    // Neighbours run a pair at a time. Sorting other pairs into groups would delay a refusal.
    let at_once = if hops == count { 1 } else { count };
    let pair_bytes =
        2 * (plan.side_bytes() + model.parameters().window_bytes() as u64) + RUNNING_PAIR_BYTES;
    let bytes = pair_bytes.saturating_mul(at_once);
    check_memory(
        bytes.saturating_add(count * PAIR_BYTES),
        "--torus, NRING or --size",
    );
    let (torus, ports, faults) = model.build(shape).unwrap_or_else(|it| refuse(it));
    options.say_proceeding();

    let blame = |rank: Rank, failure: Failure| {
        let faults = String::from_iter(faults.iter().map(|fault| format!(", with {fault}")));
        let now = torus.now();
        failure::within(
            format_args!("simulated rank {rank} at {now} ns{faults}"),
            failure,
        )
    };
    let mut ports = Vec::from_iter(ports.into_iter().map(Some));
    let mut report = Report::new(&plan);
    let is_adaptive = model.parameters().is_adaptive();
    let (mut end_ns, mut late) = (0, Vec::new());
    // One group after another, since thousands of pairs in step would miss every cache.
    for group in independent_groups(&pairs, shape, is_adaptive) {
        torus.rewind();
        let (time, mut sides) = (VirtualTime::new(torus.clone()), Vec::new());
        for [from, to] in group {
            for ranks @ [rank, partner] in [[from, to], [to, from]] {
                let role = Role {
                    partner,
                    has_ring: (rank == from) == plan.send,
                    ..Role::default()
                };
                let port = ports[rank as usize].take().expect("a node is in one pair");
                let clock = Clock::Virtual(time.clone());
                sides.push((ranks, Side::new(options, &plan, port, role, clock)?));
            }
        }
        report.ring_address = sides.iter().find_map(|it| it.1.ring_address()).unwrap_or(0);
        // A group's clocks start together, or its total could exceed what its links carry.
        let warm_ups = sides.iter_mut().map(|(ranks, it)| (*ranks, it.warm_up()));
        for (rank, result) in time.run(warm_ups) {
            result.map_err(|failure| blame(rank, failure))?;
        }
        let measurements = sides.iter_mut().map(|(ranks, it)| (*ranks, it.measure()));
        for (rank, result) in time.run(measurements) {
            let pair = result.map_err(|failure| blame(rank, failure))?;
            report.pairs.extend(pair);
        }
        if torus.now() > end_ns {
            (end_ns, late) = (torus.now(), torus.faults_to_come());
        }
    }

    report.simulated = true;
    report.pairs.sort_by_key(|pair| pair.ranks);
    let pairing = format!("{pairing}, mean hops {:.2}", hops as f64 / count as f64);
    report.details = vec![("pairing", pairing), ("seed", seed.to_string())];
    if !faults.is_empty() {
        report.details.push(("faults", faults.join(" ")));
    }
    report
        .details
        .push(("busiest", busiest_link(&torus, end_ns)));
    if is_adaptive {
        let line = format!("{} bursts overtook another", torus.reordered());
        report.details.push(("reordered", line));
    }
    let late = Vec::from_iter(late.iter().map(Fault::to_string));
    if !late.is_empty() {
        let line = format!("the run ended before {}", late.join(" "));
        report.details.push(("unharmed", line));
    }
    Ok(report)
}

fn busiest_link(torus: &Torus, end_ns: u64) -> String {
    let loads = torus.loads();
    let most = loads.iter().rev().max_by_key(|load| load.busy_ns);
    let most = most.expect("a pair uses a link");
    let share = 100.0 * most.busy_ns as f64 / end_ns.max(1) as f64;
    let ties = loads
        .iter()
        .filter(|load| load.busy_ns == most.busy_ns)
        .count();
    format!(
        "link {}, busy for {share:.1}% of the run with {} bytes ({ties} of the {} links in use are as busy)",
        most.link,
        most.bytes,
        loads.len()
    )
}

#[test]
fn the_default_size_and_rounds_shrink_with_the_shape_and_the_distance() {
    let fit = |pairs, hops| {
        let plan = fitting_plan(&clap::Parser::parse_from(["testring"]), pairs, hops);
        (plan.size >> 10, plan.all_rounds().unwrap() - plan.warm_up)
    };
    assert_eq!(fit(1, 1), (1024, 128));
    assert_eq!(fit(256, 256), (128, 15));
    assert_eq!(fit(2048, 2048), (16, 15));
    assert_eq!(fit(2048, 2048 * 1024), (1, 2));
}
