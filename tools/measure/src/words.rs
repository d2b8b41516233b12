//! Values and lists as people read them.

use std::time::{Duration, UNIX_EPOCH};

/// Later times have no four-digit year.
const YEAR_10000: u64 = 253_402_300_800;

/// That many significant `digits`, in the largest of `units` that fits. Each is 1,000 times the last.
pub fn scaled(value: f64, digits: usize, units: &[&str]) -> String {
    let step = ((value.log10() / 3.0) as usize).min(units.len() - 1);
    let value = value / 1000f64.powi(step as i32);
    let decimals = digits.saturating_sub(1 + value.log10() as usize);
    format!("{value:.decimals$} {}", units[step])
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// At `most` so many of `items`, and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl ToString>, most: usize) -> String {
    let mut items = items.into_iter();
    let first = Vec::from_iter(items.by_ref().take(most).map(|it| it.to_string()));
    match items.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// `2027-01-31T02:00:00Z`, from `seconds` since 1970. A time of 0 is not known.
pub fn time(seconds: u64) -> Option<String> {
    let seconds = Some(seconds).filter(|it| (1..YEAR_10000).contains(it))?;
    let time = UNIX_EPOCH + Duration::from_secs(seconds);
    Some(humantime::format_rfc3339_seconds(time).to_string())
}
