//! How a run fails: with corrupt data, which is a fault, or without a result.

use measure::{Verdict, output, say};
use std::sync::Mutex;

/// Why a run failed. It is printed as one line.
pub type Failure = Box<dyn std::error::Error>;

/// A message that is not what was sent.
#[derive(Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{0}")]
pub struct Corruption(pub String);

/// Whether this process prints the line of `--quiet`. It stays locked while the process exits.
static PRINTS_LINE: Mutex<bool> = Mutex::new(false);

/// Has [`die`] print the line of `--quiet` too.
pub fn print_line_on_failure() {
    *PRINTS_LINE.lock().unwrap() = true;
}

/// Says where `failure` happened, and keeps its kind.
pub fn within(place: impl std::fmt::Display, failure: Failure) -> Failure {
    let text = format!("{place}: {failure}");
    match failure.is::<Corruption>() {
        true => Corruption(text).into(),
        false => text.into(),
    }
}

/// Reports a failure and exits. If several threads fail at once, only the first is heard.
pub fn die(failure: impl Into<Failure>) -> ! {
    let (prints_line, failure) = (PRINTS_LINE.lock().unwrap(), failure.into());
    let verdict = match failure.is::<Corruption>() {
        true => Verdict::Fail,
        false => Verdict::Unfinished,
    };
    output::complain(&failure);
    if *prints_line {
        say!("{}", verdict.line(&failure));
    }
    std::process::exit(verdict.status().into())
}
