//! One line of the report.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Something will be slow, or a part of devmpi is not to be had.
    Warn,
    /// Jobs will not start, or the node is not as expected.
    Fail,
    /// These nodes differ from the rest.
    #[serde(rename = "odd")]
    Mismatch,
}

/// One line of the report. Unless all is well, it ends with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub level: Level,
    pub topic: String,
    pub text: String,
}

impl Level {
    /// As the report has it.
    pub fn name(self) -> &'static str {
        ["ok", "warn", "fail", "odd"][self as usize]
    }

    /// Whether it fails the check.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::Fail | Self::Mismatch)
    }

    pub fn of(self, topic: &str, text: impl Into<String>) -> Finding {
        let (level, topic, text) = (self, topic.into(), text.into());
        Finding { level, topic, text }
    }
}
