//! What every tool here does with its results.

use measure::cli::refuse;
use measure::connect::Session;
use measure::plot::{self, Panel};
use measure::record::Record;
use measure::store::{self, Format, Outcome};
use measure::{Error, Result, Side, json};
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Results")]
pub struct Options {
    #[command(flatten)]
    pub json: json::Options,

    /// Draw the results against message size
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,

    /// The file that the original tool writes, at each [`Side`].
    #[arg(skip)]
    pub own: [Option<(PathBuf, Format)>; 2],
}

impl Options {
    /// See [`json::Options::start_runs`].
    pub fn start_runs(&mut self, is_local: bool) {
        if is_local {
            let own = self.own.iter_mut().flatten().map(|(file, _)| file);
            own.chain(&mut self.plot).for_each(store::make_own);
        }
        self.json.start_runs(is_local);
    }

    /// Refuses now a file that `side` could not write later.
    pub fn check(&self, side: Side) {
        self.json.check();
        let plot = self.plot.clone().zip(Some(Format::Svg));
        for (file, format) in plot.iter().chain(&self.own[side as usize]) {
            store::check(file, *format).unwrap_or_else(|problem| refuse(problem));
        }
    }

    /// Prints or saves what has been measured, if anything has. The original tool's file gets the
    /// text `own`, unless that is empty.
    pub fn save(&self, record: &Record, side: Side, own: &str, outcome: Outcome) -> Result<()> {
        if record.points.is_empty() {
            return Ok(());
        }
        // A file that cannot be written does not cost the others.
        let mut saved = self.json.save(record, outcome);
        if let Some((file, format)) = self.own[side as usize].as_ref().filter(|_| !own.is_empty()) {
            saved = saved.and(store::save(file, *format, outcome, own));
        }
        if let Some(file) = &self.plot {
            let simulated = if record.simulated { " (simulated)" } else { "" };
            let title = format!("{} on {}{simulated}", record.tool, record.transport.name);
            let svg = plot::svg(&Panel::of_record(&title, record));
            saved = saved.and(store::save(file, Format::Svg, outcome, &svg));
        }
        saved.map_err(Error::local)
    }

    /// Saves what a test measured, also the sizes before a failure. Gives the first error.
    pub fn finish(&self, session: &Session, own: &str, result: Result<()>) -> Result<()> {
        if !session.end.reports {
            return result;
        }
        let outcome = (result.as_ref()).map_or(Outcome::Partial, |()| Outcome::Complete);
        result.and(self.save(&session.record, session.end.side, own, outcome))
    }
}
