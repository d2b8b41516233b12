//! Prometheus's text format, as node_exporter's textfile collector reads it.
//!
//! The collector refuses a file with timestamps, or with a series twice. So a newer run's value
//! replaces an older one's, and a run's time is a series of its own. Names from files appear only in labels.

use std::collections::BTreeMap;
use std::io::{self, Write};

use itertools::Itertools;
use measure::record::Unit::{self, *};

use super::values::{Run, Value};

/// A metric's name without `devmpi_`, and its help.
type Family = (&'static str, &'static str);

const TIME: Family = (
    "run_timestamp_seconds",
    "When the newest run of a test was made.",
);

/// The family of a value, and whether its name is needed to tell it from others there.
fn family(name: &str, unit: Unit) -> (Family, bool) {
    let family = match (name, unit) {
        ("bandwidth", BytesPerSecond) => (
            "bandwidth_bytes_per_second",
            "A test's bandwidth. For a sweep, the median of all pairs.",
        ),
        ("latency", Nanoseconds) => (
            "latency_seconds",
            "A test's latency. For a sweep, the median of all pairs.",
        ),
        ("message_rate", MessagesPerSecond) => ("messages_per_second", "A test's message rate."),
        ("sweep_faults", Count) => ("sweep_faults", "The faults that a sweep found."),
        ("sweep_finished", Count) => ("sweep_finished", "1 if the newest sweep ran to its end."),
        ("sweep_coverage", Count) => ("sweep_coverage_ratio", "The share of pairs tested."),
        ("host_faults", Count) => ("host_faults", "The faults blamed on a host or its ports."),
        ("port_bandwidth", BytesPerSecond) => (
            "port_bandwidth_bytes_per_second",
            "A port's median bandwidth over its partners.",
        ),
        ("port_latency", Nanoseconds) => (
            "port_latency_seconds",
            "A port's median latency over its partners.",
        ),
        ("port_bandwidth_degraded", Count) => (
            "port_bandwidth_degraded",
            "1 if a port's bandwidth is worse than its healthy past.",
        ),
        ("port_latency_degraded", Count) => (
            "port_latency_degraded",
            "1 if a port's latency is worse than its healthy past.",
        ),
        ("pair_bandwidth", BytesPerSecond) => (
            "pair_bandwidth_bytes_per_second",
            "The bandwidth from a host to a peer. It is 0 if the test failed.",
        ),
        ("pair_latency", Nanoseconds) => {
            ("pair_latency_seconds", "The latency from a host to a peer.")
        }
        _ => return (other_family(unit), true),
    };
    (family, false)
}

fn other_family(unit: Unit) -> Family {
    match unit {
        BytesPerSecond => ("other_bytes_per_second", "Other bandwidths, by name."),
        MessagesPerSecond => ("other_messages_per_second", "Other message rates, by name."),
        Nanoseconds => ("other_seconds", "Other times, by name."),
        Bytes => ("other_bytes", "Amounts of data, by name."),
        Count => ("other_events", "What a run counted, by name."),
    }
}

/// Each family's values, by their labels. Each comes after the time of its run.
#[derive(Default)]
pub struct Series(BTreeMap<Family, BTreeMap<String, (u64, f64)>>);

impl Series {
    pub fn set(&mut self, run: &Run, value: &Value) {
        let (record, place) = (run.record, &value.place);
        // Only an endless run has no total, and then its last interval stands for it.
        if !place.interval.is_empty() && !record.settings.contains_key("run_infinitely") {
            return;
        }
        let of_run = [
            ("source", run.source),
            ("test", place.test),
            ("transport", &record.transport.name),
            ("simulated", if record.simulated { "true" } else { "" }),
            ("conditions", place.conditions),
        ];
        let time = record.unix_time_seconds;
        if time > 0 {
            self.keep_newer(TIME, labels(&of_run), time, time as f64);
        }
        let (family, needs_name) = family(value.name, value.unit);
        let ranks = place.ranks.map(|[from, to]| format!("{from},{to}"));
        let size = place.size.map(|size| size.to_string());
        let of_value = [
            ("host", place.host),
            ("port", place.port),
            ("peer", place.peer),
            ("direction", place.direction),
            ("ranks", ranks.as_deref().unwrap_or_default()),
            ("size_bytes", size.as_deref().unwrap_or_default()),
            ("name", if needs_name { value.name } else { "" }),
        ];
        let per_unit = if value.unit == Nanoseconds { 1e9 } else { 1.0 };
        let labels = labels(&[&of_run[..], &of_value].concat());
        self.keep_newer(family, labels, time, value.number / per_unit);
    }

    fn keep_newer(&mut self, family: Family, labels: String, time: u64, number: f64) {
        let kept = self.0.entry(family).or_default().entry(labels).or_default();
        if time >= kept.0 {
            *kept = (time, number);
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for ((name, help), series) in &self.0 {
            writeln!(out, "# HELP devmpi_{name} {help}")?;
            writeln!(out, "# TYPE devmpi_{name} gauge")?;
            for (labels, (_, number)) in series {
                writeln!(out, "devmpi_{name}{{{labels}}} {number}")?;
            }
        }
        Ok(())
    }
}

/// To Prometheus, an empty label is the same as none.
fn labels(labels: &[(&str, &str)]) -> String {
    let label = |(name, text): &(&str, &str)| {
        let text = text.replace('\\', r"\\").replace('"', r#"\""#);
        let text = text.replace('\n', r"\n");
        format!("{name}=\"{}\"", text.replace(char::is_control, "\u{fffd}"))
    };
    let present = labels.iter().filter(|(_, text)| !text.is_empty());
    present.map(label).join(",")
}
