//! The other side of a mounted device: a program that uses its files.

mod ring;

pub use ring::FileRing;

use kernel_sim::{descriptor, wait};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Any user of the mount can hold its lock, so nobody waits for it longer than this.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// The lines of `status` or `ctl`: each a name, a space and a value.
#[derive(Clone, Debug, Default, derive_more::From)]
pub struct Lines(String);

impl Lines {
    /// The value of each line with this name.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let lines = self.0.lines().filter_map(|line| line.split_once(' '));
        lines.filter_map(move |(key, value)| (key == name).then_some(value))
    }

    /// The value of the first line with this name.
    pub fn get<T: std::str::FromStr>(&self, name: &str) -> io::Result<T> {
        let value = self.all(name).next().and_then(|value| value.parse().ok());
        value.ok_or_else(|| io::Error::other(format!("the device does not tell its {name}")))
    }
}

/// The `status` and `ctl` files beside an `mpi` file. Another driver's device may have none.
#[derive(Debug)]
pub struct Controls {
    directory: PathBuf,
}

impl Controls {
    /// Finds those of `device`, if it is one of ours.
    pub fn of(device: &Path) -> Option<Self> {
        let directory = fs::canonicalize(device).ok()?.parent()?.into();
        let controls = Self { directory };
        let is_ours = controls.status().ok()?.all("feed").next().is_some();
        is_ours.then_some(controls)
    }

    /// Reads `status`.
    pub fn status(&self) -> io::Result<Lines> {
        fs::read_to_string(self.directory.join("status")).map(Lines)
    }

    /// Reads `ctl`.
    pub fn settings(&self) -> io::Result<Lines> {
        fs::read_to_string(self.directory.join("ctl")).map(Lines)
    }

    /// Puts the last error's words from `status` in place of an error that the device returned.
    pub fn explain(&self, error: io::Error) -> io::Error {
        match self
            .status()
            .and_then(|status| status.get::<String>("error"))
        {
            Ok(words) if words != "none" => io::Error::new(error.kind(), words),
            _ => error,
        }
    }

    /// Opens the device as the `ctl` commands in `wanted` say, and leaves `ctl` as it was.
    pub fn open(&self, wanted: &str) -> io::Result<File> {
        descriptor::above_stdio(|| self.open_in_turn(wanted))
    }

    fn open_in_turn(&self, wanted: &str) -> io::Result<File> {
        let options = File::options().read(true).write(true).clone();
        // Settings are the user's, so programs that start together take turns.
        let turn = File::open(&self.directory)?;
        wait::retry(LONGEST_TURN, || turn.try_lock().ok());
        let (earlier, mut ctl) = (self.settings()?, options.open(self.directory.join("ctl"))?);
        let device = ctl.write_all(wanted.as_bytes());
        let device = device.and_then(|()| options.open(self.directory.join("mpi")));
        ctl.write_all(earlier.0.as_bytes())?;
        device.map_err(|error| self.explain(error))
    }
}
