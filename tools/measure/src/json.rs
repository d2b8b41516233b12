//! `--json` and `--repeat`: where a tool's result record goes.

use crate::cli::{self, refuse};
use crate::record::Record;
use crate::repeat;
use crate::store::{self, Format, Outcome, WriteError};
use std::path::{Path, PathBuf};

/// The options, to flatten into a tool's own.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Print the result record instead of the report, or with =FILE save it there as well
    #[arg(long, value_name = "FILE", require_equals = true)]
    json: Option<Option<PathBuf>>,

    /// Run the test N times, as `devmpi compare` needs; --json then gives a record a line
    #[arg(long, value_name = "N", value_parser = repeat::run_count)]
    repeat: Option<u32>,

    /// Whether the runs are judged against the file that they save to. Only passes replace it.
    #[arg(skip)]
    pub saves_to_baseline: bool,
}

impl Options {
    /// With `--repeat`, returns only in the processes that are to measure. If each of a launcher's
    /// tasks `reports_alone`, each gets a file of its own.
    ///
    /// Call it before starting a thread or joining a job.
    pub fn start_runs(&mut self, reports_alone: bool) {
        cli::refuse_detached_file();
        if let (Some(Some(file)), true) = (&mut self.json, reports_alone) {
            store::make_own(file);
        }
        if let Some(count) = self.repeat {
            let file = self.json.as_mut().and_then(Option::as_mut);
            repeat::start(count, file, self.saves_to_baseline);
        }
    }

    /// Where the record is saved.
    pub fn file(&self) -> Option<&Path> {
        self.json.as_ref()?.as_deref()
    }

    /// Whether the record is printed or saved.
    pub fn is_wanted(&self) -> bool {
        self.json.is_some()
    }

    /// Whether standard output is for people, and not for the record.
    pub fn prints_text(&self) -> bool {
        self.json != Some(None)
    }

    /// Refuses to print the record, since the `options` need standard output for something else.
    pub fn refuse_printing(&self, options: &str) {
        if !self.prints_text() {
            refuse(format_args!(
                "{options} cannot print the record: save it with --json=FILE"
            ));
        }
    }

    /// Refuses now a file that could not be written later.
    pub fn check(&self) {
        if let Some(file) = self.file() {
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
