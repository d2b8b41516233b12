//! `--json` and `--repeat`: where a tool's result record goes.

use crate::cli::refuse;
use crate::record::Record;
use crate::repeat::Repeat;
use crate::store::{self, Format, Outcome, WriteError};
use std::path::PathBuf;

/// The options, to flatten into a tool's own.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Print the result record instead of the report, or with =FILE save it there as well
    #[arg(long, value_name = "FILE", require_equals = true)]
    json: Option<Option<PathBuf>>,

    #[command(flatten)]
    repeat: Repeat,
}

impl Options {
    /// With `--repeat`, returns only in the processes that are to measure. If each of a launcher's
    /// tasks `reports_alone`, each gets a file of its own.
    pub fn launch(&mut self, reports_alone: bool) {
        if let (Some(Some(file)), true) = (&mut self.json, reports_alone) {
            store::make_own(file);
        }
        self.repeat.launch(&mut self.json);
    }

    /// Whether the record is printed or saved.
    pub fn is_wanted(&self) -> bool {
        self.json.is_some()
    }

    /// Whether standard output is for people, and not for the record.
    pub fn prints_text(&self) -> bool {
        self.json != Some(None)
    }

    /// Refuses now a file that could not be written later.
    pub fn check(&self) {
        if let Some(Some(file)) = &self.json {
            store::check(file, Format::Record).unwrap_or_else(|problem| refuse(problem));
        }
    }

    /// Prints or saves `record`, if that was asked for.
    pub fn save(&self, record: &Record, outcome: Outcome) -> Result<(), WriteError> {
        match &self.json {
            Some(Some(file)) => record.save(file, outcome)?,
            Some(None) => crate::say!("{}", record.to_json()),
            None => {}
        }
        Ok(())
    }
}
