//! History: a directory of sweeps' records, and what it says about each port.
//!
//! A [`Directory`] reads the records one at a time, oldest first. Each is reduced to a [`Night`]
//! of three values a port, and a [`History`] judges those against each port's [`Past`]. A past has
//! a fixed size, so memory follows the number of ports and not the number of nights.

mod directory;
mod night;
mod past;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use crate::metric::Metric;

pub use directory::{Conditions, Directory, Entry, Reason, Skipped};
pub use night::{Night, PortName, Reading, Test, WAKING_NS, When};
pub use past::{Judgement, Past, State};

/// The share by which a port may be worse than its past, beyond noise, unless the user says.
pub const TOLERANCE: f64 = 0.05;

/// Each port's past in each [`Test`], over sweeps that had the same [`Conditions`].
#[derive(Clone, Debug)]
pub struct History {
    tolerance: f64,
    nights: usize,
    ports: BTreeMap<PortName, [Past; 3]>,
    /// What [`History::read`] left out, a line for each kind.
    pub notes: Vec<String>,
}

impl History {
    /// One with no nights, in which a port may be worse than its past by the share `tolerance`.
    pub fn new(tolerance: f64) -> History {
        History {
            tolerance,
            nights: 0,
            ports: BTreeMap::new(),
            notes: Vec::new(),
        }
    }

    /// Reads the sweeps in `directory` that had these `conditions`. There may be none.
    pub fn read(directory: &Path, conditions: &Conditions) -> io::Result<History> {
        let mut directory = Directory::open(directory)?;
        let mut history = History::new(TOLERANCE);
        let is_wanted = |entry: &Entry| conditions.admit(&entry.conditions);
        directory.read(is_wanted, |night, _| history.add(&night));
        history.notes = directory.notes(conditions);
        Ok(history)
    }

    /// Judges the next `night`. Its healthy values join their ports' pasts.
    pub fn add(&mut self, night: &Night) {
        // A few nights tell little about one port's noise, but much about the typical port's.
        let typical_noise = Test::ALL.map(|test| {
            let pasts = self.ports.values().map(|pasts| &pasts[test as usize]);
            let mut noises = Vec::from_iter(pasts.filter_map(Past::noise));
            Metric::Latency.quantile(&mut noises, 0.5).unwrap_or(0.0)
        });
        for (port, readings) in &night.ports {
            let pasts = self.ports.entry(port.clone());
            let pasts = pasts.or_insert_with(|| Test::ALL.map(|test| Past::new(test.metric())));
            for ((past, reading), noise) in pasts.iter_mut().zip(readings).zip(typical_noise) {
                if let Some(reading) = reading {
                    past.add(self.nights, *reading, self.tolerance, noise);
                }
            }
        }
        self.nights += 1;
    }

    /// How many nights it has.
    pub fn nights(&self) -> usize {
        self.nights
    }

    /// The past of each port that any night had, in each test.
    pub fn pasts(&self) -> impl Iterator<Item = (&PortName, Test, &Past)> {
        self.ports.iter().flat_map(|(port, pasts)| {
            let tests = Test::ALL.into_iter().zip(pasts);
            tests.map(move |(test, past)| (port, test, past))
        })
    }

    /// The judgement of each port and test that the last night had.
    pub fn last_night(&self) -> impl Iterator<Item = (&PortName, Test, &Judgement)> {
        let lasts = self
            .pasts()
            .filter_map(|(port, test, past)| Some((port, test, past.last()?)));
        lasts.filter(|(_, _, judgement)| judgement.night + 1 == self.nights)
    }

    /// The baseline of a path: the worse of its two ports' [usual](Past::usual) values. It is
    /// `None` if either port has had no healthy night.
    ///
    /// The worse one allows for an older card, or a longer way, at either end.
    pub fn usual(&self, metric: Metric, from: &PortName, to: &PortName) -> Option<f64> {
        let usual = |port, test: Test| self.ports.get(port)?[test as usize].usual();
        Some(match metric {
            Metric::Bandwidth => usual(from, Test::Sending)?.min(usual(to, Test::Receiving)?),
            Metric::Latency => usual(from, Test::Latency)?.max(usual(to, Test::Latency)?),
        })
    }
}
