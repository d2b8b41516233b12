//! Runs the measuring tools as real processes, each in a directory of its own.
#![allow(dead_code, reason = "each test file uses a part")]

use measure::record::Record;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use tempfile::TempDir;

pub const DEVMPI: &str = env!("CARGO_BIN_EXE_devmpi");

/// A process, which ends with the test at the latest.
pub struct Running {
    pub child: Option<Child>,
    directory: Option<TempDir>,
}

pub struct Ended {
    pub status: i32,
    pub output: String,
    pub errors: String,
    pub directory: TempDir,
}

/// Starts `program` with the words of `line`, of which those like `DEVMPI_X=y` are variables.
pub fn start_as(program: impl AsRef<Path>, line: &str) -> Running {
    let directory = TempDir::new().unwrap();
    let mut command = Command::new(program.as_ref());
    for word in line.split_whitespace() {
        match word.split_once('=').filter(|_| word.starts_with("DEVMPI_")) {
            Some((name, value)) => command.env(name, value),
            None => command.arg(if word == "DEVMPI" { DEVMPI } else { word }),
        };
    }
    command.current_dir(&directory).stdin(Stdio::null());
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    Running {
        child: Some(child.unwrap()),
        directory: Some(directory),
    }
}

pub fn start(line: &str) -> Running {
    start_as(DEVMPI, line)
}

pub fn run(line: &str) -> Ended {
    start(line).finish()
}

/// A loopback address of this test's own, so that every test can use the default port.
pub fn address() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    format!(
        "127.{}.{low}.{}",
        high.max(1),
        NEXT.fetch_add(1, Ordering::Relaxed)
    )
}

/// Runs a server and a client, whose line ends with the host. Gives the client first.
pub fn pair(server: &str, client: &str) -> [Ended; 2] {
    let address = address();
    let server = start(&format!("{server} --bind {address}"));
    let client = run(&format!("{client} {address}"));
    assert!(
        client.status != 2 && !client.errors.contains("cannot connect"),
        "{}",
        client.errors
    );
    [client, server.finish()]
}

impl Running {
    pub fn finish(mut self) -> Ended {
        let ended = self.child.take().unwrap().wait_with_output().unwrap();
        Ended {
            status: ended.status.code().unwrap_or(-1),
            output: String::from_utf8(ended.stdout).unwrap(),
            errors: String::from_utf8(ended.stderr).unwrap(),
            directory: self.directory.take().unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn passed(self) -> Self {
        assert_eq!(self.status, 0, "{}{}", self.output, self.errors);
        self
    }

    /// It has this status, and one line on standard error that holds all the `words`.
    #[track_caller]
    pub fn failed(&self, status: i32, words: &[&str]) {
        let errors = &self.errors;
        assert_eq!(
            (self.status, errors.lines().count()),
            (status, 1),
            "{errors}"
        );
        assert!(
            words.iter().all(|it| errors.contains(it)),
            "{words:?}: {errors}"
        );
    }

    #[track_caller]
    pub fn printed(&self, text: &str) -> &Self {
        assert!(self.output.contains(text), "{text:?} in\n{}", self.output);
        self
    }

    /// The lines that are nothing but numbers.
    pub fn rows(&self) -> Vec<Vec<f64>> {
        rows(&self.output)
    }

    pub fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.directory.path().join(name)).unwrap()
    }

    pub fn record(&self, name: &str) -> Record {
        Record::from_json(self.file(name).as_bytes()).unwrap()
    }
}

pub fn rows(text: &str) -> Vec<Vec<f64>> {
    let row = |line: &str| line.split_whitespace().map(|it| it.parse().ok()).collect();
    let rows = text.lines().filter_map(row);
    rows.filter(|row: &Vec<f64>| !row.is_empty()).collect()
}

pub fn column(rows: &[Vec<f64>], index: usize) -> Vec<u64> {
    rows.iter().map(|row| row[index] as u64).collect()
}

/// Both ends on a modelled link of 10^9 bytes a second, with a delay of 5 µs.
pub const MODEL: &str = "--local --transport torus \
    --model link-rate=1000000000,hop-ns=5000,injection-ns=0,overhead=0,payload=1024";

#[track_caller]
pub fn assert_near(found: f64, expected: f64) {
    assert!(
        (found / expected - 1.0).abs() < 0.02,
        "{found} is not {expected}"
    );
}
