//! The values in a record, each with what tells it from the others.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use itertools::Itertools;
use measure::history::{History, Night, PortName, State, Test};
use measure::metric::Metric;
use measure::record::sweep::{Culprit, Sweep};
use measure::record::{Point, Record, Unit};

use super::Sink;
use crate::input;
use crate::metrics::ROUNDING;

/// What all the values of one record share.
pub struct Run<'a> {
    /// The argument that named it.
    pub source: &'a str,
    /// Its place among the runs of that source, from 1.
    pub number: usize,
    pub file: Cow<'a, str>,
    pub record: &'a Record,
    /// The message size of a sweep's bandwidth and of its latency.
    sizes: [Option<u64>; 2],
}

impl<'a> Run<'a> {
    pub fn new(source: &'a str, number: usize, file: &'a Path, record: &'a Record) -> Self {
        let point = |metric: Metric| record.points.iter().find(|it| metric.of(it).is_some());
        Run {
            source,
            number,
            file: file.to_string_lossy(),
            record,
            sizes: Metric::BOTH.map(|metric| point(metric).map(|it| it.size_bytes)),
        }
    }

    /// A value of the whole sweep.
    fn value(&self, name: &'a str, number: f64, unit: Unit) -> Value<'a> {
        let place = Place {
            test: &self.record.tool,
            size: self.sizes[Metric::Bandwidth as usize],
            ..Place::default()
        };
        Value {
            place,
            name,
            number,
            unit,
        }
    }

    /// A value of one port of the sweep, in one `test`.
    fn of_port(&self, port: &'a PortName, test: Test, name: &'a str, number: f64) -> Value<'a> {
        let mut value = self.value(name, number, test.metric().unit());
        (value.place.host, value.place.port) = (&port.host, &port.port);
        value.place.direction = test.direction().unwrap_or_default();
        value.place.size = self.sizes[test.metric() as usize];
        value
    }
}

/// Where a value was measured. Empty text does not apply, or is not known.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub test: &'a str,
    pub conditions: &'a str,
    pub host: &'a str,
    pub port: &'a str,
    /// The other end's host.
    pub peer: &'a str,
    pub direction: &'a str,
    /// The pair of ranks or the interval that it is a part of its run for.
    pub ranks: Option<[u32; 2]>,
    pub interval: &'a str,
    pub size: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub place: Place<'a>,
    pub name: &'a str,
    pub number: f64,
    pub unit: Unit,
}

/// Each point's metrics, and the main figures of its distribution.
pub fn of_points(run: &Run, sink: Sink) -> io::Result<()> {
    let record = run.record;
    let hosts = record.ranks.iter().map(|rank| rank.host.name.as_str());
    // A sweep's first node, and its number of ranks, change from night to night.
    let is_sweep = record.sweep.is_some();
    let ends = match hosts.unique().take(3).collect_vec()[..] {
        _ if is_sweep => ["", ""],
        [host, peer] => [host, peer],
        _ => [&record.host.name, ""],
    };
    for point in &record.points {
        let (test, conditions) = input::identify(record, point);
        let pair = point.pair.as_ref();
        let [host, peer] = pair.map_or(ends, |pair| pair.hosts.each_ref().map(String::as_str));
        let place = Place {
            test: &test,
            conditions: if is_sweep { "" } else { &conditions },
            host,
            peer,
            ranks: pair.map(|pair| pair.ranks),
            interval: point.settings.get("interval").map_or("", String::as_str),
            size: Some(point.size_bytes),
            ..Place::default()
        };
        for (name, number, unit) in metrics(point) {
            let value = Value {
                place,
                name,
                number,
                unit,
            };
            sink(run, value)?;
        }
    }
    Ok(())
}

fn metrics(point: &Point) -> impl Iterator<Item = (&str, f64, Unit)> {
    let metrics = point.metrics.iter().filter(|it| it.name != ROUNDING);
    let times = point.distribution.iter().flat_map(|times| {
        let percentile = |percent| times.percentile(percent).map(|ns| ns as f64);
        [
            ("time_min", Some(times.min_ns as f64)),
            ("time_mean", Some(times.mean_ns)),
            ("time_p50", percentile(50.0)),
            ("time_p99", percentile(99.0)),
            ("time_p99_9", percentile(99.9)),
            ("time_max", Some(times.max_ns as f64)),
        ]
    });
    let times = times.filter_map(|(name, ns)| Some((name, ns?, Unit::Nanoseconds)));
    (metrics.map(|it| (it.name.as_str(), it.value, it.unit))).chain(times)
}

/// A sweep's faults, each port's medians and counters, and if asked its `pairs`.
pub fn of_sweep(run: &Run, night: &Night, pairs: bool, sink: Sink) -> io::Result<()> {
    let sweep = run.record.sweep.as_ref().expect("a night is a sweep");
    let hosts = PortName::hosts(&sweep.members);
    for (name, number) in [
        ("sweep_faults", sweep.faults.len() as f64),
        ("sweep_finished", sweep.is_finished().into()),
        ("sweep_coverage", sweep.coverage),
    ] {
        sink(run, run.value(name, number, Unit::Count))?;
    }
    for (host, faults) in faults_of_hosts(sweep, &hosts) {
        let mut value = run.value("host_faults", faults.into(), Unit::Count);
        value.place.host = host;
        sink(run, value)?;
    }
    for (port, readings) in &night.ports {
        for (test, reading) in Test::ALL.into_iter().zip(readings) {
            let name = ["port_bandwidth", "port_latency"][test.metric() as usize];
            if let Some(reading) = reading {
                sink(run, run.of_port(port, test, name, reading.value))?;
            }
        }
    }
    for (index, rail) in sweep.rails.iter().enumerate() {
        let ports = hosts.iter().zip(&rail.ports).unique_by(|it| it.0);
        for (host, port) in ports.filter_map(|(host, port)| Some((host, port.as_ref()?))) {
            for (counter, rise) in port.rose() {
                let name = format!("counter_{counter}");
                let mut value = run.value(&name, rise as f64, Unit::Count);
                (value.place.host, value.place.port) = (host, &port.name);
                sink(run, value)?;
            }
        }
        for metric in Metric::BOTH.into_iter().filter(|_| pairs) {
            for (from, to, number) in sweep.over_links(metric.matrix(rail)) {
                let port = PortName::of(sweep, &hosts, index, from);
                let mut value = run.value(
                    ["pair_bandwidth", "pair_latency"][metric as usize],
                    number,
                    metric.unit(),
                );
                // Several ranks of one node differ in their names.
                let [host, peer] = [from, to].map(|rank| sweep.members[rank].name.as_str());
                (value.place.host, value.place.port, value.place.peer) = (host, &port.port, peer);
                value.place.size = run.sizes[metric as usize];
                sink(run, value)?;
            }
        }
    }
    Ok(())
}

/// Says that a later sweep than the `run` was cut short, or that its record is damaged.
pub fn of_lost_night(run: &Run, sink: Sink) -> io::Result<()> {
    sink(run, run.value("sweep_finished", 0.0, Unit::Count))
}

/// How many faults name each host, or one of its ports, as the culprit.
fn faults_of_hosts<'a>(sweep: &Sweep, hosts: &[&'a str]) -> BTreeMap<&'a str, u32> {
    let mut counts = BTreeMap::from_iter(hosts.iter().map(|&host| (host, 0)));
    for fault in sweep
        .faults
        .iter()
        .filter(|it| matches!(it.culprit, Culprit::Node | Culprit::Port))
    {
        let blamed = fault.ranks.iter().filter_map(|&it| hosts.get(it as usize));
        blamed
            .unique()
            .for_each(|host| *counts.entry(host).or_default() += 1);
    }
    counts
}

/// For each port that has a past, whether the last night was worse.
pub fn of_history(run: &Run, history: &History, sink: Sink) -> io::Result<()> {
    for (port, test, judgement) in history.last_night() {
        if judgement.state != State::New {
            let name = ["port_bandwidth_degraded", "port_latency_degraded"][test.metric() as usize];
            let is_degraded = matches!(judgement.state, State::Degraded { .. });
            let mut value = run.of_port(port, test, name, is_degraded.into());
            value.unit = Unit::Count;
            sink(run, value)?;
        }
    }
    Ok(())
}
