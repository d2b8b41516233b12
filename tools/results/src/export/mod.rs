//! `devmpi export`: every value in saved results, for a spreadsheet or for Prometheus.

mod csv;
mod prometheus;
mod values;

use std::error::Error;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use measure::history::{Directory, History, Night};
use measure::output::complain;
use measure::store;

use crate::comparison::percent;
use crate::input::Input;
use crate::nights::Nights;
use crate::read::{self, Purpose};
use values::{Run, Value};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A row for each value of each run
    Csv,
    /// The newest value of each series, in Prometheus's text format
    Prometheus,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Files or directories, as for compare
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// What to write
    #[arg(long)]
    format: Format,

    /// Replace this file atomically, instead of printing
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Also give each directed pair of a sweep, and not only each port's medians
    #[arg(long)]
    pairs: bool,

    /// How much worse than its past a port may be, in a directory of sweeps
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percent)]
    tolerance: f64,
}

/// Takes values one at a time.
type Sink<'a> = &'a mut dyn FnMut(&Run, Value) -> io::Result<()>;

pub fn main(options: &Options) -> Result<ExitCode, Box<dyn Error>> {
    let mut inputs = read::inputs(&options.files, Purpose::Export)?;
    (inputs.iter().flat_map(|input| &input.skipped)).for_each(complain);
    let format = [store::Format::Csv, store::Format::Prometheus][options.format as usize];
    let mut write = |out: &mut dyn Write| match options.format {
        Format::Csv => {
            let mut table = csv::Table::new(out)?;
            options.visit(&mut inputs, &mut |run, value| table.add(run, &value))?;
            table.finish()
        }
        Format::Prometheus => {
            let mut series = prometheus::Series::default();
            options.visit(&mut inputs, &mut |run, value| {
                series.set(run, &value);
                Ok(())
            })?;
            series.write(out)
        }
    };
    let Some(path) = &options.output else {
        let mut out = BufWriter::new(io::stdout().lock());
        return match write(&mut out).and_then(|()| out.flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(format!("cannot export: {error}").into())
            }
            _ => Ok(ExitCode::SUCCESS),
        };
    };
    store::replace(path, format, write)?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn visit(&self, inputs: &mut [Input], sink: Sink) -> io::Result<()> {
        for input in inputs {
            (input.unread.iter()).for_each(|line| complain(format_args!("left out {line}")));
            let mut runs = Vec::from_iter(input.runs.iter().zip(&input.files));
            runs.sort_by_key(|(record, _)| record.unix_time_seconds);
            for (number, (record, file)) in (1..).zip(runs) {
                let run = Run::new(&input.label, number, file, record);
                values::of_points(&run, sink)?;
                if let Some(night) = Night::of(record, file) {
                    values::of_sweep(&run, &night, self.pairs, sink)?;
                }
            }
            if let Some(directory) = input.directory.take() {
                self.visit_nights(input, directory, sink)?;
            }
        }
        Ok(())
    }

    /// A table gets every night as it is read. Prometheus keeps its own history, and gets the last.
    fn visit_nights(&self, input: &Input, directory: Directory, sink: Sink) -> io::Result<()> {
        let mut number = input.runs.len();
        for (conditions, directory) in directory.split() {
            let mut outcome = Ok(());
            let mut visit = |history: &History, night: &Night, record: &_| {
                number += 1;
                let run = Run::new(&input.label, number, &night.when.file, record);
                values::of_points(&run, sink)?;
                values::of_sweep(&run, night, self.pairs, sink)?;
                values::of_history(&run, history, sink)
            };
            let each = |history: &_, night: &_, record: &_| {
                if self.format == Format::Csv && outcome.is_ok() {
                    outcome = visit(history, night, record);
                }
            };
            let nights = Nights::read(directory, &conditions, self.tolerance / 100.0, None, each);
            outcome?;
            let Some(nights) = nights else { continue };
            nights.lost.iter().chain(&nights.notes).for_each(complain);
            if self.format == Format::Prometheus {
                visit(&nights.history, &nights.night, &nights.record)?;
                if !nights.lost.is_empty() {
                    let file = &nights.night.when.file;
                    let run = Run::new(&input.label, number, file, &nights.record);
                    values::of_lost_night(&run, sink)?;
                }
            }
        }
        match number {
            0 => Err(io::Error::other(format!(
                "all sweeps in {:?} are damaged",
                input.label
            ))),
            _ => Ok(()),
        }
    }
}
