//! The `ctl` file: commands of one verb and one value each.

use crate::{FeedPlan, Kind, Pattern};
use std::ops::RangeInclusive;

/// The longest message that a server's feed sends.
pub const MAX_FEED_BYTES: usize = 256 << 20;
/// The most that the buffers of one feed hold.
const MAX_BODY_BYTES: u64 = 2 << 30;
const MAX_BODIES: u64 = 1 << 21;
const MAX_WINDOW_BYTES: u64 = 64 << 30;

/// What a user's later opens get.
#[derive(Clone, Copy, Debug, smart_default::SmartDefault, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Settings {
    /// What their feed sends.
    pub feed: FeedPlan,
    /// How many bytes they can map.
    #[default(256 << 20)]
    pub window: usize,
}

/// A decimal number, perhaps followed by `K`, `M` or `G`.
fn number<T: TryFrom<u64>>(text: &str, range: RangeInclusive<u64>) -> Result<T, String> {
    let scaled = |(suffix, shift): (&str, u32)| {
        let digits: u64 = text.strip_suffix(suffix)?.parse().ok()?;
        digits.checked_mul(1 << shift)
    };
    let value = [("", 0), ("K", 10), ("M", 20), ("G", 30)]
        .into_iter()
        .find_map(scaled);
    let value = value.filter(|value| range.contains(value));
    value
        .and_then(|value| value.try_into().ok())
        .ok_or_else(|| format!("the value is from {} to {}", range.start(), range.end()))
}

impl Settings {
    /// The commands that would set it all.
    pub(super) fn lines(&self) -> String {
        let FeedPlan { size, kind, .. } = self.feed;
        let (Pattern { seed, bodies }, window) = (self.feed.pattern, self.window);
        format!("size {size}\nseed {seed}\nbodies {bodies}\nmemory {kind}\nwindow {window}\n")
    }

    /// Obeys every line of `text`, or none.
    pub(crate) fn apply(&mut self, text: &str, in_job: bool) -> Result<(), String> {
        let mut new = *self;
        for line in text.trim().split('\n') {
            let quoted: String = line.chars().take(40).collect();
            new.obey(line).map_err(|why| format!("{quoted:?}: {why}"))?;
        }
        if new.feed.size as u64 * new.feed.buffers() as u64 > MAX_BODY_BYTES {
            return Err(format!("size times bodies is at most {MAX_BODY_BYTES}"));
        }
        let feed = |it: &Self| (it.feed.size, it.feed.pattern, it.feed.kind);
        if in_job && feed(&new) != feed(self) {
            return Err("in a job, the feed is set only by the options of devmpi exec".into());
        }
        *self = new;
        Ok(())
    }

    fn obey(&mut self, line: &str) -> Result<(), String> {
        let (name, value) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        match (name, value.trim()) {
            ("size", text) => self.feed.size = number(text, 0..=MAX_FEED_BYTES as u64)?,
            ("seed", text) => self.feed.pattern.seed = number(text, 0..=u64::MAX)?,
            ("bodies", text) => self.feed.pattern.bodies = number(text, 0..=MAX_BODIES)?,
            ("memory", "device") => self.feed.kind = Kind::Device,
            ("memory", "malloc") => self.feed.kind = Kind::Malloc,
            ("memory", _) => return Err("the value is device or malloc".into()),
            ("window", text) => self.window = number(text, 1..=MAX_WINDOW_BYTES)?,
            _ => {
                let names = "size, seed, bodies, memory, window";
                return Err(format!("unknown command: the commands are {names}"));
            }
        }
        Ok(())
    }
}

impl From<Settings> for String {
    fn from(settings: Settings) -> Self {
        settings.lines()
    }
}

impl TryFrom<String> for Settings {
    type Error = String;

    fn try_from(lines: String) -> Result<Self, String> {
        let mut settings = Self::default();
        settings.apply(&lines, false).map(|()| settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_read_can_be_written() {
        let (mut changed, mut copy) = (Settings::default(), Settings::default());
        let text = "size 4096\nseed 18446744073709551615\nbodies 0\nmemory malloc\nwindow 1\n";
        changed.apply(&text.replace("4096", " 4K "), false).unwrap();
        assert_eq!(changed.lines(), text);
        copy.apply(&copy.lines(), true).unwrap();
    }

    #[test]
    fn a_bad_line_changes_nothing() {
        let mut settings = Settings::default();
        let bad = [
            "sise 1",
            "size",
            "size -1",
            "size 1 2",
            "size 257M",
            "seed 99999999999G",
        ];
        for line in bad
            .into_iter()
            .chain(["window 0", "memory disk", "bodies 1M"])
        {
            assert!(
                settings.apply(&format!("seed 7\n{line}"), false).is_err(),
                "{line}"
            );
            assert_eq!(settings.lines(), Settings::default().lines());
        }
        assert!(settings.apply("size 1", true).is_err());
    }
}
