//! What every tool here does with its results.

use measure::cli::refuse;
use measure::plot::{self, Panel};
use measure::record::Record;
use measure::store::{self, Format, Outcome};
use measure::{Error, Result, json};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Results")]
pub struct Options {
    #[command(flatten)]
    pub json: json::Options,

    /// Draw the figures against message size
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
}

impl Options {
    /// See [`json::Options::launch`]. `own` is the file that the original tool writes.
    pub fn launch(&mut self, is_local: bool, own: Option<&mut PathBuf>) {
        if is_local {
            self.plot.iter_mut().chain(own).for_each(store::make_own);
        }
        self.json.launch(is_local);
    }

    /// Refuses now a file that could not be written later.
    pub fn check(&self, own: Option<(&Path, Format)>) {
        self.json.check();
        let plot = self.plot.as_deref().zip(Some(Format::Svg));
        for (file, format) in plot.into_iter().chain(own) {
            store::check(file, format).unwrap_or_else(|problem| refuse(problem));
        }
    }

    /// Prints or saves what has been measured, if anything has. `own` has the original tool's file
    /// and its text.
    pub fn save(
        &self,
        record: &Record,
        own: Option<((&Path, Format), String)>,
        outcome: Outcome,
    ) -> Result<()> {
        if record.points.is_empty() {
            return Ok(());
        }
        let plot = self.plot.as_deref().map(|file| {
            let simulated = if record.simulated { " (simulated)" } else { "" };
            let title = format!("{} on {}{simulated}", record.tool, record.transport.name);
            (
                (file, Format::Svg),
                plot::svg(&Panel::of_record(&title, record)),
            )
        });
        // A file that cannot be written does not cost the others.
        let mut saved = self.json.save(record, outcome);
        for ((file, format), text) in own.into_iter().chain(plot) {
            saved = saved.and(store::save(file, format, outcome, &text));
        }
        saved.map_err(Error::local)
    }
}
