//! How a check ended, as scripts see it: an exit status and the first word of one line.

use std::fmt::Display;
use std::sync::atomic::{AtomicU8, Ordering};

static UNFINISHED_STATUS: AtomicU8 = AtomicU8::new(1);

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display, serde::Serialize)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It found no fault.
    Pass,
    /// It found a fault.
    Fail,
    /// It could not finish, so it says nothing about the hardware.
    Unfinished,
}

impl Verdict {
    /// From now on, [`Verdict::Unfinished`] has the exit status 3. Otherwise it has 1, like a fault.
    pub fn use_distinct_statuses() {
        UNFINISHED_STATUS.store(3, Ordering::Relaxed);
    }

    /// That of a check that finished.
    pub fn of(has_passed: bool) -> Self {
        if has_passed { Self::Pass } else { Self::Fail }
    }

    /// The exit status.
    pub fn status(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Unfinished => UNFINISHED_STATUS.load(Ordering::Relaxed),
        }
    }

    /// The line that `--quiet` prints, whatever `details` holds.
    pub fn line(self, details: impl Display) -> String {
        format!("{self}: {details}").replace(char::is_control, " ")
    }
}
