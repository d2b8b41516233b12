//! What the page remembers of each night: two bytes for each port and test, for a bounded number
//! of nights.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use itertools::Itertools;
use measure::history::{Conditions, Directory, History, Judgement, Night, PortName, State, Test};
use measure::metric::Metric;
use measure::record::Record;

use crate::nights::Nights;

/// The newest nights are drawn. Earlier ones still count in each port's past.
pub const MAX_NIGHTS: usize = 400;

pub struct Timeline {
    pub nights: Nights,
    /// Where they came from.
    pub directory: Directory,
    /// The nights that are drawn, oldest first.
    pub rows: VecDeque<NightRow>,
    pub tracks: BTreeMap<PortName, [Track; 3]>,
}

/// One night as a whole.
pub struct NightRow {
    pub ports: usize,
    pub medians: [Option<f64>; 2],
    pub faults: usize,
    pub first_fault: String,
    /// How many ports were worse than their past.
    pub degraded: usize,
}

/// One port in one test.
#[derive(Default)]
pub struct Track {
    /// One for each of the timeline's rows, up to the last in which the port was tested.
    pub dots: VecDeque<Dot>,
    pub spells: Vec<Spell>,
}

/// Nights in a row on which a port was degraded, or the night on which it improved.
pub struct Spell {
    pub nights: RangeInclusive<usize>,
    pub is_better: bool,
    /// The usual value before it, and its own last value.
    pub usual: f64,
    pub value: f64,
}

/// A night's value, as its logarithm in the upper 15 bits. The lowest tells a fault.
#[derive(Clone, Copy, PartialEq)]
pub struct Dot(u16);

impl Dot {
    const UNTESTED: Dot = Dot(u16::MAX);
    const STEPS_TO_DOUBLE: f64 = 512.0;

    fn of(judgement: &Judgement) -> Dot {
        let is_degraded = matches!(judgement.state, State::Degraded { .. });
        let steps = (judgement.reading.value.log2() * Dot::STEPS_TO_DOUBLE).round() as u16;
        Dot(steps.min(0x7ffe) << 1 | u16::from(is_degraded || judgement.reading.is_faulty))
    }

    pub fn value(self) -> Option<f64> {
        (self != Dot::UNTESTED).then(|| (f64::from(self.0 >> 1) / Dot::STEPS_TO_DOUBLE).exp2())
    }

    pub fn is_bad(self) -> bool {
        self != Dot::UNTESTED && self.0 & 1 == 1
    }
}

impl Timeline {
    /// Reads `directory`, all of whose sweeps have these `conditions`.
    pub fn read(directory: Directory, conditions: &Conditions, tolerance: f64) -> Option<Timeline> {
        let (mut rows, mut tracks) = (VecDeque::new(), BTreeMap::<_, [Track; 3]>::new());
        let each = |history: &History, night: &Night, record: &Record| {
            if rows.len() == MAX_NIGHTS {
                rows.pop_front();
                let first = history.nights() - MAX_NIGHTS;
                (tracks.values_mut().flatten()).for_each(|track| track.forget_before(first));
            }
            rows.push_back(NightRow::of(history, night, record));
            for (port, test, judgement) in history.last_night() {
                tracks.entry(port.clone()).or_default()[test as usize].add(rows.len(), judgement);
            }
        };
        let nights = Nights::read(directory.clone(), conditions, tolerance, None, each)?;
        tracks.retain(|_, tracks| tracks.iter().any(|track| !track.dots.is_empty()));
        Some(Timeline {
            nights,
            directory,
            rows,
            tracks,
        })
    }

    /// The number of the first night that is drawn.
    pub fn first(&self) -> usize {
        self.nights.whens.len() - self.rows.len()
    }

    /// Each spell of each port and test.
    pub fn spells(&self) -> impl Iterator<Item = (&PortName, Test, &Spell)> {
        self.tracks.iter().flat_map(|(port, tracks)| {
            let tests = Test::ALL.into_iter().zip(tracks);
            tests.flat_map(move |(test, it)| it.spells.iter().map(move |it| (port, test, it)))
        })
    }
}

impl NightRow {
    fn of(history: &History, night: &Night, record: &Record) -> NightRow {
        let faults = record.sweep.as_ref().map_or(&[][..], |sweep| &sweep.faults);
        let last = history.last_night();
        let degraded = last.filter(|it| matches!(it.2.state, State::Degraded { .. }));
        NightRow {
            ports: night.ports.len(),
            medians: Metric::BOTH.map(|metric| record.points.iter().find_map(|it| metric.of(it))),
            faults: faults.len(),
            first_fault: faults.first().map(|it| it.text.clone()).unwrap_or_default(),
            degraded: degraded.map(|it| it.0).dedup().count(),
        }
    }
}

impl Track {
    /// Adds the last of that many `rows`.
    fn add(&mut self, rows: usize, judgement: &Judgement) {
        self.dots.resize(rows - 1, Dot::UNTESTED);
        self.dots.push_back(Dot::of(judgement));
        let (night, value) = (judgement.night, judgement.reading.value);
        let (since, usual) = match (judgement.state, judgement.usual_and_limit) {
            (State::Degraded { since }, Some([usual, _])) => (since, usual),
            (State::Improved, Some([usual, _])) => (night, usual),
            _ => return,
        };
        self.spells.pop_if(|spell| *spell.nights.start() == since);
        self.spells.push(Spell {
            nights: since..=night,
            is_better: judgement.state == State::Improved,
            usual,
            value,
        });
    }

    fn forget_before(&mut self, night: usize) {
        self.dots.pop_front();
        self.spells.retain(|spell| *spell.nights.end() >= night);
    }
}
