//! A sweep's record, and the report for people.

use super::fabric::Fabric;
use super::pair::Plan;
use super::{host_list, map};
use crate::nodes;
use itertools::Itertools;
use kernel_sim::transport::Traffic;
use measure::Verdict;
use measure::metric::Metric;
use measure::output::complain;
use measure::record::sweep::{Evidence, PortEvidence, Sweep};
use measure::record::{Point, Record};
use measure::reproduce::LATENCY_BYTES;
use measure::say;
use measure::units;
use measure::words::count;

/// More would bury the report.
const FAULTS_WITH_EVIDENCE: usize = 10;

/// A record with the medians as its points.
pub fn record(fabric: Fabric, plan: &Plan, sweep: Sweep) -> Record {
    let mut record = Record::new("sweep", &fabric.transport, "device");
    for (metric, size) in Metric::BOTH.into_iter().zip([plan.size, LATENCY_BYTES]) {
        let values = sweep.rails.iter().map(|it| metric.passed(&sweep, it));
        let median = metric.quantile(&mut values.concat(), 0.5);
        let point = |median| Point::new(size as u64).with(metric.name(), median, metric.unit());
        record.points.extend(median.map(point));
    }
    let (is_modelled, is_emulated) = (fabric.is_modelled, plan.is_emulated);
    let node_count = nodes::firsts(&fabric.members).len();
    let remarks = [
        (is_modelled, "simulated: these results come from a model"),
        (
            fabric.tests_only_neighbours(),
            "only neighbours were tested, so each result is one link's",
        ),
        (
            is_emulated,
            "emulated: the card is software, and its results are no card's",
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
    (record.settings).extend(duration.map(|it| ("duration".into(), it)));
    let mut names = (0..fabric.rails.len()).map(|rail| fabric.rail_name(rail));
    record.settings.insert("ports".into(), names.join(" "));
    record.notes.extend(fabric.notes);
    (record.transport.settings, record.ranks) = (fabric.settings, fabric.placements);
    record.sweep = Some(sweep);
    record
}

/// What goes to standard output.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// The report for people.
    Text,
    Json,
    /// One line.
    Quiet,
    /// The hosts to drain.
    DrainList,
}

pub fn print(record: &Record, style: Style) {
    let sweep = record.sweep.as_ref().expect("it is a sweep's record");
    match style {
        Style::Text => print_text(record, sweep),
        Style::Json => say!("{}", record.to_json()),
        Style::Quiet => say!("{}", summary(sweep)),
        Style::DrainList => print_drain_list(sweep),
    }
}

fn percent_tested(sweep: &Sweep) -> f64 {
    (sweep.coverage * 1e3).floor() / 10.0
}

/// The verdict, with the broadest fault.
fn summary(sweep: &Sweep) -> String {
    match sweep.faults.first() {
        _ if !sweep.is_finished() => Verdict::Unfinished.line(format_args!(
            "{}% of the pairs were tested",
            percent_tested(sweep)
        )),
        Some(fault) => format!("{}: {}", sweep.verdict, printable(&fault.text)),
        None => sweep.verdict.clone(),
    }
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

fn print_drain_list(sweep: &Sweep) {
    let hosts = sweep.drain.iter().map(String::as_str);
    let (plain, others): (Vec<_>, _) = hosts.partition(|it| host_list::is_plain(it));
    for host in others {
        complain(format_args!(
            "{host:?} is to blame, but no Slurm host list can hold its name"
        ));
    }
    if !plain.is_empty() {
        say!("{}", host_list::compress(plain.into_iter()));
    }
}

fn print_evidence(evidence: &Evidence) {
    let line =
        |label: &str, text: String| say!("  {:<10}{}", format!("{label}:"), printable(&text));
    for PortEvidence {
        host,
        port,
        identity,
        rose,
    } in &evidence.ports
    {
        if !identity.is_empty() {
            line("hardware", format!("{port} of {host}: {identity}"));
        }
        if !rose.is_empty() {
            let mut rises = rose.iter().map(|(name, rise)| format!("{name} +{rise}"));
            line(
                "counters",
                format!("{port} of {host}: {}", rises.join(", ")),
            );
        }
    }
    for command in &evidence.commands {
        line(
            &command.suite,
            format!("{}  # on {}", command.line, command.host),
        );
    }
}

fn print_text(record: &Record, sweep: &Sweep) {
    let (ranks, transport) = (sweep.members.len(), &record.transport.name);
    let nodes = count(nodes::firsts(&sweep.members).len(), "node");
    say!("sweep:     {ranks} ranks on {nodes}, over {transport}");
    let pairs = ranks * (ranks - 1) / 2;
    let percent = percent_tested(sweep);
    let (tested, pairs) = (sweep.coverage * pairs as f64, count(pairs, "pair"));
    say!("coverage:  {tested:.0} of {pairs} ({percent}%), in both directions");
    for rail in &sweep.rails {
        let Some(port) = rail.ports.iter().flatten().next() else {
            continue;
        };
        say!("\nport:      {}", port.name);
        for (metric, point) in Metric::BOTH.into_iter().zip(&record.points) {
            let mut values = metric.passed(sweep, rail);
            let show = |share| Some(units::show(metric, metric.quantile(&mut values, share)?));
            if let [Some(worst), Some(median), Some(best)] = [0.0, 0.5, 1.0].map(show) {
                let (label, size) = (format!("{}:", metric.name()), point.size_bytes);
                say!("{label:<11}worst {worst}, median {median}, best {best}, at {size} bytes");
            }
        }
        if !rail.troubled.is_empty() {
            let total: Traffic = rail.troubled.iter().map(|it| it.counts).sum();
            let lost = count(total.lost as usize, "lost packet");
            let resent = count(total.retransmissions as usize, "retransmission");
            let stalls = count(total.stalls as usize, "stall");
            let paths = count(rail.troubled.len(), "path");
            say!("trouble:   {lost}, {resent} and {stalls}, on {paths}");
        }
        map::print(&sweep.members, rail);
    }
    say!();
    record.notes.iter().for_each(|it| say!("note:      {it}"));
    if sweep.faults.len() > FAULTS_WITH_EVIDENCE {
        say!(
            "note:      {FAULTS_WITH_EVIDENCE} faults show their evidence here; --json has all of it"
        );
    }
    for (index, fault) in sweep.faults.iter().enumerate() {
        say!("fault:     {}", fault.text);
        if index < FAULTS_WITH_EVIDENCE {
            print_evidence(&fault.evidence);
        }
    }
    say!("verdict:   {}", sweep.verdict);
}
