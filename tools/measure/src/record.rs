//! The result record that every tool writes, as versioned JSON.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::pinning::Pinning;
use crate::times::Distribution;

#[path = "sweep.rs"]
pub mod sweep;

/// The format's version. It rises when a field changes its meaning or goes, not when one is added.
pub const VERSION: u32 = 1;

/// The largest file that [`Record::load`] reads.
pub const MAX_FILE_BYTES: u64 = 512 << 20;

/// Names and their values, as text.
pub type Settings = BTreeMap<String, String>;

/// One run of one tool: how it was made, and what it measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The format's [`VERSION`].
    pub version: u32,
    /// The tool, such as `testring` or `send_bw`.
    pub tool: String,
    /// The devmpi release that it came from.
    pub tool_version: String,
    /// The program and its arguments.
    pub command_line: Vec<String>,
    /// When the record was made.
    pub unix_time_seconds: u64,
    /// The machine that wrote the record.
    pub host: Host,
    /// Where each rank ran.
    pub ranks: Vec<Rank>,
    /// What carried the data.
    pub transport: Transport,
    /// The kind of memory in the buffers: `device` or `malloc`.
    pub memory: String,
    /// Whether the metrics come from a model or an emulated card.
    pub simulated: bool,
    /// The tool's own choices that bear on the metrics.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
    /// The measurements.
    pub points: Vec<Point>,
    /// A sweep's metrics for each pair, and its faults. Its `points` hold only the medians.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<sweep::Sweep>,
    /// Remarks on the whole run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Where one rank ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    /// Its number.
    pub rank: u32,
    /// Its machine.
    pub host: Host,
    /// Its CPUs.
    pub pinning: Pinning,
}

/// A transport and how it was set up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transport {
    /// Such as `shm` or `verbs`.
    pub name: String,
    /// Such as the card, GID or network interface.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
}

impl Transport {
    /// From a transport's or an adapter's own name and settings.
    pub fn new<'a>(name: &str, settings: impl IntoIterator<Item = (&'a str, String)>) -> Transport {
        let settings = settings.into_iter().map(|(name, it)| (name.into(), it));
        Transport {
            name: name.into(),
            settings: settings.collect(),
        }
    }

    /// Whether its card is software.
    pub fn is_emulated(&self) -> bool {
        self.settings.get("emulated").is_some_and(|it| it == "true")
    }
}

/// What was measured at one message size, between one pair of ranks or over all of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// The message size.
    pub size_bytes: u64,
    /// The two ends; `None` for a total, or when the run had only two ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<Pair>,
    /// What else sets this point apart, such as a port, an interval or a transport of its own.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
    /// The metrics.
    pub metrics: Vec<Metric>,
    /// The spread of the times behind them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub distribution: Option<Distribution>,
    /// Remarks on this point.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Two ranks, the sender first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    /// Their numbers.
    pub ranks: [u32; 2],
    /// Their host names.
    pub hosts: [String; 2],
}

/// One named metric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    /// Such as `bandwidth`, `latency` or `message_rate`.
    pub name: String,
    /// A finite number.
    pub value: f64,
    /// What `value` counts.
    pub unit: Unit,
}

/// There is one unit for each kind of quantity, so nobody has to guess which megabyte is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum Unit {
    /// A bandwidth.
    BytesPerSecond,
    /// A message rate.
    MessagesPerSecond,
    /// A time.
    Nanoseconds,
    /// An amount of data.
    Bytes,
    /// A number of things, such as rounds or lost messages.
    Count,
}

impl Point {
    /// A point with no metrics yet.
    pub fn new(size_bytes: u64) -> Point {
        Point {
            size_bytes,
            ..Point::default()
        }
    }

    /// Adds a metric. JSON has no infinity or NaN, so such a value becomes a note instead.
    #[must_use]
    pub fn with(mut self, name: &str, value: f64, unit: Unit) -> Point {
        if value.is_finite() {
            let name = name.to_owned();
            self.metrics.push(Metric { name, value, unit });
        } else {
            self.notes.push(format!("{name} could not be measured"));
        }
        self
    }

    /// The metric of that name and unit.
    pub fn value(&self, name: &str, unit: Unit) -> Option<f64> {
        let wanted = |metric: &&Metric| metric.name == name && metric.unit == unit;
        self.metrics.iter().find(wanted).map(|metric| metric.value)
    }
}

/// Why a record could not be read. The caller names the file.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is past [`MAX_FILE_BYTES`].
    #[error("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    /// The record has another version.
    #[error("a result record of version {0}, but this program reads version {VERSION}")]
    Version(u32),
    /// The text is something else, or cut short.
    #[error("not a result record: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl Record {
    /// A record with no ranks or points yet, of this process's command line, here and now.
    pub fn new(tool: &str, transport: &str, memory: &str) -> Record {
        let arguments = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        Record {
            version: VERSION,
            tool: tool.to_owned(),
            tool_version: env!("CARGO_PKG_VERSION").to_owned(),
            command_line: arguments.collect(),
            unix_time_seconds: UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
            host: Host::this(),
            transport: Transport::new(transport, []),
            memory: memory.to_owned(),
            ..Record::default()
        }
    }

    /// Sets the transport, and notes if the metrics come from a model or an emulated card.
    pub fn set_transport(&mut self, transport: Transport, is_modelled: bool) {
        let note = match is_modelled {
            true => "simulated: these times come from a model",
            false => "emulated: the card is software, so these are not a real card's figures",
        };
        self.simulated = is_modelled || transport.is_emulated();
        self.notes.extend(self.simulated.then(|| note.into()));
        self.transport = transport;
    }

    /// The record as one line of JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every map in a record has text keys")
    }

    /// Reads a record of this [`VERSION`].
    pub fn from_json(json: &[u8]) -> Result<Record, ReadError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let record = serde_json::from_slice::<Record>(json);
        // Another version may have another shape, and should still be named as the cause.
        let version = match &record {
            Ok(record) => record.version,
            Err(_) => serde_json::from_slice::<Versioned>(json)?.version,
        };
        match version {
            VERSION => Ok(record?),
            other => Err(ReadError::Version(other)),
        }
    }

    /// Reads the record in the file at `path`, or the first of those that `--repeat` saved.
    pub fn load(path: &Path) -> Result<Record, ReadError> {
        let json = read_file(path)?;
        let mut values = serde_json::Deserializer::from_slice(&json).into_iter::<IgnoredAny>();
        values.next().transpose()?;
        Record::from_json(&json[..values.byte_offset()])
    }
}

/// All of the file at `path`, if it is within [`MAX_FILE_BYTES`].
pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, ReadError> {
    let file = File::open(path)?;
    let mut json = Vec::new();
    // A pipe has no length to check beforehand.
    if file.metadata()?.len() > MAX_FILE_BYTES
        || file.take(MAX_FILE_BYTES + 1).read_to_end(&mut json)? as u64 > MAX_FILE_BYTES
    {
        return Err(ReadError::TooLarge);
    }
    Ok(json)
}
