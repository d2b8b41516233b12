//! What every tool does with its result record.

use crate::plot::{self, Panel};
use crate::trial::{Flow, Latency};
use crate::{Error, Result};
use measure::rate::Span;
use measure::record::{Point, Record, Unit};
use measure::repeat::Repeat;
use measure::say;
use measure::store::{self, Format, Outcome, make_own};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Results")]
pub struct Options {
    /// Print the result record instead of the report, or with =FILE save it there as well
    #[arg(long, value_name = "FILE", require_equals = true)]
    json: Option<Option<PathBuf>>,

    /// Draw the figures against message size
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,

    #[command(flatten)]
    repeat: Repeat,
}

impl Options {
    /// With `--repeat`, returns only in the processes that are to measure. A launcher's tasks that
    /// each have both ends get their own names for these files, and for the tool's `own`.
    pub fn launch(&mut self, is_local: bool, own: Option<&mut PathBuf>) {
        if is_local {
            let record = self.json.as_mut().and_then(Option::as_mut);
            let files = [record, self.plot.as_mut(), own];
            files.into_iter().flatten().for_each(make_own);
        }
        self.repeat.launch(&mut self.json);
    }

    /// Whether standard output is for people, and not for the record.
    pub fn prints_text(&self) -> bool {
        self.json != Some(None)
    }

    /// Whether anything is done with the record.
    pub fn uses_record(&self) -> bool {
        self.json.is_some() || self.plot.is_some()
    }

    /// Fails now if these files, or the tool's `own`, could not be written later.
    pub fn check_writable(&self, own: Option<(&Path, Format)>) -> Result<()> {
        let record = self.json.as_ref().and_then(Option::as_deref);
        let plot = self.plot.as_deref().zip(Some(Format::Svg));
        let mut files = [record.zip(Some(Format::Record)), plot, own]
            .into_iter()
            .flatten();
        files.try_for_each(|(file, format)| store::check(file, format).map_err(Error::here))
    }

    /// Prints or saves what has been measured, if anything has.
    pub fn save(&self, record: &Record, outcome: Outcome) -> Result<()> {
        if record.points.is_empty() {
            return Ok(());
        }
        match &self.json {
            Some(Some(file)) => record.save(file, outcome).map_err(Error::here)?,
            Some(None) => say!("{}", record.to_json()),
            None => {}
        }
        let Some(file) = &self.plot else {
            return Ok(());
        };
        let simulated = if record.simulated { " (simulated)" } else { "" };
        let title = format!("{} on {}{simulated}", record.tool, record.transport.name);
        let svg = plot::svg(&Panel::of_record(&title, record));
        store::save(file, Format::Svg, outcome, &svg).map_err(Error::here)
    }
}

/// The sum of `flows`.
pub fn bandwidth_point(size: usize, flows: &[Flow]) -> Point {
    let total = |figure: fn(&Flow) -> f64| flows.iter().map(figure).sum::<f64>();
    let rate = total(|flow| flow.span.rate());
    let point = Point::new(size as u64)
        .with("bandwidth", rate * size as f64, Unit::BytesPerSecond)
        .with("message_rate", rate, Unit::MessagesPerSecond)
        .with("messages", total(|it| it.span.messages as _), Unit::Count)
        .with("lost", total(|it| it.lost as _), Unit::Count);
    let extremes = [
        ("bandwidth_peak", total_rate(flows, |flow| flow.peak)),
        ("bandwidth_worst", total_rate(flows, |flow| flow.worst)),
    ];
    extremes
        .into_iter()
        .fold(point, |point, extreme| match extreme {
            (name, Some(rate)) => point.with(name, rate * size as f64, Unit::BytesPerSecond),
            _ => point,
        })
}

/// The sum of the flows' rates over one kind of span, if each flow has one.
pub fn total_rate(flows: &[Flow], span: fn(&Flow) -> Option<Span>) -> Option<f64> {
    flows.iter().map(|flow| Some(span(flow)?.rate())).sum()
}

/// Its `latency` is the median.
pub fn latency_point(size: usize, latency: &Latency) -> Point {
    let times = &latency.distribution;
    let median = times.percentile(50.0).map_or(f64::NAN, |ns| ns as f64);
    let mut point = Point::new(size as u64)
        .with("latency", median, Unit::Nanoseconds)
        .with("lost", latency.lost as f64, Unit::Count);
    point.distribution = Some(times.clone());
    point
}
