//! Results to standard output, diagnostics to standard error.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::verdict::Verdict;

static READER_GONE: AtomicBool = AtomicBool::new(false);

/// `println!` through [`output::line`](crate::output::line), for which a closed pipe is no panic.
#[macro_export]
macro_rules! say {
    () => { $crate::say!("") };
    ($($format:tt)+) => { $crate::output::line(format_args!($($format)+)) };
}

/// Writes a line to standard output in one piece, so that ranks' lines do not mix.
///
/// After a closed pipe the program goes on, to part from its peers and write its files. Any other
/// failure would lose results, so it is reported and the program exits as unfinished.
pub fn line(text: fmt::Arguments) {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            READER_GONE.store(true, Ordering::Relaxed);
        }
        Err(error) => {
            complain(format_args!("cannot write to standard output: {error}"));
            std::process::exit(Verdict::Unfinished.status().into());
        }
    }
}

/// Whether a line has met a closed pipe. A run with no end should then stop.
pub fn reader_gone() -> bool {
    READER_GONE.load(Ordering::Relaxed)
}

/// The name that this program was started under.
pub fn program() -> String {
    let path = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&path).file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// Writes `PROGRAM: problem` to standard error as one line, whatever `problem` holds.
pub fn complain(problem: impl Display) {
    let text = format!("{}: {problem}", program()).replace(char::is_control, " ");
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}
