//! A sweep's record, and the report for people.

use super::fabric::Fabric;
use super::limits::Metric;
use super::map;
use super::pair::{LATENCY_BYTES, Plan};
use crate::{nodes, units};
use kernel_sim::transport::Traffic;
use measure::record::sweep::{Rail, Sweep};
use measure::record::{Point, Record, Unit};
use measure::say;

/// The values of paths that cross a link, or of all if the job has one node.
fn values(sweep: &Sweep, metric: Metric, rails: &[Rail]) -> Vec<f64> {
    let all = rails
        .iter()
        .flat_map(|rail| sweep.over_links(metric.matrix(rail)));
    all.map(|it| it.2).filter(|&it| it > 0.0).collect()
}

/// A record with the medians as its points.
pub fn record(fabric: Fabric, plan: &Plan, sweep: Sweep) -> Record {
    let mut record = Record::new("sweep", &fabric.transport, "device");
    let kinds = [
        (plan.size, Unit::BytesPerSecond),
        (LATENCY_BYTES, Unit::Nanoseconds),
    ];
    for (metric, (size, unit)) in Metric::BOTH.into_iter().zip(kinds) {
        let median = metric.quantile(&mut values(&sweep, metric, &sweep.rails), 0.5);
        let point = |median| Point::new(size as u64).with(metric.name(), median, unit);
        record.points.extend(median.map(point));
    }
    let (is_modelled, is_emulated) = (fabric.shape.is_some(), plan.is_emulated);
    let node_count = nodes::firsts(&fabric.members).len();
    let remarks = [
        (is_modelled, "simulated: these figures come from a model"),
        (
            is_emulated,
            "emulated: the card is software, and its figures are no card's",
        ),
        (
            node_count == 1,
            "all ranks are on one node, so this may not measure a link",
        ),
        (
            (2..fabric.members.len()).contains(&node_count),
            "ranks on one node share its ports: start one a node",
        ),
        (
            plan.sleeps,
            "ranks outnumber cores, so they sleep between messages, and latency is the minimum",
        ),
    ];
    record.simulated = is_modelled || is_emulated;
    record.notes = Vec::from_iter(remarks.iter().filter(|it| it.0).map(|it| it.1.into()));
    let duration = plan.duration.map(|it| it.as_secs_f64().to_string());
    record
        .settings
        .extend(duration.map(|it| ("duration".into(), it)));
    let names = Vec::from_iter((0..fabric.rails.len()).map(|rail| fabric.rail_name(rail)));
    record.settings.insert("ports".into(), names.join(" "));
    record.notes.extend(fabric.notes);
    (record.transport.settings, record.ranks) = (fabric.settings, fabric.placements);
    record.sweep = Some(sweep);
    record
}

/// Prints the report, or `as_json` the record.
pub fn print(record: &Record, as_json: bool) {
    if as_json {
        return say!("{}", record.to_json());
    }
    let sweep = record.sweep.as_ref().expect("it is a sweep's record");
    let line = |label: &str, text: String| say!("{:<11}{text}", format!("{label}:"));
    let (ranks, transport) = (sweep.members.len(), &record.transport.name);
    let nodes = units::count(nodes::firsts(&sweep.members).len(), "node");
    line(
        "sweep",
        format!("{ranks} ranks on {nodes}, over {transport}"),
    );
    let pairs = ranks * (ranks - 1) / 2;
    let (tested, percent) = (
        sweep.coverage * pairs as f64,
        (sweep.coverage * 1e3).floor() / 10.0,
    );
    let pairs = units::count(pairs, "pair");
    line(
        "coverage",
        format!("{tested:.0} of {pairs} ({percent}%), in both directions"),
    );
    for rail in &sweep.rails {
        let Some(port) = rail.ports.iter().flatten().next() else {
            continue;
        };
        say!();
        line("port", port.name.clone());
        for (metric, size) in Metric::BOTH
            .into_iter()
            .zip(record.points.iter().map(|it| it.size_bytes))
        {
            let mut values = values(sweep, metric, std::slice::from_ref(rail));
            let spread = [0.0, 0.5, 1.0].map(|share| metric.quantile(&mut values, share));
            if let [Some(worst), Some(median), Some(best)] =
                spread.map(|it| it.map(|it| metric.spell(it)))
            {
                let text = format!("worst {worst}, median {median}, best {best}, at {size} bytes");
                line(metric.name(), text);
            }
        }
        if !rail.troubled.is_empty() {
            let total: Traffic = rail.troubled.iter().map(|it| it.counts).sum();
            let [lost, resent, stalls, paths] = [
                (total.lost, "lost packet"),
                (total.retransmissions, "retransmission"),
                (total.stalls, "stall"),
                (rail.troubled.len() as u64, "path"),
            ]
            .map(|(number, noun)| units::count(number as usize, noun));
            line(
                "trouble",
                format!("{lost}, {resent} and {stalls}, on {paths}"),
            );
        }
        map::print(&sweep.members, rail);
    }
    say!();
    record.notes.iter().for_each(|it| line("note", it.clone()));
    (sweep.faults.iter()).for_each(|it| line("fault", it.text.clone()));
    line("verdict", sweep.verdict.clone());
}
